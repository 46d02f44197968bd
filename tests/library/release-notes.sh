#!/bin/bash
# shellcheck source=tests/library/common.sh
. "$(dirname "$0")/common.sh"

repository .
git init -q --bare origin && git remote add origin "$SCRATCH/origin"
git config push.followTags true
commit . "Begin" && git tag -am First v1.0.0
for subject in "feat(cart): keep the basket" "Fix $TRAP" "Bump the linter" "feat!: need a login" "See [this](http://example.com)"; do
  commit . "$subject"
done
notes() { git "${@:2}" tag -l --format='%(contents)' "$1"; }

ends "failed-unrecoverable step_failed" version=v1.0.0
said "exists already"
ends "failed-unrecoverable step_failed" version=v1..1
said "cannot be a tag's name"
ends "failed-unrecoverable step_failed" version=v1.1.0 remote=upstream
said "has no remote upstream"
ends "blocked-needs-human rejected" version=v1.1.0 <<<reject
said "Bump the linter"
same "$(git tag)" v1.0.0

# Only a release's tag says where the notes begin.
git tag deployed && git tag v1.1.0-rc1 HEAD~1 && git tag api-2.0 HEAD~2
ends "blocked-needs-human rejected" version=v1.1.0 <<<reject
said "since v1.0.0" && said "keep the basket"
ends "blocked-needs-human rejected" version=v1.1.0-rc2 <<<reject
said "since v1.1.0-rc1" && did_not_say "keep the basket"

# Two push-backs, of which the first still holds after the second. A commit that lands meanwhile is not released.
ends waiting version=v1.1.0 remote=origin <<<$'push-back drop LINTER\npush-back add Thanks to Bo.; drop nothing like this'
released=$(git rev-parse HEAD)
commit . "Add gift cards"
"$LOOPBOT" approve "$("$LOOPBOT" pending --json | jq -r '.[0].id')" >run.log
holds runs '.[0].state == "completed"' || fail "the approved run did not complete"
same "$(git -C origin rev-parse 'v1.1.0^{commit}')" "$released"
same "$(git -C origin tag)" v1.1.0
same "$(notes v1.1.0 -C origin)" "# v1.1.0

Thanks to Bo.

## Breaking changes

- need a login

## Features

- keep the basket

## Fixes

- Fix $TRAP

## Other changes

- See \[this](http://example.com)"

# An agent reads any notes.
# shellcheck disable=SC2016
agent 'case $prompt in *"in French"*) echo "Des cartes cadeaux" ;; *) echo "Gift cards" ;; esac'
ends "completed steps_passed" version=v1.2.0 writer=agent <<<$'push-back Say it in French\napprove'
said "Released v1.2.0"
same "$(notes v1.2.0)" "Des cartes cadeaux"
if ! grep -q "Add gift cards" prompts.txt || grep -q basket prompts.txt; then fail "the agent got the wrong commits"; fi
ends "no-work-found nothing_to_do" version=v1.3.0

# A tag that did not reach the remote is not announced.
commit . "Fix the till" && rm -rf origin
ends "failed-unrecoverable step_failed" version=v1.3.0 remote=origin <<<approve
said "made, but not pushed" && did_not_say Released
