#!/bin/sh
# Runs only once the notes are approved. To publish elsewhere too, as with `gh release create`, add it here.
set -eu
cd -- "$REPO"
# Without --cleanup, git takes Markdown's headings for comments.
printf '%s\n' "$NOTES" | git tag --annotate --cleanup=verbatim --file=- -- "$VERSION" "$COMMIT"
if [ -n "$REMOTE" ] && ! git push -q --no-follow-tags -- "$REMOTE" "refs/tags/$VERSION"; then
  echo "The tag $VERSION is made, but not pushed. Run git push $REMOTE $VERSION in $PWD." >&2
  exit 1
fi
printf 'Released %s\n\n%s\n' "$VERSION" "$NOTES"
