#!/bin/sh
# put.sh FILE TEXT: writes an earlier step's output where a script expects it. With no TEXT, that step did not run, so an
# older FILE is removed.
set -eu
[ -n "$2" ] || exec rm -f -- "$1"
mkdir -p -- "$(dirname -- "$1")"
# In one move, as a step beside this one may be reading it.
printf '%s\n' "$2" >"$1.$$"
mv -f -- "$1.$$" "$1"
