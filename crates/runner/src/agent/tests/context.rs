use super::fixed::with_echo;
use super::*;

/// This command prints about 14 KiB.
const LONG_LOG: &str = "yes 'GET /index.html 200 in 12 ms' | head -n 480";

fn counted(reply: Reply, prompt_tokens: u64, server: &str) -> Reply {
    let Reply::Json(mut body) = reply else { panic!("no answer") };
    (body["usage"]["prompt_tokens"], body["system_fingerprint"]) = (prompt_tokens.into(), server.into());
    Reply::Json(body)
}

fn tool_calls(prompt_tokens: u64, server: &str) -> Reply {
    counted(calls(&[("echo", json!({"text": "hi"}))]), prompt_tokens, server)
}

fn loaded(context_length: u64) -> Reply {
    let models = json!([{"name": "other:latest", "context_length": 1}, {"name": "small:latest", "context_length": context_length}]);
    Reply::Json(json!({"models": models}))
}

#[tokio::test]
async fn ollama_is_not_sent_more_than_its_context_holds() {
    let model = Model::start([tool_calls(300, "fp_ollama"), loaded(4096)]).await;
    let (ran, _) = ask(&World::new(), with_echo(model.work(), LONG_LOG)).await;
    assert!(why(&ran).contains("context of 4096 tokens") && why(&ran).contains("OLLAMA_CONTEXT_LENGTH"), "{ran:?}");
    let paths: Vec<_> = model.requests().into_iter().map(|request| request.path).collect();
    assert_eq!(paths, ["/v1/chat/completions", "/api/ps"]);

    let model =
        Model::start([tool_calls(300, "fp_ollama"), loaded(32_768), counted(says("logs"), 7000, "fp_ollama")]).await;
    assert!(ask(&World::new(), with_echo(model.work(), LONG_LOG)).await.0.passed());
}

#[tokio::test]
async fn an_answer_to_a_prompt_that_ollama_has_cut_is_not_taken() {
    let unknown = Reply::Status(404, None, json!({}));
    for (count, loaded, lines, passes) in [
        (4096, loaded(4096), 400, false),
        (2050, loaded(4096), 300, false),
        (4096, unknown, 900, false),
        (3000, loaded(4096), 300, true),
    ] {
        let model = Model::start([counted(says("logs"), count, "fp_ollama"), loaded]).await;
        let work = AgentWork { prompt: "GET /index.html 200 in 1 ms.\n".repeat(lines), ..model.work() };
        let (ran, engine) = ask(&World::new(), work).await;
        assert!(if passes { ran.passed() } else { why(&ran).contains("dropped part") }, "{count} {ran:?}");
        assert_eq!(engine.used().tokens.reported, count + 10);
    }
}

#[tokio::test]
async fn any_server_that_reads_less_than_it_was_sent_is_found_out() {
    for (count, passes) in [(164, false), (900, false), (7000, true), (300, true)] {
        let model = Model::start([tool_calls(300, "proxy"), counted(says("logs"), count, "proxy")]).await;
        let (ran, _) = ask(&World::new(), with_echo(model.work(), LONG_LOG)).await;
        assert!(if passes { ran.passed() } else { why(&ran).contains("dropped part") }, "{count} {ran:?}");
    }
}
