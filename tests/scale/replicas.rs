//! Several `serve` processes on one database.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use loopbot_model::{Reason, Trigger};
use nix::sys::signal::Signal;
use serde_json::json;
use tokio::time::sleep;

use super::fleet::{Fleet, in_time};
use crate::conversations::team::ANA;
use crate::faults::site::{mark, slow_command};

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_run_goes_on_wherever_it_is_approved_and_brings_its_files_and_logs() {
    let fleet = Fleet::new().await;
    let steps = json!([
        {"id": "draft", "run": "mkdir notes; echo first >notes/a; echo drafted", "artifact": "draft.txt"},
        {"id": "review", "gate": {"prompt": "Go on?"}},
        {"id": "publish", "run": "cat notes/a draft.txt >>~/ledger; rm notes/a; echo published | tee done.txt"},
    ]);
    fleet.add_loop("notes", json!({"steps": steps}));
    let _a = fleet.leader("a").await;
    fleet.start("notes").await;
    let card = fleet.slack.card("notes").await;
    let _b = fleet.replica("b").await;
    fleet.slack.approve(&card).await;
    let run = fleet.ends(Reason::StepsPassed).await.id;

    assert_eq!(fleet.ledger(), ["first", "drafted"]);
    assert!(fleet.desk.path(&format!("b/runs/{run}/work/done.txt")).exists(), "it ran on b");
    fleet.configure("c", "");
    for on in ["a", "b", "c"] {
        let logs = fleet.ask(on, "logs notes");
        assert_eq!([&logs[0]["text"], &logs[1]["text"]], ["drafted\n", "published\n"]);
        let files = fleet.ask(on, "show notes")["files"].as_str().unwrap().to_owned();
        assert_eq!(std::fs::read_to_string(format!("{files}/done.txt")).unwrap(), "published\n");
        assert!(files.contains(&format!("/{on}/runs/")) && !std::fs::exists(format!("{files}/notes/a")).unwrap());
    }
    let replicas = &fleet.ask("c", "status")["replicas"];
    assert_eq!([&replicas[0]["leads"], &replicas[1]["leads"]], [true, false]);
    assert_eq!((fleet.slack.fake.sockets(), fleet.telegram.fake.clashes()), (2, 0));
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_step_is_watched_and_stopped_from_another_replica() {
    let fleet = Fleet::new().await;
    fleet.add_loop("slow", json!({"steps": [{"id": "wait", "run": "echo so far; sleep 600"}]}));
    let _a = fleet.leader("a").await;
    fleet.start("slow").await;
    let _b = fleet.replica("b").await;
    in_time("its output", async || (fleet.ask("b", "logs slow")[0]["text"] == "so far\n").then_some(())).await;
    fleet.slack.fake.command(ANA.slack, "C0000ALERTS", "stop slow").await;
    assert_eq!(fleet.ends(Reason::Stopped).await.jobs, 1);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_step_that_prints_the_databases_password_does_not_show_it() {
    let fleet = Fleet::new().await;
    let with_password = fleet.database.as_ref().unwrap().replacen('@', ":made%40up-password@", 1);
    fleet.desk.write("found", "made@up-password made%40up-password");
    fleet.add_loop("leak", json!({"steps": [{"id": "show", "run": "cat ~/found"}]}));
    let _a = fleet.replica_with("a", &format!("database = '{with_password}'")).await;
    fleet.start("leak").await;
    fleet.ends(Reason::StepsPassed).await;
    assert_eq!(fleet.ask("a", "logs leak")[0]["text"], "[secret] [secret]");
}

/// `LOOPBOT_TAKEOVERS` says how often, for each signal.
#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn another_replica_answers_telegram_within_15_seconds() {
    let times = std::env::var("LOOPBOT_TAKEOVERS").map_or(1, |times| times.parse().expect("a number"));
    let trial = async |signal| {
        let fleet = Fleet::new().await;
        fleet.add_plan("fix", &[&mark("fixed")]);
        let a = fleet.leader("a").await;
        let _b = fleet.replica("b").await;
        fleet.start("fix").await;
        let card = fleet.telegram.card("fix").await;
        sleep(Duration::from_millis(fastrand::u64(..1000))).await;
        a.signal(signal);
        let began = Instant::now();
        fleet.telegram.approve(&card).await;
        let took = began.elapsed();
        fleet.ends(Reason::PlanVerified).await;
        assert_eq!(fleet.ledger(), ["fixed"]);
        assert!(took < Duration::from_secs(15), "{took:?} after {signal}");
        took
    };
    for signal in [Signal::SIGKILL, Signal::SIGSTOP] {
        let mut took = futures::future::join_all((0..times).map(|_| trial(signal))).await;
        took.sort();
        println!("after {signal}: {took:.1?}");
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_replica_that_stops_in_order_hands_over_at_once_and_nobody_is_told() {
    let fleet = Fleet::new().await;
    fleet.add_plan("fix", &[&slow_command()]);
    let a = fleet.leader("a").await;
    fleet.start("fix").await;
    fleet.slack.approve(&fleet.slack.card("fix").await).await;
    fleet.marked("began").await;
    let b = fleet.replica("b").await;
    a.signal(Signal::SIGTERM);
    let began = Instant::now();
    b.says("connected platform=telegram").await;
    println!("after SIGTERM: {:.1?}", began.elapsed());

    fleet.desk.write("go", "");
    fleet.ends(Reason::PlanVerified).await;
    a.says("stopped").await;
    assert!(!b.log().contains("gone silent"), "{}", b.log());
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_replica_that_was_paused_commits_and_starts_nothing_late_and_then_serves_again() {
    let fleet = Fleet::new().await;
    fleet.add_plan("fix", &[&slow_command(), &mark("second")]);
    let a = fleet.leader("a").await;
    fleet.start("fix").await;
    fleet.slack.approve(&fleet.slack.card("fix").await).await;
    fleet.marked("began").await;
    let _b = fleet.replica("b").await;
    a.signal(Signal::SIGSTOP);
    fleet.desk.write("go", "");
    let before = fleet.ends(Reason::OutcomeUnknown).await;
    fleet.slack.sees("A replica of loopbot has stopped answering").await;

    let clashes = fleet.telegram.fake.clashes();
    a.signal(Signal::SIGCONT);
    a.says("has a lease again").await;
    assert_eq!((fleet.runs().await, fleet.ledger()), (vec![before], vec!["began".into(), "ended".into()]));
    assert_eq!(fleet.telegram.fake.clashes(), clashes, "it has not polled again");
    assert_eq!(fleet.ask("a", "status")["replicas"].as_array().unwrap().len(), 2);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_replica_that_is_paused_between_its_commit_and_its_command_never_starts_it() {
    let fleet = Fleet::new().await;
    fleet.add_plan("fix", &[&mark("fixed")]);
    fleet.desk.write("loopbot.toml", &fleet.desk.read("loopbot.toml").replace("fix.local = true", "fix.ssh = 'far'"));
    // A login that lasts until it is let through, to a host that is this machine.
    let ssh = r#"#!/bin/sh
        case "$*" in *-G*) printf 'user ops\nhostname far\nport 22\n'; exit ;; esac
        echo login >>~/ledger; until [ -e ~/go ] || [ ! -d ~ ]; do sleep .1; done; exec sh -s"#;
    fleet.desk.write("bin/ssh", ssh);
    std::fs::set_permissions(fleet.desk.path("bin/ssh"), std::os::unix::fs::PermissionsExt::from_mode(0o700)).unwrap();
    let mut fleet = fleet;
    let path = format!("{}:/usr/bin:/bin", fleet.desk.path("bin").display());
    fleet.site.desk.env.push(("PATH", path));

    let a = fleet.leader("a").await;
    fleet.start("fix").await;
    fleet.slack.approve(&fleet.slack.card("fix").await).await;
    fleet.marked("login").await;
    let _b = fleet.replica("b").await;
    a.signal(Signal::SIGSTOP);
    fleet.desk.write("go", "");
    fleet.ends(Reason::OutcomeUnknown).await;
    a.signal(Signal::SIGCONT);
    a.says("its replica had been replaced").await;
    assert_eq!(fleet.ledger(), ["login"]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn each_due_time_makes_one_run_also_across_a_takeover() {
    let fleet = Fleet::new().await;
    let steps = json!([{"id": "tick", "run": "true", "idempotent": true}]);
    fleet.add_loop("tick", json!({"schedule": "*/2 * * * * *", "intake": "none", "overlap": "allow", "steps": steps}));
    let a = fleet.leader("a").await;
    let _b = fleet.replica("b").await;
    let _c = fleet.replica("c").await;
    let has_made =
        async |count| in_time("runs", async || Some(fleet.runs().await).filter(|runs| runs.len() >= count)).await;
    let so_far = has_made(3).await.len();
    a.signal(Signal::SIGSTOP);
    let so_far = has_made(so_far + 3).await.len();
    a.signal(Signal::SIGCONT);
    let runs = has_made(so_far + 3).await;
    let due = runs.iter().filter_map(|run| if let Trigger::Schedule { due } = run.trigger { Some(due) } else { None });
    assert_eq!(due.collect::<BTreeSet<_>>().len(), runs.len());
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn in_a_rolling_deploy_the_newest_version_runs_and_a_loop_vanishes_only_when_none_has_it() {
    let fleet = Fleet::new().await;
    let add = |name: &str, word: &str, folder: &str| {
        let steps = json!([{"id": "say", "run": mark(word)}]);
        let manifest = json!({"version": 1, "name": name, "objective": "Done.", "schedule": "0 0 1 1 *", "intake": "none", "steps": steps});
        fleet.desk.write(&format!("{folder}/{name}.yaml"), &manifest.to_string());
    };
    [("both", "old", "old"), ("dropped", "dropped", "old"), ("both", "new", "new"), ("added", "added", "new")]
        .into_iter()
        .for_each(|(name, word, folder)| add(name, word, folder));
    let _a = fleet.replica_with("a", "manifests = 'old'").await;
    let _b = fleet.replica_with("b", "manifests = 'new'").await;
    for name in ["both", "added"] {
        fleet.telegram.fake.command(ANA.telegram, ANA.telegram, &format!("run {name}")).await;
        fleet.ends(Reason::StepsPassed).await;
    }
    fleet.start("dropped").await;
    fleet.ends(Reason::StepsPassed).await;
    assert_eq!(fleet.ledger(), ["new", "added", "dropped"]);
    // Two looks at the folder, and more.
    sleep(Duration::from_secs(5)).await;
    assert_eq!(fleet.escalations().await, [""; 0]);
    assert!(!fleet.ask("a", "status").to_string().contains("missing"));

    std::fs::remove_file(fleet.desk.path("old/dropped.yaml")).unwrap();
    in_time("the alarm", async || (fleet.escalations().await == ["vanished"]).then_some(())).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_replica_that_is_leaving_still_stops_its_step_when_another_is_asked_to() {
    let fleet = Fleet::new().await;
    fleet.add_loop("slow", json!({"steps": [{"id": "wait", "run": format!("{}; sleep 600", mark("began"))}]}));
    let a = fleet.leader("a").await;
    fleet.start("slow").await;
    fleet.marked("began").await;
    let _b = fleet.replica("b").await;
    a.signal(Signal::SIGTERM);
    a.says("no longer leading").await;
    fleet.slack.fake.command(ANA.slack, "C0000ALERTS", "stop slow").await;
    fleet.ends(Reason::Stopped).await;
    a.says("stopped").await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_config_that_is_broken_on_any_replica_is_escalated() {
    let fleet = Fleet::new().await;
    let _a = fleet.leader("a").await;
    let _b = fleet.replica("b").await;
    fleet.configure("b", "max_stpes = 1");
    fleet.slack.sees("max_stpes").await;
    fleet.configure("b", "");
    in_time("its recovery", async || fleet.escalations().await.is_empty().then_some(())).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn files_that_stay_behind_are_there_on_their_replica_and_no_older_version_is_on_another() {
    let fleet = Fleet::new().await;
    let steps = json!([
        {"id": "make", "run": "echo old >note; mkdir many; cd many; seq 2100 | xargs touch"},
        {"id": "count", "run": "ls many | wc -l >>~/ledger; rm -r many"},
        {"id": "first", "gate": {"prompt": "On to b?"}},
        {"id": "link", "run": "ln -sf /dev/null note"},
        {"id": "second", "gate": {"prompt": "Back to a?"}},
        {"id": "look", "run": "cat note >>~/ledger || echo none >>~/ledger"},
    ]);
    fleet.add_loop("files", json!({"steps": steps}));
    let _a = fleet.leader("a").await;
    fleet.start("files").await;
    in_time("the count", async || fleet.ledger().pop()).await;
    let card = fleet.slack.card("files").await;
    let _b = fleet.replica("b").await;
    fleet.slack.approve(&card).await;
    fleet.telegram.approve(&fleet.telegram.sees("Back to a?").await).await;
    fleet.ends(Reason::StepsPassed).await;
    assert_eq!(fleet.ledger(), ["2100", "none"]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_card_for_a_channel_that_only_the_new_config_has_waits_for_a_new_leader() {
    let fleet = Fleet::new().await;
    let a = fleet.leader("a").await;
    fleet.add_plan("fix", &[&mark("fixed")]);
    let _b = fleet.replica("b").await;
    fleet.start("fix").await;
    let is_held = async || fleet.ask("b", "status").to_string().contains("only a newer replica").then_some(());
    in_time("the card to be held", is_held).await;
    a.signal(Signal::SIGTERM);
    in_time("the card", async || fleet.slack.fake.with_button("Approve").pop()).await;
}
