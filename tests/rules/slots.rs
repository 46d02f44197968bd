//! The limit on steps that run at once.

use super::props::*;
use super::stage::Stage;

fn with_one_slot() -> Stage {
    let mut s = Stage::empty();
    s.config.max_steps = Some(1);
    s
}

#[test]
fn hosts_take_turns() {
    let mut s = with_one_slot();
    assert_eq!(s.start(LOOK).running(), ["inspect@web1"]);
    assert_eq!(s.finish("inspect@web1", found(&[])).running(), ["inspect@web2"]);
}

#[test]
fn waiting_for_a_turn_is_not_wall_clock_and_can_be_stopped() {
    let mut s = with_one_slot();
    let quick = "overlap: allow\nbudget: { wall_clock: 1m }\nsteps: [{ id: a, run: x }]";
    s.start(BACKUP).start(quick).start(quick).wait("15m");
    assert_eq!((s.state(), s.running().len()), ("running".into(), 0));
    assert_eq!(s.on(2).stop("cy").state(), "cancelled stopped");
    assert_eq!(s.on(1).pass("dump").on(3).wait("59s").running(), ["a"]);
}

#[test]
fn an_approved_command_never_waits_for_a_turn() {
    let mut s = with_one_slot();
    s.start(FIX).finish("plan", planned(plan("web1", &["one"]))).start(BACKUP);
    assert_eq!(s.on(1).approve("bo").running(), ["web1$ one"]);
}
