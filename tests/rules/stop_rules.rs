//! Rules across runs, which pause the loop and say so.

use super::props::*;
use super::stage::Stage;

#[test]
fn a_number_of_runs_counts_triggered_ones_and_starts_afresh_on_resume() {
    let mut s = Stage::watching(&format!("stop: {{ runs: 2 }}{BACKUP}"));
    s.start(&format!("stop: {{ runs: 2 }}{BACKUP}")).pass("dump");
    for _ in 0..2 {
        s.next_run().pass("dump").hears(&[]);
        s.next_run().pass("dump").wait("5h").hears(&["backup is paused by its stop rule: it has made its 2 runs"]);
        assert_eq!(s.overview().things_that_need_a_person(), 1);
        s.resume("ana").so_far();
    }
    assert_eq!(s.runs.len(), 5);
}

#[test]
fn a_rule_that_is_added_later_does_not_count_the_past() {
    let mut s = Stage::watching(BACKUP);
    (0..3).for_each(|_| _ = s.next_run().pass("dump"));
    s.install(&format!("stop: {{ runs: 2, quiet_runs: 2 }}{BACKUP}")).next_run().pass("dump").hears(&[]);
}

#[test]
fn an_error_rate_needs_a_full_window_and_forgets_what_has_left_it() {
    let mut s = Stage::watching(&format!("stop: {{ error_rate: {{ percent: 50, over: 4 }} }}{BACKUP}"));
    s.next_run().fail("dump", "");
    (0..3).for_each(|_| _ = s.next_run().pass("dump"));
    s.next_run().fail("dump", "").next_run().pass("dump").next_run().stop("cy").next_run().fail("dump", "");
    assert_says(s.last_post(), "paused by its stop rule: 2 of its last 4 runs ended in trouble");
    assert_eq!(s.wait("5h").runs.len(), 8);
}

#[test]
fn quiet_runs_count_only_in_a_row() {
    let mut s = Stage::watching(&format!("stop: {{ quiet_runs: 2 }}{LOOK}"));
    s.next_finds(&[]).next_finds(&[disk()]).next_finds(&[]).next_finds(&[]).hears(&["New", "Resolved"]);
    s.next_finds(&[]).hears(&["2 runs in a row had nothing to do or say"]);
}
