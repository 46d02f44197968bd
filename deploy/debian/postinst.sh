#!/bin/sh
set -e
[ "$1" = configure ] || exit 0

getent passwd loopbot >/dev/null ||
  adduser --quiet --system --group --home /var/lib/loopbot --no-create-home --shell /bin/sh loopbot
[ -d /var/lib/loopbot ] || install -d -m 700 -o loopbot -g loopbot /var/lib/loopbot
# The bot may read its config and loops, and cannot change them.
dpkg-statoverride --list /etc/loopbot >/dev/null || dpkg-statoverride --update --add root loopbot 750 /etc/loopbot

# A first install starts nothing, as there is nothing to serve yet.
if [ -d /run/systemd/system ]; then
  systemctl daemon-reload
  [ -z "$2" ] || deb-systemd-invoke try-restart loopbot.service
fi
