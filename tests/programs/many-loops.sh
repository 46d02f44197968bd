#!/bin/bash
# Makes many loops due in the same second, and checks that each gets exactly one run.
#   LOOPBOT=target/release/loopbot tests/programs/many-loops.sh [LOOPS]
set -euo pipefail
LOOPS=${1:-10000}
# shellcheck source=tests/programs/serve.sh
. "$(dirname "$0")/serve.sh"
cd "$SCRATCH"

# Time to write the manifests, and for the bot to read them.
due=$(($(date +%s) + 10 + LOOPS / 200))
schedule=$(date -u -d @$due '+%-S %-M %-H * * *')
for n in $(seq "$LOOPS"); do
  printf 'version: 1\nname: loop-%s\nobjective: It has run.\nschedule: "%s"\nintake: none\nsteps:\n  - id: mark\n    run: echo %s >>"%s"\n' \
    "$n" "$schedule" "$n" "$SCRATCH/ledger" >"manifests/loop-$n.yaml"
done
touch loopbot.toml ledger
began=$SECONDS
serve
read_in=$((SECONDS - began))
[ "$(date +%s)" -lt $due ] || fail "the loops were not read before they were due"

all_ran() { [ "$(wc -l <ledger)" -ge "$LOOPS" ]; }
within 900 "every loop to run" all_ran
within 60 "every run to end" holds runs 'all(.state == "completed")'
sleep 3 # for a second run, were there one
[ "$(sort -n ledger)" = "$(seq "$LOOPS")" ] || fail "by the steps' own word, some loop did not run exactly once"
holds runs "length == $LOOPS and (map(.loop) | unique | length) == $LOOPS" || fail "some loop has no run, or two"

latest() { "$LOOPBOT" runs --json | jq "map(.$1 | sub(\"[.][0-9]+\"; \"\") | fromdate) | max - $due + 1"; }
peak=$(awk '/^VmHWM/ { print int($2 / 1024) }' "/proc/${STARTED[0]}/status")
echo "$LOOPS loops, one run each. Read in $read_in s; all created within $(latest started_at) s of their time," \
  "and ended within $(latest ended_at) s. Peak memory $peak MB."
