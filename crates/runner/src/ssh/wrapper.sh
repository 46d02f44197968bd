# shellcheck shell=sh disable=SC2154
# Runs one job on a host, and writes nothing there. The bot sends this to `sh -s`, after these:
#   nonce        starts each marker
#   limit        the timeout, in seconds
#   grace        seconds from TERM to KILL
#   backstop     seconds until the host's `timeout` steps in
#   tied         1 if the job ends when stdin does
#   launch       a function that sets the job's variables and execs it, behind its arguments
# Descriptor 3 is the link's stdin, and 5 is where markers go.

mark() { printf '%s:%s\n' "$nonce" "$1"; }

# Goes on reading when the link is gone, so that nothing dies of SIGPIPE.
relay() { cat 2>/dev/null || exec cat >/dev/null 2>&1; }

signal() { kill -s "$1" -- "-$job" || kill "-$1" "-$job" || kill -s "$1" "$job"; } 2>/dev/null

end_job() {
  signal TERM
  sleep "$grace"
  signal KILL
}

# Prints the pid of a sleep. Killing that calls the timeout off, and leaves nothing behind.
start_timer() {
  (
    sleep "$limit" >/dev/null 5>&- &
    echo $!
    exec >/dev/null
    wait $! && mark timeout >&5 && end_job
  ) 2>/dev/null 3<&- &
}

supervise() {
  # `timeout` alone will not do: its 124 could be the job's own, and busybox's ends no grandchild. But it still
  # bounds a job that kills the timer.
  set --
  if timeout -s KILL 5 true >/dev/null 2>&1 3<&-; then set -- "$(command -v timeout)" -s KILL "$backstop"; fi
  # One way or the other, the job gets a process group of its own.
  if command -v setsid >/dev/null; then set -- "$(command -v setsid)" "$@"; else set -m 2>/dev/null; fi
  (exec </dev/null 3<&- && launch "$@") &
  job=$!
  set +m

  exec 5>&1
  timer=$(start_timer)
  watcher=
  if [ "$tied" = 1 ]; then
    (
      while read -r _; do :; done <&3
      end_job &
    ) >/dev/null 2>&1 5>&- &
    watcher=$!
  fi

  exec 6>&2 2>/dev/null
  wait "$job"
  status=$?
  kill "$timer" ${watcher:+"$watcher"}
  mark "end $status"
  mark "end $status" >&6
}

exec 3<&0
{ (exec 2>&1 >&4 4>&- && supervise) | (exec >&2 3<&- 4>&- && relay); } 4>&1 | (exec 3<&- && relay)
exit
