//! A loop that has quietly stopped must not look like a healthy one.

use loopbot_engine::LoopEvent;
use loopbot_engine::Seen;
use loopbot_model::*;

use super::props::*;
use super::stage::Stage;

const SCHEDULE: &str = "schedule: '0 * * * *'";
const HOOK: &str = "webhook: { token_env: TOKEN }";

fn retire(s: &mut Stage, who: &str) -> Result<(), Refusal> {
    s.tell(LoopEvent::Retire { by: person(who) }).map(drop)
}

#[test]
fn a_vanished_loop_is_escalated_once_and_recovers_when_it_is_back() {
    let mut s = Stage::watching(BACKUP);
    s.see(Seen::Missing).wait("3h 10m").see(Seen::Missing).hears(&["backup · its manifest has vanished"]);
    assert_eq!((s.runs.len(), s.escalation().count), (0, 1));
    s.install(BACKUP).hears(&["backup has recovered"]).next_run().hears(&[]);
    assert_eq!((s.runs.len(), s.shared().state.missed_in_all), (1, 3));
}

#[test]
fn only_a_loop_that_runs_unasked_is_missed_when_it_goes() {
    Stage::watching(FIX).see(Seen::Missing).hears(&[]);
    let mut s = Stage::watching(&BACKUP.replace(SCHEDULE, HOOK));
    assert_says(s.see(Seen::Missing).last_post(), "its webhook starts no runs");
}

#[test]
fn a_lost_schedule_is_escalated_until_it_is_back() {
    let mut s = Stage::watching(BACKUP);
    let bare = BACKUP.replace(SCHEDULE, "");
    s.install(&bare).wait("2h").install(&bare).hears(&["backup · has lost its schedule"]);
    assert_eq!(s.runs.len(), 0);
    s.install(BACKUP).hears(&["recovered"]).next_run();
}

#[test]
fn after_a_broken_edit_the_last_good_version_goes_on() {
    let mut s = Stage::watching(BACKUP);
    s.see(Seen::Broken("line 4: no".into())).see(Seen::Broken("line 5: no".into())).hears(&["has a mistake"]);
    assert_eq!(s.escalation().trouble.detail, "line 5: no\nIts last good version goes on.");
    s.next_run().pass("dump").hears(&[]).install(BACKUP).hears(&["recovered"]);
}

#[test]
fn a_loop_that_comes_back_broken_has_not_recovered() {
    let mut s = Stage::watching(BACKUP);
    s.see(Seen::Missing).see(Seen::Broken("no".into())).wait("2h").hears(&["vanished", "has a mistake"]);
    assert_says(s.last_post(), "It cannot run.");
    assert_eq!(s.runs.len(), 0);
}

#[test]
fn a_webhook_that_cannot_work_is_escalated() {
    let hooked = BACKUP.replace(SCHEDULE, HOOK);
    let mut s = Stage::watching(&hooked);
    s.see(Seen::Good { hook_trouble: Some("TOKEN is not set.".into()) }).hears(&["cannot take events"]);
    s.install(&hooked).hears(&["recovered"]);
}

#[test]
fn only_an_admin_retires_a_vanished_loop_and_acknowledging_does_not() {
    let mut s = Stage::watching(LOOK);
    s.next_finds(&[disk()]).see(Seen::Missing).so_far().acknowledge("ana").unwrap();
    assert_eq!(retire(&mut s, "ana"), Err(Refusal::NotAnAdmin(vec!["cy".into()])));
    assert_eq!(s.overview().other_escalations().len(), 1);
    retire(&mut s, "cy").unwrap();
    s.see(Seen::Missing).wait("2d").hears(&["look is retired by cy"]);
    assert_eq!(s.overview().things_that_need_a_person(), 0);
}

#[test]
fn a_loop_that_is_retired_first_may_lose_its_manifest_or_schedule_in_peace() {
    let retired = |yaml: &str| {
        let mut s = Stage::watching(yaml);
        retire(&mut s, "cy").unwrap();
        assert_eq!(s.wait("2h").hears(&["retired"]).runs.len(), 0);
        s
    };
    retired(BACKUP).see(Seen::Missing).hears(&[]).install(BACKUP).next_run();
    retired(BACKUP).install(&BACKUP.replace(SCHEDULE, "")).hears(&[]);
    retired(&format!("{HOOK}{BACKUP}")).install(&BACKUP.replace(SCHEDULE, HOOK)).hears(&[]);
}

#[test]
fn only_an_admin_brings_a_retired_loop_back() {
    let mut s = Stage::watching(BACKUP);
    retire(&mut s, "cy").unwrap();
    assert!(matches!(s.try_resume("ana"), Err(Refusal::NotAnAdmin(_))));
    s.resume("cy").hears(&["retired", "resumed"]).next_run();
}
