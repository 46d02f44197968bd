//! The wall clock jumps under the running binary, by libfaketime. The monotonic clock does not, as in life.

use std::time::{Duration, SystemTime};

use serde_json::json;
use tokio::time::sleep;

use super::site::{Site, mark, slow_command};
use crate::fakes::until;

/// A few heartbeats.
const A_WHILE: Duration = Duration::from_secs(4);

/// Some whole hour long ago. Files then look newer than the clock, which must do no harm either.
const MIDNIGHT: i64 = 1_748_822_400;

async fn site_with_a_clock() -> Site {
    let mut site = Site::new().await;
    let folders = std::fs::read_dir("/usr/lib").expect("/usr/lib").flatten();
    let library = folders.map(|folder| folder.path().join("faketime/libfaketimeMT.so.1")).find(|file| file.exists());
    site.desk.env.extend([
        ("LD_PRELOAD", library.expect("Debian's package libfaketime").display().to_string()),
        ("FAKETIME_TIMESTAMP_FILE", site.desk.path("clock").display().to_string()),
        ("FAKETIME_NO_CACHE", "1".into()),
        ("FAKETIME_DONT_FAKE_MONOTONIC", "1".into()),
        ("NO_FAKE_STAT", "1".into()),
    ]);
    set_the_clock(&site, 10, 10);
    site
}

fn set_the_clock(site: &Site, hour: i64, minute: i64) {
    let real = SystemTime::UNIX_EPOCH.elapsed().expect("a clock after 1970").as_secs().cast_signed();
    site.desk.write("next-clock", &format!("{:+}\n", MIDNIGHT + hour * 3600 + minute * 60 - real));
    std::fs::rename(site.desk.path("next-clock"), site.desk.path("clock")).expect("a writable folder");
}

fn add_an_hourly_loop(site: &Site) {
    let steps = json!([{"id": "work", "run": mark("tick")}]);
    site.add_loop("hourly", json!({"schedule": "0 * * * *", "intake": "none", "steps": steps}));
}

async fn ticks(site: &Site, times: usize) {
    let so_far = || site.ledger().iter().filter(|line| *line == "tick").count();
    until("a scheduled run", || (so_far() >= times).then_some(())).await;
    sleep(A_WHILE).await;
    assert_eq!(so_far(), times);
}

#[tokio::test]
#[ignore = "needs libfaketime"]
async fn a_jump_forward_approves_nothing_cuts_no_command_and_catches_up_once() {
    let site = site_with_a_clock().await;
    add_an_hourly_loop(&site);
    site.add_plan("waits", &[&mark("unapproved")]);
    site.add_plan("slow", &[&slow_command(), &mark("second")]);
    let _bot = site.serve().await;
    site.start("waits").await;
    site.start("slow").await;
    let card = site.telegram.card("waits").await;
    site.slack.approve(&site.slack.card("slow").await).await;
    site.marked("began").await;

    set_the_clock(&site, 15, 10);
    site.telegram.approve(&card).await;
    site.telegram.sees("It expired before it was decided").await;
    ticks(&site, 1).await;
    site.desk.write("go", "");
    // The jump counts as time worked, so the plan goes no further, and says so.
    site.slack.sees("the wall-clock budget ran out, after 1 of 2 commands").await;

    // What has expired stays so.
    set_the_clock(&site, 10, 20);
    site.telegram.approve(&card).await;
    sleep(A_WHILE).await;
    assert_eq!(site.ledger(), ["began", "tick", "ended"]);
}

#[tokio::test]
#[ignore = "needs libfaketime"]
async fn a_jump_back_repeats_no_hour_and_silences_nothing() {
    let site = site_with_a_clock().await;
    add_an_hourly_loop(&site);
    site.add_plan("fix", &[&mark("fixed")]);
    let _bot = site.serve().await;
    set_the_clock(&site, 11, 5);
    ticks(&site, 1).await;
    set_the_clock(&site, 10, 55);
    sleep(A_WHILE).await;
    set_the_clock(&site, 11, 6);
    ticks(&site, 1).await;

    site.start("fix").await;
    let card = site.telegram.card("fix").await;
    site.slack.sees("fix #1 · waiting for a decision").await;
    sleep(A_WHILE).await;
    set_the_clock(&site, 5, 10);
    site.telegram.approve(&card).await;
    site.marked("fixed").await;
    site.telegram.sees("Done, and its check passed").await;
    until("the status to follow", || site.slack.saying("fix #1 · waiting").is_empty().then_some(())).await;

    // This far back, the clock has been corrected, and schedules go on from its new time.
    sleep(A_WHILE).await;
    set_the_clock(&site, 6, 1);
    ticks(&site, 2).await;
}
