//! Whole jobs, against a scripted model on loopback and scripts that stand in for the CLIs.

mod answers;
mod api;
mod cli;
mod command;
mod context;
mod fixed;
mod hosts;
mod repo;
mod responses;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::http::{HeaderMap, Uri};
use axum::response::Response;
use loopbot_model::{Access, Agent, AgentReport, AgentWork, Exit, Provider, Ran, ToolCall, Tools, Usage, Work};
use serde_json::{Value, json};
use tokio::net::TcpListener;

use crate::JobControl;
use crate::testing::{MODEL_KEY, Running, SECRET, World, until};

/// A stand-in engine that records each report, and refuses those for which `stops` is true.
struct Engine {
    heard: Mutex<Vec<AgentReport>>,
    stops: fn(&AgentReport) -> bool,
}

#[async_trait::async_trait]
impl JobControl for Engine {
    async fn report(&self, report: AgentReport) -> bool {
        let goes_on = !(self.stops)(&report);
        self.heard.lock().unwrap().push(report);
        goes_on
    }
}

impl Engine {
    fn stopping(stops: fn(&AgentReport) -> bool) -> Arc<Self> {
        Arc::new(Self { heard: Mutex::default(), stops })
    }

    fn lenient() -> Arc<Self> {
        Self::stopping(|_| false)
    }

    fn start(self: &Arc<Self>, world: &World, work: AgentWork) -> Running {
        world.start_under(self.clone(), Work::Agent(Box::new(work)))
    }

    fn heard(&self) -> Vec<AgentReport> {
        self.heard.lock().unwrap().clone()
    }

    /// The final count, with which every job must end.
    fn used(&self) -> Usage {
        match self.heard().last() {
            Some(AgentReport::Meter { used, next: None }) => *used,
            other => panic!("the last report is {other:?}"),
        }
    }

    fn tool_calls(&self) -> Vec<ToolCall> {
        let look = |report| if let AgentReport::ToolCalled(look) = report { Some(look) } else { None };
        self.heard().into_iter().filter_map(look).collect()
    }
}

fn has_counted(report: &AgentReport) -> bool {
    matches!(report, AgentReport::Meter { used, .. } if used.tokens.reported > 0)
}

async fn ask(world: &World, work: AgentWork) -> (Ran, Arc<Engine>) {
    let engine = Engine::lenient();
    (engine.start(world, work).ran().await, engine)
}

fn why(ran: &Ran) -> &str {
    match &ran.exit {
        Exit::NoAnswer(why) => why,
        other => panic!("{other:?}"),
    }
}

/// A test that calls a model must set `base_url`: nothing listens at this one.
fn work(kind: Provider) -> AgentWork {
    AgentWork {
        agent: Agent {
            name: "default".into(),
            kind,
            model: Some("small".into()),
            base_url: Some("http://127.0.0.1:0/v1".parse().unwrap()),
            api_key_env: Some("MODEL_KEY".into()),
            command: Vec::new(),
            price: None,
            api: None,
            extra_body: BTreeMap::new(),
        },
        instructions: "You investigate.".into(),
        prompt: "Why is the disk full?".into(),
        timeout: Duration::from_secs(30),
        output: None,
        schema: None,
        artifact: None,
        hosts: BTreeMap::new(),
        tools: Tools::default(),
        env: BTreeMap::new(),
        secrets: Vec::new(),
        checkout: None,
        access: Access::Read,
    }
}

/// An agent whose program is this shell code. `$OUT` is where [`World::line`] reads.
fn program(world: &World, kind: Provider, code: &str) -> AgentWork {
    world.folder.make_work().unwrap();
    let mut work = work(kind);
    let code = format!("OUT='{}'\n{code}", world.folder.work().display());
    work.agent.command = ["/bin/sh", "-c", &code, "agent"].map(Into::into).into();
    work
}

fn plan() -> Value {
    json!({"title": "Trim", "host": "web1", "risk": "low", "commands": ["true"]})
}

#[derive(Clone)]
enum Reply {
    Json(Value),
    Status(u16, Option<(&'static str, String)>, Value),
    /// The connection closes half way through the body.
    Cut,
    Hang,
}

fn chat(message: Value, finish_reason: &str) -> Reply {
    let usage = json!({"prompt_tokens": 100, "completion_tokens": 10});
    Reply::Json(json!({"choices": [{"message": message, "finish_reason": finish_reason}], "usage": usage}))
}

fn says(text: &str) -> Reply {
    chat(json!({"role": "assistant", "content": text}), "stop")
}

fn calls(calls: &[(&str, Value)]) -> Reply {
    let call = |(name, arguments): &(&str, Value)| json!({"id": name, "type": "function", "function": {"name": name, "arguments": arguments.to_string()}});
    chat(json!({"role": "assistant", "tool_calls": calls.iter().map(call).collect::<Value>()}), "tool_calls")
}

#[derive(Clone)]
struct Request {
    path: String,
    headers: HeaderMap,
    body: Value,
}

/// A scripted model, which gives its replies in order and then repeats the last one.
struct Model {
    url: String,
    requests: Arc<Mutex<Vec<Request>>>,
}

impl Model {
    async fn start(replies: impl Into<Vec<Reply>>) -> Self {
        let replies = replies.into();
        let requests = Arc::new(Mutex::new(Vec::new()));
        let seen = requests.clone();
        let answer = move |uri: Uri, headers: HeaderMap, body: String| {
            let mut seen = seen.lock().unwrap();
            let reply = replies[seen.len().min(replies.len() - 1)].clone();
            let body = if body.is_empty() { Value::Null } else { serde_json::from_str(&body).unwrap() };
            seen.push(Request { path: uri.path().into(), headers, body });
            respond(reply)
        };
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}/v1", listener.local_addr().unwrap());
        tokio::spawn(axum::serve(listener, Router::new().fallback(answer)).into_future());
        Self { url, requests }
    }

    fn serves(&self, mut work: AgentWork) -> AgentWork {
        work.agent.base_url = Some(self.url.parse().unwrap());
        work
    }

    fn work(&self) -> AgentWork {
        self.serves(work(Provider::OpenAi))
    }

    fn requests(&self) -> Vec<Request> {
        self.requests.lock().unwrap().clone()
    }
}

async fn respond(reply: Reply) -> Response {
    let (status, header, body) = match reply {
        Reply::Json(body) => (200, None, body.to_string()),
        Reply::Status(status, header, body) => (status, header, body.to_string()),
        Reply::Cut => {
            let pieces = [Ok("{"), Err(std::io::Error::other("cut"))];
            return Response::new(Body::from_stream(futures::stream::iter(pieces)));
        }
        Reply::Hang => std::future::pending().await,
    };
    let response = header.into_iter().fold(Response::builder(), |response, (name, value)| response.header(name, value));
    response.status(status).body(body.into()).unwrap()
}

/// What a model gets for each of these calls, and what the engine hears of them.
async fn try_tools(world: &World, work: AgentWork, wanted: &[(&str, Value)]) -> Vec<(String, ToolCall)> {
    let model = Model::start([calls(wanted), says("done")]).await;
    let (ran, engine) = ask(world, model.serves(work)).await;
    assert!(ran.passed(), "{ran:?}");
    let messages = model.requests()[1].body["messages"].as_array().unwrap()[3..].to_vec();
    assert_eq!((messages.len(), engine.tool_calls().len()), (wanted.len(), wanted.len()));
    let inside = |message: &Value| {
        let block = message["content"].as_str().unwrap();
        let text = block.split_once('\n').unwrap().1.rsplit_once('\n').unwrap().0;
        assert_eq!(block, loopbot_model::expr::untrusted(text));
        text.to_owned()
    };
    messages.iter().map(inside).zip(engine.tool_calls()).collect()
}
