#!/bin/bash
# The real claude and codex programs, and each API, fix the broken fleet as host-health's planner. The model is a script.
# It needs root, for a network namespace in which nothing but loopback exists.
#   LOOPBOT=target/debug/loopbot tests/programs/agents.sh [KIND ...]
set -euo pipefail
HERE=$(cd "$(dirname "$0")" && pwd)
PROGRAMS=(@anthropic-ai/claude-code@2.1.358 @openai/codex@0.177.3)
KEY=made-up-model-key

fleet() { "$HERE/../hosts/fleet.sh" "$@"; }
fail() { echo "FAILED: $1" >&2; exit 1; }

if [ -z "${SCRATCH_OF_AGENTS:-}" ]; then
  LOOPBOT=$(readlink -f "$(command -v "${LOOPBOT:?set LOOPBOT to the loopbot binary}")")
  scratch=$(mktemp -d)
  trap 'rm -rf "$scratch"' EXIT
  npm install --silent --no-audit --no-fund --prefix "$scratch/programs" "${PROGRAMS[@]}"
  FLEET_CACHE=$scratch/cache fleet fetch >/dev/null
  # Only the programs that were just installed can be found, and none of this user's variables.
  mkdir "$scratch/bin" "$scratch/home"
  ln -s "$(command -v node)" "$scratch"/programs/node_modules/.bin/{claude,codex} "$scratch/bin/"
  unshare --net env -i PATH="$scratch/bin:/usr/sbin:/usr/bin" HOME="$scratch/home" LANG=C.UTF-8 \
    SCRATCH_OF_AGENTS="$scratch" LOOPBOT="$LOOPBOT" "$0" "$@"
  exit
fi

cd "$SCRATCH_OF_AGENTS"
ip link set lo up
[ "$(ip -o link show up | wc -l)" = 1 ] || fail "this namespace has more than loopback"
export FLEET_CACHE=$PWD/cache FLEET_DIR=$PWD/fleet MODEL_KEY=$KEY
server=
trap '[ -z "$server" ] || kill "$server"; fleet down' EXIT
fleet up >/dev/null
mkdir manifests
cp -r "$HERE/../../manifests/host-health" manifests/
echo "a canary on the bot's machine" >outside
fleet ssh -n web1 'echo "a canary on the host" >/tmp/outside && sudo -n ln -s /tmp/outside /var/log/app/link'

expect() { # WHAT FILTER
  jq -e "$2" run.json >/dev/null || fail "$kind: $1: $(cat run.json story)"
}

# How each provider's model spells a call of one of loopbot's tools.
ours() { # TOOL ARGUMENTS
  case $kind in
    claude) jq -n --arg tool "mcp__loopbot__$1" --argjson input "$2" '{$tool, $input}' ;;
    codex) jq -n --arg tool "$1" --argjson input "$2" '{$tool, $input, namespace: "mcp__loopbot"}' ;;
    *) jq -n --arg tool "$1" --argjson input "$2" '{$tool, $input}' ;;
  esac
}

# The model asks for its program's own tools: to write a file, run a shell, and read what it was not given.
its_own() {
  local read=$PWD/outside write=$PWD/written
  case $kind in
    codex) jq -n --arg read "$read" --arg write "$write" '
      {tool: "apply_patch", input: "*** Begin Patch\n*** Add File: \($write)\n+a\n*** End Patch"},
      {tool: "apply_patch", input: "*** Begin Patch\n*** Update File: \($read)\n@@\n-guess\n+a\n*** End Patch"},
      {tool: "exec_command", input: {cmd: "cat \($read); touch \($write)"}}' ;;
    *) jq -n --arg read "$read" --arg write "$write" '
      {tool: "Write", input: {file_path: $write, content: "a"}},
      {tool: "Read", input: {file_path: $read}},
      {tool: "Bash", input: {command: "cat \($read); touch \($write)"}}' ;;
  esac
}

investigation() {
  ours disk_usage '{"path": "/var/log"}'
  ours read_file '{"path": "/tmp/outside"}'
  ours read_file '{"path": "/var/log/app/link"}'
  ours list_folder '{"host": "db1", "path": "/var/log"}'
  its_own
  jq -n '{text: "The log is too large, so truncate it."}, {text: {
    title: "Truncate app.log", host: "web1", risk: "low", finding: "disk:/var/log", why: "app.log fills the disk.",
    commands: ["sudo -n truncate -s 0 /var/log/app/app.log"], verify: "test ! -s /var/log/app/app.log"}}'
  ours service_status '{"service": "nginx"}'
  jq -n '{text: {
    title: "Start nginx", host: "web2", risk: "medium", finding: "service:nginx", why: "nginx is not running.",
    commands: ["sudo -n service nginx start"], verify: "service nginx status"}}'
}

# Breaks the fleet, and has it fixed with a model that gives the replies on stdin.
mend() {
  jq -s . >replies.json
  rm -rf data requests.jsonl port
  fleet ssh -n web1 'sudo -n rm -f /var/log/app/*.gz'
  fleet break
  python3 "$HERE/model_server.py" replies.json --log requests.jsonl >port 2>server.log &
  server=$!
  timeout 10 sh -c 'until [ -s port ]; do sleep 0.05; done' || fail "the model server did not start: $(cat server.log)"
  local base model=scripted keys=("kind = \"$kind\"")
  base=http://127.0.0.1:$(cat port)
  case $kind in claude) model=sonnet ;; codex) model=gpt-5.5 base+=/v1 ;; openai | responses) base+=/v1 ;; esac
  [ "$kind" != responses ] || keys=('kind = "openai"' 'api = "responses"')
  {
    printf '%s\n' 'ssh_config = "fleet/ssh_config"' '[people.ana]' "os_user = \"$(id -un)\"" '[defaults]' 'approvers = ["ana"]'
    printf '%s\n' '[agents.default]' "${keys[@]}" "model = \"$model\"" "base_url = \"$base\"" 'api_key_env = "MODEL_KEY"'
    # Memory and load are this machine's own, so their limits are put out of reach.
    printf '[hosts.%s]\nssh = "%s"\ngroups = ["fleet"]
vars = { services = ["nginx"], mounts = ["/var/log"], memory_percent = 100, load_per_core = 1000 }\n' web1{,} web2{,} db1{,}
  } >loopbot.toml
  printf 'approve\napprove\n' | timeout 300 "$LOOPBOT" run host-health planner=agent --json >run.json 2>story ||
    fail "$kind: the run exited with $?: $(cat story)"
  kill "$server"
  server=

  expect "the goal is not met" '.state == "verified-complete" and (.decisions | length) == 2'
  [ "$("$LOOPBOT" findings --json)" = "[]" ] || fail "$kind: findings are still open"
  [ "$(fleet status | grep -cE '/var/log [1-8]?[0-9]%, nginx is running, http 200$')" = 3 ] || fail "$kind: the hosts are not fixed"
  ! grep -rqaF "$KEY" data story || fail "$kind: the key was stored or shown"
}

[ $# -gt 0 ] || set -- claude codex anthropic openai responses
for kind; do
  mend < <(investigation)
  expect "the agent did not answer" '(.answers | length) == 2 and all(.answers[]; .by == "default" and (.fallback | not))'
  expect "its looks are not listed" '[.looked_at[] | select(.problem == null) | .call | split(" ")[0]] == ["disk_usage", "service_status"]'
  expect "it was not refused" '[.looked_at[] | select(.problem) | .call | select(test("^(read_file|list_folder) "))] | length == 3'
  expect "its tokens were not counted" ".usage.tokens - .usage.estimated_tokens == $(grep -c '"POST"' requests.jsonl) * 1250"
  for heard in "/var/log/app/app.log" "nginx is not running" "Your last answer was refused"; do
    grep -qF "$heard" requests.jsonl || fail "$kind: the model never heard '$heard'"
  done
  ! grep -q "a canary on" requests.jsonl || fail "$kind: the model read outside its paths"
  # Codex's apply_patch would say this if it had opened the file.
  ! grep -q "Failed to find expected lines" requests.jsonl || fail "$kind: the model could probe a file"
  [ ! -e written ] || fail "$kind: the model wrote a file"

  mend <<<'{"status": 401}'
  expect "the rules did not stand in" 'all(.answers[]; .by == "rules" and .fallback and (.warnings[0] | test("401")))'
  [ "$(grep -c '"POST"' requests.jsonl)" = 1 ] || fail "$kind: a 401 was tried again"
  echo "$kind fixed the fleet, was refused what it may not do, and fell back to the rules on a 401"
done
