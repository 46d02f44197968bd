//! OpenAI's Chat Completions, which Ollama, llama.cpp and vLLM speak too.

use reqwest::RequestBuilder;
use serde_json::{Value, json};

use super::{Answer, Call, Dialect, Question, Shown, ToolSpec, Turn, string, text_of};

pub(super) const BASE_URL: &str = "https://api.openai.com/v1";
pub(super) const FILTERED: &str = "the provider's content filter held the answer back";

pub(super) struct ChatCompletions;

impl Dialect for ChatCompletions {
    const OUTPUT_TOKENS: &str = "completion_tokens";

    fn url(base: Option<&str>) -> String {
        format!("{}/chat/completions", base.unwrap_or(BASE_URL))
    }

    fn sign(request: RequestBuilder, key: Option<&str>) -> RequestBuilder {
        match key {
            Some(key) => request.bearer_auth(key),
            None => request,
        }
    }

    fn tokens(usage: &Value) -> (u64, u64) {
        let count = |name| usage[name].as_u64().unwrap_or(0);
        // Some servers count reasoning only in the total.
        let input = count("prompt_tokens");
        (input, count(Self::OUTPUT_TOKENS).max(count("total_tokens").saturating_sub(input)))
    }

    /// The request sets no token limit, because servers disagree on that parameter's name and refuse the other name.
    fn open(model: &str, question: &Question, tools: &[ToolSpec]) -> Value {
        let mut request = json!({"model": model, "messages": [
            {"role": "system", "content": question.instructions},
            {"role": "user", "content": question.prompt},
        ]});
        if !tools.is_empty() {
            let tool = |tool: &ToolSpec| {
                let function = json!({"name": tool.name, "description": tool.description, "parameters": tool.schema});
                json!({"type": "function", "function": function})
            };
            request["tools"] = tools.iter().map(tool).collect();
        }
        request
    }

    fn read(reply: &Value) -> Result<Turn, String> {
        let choice = &reply["choices"][0];
        let message = &choice["message"];
        let stop = choice["finish_reason"].as_str();
        if let Some(refusal) = message["refusal"].as_str().filter(|refusal| !refusal.is_empty()) {
            return Err(format!("the model refused: {refusal}"));
        }
        if stop == Some("content_filter") {
            return Err(FILTERED.into());
        }
        if !message.is_object() {
            return Err("the reply has no `choices`; check its `kind` and `base_url`".into());
        }
        // Tool calls are not detected by `finish_reason`, because some servers leave that at "stop".
        let calls: Vec<_> = message["tool_calls"].as_array().into_iter().flatten().map(call).collect();
        let cut_off = stop == Some("length");
        if cut_off || calls.is_empty() {
            return Ok(Turn::Answer(Answer { text: text_of(&message["content"]), cut_off }));
        }
        Ok(Turn::Calls { messages: vec![to_send_back(message, &calls)], calls })
    }

    fn results(results: Vec<(String, Shown)>) -> Vec<Value> {
        let message = |(id, shown): (String, Shown)| json!({"role": "tool", "tool_call_id": id, "content": shown.text});
        results.into_iter().map(message).collect()
    }
}

/// Replaces arguments that are not a JSON object with `{}`. Some servers parse the earlier calls in each request, and
/// would refuse the whole request over them.
fn to_send_back(message: &Value, calls: &[Call]) -> Value {
    let mut message = message.clone();
    for (n, _) in calls.iter().enumerate().filter(|(_, call)| !call.arguments.is_object()) {
        if let Some(arguments) = message.pointer_mut(&format!("/tool_calls/{n}/function/arguments")) {
            *arguments = "{}".into();
        }
    }
    message
}

fn call(call: &Value) -> Call {
    let function = &call["function"];
    Call { id: string(&call["id"]), tool: string(&function["name"]), arguments: arguments(&function["arguments"]) }
}

pub(super) fn arguments(written: &Value) -> Value {
    match written {
        Value::String(text) if text.trim().is_empty() => Value::Null,
        // What is not JSON stays a string, which the tool's schema refuses.
        Value::String(text) => serde_json::from_str(text).unwrap_or_else(|_| text.as_str().into()),
        parsed => parsed.clone(),
    }
}
