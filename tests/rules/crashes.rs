//! The bot goes down, and comes back.

use loopbot_model::*;

use super::props::*;
use super::stage::Stage;

#[test]
fn an_idempotent_step_is_ended_and_runs_again() {
    let mut s = Stage::new(FIX);
    let first = s.job("plan").id;
    assert_eq!(loopbot_engine::leftovers(s.run(), s.manifest()), [first]);
    assert_ne!(s.crash("1h").job("plan").id, first);
    assert_eq!(s.run().clock.spent.as_secs(), 0, "downtime is not wall clock");
}

#[test]
fn a_result_from_before_the_crash_is_not_taken_for_the_new_jobs() {
    let mut s = Stage::new(FIX);
    let job = s.job("plan").id;
    s.crash("1m").send(Event::Finished { job, result: JobResult::Ran(Box::new(planned(full_plan()))) }).unwrap();
    assert_eq!((s.running(), s.run().gates.len()), (vec!["plan".into()], 0));
}

#[test]
fn any_other_step_is_left_alone_whatever_its_retry_and_allow_failure_say() {
    let mut s = Stage::new("steps: [{ id: a, run: x, retry: { limit: 3 }, allow_failure: true }, { id: b, run: x }]");
    assert_eq!(loopbot_engine::leftovers(s.run(), s.manifest()), []);
    assert_eq!((s.crash("1m").state(), s.run().jobs), ("blocked-needs-human outcome_unknown".into(), 1));
    assert_eq!(s.escalation().trouble.locked, []);
}

#[test]
fn a_step_that_takes_the_bot_down_each_time_is_given_up() {
    let mut s = Stage::new(FIX);
    for _ in 0..5 {
        s.crash("1s");
    }
    assert_says(s.detail(), "loopbot went down 5 times while it ran");
}

#[test]
fn a_command_that_was_started_never_starts_again() {
    let all = ["web1$ before", "web1$ one", "web1$ two", "web1$ after"];
    for cut in 0..all.len() {
        let mut s = Stage::offering(FIX, full_plan());
        s.approve("bo");
        all[..cut].iter().for_each(|command| _ = s.pass(command));
        assert_eq!(s.crash("1m").wait("1d").state(), "blocked-needs-human outcome_unknown");
        assert_eq!(s.commands, all[..=cut]);
        assert_eq!(s.escalation().trouble.locked, [HostName::from("web1")]);
    }
}

#[test]
fn a_result_that_is_delivered_twice_counts_once() {
    let mut s = Stage::offering(FIX, full_plan());
    let job = s.approve("bo").job("web1$ before").id;
    s.pass("web1$ before").send(Event::Finished { job, result: JobResult::Ran(Box::new(printed(""))) }).unwrap();
    assert_eq!(s.commands, ["web1$ before", "web1$ one"]);
}

#[test]
fn a_gate_and_its_votes_survive() {
    let mut s = Stage::offering(&fix_with("quorum: 2"), full_plan());
    s.try_approve("ana").unwrap();
    assert_eq!(s.crash("1h").approve("bo").running(), ["web1$ before"]);
}

#[test]
fn an_approval_that_waited_out_a_long_outage_is_asked_for_again() {
    let mut s = Stage::offering(FIX, full_plan());
    s.may_start = false;
    assert!(s.approve("bo").crash("16m").gate().is_open());
    assert_eq!(s.commands, NOTHING);
}

#[test]
fn a_plan_that_a_shutdown_paused_goes_on_only_if_the_bot_is_soon_back() {
    let paused = |down_for| {
        let mut s = Stage::offering(FIX, plan("web1", &["one", "two"]));
        s.approve("bo").may_start = false;
        s.pass("web1$ one").crash(down_for);
        s
    };
    assert_eq!(paused("1m").commands, ["web1$ one", "web1$ two"]);
    assert_says(paused("2h").detail(), "loopbot was away for 2 h, after 1 of 2 commands");
}

#[test]
fn a_step_that_a_shutdown_cancelled_runs_at_the_next_start() {
    let mut s = Stage::new(FIX);
    s.may_start = false;
    assert_eq!(s.exit("plan", Exit::Cancelled).running(), NOTHING);
    assert_eq!(s.crash("1m").running(), ["plan"]);
}
