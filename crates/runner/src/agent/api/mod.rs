//! A conversation with a model's HTTP API: ask, run the tools that it calls, and ask again.

mod anthropic;
mod context;
mod http;
mod openai;
mod responses;

use loopbot_model::{Exit, OpenAiApi, Price, Usage};
use reqwest::RequestBuilder;
use serde_json::Value;

pub(super) use self::anthropic::{Anthropic, tokens as anthropic_tokens};
use self::context::Context;
use self::http::Endpoint;
use self::openai::ChatCompletions;
use self::responses::Responses;
use super::Question;
use super::answer::Answer;
use super::supervisor::Supervisor;
use super::tools::{Shown, Toolbox};
use crate::worktree::ToolSpec;

const OLLAMA_PORT: u16 = 11434;

/// The request and reply format of one vendor's API.
pub(super) trait Dialect {
    fn url(base: Option<&str>) -> String;

    fn sign(request: RequestBuilder, key: Option<&str>) -> RequestBuilder;

    /// The request's field that holds the conversation.
    const CONVERSATION: &str = "messages";

    /// The field of `usage` that counts output tokens.
    const OUTPUT_TOKENS: &str;

    /// Returns the input tokens, including cached ones, and the output tokens.
    fn tokens(usage: &Value) -> (u64, u64);

    /// How many tokens at the full price would cost as much as the input.
    fn priced_input(usage: &Value) -> u64 {
        Self::tokens(usage).0
    }

    /// Builds the first request.
    fn open(model: &str, question: &Question, tools: &[ToolSpec]) -> Value;

    /// Serializes a request for sending.
    fn body(request: &Value) -> String {
        request.to_string()
    }

    /// Reads a reply. An error says why it is neither an answer nor a tool call.
    fn read(reply: &Value) -> Result<Turn, String>;

    /// Builds the messages that give the model its tools' results.
    fn results(results: Vec<(String, Shown)>) -> Vec<Value>;
}

pub(super) enum Turn {
    Answer(Answer),
    /// The model called tools. `messages` are its own messages, which the next request must repeat.
    Calls {
        messages: Vec<Value>,
        calls: Vec<Call>,
    },
}

pub(super) struct Call {
    id: String,
    tool: String,
    arguments: Value,
}

/// Asks through the API that suits the agent. Unless the config has chosen one, a gateway may ask for the other.
pub(super) async fn ask_openai(
    question: &Question<'_>,
    tools: &mut Toolbox<'_>,
    supervisor: &mut Supervisor,
) -> Result<Answer, Exit> {
    let agent = &question.work.agent;
    if agent.openai_api() == OpenAiApi::ChatCompletions {
        // OpenAI has no error code for a model that works only with the newer API, but its refusal names that path.
        match ask::<ChatCompletions>(question, tools, supervisor).await {
            Err(Exit::NoAnswer(why)) if agent.api.is_none() && why.contains("v1/responses") => {
                supervisor
                    .note("asking again through the Responses API; `api = \"responses\"` would save this step")
                    .await;
            }
            answered => return answered,
        }
    }
    ask::<Responses>(question, tools, supervisor).await
}

pub(super) async fn ask<D: Dialect>(
    question: &Question<'_>,
    tools: &mut Toolbox<'_>,
    supervisor: &mut Supervisor,
) -> Result<Answer, Exit> {
    let endpoint = Endpoint::new::<D>(question).await?;
    let agent = &question.work.agent;
    let mut request = D::open(question.model()?, question, &tools.specs());
    for (name, value) in &agent.extra_body {
        request[name] = value.clone();
    }
    let mut context = Context::default();
    context.add(&question.instructions);
    context.add(&question.prompt);
    // This loop is bounded, because each round calls a tool and the toolbox limits the number of calls.
    loop {
        context.check_room().map_err(Exit::NoAnswer)?;
        let body = D::body(&request);
        let bytes = endpoint.post(&body, question, supervisor).await?;
        let reply = serde_json::from_slice::<Value>(&bytes).ok();
        let usage = reply.as_ref().map_or(&Value::Null, |reply| &reply["usage"]);
        let (used, (input, output)) = (used::<D>(usage, body.len(), bytes.len(), agent.price), D::tokens(usage));
        supervisor.used = supervisor.used + used;
        supervisor.note(&format!("the model replied: {used}")).await;

        let Some(reply) = reply.filter(|reply| reply["error"].is_null()) else {
            let said = question.quote(&http::complaint(&bytes));
            return Err(Exit::NoAnswer(format!("the reply is not a model's: {said}; check its `base_url`")));
        };
        // Only a server with a `base_url` is checked, as the vendors' own APIs refuse a request that is too long.
        if let Some(base_url) = &agent.base_url {
            if !context.is_ollama
                && (reply["system_fingerprint"] == "fp_ollama" || base_url.port() == Some(OLLAMA_PORT))
            {
                (context.is_ollama, context.limit) = (true, ollamas_limit(&endpoint, question, supervisor).await?);
            }
            context.check_count(input, output).map_err(Exit::NoAnswer)?;
        }
        let (mut messages, calls) = match D::read(&reply).map_err(|why| Exit::NoAnswer(question.quote(&why)))? {
            Turn::Answer(answer) => return Ok(answer),
            Turn::Calls { messages, calls } => (messages, calls),
        };
        let mut results = Vec::new();
        for Call { id, tool, arguments } in calls {
            let shown = tools.call(&tool, arguments, supervisor).await?;
            context.add(&shown.text);
            results.push((id, shown));
        }
        messages.extend(D::results(results));
        if let Some(conversation) = request[D::CONVERSATION].as_array_mut() {
            conversation.extend(messages);
        }
    }
}

/// Works out what one call used. Whatever the server did not count is estimated from the sizes, in bytes.
fn used<D: Dialect>(usage: &Value, sent: usize, received: usize, price: Option<Price>) -> Usage {
    let counted = |input, output| Usage {
        spend: Usage::counted(D::priced_input(usage), output, price).spend,
        ..Usage::counted(input, output, price)
    };
    match D::tokens(usage) {
        (0, 0) => Usage::guessed(sent, Some(received), price),
        // An input count of zero is never believed. An output count of zero is believed only if the server states it.
        (0, output) => counted(0, output) + Usage::guessed(sent, Some(0), price),
        (input, 0) if !usage[D::OUTPUT_TOKENS].is_u64() => counted(input, 0) + Usage::guessed(0, Some(received), price),
        (input, output) => counted(input, output),
    }
}

/// Asks Ollama for the size of the model's context, which it knows only once the model is loaded.
async fn ollamas_limit(
    endpoint: &Endpoint,
    question: &Question<'_>,
    supervisor: &mut Supervisor,
) -> Result<Option<u64>, Exit> {
    let url = format!("{}/api/ps", question.base_url().unwrap_or_default().trim_end_matches("/v1"));
    let model = question.model()?;
    let loaded = supervisor.within(endpoint.get(&url, question)).await?;
    let limit = loaded.and_then(|loaded| context::limit_in(&loaded, model));
    match limit {
        Some(tokens) => supervisor.tell_context(tokens).await,
        None => {
            supervisor
                .note("Ollama did not tell the size of its context, so only its counts can show an overflow")
                .await
        }
    }
    Ok(limit)
}

/// Parses a reply in every dialect, for the fuzzer. See [`crate::parsers`].
pub(super) fn read_in_every_dialect(reply: &Value) {
    fn read<D: Dialect>(reply: &Value) {
        _ = (D::read(reply), used::<D>(&reply["usage"], 0, 0, None));
    }
    read::<Anthropic>(reply);
    read::<ChatCompletions>(reply);
    read::<Responses>(reply);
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
