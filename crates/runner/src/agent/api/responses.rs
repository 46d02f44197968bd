//! OpenAI's Responses API, which is the only one through which OpenAI's current models accept tools.

use reqwest::RequestBuilder;
use serde_json::{Value, json};

use super::openai::{self, ChatCompletions};
use super::{Answer, Call, Dialect, Question, Shown, ToolSpec, Turn, string};

pub(super) struct Responses;

impl Dialect for Responses {
    const CONVERSATION: &str = "input";
    const OUTPUT_TOKENS: &str = "output_tokens";

    fn url(base: Option<&str>) -> String {
        format!("{}/responses", base.unwrap_or(openai::BASE_URL))
    }

    fn sign(request: RequestBuilder, key: Option<&str>) -> RequestBuilder {
        ChatCompletions::sign(request, key)
    }

    fn tokens(usage: &Value) -> (u64, u64) {
        let count = |name| usage[name].as_u64().unwrap_or(0);
        (count("input_tokens"), count(Self::OUTPUT_TOKENS))
    }

    fn open(model: &str, question: &Question, tools: &[ToolSpec]) -> Value {
        let mut request = json!({
            "model": model,
            // Otherwise OpenAI keeps the hosts' output, and anyone in the account can read it.
            "store": false,
            "instructions": question.instructions,
            "input": [{"role": "user", "content": question.prompt}],
        });
        if !tools.is_empty() {
            // In strict mode, which is the default here, no argument could be left out.
            let tool = |ToolSpec { name, description, schema }: &ToolSpec| json!({"type": "function", "name": name, "description": description, "parameters": schema, "strict": false});
            request["tools"] = tools.iter().map(tool).collect();
        }
        request
    }

    fn read(reply: &Value) -> Result<Turn, String> {
        let items = reply["output"].as_array().ok_or("the reply has no `output`; check its `api` and `base_url`")?;
        let of_type = |kind: &'static str| items.iter().filter(move |item| item["type"] == kind);
        let messages = of_type("message").filter(|message| message["phase"] != "commentary");
        let parts: Vec<_> = messages.filter_map(|message| message["content"].as_array()).flatten().collect();
        if let Some(part) = parts.iter().find(|part| part["type"] == "refusal") {
            return Err(format!("the model refused: {}", string(&part["refusal"])));
        }
        let cut_off = match reply["status"].as_str() {
            None | Some("completed") => false,
            Some("incomplete") if reply["incomplete_details"]["reason"] == "content_filter" => {
                return Err(openai::FILTERED.into());
            }
            Some("incomplete") => true,
            Some(status) => return Err(format!("the reply's status is `{status}`")),
        };
        let call = |item: &Value| Call {
            id: string(&item["call_id"]),
            tool: string(&item["name"]),
            arguments: openai::arguments(&item["arguments"]),
        };
        let calls: Vec<_> = of_type("function_call").map(call).collect();
        if cut_off || calls.is_empty() {
            let texts = parts.iter().filter(|part| part["type"] == "output_text");
            return Ok(Turn::Answer(Answer {
                text: texts.filter_map(|part| part["text"].as_str()).collect(),
                cut_off,
            }));
        }
        Ok(Turn::Calls { messages: items.iter().filter_map(to_send_back).collect(), calls })
    }

    fn results(results: Vec<(String, Shown)>) -> Vec<Value> {
        let item =
            |(id, shown): (String, Shown)| json!({"type": "function_call_output", "call_id": id, "output": shown.text});
        results.into_iter().map(item).collect()
    }
}

/// Prepares an output item for the next request. The server stores nothing, so it would refuse an item that it had to
/// look up by id.
fn to_send_back(item: &Value) -> Option<Value> {
    let mut fields = item.as_object()?.clone();
    if item["type"] == "reasoning" {
        return (item["encrypted_content"].is_string() || item["content"][0].is_object()).then(|| item.clone());
    }
    fields.remove("id");
    if item["type"] == "function_call" && !openai::arguments(&item["arguments"]).is_object() {
        fields.insert("arguments".into(), "{}".into());
    }
    Some(fields.into())
}
