#!/bin/sh
# The control script of the demo's service. `status` exits as the LSB says: 0 for up, 3 for down.
run=$(dirname "$0")/../run
case ${1:-} in
  status) [ -s "$run/webapp.pid" ] && kill -0 "$(cat "$run/webapp.pid")" 2>/dev/null || exit 3 ;;
  start)
    # The service ends by itself when the demo has ended.
    (while kill -0 "$(cat "$run/demo.pid")"; do sleep 1; done; rm -f "$run/webapp.pid") </dev/null >/dev/null 2>&1 &
    echo $! >"$run/webapp.pid"
    echo "webapp started"
    ;;
  *) echo "usage: $0 status|start" >&2; exit 2 ;;
esac
