//! A paused loop starts no run by itself, and no approved command.

use loopbot_engine::LoopReceipt;
use loopbot_model::*;

use super::props::*;
use super::stage::Stage;

const ASK: &str = "steps: [{ id: ask, gate: { prompt: 'Send?' } }, { id: send, run: x }]";

fn stop_file(s: &mut Stage, is_there: bool) -> &mut Stage {
    s.stop_file(is_there);
    s
}

#[test]
fn anyone_pauses_and_only_an_approver_resumes() {
    let mut s = Stage::watching(BACKUP);
    s.pause("cy").pause("ana").hears(&["backup is paused by cy"]);
    assert!(matches!(s.try_resume("cy"), Err(Refusal::NotAnApprover(_))));
    assert_eq!(s.start(BACKUP).running(), ["dump"], "a person may still run it");
    assert_eq!(s.resume("bo").try_resume("bo"), Ok(LoopReceipt::Unchanged));
    s.hears(&["resumed by bo"]);
}

#[test]
fn no_approved_command_starts_until_the_stop_file_has_been_looked_for() {
    let mut s = Stage::offering(FIX, full_plan());
    s.stop_file = None;
    s.approve("bo");
    assert!(s.commands.is_empty() && s.run().due);
    s.stop_file = Some(StopFile::Absent);
    s.send(Event::Wake).unwrap();
    assert_eq!(s.commands.len(), 1);
}

#[test]
fn an_approved_plan_waits_for_the_resume_without_holding_its_host() {
    let mut s = Stage::offering(FIX, full_plan());
    s.pause("cy").approve("bo").wait("14m").crash("1s");
    assert_eq!((s.state(), s.commands.len(), s.claims.len()), ("waiting".into(), 0, 0));
    assert_eq!(s.resume("ana").pass_commands().state(), "verified-complete plan_verified");
}

#[test]
fn a_pause_takes_effect_between_commands_and_lets_the_check_run() {
    let mut s = Stage::offering(FIX, full_plan());
    assert_eq!(s.approve("bo").pass("web1$ before").pause("cy").pass("web1$ one").running(), NOTHING);
    assert_eq!(s.wait("5m").resume("ana").pause("cy").pass("web1$ two").running(), ["web1$ after"]);
    assert_eq!(s.commands, ["web1$ before", "web1$ one", "web1$ two", "web1$ after"]);
}

#[test]
fn an_approval_that_grows_old_in_a_pause_is_asked_for_again() {
    for mut s in [Stage::offering(FIX, full_plan()), Stage::new(ASK)] {
        s.pause("cy").approve("bo").wait("15m").resume("ana");
        assert_eq!((&s.run().gates[0].state, s.gate().is_open(), s.running().len()), (&GateState::Lapsed, true, 0));
    }
}

#[test]
fn a_plan_that_is_paused_half_way_for_too_long_fails_and_frees_its_host() {
    let mut s = Stage::offering(FIX, plan("web1", &["one", "two"]));
    s.approve("bo").pause("cy").pass("web1$ one").wait("15m").resume("ana");
    assert_says(s.detail(), "the loop was paused for 15 min, after 1 of 2 commands");
    assert_eq!((s.commands.len(), s.claims.len(), s.escalations.len()), (1, 0, 1));
}

#[test]
fn a_plan_that_is_held_can_be_stopped() {
    let mut s = Stage::offering(FIX, plan("web1", &["one", "two"]));
    s.approve("bo").pause("cy").pass("web1$ one").stop("cy").resume("ana");
    assert_eq!((s.state(), s.commands.len(), s.claims.len()), ("cancelled stopped".into(), 1, 0));
}

#[test]
fn a_plan_that_waits_for_its_host_stays_held_when_the_host_is_free() {
    let mut s = Stage::offering(FIX, plan("web1", &["one"]));
    s.approve("bo").rival("web1", "two").pause("cy").on(1).pass("web1$ one");
    assert_eq!(s.on(2).running(), NOTHING);
    assert_eq!(s.resume("ana").running(), ["web1$ two"]);
}

#[test]
fn the_step_behind_a_question_is_held_too() {
    let mut s = Stage::new(ASK);
    assert_eq!(s.pause("cy").approve("bo").running(), NOTHING);
    assert_eq!(s.resume("ana").running(), ["send"]);
}

#[test]
fn a_stop_file_pauses_for_as_long_as_it_is_there() {
    let mut s = Stage::watching(BACKUP);
    stop_file(stop_file(&mut s, true).wait("3h"), true).hears(&["paused by its STOP file"]);
    assert_says(s.try_resume("ana").unwrap_err(), ".loops/backup/STOP");
    assert_eq!(stop_file(&mut s, false).hears(&["resumed"]).next_run().runs.len(), 1);
}

#[test]
fn a_persons_pause_outlasts_a_stop_file() {
    let mut s = Stage::watching(BACKUP);
    stop_file(stop_file(&mut s, true).pause("ana"), false);
    assert_eq!(stop_file(stop_file(&mut s, true), false).wait("2h").runs.len(), 0);
}
