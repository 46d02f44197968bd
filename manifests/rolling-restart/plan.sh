#!/bin/sh
# Prints a plan that restarts $SERVICE on this host, if it runs here. It changes nothing.
set -eu

fail() { echo "$1" >&2; exit 1; }
no_plan() { printf '{"no_plan": "%s"}\n' "$1"; exit; }

# Both values go into a command and into JSON as they are, so they may hold nothing that either would read.
case $SERVICE in '' | -* | *[!A-Za-z0-9_.@:-]*) fail "This is not the name of a service: $SERVICE" ;; esac
case $URL in *[\'\"\\[:space:]]*) fail "Write the quotes, backslashes and spaces in urls.$SERVICE as %27, %22, %5C and %20." ;; esac
[ -d /run/systemd/system ] || fail "This host does not run systemd, which rolling-restart needs."

name=${SERVICE%.service}
unit=$name.service
[ "$(systemctl show -p LoadState "$unit")" != LoadState=not-found ] || no_plan "It has no service $name."
systemctl is-active -q "$unit" || no_plan "$name is not running there, and a restart would start it."

sudo='sudo -n '
[ "$(id -u)" != 0 ] || sudo=
verify="systemctl is-active $unit && ! systemctl show -p NRestarts $unit | grep '=[1-9]'"
passes="$name is running and has not crashed since"
if [ -n "$URL" ]; then
  verify="$verify && curl -fsSg --noproxy '*' -m 5 --retry 10 --retry-delay 2 --retry-connrefused -o /dev/null '$URL'"
  passes="$passes, and $URL answers"
fi

cat <<END
{"title": "Restart $name", "host": "$LOOP_HOST", "risk": "medium",
 "precheck": "systemctl is-active $unit", "precheck_in_words": "$name is still running",
 "commands": ["${sudo}systemctl restart $unit"],
 "loses": ["the requests that $name is working on, and whatever it keeps only in memory"],
 "verify": "$verify", "verify_in_words": "$passes"}
END
