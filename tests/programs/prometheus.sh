#!/bin/bash
# Debian's promtool lints what /metrics says, and the alert rules in docs/operations/monitoring.md.
set -euo pipefail
root=$(cd "$(dirname "$0")/../.." && pwd)
loopbot=$(realpath "${LOOPBOT:-$root/target/debug/loopbot}")
work=$(mktemp -d)
service=
trap '[ -z "$service" ] || { kill "$service"; wait "$service"; }; rm -rf "$work"' EXIT
cd "$work"

promtool=${PROMTOOL:-$(command -v promtool || true)}
if [ -z "$promtool" ]; then
  # Unpacked rather than installed, which would start a server.
  apt-get download -qq prometheus 2>apt.log || { cat apt.log >&2; exit 1; }
  dpkg -x prometheus_*.deb debian
  promtool=$work/debian/usr/bin/promtool
fi

mkdir manifests
cat >loopbot.toml <<END
[people.ana]
os_user = "$(id -un)"
[agents.default]
kind = "command"
command = ["echo", "Fine."]
[http]
listen = "127.0.0.1:0"
END
cat >manifests/scan.yaml <<'END'
version: 1
name: scan
objective: Every kind of series has a value.
steps:
  - id: inspect
    output: findings
    run: |
      echo '{"findings": [{"key": "disk", "severity": "high", "title": "The disk is full"}]}'
  - { id: ask, agent: { prompt: Well? } }
  - { id: fail, run: exit 1 }
END

bot() { env -i PATH="$PATH" HOME="$work" LOOPBOT_LOG_FORMAT=json "$loopbot" "$@"; }
env -i PATH="$PATH" HOME="$work" LOOPBOT_LOG_FORMAT=json "$loopbot" serve 2>log &
service=$!
for _ in $(seq 600); do grep -q '"serving"' log && break; sleep 0.1; done
address=$(jq -r 'select(.message == "listening").address' log)
bot run scan </dev/null >run.log 2>&1 || [ $? = 1 ]
curl -fsS --noproxy '*' "http://$address/metrics" >page
"$promtool" check metrics <page
grep -Fx 'loopbot_runs_total{loop="scan",state="failed-unrecoverable"} 1' page

awk '/^```/ { inside = 0 } /^groups:/ { inside = 1 } inside' "$root/docs/operations/monitoring.md" >rules.yml
"$promtool" check rules rules.yml
# This bot has no chat, so it lacks the series by platform.
grep -o 'loopbot_[a-z_]*' rules.yml | grep -v -e link_up -e outbox_pending | while read -r name; do
  grep -q "^${name}[ {]" page || { echo "a rule reads $name, which /metrics lacks" >&2; exit 1; }
done
