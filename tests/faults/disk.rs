//! `data_dir` on a small tmpfs, which fills up under the running binary.

use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::process::Command;
use std::time::Duration;

use loopbot_model::Audit;
use sqlx::sqlite::SqliteConnectOptions;
use sqlx::{Connection, SqliteConnection};
use tokio::time::{sleep, timeout};

use super::site::{Site, mark, slow_command};
use crate::fakes::until;

const IS_INSIDE: &str = "LOOPBOT_TEST_HAS_OWN_MOUNTS";
/// Long enough for each of the bot's retries to come round twice.
const WHILE_FULL: Duration = Duration::from_secs(5);

/// A test cannot leave its mount namespace, so it runs again in a new one.
fn run_again_with_own_mounts() {
    let scratch = tempfile::tempdir().expect("a scratch folder");
    let mut test = Command::new("unshare");
    test.args(["--map-root-user", "--mount"]).arg(std::env::current_exe().expect("the test binary"));
    test.args(["--ignored", "--exact", std::thread::current().name().expect("a test's thread has its name")]);
    let output = test.env(IS_INSIDE, "1").env("TMPDIR", scratch.path()).output().expect("util-linux's unshare");
    let said = String::from_utf8_lossy(&output.stdout) + String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success() && said.contains("1 passed"), "{said}");
}

async fn fill_the_disk(site: &Site) {
    // SQLite could otherwise go on for a while in space that its log already has.
    let file = SqliteConnectOptions::new().filename(site.desk.path("data/loopbot.db"));
    let mut db = SqliteConnection::connect_with(&file).await.expect("a database");
    let is_busy: bool = sqlx::query_scalar("PRAGMA wal_checkpoint(TRUNCATE)").fetch_one(&mut db).await.expect("a log");
    assert!(!is_busy);
    let mut filler = File::create(site.desk.path("data/filler")).expect("a new file");
    let full = std::iter::repeat_with(|| filler.write_all(&[0; 4096])).find_map(Result::err);
    assert_eq!(full.map(|error| error.kind()), Some(ErrorKind::StorageFull));
}

#[tokio::test]
#[ignore = "needs a mount namespace"]
async fn on_a_full_disk_nothing_is_acknowledged_or_started_and_with_room_all_goes_on() {
    if std::env::var_os(IS_INSIDE).is_none() {
        return run_again_with_own_mounts();
    }
    let site = Site::new().await;
    fs::create_dir(site.desk.path("data")).expect("a new folder");
    let mount = Command::new("mount")
        .args(["-t", "tmpfs", "-o", "size=16m,mode=700", "small"])
        .arg(site.desk.path("data"))
        .status();
    assert!(mount.expect("util-linux's mount").success());
    site.add_plan("slow", &[&slow_command(), &mark("second")]);
    for name in ["one", "two", "late"] {
        site.add_plan(name, &[&mark(name)]);
    }
    let bot = site.serve().await;
    for name in ["slow", "one", "two"] {
        site.start(name).await;
    }
    let in_slack = site.slack.card("one").await;
    let in_telegram = site.telegram.card("two").await;
    site.slack.approve(&site.slack.card("slow").await).await;
    site.marked("began").await;
    site.slack.card("two").await;
    // One card is still in the outbox when the disk fills.
    site.slack.fake.set_down(true);
    site.start("late").await;
    site.telegram.card("late").await;

    fill_the_disk(&site).await;
    site.desk.write("go", "");
    site.slack.fake.set_down(false);
    site.slack.card("late").await;
    let acknowledged = async {
        tokio::select! {
            () = site.slack.approve(&in_slack) => "Slack",
            () = site.telegram.approve(&in_telegram) => "Telegram",
        }
    };
    assert_eq!(timeout(WHILE_FULL, acknowledged).await.ok(), None, "a press was acknowledged with nowhere to store it");
    for words in
        ["not acknowledging a Slack input", "a Telegram update was not stored", "cannot record how", "disk is full"]
    {
        bot.says(words).await;
    }
    assert_eq!(site.ledger(), ["began", "ended"], "a command started with nowhere to record it");
    assert_eq!(site.slack.saying("echo late").len(), 1, "a card was posted again, as its post could not be recorded");

    // Telegram delivers its press again. Slack has shown an error, so a person must.
    fs::remove_file(site.desk.path("data/filler")).expect("the filler");
    tokio::join!(site.marked("second"), site.marked("two"));
    sleep(Duration::from_millis(500)).await;
    assert!(!site.ledger().contains(&"one".into()), "a press that was not stored has counted");
    site.slack.approve(&in_slack).await;
    site.slack.approve(&site.slack.card("late").await).await;
    let is_verified = |run: &serde_json::Value| run["reason"] == "plan_verified";
    until("every run to end well", || site.desk.json("runs").as_array()?.iter().all(is_verified).then_some(())).await;

    let mut ledger = site.ledger();
    ledger.sort();
    assert_eq!(ledger, ["began", "ended", "late", "one", "second", "two"]);
    let audit = site.store().await.read().await.expect("a readable store").audit_log().await.expect("an audit log");
    assert_eq!(audit.iter().filter(|row| matches!(row, Audit::Decision { .. })).count(), 4);
    // Five commands and four checks.
    assert_eq!(audit.iter().filter(|row| matches!(row, Audit::CommandStarted { .. })).count(), 9);
}
