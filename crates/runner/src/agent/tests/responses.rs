use loopbot_model::OpenAiApi;

use super::fixed::with_echo;
use super::*;

fn gives(output: Value) -> Reply {
    let usage = json!({"input_tokens": 100, "input_tokens_details": {"cached_tokens": 60}, "output_tokens": 10});
    Reply::Json(json!({"status": "completed", "error": null, "output": output, "usage": usage}))
}

fn message(text: &str, phase: &str) -> Value {
    json!({"type": "message", "role": "assistant", "phase": phase, "content": [{"type": "output_text", "text": text}]})
}

fn on_responses(model: &Model) -> AgentWork {
    let mut work = with_echo(model.work(), "echo \"$text\"");
    work.agent.api = Some(OpenAiApi::Responses);
    work
}

fn refuses_tools() -> Reply {
    let message = "Function tools with reasoning_effort are not supported for small in /v1/chat/completions. To use \
                   function tools, use /v1/responses or set reasoning_effort to 'none'.";
    Reply::Status(400, None, json!({"error": {"message": message}}))
}

#[tokio::test]
async fn a_call_goes_back_with_its_reasoning_and_its_result_and_nothing_is_stored() {
    let sealed = json!({"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "sealed"});
    let call = json!({"type": "function_call", "call_id": "c1", "name": "echo", "arguments": r#"{"text":"hi"}"#});
    let mut with_id = call.clone();
    with_id["id"] = "fc_1".into();
    let model = Model::start([
        gives(json!([sealed, {"type": "reasoning", "id": "rs_2", "summary": []}, with_id])),
        gives(json!([message("Let me see.", "commentary"), message("logs", "final_answer")])),
    ])
    .await;
    let (ran, engine) = ask(&World::new(), on_responses(&model)).await;
    assert_eq!((ran.stdout.as_deref(), engine.used()), (Some("logs"), Usage::counted(200, 20, None)));
    let Request { path, headers, body } = &model.requests()[1];
    assert_eq!((path.as_str(), &body["store"]), ("/v1/responses", &json!(false)));
    assert_eq!(headers["authorization"], format!("Bearer {MODEL_KEY}"));
    assert_eq!((&body["tools"][0]["name"], &body["tools"][0]["strict"]), (&json!("echo"), &json!(false)));
    let result =
        json!({"type": "function_call_output", "call_id": "c1", "output": loopbot_model::expr::untrusted("hi")});
    assert_eq!(body["input"], json!([{"role": "user", "content": "Why is the disk full?"}, sealed, call, result]));
}

#[tokio::test]
async fn what_is_cut_off_filtered_or_refused_is_no_answer() {
    let ended = |reason| {
        let output = [message("lo", "final_answer")];
        Reply::Json(json!({"status": "incomplete", "incomplete_details": {"reason": reason}, "output": output}))
    };
    for (reply, reason) in [
        (ended("max_output_tokens"), "was cut off"),
        (ended("content_filter"), "content filter"),
        (gives(json!([{"type": "message", "content": [{"type": "refusal", "refusal": "No."}]}])), "refused: No."),
        (Reply::Json(json!({"status": "queued", "output": []})), "`queued`"),
    ] {
        let (ran, _) = ask(&World::new(), on_responses(&Model::start([reply]).await)).await;
        assert!(!ran.passed() && format!("{ran:?}").contains(reason), "{ran:?}");
    }
}

#[tokio::test]
async fn a_gateway_that_asks_for_responses_gets_them_unless_the_config_says_otherwise() {
    let model = Model::start([refuses_tools(), gives(json!([message("logs", "final_answer")]))]).await;
    let world = World::new();
    assert_eq!(ask(&world, with_echo(model.work(), ":")).await.0.stdout.as_deref(), Some("logs"));
    let paths: Vec<_> = model.requests().into_iter().map(|request| request.path).collect();
    assert_eq!(paths, ["/v1/chat/completions", "/v1/responses"]);
    assert!(world.last_log().contains("asking again through the Responses API"));

    let model = Model::start([refuses_tools()]).await;
    let mut work = with_echo(model.work(), ":");
    work.agent.api = Some(OpenAiApi::ChatCompletions);
    assert!(why(&ask(&world, work).await.0).contains("use /v1/responses") && model.requests().len() == 1);
}

#[test]
fn only_openai_itself_is_asked_through_responses_at_first() {
    let api = |base_url: Option<&str>| {
        Agent { base_url: base_url.map(|url| url.parse().unwrap()), ..work(Provider::OpenAi).agent }.openai_api()
    };
    for url in [None, Some("https://api.openai.com/v1"), Some("https://eu.api.openai.com/v1")] {
        assert_eq!(api(url), OpenAiApi::Responses, "{url:?}");
    }
    for url in ["http://127.0.0.1:11434/v1", "https://myapi.openai.com.example/v1"] {
        assert_eq!(api(Some(url)), OpenAiApi::ChatCompletions, "{url}");
    }
}

#[tokio::test]
async fn extra_parameters_are_in_every_request() {
    let model = Model::start([calls(&[("a", json!({}))]), says("logs")]).await;
    let mut work = model.work();
    work.agent.extra_body.insert("reasoning_effort".into(), "none".into());
    ask(&World::new(), work).await;
    let efforts: Vec<_> =
        model.requests().into_iter().map(|request| request.body["reasoning_effort"].clone()).collect();
    assert_eq!(efforts, ["none", "none"]);
}
