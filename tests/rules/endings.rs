//! Every run ends, in a named state, and trouble reaches a person.

use loopbot_model::*;

use super::props::*;
use super::stage::Stage;

const TWO_STEPS: &str = "steps: [{ id: a, run: x }, { id: b, run: x }]";

#[test]
fn each_reason_has_its_state_and_only_trouble_is_escalated() {
    let line = |reason: &Reason| {
        format!("{} {reason}{}\n", reason.state(), if reason.is_escalated() { ", escalated" } else { "" })
    };
    insta::assert_snapshot!(Reason::ALL.iter().map(line).collect::<String>());
}

#[test]
fn a_failure_goes_to_the_escalation_channel_with_its_last_lines() {
    for (top, channel) in [("", "alerts"), ("escalate_to: dba", "dba")] {
        let mut s = Stage::new(&format!("{top}\n{TWO_STEPS}"));
        s.fail("a", "no such file");
        let [escalation] = &s.escalations[..] else { panic!("{:?}", s.escalations) };
        assert_eq!(
            (&escalation.reached, escalation.trouble.tail.as_str()),
            (&vec![Reached::Channel(channel.into())], "no such file")
        );
        assert_eq!(s.audit, [Audit::RunEnded { reason: Reason::StepFailed }]);
    }
}

#[test]
fn with_no_escalation_channel_trouble_goes_to_the_loops_own() {
    let mut s = Stage::new(TWO_STEPS);
    s.config.defaults.escalate_to = None;
    assert_eq!(s.fail("a", "").escalation().reached, [Reached::Channel("ops".into())]);
}

#[test]
fn a_step_that_hangs_is_ended_by_the_wall_clock() {
    let mut s = Stage::new(TWO_STEPS);
    assert_eq!(s.wait("15m").pass("a").wait("4m 59s").running(), ["b"]);
    assert_eq!(s.wait("1s").state(), "budget-exhausted wall_clock");
    assert_says(&s.escalation().trouble.detail, "Step b was still running.");
}

#[test]
fn waiting_for_people_is_not_wall_clock() {
    let mut s = Stage::new(FIX);
    s.wait("10m").finish("plan", planned(full_plan())).wait("23h").approve("bo").wait("9m").pass_commands();
    assert_eq!((s.state(), s.run().clock.spent.as_secs()), ("verified-complete plan_verified".into(), 19 * 60));
}

#[test]
fn waiting_for_a_retry_is_wall_clock() {
    let mut s = Stage::new("steps: [{ id: a, run: x, retry: { limit: 1, delay: 1h } }]");
    assert_eq!(s.fail("a", "").wait("20m").state(), "budget-exhausted wall_clock");
}

#[test]
fn stop_ends_a_running_step_and_starts_no_other() {
    let mut s = Stage::new(TWO_STEPS);
    assert_eq!(s.stop("cy").state(), "cancelled stopped");
    assert_eq!((s.detail(), s.run().jobs, s.escalations.len()), ("Stopped by cy in Telegram.", 1, 0));
    assert_says(s.send(Event::Stop { by: person("cy") }).unwrap_err(), "has already ended: stopped");
}

#[test]
fn stop_withdraws_an_open_card() {
    let mut s = Stage::offering(FIX, full_plan());
    assert_eq!(s.stop("cy").card().buttons, []);
    assert_says(s.try_approve("bo").unwrap_err(), "Stopped by cy in Telegram.");
}

#[test]
fn a_run_that_has_ended_stays_as_it_is() {
    let mut s = Stage::new(TWO_STEPS);
    let job = s.job("a").id;
    let ended = s.stop("cy").run().clone();
    for event in [Event::Wake, Event::Crashed, Event::Finished { job, result: JobResult::Ran(Box::new(printed(""))) }] {
        s.jump("1m").send(event).unwrap();
        assert_eq!(*s.run(), ended);
    }
}
