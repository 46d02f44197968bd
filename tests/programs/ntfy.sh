#!/bin/bash
# A real ntfy server, on loopback, which takes pages only with a token. `ntfy` must be on the PATH.
#   LOOPBOT=target/debug/loopbot tests/programs/ntfy.sh
set -euo pipefail
HERE=$(cd "$(dirname "$0")" && pwd)
# shellcheck source=tests/programs/serve.sh
. "$HERE/serve.sh"
cd "$SCRATCH"

# Below the ephemeral range.
URL=http://127.0.0.1:$((20000 + RANDOM % 10000))
printf 'listen-http: %s\nauth-file: %s/users.db\nauth-default-access: deny-all\n' "${URL#http://}" "$SCRATCH" >server.yml
ntfy serve --config server.yml 2>ntfy.log &
STARTED+=($!)
within 20 "ntfy to start" curl -fs --noproxy '*' -o /dev/null "$URL/v1/health"
NTFY_PASSWORD=made-up ntfy user --config server.yml add --role=admin bot >/dev/null 2>&1
NTFY_TOKEN=$(ntfy token --config server.yml add bot 2>&1 | grep -o 'tk_[a-z0-9]*')
export NTFY_TOKEN

cat >loopbot.toml <<END
[defaults]
page_after = "1s"
escalate_to = [{ pager = "phone" }]
approvers = ["ana"]
[people.ana]
os_user = "$(id -un)"
[hosts.web1]
local = true
[pagers.phone]
kind = "ntfy"
api_url = "$URL"
topic = "ops"
key_env = "NTFY_TOKEN"
END
cat >manifests/scan.yaml <<'END'
version: 1
name: scan
objective: Nothing is down.
hosts: [web1]
steps:
  - { id: inspect, each_host: true, output: findings, env: { FILE: "{{ params.file }}" }, run: cat "$FILE" }
END
echo "params: { file: { type: string, default: $SCRATCH/findings.json } }" >>manifests/scan.yaml
got() { # FILTER
  curl -fs --noproxy '*' -H "Authorization: Bearer $NTFY_TOKEN" "$URL/ops/json?poll=1" | jq -se "$1" >/dev/null
}

! NTFY_TOKEN=tk_wrong "$LOOPBOT" doctor --send-page >doctor.log || fail "doctor passed a wrong token"
grep -q 'pager phone.*401' doctor.log || fail "doctor did not say that ntfy refuses the token"
"$LOOPBOT" doctor --send-page >doctor.log || fail "doctor could not page"
got 'map(.priority) == [5, 2]' || fail "the test page and its end did not arrive"

serve
# ntfy turns a message of more than 4,096 bytes into an attachment, or refuses it.
jq -n '{findings: [{key: "nginx", severity: "high", title: "nginx \"is\" down ✗", detail: ("é" * 5000)}]}' >findings.json
"$LOOPBOT" run scan --detach >/dev/null
within 20 "the page" got '.[2] | .priority == 5 and (.title | endswith("web1 · nginx \"is\" down ✗")) and .attachment == null'
"$LOOPBOT" ack all >/dev/null
within 20 "the acknowledgement" got '.[3].title // "" | startswith("Acknowledged: ")'
echo '{"findings": []}' >findings.json
"$LOOPBOT" run scan --detach >/dev/null
within 20 "the end" got 'length == 5 and (.[4].title | startswith("Over: "))'
! grep -rqa "$NTFY_TOKEN" data loopbot.log || fail "the token was stored or logged"
echo "a real ntfy server took a page, its acknowledgement and its end"
