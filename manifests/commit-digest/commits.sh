#!/bin/sh
# The commits since the last digest. The watermark has a commit for each repository and branch,
# so that a run with other params does not lose the usual one's place.
set -eu
die() { echo "$*" >&2; exit 1; }
for program in git jq; do command -v $program >/dev/null || die "$program is not installed."; done
{ cd -- "$REPO" && git rev-parse --git-dir; } >/dev/null || die "\"$REPO\" is not a git repository. Set repo in commit-digest/loop.yaml."

tip=$(git rev-parse -q --verify --end-of-options "$BRANCH^{commit}") || die "$PWD has no branch $BRANCH, or no commit on it."
name=$(git rev-parse --verify --abbrev-ref --end-of-options "$BRANCH")
full_name=$(git rev-parse --verify --symbolic-full-name --end-of-options "$BRANCH")

# The branch is asked for by name, so that one which the remote has deleted is an error, and not a quiet day.
fetch() { # REMOTE ITS-BRANCH TRACKING-BRANCH
  git fetch -q -- "$1" "$2" || die "Cannot fetch $2 from $1. With the param fetch=false, the clone is read as it is."
  tip=$(git rev-parse --verify "$3^{commit}")
}
if [ "$FETCH" = true ]; then
  case $full_name in
    refs/remotes/*/*) tracked=${full_name#refs/remotes/}; fetch "${tracked%%/*}" "refs/heads/${tracked#*/}" "$full_name" ;;
    refs/heads/*)
      remote=$(git config --default '' "branch.${full_name#refs/heads/}.remote")
      upstream=$(git config --default '' "branch.${full_name#refs/heads/}.merge")
      if [ -n "$remote" ] && [ -n "$upstream" ]; then fetch "$remote" "$upstream" "${full_name#refs/heads/}@{upstream}"; fi ;;
  esac
fi

marks=${LOOP_WATERMARK:-'{}'} place=$(pwd -P):$name
last=$(printf %s "$marks" | jq -r --arg place "$place" '.[$place] // ""')
if [ -z "$last" ]; then
  set -- --since=7.days; since="in the last 7 days"
elif ! git cat-file -e "$last" 2>/dev/null; then
  set -- --since=7.days; since="in the last 7 days (the last digest's commit is gone, so some may be repeated)"
elif git merge-base --is-ancestor "$last" "$tip"; then
  set -- "^$last"; since="since the last digest"
elif git merge-base --is-ancestor "$tip" "$last"; then
  # A clone that is behind must not move the mark back, or those commits would be posted again.
  tip=$last; set -- "^$last"; since="since the last digest"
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
