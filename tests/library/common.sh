# shellcheck shell=bash
# For the scripts beside this one: a scratch folder, in which `loopbot init` has put the loop that the script is named for.
set -euo pipefail
HERE=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
LOOP=${LOOP:-$(basename "$0" .sh)}
# shellcheck source=tests/programs/serve.sh
. "$HERE/../programs/serve.sh"
cd "$SCRATCH"
"$LOOPBOT" init --loop "$LOOP" >init.log
# Text that would leave this file behind, were it ever taken for shell.
# shellcheck disable=SC2016,SC2034
TRAP='it'\''s "$(touch $HOME/sprung)" `touch $HOME/sprung`'
export HOME=$SCRATCH GIT_CONFIG_NOSYSTEM=1
unset XDG_CONFIG_HOME

# Answers for its gates come from stdin.
ends() { # "STATE REASON" [PARAM=VALUE ...]
  local ending
  "$LOOPBOT" run "$LOOP" "${@:2}" >run.log 2>&1 || true
  ending=$("$LOOPBOT" runs --json | jq -r '.[0] | [.state, .reason // empty] | join(" ")')
  [ "$ending" = "$1" ] || fail "the run ended \"$ending\", not \"$1\""
  [ ! -e sprung ] || fail "text was run as shell"
}
refused() { # PARAM=VALUE ...
  ! "$LOOPBOT" run "$LOOP" "$@" >run.log 2>&1 || fail "the run took $1"
  said "cannot be typed"
}
# Edits the manifest, as an admin does.
set_default() { # PARAM VALUE
  sed -i "/^  $1:/,/default:/ s|default: [^,}]*|default: $2|" "manifests/$LOOP/loop.yaml"
}
said() { grep -qF -e "$1" run.log || fail "the run did not say: $1"; }
did_not_say() { ! grep -qF -e "$1" run.log || fail "the run said: $1"; }
same() { [ "$1" = "$2" ] || fail "got"$'\n'"$1"$'\n'"and not"$'\n'"$2"; }
logs() { "$LOOPBOT" logs "$LOOP" --json | jq -r ".[].text"; }

findings_are() { # LINE...: each is "SEVERITY TITLE", with no scratch folder in it
  same "$("$LOOPBOT" findings --json | jq -r '.[] | "\(.severity) \(.title)"' | sed "s|$SCRATCH/||g" | sort)" \
    "$(printf '%s\n' "$@" | sort)"
}

# Runs with this program missing.
without() { # PROGRAM COMMAND...
  mkdir bin && ln -s /usr/bin/* bin/ && rm "bin/$1"
  printf '#!/bin/sh\nPATH=%s exec %s "$@"\n' "$SCRATCH/bin" "$LOOPBOT" >bin/.loopbot && chmod +x bin/.loopbot
  LOOPBOT=$SCRATCH/bin/.loopbot "${@:2}"
  said "$1 is not installed"
}

host_vars() { # TOML
  sed -i '/^vars = /d' loopbot.toml
  VARS="vars = { $1 }" awk '{ print } /^local = true/ { print ENVIRON["VARS"] }' loopbot.toml >edited && mv edited loopbot.toml
}

# The default agent becomes a script that keeps its prompts in prompts.txt, and answers with this shell's output.
agent() { # SHELL
  # shellcheck disable=SC2016
  printf 'prompt=$(tee -a %s/prompts.txt)\n%s\n' "$SCRATCH" "$1" >agent.sh
  grep -q '^\[agents' loopbot.toml ||
    printf '[agents.default]\nkind = "command"\ncommand = ["sh", "%s/agent.sh"]\n' "$SCRATCH" >>loopbot.toml
}

repository() { # FOLDER
  git config --global user.name Ana && git config --global user.email ana@example.com
  git init -q -b main "$1"
}
commit() { git -C "$1" commit -q --allow-empty -m "$2" "${@:3}"; } # FOLDER SUBJECT [OPTION ...]

# Below the ephemeral range.
# shellcheck disable=SC2034
PORT=$((20000 + RANDOM % 10000))
