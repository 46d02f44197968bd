//! A scripted model that speaks Chat Completions.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use axum::Json;
use axum::http::StatusCode;
use serde_json::{Value, json};

pub const MODEL_KEY: &str = "made-up-model-key";

pub enum Reply {
    Text(String),
    Tool(&'static str, Value),
    Status(u16),
    Hang,
}

pub struct FakeModel {
    url: String,
    requests: Arc<Mutex<Vec<String>>>,
}

impl FakeModel {
    /// Each reply uses 1,000 tokens. Past the end of its script, it refuses.
    pub async fn start(replies: impl IntoIterator<Item = Reply>) -> Self {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.expect("a free port");
        let url = format!("http://{}/v1", listener.local_addr().expect("a bound address"));
        let script = Arc::new(Mutex::new(VecDeque::from_iter(replies)));
        let requests = Arc::<Mutex<Vec<_>>>::default();
        let heard = requests.clone();
        let answer = async move |request: String| {
            heard.lock().expect("no panic").push(request);
            let reply = script.lock().expect("no panic").pop_front().unwrap_or(Reply::Status(400));
            let (message, stop) = match reply {
                Reply::Text(text) => (json!({"role": "assistant", "content": text}), "stop"),
                Reply::Tool(name, arguments) => {
                    let function = json!({"name": name, "arguments": arguments.to_string()});
                    let calls = [json!({"id": "call_1", "type": "function", "function": function})];
                    (json!({"role": "assistant", "content": null, "tool_calls": calls}), "tool_calls")
                }
                Reply::Status(status) => {
                    return (
                        StatusCode::from_u16(status).expect("a status"),
                        Json(json!({"error": {"message": "no"}})),
                    );
                }
                Reply::Hang => std::future::pending().await,
            };
            let usage = json!({"prompt_tokens": 900, "completion_tokens": 100});
            (StatusCode::OK, Json(json!({"choices": [{"message": message, "finish_reason": stop}], "usage": usage})))
        };
        tokio::spawn(axum::serve(listener, axum::Router::new().fallback(answer)).into_future());
        Self { url, requests }
    }

    /// Its table in a config.
    pub fn config(&self, name: &str) -> String {
        let url = &self.url;
        format!(
            "[agents.{name}]\nkind = \"openai\"\nmodel = \"{name}-model\"\nbase_url = \"{url}\"\napi_key_env = \"MODEL_KEY\"\n"
        )
    }

    /// Their bodies, oldest first.
    pub fn requests(&self) -> Vec<String> {
        self.requests.lock().expect("no panic").clone()
    }
}
