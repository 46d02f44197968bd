//! Each due time is run, skipped on purpose, or missed.

use loopbot_engine::Fired;
use loopbot_engine::LoopEvent;
use loopbot_engine::LoopReceipt;
use loopbot_model::*;

use super::props::*;
use super::stage::Stage;

/// Runs, missed times and skipped times.
fn account(s: &Stage) -> (usize, u64, u64) {
    (s.runs.len(), s.shared().state.missed_in_all, s.shared().state.skipped)
}

fn due(s: &Stage) -> String {
    let Trigger::Schedule { due } = s.run().trigger else { panic!("{:?}", s.run().trigger) };
    due.format("%d %H:%M").to_string()
}

#[test]
fn a_due_time_makes_one_run_however_often_it_is_looked_at() {
    let mut s = Stage::watching(BACKUP);
    assert_eq!(account(s.wait("59m")), (0, 0, 0));
    assert_eq!(due(s.wait("1m").pass("dump")), "02 04:00");
    assert_eq!(s.tell(LoopEvent::Due { active: Vec::new() }), Ok(LoopReceipt::Fired(Fired::default())));
    assert_eq!(account(s.install(BACKUP).crash("1s").wait("58m").hears(&[])), (1, 0, 0));
}

#[test]
fn a_clock_that_is_set_back_does_not_repeat_a_time() {
    let mut s = Stage::watching(BACKUP);
    s.next_run().pass("dump").now -= std::time::Duration::from_secs(600);
    assert_eq!(account(s.wait("30m")), (1, 0, 0));
}

#[test]
fn one_time_that_is_late_but_within_grace_runs_and_wakes_nobody() {
    let mut s = Stage::watching(BACKUP);
    s.crash("1h 40m").hears(&[]);
    assert_eq!((due(&s), account(&s)), ("02 04:00".into(), (1, 0, 0)));
}

#[test]
fn after_downtime_it_catches_up_once_and_the_rest_are_missed() {
    let mut s = Stage::watching(BACKUP);
    s.crash("5h 10m").pass("dump").hears(&[]);
    assert_eq!((due(&s), account(&s)), ("02 08:00".into(), (1, 4, 0)));
}

#[test]
fn past_its_grace_it_does_not_catch_up() {
    let mut s = Stage::watching(&format!("grace: 10m{BACKUP}"));
    assert_eq!(account(s.crash("1h 11m").hears(&["missed its schedule"])), (0, 1, 0));
    assert_says(s.last_post(), "It missed 1 run in the last 11 min, and is too late to catch up.");
    assert_eq!(due(s.next_run().hears(&["backup has recovered"])), "02 05:00");
}

#[test]
fn a_time_skipped_for_overlap_is_not_missed() {
    let mut s = Stage::watching(&format!("budget: {{ wall_clock: 5h }}{BACKUP}"));
    assert_eq!(account(s.next_run().wait("2h").hears(&[])), (1, 0, 2));
    assert_eq!(due(s.pass("dump").next_run()), "02 07:00");
}

#[test]
fn with_overlap_allowed_every_time_starts_a_run() {
    let mut s = Stage::watching(&format!("overlap: allow\nbudget: {{ wall_clock: 5h }}{BACKUP}"));
    assert_eq!(account(s.wait("3h")), (3, 0, 0));
}

#[test]
fn times_that_pass_in_a_pause_are_not_missed_even_if_the_bot_was_down() {
    let mut s = Stage::watching(BACKUP);
    s.pause("cy").wait("2h").crash("3h").jump("2h 5m").resume("ana").wait("1m").hears(&["paused", "resumed"]);
    assert_eq!(account(&s), (0, 0, 7));
    assert_eq!(due(s.next_run()), "02 11:00");
}

#[test]
fn a_daily_loop_runs_once_a_day_through_both_clock_changes() {
    let mut s = Stage::watching(&format!("timezone: Europe/Berlin{}", BACKUP.replace("0 * * * *", "30 2 * * *")));
    let local = |s: &Stage| s.now.with_timezone(&s.config.timezone_of(s.manifest()));
    let times: Vec<_> = (0..245).map(|_| local(s.next_run().pass("dump"))).collect();
    assert!(times.windows(2).all(|pair| pair[0].date_naive().succ_opt() == Some(pair[1].date_naive())));
    let times = times.iter().map(|at| at.format("%b %d %H:%M").to_string());
    assert_eq!(times.filter(|at| !at.ends_with("02:30")).collect::<Vec<_>>(), ["Mar 29 03:00"]);
    assert_eq!((local(&s).format("%b %d").to_string(), account(s.hears(&[]))), ("Nov 02".into(), (245, 0, 0)));
}

#[test]
fn a_changed_schedule_or_zone_counts_from_now() {
    let daily = BACKUP.replace("0 * * * *", "0 9 * * *");
    let mut s = Stage::watching(BACKUP);
    assert_eq!(due(s.wait("30m").install(&daily).next_run().pass("dump")), "02 09:00");
    s.config.timezone = "Asia/Tokyo".parse().unwrap();
    assert_eq!(due(s.install(&daily).next_run().pass("dump")), "03 00:00");
    assert_eq!(account(s.hears(&[])), (2, 0, 0));
}

#[test]
fn an_edit_during_downtime_does_not_hide_what_was_missed() {
    let mut s = Stage::watching(BACKUP);
    assert_eq!(account(s.jump("3h 10m").install(&BACKUP.replace("0 * * * *", "30 * * * *"))), (0, 3, 0));
}
