#!/bin/bash
# Runs a command beside a scratch PostgreSQL and a scratch Temporal, both on loopback, and removes them afterwards.
# It needs Debian's postgresql, and `temporal` (temporalio-cli 1.7 or newer) on PATH.
#
#   tests/scale/with-servers.sh cargo test --all-features --test all scale -- --ignored
set -euo pipefail

bin=$(find /usr/lib/postgresql/*/bin -maxdepth 0 | sort -V | tail -n 1)
scratch=$(mktemp -d)
temporal_pid=
as_owner() { if [ "$(id -u)" = 0 ]; then (cd / && runuser -u postgres -- "$@"); else "$@"; fi; }
free_port() { python3 -c 'import socket; s = socket.socket(); s.bind(("127.0.0.1", 0)); print(s.getsockname()[1])'; }
clean_up() {
  [ -z "$temporal_pid" ] || { kill "$temporal_pid" && wait "$temporal_pid"; } 2>/dev/null || true
  as_owner "$bin/pg_ctl" -D "$scratch/postgres" -m immediate stop >/dev/null || true
  rm -rf "$scratch"
}
trap clean_up EXIT

[ "$(id -u)" != 0 ] || chown postgres "$scratch"
postgres_port=$(free_port)
# With the collation that most servers have, which does not sort by bytes.
as_owner "$bin/initdb" -D "$scratch/postgres" -U loopbot -A trust -E UTF8 --locale C --locale-provider icu --icu-locale en-US >/dev/null
as_owner "$bin/pg_ctl" -D "$scratch/postgres" -l "$scratch/postgres.log" -w start \
  -o "-p $postgres_port -c listen_addresses=127.0.0.1 -c unix_socket_directories= -c max_connections=300" >/dev/null

temporal_port=$(free_port)
env -i HOME="$scratch" "$(command -v temporal)" server start-dev --headless --ip 127.0.0.1 --port "$temporal_port" \
  --db-filename "$scratch/temporal.db" --sqlite-pragma journal_mode=WAL --sqlite-pragma synchronous=NORMAL \
  --log-level error >"$scratch/temporal.log" 2>&1 &
temporal_pid=$!
for _ in $(seq 120); do
  if grep -q 'Temporal Server' "$scratch/temporal.log"; then break; fi
  sleep 0.5
done
grep -q 'Temporal Server' "$scratch/temporal.log" || { cat "$scratch/temporal.log" >&2; exit 1; }

export LOOPBOT_TEST_POSTGRES=postgres://loopbot@127.0.0.1:$postgres_port
export LOOPBOT_TEST_TEMPORAL=http://127.0.0.1:$temporal_port LOOPBOT_TEST_HISTORY=$scratch/temporal.db
"$@"
