#!/bin/sh
# Runs the tests, and lists this commit as work if they fail. The step itself fails only if they cannot be run.
set -eu
die() { echo "$*" >&2; exit 1; }

# Put your own command here. It is shell, so it is no param: anyone who may start a run can set those.
if grep -qs '^test *:' Makefile; then set -- make test
elif [ -f Cargo.toml ]; then set -- cargo test
elif [ -f go.mod ]; then set -- go test ./...
elif [ -f package.json ]; then set -- npm test
elif [ -f pyproject.toml ] || [ -f pytest.ini ]; then set -- pytest
else die "There is no telling how this repository is tested. Put the command in fix-tests/test.sh."
fi
for program in git jq "$1"; do
  command -v "$program" >/dev/null || die "$program is not installed, or is not within the config's [sandbox] read."
done

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
{ "$@" 2>&1 && echo 0 >"$scratch/code" || echo $? >"$scratch/code"; } | tee "$scratch/log" >&2
code=$(cat "$scratch/code")
case $code in 126 | 127) die "$* could not run a program. If it is installed, add its folder to the config's [sandbox] read." ;; esac
commit=$(git rev-parse HEAD)
tail -c 12000 "$scratch/log" >"$scratch/end"
jq -Rs --arg key "$commit" --argjson code "$code" '{items: [select($code != 0) | {$key}], log: .}' "$scratch/end"
