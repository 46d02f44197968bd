//! The store on its own: it keeps what it is given, whole or not at all. These run on both databases.

use std::path::PathBuf;
use std::time::Duration;

use loopbot_model::message::Message;
use loopbot_model::{Audit, Platform, Reason, Timestamp, time};
use loopbot_store::{Content, Error, OutboxMessage, OutboxRow, Priority, Recipient, Store};
use tempfile::TempDir;

use super::team::{ANA, Team, fix};
use crate::scale::servers;

const NOW: Timestamp = Timestamp::UNIX_EPOCH;

/// Where a store is, or will be.
struct Place {
    server: Option<String>,
    file: PathBuf,
    _folder: TempDir,
}

impl Place {
    async fn named(name: &str) -> Self {
        let folder = tempfile::tempdir().expect("a temporary folder");
        Self { server: servers::chosen().await, file: folder.path().join(name), _folder: folder }
    }

    async fn open(&self) -> Result<Store, Error> {
        servers::open(self.server.as_deref(), &self.file).await
    }
}

async fn new_store() -> (Store, Place) {
    // Each of these characters means something in a URL.
    let place = Place::named("a b?c#d%20é.db").await;
    (place.open().await.expect("a new store"), place)
}

fn letter(key: &str, words: &str, priority: Priority) -> OutboxMessage {
    let to = Recipient::Channel("ops".into());
    let content = Content::Message(Message::saying(words));
    OutboxMessage { key: key.into(), to, content, priority, under: None, run: None, edit_only: false, changes: None }
}

async fn next(tx: &mut loopbot_store::Tx, now: Timestamp) -> Option<OutboxRow> {
    tx.next_outbox_rows(Platform::Slack, now).await.expect("an outbox").0.pop()
}

#[tokio::test]
async fn a_file_shows_that_someone_else_has_written_and_a_server_does_not() {
    let (store, place) = new_store().await;
    if store.is_shared() {
        return assert_eq!(store.last_write(), None);
    }
    let other = place.open().await.unwrap();
    let wal = std::fs::File::open(format!("{}-wal", place.file.display())).unwrap();
    wal.set_modified(NOW.into()).unwrap();
    other.due_work().await.unwrap();
    assert_eq!(store.last_write(), Some(NOW.into()), "reading is not writing");

    let mut tx = other.write().await.unwrap();
    assert!(tx.is_new_input("press", NOW).await.unwrap());
    tx.commit().await.unwrap();
    assert!(store.last_write() > Some(NOW.into()));
}

#[tokio::test]
async fn work_that_is_not_committed_leaves_nothing() {
    let (store, _place) = new_store().await;
    let mut tx = store.write().await.unwrap();
    assert!(tx.is_new_input("press", NOW).await.unwrap());
    tx.audit(None, &Audit::RunEnded { reason: Reason::Stopped }, NOW).await.unwrap();
    tx.send(Platform::Slack, &letter("card", "Go on?", Priority::Card)).await.unwrap();
    assert_eq!(store.read().await.unwrap().audit_log().await.unwrap(), [], "a reader neither waits for it nor sees it");
    drop(tx);

    let mut tx = store.write().await.unwrap();
    assert!(tx.is_new_input("press", NOW).await.unwrap());
    assert!(tx.audit_log().await.unwrap().is_empty() && next(&mut tx, NOW).await.is_none());
}

#[tokio::test]
async fn audit_rows_and_input_keys_are_there_after_reopening() {
    let (store, place) = new_store().await;
    let rows = [Reason::Stopped, Reason::GoalMet, Reason::Stopped].map(|reason| Audit::RunEnded { reason });
    let mut tx = store.write().await.unwrap();
    for (row, seconds) in rows.iter().zip([9, 5, 5]) {
        tx.audit(None, row, time::after(NOW, Duration::from_secs(seconds))).await.unwrap();
    }
    assert!(tx.is_new_input("press", NOW).await.unwrap());
    tx.commit().await.unwrap();
    store.close().await;

    assert!(place.server.is_some() || place.file.exists());
    let mut tx = place.open().await.unwrap().write().await.unwrap();
    assert_eq!(tx.audit_log().await.unwrap(), rows, "in the order written, whatever the clock did");
    assert!(!tx.is_new_input("press", NOW).await.unwrap());
}

#[tokio::test]
async fn a_database_from_a_newer_release_is_refused() {
    let place = Place::named("newer.db").await;
    place.open().await.unwrap().close().await;
    let url = place.server.clone().unwrap_or(format!("sqlite://{}", place.file.display()));
    let db = sqlx::AnyPool::connect(&url).await.unwrap();
    let migrate = "INSERT INTO _sqlx_migrations (version, description, success, checksum, execution_time)
                   VALUES (9999, 'from the future', TRUE, '', 0)";
    sqlx::raw_sql(migrate).execute(&db).await.unwrap();
    db.close().await;

    assert!(matches!(place.open().await, Err(Error::Newer)));
}

#[tokio::test]
async fn several_may_open_a_new_database_at_once() {
    for _ in 0..10 {
        let place = Place::named("loopbot.db").await;
        let firsts = (0..4).map(async |_| {
            let mut tx = place.open().await.unwrap().write().await.unwrap();
            let is_first = tx.is_new_input("press", NOW).await.unwrap();
            tx.commit().await.unwrap();
            usize::from(is_first)
        });
        assert_eq!(futures::future::join_all(firsts).await.into_iter().sum::<usize>(), 1);
    }
}

#[tokio::test]
async fn a_letter_that_changes_while_it_is_being_sent_is_sent_again() {
    let (store, _place) = new_store().await;
    let mut tx = store.write().await.unwrap();
    let running = letter("status", "running", Priority::Routine);
    let done = letter("status", "done", Priority::Routine);
    tx.send(Platform::Slack, &running).await.unwrap();
    let on_its_way = next(&mut tx, NOW).await.unwrap();
    tx.send(Platform::Slack, &done).await.unwrap();
    tx.save_outbox_row(&on_its_way, true).await.unwrap();

    let again = next(&mut tx, NOW).await.unwrap();
    assert_eq!(again.outgoing, done);
    tx.save_outbox_row(&again, true).await.unwrap();
    tx.send(Platform::Slack, &done).await.unwrap();
    assert!(next(&mut tx, NOW).await.is_none(), "the same words need no edit");
}

#[tokio::test]
async fn a_letter_that_is_put_off_does_not_wait_for_a_clock_that_has_gone_back() {
    let ((store, _place), at) = (new_store().await, |seconds| time::after(NOW, Duration::from_secs(seconds)));
    let mut tx = store.write().await.unwrap();
    tx.send(Platform::Slack, &letter("status", "running", Priority::Routine)).await.unwrap();
    let mail = next(&mut tx, at(7200)).await.unwrap();
    tx.save_outbox_row(&OutboxRow { not_before: at(7260), ..mail }, false).await.unwrap();

    assert!(next(&mut tx, at(7200)).await.is_none());
    assert!(next(&mut tx, at(3600)).await.is_some());
}

#[tokio::test]
async fn two_decisions_from_the_same_state_of_a_run_cannot_both_be_stored() {
    let mut team = Team::with(&fix()).await;
    team.slack.ask(ANA, "run fix").await;
    team.open_gate().await;
    team.stop().await;

    let mut tx = team.store().write().await.unwrap();
    let stored = tx.run(team.run().await.unwrap().id).await.unwrap();
    let event = (&loopbot_model::Event::Wake, NOW);
    tx.save_run(&mut stored.clone(), stored.run.clone(), event, None, None).await.unwrap();
    let second =
        async move { tx.save_run(&mut stored.clone(), stored.run, event, None, None).await.and(tx.commit().await) };
    assert!(matches!(second.await, Err(Error::Database(_))));
    team.finish().await;
}

#[tokio::test]
async fn names_sort_by_their_bytes_and_any_text_can_be_looked_up() {
    let (store, _place) = new_store().await;
    let mut tx = store.write().await.unwrap();
    let names = ["a-z", "a0", "a_b", "ab"];
    for name in names.iter().rev() {
        tx.save_loop_state(&(*name).into(), &Default::default()).await.unwrap();
    }
    assert_eq!(tx.loop_names().await.unwrap(), names.map(Into::into));
    assert_eq!(tx.gates_starting_with("k3\0").await.unwrap(), []);
    assert!(tx.is_new_input("a\0b", NOW).await.unwrap() && !tx.is_new_input("a\0b", NOW).await.unwrap());
}
