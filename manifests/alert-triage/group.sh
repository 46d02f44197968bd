#!/bin/sh
# One finding for each group of the alerts that are firing, and neither silenced nor inhibited.
set -eu
die() { echo "$*" >&2; exit 1; }
for program in curl jq; do command -v $program >/dev/null || die "$program is not installed."; done
[ -n "$URL" ] || die "Set the param url to Alertmanager's address, as in url=http://127.0.0.1:9093."

# A password belongs in ~/.netrc, as params are shown in chat.
alerts=$(curl -fsSg --max-time 30 --netrc-optional --proto =http,https \
  --url "${URL%/}/api/v2/alerts?silenced=false&inhibited=false") || die "Alertmanager gave no alerts at $URL."
printf %s "$alerts" | jq -se 'length == 1 and (.[0] | type == "array")' >/dev/null 2>&1 ||
  die "What answers at $URL is not Alertmanager."

printf %s "$alerts" | jq --argjson by "$GROUP_BY" --argjson ignore "$IGNORE" '
  def level: .labels.severity // "" | ascii_downcase
    | if IN("critical", "high", "page", "error", "fatal", "emergency") then 2 elif IN("info", "low", "none") then 0 else 1 end;
  def some($most): (.[:$most] | join(", ")) + if length > $most then " and \(length - $most) more" else "" end;
  # An alert with none of the labels goes by its name.
  def group: .labels as $all | [$by[] | select($all[.]) | if . == "alertname" then $all[.] else "\(.)=\($all[.])" end]
    | if . == [] then $all.alertname // "alert" else join(",") end;

  map(select(.labels.alertname | IN($ignore[]) | not)) | group_by(group) | map(
    sort_by(-level, .startsAt) | .[0] as $worst
    | (map(.labels | .host // .hostname // .instance // .node // .pod // empty) | unique) as $places
    | (map(.labels.alertname // empty) | unique) as $names
    | {
        key: ($worst | group),
        severity: ["low", "medium", "high"][$worst | level],
        rank: -length,
        title: ("\($worst | group): \(length) alert\(if length == 1 then "" else "s" end)"
          + if $places == [] then "" else " on \($places | some(3))" end)[:200],
        detail: ([
          ($worst.annotations | .summary // .description // empty),
          ($names | select(length > 1) | some(10)),
          "The first began at \(map(.startsAt) | min)."
        ] | join("\n"))[:1000]
      })
  | {findings: .}'
