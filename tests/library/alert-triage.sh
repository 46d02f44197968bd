#!/bin/bash
# shellcheck source=tests/library/common.sh
. "$(dirname "$0")/common.sh"

# Debian's Alertmanager is unpacked, not installed.
apt-get download -qq prometheus-alertmanager 2>apt.log && dpkg -x prometheus-alertmanager*.deb package
URL=http://127.0.0.1:$((PORT + 1))
export ALERTS_TOKEN=made-up-$RANDOM$RANDOM

ends "blocked-needs-human could_not_check"
said "Set url in"
refused "url=$URL"

set_default url "$URL"
set_default warm_up_minutes 0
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
start_alertmanager() {
  unshare --map-root-user --mount sh -c 'mount --bind package/usr/share /usr/share && exec "$@"' - \
    package/usr/bin/prometheus-alertmanager --config.file=alertmanager.yml --storage.path=storage \
    --web.listen-address="${URL#*//}" --cluster.listen-address= 2>alertmanager.log &
  alertmanager=$!
  STARTED+=("$alertmanager")
}
start_alertmanager

post() { curl -fs --noproxy '*' -H 'Content-Type: application/json' -d @- "$URL/api/v2/$1" >/dev/null; }
alerts() { # NAME SEVERITY FIRST LAST ENDS [STARTS]
  jq -n --arg alertname "$1" --arg severity "$2" --arg ends "$(date -u -d "$5" +%FT%TZ)" --arg summary "$TRAP" \
    --arg starts "${6:-2020-01-01T00:00:00Z}" "
    [range($3; $4 + 1) | {
      labels: {\$alertname, \$severity, instance: \"web\(.)\", cluster: [\"east\", \"west\"][. % 2]},
      annotations: {\$summary, description: (\"Words. \" * 50)}, startsAt: \$starts, endsAt: \$ends}]" |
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

# A group stays while any of it fires. One that is silenced goes, but is not resolved.
jq -n --arg startsAt "$(date -u +%FT%TZ)" --arg endsAt "$(date -u -d '1 hour' +%FT%TZ)" \
  '{matchers: [{name: "alertname", value: "CertSoon", isRegex: false}], $startsAt, $endsAt, createdBy: "ana", comment: "Known"}' |
  post silences
alerts DiskFull critical 30 30 '1 second ago'
alerts HighLatency warning 1 600 '1 second ago'
becomes '["medium DiskFull 29 alert"]'
# What the inspection prints, for the bot to tell news from what it has told.
prints() { # FILTER
  URL=$URL GROUP_BY='["alertname"]' IGNORE='["Watchdog"]' WARM_UP_MINUTES=${WARM_UP:-0} sh manifests/alert-triage/group.sh >printed.log
  jq -e "$1" printed.log >/dev/null || fail "it is not so that $1"
}
prints '.skipped == ["CertSoon", "Watchdog"] and (.partial | not)'
alerts DiskFull warning 31 31 '1 hour' 2020-01-01T03:00:00.5+01:00
prints '.findings[0] | (.members | length == 30 and index("web31")) and .since == "2020-01-01T02:00:00Z"
  and (.detail | contains("Labels: severity=warning\nThe newest five:\n- cluster=west, instance=web31\n"))'
alerts DiskFull warning 31 31 '1 second ago' 2020-01-01T03:00:00.5+01:00

# Grafana's alerts for rules that it could not judge claim nothing about those rules.
grafana() { # ENDS
  jq -n --arg endsAt "$(date -u -d "$1" +%FT%TZ)" '[["DatasourceNoData", "Queue age"], ["DatasourceNoData", "Logins"], ["DatasourceError", "Lag"]]
    | map({labels: {alertname: .[0], rulename: .[1]}, startsAt: "2020-01-01T00:00:00Z", $endsAt,
      annotations: ({summary: "Orders are stuck"} + if .[1] == "Lag" then {Error: "connection refused"} else {} end)})' | post alerts
}
grafana '1 hour'
prints '.findings | map(select(.key != "DiskFull")) | (tojson | contains("connection refused") and (contains("stuck") | not))
  and map(.key) == ["Could not evaluate the rule Lag", "No data for the rule Logins", "No data for the rule Queue age"]'
grafana '1 second ago'
look() { within 30 "the last run to end" holds runs 'all(.state != "running")' && ends "$@"; }

within 30 "Grafana's alerts to end" bash -c "! curl -fs --noproxy '*' $URL/api/v2/alerts | grep -q Datasource"
sleep 3 # for the notifications of that
look "completed findings_open"

# An alert that expires because nobody repeats it, as when Prometheus is down, is not resolved.
alerts Orphan critical 1 1 '8 seconds'
within 8 "the alert to be a finding" holds findings 'any(.key == "Orphan")'
within 30 "the alert to expire" holds findings 'all(.key != "Orphan")'
sqlite3 "$(find . -name loopbot.db)" 'SELECT * FROM findings' | grep Orphan | grep -q '"dropped":"skipped"' ||
  fail "the expired alert counts as resolved"
prints '.skipped | index("*") | not'
SENDERS_BEFORE=$(jq -c '.findings | map(.labels)' printed.log)
export SENDERS_BEFORE
prints '.skipped | index("*")'
alerts Orphan critical 1 1 '1 second ago'
prints '.skipped | index("*") | not'
alerts Watchdog none 1 1 '1 second ago'
prints '.skipped | index("*")'
unset SENDERS_BEFORE
sleep 3 # for the notification of that

# Silence from Alertmanager is not health.
kill "$alertmanager" && wait "$alertmanager"
look "blocked-needs-human could_not_check"
said "Alertmanager gave no alerts"
findings_are "high Could not check" "medium DiskFull: 29 alerts on web1, web10, web11 and 26 more"

# Nor is it health that a restarted Alertmanager knows no alerts.
start_alertmanager
within 20 "Alertmanager to start again" curl -fs --noproxy '*' -o /dev/null "$URL/api/v2/status"
WARM_UP=10 prints '.partial and .findings == []'
set_default warm_up_minutes 10
look "blocked-needs-human could_not_check"
holds findings 'any(.key == "DiskFull")' || fail "a restart resolved a finding"
