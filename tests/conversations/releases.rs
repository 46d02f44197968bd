//! Every release's store must open, and its cards must work. Each folder of `tests/releases` holds one of them.
//!
//! `WRITE_RELEASE=NAME cargo test writes_a_release` writes a folder from today's code.

use std::fs;
use std::path::{Path, PathBuf};

use loopbot_model::{Sha256, Timestamp};
use loopbot_service::Clock;
use serde::{Deserialize, Serialize};
use serde_json::json;
use sqlx::{AssertSqlSafe, query_as, query_scalar, raw_sql};

use super::team::*;
use crate::fakes::SavedChat;

/// `cards.json`.
#[derive(Serialize, Deserialize)]
struct Cards {
    at: Timestamp,
    slack: SavedChat,
    telegram: SavedChat,
    waiting: Vec<Waiting>,
}

/// A run that one approval from Ana finishes.
#[derive(Serialize, Deserialize)]
struct Waiting {
    gate: String,
    /// What the file `ledger` in its folder must then hold.
    ledger: String,
}

fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

fn entries(folder: &Path) -> Vec<(String, PathBuf)> {
    let paths = folder.read_dir().expect("a folder").map(|entry| entry.expect("an entry"));
    let mut all: Vec<_> = paths.map(|entry| (entry.file_name().to_string_lossy().into_owned(), entry.path())).collect();
    all.sort();
    all
}

fn releases() -> Vec<(String, PathBuf)> {
    let all = entries(&root().join("tests/releases"));
    assert!(!all.is_empty(), "there is no release to test");
    all
}

fn read(file: PathBuf) -> String {
    fs::read_to_string(&file).unwrap_or_else(|error| panic!("{}: {error}", file.display()))
}

/// As `sha256sum migrations/*` prints them.
fn migration_sums() -> Vec<String> {
    let sum = |(name, path)| format!("{}  migrations/{name}", Sha256::of(read(path)));
    entries(&root().join("migrations")).into_iter().map(sum).collect()
}

/// They name no path, so that they run wherever the store is opened.
fn loops() -> [(&'static str, String); 4] {
    let plan = |word: &str, finding: Option<&str>| {
        let title = format!("Mark it {word}");
        let commands = [format!("echo {word} >>ledger")];
        let plan = json!({"title": title, "host": "web1", "risk": "low", "finding": finding, "commands": commands, "verify": "test -s ledger"});
        json!({"id": "plan", "output": "plan", "run": format!("echo '{plan}'")})
    };
    let found = json!({"findings": [{"key": "log", "severity": "high", "title": "The log is too long"}]});
    let look = format!(r#"if [ -e ledger ]; then echo '{{"findings": []}}'; else echo '{found}'; fi"#);
    let apply = json!({"id": "execute", "apply": "review"});
    let inspect = |id| json!({"id": id, "output": "findings", "run": look});
    let round =
        json!([plan("trimmed", Some("log")), {"id": "review", "gate": {"plan": "plan"}}, apply, inspect("again")]);
    let all = [
        (
            "trim",
            json!([inspect("look"), {"id": "fix", "repeat": {"until": "findings.open | length == 0", "steps": round}}]),
        ),
        ("rotate", json!([plan("rotated", None), {"id": "review", "gate": {"plan": "plan", "quorum": 2}}, apply])),
        (
            "publish",
            json!([
                {"id": "draft", "run": "echo published", "artifact": "notes.txt"},
                {"id": "review", "gate": {"prompt": "Publish these notes?", "artifacts": ["notes.txt"]}},
                {"id": "send", "run": "cat notes.txt >>ledger"},
            ]),
        ),
        ("dump", json!([{"id": "dump", "run": "echo 'no space left' >&2; exit 3"}])),
    ];
    all.map(|(name, steps)| (name, manifest(name, &format!("  {steps}")) + "schedule: \"0 3 1 1 *\"\nintake: none\n"))
}

async fn dump(file: &Path) -> String {
    let db = database(file).await;
    let mut sql = String::from("PRAGMA foreign_keys = OFF;\nBEGIN;\n");
    let schema = query_as("SELECT type, name, sql FROM sqlite_master WHERE sql IS NOT NULL ORDER BY rowid");
    let schema: Vec<(String, String, String)> = schema.fetch_all(&db).await.expect("a schema");
    for (kind, name, create) in schema {
        sql += &format!("{create};\n");
        if kind == "table" {
            let columns = query_scalar("SELECT 'quote(' || name || ')' FROM pragma_table_info($1)").bind(&name);
            let columns: Vec<String> = columns.fetch_all(&db).await.expect("columns");
            let rows = query_scalar(AssertSqlSafe(format!("SELECT {} FROM {name}", columns.join(" || ',' || "))));
            let rows: Vec<String> = rows.fetch_all(&db).await.expect("rows");
            sql.extend(rows.iter().map(|row| format!("INSERT INTO {name} VALUES({row});\n")));
        }
    }
    db.close().await;
    sql + "COMMIT;\n"
}

/// A store with a finished run, a refusal, an escalation and three gates, one of which has half of its quorum.
async fn write_release(folder: &Path) {
    assert!(!folder.exists(), "{} is there already; a release is written once", folder.display());
    let mut team = Team::new().await;
    loops().iter().for_each(|(_, manifest)| team.add_loop(manifest));
    team.serve().await;
    team.slack.ask(CY, "run trim").await;
    team.slack.press(ZED, &team.slack.card().await, "Approve").await;
    team.telegram.press(BO, &team.telegram.card().await, "Approve").await;
    team.at_rest().await;
    team.telegram.ask(CY, "run dump").await;
    team.at_rest().await;
    let mut waiting = Vec::new();
    for (name, word) in [("trim", "trimmed"), ("publish", "published"), ("rotate", "rotated")] {
        team.slack.ask(CY, &format!("run {name}")).await;
        waiting.push(Waiting { gate: team.open_gate().await, ledger: format!("{word}\n") });
    }
    team.slack.press(BO, &team.slack.card_saying("rotated").await, "Approve").await;
    team.at_rest().await;
    team.stop().await;

    let cards =
        Cards { at: team.clock.now(), slack: team.slack.fake.save(), telegram: team.telegram.fake.save(), waiting };
    let files = [
        ("store.sql".to_owned(), dump(&team.path("data/loopbot.db")).await),
        ("cards.json".to_owned(), serde_json::to_string_pretty(&cards).expect("JSON") + "\n"),
        ("migrations.sha256".to_owned(), migration_sums().join("\n") + "\n"),
    ];
    fs::create_dir_all(folder.join("manifests")).expect("a new folder");
    for (name, text) in files.into_iter().chain(loops().map(|(name, text)| (format!("manifests/{name}.yaml"), text))) {
        fs::write(folder.join(name), text).expect("a new file");
    }
    team.finish().await;
}

/// The gates are approved in Slack and Telegram by turns.
async fn upgrade_from(folder: &Path) {
    let mut team = Team::new().await;
    let old = database(&team.path("old.db")).await;
    raw_sql(AssertSqlSafe(read(folder.join("store.sql")))).execute(&old).await.expect("a dump");
    old.close().await;
    team.restore("old.db").await;
    entries(&folder.join("manifests")).into_iter().for_each(|(_, file)| team.add_loop(&read(file)));
    let cards: Cards = serde_json::from_str(&read(folder.join("cards.json"))).expect("cards");
    team.slack.fake.load(cards.slack);
    team.telegram.fake.load(cards.telegram);
    team.clock.advance_to(cards.at + 5 * MINUTE);
    team.serve().await;

    assert!(cards.waiting.len() >= 2, "each chat needs a gate");
    let mut rooms = team.rooms();
    for Waiting { gate, ledger } in cards.waiting {
        let ([here, there], its_id) = (&rooms, format!("gate {gate}"));
        let card = here.card_saying(&its_id).await;
        let copy = there.card_saying(&its_id).await;
        says(&here.press(ANA, &card, "Approve").await, &["Approved"]);
        says(&there.press(ANA, &copy, "Approve").await, &["is closed"]);
        assert!(there.edited(&copy, "Approved by ana").await.buttons.is_empty());
        team.at_rest().await;
        let id = team.read().await.run_of_gate(&gate.into()).await.expect("gates").expect("its run");
        let run = team.read().await.run(id).await.expect("a run").run;
        assert!(run.state().is_success(), "{} is {}: {:?}", run.name(), run.state(), run.ending);
        assert_eq!(read(team.path(&format!("data/runs/{id}/work/ledger"))), ledger);
        rooms.reverse();
    }
    says(&team.slack.press(BO, &team.slack.alert("a step failed").await, "Acknowledge").await, &["Acknowledged."]);
    says(&team.slack.ask(CY, "show trim#1").await, &["bo"]);
    says(&team.slack.ask(CY, "digest").await, &["Audit log"]);
    team.read().await.verify_audit(None).await.expect("a log").expect("one chain, across the upgrade");
    team.finish().await;
}

#[tokio::test]
async fn the_store_of_each_release_opens_and_its_cards_finish_their_runs() {
    for (name, folder) in releases() {
        println!("release {name}");
        upgrade_from(&folder).await;
    }
}

#[test]
fn no_migration_of_a_release_has_been_edited() {
    for (name, folder) in releases() {
        for sum in read(folder.join("migrations.sha256")).lines() {
            let (_, file) = sum.split_once("  ").expect("a sum and a file");
            let is_as_it_was = migration_sums().iter().any(|today| today == sum);
            assert!(is_as_it_was, "{file} has changed since release {name}. Put it back, and add a new migration.");
        }
    }
}

#[tokio::test]
async fn todays_code_writes_a_release_that_it_can_take_up() {
    let scratch = tempfile::tempdir().unwrap();
    let named = std::env::var_os("WRITE_RELEASE").map(|name| root().join("tests/releases").join(name));
    let folder = named.unwrap_or(scratch.path().join("today"));
    write_release(&folder).await;
    upgrade_from(&folder).await;
}
