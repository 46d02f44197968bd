#!/bin/bash
# Shows that the simulation can fail. Each patch in planted/ breaks the promise that its name starts with, in a scratch
# copy of the source, and the simulation must then name that promise.
#   tests/simulation/plant.sh [PATCH...]
set -euo pipefail
HERE=$(cd "$(dirname "$0")" && pwd)
ROOT=$(cd "$HERE/../.." && pwd)
SCRATCH=$(mktemp -d)
trap 'rm -rf "$SCRATCH"' EXIT
fail() { echo "FAILED: $1" >&2; exit 1; }

[ $# -gt 0 ] || set -- "$HERE"/planted/*.patch
mapfile -t patches < <(readlink -f "$@")
cd "$ROOT"
git ls-files -z --cached --others --exclude-standard | xargs -0 cp -a --parents -t "$SCRATCH"
for patch in "${patches[@]}"; do
  (cd "$SCRATCH" && git apply --check "$patch") || fail "$patch no longer applies: make it again from today's source"
done
# A copy spares building every dependency again, and keeps the bugs out of the real target folder.
mkdir "$SCRATCH/target"
built=${CARGO_TARGET_DIR:-target}/debug
[ ! -d "$built" ] || cp -a --reflink=auto "$built" "$SCRATCH/target/"

cd "$SCRATCH"
export CARGO_TARGET_DIR=$SCRATCH/target RUST_BACKTRACE=0 LOOPBOT_SEED=${LOOPBOT_SEED:-0} LOOPBOT_STEPS=${LOOPBOT_STEPS:-30000}
for patch in "${patches[@]}"; do
  name=$(basename "$patch" .patch)
  git apply "$patch"
  cargo test --quiet --locked -p loopbot --test all --no-run 2>build.log || fail "$name does not build: $(cat build.log)"
  if cargo test --quiet --locked -p loopbot --test all simulation::random_histories >test.log 2>&1; then
    fail "$name went unseen for $LOOPBOT_STEPS steps"
  fi
  found=$(grep -m1 "^promise ${name%%-*} is broken" test.log) || fail "$name broke something else: $(cat test.log)"
  printf '%s: %s\n  %s\n' "$name" "$(grep -o 'LOOPBOT_SEED=[0-9]*' test.log | paste -sd ' ')" "$found"
  git apply --reverse "$patch"
done
echo "the simulation caught all ${#patches[@]} planted bugs"
