//! From an alert to its fix, and the wait for the alert to resolve.

use serde_json::{Value, json};

use super::props::*;
use super::stage::Stage;

const HOOK: &str = "webhook: { token_env: TOKEN, findings: true, resolve_within: 10m }";
const STEPS: &str = "[
  { id: plan, host: '{{ findings.next.host }}', plan: { title: Start, risk: low, commands: 'start {{ findings.next.labels.unit }}' } },
  { id: review, gate: { plan: plan } }, { id: execute, apply: review }]";

fn in_rounds() -> String {
    format!("{HOOK}\nsteps: [{{ id: fix, repeat: {{ until: findings.open | length == 0, steps: {STEPS} }} }}]")
}

fn alerts(status: &str, units: &[&str]) -> Value {
    let alert = |unit| {
        json!({
            "status": status, "labels": {"alertname": "UnitDown", "severity": "critical", "instance": "web1:9100", "unit": unit},
            "annotations": {"runbook_url": "https://wiki.example/unit-down", "dashboard": "javascript:alert(1)"},
            "generatorURL": "http://prometheus.example:9090/graph?g0.expr=up",
        })
    };
    json!({"alerts": units.iter().map(alert).collect::<Value>()})
}

fn fixed(yaml: &str) -> Stage {
    let mut s = Stage::watching(yaml);
    s.hook(alerts("firing", &["nginx"])).approve("bo").pass_commands().so_far();
    s
}

#[test]
fn the_card_has_the_alerts_links_and_says_how_long_it_waits() {
    insta::assert_snapshot!(fixed(&in_rounds()).card());
}

#[test]
fn a_fix_that_works_wakes_nobody() {
    for (yaml, state) in
        [(in_rounds(), "verified-complete goal_met"), (format!("{HOOK}\nsteps: {STEPS}"), "completed steps_passed")]
    {
        let mut s = fixed(&yaml);
        assert_eq!(s.wait("9m").state(), "waiting");
        s.hook(alerts("resolved", &["nginx"])).hears(&[]).on(1);
        assert_eq!((s.state(), s.escalations.len()), (state.into(), 0));
        assert_says(s.card(), "The alert has resolved.");
    }
}

#[test]
fn an_alert_that_outlasts_its_fix_is_escalated() {
    for yaml in [in_rounds(), format!("{HOOK}\nsteps: {STEPS}")] {
        let mut s = fixed(&yaml);
        s.wait("9m").hears(&[]).wait("1m").hears(&["nothing left to try: web1 · UnitDown"]);
        assert_says(s.detail(), "its fix passed, and it still fires 10 min later");
    }
}

#[test]
fn a_repeat_of_the_alert_during_the_wait_gets_no_second_card() {
    let mut s = fixed(&in_rounds());
    assert_eq!(s.wait("5m").hook(alerts("firing", &["nginx"])).hears(&[]).state(), "blocked-needs-human already_asked");
}

#[test]
fn other_alerts_get_their_fixes_during_the_wait() {
    let units = ["a", "b", "c", "d", "e"];
    let mut s = Stage::watching(&in_rounds());
    s.hook(alerts("firing", &units));
    units.iter().for_each(|_| _ = s.approve("bo").pass_commands());
    s.so_far().hook(alerts("firing", &["a"])).hears(&[]).hook(alerts("resolved", &units)).on(1);
    assert_eq!((s.commands.len(), s.state()), (5, "verified-complete goal_met".into()));
}

#[test]
fn a_run_that_is_stopped_waits_no_longer() {
    let mut s = fixed(&in_rounds());
    assert_eq!((s.stop("bo").state(), &s.gate().after), ("cancelled stopped".into(), &None));
    assert_eq!(s.shared().findings[0].claimed_by, None);
}

#[test]
fn a_label_reaches_its_command_whole() {
    let unit = format!("a  b{}", "c".repeat(300));
    let mut s = Stage::watching(&in_rounds());
    assert_eq!(s.hook(alerts("firing", &[&unit])).approve("bo").commands, [format!("web1$ start '{unit}'")]);
}
