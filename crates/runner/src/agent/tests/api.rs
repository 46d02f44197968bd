use std::time::{Instant, SystemTime};

use loopbot_model::Figure;

use super::*;

fn fails(status: u16) -> Reply {
    Reply::Status(status, None, json!({"error": {"message": format!("no luck with {MODEL_KEY}")}}))
}

fn busy(retry_after: &str) -> Reply {
    Reply::Status(429, Some(("retry-after", retry_after.into())), json!({}))
}

async fn against(replies: impl Into<Vec<Reply>>) -> (Ran, Usage, usize) {
    let world = World::new();
    let model = Model::start(replies).await;
    let (ran, engine) = ask(&world, model.work()).await;
    assert!(!format!("{ran:?}{}", world.last_log()).contains(MODEL_KEY));
    let asked =
        engine.heard().iter().filter(|report| matches!(report, AgentReport::Meter { next: Some(_), .. })).count();
    assert_eq!(asked, model.requests().len(), "each request is metered first");
    (ran, engine.used(), asked)
}

#[tokio::test]
async fn openai_gets_its_key_and_no_empty_list_of_tools() {
    let model = Model::start([says("logs")]).await;
    let (ran, engine) = ask(&World::new(), model.work()).await;
    assert_eq!((ran.stdout.as_deref(), engine.used()), (Some("logs"), Usage::counted(100, 10, None)));
    let Request { path, headers, body } = &model.requests()[0];
    assert_eq!((path.as_str(), body.get("tools")), ("/v1/chat/completions", None));
    assert_eq!(headers["authorization"], format!("Bearer {MODEL_KEY}"));
}

#[tokio::test]
async fn anthropic_gets_its_own_blocks_back_and_cached_tokens_count() {
    let usage = json!({"input_tokens": 1, "cache_read_input_tokens": 20, "cache_creation_input_tokens": 300, "output_tokens": 4});
    let blocks =
        json!([{"type": "thinking", "signature": "s"}, {"type": "tool_use", "id": "t1", "name": "rm", "input": {}}]);
    let reply = |content: &Value| Reply::Json(json!({"content": content, "usage": usage}));
    for ending in ["", "/v1/"] {
        let model = Model::start([reply(&blocks), reply(&json!([{"type": "text", "text": "logs"}]))]).await;
        let mut work = work(Provider::Anthropic);
        work.agent.base_url = Some(model.url.replace("/v1", ending).parse().unwrap());
        let (ran, engine) = ask(&World::new(), work).await;
        assert_eq!((ran.stdout.as_deref(), engine.used().tokens), (Some("logs"), Figure::reported(650)));
        let Request { path, headers, body } = &model.requests()[1];
        assert_eq!((path.as_str(), &body["messages"][1]["content"]), ("/v1/messages", &blocks));
        assert_eq!(headers["x-api-key"], MODEL_KEY);
        let result = &body["messages"][2]["content"][0];
        assert_eq!((&result["tool_use_id"], &result["is_error"]), (&json!("t1"), &json!(true)));
    }
}

#[tokio::test]
async fn anthropic_is_asked_to_cache_and_cached_tokens_have_their_own_price() {
    let usage = json!({"input_tokens": 1, "cache_read_input_tokens": 2000, "cache_creation_input_tokens": 400, "output_tokens": 4});
    let reply = |block: Value| Reply::Json(json!({"content": [block], "usage": usage}));
    let call = reply(json!({"type": "tool_use", "id": "t1", "name": "rm", "input": {}}));
    let model = Model::start([call.clone(), call, reply(json!({"type": "text", "text": "logs"}))]).await;
    let mut work = super::fixed::with_echo(model.serves(work(Provider::Anthropic)), ":");
    work.agent.price = Some(loopbot_model::Price { input: 1.0, output: 10.0 });
    let (_, engine) = ask(&World::new(), work).await;
    assert_eq!(engine.used().tokens, Figure::reported(3 * 2405));
    assert_eq!(engine.used().spend, Figure::estimated(3 * (1 + 200 + 500 + 40)));
    assert_eq!(model.requests().len(), 3);
    for Request { body, .. } in model.requests() {
        let last = &body["messages"].as_array().unwrap().last().unwrap()["content"][0];
        assert_eq!([&body["system"][0]["cache_control"]["type"], &last["cache_control"]["type"]], ["ephemeral"; 2]);
        assert_eq!(body.to_string().matches("cache_control").count(), 2);
    }
}

#[tokio::test]
async fn a_timeout_a_conflict_and_an_overload_are_waited_out() {
    for status in [408, 409, 529] {
        let (ran, used, requests) =
            against([Reply::Status(status, Some(("retry-after", "0".into())), json!({}))]).await;
        assert!(why(&ran).ends_with("(tried 6 times)") && requests == 6 && used.is_nothing(), "{ran:?}");
    }
    let began = Instant::now();
    assert!(against([fails(529), fails(529), says("logs")]).await.0.passed());
    assert!(began.elapsed() >= Duration::from_millis(2250), "one second and then two, less a quarter at most");
}

#[tokio::test]
async fn a_refused_or_missing_key_is_named_and_costs_nothing() {
    for status in [401, 403] {
        let (ran, used, requests) = against([fails(status)]).await;
        assert!(matches!(&ran.exit, Exit::Denied(why) if why.contains("`MODEL_KEY`")), "{ran:?}");
        assert_eq!((used, requests), (Usage::default(), 1));
    }
    let mut work = work(Provider::OpenAi);
    work.agent.api_key_env = Some("OTHER_KEY".into());
    let (ran, engine) = ask(&World::new(), work).await;
    assert!(matches!(&ran.exit, Exit::Denied(why) if why.contains("`OTHER_KEY` is not set")));
    assert!(engine.used().is_nothing());
}

#[tokio::test]
async fn a_429_waits_as_told_but_not_for_ever() {
    let began = Instant::now();
    let (ran, used, _) = against([busy("0.3"), says("logs")]).await;
    assert!(ran.passed() && used == Usage::counted(100, 10, None) && began.elapsed() >= Duration::from_millis(300));
    let (ran, _, requests) = against([busy("0")]).await;
    assert_eq!((why(&ran), requests), ("HTTP 429: {} (tried 6 times)", 6));
    for told in ["3600".into(), httpdate::fmt_http_date(SystemTime::now() + Duration::from_secs(3600))] {
        let (ran, _, requests) = against([busy(&told)]).await;
        assert!(why(&ran).contains("would pass the step's timeout") && requests == 1);
    }
    let no_credit = Reply::Status(429, None, json!({"error": {"code": "insufficient_quota"}}));
    assert_eq!(against([no_credit]).await.2, 1);
}

#[tokio::test]
async fn a_server_error_is_tried_twice_more_and_costs_only_if_it_may_have() {
    let results =
        tokio::join!(against([fails(500)]), against([fails(503)]), against([fails(504)]), against([Reply::Cut]));
    let results = [results.0, results.1, results.2, results.3];
    for ((ran, used, requests), is_free) in results.into_iter().zip([true, true, false, false]) {
        assert!(why(&ran).ends_with("(tried 3 times)") && requests == 3, "{ran:?}");
        assert_eq!(used.tokens.estimated / Usage::UNSEEN_ANSWER_TOKENS, if is_free { 0 } else { 3 });
    }
    let (ran, engine) = ask(&World::new(), work(Provider::OpenAi)).await;
    assert!(why(&ran).starts_with("no connection") && engine.used().is_nothing());
}

#[tokio::test]
async fn what_is_no_answer_says_why_and_is_not_tried_again() {
    let elsewhere = Model::start([says("logs")]).await;
    for (reply, reason) in [
        (fails(400), "HTTP 400: no luck with [secret]"),
        (Reply::Status(307, Some(("location", elsewhere.url.clone())), json!({})), "not followed"),
        (Reply::Json(json!({"error": "busy"})), "not a model's: busy"),
        (Reply::Json(json!([])), "no `choices`"),
        (chat(json!({"refusal": "I won't"}), "stop"), "refused: I won't"),
        (says(&"a".repeat(5 << 20)), "longer than 4 MiB"),
    ] {
        let (ran, _, requests) = against([reply]).await;
        assert!(why(&ran).contains(reason) && requests == 1, "{ran:?}");
    }
    assert!(elsewhere.requests().is_empty());
}

#[tokio::test]
async fn usage_that_is_missing_or_zero_is_guessed() {
    for usage in [Value::Null, json!({"prompt_tokens": 0, "completion_tokens": 0})] {
        let reply = Reply::Json(json!({"choices": [{"message": {"content": "logs"}}], "usage": usage}));
        let (ran, used, _) = against([reply]).await;
        assert!(ran.passed() && used.tokens.estimated > 0 && used.tokens.reported == 0);
    }
}

#[tokio::test]
async fn a_call_that_is_cut_short_is_charged() {
    let world = World::new();
    let model = Model::start([Reply::Hang]).await;
    let engine = Engine::lenient();
    let running = engine.start(&world, model.work());
    until("the request", || !model.requests().is_empty()).await;
    assert_eq!(running.cancel().await.exit, Exit::Cancelled);
    assert!(engine.used().tokens.estimated > Usage::UNSEEN_ANSWER_TOKENS);
    let (ran, engine) = ask(&world, AgentWork { timeout: Duration::from_secs(1), ..model.work() }).await;
    assert!(ran.exit == Exit::TimedOut && !engine.used().is_nothing());
}

#[tokio::test]
async fn the_engine_can_stop_the_first_call_the_next_or_a_run_of_tools() {
    let is_a_tool_call: fn(&AgentReport) -> bool = |report| matches!(report, AgentReport::ToolCalled(_));
    for (stops, requests, tool_calls) in
        [((|_| true) as fn(&AgentReport) -> bool, 0, 0), (has_counted, 1, 2), (is_a_tool_call, 1, 1)]
    {
        let model = Model::start([calls(&[("a", json!({})), ("b", json!({}))])]).await;
        let engine = Engine::stopping(stops);
        assert_eq!(engine.start(&World::new(), model.work()).ran().await.exit, Exit::Cancelled);
        assert_eq!((model.requests().len(), engine.tool_calls().len()), (requests, tool_calls));
        assert_eq!(engine.used().tokens, Figure::reported(110 * requests as u64));
    }
}

#[tokio::test]
async fn a_model_cannot_call_tools_for_ever() {
    let (ran, _, requests) = against([calls(&[("a", json!({}))])]).await;
    assert_eq!((why(&ran), requests), ("it called tools more than 40 times", 41));
}

#[tokio::test]
async fn the_half_of_a_count_that_is_missing_is_guessed() {
    for usage in [json!({"prompt_tokens": 0, "completion_tokens": 7}), json!({"prompt_tokens": 7})] {
        let reply = Reply::Json(json!({"choices": [{"message": {"content": "logs"}}], "usage": usage}));
        let (_, used, _) = against([reply]).await;
        assert!(used.tokens.estimated > 0 && used.tokens.reported == 7, "{used:?}");
    }
}

#[tokio::test]
async fn arguments_that_are_no_object_are_not_sent_back() {
    let call = |arguments| json!({"id": "c", "type": "function", "function": {"name": "echo", "arguments": arguments}});
    let calls = [r#"{"text": "hi"#, "", "[]", r#"{"text": "hi"}"#].map(call);
    let model = Model::start([chat(json!({"role": "assistant", "tool_calls": calls}), "stop"), says("logs")]).await;
    let (ran, engine) = ask(&World::new(), super::fixed::with_echo(model.work(), "echo")).await;
    let sent = &model.requests()[1].body["messages"][2]["tool_calls"];
    assert_eq!(*sent, json!(["{}", "{}", "{}", r#"{"text": "hi"}"#].map(call)));
    let refused: Vec<_> = engine.tool_calls().iter().map(|look| look.problem.is_some()).collect();
    assert!(ran.passed() && refused == [true, true, true, false]);
}

#[tokio::test]
async fn an_answer_that_is_counted_as_nothing_is_believed() {
    let usage = json!({"prompt_tokens": 7, "completion_tokens": 0});
    let (_, used, _) =
        against([Reply::Json(json!({"choices": [{"message": {"content": "logs"}}], "usage": usage}))]).await;
    assert_eq!((used.tokens.reported, used.tokens.estimated), (7, 0));
}
