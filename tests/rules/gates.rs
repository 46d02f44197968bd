//! Who decides a gate, when, and how often.

use loopbot_model::*;

use super::props::*;
use super::stage::Stage;

fn at_gate(keys: &str) -> Stage {
    Stage::offering(&fix_with(keys), plan("web1", &["one"]))
}

fn take_off_call(s: &mut Stage, name: &str) {
    s.config.people.get_mut(name).expect("a person").roles.clear();
}

#[test]
fn someone_who_is_no_approver_can_give_no_verdict() {
    let mut s = Stage::offering(FIX, full_plan());
    for verdict in Verdict::ALL {
        let vote = Vote { note: Some("why not".into()), ..s.press("cy", *verdict) };
        assert_eq!(s.vote(vote), Err(Refusal::NotAnApprover(vec!["ana".into(), "bo".into()])));
    }
    assert_eq!(s.state(), "waiting");
}

#[test]
fn a_gates_approvers_replace_the_loops_which_replace_the_configs() {
    let mut s = Stage::offering(&format!("approvers: [dev]{FIX}"), full_plan());
    assert_eq!(s.try_approve("ana"), Err(Refusal::NotAnApprover(vec!["cy".into()])));
    let mut s = Stage::offering(&format!("approvers: [dev]{}", fix_with("approvers: [bo]")), full_plan());
    assert_eq!(s.try_approve("cy"), Err(Refusal::NotAnApprover(vec!["bo".into()])));
    assert_eq!(s.approve("bo").running(), ["web1$ before"]);
}

#[test]
fn no_approvers_means_nobody() {
    let mut s = Stage::offering(FIX, full_plan());
    s.config.defaults.approvers.clear();
    assert_eq!(s.try_approve("ana"), Err(Refusal::NotAnApprover(Vec::new())));
}

#[test]
fn a_quorum_counts_people_and_not_accounts() {
    let mut s = at_gate("quorum: 2");
    assert_eq!(s.try_approve("ana"), Ok(Receipt::Counted { missing: 1 }));
    let elsewhere = Vote { by: Actor { name: "ana".into(), via: Via::Telegram }, ..s.press("ana", Verdict::Approve) };
    assert!(matches!(s.vote(elsewhere), Err(Refusal::AlreadyApproved { missing: 1, .. })));
    assert_eq!(s.commands, NOTHING);
    assert_eq!(s.approve("bo").commands, ["web1$ one"]);
}

#[test]
fn rights_are_checked_again_when_the_quorum_is_reached() {
    let mut s = at_gate("quorum: 2, approvers: [oncall, dev]");
    s.try_approve("ana").unwrap();
    take_off_call(&mut s, "ana");
    assert_eq!(s.try_approve("bo"), Ok(Receipt::Counted { missing: 1 }));
    assert_eq!(s.approve("cy").commands, ["web1$ one"]);
}

#[test]
fn one_rejection_closes_a_gate_that_has_approvals() {
    let mut s = at_gate("quorum: 2");
    s.try_approve("ana").unwrap();
    assert_eq!(s.reject("bo").state(), "blocked-needs-human rejected");
    assert_eq!((s.commands.len(), s.escalations.len(), s.reports), (0, 0, 0));
}

#[test]
fn without_self_approval_the_starter_may_reject_but_not_approve() {
    let mut s = at_gate("self_approval: false");
    assert_eq!(s.try_approve("ana"), Err(Refusal::OwnRun(vec!["bo".into()])));
    assert_eq!(s.approve("bo").commands, ["web1$ one"]);
    assert_eq!(at_gate("self_approval: false").reject("ana").state(), "blocked-needs-human rejected");
}

#[test]
fn a_gate_is_decided_once_and_latecomers_are_told_by_whom() {
    let mut s = Stage::offering(FIX, plan("web1", &["one"]));
    s.approve("ana");
    for (who, verdict) in [("ana", Verdict::Approve), ("bo", Verdict::Approve), ("bo", Verdict::Reject)] {
        assert_says(s.vote(s.press(who, verdict)).unwrap_err(), "is closed. Approved by ana in Slack.");
    }
    assert!(s.pass_commands().try_approve("bo").is_err());
    assert_eq!(s.commands, ["web1$ one"]);
}

#[test]
fn an_unanswered_gate_expires_and_never_approves() {
    let mut s = at_gate("expires: 4h");
    assert_eq!(s.wait("3h 59m 59s").state(), "waiting");
    assert_eq!(s.wait("1s").state(), "blocked-needs-human gate_expired");
    assert_eq!(s.escalation().trouble.cause, Cause::Ended(Reason::GateExpired));
    assert_says(s.try_approve("bo").unwrap_err(), "It expired");
    assert_eq!(s.commands, NOTHING);
}

#[test]
fn a_late_vote_is_refused_even_if_it_beats_the_timer() {
    let mut s = at_gate("expires: 4h");
    assert_says(s.jump("4h").try_approve("bo").unwrap_err(), "It expired");
    assert_eq!(s.wait("0s").state(), "blocked-needs-human gate_expired");
}

#[test]
fn an_approval_older_than_start_within_is_asked_for_again() {
    let yaml =
        fix_with("start_within: 5m").replace("  - { id: execute", "  - { id: drain, run: x }\n  - { id: execute");
    let mut s = Stage::offering(&yaml, plan("web1", &["one"]));
    let first = s.press("bo", Verdict::Approve);
    s.approve("bo").wait("5m").pass("drain");
    assert_eq!((s.state(), s.commands.len()), ("waiting".into(), 0));
    assert_says(s.vote(first).unwrap_err(), &format!("too old to use. The card now open is gate {}.", s.gate().id));
    assert_eq!(s.approve("ana").commands, ["web1$ one"]);
}

#[test]
fn a_high_risk_plan_takes_a_second_press_from_the_same_person() {
    let mut s = Stage::offering(FIX, Plan { risk: Risk::High, ..plan("web1", &["one"]) });
    let second = |s: &Stage, who| Vote { confirmation: Confirmation::SecondPress, ..s.press(who, Verdict::Approve) };
    assert_eq!(s.try_approve("ana"), Ok(Receipt::ConfirmFirst));
    assert_eq!(s.try_approve("ana"), Ok(Receipt::ConfirmFirst));
    assert_eq!(s.vote(second(&s, "bo")), Ok(Receipt::ConfirmFirst));
    assert_eq!((s.commands.len(), s.gate().decisions.len()), (0, 0));
    assert_eq!(s.vote(second(&s, "ana")), Ok(Receipt::Decided));
}

#[test]
fn a_high_risk_plan_is_approved_by_typing_confirm_and_rejected_with_one_press() {
    let risky = || Stage::offering(FIX, Plan { risk: Risk::High, ..full_plan() });
    let mut s = risky();
    let typed = Vote { saw: CardSeen::Card, ..s.press("bo", Verdict::Approve) };
    assert_eq!(s.vote(typed.clone()), Ok(Receipt::ConfirmFirst));
    assert_eq!(s.vote(Vote { confirmation: Confirmation::Given, ..typed }), Ok(Receipt::Decided));
    assert_eq!(risky().reject("bo").state(), "blocked-needs-human rejected");
}

#[test]
fn a_button_fits_only_the_plan_that_its_card_showed() {
    let other = Stage::offering(FIX, plan("web1", &["something else"])).gate().digest();
    let mut s = Stage::offering(FIX, full_plan());
    assert_eq!(
        s.vote(Vote { saw: CardSeen::Button(other), ..s.press("bo", Verdict::Approve) }),
        Err(Refusal::UnknownButton)
    );
}

#[test]
fn a_card_that_has_not_been_shown_can_be_rejected_but_not_approved() {
    let mut s = Stage::offering(FIX, full_plan());
    let blind = |s: &Stage, verdict| Vote { saw: CardSeen::Nothing, ..s.press("bo", verdict) };
    assert_eq!(s.vote(blind(&s, Verdict::Approve)), Err(Refusal::NotShown(s.gate().id.clone())));
    assert_eq!(s.vote(blind(&s, Verdict::Reject)), Ok(Receipt::Decided));
}

#[test]
fn at_suggest_there_is_nothing_to_press_and_nothing_behind_the_gate_runs() {
    let mut s = Stage::offering(&format!("autonomy: suggest{FIX}  - {{ id: later, run: x }}"), full_plan());
    assert_eq!(s.state(), "blocked-needs-human suggest_only");
    assert_eq!(s.card().buttons, []);
    assert_says(s.try_approve("bo").unwrap_err(), "only suggests");
    assert_eq!((s.commands.len(), s.escalations.len()), (0, 0));
}

#[test]
fn a_vote_at_a_terminal_is_kept_for_the_process_that_may_start_jobs() {
    let mut s = Stage::offering(FIX, plan("web1", &["one"]));
    s.may_start = false;
    assert_eq!(s.approve("bo").commands, NOTHING);
    s.may_start = true;
    assert_eq!(s.wait("0s").commands, ["web1$ one"]);
}

#[test]
fn an_old_answer_to_a_question_is_asked_for_again() {
    let mut s = Stage::new(
        "steps:
          - { id: ask, gate: { prompt: 'Ship?', start_within: 1m } }
          - { id: build, run: make, needs: [] }
          - { id: ship, run: ship, needs: [ask, build] }
          - { id: late, run: late, needs: [ask, ship] }",
    );
    s.approve("ana").wait("2m").pass("build");
    assert_eq!((s.state(), s.run().gates[0].state.clone()), ("waiting".into(), GateState::Lapsed));
    assert_eq!(s.approve("ana").wait("2m").pass("ship").running(), ["late"], "once used, it does not lapse");
}

#[test]
fn an_optional_gate_with_nothing_to_ask_holds_back_only_its_apply() {
    let yaml = fix_with("optional: true") + "  - { id: after, run: x }";
    let mut s = Stage::new(&yaml);
    assert_eq!((s.finish("plan", no_plan("All is well.")).running(), s.commands.len()), (vec!["after".to_owned()], 0));
    assert_eq!(Stage::offering(&yaml, truncate()).reject("ana").state(), "blocked-needs-human rejected");
    assert_eq!(Stage::new(&yaml).fail("plan", "").state(), "failed-unrecoverable step_failed");

    let unasked = "steps: [{ id: ask, if: false, gate: { prompt: Go?, optional: true } }, { id: after, run: x }]";
    assert_eq!(Stage::new(unasked).running(), ["after"]);
}
