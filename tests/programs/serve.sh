# shellcheck shell=bash
# For the scripts beside this one: a scratch folder, and `loopbot serve` in it with no chat.
LOOPBOT=$(readlink -f "$(command -v "${LOOPBOT:?set LOOPBOT to the loopbot binary}")")
SCRATCH=$(mktemp -d)
export LOOPBOT_CONFIG=$SCRATCH/loopbot.toml
STARTED=()
trap 'kill "${STARTED[@]}" 2>/dev/null || true; wait; rm -rf "$SCRATCH"' EXIT
mkdir "$SCRATCH/manifests"

fail() {
  echo "FAILED: $1" >&2
  tail -n 20 "$SCRATCH"/*.log >&2
  exit 1
}

within() { # SECONDS WHAT COMMAND...
  local end=$((SECONDS + $1)) what=$2
  shift 2
  until "$@"; do
    [ $SECONDS -lt $end ] || fail "waited in vain for $what"
    sleep 0.2
  done
}

serve() {
  "$LOOPBOT" serve 2>"$SCRATCH/loopbot.log" &
  STARTED+=($!)
  within 300 "loopbot to start" grep -qs ' serving ' "$SCRATCH/loopbot.log"
}

holds() { # VERB FILTER
  "$LOOPBOT" "$1" --json | jq -e "$2" >/dev/null
}
