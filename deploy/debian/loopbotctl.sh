#!/bin/sh
# Runs a loopbot command as the service's user, with its config and tokens: sudo loopbotctl doctor
set -eu
[ "$(id -u)" = 0 ] || { echo "loopbotctl: run it as root, as in: sudo loopbotctl $*" >&2; exit 1; }
# systemd reads tokens.env as it does for the service, and no token passes through a command line.
exec systemd-run --quiet --wait --collect --pty --pipe --uid=loopbot --gid=loopbot \
  --working-directory=/var/lib/loopbot --setenv=LOOPBOT_CONFIG=/etc/loopbot/loopbot.toml \
  --property=EnvironmentFile=-/etc/loopbot/tokens.env --property=UMask=0077 -- /usr/bin/loopbot "$@"
