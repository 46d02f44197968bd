//! Turns Alertmanager's and Grafana's webhook bodies into findings.

use std::collections::{BTreeMap, BTreeSet};

use loopbot_model::{
    Dropped, Ending, Finding, HostName, OpenFinding, Reason, Severity, Sha256, Timestamp, Trigger, Webhook, redact,
    redact_value, text,
};
use serde_json::Value;

use crate::findings::inspection::InspectionResult;
use crate::findings::resolution::Absence;
use crate::run::machine::RunMachine;

/// The labels that may name a host, strongest first. `instance` may be only the exporter that reports on another machine.
const PLACES: [&str; 4] = ["host", "hostname", "node", "instance"];
const MOST_LABELS: usize = 50;
/// The most bytes of a label, an annotation or a link.
const LONGEST_VALUE: usize = 2000;
/// The start of the key of a finding that counts the alerts which a sender has left out.
const TRUNCATED: &str = "truncated:";
/// The label of that finding which holds the most alerts that were left out at once.
const MOST_LEFT_OUT: &str = "most_left_out";
/// Grafana fires these in place of a rule that it cannot evaluate.
const NO_DATA: &str = "DatasourceNoData";
const QUERY_ERROR: &str = "DatasourceError";

pub struct Alert {
    finding: Finding,
    status: Status,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Status {
    Firing,
    /// The alert was resolved, at this time if its sender gives one.
    Resolved(Option<Timestamp>),
    /// The alert's rule was paused, edited or deleted, or its data has gone.
    NotEvaluated,
}

impl RunMachine<'_> {
    /// Records a webhook's alerts. They count as a partial inspection that also names the findings that have ended.
    pub fn take_alerts(&mut self) {
        let is_first =
            self.run.trigger == Trigger::Webhook && self.run.inspected_at.is_none() && self.manifest.takes_alerts();
        let Some(body) = self.run.body.as_deref().filter(|_| is_first) else { return };
        let mut alerts = match read_alerts(body, &self.run.hosts) {
            Ok(alerts) => alerts,
            Err(why) => {
                let detail = format!("The webhook's body is no list of alerts: {why}.");
                return self.close(Ending::new(Reason::StepFailed, detail));
            }
        };
        let own = || self.shared.findings.iter().filter(|open| open.source == Webhook::SOURCE);
        tell_apart(&mut alerts, own().map(|open| &open.finding));
        // Nobody can tell which alerts were left out, so the finding is news only when more are left out than ever
        // before.
        for Alert { finding, .. } in alerts.iter_mut().filter(|alert| alert.finding.key.starts_with(TRUNCATED)) {
            let most =
                |finding: &Finding| finding.labels.get(MOST_LEFT_OUT).and_then(|count| count.parse::<u64>().ok());
            match own().find(|open| open.finding.key == finding.key).filter(|open| most(&open.finding) >= most(finding))
            {
                Some(open) => finding.labels.clone_from(&open.finding.labels),
                None => finding.since = Some(self.context.now),
            }
        }
        let firing = alerts.iter().filter(|alert| alert.status == Status::Firing).map(|alert| &alert.finding);
        let unevaluated_rules: BTreeSet<_> =
            firing.chain(own().map(|open| &open.finding)).filter_map(unevaluated_rule).collect();

        let mut report = InspectionResult::new(Webhook::SOURCE);
        let by = self.begin_inspection(None, None);
        let mut ended = BTreeMap::new();
        for (at, alert) in (0..).zip(alerts) {
            match alert.status {
                Status::Firing => report.add(at, alert.finding, by),
                _ => _ = ended.insert(alert.finding.key.clone(), alert),
            }
        }
        let end_of = |open: &OpenFinding| ended.get(&open.finding.key).filter(|_| open.source == Webhook::SOURCE);
        for open in self.shared.findings.iter_mut_where(|open| end_of(open).is_some()) {
            // The labels that tell this alert from another may have become known only with this body, so take the
            // longer title.
            let fuller = end_of(open).map(|end| &end.finding.title).filter(|new| new.starts_with(&open.finding.title));
            fuller.into_iter().for_each(|title| open.finding.title.clone_from(title));
        }
        self.record(None, report, |_, open, _| {
            let (Some(end), since) = (end_of(open), open.finding.since) else { return Absence::Unchanged };
            let is_unevaluated =
                open.finding.labels.get("alertname").is_some_and(|rule| unevaluated_rules.contains(rule));
            match end.status {
                // This is the end of an earlier incident, and has come late.
                Status::Resolved(at) if end.finding.since.is_some() && end.finding.since < since && at <= since => {
                    Absence::Unchanged
                }
                Status::Resolved(_) if !is_unevaluated => Absence::Resolved(by.number),
                _ => Absence::Dropped(Dropped::NotEvaluated),
            }
        });
    }
}

/// Parses the alerts in a webhook's body. An alert gets a host only if it names one of `hosts`, because plans may
/// follow.
pub fn read_alerts(body: &Value, hosts: &BTreeSet<HostName>) -> Result<Vec<Alert>, String> {
    if body["alerts"].is_null() && body["ruleName"].is_string() {
        return Ok(vec![legacy_grafana(body, hosts)]);
    }
    let listed = body["alerts"].as_array().ok_or("it has no list `alerts`, as Alertmanager and Grafana send")?;
    let mut alerts = listed.iter().map(|alert| read_alert(alert, body, hosts)).collect::<Result<Vec<_>, _>>()?;
    alerts.extend(left_out(body, &alerts));
    Ok(alerts)
}

fn read_alert(alert: &Value, body: &Value, hosts: &BTreeSet<HostName>) -> Result<Alert, String> {
    let labels = &alert["labels"];
    let notes = &alert["annotations"];
    let name = words(labels, &["alertname"]).unwrap_or("alert");
    // The labels are an alert's identity, and not every sender gives a fingerprint.
    let sorted: BTreeMap<_, _> = labels.as_object().ok_or("an alert has no `labels`")?.iter().collect();
    let hash = Sha256::of_parts(sorted.into_iter().map(|(name, value)| format!("{name}={value}"))).to_string();
    let key = format!("{}:{}", text::one_line(name, 80), &hash[..12]);

    // An alert about a rule that could not be evaluated carries that rule's annotations, which may well be false.
    let rule = words(labels, &["rulename"]).unwrap_or(name);
    let reason = words(notes, &["grafana_state_reason"]);
    let is_for = |cause: &str| reason.is_some_and(|reason| reason.replace(' ', "").starts_with(cause));
    let mut finding = if name == NO_DATA || is_for("NoData") {
        no_data(key, rule, labels, hosts)
    } else if name == QUERY_ERROR || is_for("Error") {
        let title = format!("Grafana could not evaluate the rule “{rule}”");
        Finding { unchecked: true, ..finding(key, &title, words(notes, &["Error"]), labels, hosts) }
    } else {
        let title = words(notes, &["summary", "title"]).unwrap_or(name);
        finding(key, title, words(notes, &["description", "message"]), labels, hosts)
    };
    finding.since = time(&alert["startsAt"]);
    finding.annotations = labels_of(notes);
    finding.url = link(alert, &["generatorURL", "panelURL"]);
    // Grafana sends its link to a dashboard beside the annotations.
    if let Some(dashboard) = link(alert, &["panelURL", "dashboardURL"]) {
        finding.annotations.entry("dashboard_url".into()).or_insert(dashboard);
    }
    let has_data_again = matches!(name, NO_DATA | QUERY_ERROR) && (is_for("NoData") || is_for("Error"));
    let status = match words(alert, &["status"]).or(words(body, &["status"])) {
        Some("resolved") if reason.is_some() && !has_data_again => Status::NotEvaluated,
        Some("resolved") => Status::Resolved(time(&alert["endsAt"])),
        _ => Status::Firing,
    };
    Ok(Alert { finding, status })
}

/// Reads the format of Grafana before version 9, in which a body described one rule.
fn legacy_grafana(body: &Value, hosts: &BTreeSet<HostName>) -> Alert {
    let name = words(body, &["ruleName"]).unwrap_or("alert");
    let key = format!("{}:{}", text::one_line(name, 80), body["ruleId"].as_u64().unwrap_or_default());
    let finding = match body["state"].as_str() {
        Some("no_data") => no_data(key, name, &body["tags"], hosts),
        _ => finding(key, name, words(body, &["message"]), &body["tags"], hosts),
    };
    let status = match body["state"].as_str() {
        Some("ok") => Status::Resolved(None),
        Some("paused") => Status::NotEvaluated,
        _ => Status::Firing,
    };
    Alert { finding: Finding { url: link(body, &["ruleUrl"]), ..finding }, status }
}

fn link(alert: &Value, fields: &[&str]) -> Option<String> {
    words(alert, fields).filter(|url| url.len() <= LONGEST_VALUE).map(redact)
}

fn no_data(key: String, rule: &str, labels: &Value, hosts: &BTreeSet<HostName>) -> Finding {
    let title = format!("No data for the rule “{rule}”");
    let detail = "Grafana cannot tell whether its fault is there.";
    Finding { unchecked: true, ..finding(key, &title, Some(detail), labels, hosts) }
}

/// The rule that this alert says Grafana cannot evaluate.
fn unevaluated_rule(finding: &Finding) -> Option<String> {
    if finding.unchecked { finding.labels.get("rulename").cloned() } else { None }
}

/// Builds the finding that stands for the alerts which the sender left out of a body. Each group has one such finding.
fn left_out(body: &Value, listed: &[Alert]) -> Option<Alert> {
    let count = body["truncatedAlerts"].as_u64().unwrap_or_default();
    let group = words(body, &["groupKey"]);
    let key = format!("{TRUNCATED}{}", &Sha256::of(group.unwrap_or_default()).to_string()[..12]);
    // The alerts that were left out may be as bad as the worst one that is listed.
    let severity = listed.iter().map(|alert| alert.finding.severity).fold(Severity::Medium, Severity::max);
    let labels = labels_of(&body["groupLabels"]);
    let group_name = Some(in_words(&labels)).filter(|name| !name.is_empty()).map(|name| format!(" ({name})"));
    let title =
        format!("The sender left out {}{}", text::count(count as usize, "more alert"), group_name.unwrap_or_default());
    let detail = "They have no findings of their own. Look at them in the sender, and set its `max_alerts` to 0.";
    let labels = [(MOST_LEFT_OUT.to_owned(), count.to_string())].into();
    let finding = Finding {
        detail: Some(detail.into()),
        rank: -1,
        labels,
        ..Finding::new(key, severity, text::one_line(&title, 200))
    };
    match count > 0 && body["status"] != "resolved" {
        true => Some(Alert { finding, status: Status::Firing }),
        // With no group key, this body may belong to another group, so it resolves nothing.
        false => group.map(|_| Alert { finding, status: Status::Resolved(None) }),
    }
}

fn finding(key: String, title: &str, detail: Option<&str>, given: &Value, hosts: &BTreeSet<HostName>) -> Finding {
    let known = |place: &str| hosts.get(place).or_else(|| hosts.get(place.rsplit_once(':')?.0));
    // A weaker label counts only if the strongest has the same name in it, as `web1.example.com` or `rabbit@web1` do.
    let strongest = words(given, &PLACES).unwrap_or_default();
    let agrees = |host: &&HostName| {
        known(strongest) == Some(host) || strongest.split(['.', '@', ':']).any(|part| part == host.as_str())
    };
    let host = PLACES.iter().filter_map(|label| given[label].as_str()).filter_map(known).find(agrees).cloned();
    let title = text::one_line(&redact(title), 140);
    let title = match words(given, &PLACES).filter(|place| host.is_none() && !mentions(&title, place)) {
        Some(place) => format!("{title} ({})", text::one_line(&redact(place), 60)),
        None => title,
    };
    let severity = match words(given, &["severity"]).unwrap_or_default() {
        word if word.eq_ignore_ascii_case("none") => Severity::Low,
        word => Severity::from_any(word).unwrap_or(Severity::Medium),
    };
    let labels = labels_of(given);
    let unsaid = labels.iter().filter(|(name, value)| *name != "severity" && !mentions(&title, value));
    let unsaid = Some(in_words(unsaid)).filter(|list| !list.is_empty());
    let lines = [
        detail.map(|text| text::clip(&redact(text), 1000)),
        unsaid.map(|list| text::clip(&format!("Labels: {list}"), 500)),
    ];
    let detail = Some(lines.into_iter().flatten().collect::<Vec<_>>().join("\n")).filter(|text| !text.is_empty());
    Finding { detail, host, labels, ..Finding::new(key, severity, title) }
}

/// Adds to an alert's title the labels in which it differs from others that would read the same.
fn tell_apart<'a>(alerts: &mut [Alert], open: impl Iterator<Item = &'a Finding>) {
    let headline = |finding: &Finding| (finding.host.clone(), stem(finding).to_owned());
    // For each headline, the labels of the first alert that has it, and the names of those in which another differs.
    let mut alike = BTreeMap::<_, (BTreeMap<String, String>, BTreeSet<String>)>::new();
    let mut note = |finding: &Finding| {
        let (first, differing) =
            alike.entry(headline(finding)).or_insert_with(|| (finding.labels.clone(), BTreeSet::new()));
        let names = first.keys().chain(finding.labels.keys());
        differing.extend(names.filter(|name| first.get(*name) != finding.labels.get(*name)).cloned());
    };
    let is_an_alert = |finding: &Finding| !finding.labels.is_empty() && !finding.key.starts_with(TRUNCATED);
    alerts.iter().map(|alert| &alert.finding).filter(|finding| is_an_alert(finding)).for_each(&mut note);
    let stems: BTreeSet<_> = alerts.iter().map(|alert| stem(&alert.finding)).collect();
    open.filter(|finding| stems.contains(stem(finding)) && is_an_alert(finding)).for_each(note);
    for Alert { finding, .. } in alerts {
        let Some((_, differing)) = alike.get(&headline(finding)) else { continue };
        let own = in_words(finding.labels.iter().filter(|(name, _)| differing.contains(*name)));
        if !own.is_empty() {
            finding.title = format!("{} [{}]", finding.title, text::one_line(&own, 120));
        }
    }
}

/// Returns an alert's title without the labels that have been added to it.
fn stem(finding: &Finding) -> &str {
    finding.title.find('[').and_then(|_| finding.title.split(" [").next()).unwrap_or(&finding.title)
}

/// Returns an alert's labels or annotations, redacted and without Grafana's private ones. A plan may read them, so one
/// that is too long is left out and never cut.
fn labels_of(given: &Value) -> BTreeMap<String, String> {
    let public = given.as_object().into_iter().flatten().filter(|(name, _)| !name.starts_with("__"));
    let kept = |(name, value): (&String, &Value)| {
        let value = Some(loopbot_model::as_typed(value)).filter(|value| value.len() <= LONGEST_VALUE)?;
        Some((text::one_line(name, 80), redact_value(name, &value)))
    };
    public.filter_map(kept).take(MOST_LABELS).collect()
}

fn in_words<'a>(labels: impl IntoIterator<Item = (&'a String, &'a String)>) -> String {
    labels
        .into_iter()
        .map(|(name, value)| format!("{name}={}", text::one_line(value, 200)))
        .collect::<Vec<_>>()
        .join(", ")
}

/// Whether the value is a whole word of the text.
fn mentions(text: &str, value: &str) -> bool {
    text == value || text.split_whitespace().any(|word| word.trim_matches(|c| "()[]\"'“”,;:.".contains(c)) == value)
}

/// Parses a time. Senders write a time in the year 1 when they mean none.
fn time(value: &Value) -> Option<Timestamp> {
    value.as_str()?.parse().ok().filter(|at| *at > Timestamp::UNIX_EPOCH)
}

/// The first of these fields that holds any text.
fn words<'v>(object: &'v Value, fields: &[&str]) -> Option<&'v str> {
    fields.iter().filter_map(|field| object[field].as_str()).find(|text| !text.trim().is_empty())
}
