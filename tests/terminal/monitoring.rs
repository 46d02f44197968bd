//! The log's formats, and the keys and tokens for Sentry and LangSmith.

use serde_json::{Value, json};

use super::desk::Desk;
use crate::fakes::monitors::{LANGSMITH_KEY, Monitors, SENTRY_TOKEN};

/// With the loop `leak`, which fails, and has these keys.
fn leaking(keys: &str) -> Desk {
    let mut desk = Desk::new();
    desk.env.extend([("SENTRY_AUTH_TOKEN", SENTRY_TOKEN.into()), ("LANGSMITH_API_KEY_FILE", "key".into())]);
    desk.write("key", LANGSMITH_KEY);
    let step = format!("{{ id: {SENTRY_TOKEN}, run: 'cat ~/key; exit 3' }}");
    desk.write("manifests/leak.yaml", &format!("version: 1\nname: leak\nobjective: Done.\nsteps: [{step}]\n{keys}\n"));
    desk
}

#[test]
fn each_line_about_a_run_has_its_ids_in_either_format() {
    let mut desk = Desk::new();
    desk.add_plan("trim", "low", &["true"]);
    desk.env.extend([("RUST_LOG", "loopbot=debug".into()), ("LOOPBOT_LOG_FORMAT", "json".into())]);
    let log =
        desk.run("run trim").stderr + &desk.run(&format!("approve {}", desk.open_gate().unwrap())).exits(0).stderr;
    let lines = log.lines().filter(|line| line.starts_with('{'));
    let id = desk.json("runs")[0]["id"].clone();
    let lines: Vec<Value> = lines.map(|line| serde_json::from_str(line).unwrap()).collect();
    let steps = [("started", None), ("starting", Some("plan")), ("decision", Some("review"))];
    for (words, step) in steps.into_iter().chain([("running an approved", Some("execute")), ("ended", None)]) {
        let line = lines.iter().find(|line| line["message"].as_str().unwrap().starts_with(words)).expect(words);
        let span = &line["span"];
        assert_eq!((&span["run_id"], &span["loop_name"], span["step"].as_str()), (&id, &json!("trim"), step), "{line}");
    }

    desk.env.push(("LOOPBOT_LOG_FORMAT", "xml".into()));
    let said = desk.run("run trim").with("LOOPBOT_LOG_FORMAT must be `text` or `json`");
    said.with(&format!(
        "job{{run_id={} loop_name=trim step=plan job=1}}",
        desk.json("runs")[0]["id"].as_str().unwrap()
    ));
}

#[test]
fn a_token_is_masked_in_the_json_log_and_in_output() {
    let mut desk = leaking("");
    desk.env.extend([("RUST_LOG", "loopbot=debug".into()), ("LOOPBOT_LOG_FORMAT", "json".into())]);
    let log = desk.run("run leak").exits(1).stderr;
    assert!(log.contains(r#""step":"[secret]""#) && !log.contains(SENTRY_TOKEN), "{log}");
    assert!(!desk.run("logs leak").with("[secret]").stdout.contains(LANGSMITH_KEY));
}

#[test]
fn check_points_at_a_value_that_cannot_work() {
    let desk = leaking("sentry_dsn: https://sentry.invalid/7\nlangsmith_project: \"a\\nb\"");
    desk.run("check").exits(1).with("this is not a Sentry DSN").with("cannot be the name of a LangSmith project");
    desk.configure("sentry_dsn = 'none'\n[otlp]\n[langsmith]\napi_url = 'smith'");
    let said = desk.run("check").exits(1).with("this is not a Sentry DSN").with("`[otlp]` needs a `url`");
    said.with("`api_url` is not a web address");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn state_json_has_a_value_an_opt_out_or_neither_and_follows_the_config() {
    let desk = leaking("sentry_dsn: ''");
    let monitors = Monitors::start().await;
    let state = || serde_json::from_str::<Value>(&desk.read("data/.loops/leak/state.json")).unwrap();
    desk.run("run leak").exits(1);
    assert_eq!(state(), json!({"slug": "leak", "autonomy_level": 1, "sentry_dsn": ""}));
    desk.configure(&format!("sentry_dsn = '{}'\nlangsmith_project = 'ops'\n{}", monitors.dsn(7), monitors.apis()));
    desk.run("pause hello").exits(0);
    assert_eq!(state(), json!({"slug": "leak", "autonomy_level": 1, "sentry_dsn": "", "langsmith_project": "ops"}));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_build_asks_for_the_keys_that_it_can_act_on_and_warns_of_the_others() {
    let monitors = Monitors::start().await;
    for (key, value, is_built) in [
        ("sentry_dsn", &*monitors.dsn(7), cfg!(feature = "sentry")),
        ("langsmith_project", "ops", cfg!(feature = "otlp")),
    ] {
        let desk = Desk::new();
        desk.write("loopbot.toml", &desk.read("loopbot.toml").replace("[hosts", "roles = ['admin']\n[hosts"));
        desk.add_plan("trim", "low", &["true"]);
        assert_eq!(desk.run("promote trim").exits(1).stderr.contains(&format!("Set `{key}`")), is_built);
        assert!(!desk.run("health").stdout.contains("not checked"), "nobody has configured it");
        desk.run("health --json").with(&format!("no {key} is set"));
        desk.configure(&format!("{key} = '{value}'\n{}", monitors.apis()));
        assert!(!desk.run("promote trim").exits(1).with("It needs evidence").stderr.contains(key));
        for verb in ["check", "health"] {
            let warning = format!("`{key}` is set, but this build sends nothing");
            assert_eq!(desk.run(verb).exits(0).stdout.contains(&warning), !is_built, "{verb}");
        }
    }
}

#[cfg(feature = "otlp")]
#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_key_for_a_whole_organization_works_once_its_workspace_is_named() {
    const WORKSPACE: &str = "5f0c2a7e-1b3d-4c59-8e6a-9d7b4f1a2c30";
    let desk = leaking("langsmith_project: ops");
    let monitors = Monitors::start().await;
    monitors.state().workspace = Some(WORKSPACE);
    desk.configure(&monitors.apis());
    desk.run("doctor").exits(1).with("set `workspace_id` under `[langsmith]`");
    desk.configure(&format!("workspace_id = '{WORKSPACE}'"));
    desk.run("doctor").with("LangSmith: it takes the key");
    desk.run("run leak").exits(1);
    assert_eq!(monitors.state().traces.len(), 1);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn doctor_asks_healthchecks_about_its_check_and_sends_no_ping() {
    const KNOWN: &str = "5f0c2a7e-1b3d-4c59-8e6a-9d7b4f1a2c30";
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    let answer =
        async |uri: axum::http::Uri| if uri.path() == format!("/{KNOWN}/log") { "OK" } else { "OK (not found)" };
    tokio::spawn(axum::serve(listener, axum::Router::new().fallback(answer)).into_future());
    for (path, code, words) in [
        (KNOWN, 0, "Healthchecks knows this check"),
        (&KNOWN.replace('5', "6"), 1, "it has no such check"),
        ("api/push/token", 0, "not checked  dead-man ping"),
    ] {
        let desk = Desk::new();
        desk.configure(&format!("[pulse]\nurl = 'http://{address}/{path}'"));
        assert!(!desk.run("doctor").exits(code).with(words).stdout.contains(path));
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn doctor_offers_an_agent_a_tool_and_stops_one_that_keeps_calling_it() {
    use crate::fakes::model::{FakeModel, MODEL_KEY, Reply};
    let ping = || Reply::Tool("ping", json!({}));
    let model = FakeModel::start([ping(), Reply::Text("ready".into()), ping(), ping(), ping(), ping()]).await;
    let mut desk = Desk::new();
    desk.configure(&model.config("default"));
    desk.env.push(("MODEL_KEY", MODEL_KEY.into()));
    desk.run("doctor --ask-agents").exits(0).with("after a call of its tool");
    desk.run("doctor --ask-agents").exits(1).with("it keeps calling its tool");
    assert!(model.requests().len() == 5 && model.requests()[0].contains(r#""name":"ping""#));
}

#[cfg(all(feature = "otlp", feature = "sentry"))]
mod sending {
    use super::*;
    use crate::fakes::monitors::Mood;

    fn desk_for(monitors: &Monitors) -> Desk {
        let desk = leaking(&format!("sentry_dsn: {}", monitors.dsn(8)));
        desk.configure(&format!("sentry_dsn = '{}'\nlangsmith_project = 'ops'\n{}", monitors.dsn(7), monitors.apis()));
        desk
    }

    #[tokio::test(flavor = "multi_thread", worker_threads = 1)]
    async fn a_failure_reaches_both_masked_and_health_reads_it_back() {
        let monitors = Monitors::start().await;
        let desk = desk_for(&monitors);
        let unknown = json!({"status": "not_checked", "why": "it has no project “ops” yet"});
        assert_eq!(desk.json("health leak")["loops"][0]["langsmith"], unknown);
        desk.run("run leak").exits(1);

        let events = monitors.state().events.clone();
        let traces = monitors.state().traces.clone();
        let [(8, event)] = &events[..] else { panic!("{events:?}") };
        assert_eq!(event["tags"]["run_id"], desk.json("runs")[0]["id"]);
        assert_eq!(event["fingerprint"], json!(["leak", "step_failed"]));
        assert!(event["extra"]["detail"].as_str().unwrap().contains("[secret]"), "{event}");
        let outline = traces[0].outline(|key| key == "error.type" || key == "process.exit.code");
        assert_eq!(outline, "leak error.type=step_failed\n  [secret] process.exit.code=3 error.type=failed\n");
        assert!(!format!("{event}{:?}", traces[0].spans).contains("made-up"));

        let health = desk.run("health").exits(0).stdout;
        insta::assert_snapshot!(health.rsplit("\n\n").next().unwrap());
        let counted = json!({"status": "checked", "traces": 1, "failed": 1, "tokens": null});
        assert_eq!(desk.json("health leak")["loops"][0]["langsmith"], counted);
    }

    #[tokio::test(flavor = "multi_thread", worker_threads = 1)]
    async fn what_is_refused_shows_in_health_without_the_token() {
        let monitors = Monitors::start().await;
        let desk = desk_for(&monitors);
        monitors.state().mood = Mood::Answers(422);
        desk.run("run leak").exits(1);
        monitors.state().mood = Mood::Answers(401);
        let said =
            desk.run("health leak").with("1 trace could not be sent to LangSmith in the last day: it answers 422");
        let said = said.with("Sentry, on leak: not checked (it answers 401 Unauthorized: no Bearer [secret]).");
        // The escalation's line names the step, whose id is the token only so that the exports' masking can be seen.
        let mut lines = said.stdout.lines().filter(|line| !line.contains("a step failed"));
        assert!(!lines.any(|line| line.contains("made-up")), "{}", said.stdout);

        let desk = leaking("");
        desk.configure(&monitors.collector());
        monitors.state().mood = Mood::RejectsSpans;
        desk.run("run leak").exits(1);
        desk.run("health")
            .with("could not be sent to the OTLP collector in the last day: it rejected 2 of the spans: old");
    }

    #[tokio::test(flavor = "multi_thread", worker_threads = 1)]
    async fn an_opt_out_sends_nothing_and_a_trace_waits_for_its_key() {
        let monitors = Monitors::start().await;
        let mut desk = desk_for(&monitors);
        desk.write(
            "manifests/quiet.yaml",
            &desk
                .read("manifests/leak.yaml")
                .replace("leak", "quiet")
                .replace(&monitors.dsn(8), "''\nlangsmith_project: ''"),
        );
        desk.run("run quiet").exits(1);
        assert_eq!(desk.json("health quiet")["loops"][0]["sentry"], json!({"status": "opted_out"}));
        assert_eq!(monitors.state().requests, 0);

        let tokens = std::mem::take(&mut desk.env);
        desk.run("run leak").exits(1);
        desk.run("health").with("1 trace not yet sent to LangSmith: LANGSMITH_API_KEY is not set");
        desk.env = tokens;
        let _service = desk.start("serve");
        crate::fakes::until("the trace", || monitors.state().traces.pop()).await;
    }
}
