//! Steps and approved commands on workers.

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use loopbot_model::{Applied, Reason};
use nix::sys::signal::Signal;
use serde_json::{Value, json};

use super::fleet::{Fleet, in_time};
use super::servers;
use crate::conversations::team::ANA;
use crate::faults::site::{mark, slow_command};
use crate::terminal::desk::Running;

const PAGER: &str = "made-up-key-of-a-pager";
const SECRET: &str = "made-up-password-of-a-worker";

impl Fleet {
    /// Gives a new queue's name.
    pub fn use_temporal(&self) -> String {
        let address = format!("temporal.address = '{}'", servers::address("LOOPBOT_TEST_TEMPORAL"));
        self.desk.configure(&address);
        self.desk.write("worker.toml", &format!("data_dir = 'far'\n{address}\n"));
        servers::unique("dc-")
    }

    pub fn put_on(&self, queue: &str, hosts: &[&str]) {
        self.desk.configure(&format!("queues.{queue}.hosts = {}", json!(hosts)));
    }

    /// It has no database and no chat's token, and a secret that the bot lacks.
    pub fn launch_worker(&self, queue: &str) -> Running {
        self.desk.start_with(&format!("worker --queue {queue} --config worker.toml"), &[("PASSWORD", SECRET.into())])
    }

    pub async fn worker(&self, queue: &str) -> Running {
        let worker = self.launch_worker(queue);
        worker.says("working").await;
        worker
    }
}

/// One bot on SQLite, whose loop `far` has a queue.
async fn with_steps(steps: Value, keys: Value) -> (Fleet, String) {
    let fleet = Fleet::on_sqlite().await;
    let queue = fleet.use_temporal();
    let mut manifest = keys;
    (manifest["queue"], manifest["hosts"], manifest["steps"]) = (json!(queue), json!([]), steps);
    fleet.add_loop("far", manifest);
    (fleet, queue)
}

/// The same with a plan, whose host has the queue. Its first command has begun.
async fn in_mid_command(fleet: &Fleet) -> (Running, Running) {
    let queue = fleet.use_temporal();
    fleet.add_plan("fix", &[&format!("{}; echo all done", slow_command()), &mark("second")]);
    fleet.put_on(&queue, &["fix"]);
    let bot = fleet.leader("a").await;
    let worker = fleet.worker(&queue).await;
    fleet.start("fix").await;
    let card = fleet.slack.card("fix").await;
    assert!(card.text.contains(&format!("Runs on fix (a worker of the queue {queue})")), "{}", card.text);
    fleet.slack.approve(&card).await;
    fleet.marked("began").await;
    (bot, worker)
}

#[tokio::test]
#[ignore = "needs Temporal"]
async fn steps_bring_their_files_along_and_no_secret_enters_temporals_history() {
    let first = r#"echo "$PASSWORD" >login; echo kept >notes; echo witness-of-this-test; echo "as $PASSWORD" >&2"#;
    let steps = json!([
        {"id": "draft", "run": first, "secrets": ["PASSWORD"], "artifact": "draft.md"},
        {"id": "review", "gate": {"prompt": "Go on?", "artifacts": ["draft.md"]}},
        {"id": "publish", "run": r#"cat "$DIR/notes" >>~/ledger; pwd; ls"#, "env": {"DIR": "{{ run.dir }}"}},
    ]);
    let pager = json!([{"channel": "alerts"}, {"webhook": format!("http://127.0.0.1:9/{PAGER}"), "after": "1h"}]);
    let (fleet, queue) = with_steps(steps, json!({"escalate_to": pager})).await;
    let _bot = fleet.leader("a").await;
    let first_worker = fleet.worker(&queue).await;
    fleet.start("far").await;
    let card = fleet.slack.card("far").await;
    fleet.slack.sees("witness-of-this-test").await;
    let _second_worker = fleet.worker(&queue).await;
    first_worker.signal(Signal::SIGTERM);
    first_worker.says("stopped").await;
    fleet.slack.approve(&card).await;
    fleet.ends(Reason::StepsPassed).await;

    let logs = fleet.ask("a", "logs far");
    let [draft, publish] = [0, 1].map(|nth| logs[nth]["text"].as_str().unwrap());
    assert!(draft.contains("as [secret]"), "{draft}");
    assert!(draft.contains("may not find work/login, as a secret is in it"), "{draft}");
    assert!(publish.contains("/far/workers/2/") && publish.ends_with("draft.md\nnotes\n"), "{publish}");
    assert_eq!(fleet.ledger(), ["kept"]);

    let file = servers::address("LOOPBOT_TEST_HISTORY");
    let history = [file.clone() + "-wal", file].map(|file| std::fs::read(file).unwrap_or_default()).concat();
    let history = String::from_utf8_lossy(&history);
    let is_there = |words: &str| {
        let in_base64 = |skip: usize| STANDARD_NO_PAD.encode(&words[skip..skip + (words.len() - skip) / 3 * 3]);
        [history.contains(words), (0..3).any(|skip| history.contains(&in_base64(skip)))]
    };
    assert_eq!(["witness-of-this-test", SECRET, PAGER].map(is_there), [[true; 2], [false; 2], [false; 2]]);
}

#[tokio::test]
#[ignore = "needs Temporal"]
async fn jobs_side_by_side_keep_their_own_files_and_one_that_would_overwrite_anothers_fails() {
    let write = |id: &str, file: &str| {
        let code = format!("touch ~/{id}; until [ -e ~/one ] && [ -e ~/two ]; do sleep .1; done; echo {id} >>{file}");
        json!({"id": id, "run": code, "needs": []})
    };
    for (second, reason) in [("b", Reason::StepsPassed), ("a", Reason::StepFailed)] {
        let read = json!({"id": "read", "run": "cat a b >>~/ledger", "needs": ["one", "two"]});
        let (fleet, queue) = with_steps(json!([write("one", "a"), write("two", second), read]), json!({})).await;
        let _bot = fleet.leader("a").await;
        let _worker = fleet.worker(&queue).await;
        fleet.start("far").await;
        let detail = fleet.ends(reason).await.ending.unwrap().detail;
        assert!(fleet.ledger() == ["one", "two"] || detail.contains("another job changed work/a"), "{detail}");
    }
}

#[tokio::test]
#[ignore = "needs Temporal"]
async fn stop_calls_back_a_command_that_no_worker_has_taken_and_lets_one_finish_that_has_begun() {
    let fleet = Fleet::on_sqlite().await;
    let (_bot, worker) = in_mid_command(&fleet).await;
    let queue = fleet.runs().await[0].dispatched[0].queue.to_string();
    let stop = async || fleet.slack.fake.command(ANA.slack, "C0000ALERTS", "stop fix").await;
    stop().await;
    tokio::time::sleep(std::time::Duration::from_secs(2)).await;
    fleet.desk.write("go", "");
    assert_eq!(fleet.ends(Reason::Stopped).await.gates[0].executions()[0].ended.as_ref().unwrap().tail, "all done");

    fleet.start("fix").await;
    let card = in_time("a new card", async || fleet.slack.fake.with_button("Approve").pop()).await;
    worker.signal(Signal::SIGTERM);
    worker.says("stopped").await;
    fleet.slack.approve(&card).await;
    stop().await;
    let run = fleet.ends(Reason::Stopped).await;
    let _late = fleet.worker(&queue).await;
    assert_eq!(run.gates[0].result(), Some(&Applied::Stopped("ana stopped the run, after 0 of 2 commands".into())));
    assert_eq!(fleet.ledger(), ["began", "ended"]);
}

#[tokio::test]
#[ignore = "needs Temporal"]
async fn a_bot_that_restarts_meanwhile_collects_the_real_result() {
    for signal in [Signal::SIGKILL, Signal::SIGTERM] {
        let fleet = Fleet::on_sqlite().await;
        let (bot, _worker) = in_mid_command(&fleet).await;
        bot.signal(signal);
        tokio::task::spawn_blocking(|| bot.wait()).await.unwrap();
        fleet.desk.write("go", "");
        fleet.marked("ended").await;
        let _bot = fleet.replica("a").await;
        let run = fleet.ends(Reason::PlanVerified).await;
        assert_eq!(run.gates[0].executions()[0].ended.as_ref().unwrap().tail, "all done");
        assert_eq!(fleet.ledger(), ["began", "ended", "second"]);
    }
}

#[tokio::test]
#[ignore = "needs Temporal"]
async fn so_does_another_replica() {
    let fleet = Fleet::new().await;
    let (a, _worker) = in_mid_command(&fleet).await;
    let b = fleet.replica("b").await;
    a.signal(Signal::SIGSTOP);
    b.says("waiting for a job that a worker already has").await;
    a.signal(Signal::SIGCONT);
    fleet.desk.write("go", "");
    fleet.ends(Reason::PlanVerified).await;
    assert_eq!(fleet.ledger(), ["began", "ended", "second"]);
    assert_eq!(fleet.ask("a", "logs fix")[1]["text"], "all done\n");
}

#[tokio::test]
#[ignore = "needs Temporal"]
async fn a_command_whose_worker_dies_has_an_unknown_outcome_and_no_second_start() {
    let fleet = Fleet::on_sqlite().await;
    let (_bot, worker) = in_mid_command(&fleet).await;
    let queue = fleet.runs().await[0].dispatched[0].queue.to_string();
    drop(worker);
    let _other = fleet.worker(&queue).await;
    fleet.desk.write("go", "");
    let run = fleet.ends(Reason::OutcomeUnknown).await;
    assert_eq!(
        run.gates[0].result(),
        Some(&Applied::Unknown("command 1 of 2 was started, and its worker stopped answering".into()))
    );
    assert_eq!(fleet.ledger(), ["began", "ended"]);
    fleet.slack.sees("outcome unknown").await;
}

#[tokio::test]
#[ignore = "needs Temporal"]
async fn a_worker_that_was_paused_does_not_start_what_the_bot_has_given_up() {
    let (fleet, queue) = with_steps(json!([{"id": "once", "run": mark("ran")}]), json!({})).await;
    let _bot = fleet.leader("a").await;
    let worker = fleet.worker(&queue).await;
    let is_polling = async || {
        let doctor = fleet.desk.start("doctor --config a.toml");
        doctor.says(&format!("queue {queue}")).await;
        doctor.log().contains("it has had").then_some(())
    };
    in_time("its first poll", is_polling).await;
    worker.signal(Signal::SIGSTOP);
    fleet.start("far").await;
    fleet.ends(Reason::OutcomeUnknown).await;
    worker.signal(Signal::SIGCONT);
    worker.says("not starting a job that the bot may have given up").await;
    assert_eq!(fleet.ledger(), [""; 0]);
}

#[tokio::test]
#[ignore = "needs Temporal"]
async fn a_step_that_can_run_again_does_when_its_worker_dies_and_its_leftovers_are_ended() {
    let code = "echo $$ >>~/ledger; [ -e ~/go ] || exec sleep 600";
    let (fleet, queue) = with_steps(json!([{"id": "look", "run": code, "idempotent": true}]), json!({})).await;
    let _bot = fleet.leader("a").await;
    let worker = fleet.worker(&queue).await;
    fleet.start("far").await;
    let first = in_time("the step", async || fleet.ledger().pop()).await;
    drop(worker);
    fleet.desk.write("go", "");
    let _again = fleet.worker(&queue).await;
    assert_eq!(fleet.ends(Reason::StepsPassed).await.jobs, 2);
    assert_eq!(std::fs::read(format!("/proc/{first}/cmdline")).unwrap_or_default(), b"");
}

#[tokio::test]
#[ignore = "needs Temporal"]
async fn logs_stalls_stop_and_timeouts_work_as_they_do_here() {
    let steps = json!([
        {"id": "brief", "run": "sleep 600", "timeout": "1s", "allow_failure": true},
        {"id": "wait", "run": "echo so far; sleep 600"},
    ]);
    let (fleet, queue) = with_steps(steps, json!({"stall_after": "5s"})).await;
    let _bot = fleet.leader("a").await;
    let _worker = fleet.worker(&queue).await;
    fleet.start("far").await;
    assert!(fleet.slack.sees("Step wait has printed nothing for").await.text.contains("so far"));
    let logs = fleet.ask("a", "logs far");
    assert!(logs[0]["text"].as_str().unwrap().contains("timed out") && logs[1]["text"] == "so far\n", "{logs}");
    fleet.slack.fake.command(ANA.slack, "C0000ALERTS", "stop far").await;
    fleet.ends(Reason::Stopped).await;
}

#[tokio::test]
#[ignore = "needs Temporal"]
async fn a_queue_with_no_worker_is_escalated_as_that_until_it_has_one() {
    let (fleet, queue) = with_steps(json!([{"id": "once", "run": mark("ran")}]), json!({})).await;
    let _bot = fleet.leader("a").await;
    fleet.start("far").await;
    fleet.ends(Reason::StepFailed).await;
    assert_eq!(fleet.escalations().await, [format!("no_worker:{queue}")]);
    fleet.slack.sees(&format!("loopbot worker --queue {queue}")).await;

    let _worker = fleet.worker(&queue).await;
    fleet.start("far").await;
    fleet.ends(Reason::StepsPassed).await;
    assert_eq!((fleet.escalations().await, fleet.ledger()), (vec![], vec!["ran".into()]));
}

#[tokio::test]
#[ignore = "needs Temporal"]
async fn an_agent_on_a_worker_asks_the_bot_before_each_call() {
    for (tokens, reason, calls) in [(100_000, Reason::StepsPassed, 1), (1, Reason::Tokens, 0)] {
        let steps = json!([{"id": "ask", "agent": {"prompt": "All well?"}, "post": true}]);
        let (fleet, queue) = with_steps(steps, json!({"budget": {"tokens": tokens}})).await;
        let program =
            format!("cat >/dev/null; echo called >>'{}'; echo All is well.", fleet.desk.path("ledger").display());
        fleet
            .desk
            .configure(&format!("agents.default = {{ kind = 'command', command = {} }}", json!(["sh", "-c", program])));
        let _bot = fleet.leader("a").await;
        let _worker = fleet.worker(&queue).await;
        fleet.start("far").await;
        let used = fleet.ends(reason).await.usage().tokens.total();
        assert_eq!((fleet.ledger().len(), used > 0), (calls, calls > 0));
    }
}

#[tokio::test]
#[ignore = "needs Temporal"]
async fn with_temporal_down_nothing_starts_and_the_run_says_so() {
    let (fleet, _) = with_steps(json!([{"id": "once", "run": mark("ran")}]), json!({})).await;
    let closed = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let config = fleet
        .desk
        .read("loopbot.toml")
        .replace(&servers::address("LOOPBOT_TEST_TEMPORAL"), &format!("http://{closed}"));
    fleet.desk.write("loopbot.toml", &config);
    let _bot = fleet.leader("a").await;
    fleet.start("far").await;
    let detail = fleet.ends(Reason::StepFailed).await.ending.unwrap().detail;
    assert!(detail.contains("could not start: Temporal does not answer"), "{detail}");
    fleet.desk.run("worker --queue far --config a.toml").exits(1).with("Temporal does not answer");
}
