//! The lines here have the shape of those of Claude Code 2.1 and Codex 0.177.

use loopbot_model::{Figure, Price};

use super::fixed::with_echo;
use super::*;

const HANG: &str = r#"echo $$ >"$OUT/pid"; exec sleep 60"#;

fn prints(lines: &[Value]) -> String {
    lines.iter().map(|line| format!("printf '%s\\n' '{line}'\n")).collect()
}

fn init(tools: Value, status: &str) -> Value {
    json!({"type": "system", "subtype": "init", "tools": tools, "mcp_servers": [{"name": "loopbot", "status": status}]})
}

fn claude(world: &World, lines: &[Value], then: &str) -> AgentWork {
    program(world, Provider::Claude, &(prints(&[init(json!([]), "connected")]) + &prints(lines) + then))
}

fn result(cost_basis: &str) -> Value {
    let usage = json!({"inputTokens": 100, "cacheReadInputTokens": 20, "outputTokens": 3, "costBasis": cost_basis});
    json!({"type": "result", "is_error": false, "result": "logs", "total_cost_usd": 0.5, "modelUsage": {"m": usage}})
}

fn retry(status: u16, delay: u64) -> Value {
    json!({"type": "system", "subtype": "api_retry", "error_status": status, "retry_delay_ms": delay})
}

#[tokio::test]
async fn claude_has_no_tools_of_its_own_and_no_secret_in_its_arguments() {
    let world = World::new();
    let spy = r#"printf '<%s>' "$@" >"$OUT/args"; echo >>"$OUT/args"; echo "$LOOP_MCP_TOKEN" >"$OUT/token"
        { cat; echo " $ANTHROPIC_API_KEY $ANTHROPIC_BASE_URL"; } >"$OUT/given""#;
    let (ran, _) = ask(&world, AgentWork { prompt: "/usage".into(), ..claude(&world, &[result("list")], spy) }).await;
    assert_eq!(ran.stdout.unwrap(), "logs");
    let arguments = world.line("args").await;
    assert!(arguments.contains("<--bare><--restricted><--strict-mcp-config><--tools><>"), "{arguments}");
    assert!(!arguments.contains(MODEL_KEY) && !arguments.contains(&world.line("token").await));
    assert_eq!(world.line("given").await, format!("Your task:\n\n/usage {MODEL_KEY} http://127.0.0.1:0"));
}

#[tokio::test]
async fn claudes_bill_counts_unless_it_is_made_up_or_the_config_has_a_price() {
    let world = World::new();
    let price = Some(Price { input: 1.0, output: 1.0 });
    for (basis, price, used) in [
        ("list", None, Usage::counted(120, 3, None).billed(0.5)),
        ("unknown", None, Usage::counted(120, 3, None)),
        ("list", price, Usage::counted(120, 3, price)),
    ] {
        let mut work = claude(&world, &[result(basis)], "");
        work.agent.price = price;
        assert_eq!(ask(&world, work).await.1.used(), used);
    }
}

#[tokio::test]
async fn claudes_failures_are_not_taken_for_answers() {
    let world = World::new();
    let error =
        json!({"type": "result", "subtype": "success", "is_error": true, "api_error_status": 400, "result": "no"});
    for (work, reason) in [
        (claude(&world, &[error], ""), "HTTP 400: no"),
        (claude(&world, &[], ""), "exited without a result"),
        (claude(&world, &[retry(429, 3_600_000)], HANG), "would pass the step's timeout"),
        (claude(&world, &[retry(500, 1), retry(500, 1), retry(500, 1)], HANG), "tried 3 times"),
        (claude(&world, &[init(json!(["Bash"]), "connected")], HANG), "kept its own tool \"Bash\""),
        (with_echo(claude(&world, &[init(json!([]), "failed")], HANG), ""), "could not connect"),
    ] {
        let (ran, _) = ask(&world, work).await;
        assert!(why(&ran).contains(reason), "{ran:?}");
    }
}

#[tokio::test]
async fn a_cli_is_ended_at_its_first_401() {
    let world = World::new();
    let error = json!({"type": "error", "message": "Reconnecting... 1/5 (unexpected status 401 Unauthorized: no)"});
    for work in [claude(&world, &[retry(401, 500)], HANG), codex(&world, &[], &[error], HANG)] {
        let (ran, engine) = ask(&world, work).await;
        assert!(matches!(ran.exit, Exit::Denied(_)) && engine.used().is_nothing(), "{ran:?}");
    }
}

#[tokio::test]
async fn claude_is_metered_while_it_runs_and_its_stray_calls_are_reported() {
    let world = World::new();
    let engine = Engine::stopping(has_counted);
    let streamed = |event| json!({"type": "stream_event", "event": event});
    let lines = [
        streamed(json!({"type": "message_start", "message": {"usage": {"input_tokens": 100, "output_tokens": 1}}})),
        json!({"type": "assistant", "message": {"content": [{"type": "tool_use", "name": "Bash", "input": {"c": "id"}}]}}),
        streamed(json!({"type": "message_delta", "delta": {"stop_reason": "tool_use"}, "usage": {"output_tokens": 9}})),
    ];
    assert_eq!(engine.start(&world, claude(&world, &lines, HANG)).ran().await.exit, Exit::Cancelled);
    assert_eq!(engine.used().tokens, Figure::reported(109));
    assert!(matches!(&engine.tool_calls()[..], [ToolCall { call, problem: Some(_), .. }] if call == "Bash c=id"));
}

fn codex(world: &World, session: &[Value], lines: &[Value], then: &str) -> AgentWork {
    let session = prints(&session.iter().map(|payload| json!({"payload": payload})).collect::<Vec<_>>());
    let record = format!("mkdir -p $CODEX_HOME/sessions/1; {{ :\n{session}}} >$CODEX_HOME/sessions/1/a.jsonl\n");
    program(world, Provider::Codex, &(prints(&[json!({"type": "turn.started"})]) + &record + &prints(lines) + then))
}

fn one_call() -> [Value; 3] {
    let count =
        json!({"type": "token_count", "info": {"total_token_usage": {"input_tokens": 100, "output_tokens": 9}}});
    [json!({"type": "custom_tool_call", "name": "apply_patch", "input": "*** Begin"}), count.clone(), count]
}

#[tokio::test]
async fn codex_has_no_files_and_its_last_message_is_the_answer() {
    let world = World::new();
    let message = |text| json!({"type": "item.completed", "item": {"type": "agent_message", "text": text}});
    let usage = json!({"input_tokens": 300, "cached_input_tokens": 200, "output_tokens": 20});
    let warning = json!({"type": "error", "message": "a warning"});
    let lines = [message("let me see"), warning, message("logs"), json!({"type": "turn.completed", "usage": usage})];
    let spy = r#"cp "$CODEX_HOME/config.toml" "$OUT"; echo "$CODEX_EXEC_SERVER_URL $OPENAI_API_KEY" >"$OUT/given""#;
    let instructions = "\"\"\"\n[features]\nshell_tool = true".to_owned();
    let work = AgentWork { instructions: instructions.clone(), ..codex(&world, &one_call(), &lines, spy) };
    let (ran, engine) = ask(&world, work).await;
    assert_eq!((ran.stdout.as_deref(), engine.used()), (Some("logs"), Usage::counted(300, 20, None)));
    assert_eq!(engine.tool_calls()[0].call, "apply_patch *** Begin");
    assert_eq!(world.line("given").await, format!("none {MODEL_KEY}"));
    let config: Value = toml::from_str(&world.line("config.toml").await).unwrap();
    assert!(config["features"]["shell_tool"] == false && config["developer_instructions"] == instructions);
}

#[tokio::test]
async fn codex_is_metered_from_its_session_while_it_runs_and_when_it_fails() {
    let world = World::new();
    let engine = Engine::stopping(has_counted);
    assert_eq!(engine.start(&world, codex(&world, &one_call(), &[], HANG)).ran().await.exit, Exit::Cancelled);
    assert!(engine.used().tokens.reported == 109 && engine.used().tokens.estimated > 0);

    let failed = json!({"type": "turn.failed", "error": {"message": "exceeded retry limit, last status: 429"}});
    let (ran, engine) = ask(&world, codex(&world, &one_call(), &[failed], "exit 1")).await;
    assert!(why(&ran).starts_with("HTTP 429"));
    assert_eq!(engine.used().tokens, Figure::reported(109));
}

#[tokio::test]
async fn a_retry_that_hangs_is_charged() {
    let world = World::new();
    let work = AgentWork { timeout: Duration::from_secs(2), ..claude(&world, &[retry(429, 1)], HANG) };
    let (ran, engine) = ask(&world, work).await;
    assert!(ran.exit == Exit::TimedOut && engine.used().tokens.estimated > 0, "{ran:?}");
}

#[tokio::test]
async fn codex_is_not_left_to_wait_past_the_deadline() {
    let world = World::new();
    let log = "echo 'WARN retrying retries=1 delay=49.9s error_kind=x http_status_code=429' >&2";
    let (ran, engine) = ask(&world, codex(&world, &[], &[], &format!("{log}; {HANG}"))).await;
    assert!(why(&ran).contains("would pass the step's timeout") && engine.used().is_nothing());
}

#[tokio::test]
async fn each_call_of_codex_that_nobody_counted_is_guessed() {
    let (world, [call, ..]) = (World::new(), one_call());
    let count = json!({"type": "token_count", "info": null});
    let session = [call.clone(), count.clone(), call, count];
    let (_, engine) = ask(&world, codex(&world, &session, &[json!({"type": "turn.completed"})], "")).await;
    assert_eq!(engine.used().tokens.estimated / Usage::UNSEEN_ANSWER_TOKENS, 2);
}
