use std::process::Command;

use loopbot_model::{Checkout, OutputKind, Worktree};

use super::*;

/// Returns work in a repository with one file, `a.txt`, which holds the output of the shell code `text`.
fn in_a_repo(world: &World, text: &str, access: Access) -> AgentWork {
    let code = format!(
        "git init -qb main repo; cd repo; {text} >a.txt; git add -A
        git -c user.name=Ana -c user.email=ana@example.test commit -qm first"
    );
    let mut shell = Command::new("/bin/sh");
    shell.env_clear().env("PATH", std::env::var_os("PATH").unwrap()).current_dir(&world.dir);
    assert!(shell.args(["-ec", &code]).status().unwrap().success());
    let repo = world.dir.path().join("repo");
    let worktree = Worktree { repo, start: "main".into(), paths: vec![], max_files: 8, push: None };
    AgentWork { checkout: Some(Checkout { worktree, commit: None }), access, ..work(Provider::OpenAi) }
}

fn write(path: &str) -> (&'static str, Value) {
    ("repo_write", json!({"path": path, "content": "new\n"}))
}

#[tokio::test]
async fn a_reader_sees_code_as_it_is_and_cannot_write() {
    let world = World::new();
    let work = in_a_repo(&world, &format!("echo 'password = read() # {SECRET}'"), Access::Read);
    let seen = try_tools(&world, work, &[("repo_read", json!({"path": "a.txt"})), write("b.txt")]).await;
    assert!(seen[0].0.contains("password = read() # [secret]") && seen[1].0.contains("no such tool"), "{seen:?}");
}

#[tokio::test]
async fn edits_are_frozen_after_an_invalid_answer_and_dropped_after_none() {
    let world = World::new();
    let work = AgentWork { output: Some(OutputKind::Json), ..in_a_repo(&world, "echo old", Access::Write) };
    let model = Model::start([calls(&[write("lost.txt")]), Reply::Status(400, None, json!({}))]).await;
    assert_eq!(ask(&world, model.serves(work.clone())).await.0.diff, None);
    let model = Model::start([calls(&[write("b.txt")]), says("no JSON")]).await;
    let (ran, _) = ask(&world, model.serves(work)).await;
    assert!(ran.problem.unwrap().contains("not JSON"));
    assert_eq!(ran.diff.unwrap().files, ["b.txt"]);
}

#[tokio::test]
async fn a_diff_that_would_show_a_secret_is_refused() {
    for secret in [SECRET, MODEL_KEY] {
        let world = World::new();
        let model = Model::start([calls(&[write("a.txt")]), says("done")]).await;
        let (ran, _) = ask(&world, model.serves(in_a_repo(&world, &format!("echo {secret}"), Access::Write))).await;
        assert!(ran.problem.as_ref().is_some_and(|why| why.contains("secret")) && ran.diff.is_none(), "{ran:?}");
    }
}

const KEY_LINE: &str = "bm90IGEga2V5IG5vdCBhIGtleSBub3QgYSBrZXkgbm90IGEga2V5";

fn with_a_key(world: &World) -> AgentWork {
    let [begin, end] = ["BEGIN", "END"].map(|word| format!("'-----{word} RSA {} KEY-----'", "PRIVATE"));
    let body = [KEY_LINE; 4].join(" ");
    in_a_repo(world, &format!(r"printf '%s\n' {begin} {body} YQ== {end} last"), Access::Write)
}

#[tokio::test]
async fn a_private_key_in_the_repository_is_neither_read_nor_found() {
    let world = World::new();
    let read = |from| ("repo_read", json!({"path": "a.txt", "from": from}));
    let seen = try_tools(&world, with_a_key(&world), &[read(1), read(3), ("repo_search", json!({"text": "b"}))]).await;
    assert!(!format!("{seen:?}{}", world.last_log()).contains(KEY_LINE), "{seen:?}");
    assert!(seen[1].0.ends_with("\n8\tlast\n"), "{seen:?}");
}

#[tokio::test]
async fn a_diff_that_would_show_lines_of_a_private_key_is_refused() {
    let beside = ("repo_edit", json!({"path": "a.txt", "old": "last", "new": "final"}));
    for change in [("repo_delete", json!({"path": "a.txt"})), beside] {
        let world = World::new();
        let model = Model::start([calls(&[change]), says("done")]).await;
        let (ran, _) = ask(&world, model.serves(with_a_key(&world))).await;
        assert!(ran.problem.as_ref().is_some_and(|why| why.contains("private key")) && ran.diff.is_none(), "{ran:?}");
    }
}

#[tokio::test]
async fn the_record_of_a_long_edit_names_its_file() {
    let world = World::new();
    let path = "crates/service/src/delivery/outbox.rs";
    let long = "a".repeat(200);
    let edit = ("repo_edit", json!({"path": path, "old": long, "new": long}));
    let seen = try_tools(&world, in_a_repo(&world, "echo old", Access::Write), &[edit]).await;
    assert!(seen[0].1.call.contains(path), "{seen:?}");
}
