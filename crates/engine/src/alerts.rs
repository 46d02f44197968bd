//! Alertmanager's and Grafana's webhook bodies, as findings.

use std::collections::{BTreeMap, BTreeSet};

use loopbot_model::{Finding, HostName, Severity, Sha256, text};
use serde_json::Value;

pub struct Alert {
    pub finding: Finding,
    pub is_firing: bool,
}

/// An alert has a host only if it names one of `hosts`, since plans may follow.
pub fn read_alerts(body: &Value, hosts: &BTreeSet<HostName>) -> Result<Vec<Alert>, String> {
    if body["alerts"].is_null() && body["ruleName"].is_string() {
        return Ok(vec![legacy_grafana(body, hosts)]);
    }
    let alerts = body["alerts"].as_array().ok_or("it has no list `alerts`, as Alertmanager and Grafana send")?;
    let read = |alert: &Value| {
        let labels = alert["labels"].as_object().ok_or("an alert has no `labels`")?;
        let name = words(&alert["labels"], &["alertname"]).unwrap_or("alert");
        // The labels are an alert's identity, and not every sender gives a fingerprint.
        let sorted: BTreeMap<_, _> = labels.iter().collect();
        let hash = Sha256::of_parts(sorted.into_iter().map(|(name, value)| format!("{name}={value}"))).to_string();
        let title = words(&alert["annotations"], &["summary", "title"]).unwrap_or(name);
        let detail = words(&alert["annotations"], &["description", "message"]);
        Ok(Alert {
            finding: finding(
                format!("{}:{}", text::one_line(name, 80), &hash[..12]),
                title,
                detail,
                &alert["labels"],
                hosts,
            ),
            is_firing: words(alert, &["status"]).or(words(body, &["status"])) != Some("resolved"),
        })
    };
    alerts.iter().map(read).collect()
}

/// Before Grafana 9, a body was one rule.
fn legacy_grafana(body: &Value, hosts: &BTreeSet<HostName>) -> Alert {
    let name = words(body, &["ruleName"]).unwrap_or("alert");
    let key = format!("{}:{}", text::one_line(name, 80), body["ruleId"].as_u64().unwrap_or_default());
    Alert {
        finding: finding(key, name, words(body, &["message"]), &body["tags"], hosts),
        is_firing: body["state"] != "ok",
    }
}

fn finding(key: String, title: &str, detail: Option<&str>, labels: &Value, hosts: &BTreeSet<HostName>) -> Finding {
    let places = ["host", "hostname", "instance", "node"];
    let known = |place: &str| hosts.get(place).or_else(|| hosts.get(place.rsplit_once(':')?.0));
    let host = places.iter().filter_map(|label| labels[label].as_str()).find_map(known).cloned();
    let title = match words(labels, &places).filter(|place| host.is_none() && !title.contains(place)) {
        Some(place) => format!("{title} ({place})"),
        None => title.to_owned(),
    };
    let severity = match words(labels, &["severity"]).unwrap_or_default() {
        word if word.eq_ignore_ascii_case("none") => Severity::Low,
        word => Severity::from_any(word).unwrap_or(Severity::Medium),
    };
    Finding {
        key,
        severity,
        title: text::one_line(&title, 200),
        detail: detail.map(|detail| text::clip(detail, 1000)),
        host,
        rank: 0,
    }
}

/// The first of these fields that holds any text.
fn words<'v>(object: &'v Value, fields: &[&str]) -> Option<&'v str> {
    fields.iter().filter_map(|field| object[field].as_str()).find(|text| !text.trim().is_empty())
}
