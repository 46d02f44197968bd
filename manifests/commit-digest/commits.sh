#!/bin/sh
# The commits since the last digest. The watermark has a commit for each repository and branch,
# so that a run with other params does not lose the usual one's place.
set -eu
die() { echo "$*" >&2; exit 1; }
for program in git jq; do command -v $program >/dev/null || die "$program is not installed."; done
{ cd -- "$REPO" && git rev-parse --git-dir; } >/dev/null || die "\"$REPO\" is not a git repository. Set the param repo."

tip=$(git rev-parse -q --verify --end-of-options "$BRANCH^{commit}") || die "$PWD has no branch $BRANCH, or no commit on it."
name=$(git rev-parse --verify --abbrev-ref --end-of-options "$BRANCH")
if [ "$FETCH" = true ] && remote=$(git config "branch.$name.remote"); then
  git fetch -q -- "$remote" || die "Cannot fetch $remote. With the param fetch=false, the clone is read as it is."
  tip=$(git rev-parse --verify "$name@{upstream}")
fi

marks=${LOOP_WATERMARK:-'{}'} place=$(pwd -P):$name
last=$(printf %s "$marks" | jq -r --arg place "$place" '.[$place] // ""')
if [ -z "$last" ]; then
  set -- --since=7.days; since="in the last 7 days"
elif ! git cat-file -e "$last" 2>/dev/null; then
  set -- --since=7.days; since="in the last 7 days (the last digest's commit is gone, so some may be repeated)"
elif git merge-base --is-ancestor "$last" "$tip"; then
  set -- "^$last"; since="since the last digest"
else
  set -- "^$last"; since="since the last digest (history was rewritten)"
fi

git log --no-merges --no-show-signature --format='%h%x09%aN%x09%s' "$tip" "$@" -- >"$LOOP_RUN_DIR/commits"
jq -Rn --argjson marks "$marks" --arg place "$place" --arg tip "$tip" --arg what "$name of ${PWD##*/} $since" '
  [inputs | split("\t") | {commit: .[0], author: .[1][:40], subject: (.[2:] | join(" "))[:120]}] | {
    heading: "\(length) commit\(if length == 1 then "" else "s" end) on \($what)",
    total: length,
    items: .[:150],
    watermark: ($marks + {($place): $tip} | tojson)
  }' "$LOOP_RUN_DIR/commits"
