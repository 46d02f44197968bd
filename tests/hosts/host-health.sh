#!/bin/bash
# The shipped host-health loop, end to end, on three real ssh hosts (see fleet.sh).
#   LOOPBOT=target/debug/loopbot tests/hosts/host-health.sh
set -euo pipefail
HERE=$(cd "$(dirname "$0")" && pwd)
LOOPBOT=$(readlink -f "$(command -v "${LOOPBOT:?set LOOPBOT to the loopbot binary}")")
SCRATCH=$(mktemp -d)
export FLEET_DIR=$SCRATCH/fleet LOOPBOT_CONFIG=$SCRATCH/loopbot.toml

fleet() { "$HERE/fleet.sh" "$@"; }
loopbot() { timeout 180 "$LOOPBOT" "$@"; }
fail() { echo "FAILED: $1" >&2; exit 1; }
trap 'fleet down; rm -rf "$SCRATCH"' EXIT

expect() { # VERB FILTER
  local json
  json=$(loopbot "$1" --json)
  jq -e "$2" <<<"$json" >/dev/null || fail "loopbot $1 --json is not $2: $json"
}

# Below the ephemeral range. A port may still be taken, hence the second try.
up() { export FLEET_PORT=$((20000 + RANDOM % 10000)); fleet up; }
up || up
fleet break
status=$(fleet status)
[[ $status == *"web1 /var/log 93%"* && $status == *"nginx is not running"* ]] || fail "the fleet did not break: $status"

mkdir "$SCRATCH/manifests"
cp -r "$HERE/../../manifests/host-health" "$SCRATCH/manifests/"
cat >"$LOOPBOT_CONFIG" <<E
data_dir = "data"
manifests = "manifests"
ssh_config = "fleet/ssh_config"

[people.ana]
os_user = "$(id -un)"
roles = ["oncall"]

[defaults]
approvers = ["oncall"]
E
# Memory and load are this machine's own, so their limits are put out of reach.
for host in web1 web2 db1; do
  cat >>"$LOOPBOT_CONFIG" <<E

[hosts.$host]
ssh = "$host"
groups = ["fleet"]
vars = { services = ["nginx"], mounts = ["/var/log"], memory_percent = 100, load_per_core = 1000 }
E
done
cd "$SCRATCH"

printf 'approve\napprove\n' | loopbot run host-health || fail "the run exited with $?, not 0"
expect runs 'length == 1 and (.[0] | .loop == "host-health" and .state == "verified-complete" and .reason == "goal_met")'
expect findings '. == []'
status=$(fleet status)
[ "$(grep -cE '/var/log [1-8]?[0-9]%, nginx is running, http 200$' <<<"$status")" = 3 ] || fail "the hosts are not fixed: $status"

# Hosts that do not answer are not healthy.
fleet down
code=0
loopbot run host-health </dev/null || code=$?
[ "$code" = 1 ] || fail "the run on dead hosts exited with $code, not 1"
expect runs 'length == 2 and (.[0] | .state == "blocked-needs-human" and .reason == "nothing_left_to_try")'
expect findings 'all(.key == "unreachable") and (map(.host) | sort) == ["db1", "web1", "web2"]'
echo "host-health passed on real ssh hosts"
