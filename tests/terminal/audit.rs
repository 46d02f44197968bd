//! `loopbot audit`.

use std::process::Command;

use loopbot_model::Sha256;
use serde_json::{Value, json};

use super::desk::Desk;
use crate::fakes::until;

/// Its rows: the manifest, the run's start, the decision, two commands' starts and ends, the run's end and a refusal.
fn used() -> Desk {
    let desk = Desk::new();
    desk.answer("run hello", "approve\n").exits(0);
    desk.run(r#"reject é\","hash":"x"#).exits(1);
    desk
}

fn export(desk: &Desk) -> Vec<String> {
    desk.run("audit").exits(0).stdout.lines().map(str::to_owned).collect()
}

fn rows(desk: &Desk) -> Vec<Value> {
    export(desk).iter().map(|line| serde_json::from_str(line).expect("JSON")).collect()
}

/// With the hash that its bytes now have.
fn resealed(line: &str) -> String {
    let (hashed, _) = line.rsplit_once(r#","hash":"#).expect("a row");
    format!(r#"{hashed},"hash":"{}"}}"#, Sha256::of(hashed))
}

/// By the script in the docs.
fn shell_accepts(desk: &Desk) -> bool {
    let (_, script) = include_str!("../../docs/operations/audit.md").split_once("```sh\nprev=").expect("a script");
    let script = format!("prev={}", script.split("```").next().expect("its end"));
    Command::new("sh").args(["-c", &script]).current_dir(desk.path("")).output().expect("a shell").status.success()
}

#[test]
fn an_export_can_be_checked_with_no_store_and_with_no_loopbot() {
    let desk = used();
    let elsewhere = Desk::empty();
    let rows = rows(&desk);
    let kinds: Vec<_> = rows.iter().filter_map(|row| row["kind"].as_str()).collect();
    let commands = "command_started command_ended ".repeat(2);
    assert_eq!(kinds.join(" "), format!("manifest_changed run_started decision {commands}run_ended refusal end"));
    assert_eq!([&rows[2]["by"], &rows[2]["via"], &rows[2]["verdict"]], ["ana", "cli", "approve"]);
    assert_eq!(rows[1]["version"], rows[0]["version"]);

    let text = desk.run("audit").stdout;
    elsewhere.write("audit.jsonl", &text);
    elsewhere.run("audit --verify audit.jsonl").exits(0).with("The chain holds: 9 rows");
    elsewhere.answer("audit --verify -", &text).exits(0);
    assert!(shell_accepts(&elsewhere));
    elsewhere.run("audit --verify nope").exits(1).with("cannot read nope");
    elsewhere.run("audit --verify --head 12ab").exits(2).with("not a SHA-256");
}

#[test]
fn the_first_row_that_was_tampered_with_in_an_export_is_named() {
    type Damage = fn(&mut Vec<String>);
    let damages: [(Damage, &str); 12] = [
        (|all| all[2] = all[2].replace("ana", "eve"), "Row 3 has been edited"),
        (|all| all[2] = resealed(&all[2].replace("ana", "eve")), "Row 3 has been edited and given a new hash"),
        (|all| all[8] = resealed(&all[8].replace("ana", "eve")), "Row 9 has been edited and given a new hash"),
        (|all| _ = all.remove(0), "Row 1 is missing"),
        (|all| _ = all.drain(2..4), "Row 3 is missing. The next one there is row 5"),
        (|all| all.swap(2, 5), "Row 3 is out of order"),
        (|all| all.insert(3, all[2].clone()), "added after row 3"),
        (|all| all.insert(2, all[2].replace("ana", "eve")), "added after row 2"),
        (|all| all.insert(2, resealed(&all[2].replace("ana", "eve"))), "added after row 2"),
        (|all| all.push(all[2].clone()), "added after row 9"),
        (|all| _ = all.drain(7..9), "cut off after row 7. It had 9 rows"),
        (|all| all.truncate(7), "cut off after row 7"),
    ];
    let desk = used();
    let whole = export(&desk);
    for (damage, words) in damages {
        let mut lines = whole.clone();
        damage(&mut lines);
        desk.write("audit.jsonl", &(lines.join("\n") + "\n"));
        desk.run("audit --verify audit.jsonl").exits(1).with(words);
        assert!(!shell_accepts(&desk), "{words}");
    }
    desk.answer("audit --verify -", "").exits(1).with("cut off after row 0");
    let torn = desk.answer("audit --verify - --json", &format!("{}\n{}", whole[0], &whole[1][..50])).exits(1);
    assert_eq!(serde_json::from_str::<Value>(&torn.stdout).unwrap()["row"], 2);
}

#[tokio::test]
async fn tampering_with_the_store_is_found_even_after_more_has_been_written() {
    let damages = [
        ("UPDATE audit SET line = replace(line, 'ana', 'eve') WHERE seq = 3", "Row 3 has been edited"),
        ("DELETE FROM audit WHERE seq = 4", "Row 4 is missing"),
        ("UPDATE audit SET seq = 0 WHERE seq = 4", "Row 1 is out of order: row 4 comes before it"),
        ("DELETE FROM audit WHERE seq > 7", "cut off after row 7"),
        ("UPDATE decisions SET via = 'slack'", "Row 3 records a decision"),
        ("DELETE FROM decisions", "Row 3 records a decision"),
        (
            "INSERT INTO decisions SELECT gate_id, 'eve', verdict, via, note, plan_sha256, at FROM decisions",
            "that the log does not record",
        ),
    ];
    for (damage, words) in damages {
        let desk = used();
        desk.run("audit --verify").exits(0);
        desk.sql(damage).await;
        desk.run("audit --verify").exits(1).with(words);
        desk.run("pause hello").exits(0);
        desk.run("audit --verify").exits(1);
    }
}

#[tokio::test]
async fn the_head_in_a_digest_exposes_a_chain_that_was_rewritten_with_care() {
    let desk = used();
    let head = desk.json("digest")["audit"].clone();
    let hash = head["hash"].as_str().unwrap();
    assert_eq!(head, json!({"rows": 9, "hash": rows(&desk)[8]["hash"]}));
    desk.run("digest").with(&format!("Audit log: 9 rows, head {hash}"));
    desk.run("pause hello").exits(0);
    desk.run(&format!("audit --verify --head {hash}")).exits(0).with("Up to row 9");

    let eighth = rows(&desk)[7]["hash"].as_str().unwrap().to_owned();
    desk.sql(&format!("DELETE FROM audit WHERE seq > 8; UPDATE audit_head SET seq = 8, hash = '{eighth}'")).await;
    desk.run("resume hello").exits(0);
    desk.run("audit --verify").exits(0);
    desk.run(&format!("audit --verify --head {hash}")).exits(1).with("No row has the hash");
}

#[tokio::test]
async fn each_version_of_a_loop_and_its_removal_are_recorded_once_with_or_without_a_service() {
    let desk = Desk::new();
    let tick = |word: &str| desk.add_loop("tick", json!([{"id": "a", "run": format!("echo {word}")}]));
    let remove = || std::fs::remove_file(desk.path("manifests/tick.yaml")).unwrap();
    let changes = || {
        let is_its_own = |row: &Value| row["loop"] == "tick" && row["kind"] != "run_started";
        rows(&desk).into_iter().filter(is_its_own).collect::<Vec<_>>()
    };
    for word in ["one", "one", "two"] {
        tick(word);
        desk.run("run tick").exits(0);
    }
    remove();
    desk.run("pause hello").exits(0);
    assert_eq!(changes().len(), 3);

    let service = desk.start("serve");
    service.says("serving").await;
    tick("one");
    until("the new version", || (changes().len() == 4).then_some(())).await;
    drop(service);
    let service = desk.start("serve");
    service.says("serving").await;
    remove();
    until("the removal", || (changes().len() >= 5).then_some(())).await;

    let all = changes();
    let one = &all[0]["version"];
    let two = &all[1]["version"];
    let none = &Value::Null;
    assert_ne!(one, two);
    let steps: Vec<_> = all.iter().map(|row| (&row["previous"], &row["version"])).collect();
    assert_eq!(steps, [(none, one), (one, two), (two, none), (none, one), (one, none)]);
    assert_eq!(all[4]["kind"], "manifest_removed");
    desk.run("audit --verify").exits(0);
}

#[tokio::test]
async fn a_row_past_the_head_is_exported_and_never_written_over() {
    let desk = used();
    desk.sql("INSERT INTO audit SELECT MAX(seq) + 1, '{\"forged\": true}' FROM audit").await;
    assert!(export(&desk).iter().any(|line| line.contains("forged")));
    desk.run("audit --verify").exits(1);
    desk.run("pause hello").exits(1).with("the audit log has rows past its head");
}
