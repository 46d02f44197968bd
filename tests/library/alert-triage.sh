#!/bin/bash
# shellcheck source=tests/library/common.sh
. "$(dirname "$0")/common.sh"

# Debian's Alertmanager is unpacked, not installed.
apt-get download -qq prometheus-alertmanager 2>apt.log && dpkg -x prometheus-alertmanager*.deb package
URL=http://127.0.0.1:$((PORT + 1))
export ALERTS_TOKEN=made-up-$RANDOM$RANDOM

ends "completed findings_open"
said "Set the param url"

sed -i "s|default: \"\".*|default: $URL|" manifests/alert-triage/loop.yaml
printf '[http]\nlisten = "127.0.0.1:%s"\n' $PORT >>loopbot.toml
cat >alertmanager.yml <<END
route: { receiver: loopbot, group_by: [alertname, cluster], group_wait: 1s, group_interval: 1s }
receivers:
  - name: loopbot
    webhook_configs:
      - url: http://127.0.0.1:$PORT/hooks/alert-triage
        http_config: { authorization: { credentials: $ALERTS_TOKEN } }
END
serve
# It looks for its templates in /usr/share, so it gets its own view of that.
unshare --map-root-user --mount sh -c 'mount --bind package/usr/share /usr/share && exec "$@"' - \
  package/usr/bin/prometheus-alertmanager --config.file=alertmanager.yml --storage.path=storage \
  --web.listen-address="${URL#*//}" --cluster.listen-address= 2>alertmanager.log &
alertmanager=$!
STARTED+=("$alertmanager")

post() { curl -fs --noproxy '*' -H 'Content-Type: application/json' -d @- "$URL/api/v2/$1" >/dev/null; }
alerts() { # NAME SEVERITY FIRST LAST ENDS
  jq -n --arg alertname "$1" --arg severity "$2" --arg ends "$(date -u -d "$5" +%FT%TZ)" --arg summary "$TRAP" "
    [range($3; $4 + 1) | {
      labels: {\$alertname, \$severity, instance: \"web\(.)\", cluster: [\"east\", \"west\"][. % 2]},
      annotations: {\$summary, description: (\"Words. \" * 50)}, startsAt: \"2020-01-01T00:00:00Z\", endsAt: \$ends}]" |
    post alerts
}
becomes() { within 30 "the findings $1" holds findings "map([.severity, .key, (.title | scan(\"[0-9]+ alert\"))] | join(\" \")) == $1"; }

# 641 alerts, in notifications that each hold half of a group.
within 20 "Alertmanager to start" alerts Watchdog none 1 1 '1 hour'
alerts HighLatency warning 1 600 '1 hour'
alerts DiskFull warning 1 29 '1 hour'
alerts DiskFull critical 30 30 '1 hour'
alerts CertSoon info 1 10 '1 hour'
becomes '["high DiskFull 30 alert", "medium HighLatency 600 alert", "low CertSoon 10 alert"]'
holds runs 'length > 1' || fail "no notification started a run"
"$LOOPBOT" findings --json | jq -r '.[0].detail' | grep -qF -e "$TRAP" || fail "the summary did not arrive as it was"

# A group stays while any of it fires. One that is silenced goes.
jq -n --arg startsAt "$(date -u +%FT%TZ)" --arg endsAt "$(date -u -d '1 hour' +%FT%TZ)" \
  '{matchers: [{name: "alertname", value: "CertSoon", isRegex: false}], $startsAt, $endsAt, createdBy: "ana", comment: "Known"}' |
  post silences
alerts DiskFull critical 30 30 '1 second ago'
alerts HighLatency warning 1 600 '1 second ago'
becomes '["medium DiskFull 29 alert"]'

# Silence from Alertmanager is not health.
kill "$alertmanager" && wait "$alertmanager"
within 30 "the last run to end" holds runs 'all(.state != "running")'
ends "completed findings_open"
said "Alertmanager gave no alerts"
findings_are "high Could not check" "medium DiskFull: 29 alerts on web1, web10, web11 and 26 more"
