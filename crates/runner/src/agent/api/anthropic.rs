//! Anthropic's Messages API.

use reqwest::RequestBuilder;
use serde_json::{Value, json};

use super::{Answer, Call, Dialect, Question, Shown, ToolSpec, Turn, string, text_of};

/// The API requires a limit on output tokens. This is about as much as an answer may hold.
const MAX_TOKENS: u32 = 16_384;

pub(in crate::agent) struct Anthropic;

/// Returns the input and output tokens. Cached tokens are added to the input, as `input_tokens` leaves them out.
pub(in crate::agent) fn tokens(usage: &Value) -> (u64, u64) {
    let count = |name| usage[name].as_u64().unwrap_or(0);
    let input = ["input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens"].map(count);
    (input.into_iter().fold(0, u64::saturating_add), count("output_tokens"))
}

fn cached() -> Value {
    json!({"type": "ephemeral"})
}

impl Dialect for Anthropic {
    const OUTPUT_TOKENS: &str = "output_tokens";

    fn url(base: Option<&str>) -> String {
        format!("{}/v1/messages", base.unwrap_or("https://api.anthropic.com").trim_end_matches("/v1"))
    }

    fn sign(request: RequestBuilder, key: Option<&str>) -> RequestBuilder {
        let request = request.header("anthropic-version", "2023-06-01");
        match key {
            Some(key) => request.header("x-api-key", key),
            None => request,
        }
    }

    fn tokens(usage: &Value) -> (u64, u64) {
        tokens(usage)
    }

    /// Writing a token to the cache costs 125% of the usual price, and reading one costs 10%.
    fn priced_input(usage: &Value) -> u64 {
        let count = |name| usage[name].as_u64().unwrap_or(0);
        let written = count("cache_creation_input_tokens");
        let read = count("cache_read_input_tokens");
        [count("input_tokens"), written, written.div_ceil(4), read.div_ceil(10)]
            .into_iter()
            .fold(0, u64::saturating_add)
    }

    /// With tools, the next request repeats this one, so it is marked for caching. Only its last block is marked, as
    /// the API allows at most four cache markers.
    fn body(request: &Value) -> String {
        let mut request = request.clone();
        if request.get("tools").is_some()
            && let Some(message) = request["messages"].as_array_mut().and_then(|messages| messages.last_mut())
            && let Some(block) = message["content"].as_array_mut().and_then(|blocks| blocks.last_mut())
        {
            block["cache_control"] = cached();
        }
        request.to_string()
    }

    fn open(model: &str, question: &Question, tools: &[ToolSpec]) -> Value {
        let mut request = json!({
            "model": model,
            "max_tokens": MAX_TOKENS,
            // This block and the tools before it are cached, as they are the same for each try and each host.
            "system": [{"type": "text", "text": question.instructions, "cache_control": cached()}],
            "messages": [{"role": "user", "content": [{"type": "text", "text": question.prompt}]}],
        });
        if !tools.is_empty() {
            let tool = |t: &ToolSpec| json!({"name": t.name, "description": t.description, "input_schema": t.schema});
            request["tools"] = tools.iter().map(tool).collect();
        }
        request
    }

    fn read(reply: &Value) -> Result<Turn, String> {
        let content = &reply["content"];
        let stop = reply["stop_reason"].as_str();
        if stop == Some("refusal") {
            return Err("the model refused".into());
        }
        let blocks = content.as_array().ok_or("the reply has no `content`; check its `kind` and `base_url`")?;
        let call = |block: &Value| Call {
            id: string(&block["id"]),
            tool: string(&block["name"]),
            arguments: block["input"].clone(),
        };
        let calls: Vec<_> = blocks.iter().filter(|block| block["type"] == "tool_use").map(call).collect();
        // A call that was cut off may lack half of its arguments.
        let cut_off = matches!(stop, Some("max_tokens" | "model_context_window_exceeded"));
        if cut_off || calls.is_empty() {
            return Ok(Turn::Answer(Answer { text: text_of(content), cut_off }));
        }
        // The whole content is sent back, because thinking blocks must be returned unchanged.
        Ok(Turn::Calls { messages: vec![json!({"role": "assistant", "content": content})], calls })
    }

    fn results(results: Vec<(String, Shown)>) -> Vec<Value> {
        let block = |(id, shown): (String, Shown)| json!({"type": "tool_result", "tool_use_id": id, "content": shown.text, "is_error": shown.failed});
        vec![json!({"role": "user", "content": results.into_iter().map(block).collect::<Value>()})]
    }
}
