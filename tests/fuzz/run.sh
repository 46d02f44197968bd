#!/bin/bash
# Fuzzes each parser for so many seconds, guided by coverage. It needs a C++ compiler.
#   tests/fuzz/run.sh [SECONDS [commands|manifests|importers|answers ...]]
# What it learns, and any input that fails, stays in target/fuzz/.
set -euo pipefail
ROOT=$(cd "$(dirname "$0")/../.." && pwd)
TARGET=$(readlink -m "${CARGO_TARGET_DIR:-$ROOT/target}")
seconds=${1:-60}
[ $# -gt 1 ] || set -- "$seconds" commands manifests importers answers
shift

(cd "$ROOT" && RUSTC_WORKSPACE_WRAPPER=$ROOT/tests/fuzz/instrument.sh cargo build --locked --workspace --bin fuzz)
for parser; do
  mkdir -p "$TARGET/fuzz/$parser/"{corpus,loops}
  cd "$TARGET/fuzz/$parser"
  case $parser in
    manifests) find "$ROOT/manifests" "$ROOT/crates/manifest" -name '*.yaml' -exec cat {} \; -printf '=====\n' ;;
    *) cat "$ROOT/tests/fuzz/$parser.txt" ;;
  esac | csplit --quiet --suppress-matched --prefix corpus/seed- - '/^=====$/' '{*}'
  FUZZ=$parser "$TARGET/debug/fuzz" corpus -max_total_time="$seconds" -max_len=4096 -timeout=20 2>log ||
    { tail -n 40 log; exit 1; }
  echo "$parser: $(grep -E '^#[0-9]+.DONE' log)"
done
