use std::fs;
use std::os::unix::fs::symlink;
use std::path::PathBuf;

use loopbot_model::{HostTool, Reach};

use super::*;

/// Returns work that has every built-in tool, and a folder that those tools may read.
fn looking(world: &World, reach: Reach) -> (AgentWork, PathBuf) {
    let logs = world.dir.path().canonicalize().unwrap().join("logs");
    fs::create_dir_all(&logs).unwrap();
    fs::write(logs.join("app.log"), "one\ntwo\nthree\nfour\n").unwrap();
    let paths = vec![logs.display().to_string()];
    let tools = Tools { built_in: HostTool::ALL.iter().copied().collect(), paths, ..Tools::default() };
    (AgentWork { hosts: [("web1".into(), reach)].into(), tools, ..work(Provider::OpenAi) }, logs)
}

#[tokio::test]
async fn the_tools_work_here_and_over_ssh() {
    for reach in [Reach::Local, Reach::Ssh("web1".into())] {
        let world = World::new();
        let (work, logs) = looking(&world, reach);
        let log = logs.join("app.log");
        let wanted = [
            ("read_file", json!({"path": log, "lines": 2})),
            ("read_file", json!({"path": log, "lines": 2.0, "offset": 3, "host": "web1"})),
            ("read_file", json!({"path": log, "lines": 2, "offset": 1, "part": "head", "host": null})),
            ("list_folder", json!({"path": logs, "sort": "size"})),
            ("disk_usage", json!({"path": logs})),
            ("disk_usage", json!({})),
        ];
        let seen = try_tools(&world, work, &wanted).await;
        assert!(seen.iter().all(|(_, look)| look.problem.is_none()), "{seen:?}");
        assert_eq!([&seen[0].0, &seen[1].0, &seen[2].0], ["three\nfour", "one", "two\nthree"]);
        assert!(seen[3].0.ends_with(" app.log") && seen[4].0.contains(&format!(" {}", log.display())), "{seen:?}");
        assert!(seen[5].0.contains("Mounted on"));
        assert_eq!(seen[0].1.call, format!("read_file lines=2 path={}", log.display()));
        assert!(world.last_log().contains(&format!("tool call 1: {}]\nthree\nfour\n", seen[0].1.call)));
    }
}

#[tokio::test]
async fn no_path_leads_outside_or_to_what_is_private() {
    let world = World::new();
    let (mut work, logs) = looking(&world, Reach::Local);
    let beside = logs.with_file_name("logs-old");
    let data = logs.with_file_name("data");
    let files = [beside.join("a"), logs.join(".ssh/config"), logs.join("id_rsa"), data.join("loopbot.db")];
    for file in &files {
        fs::create_dir_all(file.parent().unwrap()).unwrap();
        fs::write(file, "hidden").unwrap();
    }
    fs::write(logs.join("notes"), format!("-----BEGIN RSA {} KEY-----\nhidden", "PRIVATE")).unwrap();
    symlink(&beside, logs.join("link")).unwrap();
    symlink(&files[3], logs.join("db")).unwrap();
    nix::unistd::mkfifo(&logs.join("pipe"), nix::sys::stat::Mode::S_IRWXU).unwrap();
    work.tools.paths.extend([data.display().to_string(), "/proc".into(), "/dev".into()]);
    let refused = [
        ("read_file", beside.join("a"), "outside"),
        ("read_file", logs.join("../logs-old/a"), "outside"),
        ("read_file", logs.join("link/a"), "outside"),
        ("read_file", logs.join("link/missing"), "outside"),
        ("list_folder", logs.join("link"), "outside"),
        ("disk_usage", logs.join(".."), "outside"),
        ("read_file", files[1].clone(), "private"),
        ("list_folder", logs.join(".ssh"), "private"),
        ("read_file", files[2].clone(), "private"),
        ("read_file", files[3].clone(), "private"),
        ("read_file", logs.join("db"), "private"),
        ("read_file", "/dev/null".into(), "private"),
        ("read_file", logs.join("notes"), "private key"),
        ("read_file", logs.join("pipe"), "not a regular file"),
        ("read_file", logs.join("$(echo app.log)"), "no such file"),
        ("read_file", logs.join("*.log"), "no such file"),
        ("read_file", "-n".into(), "must start with `/`"),
    ];
    let mut wanted: Vec<_> = refused.iter().map(|(tool, path, _)| (*tool, json!({"path": path}))).collect();
    wanted.push(("disk_usage", json!({"path": logs})));
    let seen = try_tools(&world, work, &wanted).await;
    for ((text, look), (.., reason)) in seen.iter().zip(&refused) {
        assert!(look.problem.as_ref().is_some_and(|why| why.contains(reason)) && !text.contains("hidden"), "{look:?}");
    }
    assert!(!seen[refused.len()].0.contains(".ssh"));
}

#[tokio::test]
async fn a_result_is_redacted_and_capped_for_the_model_and_the_log() {
    let world = World::new();
    let (work, logs) = looking(&world, Reach::Local);
    let line = format!("{SECRET} {MODEL_KEY} password=hunter2 {}\n", "x".repeat(100));
    fs::write(logs.join("big"), format!("first\n{}last", line.repeat(900))).unwrap();
    let read = |part| ("read_file", json!({"path": logs.join("big"), "lines": 1000, "part": part}));
    let seen = try_tools(&world, work, &[read("head"), read("tail")]).await;
    assert!(seen[0].0.starts_with("first\n[secret] [secret] password=[secret] x") && seen[0].0.ends_with("for less]"));
    assert!(seen[1].0.starts_with("[loopbot: only the last 16 KiB") && seen[1].0.ends_with("\nlast"));
    assert!(seen.iter().all(|(text, _)| text.len() < 16_500));
    assert!([SECRET, MODEL_KEY, "hunter2"].iter().all(|secret| !world.last_log().contains(secret)));
}

#[tokio::test]
async fn wrong_calls_are_refused_and_reported() {
    let world = World::new();
    let (mut work, _) = looking(&world, Reach::Local);
    work.hosts.insert("web2".into(), Reach::Ssh("refuses".into()));
    let refused = [
        ("write_file", json!({}), "no such tool"),
        ("processes", json!({}), "`host` is missing"),
        ("processes", json!({"host": "db1"}), "not one of"),
        ("processes", json!({"host": "web2"}), "did not answer"),
        ("processes", json!("all"), "not of type"),
        ("processes", json!({"host": MODEL_KEY}), "hold a secret"),
        ("service_status", json!({"host": "web1", "service": "../x"}), "does not match"),
        ("journal", json!({"unit": "--help", "host": "web1"}), "does not match"),
    ];
    let wanted: Vec<_> = refused.iter().map(|(tool, arguments, _)| (*tool, arguments.clone())).collect();
    for ((text, look), (.., reason)) in try_tools(&world, work, &wanted).await.iter().zip(&refused) {
        assert!(text.contains(reason) && look.problem.is_some() && !look.call.contains(MODEL_KEY), "{text}");
    }
}

#[tokio::test]
async fn only_tools_that_can_be_used_are_offered() {
    let world = World::new();
    let model = Model::start([says("logs")]).await;
    let (mut work, _) = looking(&world, Reach::Local);
    work.tools.paths.clear();
    ask(&world, model.serves(work.clone())).await;
    ask(&world, model.serves(AgentWork { hosts: BTreeMap::new(), ..work })).await;
    let requests = model.requests();
    let names: Vec<_> =
        requests[0].body["tools"].as_array().unwrap().iter().map(|it| &it["function"]["name"]).collect();
    assert_eq!(names, ["disk_usage", "journal", "processes", "service_status"]);
    assert_eq!(requests[1].body.get("tools"), None);
}
