#!/bin/bash
# shellcheck source=tests/library/common.sh
. "$(dirname "$0")/common.sh"

# The config is at the top of the repository. Its test says whether it can read the config, which shows the sandbox.
repository .
commit . "Begin"
model() { # REPLY...
  jq -s . <<<"$*" >replies.json
  rm -f port requests.jsonl
  python3 "$HERE/../programs/model_server.py" replies.json --log requests.jsonl >port &
  STARTED+=($!)
  within 20 "the model" test -s port
  sed -i '/^\[agents/,$d' loopbot.toml
  printf '[agents.default]\nkind = "openai"\nmodel = "scripted"\nbase_url = "http://127.0.0.1:%s/v1"\n' "$(cat port)" >>loopbot.toml
}
writes() { # OPERATOR
  jq -n --arg content "echo \$((\$1 $1 \$2))"$'\n' '{tool: "repo_write", input: {path: "total.sh", $content}}, {text: "The sum was wrong."}'
}
branches() { git for-each-ref --format='%(refname:short)' refs/heads/loopbot; }

model "$(writes '*')"
ends "failed-unrecoverable step_failed" agent=default
said "Put the command in fix-tests/test.sh"

# shellcheck disable=SC2016
echo 'echo $(($1 - $2))' >total.sh
printf 'test:\n\t@sh check.sh\n' >Makefile
cat >check.sh <<END
cat $SCRATCH/loopbot.toml >/dev/null 2>&1 && echo "The config can be read." || echo "The config cannot be read."
total=\$(sh total.sh 2 3)
[ "\$total" = 5 ] || { echo "2 and 3 made \$total"; exit 1; }
END
git add total.sh Makefile check.sh && commit . "Add up"
start=$(git rev-parse HEAD)

# An agent that never gets there is stopped, and nobody is asked.
ends "blocked-needs-human repetition" agent=default
holds pending 'length == 0' || fail "a change that fails the tests was offered"

model "$(writes +)"
ends "blocked-needs-human rejected" agent=default <<<reject
same "$(branches)" ""

# A wrong fix, a right one, and another after a push-back.
model "$(writes '*') $(writes +) $(writes '+ 0 +')"
ends "verified-complete goal_met" agent=default <<<$'push-back Start from zero\napprove'
# shellcheck disable=SC2016
said '+echo $(($1 + $2))'
for told in "2 and 3 made -1" "2 and 3 made 6" "Start from zero"; do
  grep -qF "$told" requests.jsonl || fail "the model was not told: $told"
done
same "$(logs | grep -o '^The config can.*' | uniq -c | xargs)" "1 The config can be read. 3 The config cannot be read."
# shellcheck disable=SC2016
same "$(git show "$(branches):total.sh")" 'echo $(($1 + 0 + $2))'
same "$(git rev-parse HEAD) $(git status --porcelain --untracked-files=no)" "$start "

# Neither a commit that has its fix, nor one that passes, costs a call.
calls=$(wc -l <requests.jsonl)
ends "no-work-found nothing_to_do" agent=default
git merge -q "$(branches)"
ends "no-work-found nothing_to_do" agent=default
same "$(wc -l <requests.jsonl)" "$calls"
