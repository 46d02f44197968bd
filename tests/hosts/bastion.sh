#!/bin/bash
# Sixty hosts behind one real jump host, which has sshd's default MaxStartups and a slow link (see fleet.sh).
#   LOOPBOT=target/debug/loopbot tests/hosts/bastion.sh
set -euo pipefail
HERE=$(cd "$(dirname "$0")" && pwd)
LOOPBOT=$(readlink -f "$(command -v "${LOOPBOT:?set LOOPBOT to the loopbot binary}")")
SCRATCH=$(mktemp -d)
export FLEET_DIR=$SCRATCH/fleet FLEET_JUMP_HOST=db1 LOOPBOT_CONFIG=$SCRATCH/loopbot.toml

fleet() { "$HERE/fleet.sh" "$@"; }
loopbot() { timeout 300 "$LOOPBOT" "$@"; }
fail() { echo "FAILED: $1" >&2; exit 1; }
link=
trap '[ -z "$link" ] || kill "$link"; fleet down; rm -rf "$SCRATCH"' EXIT
cd "$SCRATCH"

# Below the ephemeral range. A port may still be taken, hence the second try.
up() { export FLEET_PORT=$((20000 + RANDOM % 10000)); fleet up; }
if [ -n "${FLEET_PORT:-}" ]; then fleet up; else up || up; fi
python3 "$HERE/slow_link.py" $((FLEET_PORT + 3)) >port &
link=$!
timeout 20 sh -c 'until [ -s port ]; do sleep 0.05; done' || fail "the link did not start"

# Every node is web1, by another name. Nothing listens on the port of `down`.
cat >ssh_config <<END
Host gate
  Port $(cat port)
  HostKeyAlias [127.0.0.1]:$((FLEET_PORT + 3))
Host node*
  Port $((FLEET_PORT + 1))
  ProxyJump gate
Host down
  Port $((FLEET_PORT + 4))
  ProxyJump gate
Host *
  HostName 127.0.0.1
  User ops
  IdentityFile $FLEET_DIR/id
  IdentitiesOnly yes
  IdentityAgent none
  UserKnownHostsFile $FLEET_DIR/known_hosts
  GlobalKnownHostsFile /dev/null
  StrictHostKeyChecking yes
  KexAlgorithms curve25519-sha256
END
{
  printf '%s\n' 'ssh_config = "ssh_config"' '[people.ana]' "os_user = \"$(id -un)\"" '[defaults]' 'approvers = ["ana"]'
  for host in node{1..60} down; do printf '[hosts.%s]\nssh = "%s"\ngroups = ["fleet"]\n' "$host" "$host"; done
} >loopbot.toml
mkdir manifests
cat >manifests/scan.yaml <<'END'
version: 1
name: scan
objective: Every host has answered.
hosts: [fleet]
steps:
  - id: inspect
    each_host: true
    output: findings
    run: |
      echo "$LOOP_HOST" >>/tmp/ran
      echo '{"findings": []}'
END

loopbot run scan </dev/null >story 2>&1 || true
grep -q 'past MaxStartups' "$FLEET_DIR/db1/log" || fail "the jump host dropped nobody, so this shows nothing: $(cat story)"
found=$(loopbot findings --json)
jq -e 'map(.host) == ["down"] and (.[0] | tostring | contains("Connection refused"))' <<<"$found" >/dev/null ||
  fail "only the host that is down should be reported, with its cause: $found"
[ "$(fleet ssh -n web1 cat /tmp/ran | sort)" = "$(printf '%s\n' node{1..60} | sort)" ] || fail "not every step ran exactly once"

checks=$(loopbot doctor --json || true)
jq -e '[.checks[] | select(.area == "hosts" and .status == "failed") | .subject] == ["down ssh"]' <<<"$checks" >/dev/null ||
  fail "doctor should fail only the host that is down: $checks"
echo "sixty hosts answered through one jump host, in $SECONDS s"
