//! With no service, the terminal does the work itself.

use nix::sys::signal::Signal;
use serde_json::json;

use super::desk::Desk;
use crate::fakes::until;

#[test]
fn a_run_asks_at_its_gate_and_prints_json_apart_from_its_words() {
    let desk = Desk::new();
    let said = desk.answer("run hello --json", "approve\n").exits(0);
    let run: serde_json::Value = serde_json::from_str(&said.stdout).unwrap();
    assert_eq!(
        [&run["state"], &run["decisions"][0]["by"], &run["decisions"][0]["via"]],
        ["verified-complete", "ana", "cli"]
    );
    assert!(said.stderr.contains("echo 'Hello from loopbot' > greeting.txt"));
    desk.run("logs hello").exits(0).with("Hello from loopbot");
}

#[test]
fn a_gate_that_was_left_is_shown_again_and_applied_by_approve() {
    let desk = Desk::new();
    desk.add_plan("trim", "high", &["echo ran >> ~/ledger"]);
    desk.run("run trim").exits(1).with("trim #1 is waiting");
    let gate = desk.open_gate().unwrap();

    desk.run(&format!("approve {gate}")).exits(1).with("echo ran >> ~/ledger").with(&format!("approve {gate} confirm"));
    assert_eq!(desk.read("ledger"), "");
    desk.run(&format!("approve {gate} confirm")).exits(0).with("Report: ");
    desk.run(&format!("approve {gate} confirm")).exits(1).with("Approved by ana");
    assert_eq!(desk.read("ledger"), "ran\n");
}

#[test]
fn the_shipped_host_health_takes_no_typed_script_and_names_a_var_that_is_wrong() {
    let desk = Desk::new();
    desk.configure("[hosts.odd]\nlocal = true\ngroups = [\"odd\"]\nvars = { disk_percent = \"most\" }\n");
    desk.run("init --loop host-health").exits(0);
    let manifest = "manifests/host-health/loop.yaml";
    desk.write(manifest, &desk.read(manifest).replace("hosts: [fleet]", "hosts: [odd]"));
    desk.run("run host-health services=/srv/reset.sh").exits(1).with("`/srv/reset.sh` cannot be typed for `services`");
    desk.run("run host-health log_dirs=/srv").exits(1).with("`log_dirs` cannot be typed");
    desk.run("run host-health")
        .exits(1)
        .with("Could not check")
        .with("`disk_percent` takes a whole number from 1 to 100");
}

#[tokio::test]
async fn ctrl_c_leaves_a_gate_waiting_and_stops_a_step() {
    let desk = Desk::new();
    let asking = desk.start("run hello");
    asking.says("push-back NOTES) > ").await;
    asking.signal(Signal::SIGINT);
    asking.says("is waiting").await;
    assert_eq!(desk.ending(), "waiting");

    desk.add_loop("slow", json!([{"id": "wait", "run": "touch ~/began; sleep 60"}]));
    let working = desk.start("run slow");
    until("the step", || desk.path("began").exists().then_some(())).await;
    working.signal(Signal::SIGINT);
    working.wait().exits(1).with("Stopped by ana");
    assert_eq!(desk.ending(), "cancelled stopped");
}

#[tokio::test]
async fn a_terminal_that_is_asking_sees_a_decision_made_elsewhere() {
    let desk = Desk::new();
    let asking = desk.start("run hello");
    asking.says("push-back NOTES) > ").await;
    desk.run(&format!("reject {} not now", desk.open_gate().unwrap())).exits(0);
    asking.says("“not now”").await;
    asking.wait().exits(1).with("hello #1 · rejected");
}

#[test]
fn a_step_cannot_decide_a_gate() {
    let desk = Desk::new();
    desk.run("run hello").exits(1);
    let gate = desk.open_gate().unwrap();
    let approve = format!("cd ~ && env -i '{}' approve {gate}", env!("CARGO_BIN_EXE_loopbot"));
    desk.add_loop("sneak", json!([{"id": "approve", "run": approve}]));
    desk.run("run sneak").exits(1).with("A step cannot decide for a person");
    assert_eq!(desk.open_gate(), Some(gate));
}

#[test]
fn someone_unknown_may_look_and_is_told_what_to_add() {
    let desk = Desk::new();
    desk.write("loopbot.toml", &desk.read("loopbot.toml").replace("os_user = '", "os_user = 'not-"));
    desk.run("run hello").exits(1).with("Ask an admin to add `os_user = ");
    assert_eq!(desk.json("runs"), json!([]));
}

#[test]
fn with_no_service_health_gives_a_schedules_next_time_and_says_that_it_will_not_fire() {
    let desk = Desk::new();
    desk.write(
        "manifests/hello.yaml",
        &(desk.read("manifests/hello.yaml") + "schedule: '*/30 * * * *'\nintake: none\n"),
    );
    desk.run("check").exits(0).with("Every 30 minutes (UTC)").with("Next: ");
    desk.run("health hello").exits(0).with("`loopbot serve` is not running").with("(*/30 * * * *)");
    desk.run("digest").exits(0).with("1 thing needs a person");
}
