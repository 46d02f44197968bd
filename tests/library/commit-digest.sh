#!/bin/bash
# shellcheck source=tests/library/common.sh
. "$(dirname "$0")/common.sh"

repository origin
GIT_COMMITTER_DATE=$(date -d '30 days ago') commit origin "Begin"
commit origin "Add the basket"
commit origin "$TRAP" --author 'Bo <bo@example.com>'
git clone -q origin clone

set_default repo nowhere
ends "failed-unrecoverable step_failed"
said "Set repo in"
refused repo=clone
set_default repo clone
ends "failed-unrecoverable step_failed" branch=next
said "has no branch next"
without jq ends "failed-unrecoverable step_failed"

ends "completed steps_passed"
said "2 commits on main of clone in the last 7 days" && said Bo && said "$TRAP" && did_not_say Begin
ends "no-work-found nothing_to_do"

# What others have pushed is fetched, and a look at another repository does not lose the place.
for n in $(seq 200); do commit origin "Step $n"; done
set_default repo origin
ends "completed steps_passed"
set_default repo clone
ends "completed steps_passed"
said "200 commits on main of clone since the last digest" && said "Step 200" && said "and 175 more"
same "$(git -C clone rev-list --count HEAD)" 3

# A look at the clone as it is, which is behind, does not have those posted again.
ends "no-work-found nothing_to_do" fetch=false
ends "no-work-found nothing_to_do"

commit origin "Step 200, again" --amend
ends "completed steps_passed"
said "1 commit on main of clone since the last digest (history was rewritten)"

# A remote that is gone is not a quiet day.
commit origin "Take cards"
mv origin away
ends "failed-unrecoverable step_failed"
said "Cannot fetch refs/heads/main from origin"
mv away origin

agent 'echo "Ana made the shop take cards."'
ends "completed steps_passed" writer=agent
said "Ana made the shop take cards."
grep -q "Take cards" prompts.txt || fail "the agent was not given the commits"

agent 'exit 1'
commit origin "Take cash"
ends "completed steps_passed" writer=agent
said "Take cash" && said Fallback

# A remote's branch is fetched too, and one that the remote no longer has is not a quiet day.
commit origin "Take cheques"
ends "completed steps_passed" branch=origin/main
said "Take cheques"
git -C origin branch -m main trunk
ends "failed-unrecoverable step_failed"
said "Cannot fetch refs/heads/main from origin"
