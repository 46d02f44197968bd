#!/bin/sh
# Stands in for rustc on loopbot's own crates, so that only they guide the fuzzer and the rest need no rebuild.
case "$*" in *build_script_* | *--print* | *-vV*) exec "$@" ;; esac
exec "$@" -Cpasses=sancov-module -Cllvm-args=-sanitizer-coverage-level=3 -Cllvm-args=-sanitizer-coverage-inline-8bit-counters \
  -Cllvm-args=-sanitizer-coverage-pc-table -Cllvm-args=-sanitizer-coverage-trace-compares
