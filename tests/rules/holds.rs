//! Windows, freezes and pauses with a time hold back what has been approved, and nothing else. The clock starts at 03:00.

use loopbot_engine::{LoopEvent, LoopReceipt};
use loopbot_model::*;

use super::props::*;
use super::rollouts::{fleet, pass_wave, plan_each, restart, roll};
use super::stage::Stage;

fn with_a_window(mut s: Stage, from_hour: u32) -> Stage {
    let night =
        Window { name: "night".into(), times: vec![(from_hour * 60, from_hour * 60 + 120)], ..Window::default() };
    s.config.windows.insert("night".into(), night);
    s
}

fn approved_for_the_night() -> Stage {
    let mut s = with_a_window(Stage::empty(), 2 + 12);
    s.start(&fix_with("window: night")).finish("plan", planned(full_plan()));
    assert_says(s.card(), "which next opens at 14:00");
    s.approve("ana");
    s
}

fn freeze(s: &mut Stage, who: &str, what: &str, wait: &str) -> Result<LoopReceipt, Refusal> {
    let wait = time::parse_duration(wait).unwrap_or_default();
    s.tell(LoopEvent::Freeze { what: what.into(), wait, by: person(who), why: Some("sale".into()) })
}

#[test]
fn a_plan_waits_for_its_window_and_is_prechecked_then() {
    let mut s = approved_for_the_night();
    assert_says(s.card(), "It starts when its window opens, at 14:00");
    assert_eq!((s.crash("1h").wait("9h 59m").state(), s.running().len(), s.claims.len()), ("waiting".into(), 0, 0));
    assert_eq!(s.wait("1m").running(), ["web1$ before"]);
}

#[test]
fn a_bot_that_was_away_when_the_window_opened_asks_again() {
    let mut s = approved_for_the_night();
    assert_eq!((s.crash("11h 20m").running().len(), s.gate().is_open()), (0, true));
}

#[test]
fn a_clock_that_is_set_back_does_not_open_the_window() {
    let mut s = approved_for_the_night();
    s.now -= std::time::Duration::from_secs(3600);
    assert_eq!(s.wait("11h 59m").running(), NOTHING);
    assert_eq!(s.wait("1m").running(), ["web1$ before"]);
}

#[test]
fn the_window_is_part_of_what_is_approved() {
    let mut s = with_a_window(approved_for_the_night(), 13);
    assert_eq!((s.wait("12h").running().len(), s.gate().is_open()), (0, true));
    assert_says(s.card(), "a window that has changed since");
}

#[test]
fn when_the_window_closes_a_rollout_starts_no_further_host() {
    let mut s = with_a_window(fleet(), 2);
    let yaml = roll("timeout: 3h").replace("plan: plan }", "plan: plan, window: night }");
    plan_each(s.start(&format!("budget: {{ wall_clock: 9h }}{yaml}")), |host| planned(restart(host)))
        .approve("ana")
        .wait("1h");
    assert_eq!(pass_wave(&mut s).so_far().wait("20h").running(), NOTHING);
    assert!(s.heard()[0].contains("5 hosts") && s.gate().is_open());
}

#[test]
fn a_freeze_holds_an_approved_plan_until_its_time_is_up() {
    for what in ["all", "tidy", "fleet", "web1"] {
        let mut s = Stage::offering(FIX, full_plan());
        freeze(&mut s, "cy", what, "10m").unwrap();
        assert_says(s.approve("ana").card(), "(sale) until 03:10");
        assert_eq!(s.crash("1m").wait("8m").running(), NOTHING);
        assert_eq!(s.wait("1m").running(), ["web1$ before"]);
    }
    let mut s = Stage::offering(FIX, full_plan());
    freeze(&mut s, "cy", "web2", "10m").unwrap();
    assert_eq!(s.approve("ana").running(), ["web1$ before"]);
}

#[test]
fn an_approval_that_is_older_than_a_long_freeze_is_asked_for_again_when_that_ends() {
    let mut s = Stage::offering(FIX, full_plan());
    freeze(&mut s, "cy", "all", "3d").unwrap();
    assert_says(s.approve("ana").card(), "you will be asked again");
    s.so_far().wait("71h").hears(&[]).wait("1h").hears(&["Tidy up"]);
    assert_eq!(s.commands, NOTHING);
}

#[test]
fn anyone_freezes_and_only_an_approver_ends_or_shortens_it() {
    let mut s = Stage::offering(FIX, full_plan());
    freeze(&mut s, "cy", "all", "1h").unwrap();
    s.approve("ana");
    for wait in ["off", "1m"] {
        assert!(matches!(freeze(&mut s, "cy", "all", wait), Err(Refusal::NotAnApprover(_))));
    }
    freeze(&mut s, "bo", "all", "off").unwrap();
    assert_eq!(s.running(), ["web1$ before"]);
    assert_eq!(freeze(&mut s, "bo", "all", "off"), Ok(LoopReceipt::Unchanged));
}

#[test]
fn a_freeze_holds_the_steps_behind_a_gate_with_no_plan() {
    let mut s = Stage::new("steps: [{ id: ask, gate: { prompt: 'Go?' } }, { id: deploy, run: x }]");
    freeze(&mut s, "cy", "web2", "5m").unwrap();
    assert_eq!(s.approve("ana").running(), NOTHING);
    assert_eq!(s.wait("5m").running(), ["deploy"]);
}

#[test]
fn a_frozen_host_goes_last_and_a_frozen_fleet_starts_no_further_host() {
    let mut s = fleet();
    plan_each(s.start(&roll("waves: [1, 2]")), |host| planned(restart(host)));
    freeze(&mut s, "cy", "web1", "10m").unwrap();
    assert_eq!(s.approve("ana").running(), ["web2$ restart"]);
    freeze(&mut s, "cy", "fleet", "5m").unwrap();
    assert_eq!(pass_wave(&mut s).running(), NOTHING);
    assert_eq!(s.wait("5m").running(), ["web3$ restart"]);
}

#[test]
fn a_pause_with_a_time_ends_by_itself_and_is_never_made_shorter() {
    let pause = |s: &mut Stage, wait| {
        s.tell(LoopEvent::Pause { by: person("cy"), wait: time::parse_duration(wait).ok(), why: None })
    };
    let mut s = Stage::watching(BACKUP);
    assert_eq!((pause(&mut s, "150m"), pause(&mut s, "1m")), (Ok(LoopReceipt::Done), Ok(LoopReceipt::Unchanged)));
    s.so_far().wait("149m").hears(&[]).wait("1m").hears(&["backup is resumed"]);
    assert_eq!(s.next_run().running(), ["dump"]);

    assert_eq!((pause(&mut s, "1m"), pause(&mut s, "for good")), (Ok(LoopReceipt::Done), Ok(LoopReceipt::Done)));
    assert!(s.wait("5m").shared().state.pause.is_some());
}

#[test]
fn a_host_that_is_frozen_after_the_approval_goes_last_too() {
    let mut s = with_a_window(fleet(), 14);
    let yaml = roll("post: false").replace("plan: plan }", "plan: plan, window: night }");
    plan_each(s.start(&yaml), |host| planned(restart(host))).approve("ana");
    freeze(&mut s, "cy", "web1", "3d").unwrap();
    assert_eq!(s.wait("11h").running(), ["web2$ restart"]);
}

#[test]
fn a_frozen_host_does_not_hold_back_the_escalation_of_another() {
    let mut s = fleet();
    plan_each(s.start(&roll("max_failures: 1, waves: [1, 4]")), |host| planned(restart(host)));
    freeze(&mut s, "cy", "web6", "3d").unwrap();
    pass_wave(pass_wave(s.approve("ana")).fail("web2$ restart", ""));
    assert_eq!(s.escalation().trouble.cause, Cause::PlanFailed);
}

#[test]
fn a_changed_window_is_asked_about_at_once() {
    let mut s = with_a_window(approved_for_the_night(), 5);
    s.tell(LoopEvent::WindowsChanged).unwrap();
    assert!(s.gate().is_open());
}
