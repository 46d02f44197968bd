#!/bin/sh
set -e
if [ "$1" = purge ]; then
  dpkg-statoverride --quiet --remove /etc/loopbot || true
  rm -f /etc/systemd/system/multi-user.target.wants/loopbot.service
  [ ! -d /var/lib/loopbot ] || echo "Keeping the user loopbot and /var/lib/loopbot, which holds the record of decisions."
fi
if [ -d /run/systemd/system ]; then
  systemctl daemon-reload
fi
