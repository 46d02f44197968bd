//! Backups, and the stores that the binary refuses.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use serde_json::json;

use super::desk::Desk;
use crate::fakes::until;

impl Desk {
    pub async fn sql(&self, sql: &str) {
        sqlx::any::install_default_drivers();
        let url = format!("sqlite://{}", self.path("data/loopbot.db").display()).replace(' ', "%20");
        let db = sqlx::AnyPool::connect(&url).await.expect("the database");
        sqlx::raw_sql(sqlx::AssertSqlSafe(sql.to_owned())).execute(&db).await.expect(sql);
        db.close().await;
    }
}

fn names_in(desk: &Desk, folder: &str) -> Vec<String> {
    let entries = fs::read_dir(desk.path(folder)).expect("a folder").flatten();
    entries.map(|entry| entry.file_name().to_string_lossy().into_owned()).collect()
}

#[tokio::test]
async fn a_backup_of_a_serving_store_restores_elsewhere_and_its_gate_finishes_the_run() {
    let desk = Desk::new();
    let elsewhere = Desk::new();
    desk.add_plan("trim", "low", &["echo trimmed >> ~/ledger"]);
    let service = desk.start("serve");
    service.says("serving").await;
    desk.run("run trim --detach").exits(0);
    let old = until("a gate", || desk.open_gate()).await;
    fs::create_dir(desk.path("copies")).unwrap();
    let copy = "copies/a?b#c%20é.db";
    desk.run(&format!("backup {copy}")).exits(0).with("Wrote and checked").with("are not in it");
    assert_eq!(fs::metadata(desk.path(copy)).unwrap().permissions().mode() & 0o777, 0o600);
    assert_eq!(names_in(&desk, "copies").len(), 1);
    assert_eq!(desk.open_gate(), Some(old.clone()), "the store itself is as it was");

    fs::create_dir(elsewhere.path("data")).unwrap();
    fs::copy(desk.path(copy), elsewhere.path("data/loopbot.db")).unwrap();
    elsewhere.run("audit --verify").exits(0);
    let new = elsewhere.open_gate().unwrap();
    elsewhere.run(&format!("approve {old}")).exits(1).with("may already have run").with(&new);
    elsewhere.run(&format!("approve {new}")).exits(0).with("This may already have run.");
    assert_eq!((elsewhere.ending(), elsewhere.read("ledger")), ("completed steps_passed".into(), "trimmed\n".into()));
    elsewhere.run("audit --verify").exits(0);
}

#[test]
fn a_run_that_was_handed_over_in_the_backup_does_not_start_a_second_time() {
    let desk = Desk::new();
    desk.add_loop("mail", json!([{"id": "send", "run": "echo sent >> ~/ledger"}]));
    desk.run("run mail --detach").exits(0);
    desk.run("backup copy.db").exits(0);
    fs::remove_dir_all(desk.path("data")).and_then(|()| fs::create_dir(desk.path("data"))).unwrap();
    fs::copy(desk.path("copy.db"), desk.path("data/loopbot.db")).unwrap();
    assert!(desk.ending().ends_with("outcome_unknown"), "{}", desk.ending());
    assert_eq!(desk.read("ledger"), "");
}

#[tokio::test]
async fn a_backup_overwrites_nothing_and_leaves_nothing_when_it_fails() {
    let desk = Desk::new();
    for verb in ["backup new.db", "audit", "audit --verify"] {
        desk.run(verb).exits(1).with("there is no store at");
    }
    assert!(!desk.path("data").exists() && !desk.path("new.db").exists());
    desk.answer("run hello", "approve\n").exits(0);
    desk.write("copies/old.db", "precious");
    desk.run("backup copies/old.db").exits(1).with("never overwrites");
    desk.run("backup data/loopbot.db").exits(1).with("never overwrites");
    desk.run("backup nowhere/new.db").exits(1).with("no backup was written");
    // Each decision now breaks a rule of its table, which only a check of the copy finds.
    desk.sql(
        "PRAGMA writable_schema = ON;
         UPDATE sqlite_master SET sql = replace(sql, 'note        TEXT', 'note TEXT NOT NULL') WHERE name = 'decisions'",
    )
    .await;
    desk.run("backup copies/new.db").exits(1).with("no backup was written").with("decisions.note");
    assert_eq!((names_in(&desk, "copies"), desk.read("copies/old.db")), (vec!["old.db".into()], "precious".into()));
}

#[tokio::test]
async fn a_store_from_a_newer_version_is_refused_by_every_verb_and_left_alone() {
    let desk = Desk::new();
    desk.run("list").exits(0);
    desk.sql(
        "INSERT INTO _sqlx_migrations (version, description, success, checksum, execution_time)
         VALUES (9999, 'from the future', TRUE, x'00', 0); PRAGMA wal_checkpoint(TRUNCATE)",
    )
    .await;
    let before = fs::read(desk.path("data/loopbot.db")).unwrap();
    for verb in ["serve", "run hello", "pending", "export", "audit", "audit --verify", "backup copy.db"] {
        desk.run(verb).exits(1).with("written by a newer loopbot; upgrade this one");
    }
    assert!(fs::read(desk.path("data/loopbot.db")).unwrap() == before);
}

#[tokio::test]
async fn a_second_service_is_refused_by_whatever_path_it_reaches_the_store() {
    let desk = Desk::new();
    let other = Desk::new();
    let first = desk.start("serve");
    first.says("serving").await;
    std::os::unix::fs::symlink(desk.path("data"), other.path("data")).unwrap();
    other.run("serve").exits(1).with("another `loopbot serve` is already using").with("its own `data_dir`");
    assert_eq!(desk.json("status")["serving"], true);
    // Killed, it leaves no lock to clear.
    drop(first);
    other.start("serve").says("serving").await;
}

#[test]
fn retention_that_is_too_short_or_no_time_is_a_mistake() {
    let desk = Desk::new();
    desk.configure("[retention]\nruns = 'always'\nhistory = '7d'\nlogs = '1d'");
    let said = desk.run("check").exits(1).with("`always` is not a duration").with("\"forever\"");
    said.with("`history` must be at least 31 d").with("unknown key `logs`");
}

#[tokio::test]
async fn a_store_is_not_migrated_under_an_older_service() {
    let desk = Desk::new();
    let older = desk.start("serve");
    older.says("serving").await;
    desk.sql("DELETE FROM _sqlx_migrations").await;
    for verb in ["serve", "status"] {
        desk.run(verb).exits(1).with("an older `loopbot serve` is using").with("Restart it");
    }
}
