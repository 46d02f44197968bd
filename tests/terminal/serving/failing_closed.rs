//! The binary among things that are broken, open to others, or not read.

use std::fs::{self, Permissions};
use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::process::{Command, Stdio};

use serde_json::{Value, json};

use crate::terminal::desk::Desk;

#[test]
fn a_terminal_can_hold_things_back_while_the_config_is_broken() {
    let at_the_top = ["timezon = 'UTC'", "timezone = 'Berlin'", "timezone = 'UTC", "manifests = 3", "<<<<<<< HEAD"];
    let at_the_end = ["[people.di]\nrole = ['oncall']", "[people.di]\nroles = [oncall", "x = \"", "approvers = []"];
    for (top, end) in at_the_top.map(|top| (top, "")).into_iter().chain(at_the_end.map(|end| ("", end))) {
        let desk = Desk::new();
        desk.add_plan("trim", "low", &["touch ~/ran"]);
        desk.run("run trim");
        desk.write("loopbot.toml", &format!("{top}\n{}{end}", desk.read("loopbot.toml")));
        let gate = desk.open_gate().unwrap();
        desk.run(&format!("approve {gate}")).exits(1).with("loopbot.toml:");
        desk.run("pause all").exits(0).with("The config has a mistake").with("Every loop is paused");
        desk.run(&format!("reject {gate}")).with("Rejected gate");
        assert!(desk.open_gate().is_none() && !desk.path("ran").exists());
    }
}

#[test]
fn a_mistake_that_may_hide_where_the_store_is_pauses_no_other_store() {
    let desk = Desk::new();
    desk.write("loopbot.toml", &format!("datadir = 'elsewhere'\n{}", desk.read("loopbot.toml")));
    desk.run("pause all").exits(1).with("unknown key `datadir`");
    assert!(!desk.path("data").exists());

    let desk = Desk::new();
    let good = desk.read("loopbot.toml");
    desk.configure("data_dir = 'elsewhere'");
    desk.run("pause all").exits(1).with("unknown key `data_dir`");
    desk.write("loopbot.toml", &good);
    desk.run("run hello").with("hello #1 is waiting");
    for top in ["datadir = 'a'", "data_dir = 'a", "data_dir = 3", "data_dir = 'data'\ndata_dir = 'a'", "database = 'a'"]
    {
        desk.write("loopbot.toml", &format!("{top}\n{good}"));
        desk.run("pause all").exits(1).with("loopbot.toml");
    }
}

#[test]
fn no_step_runs_under_a_config_that_has_lost_a_line() {
    let desk = Desk::new();
    let tidy = json!({"id": "tidy", "host": "here", "run": "touch ~/tidied", "finally": true});
    desk.add_loop("ask", json!([{"id": "review", "gate": {"prompt": "Go on?"}}, tidy]));
    desk.run("run ask").with("ask #1 is waiting");
    let gate = desk.open_gate().unwrap();
    desk.write("loopbot.toml", &desk.read("loopbot.toml").replace("local = true", "ssh = 'web1"));
    desk.run(&format!("reject {gate}")).exits(0).with("Rejected gate").with("must wait until the config is mended");
    assert!(!desk.path("tidied").exists());
}

#[test]
fn a_store_that_has_gone_is_replaced_only_on_purpose() {
    let desk = Desk::new();
    desk.write("data/.loops/other/STOP", "");
    fs::create_dir(desk.path("data/workers")).unwrap();
    desk.run("doctor");
    let remove_the_store = || {
        let files = ["", "-wal", "-shm"].map(|end| desk.path(&format!("data/loopbot.db{end}")));
        files.iter().filter(|file| file.exists()).for_each(|file| fs::remove_file(file).unwrap());
    };
    desk.run("pause hello").exits(0);
    desk.run("backup copy.db").exits(0);
    remove_the_store();
    for command in ["status", "run hello", "serve", "doctor"] {
        desk.run(command).exits(1).with("the store is gone").with("restore a backup").with("START-AFRESH");
    }
    assert!(!desk.path("data/loopbot.db").exists());
    desk.write("data/loopbot.db", "");
    desk.run("status").exits(1).with("loopbot.db is empty");

    fs::copy(desk.path("copy.db"), desk.path("data/loopbot.db")).unwrap();
    desk.run("status").exits(0).with("paused by ana");

    remove_the_store();
    desk.write("data/START-AFRESH", "");
    desk.run("run hello").with("hello #1 is waiting");
    remove_the_store();
    desk.run("status").exits(1).with("the store is gone");
}

#[test]
fn output_that_could_not_be_read_back_fails_its_step() {
    let desk = Desk::new();
    desk.write("deep.json", &("[".repeat(125) + &"]".repeat(125)));
    desk.add_loop("deep", json!([{"id": "list", "run": "cat ~/deep.json", "output": "json"}]));
    desk.run("run deep").exits(1).with("nested more than 64 deep");
    assert_eq!(desk.ending(), "failed-unrecoverable step_failed");
}

#[test]
fn the_store_is_private_in_a_folder_that_is_not() {
    let desk = Desk::new();
    let set_mode = |name: &str, mode| fs::set_permissions(desk.path(name), Permissions::from_mode(mode)).unwrap();
    let open_to_others = || {
        let entries = fs::read_dir(desk.path("data")).unwrap().flatten();
        let open = entries.filter(|entry| entry.metadata().unwrap().permissions().mode() & 0o077 != 0);
        open.map(|entry| entry.file_name().into_string().unwrap()).collect::<Vec<_>>()
    };
    fs::create_dir(desk.path("data")).unwrap();
    set_mode("data", 0o755);
    desk.add_plan("trim", "low", &["true"]);
    desk.answer("run trim", "approve\n").exits(0);
    desk.run("digest").exits(0);
    assert_eq!(open_to_others(), [""; 0]);

    set_mode("data/loopbot.db", 0o644);
    set_mode("data/runs", 0o755);
    desk.run("doctor").exits(1).with("other users can read loopbot.db");
    desk.run("status").exits(0);
    assert_eq!(open_to_others(), [""; 0]);
    desk.run("doctor").with("is writable and private");
}

#[test]
fn json_and_the_audit_log_cannot_steer_a_terminal() {
    let desk = Desk::new();
    let odd = "a\u{202e}b\u{9b}2j\u{7f}c";
    let params = "params: { note: { type: string } }";
    desk.write(
        "manifests/say.yaml",
        &format!("version: 1\nname: say\nobjective: Done.\n{params}\nsteps: [{{ id: a, run: cat ~/odd }}]"),
    );
    desk.write("odd", odd);
    desk.run("run say note=plain").exits(0);
    desk.run(&format!("run {odd}")).exits(1);
    let [logs, audit] = ["logs say --json", "audit"].map(|line| desk.run(line).exits(0).stdout);
    assert!(logs.is_ascii() && !(logs.clone() + &audit).contains(['\u{202e}', '\u{9b}', '\u{7f}']), "{logs}{audit}");
    assert_eq!(serde_json::from_str::<Value>(&logs).unwrap()[0]["text"], odd);
    let attempts = audit.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()["attempt"].take());
    assert_eq!(attempts.filter(|attempt| attempt.as_str().is_some_and(|typed| typed.contains(odd))).count(), 1);
    desk.answer("audit --verify -", &audit).exits(0);
}

#[tokio::test]
async fn a_service_whose_log_is_not_read_goes_on_and_stops_when_told() {
    let desk = Desk::new();
    desk.add_loop("tick", json!([{"id": "mark", "run": format!("touch '{}'", desk.path("ran").display())}]));
    let (reader, mut writer) = std::io::pipe().unwrap();
    let mut serve = Command::new(env!("CARGO_BIN_EXE_loopbot"));
    serve.arg("serve").current_dir(desk.path("")).env_clear().env("PATH", std::env::var_os("PATH").unwrap());
    let mut serve = serve.stdin(Stdio::null()).stderr(writer.try_clone().unwrap()).spawn().unwrap();
    let mut reader = BufReader::new(reader);
    assert!(reader.by_ref().lines().any(|line| line.unwrap().contains("serving")));
    // It fills the pipe, and waits until that is closed.
    std::thread::spawn(move || writer.write_all(&vec![b'x'; 4 << 20]));

    desk.run("run tick --detach").exits(0);
    crate::fakes::until("the run to end", || (desk.ending() == "completed steps_passed").then_some(())).await;
    nix::sys::signal::kill(nix::unistd::Pid::from_raw(serve.id().cast_signed()), nix::sys::signal::SIGTERM).unwrap();
    crate::fakes::until("the service to stop", || serve.try_wait().unwrap()).await;
    assert!(serve.wait().unwrap().success() && desk.path("ran").exists());
}
