#!/bin/sh
# The subjects of the commits since the newest tag. What would keep the release from being published is found now.
set -eu
die() { echo "$*" >&2; exit 1; }
for program in git jq; do command -v $program >/dev/null || die "$program is not installed."; done
{ cd -- "$REPO" && git rev-parse --git-dir; } >/dev/null || die "\"$REPO\" is not a git repository. Set the param repo."

commit=$(git rev-parse -q --verify --end-of-options "$BRANCH^{commit}") || die "$PWD has no branch $BRANCH, or no commit on it."
[ "$(git rev-parse --is-shallow-repository)" = false ] || die "$PWD is a shallow clone. Run git fetch --unshallow there."
case $VERSION in -*) false ;; *) git check-ref-format "refs/tags/$VERSION" ;; esac || die "$VERSION cannot be a tag's name."
[ -z "$REMOTE" ] || git remote get-url -- "$REMOTE" >/dev/null || die "$PWD has no remote $REMOTE."
git var GIT_COMMITTER_IDENT >/dev/null 2>&1 || die "A tag needs a name. Set user.name and user.email with git config."

last=$(git describe --tags --abbrev=0 "$commit" 2>/dev/null) || last=
subjects=$LOOP_RUN_DIR/subjects
git log --no-merges --no-show-signature --reverse --format=%s "$commit" ${last:+"^refs/tags/$last"} -- >"$subjects"
if [ -s "$subjects" ] && git rev-parse -q --verify "refs/tags/$VERSION" >/dev/null; then
  die "The tag $VERSION exists already. Choose another version."
fi
[ "$(wc -c <"$subjects")" -le 50000 ] || die "Too much has changed since ${last:-the first commit}. Tag the last release first."
jq -Rn --arg watermark "$commit" --arg repo "$PWD" '{items: [inputs], $watermark, $repo}' "$subjects"
