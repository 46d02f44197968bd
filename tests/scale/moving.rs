//! From SQLite to PostgreSQL, and a backup of that.

use loopbot_model::Reason;
use serde_json::json;

use super::fleet::Fleet;
use super::servers;
use crate::conversations::team::gate_on;
use crate::faults::site::mark;

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_copied_store_keeps_its_waiting_gate_its_files_and_its_audit_chain() {
    let mut fleet = Fleet::on_sqlite().await;
    let steps = json!([
        {"id": "draft", "run": "echo drafted | tee notes"},
        {"id": "review", "gate": {"prompt": "Go on?"}},
        {"id": "publish", "run": "cat notes >>~/ledger"},
    ]);
    fleet.add_loop("notes", json!({"steps": steps}));
    let old = fleet.leader("a").await;
    fleet.start("notes").await;
    let card = fleet.slack.card("notes").await;
    let on_sqlite = fleet.desk.read("a.toml");
    let log = fleet.desk.run("audit --config a.toml").stdout;
    fleet.desk.run("copy-store --config a.toml").exits(1).with("the config has no `database`");

    fleet.database = Some(servers::database().await);
    fleet.configure("a", "");
    fleet.desk.run("copy-store --config a.toml").exits(1).with("already using");
    drop(old);
    fleet.desk.run("serve --config a.toml").exits(1).with("Run `loopbot copy-store`");
    fleet.desk.run("copy-store --config a.toml").exits(0).with("with 1 waiting gate and the logs and files of 1 run");
    fleet.desk.run("copy-store --config a.toml").exits(1).with("has already been used");
    assert_eq!(fleet.desk.run("audit --config a.toml").stdout, log);
    fleet.desk.write("old.toml", &on_sqlite);
    fleet.desk.run("pending --config old.toml").exits(1).with("must not be used again");

    let _new = fleet.leader("b").await;
    fleet.slack.approve(&card).await;
    fleet.ends(Reason::StepsPassed).await;
    assert_eq!(
        (fleet.ledger(), &fleet.ask("b", "logs notes")[0]["text"]),
        (vec!["drafted".into()], &json!("drafted\n"))
    );
    fleet.desk.run("audit --verify --config b.toml").exits(0);
    fleet.slack.sees("Approved by ana").await;
    assert!(fleet.slack.fake.with_button("Approve").is_empty(), "the old card has been edited");

    fleet.database = Some(servers::database().await);
    fleet.configure("a", "");
    fleet.desk.run("copy-store --config a.toml").exits(0);
    assert_ne!(fleet.ask("a", "pending")[0]["id"], gate_on(&card), "a second copy asks again");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_backup_goes_back_by_the_same_command_and_its_gates_are_asked_again() {
    let mut fleet = Fleet::new().await;
    fleet.add_plan("fix", &[&mark("fixed")]);
    let old = fleet.leader("a").await;
    fleet.start("fix").await;
    let card = fleet.slack.card("fix").await;
    fleet.desk.write("b/.keep", "");
    fleet.desk.run("backup b/loopbot.db --config a.toml").exits(0).with("It is a SQLite file");
    drop(old);

    fleet.database = Some(servers::database().await);
    fleet.configure("b", "");
    fleet.desk.run("copy-store --config b.toml").exits(0);
    let _new = fleet.leader("b").await;
    let gate = fleet.ask("b", "pending")[0]["id"].as_str().unwrap().to_owned();
    assert_ne!(gate, gate_on(&card));
    fleet.slack.approve(&fleet.slack.sees(&format!("gate {gate}")).await).await;
    fleet.ends(Reason::PlanVerified).await;
    fleet.desk.run("audit --verify --config b.toml").exits(0);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_database_that_has_lost_its_tables_is_filled_again_only_on_purpose() {
    let mut fleet = Fleet::new().await;
    fleet.add_plan("fix", &[&mark("fixed")]);
    let old = fleet.leader("a").await;
    fleet.start("fix").await;
    fleet.slack.card("fix").await;
    drop(old);
    fleet.database = Some(servers::database().await);
    fleet.configure("a", "");
    for _ in 0..2 {
        fleet.desk.run("status --config a.toml").exits(1).with("the store is gone").with("`database` is empty");
    }
    fleet.desk.write("a/START-AFRESH", "");
    for _ in 0..2 {
        fleet.desk.run("status --config a.toml").exits(0);
    }
    assert!(!fleet.desk.path("a/START-AFRESH").exists());
}
