//! A conversation with a model's HTTP API: ask, run the tools that it calls, and ask again.

mod anthropic;
mod http;
mod openai;

use loopbot_model::{Exit, Usage};
use reqwest::RequestBuilder;
use serde_json::Value;

pub(super) use self::anthropic::{Anthropic, tokens as anthropic_tokens};
use self::http::Endpoint;
pub(super) use self::openai::OpenAi;
use super::Question;
use super::answer::Answer;
use super::tools::{Shown, Toolbox};
use super::watch::Watch;
use crate::worktree::ToolSpec;

/// One vendor's way to say things.
pub(super) trait Dialect {
    fn url(base: Option<&str>) -> String;

    fn sign(request: RequestBuilder, key: Option<&str>) -> RequestBuilder;

    /// Its name in `usage`.
    const OUTPUT_TOKENS: &str;

    /// Input, cached tokens included, and output.
    fn tokens(usage: &Value) -> (u64, u64);

    /// The first request.
    fn open(model: &str, question: &Question, tools: &[ToolSpec]) -> Value;

    /// An error says why it is neither an answer nor a call.
    fn read(reply: &Value) -> Result<Turn, String>;

    /// The messages that give the model its results.
    fn results(results: Vec<(String, Shown)>) -> Vec<Value>;
}

pub(super) enum Turn {
    Answer(Answer),
    /// `message` is the model's own, to be sent back.
    Calls {
        message: Value,
        calls: Vec<Call>,
    },
}

pub(super) struct Call {
    id: String,
    tool: String,
    arguments: Value,
}

pub(super) async fn ask<D: Dialect>(
    question: &Question<'_>,
    tools: &mut Toolbox<'_>,
    watch: &mut Watch,
) -> Result<Answer, Exit> {
    let endpoint = Endpoint::new::<D>(question).await?;
    let mut request = D::open(question.model()?, question, &tools.specs());
    let price = question.work.agent.price;
    // Each round calls a tool, and the toolbox counts those.
    loop {
        let body = request.to_string();
        let bytes = endpoint.post(&body, question, watch).await?;
        let reply = serde_json::from_slice::<Value>(&bytes).ok();
        let usage = reply.as_ref().map_or(&Value::Null, |reply| &reply["usage"]);
        let used = match D::tokens(usage) {
            (0, 0) => Usage::guessed(body.len(), Some(bytes.len()), price),
            // No question is free, and an answer only if the server says so.
            (0, output) => Usage::counted(0, output, price) + Usage::guessed(body.len(), Some(0), price),
            (input, 0) if !usage[D::OUTPUT_TOKENS].is_u64() => {
                Usage::counted(input, 0, price) + Usage::guessed(0, Some(bytes.len()), price)
            }
            (input, output) => Usage::counted(input, output, price),
        };
        watch.used = watch.used + used;
        watch.note(&format!("the model replied: {used}")).await;

        let Some(reply) = reply.filter(|reply| reply["error"].is_null()) else {
            let said = question.quote(&http::complaint(&bytes));
            return Err(Exit::NoAnswer(format!("the reply is not a model's: {said}; check its `base_url`")));
        };
        let (message, calls) = match D::read(&reply).map_err(|why| Exit::NoAnswer(question.quote(&why)))? {
            Turn::Answer(answer) => return Ok(answer),
            Turn::Calls { message, calls } => (message, calls),
        };
        let mut results = Vec::new();
        for Call { id, tool, arguments } in calls {
            results.push((id, tools.call(&tool, arguments, watch).await?));
        }
        if let Some(messages) = request["messages"].as_array_mut() {
            messages.push(message);
            messages.extend(D::results(results));
        }
    }
}

/// The text of content that is a string, or a list of parts.
fn text_of(content: &Value) -> String {
    match content {
        Value::String(text) => text.clone(),
        Value::Array(parts) => {
            parts.iter().filter(|part| part["type"] == "text").filter_map(|part| part["text"].as_str()).collect()
        }
        _ => String::new(),
    }
}

fn string(value: &Value) -> String {
    value.as_str().unwrap_or_default().to_owned()
}
