//! A job that has gone quiet is escalated, and left running.

use loopbot_model::*;

use super::props::*;
use super::stage::Stage;

impl Stage {
    /// The runner says that this job has printed nothing for `stall_after`.
    #[track_caller]
    pub fn stall(&mut self, job: &str) -> &mut Self {
        let job = self.job(job).id;
        self.send(Event::Stalled { job, tail: "waiting for a lock".into() }).expect("only people are refused");
        self
    }
}

#[test]
fn a_stalled_step_goes_on_and_recovers_when_it_prints() {
    let mut s = Stage::new(BACKUP);
    let job = s.wait("10m").stall("dump").hears(&["backup #1 · stalled"]).job("dump").id;
    s.send(Event::OutputResumed { job }).unwrap();
    assert_eq!(s.hears(&["recovered"]).pass("dump").hears(&[]).state(), "completed steps_passed");
}

#[test]
fn a_stall_that_ends_badly_is_no_recovery() {
    let mut s = Stage::new(BACKUP);
    s.stall("dump").fail("dump", "").hears(&["stalled", "a step failed"]);
    assert_eq!(s.escalations[0].status(), EscalationStatus::Resolved);
}

#[test]
fn two_stalled_hosts_ring_once_and_recover_only_together() {
    let mut s = Stage::new(LOOK);
    s.stall("inspect@web1").stall("inspect@web2").finish("inspect@web1", found(&[])).hears(&["stalled"]);
    s.finish("inspect@web2", found(&[])).hears(&["recovered"]);
}

#[test]
fn one_run_that_wakes_up_does_not_speak_for_another_that_is_still_stalled() {
    let both = format!("overlap: allow{BACKUP}");
    let mut s = Stage::new(&both);
    s.stall("dump").start(&both).stall("dump").pass("dump");
    assert_eq!(s.overview().other_escalations().iter().map(|each| each.who()).collect::<Vec<_>>(), ["backup #1"]);
}

#[test]
fn a_step_that_hangs_in_every_run_does_not_ring_in_every_run() {
    let mut s = Stage::watching(BACKUP);
    (0..24).for_each(|_| _ = s.next_run().wait("10m").stall("dump").wait("10m"));
    s.hears(&["stalled", "out of budget"]);
    assert_says(&s.escalations[0].trouble.detail, "stalled in backup #24, and has since ended");
    s.next_run().pass("dump").hears(&["recovered", "recovered"]);
}

#[test]
fn a_stalled_command_is_named_and_keeps_its_host() {
    let mut s = Stage::offering(FIX, plan("web1", &["apt-get upgrade"]));
    assert_says(
        s.approve("bo").stall("web1$ apt-get upgrade").last_post(),
        "Started on web1, and may still be running",
    );
    s.acknowledge("ana").unwrap();
    assert_eq!((s.running().len(), s.claims.len()), (1, 1));
}
