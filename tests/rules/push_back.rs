//! Push back: do it again, with the notes.

use loopbot_model::*;

use super::props::*;
use super::stage::Stage;

#[test]
fn the_planner_gets_the_notes_and_only_its_new_plan_can_be_approved() {
    let mut s = Stage::offering(FIX, plan("web1", &["rm log"]));
    let old_card = s.press("ana", Verdict::Approve);
    assert_eq!(s.push_back("bo", " keep $(it) ").env("plan", "LOOP_FEEDBACK"), Some("keep $(it)"));
    s.finish("plan", planned(plan("web1", &["gzip log"])));
    let newer = format!("Pushed back by bo in Telegram. The card now open is gate {}.", s.gate().id);
    assert_says(s.vote(old_card).unwrap_err(), &newer);
    assert_eq!(s.approve("ana").pass_commands().commands, ["web1$ gzip log"]);
}

#[test]
fn votes_belong_to_one_version_even_of_the_same_plan() {
    let mut s = Stage::offering(&fix_with("quorum: 2"), full_plan());
    s.try_approve("ana").unwrap();
    s.push_back("bo", "again").finish("plan", planned(full_plan()));
    assert_eq!(s.try_approve("bo"), Ok(Receipt::Counted { missing: 1 }));
}

#[test]
fn it_needs_notes_of_a_sensible_length() {
    let mut s = Stage::offering(FIX, full_plan());
    assert_eq!(s.try_push_back("bo", " \n"), Err(Refusal::NoNotes));
    assert_eq!(s.try_push_back("bo", &"x".repeat(4001)), Err(Refusal::NotesTooLong(4000)));
}

#[test]
fn five_is_the_limit_and_nobody_is_asked_for_notes_beyond_it() {
    let mut s = Stage::offering(FIX, full_plan());
    let may = |s: &Stage, who| {
        let button = (&s.gate().id, &s.gate().digest());
        loopbot_engine::may_push_back(s.run(), s.manifest(), button, &person(who), s.context()).map(drop)
    };
    assert!(matches!(may(&s, "cy"), Err(Refusal::NotAnApprover(_))));
    for _ in 0..5 {
        assert_eq!(may(&s, "bo"), Ok(()));
        s.push_back("bo", "no").finish("plan", planned(full_plan()));
    }
    assert_eq!(may(&s, "bo"), Err(Refusal::TooManyPushBacks(5)));
    assert_eq!(s.try_push_back("bo", "no"), Err(Refusal::TooManyPushBacks(5)));
    assert_eq!(s.approve("bo").running(), ["web1$ before"]);
}

#[test]
fn it_rewinds_to_the_named_step_and_no_further() {
    let mut s = Stage::new(
        "steps: [{ id: a, run: x }, { id: b, run: x }, { id: c, run: x }, { id: ask, gate: { prompt: Ok?, push_back: b } }]",
    );
    assert_eq!(s.pass("a").pass("b").pass("c").push_back("bo", "shorter").running(), ["b"]);
    assert_eq!(s.pass("b").env("c", "LOOP_FEEDBACK"), Some("shorter"));
}

#[test]
fn a_bare_prompt_has_nothing_to_redo() {
    let mut s = Stage::new("steps: [{ id: ask, gate: { prompt: Ok? } }]");
    assert!(matches!(s.try_push_back("bo", "no"), Err(Refusal::NothingToRedo(_))));
}

#[test]
fn a_rewind_never_crosses_an_apply_in_another_branch() {
    let side = "  - { id: side, needs: [plan], gate: { prompt: Ok? } }";
    let mut s = Stage::offering(&format!("{FIX}{side}"), plan("web1", &["one"]));
    // `check` refuses this, so it is written past it: the engine must hold the line on its own.
    let StepKind::Gate(settings) = &mut s.runs[0].1.steps[3].action else { panic!("not a gate") };
    settings.push_back = Some("plan".into());
    let side = s.run().gate_of(&"side".into()).unwrap().id.clone();
    s.approve("bo").pass_commands();
    let vote = Vote { gate: side, saw: CardSeen::Card, note: Some("no".into()), ..s.press("bo", Verdict::PushBack) };
    assert_eq!(s.vote(vote), Err(Refusal::WouldCrossApply("execute".into())));
}

#[test]
fn a_rewind_waits_for_a_running_step_and_withdraws_the_cards_that_it_redoes() {
    let others = "  - { id: lint, needs: [plan], run: x }\n  - { id: side, needs: [plan], gate: { prompt: Ok? } }";
    let mut s = Stage::offering(&format!("{FIX}{others}"), full_plan());
    assert_eq!(s.try_push_back("bo", "no"), Err(Refusal::WouldRedoRunning("lint".into())));
    assert_eq!(s.pass("lint").push_back("bo", "no").run().open_gates().count(), 0);
}

#[test]
fn the_notes_and_the_finding_stay_for_the_round_and_no_longer() {
    let mut s = Stage::finding(&[disk()], &[nginx()]);
    s.propose("web1", "rm log").push_back("bo", "keep it");
    assert_eq!((s.env("plan@web1", "KEY"), s.run().rounds), (Some("disk"), 1));
    assert_eq!(s.finish("plan@web1", no_plan("No other way.")).env("plan@web2", "LOOP_FEEDBACK"), None);
}
