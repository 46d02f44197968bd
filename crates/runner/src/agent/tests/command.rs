use std::path::Path;

use super::fixed::with_echo;
use super::*;

#[tokio::test]
async fn a_command_gets_its_prompt_its_key_and_a_home_that_is_then_removed() {
    let world = World::new();
    let mut work = program(&world, Provider::Command, r#"env >"$OUT/env"; echo "$HOME" >"$OUT/home"; cat"#);
    work.env.insert("LOOP_NAME".into(), "trim".into());
    let (ran, engine) = ask(&world, work).await;
    assert_eq!(ran.stdout.unwrap(), "You investigate.\n\nWhy is the disk full?");
    assert!(engine.used().tokens.estimated > 0 && engine.used().tokens.reported == 0);
    let env = world.line("env").await;
    let home = world.line("home").await;
    for wanted in
        [&format!("MODEL_KEY={MODEL_KEY}"), "LOOP_NAME=trim", "LOOP_JOB_ID=", "LOOP_MCP_URL=http://127.0.0.1:"]
    {
        assert!(env.contains(wanted), "{wanted}");
    }
    assert!(!env.contains("CARGO_") && home.contains("loopbot-agent-") && !Path::new(&home).exists());
}

#[tokio::test]
async fn a_command_that_fails_or_is_missing_gives_no_answer() {
    let world = World::new();
    let mut work = program(&world, Provider::Command, r#"echo half; echo "bad $MODEL_KEY" >&2; exit 2"#);
    let (ran, engine) = ask(&world, work.clone()).await;
    assert!(why(&ran) == "`sh` exited with 2: bad [secret]" && !engine.used().is_nothing(), "{ran:?}");
    work.agent.command = vec!["no-such-agent".into()];
    let (ran, engine) = ask(&world, work).await;
    assert!(matches!(ran.exit, Exit::NotStarted(why) if why.contains("install it")) && engine.used().is_nothing());
}

#[tokio::test]
async fn the_deadline_ends_all_that_it_started_though_it_reads_nothing() {
    let world = World::new();
    let work = program(&world, Provider::Command, r#"sleep 60 & echo $! >"$OUT/child"; wait"#);
    let work = AgentWork { timeout: Duration::from_secs(1), prompt: "a".repeat(1 << 20), ..work };
    let (ran, engine) = ask(&world, work).await;
    assert!(ran.exit == Exit::TimedOut && !engine.used().is_nothing());
    world.gone("child").await;
}

#[tokio::test]
async fn nothing_starts_unless_the_engine_agrees() {
    let world = World::new();
    let engine = Engine::stopping(|_| true);
    let ran = engine.start(&world, program(&world, Provider::Command, r#": >"$OUT/ran""#)).ran().await;
    assert!(ran.exit == Exit::Cancelled && engine.used().is_nothing() && !world.file("ran").exists());
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn what_a_crash_leaves_is_found() {
    let world = World::new();
    let work = program(&world, Provider::Command, r#"echo "$HOME" >"$OUT/home"; echo $$ >"$OUT/pid"; sleep 60"#);
    let running = Engine::lenient().start(&world, work);
    world.pid("pid").await;
    let job = running.crash().await;
    let home = world.line("home").await;
    // A real crash runs no destructor.
    std::fs::create_dir_all(&home).unwrap();
    world.runner.end_leftovers(job).await.unwrap();
    world.gone("pid").await;
    assert!(!Path::new(&home).exists());
}

#[tokio::test]
async fn tools_are_served_over_mcp_only_with_the_jobs_token_and_only_while_it_runs() {
    let world = World::new();
    let engine = Engine::lenient();
    let work = program(&world, Provider::Command, r#"echo "$LOOP_MCP_URL $LOOP_MCP_TOKEN" >"$OUT/mcp"; sleep 60"#);
    let running = engine.start(&world, with_echo(work, r#"echo "said $text""#));
    let line = world.line("mcp").await;
    let (url, token) = line.split_once(' ').unwrap();
    let post = async |token: &str, method: &str, params: Value| {
        let request = reqwest::Client::builder().no_proxy().build().unwrap().post(url).bearer_auth(token);
        let body = json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params});
        request.header("accept", "application/json, text/event-stream").json(&body).send().await
    };
    let call = json!({"name": "echo", "arguments": {"text": "hi"}});
    assert_eq!(post("guess", "tools/call", call.clone()).await.unwrap().status(), 401);
    let listed: Value = post(token, "tools/list", json!({})).await.unwrap().json().await.unwrap();
    assert_eq!(listed["result"]["tools"][0]["inputSchema"]["required"], json!(["text"]));
    let called: Value = post(token, "tools/call", call).await.unwrap().json().await.unwrap();
    assert_eq!(called["result"]["content"][0]["text"], loopbot_model::expr::untrusted("said hi"));
    assert_eq!(engine.tool_calls().iter().map(|look| &look.call).collect::<Vec<_>>(), ["echo text=hi"]);
    running.cancel().await;
    assert!(!post(token, "tools/list", json!({})).await.is_ok_and(|reply| reply.status().is_success()));
}
