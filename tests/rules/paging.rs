//! A high finding that nobody answers climbs the chain, and nothing less does.

use std::time::Duration;

use loopbot_engine::{LoopEvent, policy};
use loopbot_model::*;
use serde_json::json;

use super::props::*;
use super::stage::Stage;

fn on_call() -> Stage {
    let mut s = Stage::empty();
    let hop = |to, minutes: u64| Hop { to, after: Duration::from_secs(60 * minutes) };
    let chain =
        [Hop::at_once("alerts".into()), hop(Target::Role("primary".into()), 5), hop(Target::Pager("main".into()), 10)];
    (s.config.defaults.page_after, s.config.defaults.escalate_to) = (None, Some(chain.into()));
    s.config.calendars.insert("primary".into(), Calendar::File("rota.ics".into()));
    s.config.on_call.insert("primary".into(), ["bo".into()].into());
    s.config.pagers.insert(
        "main".into(),
        Pager { url: "http://127.0.0.1:1".parse().expect("an address"), key_env: None, kind: PagerKind::PagerDuty },
    );
    s
}

fn card_for(finding: Finding) -> Stage {
    let mut s = on_call();
    s.install(&hourly(HEALTH)).next_run().report("inspect", &[finding], &[]).propose("web1", "fix").so_far();
    s
}

fn take(s: &mut Stage, who: &str) -> Result<(), Refusal> {
    let findings = s.shared().findings.iter().map(OpenFinding::id).collect();
    s.tell(LoopEvent::Take { findings, by: person(who) }).map(drop)
}

fn alerting(severity: &str, names: &[&str]) -> Stage {
    let mut s = on_call();
    s.install("webhook: { token_env: TOKEN, findings: true }");
    for name in names {
        s.hook(json!({"alerts": [{"labels": {"alertname": name, "severity": severity}}]})).wait("20s");
    }
    s
}

#[test]
fn an_unanswered_card_climbs_the_chain_and_a_decision_stops_that() {
    let mut s = card_for(disk());
    s.wait("14m").hears(&[]).wait("1m").hears(&["nobody has answered: web1 · /var/log is 93% full"]);
    insta::assert_snapshot!(s.last_post());
    assert_eq!(s.wait("5m").escalation().reached[1], Reached::Role("primary".into(), vec!["bo".into()]));
    assert_eq!(s.wait("5m").escalation().pending_pages().count(), 1);
    assert_eq!(s.approve("ana").escalation().status(), EscalationStatus::Acknowledged);
    assert_eq!(s.pass_commands().report("reinspect", &[], &[]).escalation().status(), EscalationStatus::Resolved);
}

#[test]
fn each_kind_of_answer_keeps_it_from_paging() {
    let answers: [&dyn Fn(&mut Stage); 4] = [
        &|s| _ = s.reject("ana"),
        &|s| _ = s.push_back("ana", "gently"),
        &|s| _ = s.snooze(Snoozed::Host("web1".into()), "2h"),
        &|s| take(s, "bo").unwrap(),
    ];
    for answer in answers {
        let mut s = card_for(disk());
        answer(s.wait("5m"));
        assert!(s.wait("11m").escalations.is_empty());
    }
}

#[test]
fn only_an_approver_can_be_on_it_and_only_once() {
    let mut s = card_for(disk());
    assert!(matches!(take(&mut s, "cy"), Err(Refusal::NotAnApprover(_))));
    take(&mut s, "bo").unwrap();
    assert_says(take(s.hears(&["bo is on it: HIGH · web1"]), "ana").unwrap_err(), "bo is on it");
}

#[test]
fn a_finding_that_gets_worse_needs_a_new_answer() {
    let mut s = on_call();
    s.install(LOOK).next_finds(&[nginx()]);
    take(&mut s, "bo").unwrap();
    assert_eq!(s.next_finds(&[nginx_worse()]).wait("15m").escalation().trouble.cause, Cause::Unanswered);
}

#[test]
fn a_finding_that_outlasts_its_snooze_needs_a_new_answer() {
    let mut s = on_call();
    s.install(LOOK).next_finds(&[disk()]).snooze(Snoozed::Host("web1".into()), "50m");
    assert!(s.next_finds(&[disk()]).escalations.is_empty());
    assert_eq!(s.wait("5m").escalation().trouble.cause, Cause::Unanswered);
}

#[test]
fn critical_alerts_that_begin_together_are_one_page_and_warnings_are_none() {
    let mut s = alerting("critical", &["PostgresDown", "QueueLong"]);
    assert_eq!((s.wait("1h").escalations.len(), s.escalation().trouble.about.len()), (1, 2));
    assert!(alerting("warning", &["DiskFilling"]).wait("1h").escalations.is_empty());
}

#[test]
fn an_alert_that_is_no_longer_heard_of_has_not_recovered() {
    let mut s = alerting("critical", &["PostgresDown"]);
    assert_eq!((s.wait("27h").open_findings().len(), s.escalation().status()), (0, EscalationStatus::Firing));
}

#[test]
fn a_high_finding_with_no_plan_pages_once() {
    let mut s = on_call();
    s.install(&hourly(HEALTH)).next_run().report("inspect", &[disk()], &[]).finish("plan@web1", no_plan("It is data."));
    s.wait("30m");
    assert_eq!((s.escalations.len(), s.escalation().reached.len()), (1, 3));
    take(&mut s, "ana").unwrap();
    assert_eq!(s.escalation().status(), EscalationStatus::Acknowledged);
}

#[test]
fn a_medium_finding_never_pages_and_with_no_plan_is_no_failed_run() {
    let mut s = on_call();
    s.install(&hourly(HEALTH)).next_run().report("inspect", &[nginx()], &[]).finish("plan@web1", no_plan("No rule."));
    assert_eq!((s.state(), s.escalations.len()), ("completed findings_open".into(), 0));

    let mut s = on_call();
    s.start(HEALTH).report("inspect", &[nginx()], &[]).propose("web1", "fix").wait("5h");
    assert_eq!(s.escalation().reached, [Reached::Channel("alerts".into())]);
}

#[test]
fn a_manifest_can_say_never() {
    let mut s = on_call();
    s.install(&format!("page_after: never{LOOK}")).next_finds(&[disk()]);
    assert!(s.wait("50m").escalations.is_empty());
}

#[test]
fn a_gap_in_the_rota_goes_to_the_next_hop_at_once_and_hands_out_no_rights() {
    let mut s = card_for(disk());
    s.config.on_call.clear();
    assert_eq!(s.wait("20m").escalation().pending_pages().count(), 1);
    assert_says(s.last_post(), "Nobody was on call as primary");
    assert!(policy::authorize(Verb::Ack, &"cy".into(), &["primary".into()], &s.config).is_err());
}

#[test]
fn whoever_is_woken_may_acknowledge_and_is_then_on_it() {
    let mut s = card_for(disk());
    s.config.on_call.insert("primary".into(), ["cy".into()].into());
    s.wait("20m").acknowledge("cy").unwrap();
    assert!(matches!(s.shared().findings[0].history.attention, Some(Attention::Taken(_))));
}

#[test]
fn a_card_mentions_who_is_on_call_or_else_its_approvers_and_only_for_a_high_finding() {
    let mentioned =
        |s: &Stage| text::list(policy::mentions_on_a_card(s.run(), s.manifest(), s.gate(), &s.config).people, 9);
    let mut s = card_for(disk());
    assert_eq!(mentioned(&s), "bo");
    s.config.on_call.insert("primary".into(), ["cy".into()].into());
    assert_eq!(mentioned(&s), "ana, bo", "cy cannot approve");
    assert_eq!([mentioned(s.approve("ana")), mentioned(&card_for(nginx()))], ["", ""]);
}

#[test]
fn someone_who_is_read_only_can_only_look() {
    let mut config = config();
    config.people.get_mut("ana").unwrap().is_read_only = true;
    for verb in Verb::ALL {
        let outcome = policy::authorize(*verb, &"ana".into(), &["oncall".into()], &config);
        assert_eq!(outcome.err(), (policy::rule(*verb).who != policy::Who::Reader).then_some(Refusal::ReadOnly));
    }
}

#[test]
fn when_a_snooze_ends_the_time_starts_again_with_no_further_run() {
    for has_paged in [false, true] {
        let mut s = alerting("critical", &["PostgresDown"]);
        s.wait(if has_paged { "20m" } else { "1m" }).snooze(Snoozed::Loop, "1h").so_far();
        s.wait("1h 14m").hears(&[]).wait("1m").hears(&["nobody has answered"]);
    }
}

#[test]
fn an_alert_that_begins_during_a_snooze_pages_after_it() {
    let mut s = alerting("critical", &[]);
    s.snooze(Snoozed::Loop, "1h").hook(json!({"alerts": [{"labels": {"alertname": "Down", "severity": "critical"}}]}));
    s.so_far().wait("1h 14m").hears(&[]).wait("1m").hears(&["nobody has answered"]);
}

#[test]
fn a_high_finding_that_cannot_be_checked_or_gets_milder_has_not_recovered() {
    let mut s = on_call();
    s.install(LOOK).next_finds(&[disk()]).wait("15m");
    s.next_finds(&[Finding { severity: Severity::Medium, unchecked: true, ..disk() }]);
    assert_eq!(s.escalation().status(), EscalationStatus::Firing);
    s.next_finds(&[Finding { severity: Severity::Medium, ..disk() }]);
    assert_eq!(s.escalation().over.map(|over| over.how), Some(Closure::Obsolete));
}

#[test]
fn a_gap_in_the_only_rota_goes_to_the_loops_channel() {
    let mut s = alerting("critical", &["PostgresDown"]);
    s.config.defaults.escalate_to = Some(vec![Hop { to: Target::Role("primary".into()), after: Duration::ZERO }]);
    s.config.on_call.insert("primary".into(), [].into());
    assert_eq!(s.wait("15m").escalation().reached.last(), Some(&Reached::Channel("ops".into())));
}

#[test]
fn a_third_outage_in_a_day_pages_like_the_first() {
    let mut s = alerting("critical", &[]);
    for outage in 1..=3 {
        let starts = s.now.to_rfc3339();
        let alert = |status| json!({"alerts": [{"status": status, "startsAt": starts, "labels": {"alertname": "Down", "severity": "critical"}}]});
        s.hook(alert("firing")).wait("15m");
        assert_eq!((s.escalations.len(), s.escalation().status()), (outage, EscalationStatus::Firing));
        s.acknowledge("ana").unwrap();
        s.hook(alert("resolved")).wait("1h");
    }
}

#[test]
fn whoever_is_on_call_can_be_on_it_without_being_an_approver() {
    let mut s = card_for(disk());
    assert!(take(&mut s, "cy").is_err());
    s.config.on_call.insert("primary".into(), ["cy".into()].into());
    assert_eq!(take(&mut s, "cy"), Ok(()));
}
