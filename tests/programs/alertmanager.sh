#!/bin/bash
# Debian's real Alertmanager, on loopback, sending to the shipped `alerts` loop. It is unpacked, not installed.
#   LOOPBOT=target/debug/loopbot tests/programs/alertmanager.sh
set -euo pipefail
HERE=$(cd "$(dirname "$0")" && pwd)
# shellcheck source=tests/programs/serve.sh
. "$HERE/serve.sh"
cd "$SCRATCH"
apt-get download -qq prometheus-alertmanager 2>apt.log && dpkg -x prometheus-alertmanager*.deb package

# Below the ephemeral range.
PORT=$((20000 + RANDOM % 10000))
export ALERTS_TOKEN=made-up-$RANDOM$RANDOM
cp "$HERE/../../manifests/alerts.yaml" manifests/
printf '[http]\nlisten = "127.0.0.1:%s"\n' $PORT >loopbot.toml
cat >alertmanager.yml <<END
route: { receiver: loopbot, group_by: [alertname], group_wait: 1s, group_interval: 1s, repeat_interval: 2s }
receivers:
  - name: loopbot
    webhook_configs:
      - url: http://127.0.0.1:$PORT/hooks/alerts
        http_config: { authorization: { credentials: $ALERTS_TOKEN } }
END
serve
# It looks for its templates in /usr/share, so it gets its own view of that.
unshare --map-root-user --mount sh -c 'mount --bind package/usr/share /usr/share && exec "$@"' - \
  package/usr/bin/prometheus-alertmanager --config.file=alertmanager.yml --storage.path=storage \
  --web.listen-address=127.0.0.1:$((PORT + 1)) --cluster.listen-address= 2>alertmanager.log &
STARTED+=($!)

alert() { # INSTANCE SEVERITY ENDS
  jq -n --arg instance "$1" --arg severity "$2" --arg ends "$(date -u -d "$3" +%FT%TZ)" \
    '[{labels: {alertname: "DiskFull", $instance, $severity}, annotations: {summary: "Disk is full"},
       startsAt: "2020-01-01T00:00:00Z", endsAt: $ends}]' |
    curl -fs --noproxy '*' -H 'Content-Type: application/json' -d @- http://127.0.0.1:$((PORT + 1))/api/v2/alerts
}
calls() { # AT_LEAST
  curl -fs --noproxy '*' http://127.0.0.1:$((PORT + 1))/metrics |
    awk -v least="$1" '/^alertmanager_notifications_total.*webhook/ { calls = $2 } END { exit calls < least }'
}

within 20 "Alertmanager to start" alert web1:9100 critical '1 hour'
alert web2:9100 warning '1 hour'
within 20 "two findings" holds findings \
  'map([.severity, .title]) == [["high", "Disk is full (web1:9100)"], ["medium", "Disk is full (web2:9100)"]]'

runs=$("$LOOPBOT" runs --json | jq length)
within 30 "Alertmanager to repeat itself" calls $((runs + 2))
holds runs "length == $runs" || fail "a repeated body started another run"

alert web1:9100 critical '1 second ago'
within 20 "one alert to resolve" holds findings 'map(.severity) == ["medium"]'
! grep -rqa "$ALERTS_TOKEN" data loopbot.log || fail "the token was stored or logged"
echo "alerts from $(package/usr/bin/prometheus-alertmanager --version 2>&1 | head -n 1 | cut -d' ' -f1-3) became findings"
