#!/bin/bash
# Runs each loop of the library through the built binary, from `loopbot init` on, against real programs on loopback.
#   LOOPBOT=target/debug/loopbot tests/library/run.sh [NAME ...]
set -euo pipefail
[ $# -gt 0 ] || set -- cert-expiry cert-chains backup-verify alert-triage commit-digest release-notes fix-tests backlog-triage
for name; do
  began=$SECONDS
  bash "$(dirname "$0")/$name.sh" </dev/null
  echo "ok: $name, in $((SECONDS - began)) s"
done
