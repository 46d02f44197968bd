#!/bin/sh
# The subjects of the commits since the last release. What would keep the release from being published is found now.
set -eu
die() { echo "$*" >&2; exit 1; }
for program in git jq; do command -v $program >/dev/null || die "$program is not installed."; done
{ cd -- "$REPO" && git rev-parse --git-dir; } >/dev/null || die "\"$REPO\" is not a git repository. Set repo in release-notes/loop.yaml."

commit=$(git rev-parse -q --verify --end-of-options "$BRANCH^{commit}") || die "$PWD has no branch $BRANCH, or no commit on it."
shallow=$(git rev-parse --is-shallow-repository)
[ "$shallow" = false ] || die "$PWD is a shallow clone. Run git fetch --unshallow there."
case $VERSION in -*) false ;; *) git check-ref-format "refs/tags/$VERSION" ;; esac || die "$VERSION cannot be a tag's name."
[ -z "$REMOTE" ] || git remote get-url -- "$REMOTE" >/dev/null || die "$PWD has no remote $REMOTE."
git var GIT_COMMITTER_IDENT >/dev/null 2>&1 || die "A tag needs a name. Set user.name and user.email with git config."

# A release is a tag that is named like this version: before v1.4.0 came v1.3.0 or 1.3.0, and not `deployed` or `api-2.0`.
# Its pre-releases count only for another pre-release.
prefix=${VERSION%%[0-9]*}
set -- --match "${prefix%v}[0-9]*" --match "${prefix%v}v[0-9]*"
[ "$prefix" != "$VERSION" ] || set --
for word in alpha beta rc pre dev; do
  case ${VERSION#"$prefix"} in *"$word"*) is_final=false ;; esac
done
if ${is_final:-true}; then
  for word in alpha beta rc pre dev; do set -- "$@" --exclude "*[0-9]*$word*"; done
fi
# With no such tag, --always prints the commit.
last=$(git describe --tags --always --abbrev=0 "$@" "$commit")
[ "$last" != "$commit" ] || last=
subjects=$LOOP_RUN_DIR/subjects
git log --no-merges --no-show-signature --reverse --format=%s "$commit" ${last:+"^refs/tags/$last"} -- >"$subjects"
if [ -s "$subjects" ] && git rev-parse -q --verify "refs/tags/$VERSION" >/dev/null; then
  die "The tag $VERSION exists already. Choose another version."
fi
[ "$(wc -c <"$subjects")" -le 50000 ] || die "Too much has changed since ${last:-the first commit}. Tag the last release first."
jq -Rn --arg watermark "$commit" --arg repo "$PWD" --arg range "since ${last:-the first one}" \
  '{items: [inputs], $watermark, $repo, $range}' "$subjects"
