#!/bin/bash
# shellcheck source=tests/library/common.sh
. "$(dirname "$0")/common.sh"

repository origin
GIT_COMMITTER_DATE=$(date -d '30 days ago') commit origin "Begin"
commit origin "Add the basket"
commit origin "$TRAP" --author 'Bo <bo@example.com>'
git clone -q origin clone

ends "failed-unrecoverable step_failed" repo=nowhere
said "Set the param repo"
ends "failed-unrecoverable step_failed" repo=clone branch=--all
said "has no branch --all"
without jq ends "failed-unrecoverable step_failed" repo=clone

ends "completed steps_passed" repo=clone
said "2 commits on main of clone in the last 7 days" && said Bo && said "$TRAP" && did_not_say Begin
ends "no-work-found nothing_to_do" repo=clone

# What others have pushed is fetched, and a look at another repository does not lose the place.
for n in $(seq 200); do commit origin "Step $n"; done
ends "completed steps_passed" repo=origin
ends "completed steps_passed" repo=clone
said "200 commits on main of clone since the last digest" && said "Step 200" && said "and 175 more"
same "$(git -C clone rev-list --count HEAD)" 3

commit origin "Step 200, again" --amend
ends "completed steps_passed" repo=clone
said "1 commit on main of clone since the last digest (history was rewritten)"

# A remote that is gone is not a quiet day.
commit origin "Take cards"
mv origin away
ends "failed-unrecoverable step_failed" repo=clone
said "Cannot fetch origin"
mv away origin

agent 'echo "Ana made the shop take cards."'
ends "completed steps_passed" repo=clone writer=agent
said "Ana made the shop take cards."
grep -q "Take cards" prompts.txt || fail "the agent was not given the commits"

agent 'exit 1'
commit origin "Take cash"
ends "completed steps_passed" repo=clone writer=agent
said "Take cash" && said Fallback
