#!/bin/bash
# Imported inventories agree with Ansible's own reading of them, and imported runbooks run: one mends the broken fleet, with
# real Ansible as its inspection. The models are scripts.
#   LOOPBOT=target/debug/loopbot tests/programs/ansible.sh
set -euo pipefail
HERE=$(cd "$(dirname "$0")" && pwd)
# shellcheck source=tests/programs/serve.sh
. "$HERE/serve.sh"
export FLEET_DIR=$SCRATCH/fleet HOME=$SCRATCH LC_ALL=C.UTF-8
fleet() { "$HERE/../hosts/fleet.sh" "$@"; }
trap 'kill "${STARTED[@]}" 2>/dev/null || true; fleet down; rm -rf "$SCRATCH"' EXIT
cp -r "$HERE"/ansible/{chores,estate,mend,site} "$SCRATCH"
cd "$SCRATCH"

# Each host's vars, and the hosts of each group, as a loop sees them.
seen_by_loopbot() { # GROUP...
  cat >manifests/vars.yaml <<E
version: 1
name: vars
objective: Each host has said what it knows.
hosts: [$(IFS=,; echo "$*")]
steps:
  - id: tell
    each_host: true
    env: { SEEN: "{{ {host.name: host.vars} }}" }
    run: printf '%s\n' "\$SEEN" >"$SCRATCH/seen/\$LOOP_HOST"
E
  rm -rf seen && mkdir seen
  "$LOOPBOT" run vars >vars.log 2>&1 || fail "a loop cannot use the imported hosts"
  jq -S -s add seen/*
}

# The last is a folder, in a project that has vars of its own.
for inventory in estate/hosts.ini estate/hosts.yml site/inventory; do
  printf '[people.ana]\nos_user = "%s"\n' "$(id -un)" >loopbot.toml
  "$LOOPBOT" import "$inventory" >hosts.toml 2>import.log || fail "$inventory was refused"
  cat hosts.toml >>loopbot.toml
  (cd "${inventory%/*}" && ansible-inventory -i "${inventory##*/}" --list) >list.json 2>ansible.log </dev/null
  mapfile -t groups < <(jq -r 'keys - ["_meta", "all", "ungrouped"] | .[]' list.json)
  jq -S '._meta.hostvars | map_values(del(.ansible_connection))' list.json >theirs.json
  seen_by_loopbot stray "${groups[@]}" >ours.json
  diff theirs.json ours.json || fail "$inventory: the vars are not Ansible's"
  for group in "${groups[@]}"; do
    theirs=$(jq -c --arg group "$group" '. as $all | [$all[$group] | recurse($all[.children[]?]) | .hosts[]?] | unique' list.json)
    [ "$(seen_by_loopbot "$group" | jq -c keys)" = "$theirs" ] || fail "$inventory: $group is not $theirs"
  done
done
rm manifests/vars.yaml
echo "the inventories agree with ansible-inventory"

# Files, batches and branches, on the bot's own machine.
printf '[agents.default]\nkind = "command"\ncommand = ["sh", "%s"]\n' "$SCRATCH/chores/model.sh" >>loopbot.toml
"$LOOPBOT" import chores/runbook.yaml --until 'count=steps.tick.output.ticks == 3' >import.log 2>&1 || fail "chores was refused"
note="it's \"\$(touch pwned)\" *"
"$LOOPBOT" run chores note="$note" --json >run.json 2>run.log || true
diff chores/ledger - <<E || fail "the chores went otherwise"
$note
{"weights":[1,2,3]} # Three crates
light, by a judge
after light
joined: no heavy.json
tick 1
tick 2
E
# Its second round writes no file, and the first one's does not count.
jq -e '.state == "failed-unrecoverable"' run.json >/dev/null || fail "an old file counted: $(cat run.json)"
grep -q 'ticks.json: No such file' run.log || fail "the failure does not name the file"

"$LOOPBOT" import chores/restart.yaml >import.log 2>&1 || fail "a prompt that asks for a change was refused"
! "$LOOPBOT" run restart >run.log 2>&1 || fail "an agent's word passed for a restart"
grep -q 'needs a rewrite' run.log || fail "the run does not say what is needed"
echo "a runbook's files, batches and branches behave"

# Below the ephemeral range. A port may still be taken, hence the second try.
up() { export FLEET_PORT=$((20000 + RANDOM % 10000)); fleet up >/dev/null; }
up || up
fleet break
sed -i "s|@FLEET@|$FLEET_DIR|; s/@PORT1@/$((FLEET_PORT + 1))/; s/@PORT2@/$((FLEET_PORT + 2))/; s/@PORT3@/$((FLEET_PORT + 3))/" \
  mend/inventory.ini

jq -n '[
  {tool: "service_status", input: {host: "web2", service: "nginx"}},
  {text: {host: "web2", summary: "Start nginx", risk: "low", commands: ["sudo -n service nginx start"]}},
  {text: {met: false}},
  {text: {host: "web1", title: "Empty app.log", risk: "low", commands: ["sudo -n truncate -s 0 /var/log/app/app.log"],
          verify: "test ! -s /var/log/app/app.log"}},
  {text: {met: true}}, {text: "Two faults were mended."},
  {text: {done: true}}, {text: {met: true}}, {text: "All is well."},
  {text: {host: "web2", summary: "Start nginx", risk: "low", commands: ["sudo -n service nginx start"]}}
]' >replies.json
python3 "$HERE/model_server.py" replies.json --log requests.jsonl >port 2>model.log &
STARTED+=($!)
within 30 "the model server" test -s port
"$LOOPBOT" import mend/inventory.ini >hosts.toml 2>import.log || fail "the fleet's inventory was refused"
sed -n 's/^#   //p' hosts.toml >ssh_config
cat >loopbot.toml <<E
ssh_config = "ssh_config"
[people.ana]
os_user = "$(id -un)"
[defaults]
approvers = ["ana"]
[agents.scripted]
kind = "openai"
model = "scripted"
base_url = "http://127.0.0.1:$(cat port)/v1"
E
cat hosts.toml >>loopbot.toml

! "$LOOPBOT" import mend/runbook.yaml >import.log 2>&1 || fail "an approval was dropped"
grep -qF -- '--gate ask' import.log || fail "the refusal does not say what to do"
"$LOOPBOT" import mend/runbook.yaml --gate ask --apply carry_out --hosts fleet --agent scripted >import.log 2>&1 ||
  fail "the runbook was refused"

run() { # WHAT FILTER; the answers are on stdin
  timeout 600 "$LOOPBOT" run mend --json >run.json 2>run.log || true
  jq -e "$2" run.json >/dev/null || fail "$1: $(cat run.json)"
}
heard() { sed -n "$1p" requests.jsonl | grep -qF "$2"; }
healthy() { fleet status | grep -cE '/var/log [1-8]?[0-9]%, nginx is running, http 200$'; }

printf 'approve\napprove\n' | run "the goal is not met" '.state == "verified-complete" and .judged_by_model and (.decisions | length) == 2'
[ "$(healthy)" = 3 ] || fail "the hosts are not mended"
heard 1 "web2: nginx is down" || fail "the planner was not handed what Ansible found"
heard 2 "nginx is not running" || fail "the planner could not look at the host"
heard 4 "web1: /var/log is 93% full" || fail "the second round was not handed what is left"
! heard 4 "nginx is down" || fail "the second round was handed the first one's file"
grep -qF "Planned by agent scripted" run.log || fail "the card does not say who planned"
grep -qx "Two faults were mended." data/runs/*/work/summary.md || fail "the summary was not written"

run "a healthy fleet is not left in peace" '.state == "verified-complete" and .decisions == []' </dev/null

fleet break
echo reject | run "a rejection does not end the run" '.state == "blocked-needs-human" and .reason == "rejected"'
[ "$(healthy)" = 1 ] || fail "a rejected plan ran"

# Ansible now writes no file, and the last run's must not stand in for it.
fleet down
[ -s mend/faults.json ] || fail "the last run left no file"
run "dead hosts passed" '.state == "failed-unrecoverable"' </dev/null
[ ! -e mend/faults.json ] || fail "an old file was left in place"
echo "an imported runbook mended the fleet, with Ansible as its inspection"
