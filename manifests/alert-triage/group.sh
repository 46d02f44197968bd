#!/bin/sh
# One finding for each group of the alerts that are firing, and neither silenced nor inhibited.
set -eu
die() { echo "$*" >&2; exit 1; }
for program in curl jq; do command -v $program >/dev/null || die "$program is not installed."; done
[ -n "$URL" ] || die "Set url in alert-triage/loop.yaml to Alertmanager's address, such as http://127.0.0.1:9093."
case ${URL#*//} in *@*) die "Take the password out of url, and put it in ~/.netrc. Params are shown in chat." ;; esac
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
export TZ=UTC

ask() { # WHAT TYPE
  curl -fsSg --max-time 25 --netrc-optional --proto =http,https -D "$scratch/headers" -o "$scratch/$1" \
    --url "${URL%/}/api/v2/$1" || die "Alertmanager gave no $1 at $URL."
  jq -se --arg type "$2" 'length == 1 and (.[0] | type == $type)' "$scratch/$1" >/dev/null 2>&1 ||
    die "What answers at $URL is not Alertmanager."
}
# In this order, so that a restart between the two is noticed.
ask alerts array
ask status object
# How often a sender has told it that an alert is over. Not every program with Alertmanager's API offers this.
ends=$(curl -fsg --max-time 5 --netrc-optional --proto =http,https --url "${URL%/}/metrics" |
  awk '/^alertmanager_alerts_received_total\{.*status="resolved"/ { sum += $NF; found = 1 } END { if (found) printf "%.0f", sum }')

jq --arg ends "$ends" --argjson before "${SENDERS_BEFORE:-[]}" --argjson by "$GROUP_BY" --argjson ignore "$IGNORE" --argjson warm_up "${WARM_UP_MINUTES:-10}" \
  --slurpfile status "$scratch/status" --rawfile headers "$scratch/headers" '
  def seconds: (capture("^(?<time>.{19})(\\.[0-9]+)?(Z|(?<sign>[-+])(?<h>[0-9]{2}):(?<m>[0-9]{2}))$") // error("\(.) is no time"))
    | (.time + "Z" | fromdate) - (if .sign then (.sign + "1" | ltrimstr("+") | tonumber) * ((.h | tonumber) * 60 + (.m | tonumber)) * 60 else 0 end);
  def level: .labels.severity // "" | ascii_downcase
    | if IN("critical", "crit", "high", "page", "error", "fatal", "emergency") then 2 elif IN("info", "low", "none") then 0 else 1 end;
  def some($most): (.[:$most] | join(", ")) + if length > $most then " and \(length - $most) more" else "" end;
  def place: .labels | .host // .hostname // .instance // .node // .pod;
  def labels: [.labels | to_entries[] | select(.key | startswith("__") | not) | "\(.key)=\(.value[:80])"];

  # Grafana sends these two for any rule that it could not judge, with the annotations of that rule.
  def unjudged: {DatasourceNoData: "No data for", DatasourceError: "Could not evaluate"}[.labels.alertname // ""];
  def name: if unjudged then "\(unjudged) the rule \(.labels.rulename // "that sent this")" else .labels.alertname // "alert" end;
  def summary: if unjudged then "\(name), so Grafana cannot tell whether it should fire. \(.annotations.Error // "")"
    else .annotations | .summary // .description // empty end;
  # An alert with none of the labels goes by its name.
  def group: name as $name | .labels as $all | [$by[] | select($all[.]) | if . == "alertname" then $name else "\(.)=\($all[.])" end]
    | if . == [] then $name else join(",") end;
  def is_left_out: (.labels.alertname | IN($ignore[])) or (.status.state? // "") == "suppressed";

  def finding:
    sort_by(-level, .began) | .[0] as $worst
    | (map(place // empty) | unique) as $places
    | (map(labels) | reduce .[1:][] as $each (.[0]; . - (. - $each))) as $shared
    | {
        key: ($worst | group),
        severity: ["low", "medium", "high"][$worst | level],
        rank: -length,
        unchecked: all(unjudged),
        members: $places,
        since: (map(.began) | max | todate),
        title: ("\($worst | group): \(length) alert\(if length == 1 then "" else "s" end)"
          + if $places == [] then "" else " on \($places | some(3))" end)[:200],
        detail: ([
          ($worst | summary[:400]),
          (map(name) | unique | select(length > 1) | some(10)[:200]),
          ($shared - ["alertname=\($worst.labels.alertname)"] | select(. != []) | "Labels: \(join(", ")[:250])"),
          (select(length > 1) | sort_by(-.began) | (if length > 5 then "The newest five:" else "They differ in:" end),
            (.[:5][] | "- \(labels - $shared | if . == [] then "no more labels" else join(", ")[:120] end)")),
          "The first began at \(map(.began) | min | todate)."
        ] | join("\n"))
      };

  # It keeps no alerts over a restart, and has them again only once they are repeated. Its own clock says how long ago that was.
  ([$headers | capture("(^|\n)date: *(?<at>[^\r\n]+)"; "gi").at | strptime("%a, %d %b %Y %H:%M:%S GMT") | mktime][-1] // now) as $now
  | ($status[0].uptime | if . then seconds else null end) as $started
  | ($warm_up > 0 and ($started == null or $now - $started < $warm_up * 60)) as $partial
  # Alertmanager also forgets an alert that is no longer repeated, as when Prometheus is down. Each finding keeps the signs
  # of life of the senders, so that the next run can tell whether a sender has ended it.
  | {$ends, watchdog: (any(.labels.alertname == "Watchdog") | tostring)} as $senders
  | ($before | any((.watchdog == "true" and $senders.watchdog == "false") or ($ends != "" and (.ends == $ends or $ends == "0")))) as $expired
  | (map(select(is_left_out | not) | .began = (.startsAt | seconds)) | group_by(group) | map(finding | .labels = $senders)) as $findings
  | {
      findings: ($findings + [select($partial and $started == null) | {
        key: "alertmanager:uptime", severity: "medium", unchecked: true, title: "Could not check when Alertmanager started",
        detail: "Its status has no uptime, so a restart would go unseen, and nothing is resolved. If it keeps its alerts over a restart, set warm_up_minutes to 0."
      }]),
      $partial,
      # These still fire, or their rules cannot be judged, so they are not resolved.
      skipped: ((map((select(is_left_out), (select(unjudged and .labels.rulename) | .labels.alertname = .labels.rulename)) | group)
        | unique) - ($findings | map(.key)) + [select($expired and ($partial | not)) | "*"])
    }' "$scratch/alerts"
