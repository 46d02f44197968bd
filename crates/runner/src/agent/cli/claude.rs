//! Claude Code, headless, with none of its own tools.

use std::process::ExitStatus;
use std::time::Duration;

use loopbot_model::Exit;
use secrecy::ExposeSecret;
use serde_json::{Value, json};
use tokio::process::Command;

use super::{Answer, Event, Launch, Program, Question, Tally};
use crate::agent::api::anthropic_tokens;
use crate::agent::mcp;
use crate::agent::retry::{FailedCall, Failure, MOST_WAITS};

const ARGUMENTS: [&[&str]; 5] = [
    &["-p", "--output-format", "stream-json", "--verbose", "--include-partial-messages"],
    // These switch off hooks, CLAUDE.md, logins, rules that allow tools, and every MCP server but ours.
    &["--bare", "--restricted", "--strict-mcp-config"],
    // This removes the built-in tools, which `--allowedTools` alone would not do.
    &["--tools", ""],
    &["--permission-mode", "dontAsk"],
    &["--disable-slash-commands", "--no-session-persistence"],
];

const VARIABLES: [(&str, &str); 4] = [
    ("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1"),
    // Otherwise `@/path` in a prompt would attach that file.
    ("CLAUDE_CODE_DISABLE_ATTACHMENTS", "1"),
    // The fallback is a second request, which would not appear in the stream.
    ("CLAUDE_CODE_DISABLE_NONSTREAMING_FALLBACK", "1"),
    ("ENABLE_TOOL_SEARCH", "false"),
];

#[derive(Default)]
pub(in crate::agent) struct Claude {
    /// The job's tools, under the names that Claude Code gives them.
    tools: Vec<String>,
    started: bool,
    /// The input tokens of the reply that is being streamed.
    input: u64,
    cut_off: bool,
    result: Option<Value>,
}

impl Program for Claude {
    fn prepare(&mut self, command: &mut Command, launch: &Launch) -> Result<String, Exit> {
        let Launch { question, home, mcp_url, tools } = launch;
        self.tools = tools.iter().map(|tool| format!("mcp__{}__{tool}", mcp::NAME)).collect();
        // Claude Code expands the variable itself, so the token is not written to the file.
        let headers = json!({"Authorization": format!("Bearer ${{{}}}", mcp::TOKEN_VARIABLE)});
        let servers = json!({"mcpServers": {mcp::NAME: {"type": "http", "url": mcp_url, "headers": headers}}});
        command.args(ARGUMENTS.concat()).arg("--model").arg(question.model()?);
        command.arg("--mcp-config").arg(home.write("mcp.json", &servers.to_string())?);
        command.arg("--allowedTools").arg(format!("mcp__{}", mcp::NAME));
        command.arg("--system-prompt-file").arg(home.write("instructions.txt", &question.instructions)?);
        command.envs(VARIABLES).env("CLAUDE_CODE_MAX_RETRIES", MOST_WAITS.to_string());
        // Claude Code does not start without a key, even for a server that needs none.
        command.env("ANTHROPIC_API_KEY", question.key.as_ref().map_or("none", ExposeSecret::expose_secret));
        command.envs(question.base_url().map(|url| ("ANTHROPIC_BASE_URL", url.trim_end_matches("/v1"))));
        // The prefix is needed because Claude Code always treats a prompt that starts with `/` as a command.
        Ok(format!("Your task:\n\n{}", question.prompt))
    }

    fn parse_line(&mut self, line: &str, tally: &mut Tally) -> Vec<Event> {
        let Ok(said) = serde_json::from_str::<Value>(line) else { return Vec::new() };
        match (said["type"].as_str(), said["subtype"].as_str()) {
            (Some("system"), Some("init")) => {
                self.started = true;
                return self.unfit(&said).map(Event::Unfit).into_iter().collect();
            }
            (Some("system"), Some("api_retry")) => return vec![retrying(&said, tally)],
            (Some("system"), Some("status")) if said["status"] == "requesting" => tally.under_way = true,
            (Some("stream_event"), _) => return self.streamed(&said["event"], tally).into_iter().collect(),
            (Some("assistant"), _) => return self.strays(&said["message"]),
            (Some("result"), _) => {
                count_all(&said, tally);
                self.result = Some(said);
            }
            _ => {}
        }
        Vec::new()
    }

    fn outcome(&mut self, _: ExitStatus, tally: &mut Tally, question: &Question) -> Option<Result<Answer, Exit>> {
        let Some(result) = self.result.take() else {
            tally.under_way &= self.started;
            return None;
        };
        let text = result["result"].as_str();
        // Only `is_error` is reliable: an API error has the subtype "success", and the exit code after SIGINT is 0.
        if result["is_error"] != false {
            let said = text.or(result["errors"][0].as_str()).or(result["subtype"].as_str()).unwrap_or("it failed");
            let failed_call =
                FailedCall { failure: failure(&result["api_error_status"], said), said: said.into(), wait: None };
            tally.fail_call(failed_call.failure);
            return Some(Err(failed_call.into_exit(question)));
        }
        tally.answered(text.map_or(0, str::len));
        if result["stop_reason"] == "refusal" {
            return Some(Err(Exit::NoAnswer("the model refused".into())));
        }
        Some(Ok(Answer { text: text?.into(), cut_off: self.cut_off || result["stop_reason"] == "max_tokens" }))
    }
}

impl Claude {
    /// Says why Claude Code must be stopped, if its tools are wrong. It would carry on without the job's tools, and a
    /// later version may ignore `--tools`.
    fn unfit(&self, init: &Value) -> Option<String> {
        let list = |name| init[name].as_array().into_iter().flatten();
        if let Some(own) = list("tools").find(|tool| !self.is_ours(tool)) {
            return Some(format!("Claude Code kept its own tool {own}; take what adds it out of `command`"));
        }
        let connected =
            list("mcp_servers").any(|server| server["name"] == mcp::NAME && server["status"] == "connected");
        (!connected && !self.tools.is_empty()).then(|| "Claude Code could not connect to loopbot's tools".into())
    }

    fn is_ours(&self, name: &Value) -> bool {
        self.tools.iter().any(|tool| name == tool)
    }

    fn streamed(&mut self, event: &Value, tally: &mut Tally) -> Option<Event> {
        match event["type"].as_str()? {
            "message_start" => {
                (self.input, tally.under_way) = (anthropic_tokens(&event["message"]["usage"]).0, true);
                None
            }
            "message_delta" => {
                let (input, output) = anthropic_tokens(&event["usage"]);
                tally.count_call(input.max(std::mem::take(&mut self.input)), output);
                let stop = event["delta"]["stop_reason"].as_str();
                // After `max_tokens`, Claude Code asks the model to continue, and then gives only the last piece as its
                // result.
                self.cut_off = stop == Some("max_tokens") || (self.cut_off && stop != Some("tool_use"));
                // No call follows the final answer, so there is no need to check the budget again.
                (stop != Some("end_turn")).then_some(Event::Replied)
            }
            _ => None,
        }
    }

    fn strays(&self, message: &Value) -> Vec<Event> {
        let blocks = message["content"].as_array().into_iter().flatten();
        let stray = |block: &Value| Event::Stray {
            tool: block["name"].as_str().unwrap_or_default().into(),
            arguments: block["input"].clone(),
        };
        blocks.filter(|block| block["type"] == "tool_use" && !self.is_ours(&block["name"])).map(stray).collect()
    }
}

fn retrying(said: &Value, tally: &mut Tally) -> Event {
    let error = said["error"].as_str().unwrap_or_default();
    let failure = failure(&said["error_status"], error);
    let wait = said["retry_delay_ms"].as_u64();
    // A call was made, even if Claude Code did not announce it.
    tally.under_way = true;
    tally.fail_call(failure);
    let said = if failure == Failure::Lost { format!("its call got no reply ({error})") } else { error.into() };
    Event::Retrying(FailedCall { failure, said, wait: wait.map(Duration::from_millis) })
}

fn failure(status: &Value, said: &str) -> Failure {
    match status.as_u64().and_then(|status| u16::try_from(status).ok()) {
        Some(status) => Failure::Status(status),
        None if said.contains("ECONNREFUSED") || said.contains("ConnectionRefused") => Failure::NoConnection,
        None => Failure::Lost,
    }
}

/// Takes the totals from `modelUsage`, because `usage` misses the last call of a run that fails.
fn count_all(result: &Value, tally: &mut Tally) {
    let models = || result["modelUsage"].as_object().into_iter().flat_map(|models| models.values());
    let sum = |names: &[&str]| {
        models().flat_map(|model| names.iter().filter_map(|name| model[name].as_u64())).fold(0, u64::saturating_add)
    };
    // Claude Code makes up a price for a model that it does not know, so that bill is ignored.
    let bill = result["total_cost_usd"].as_f64().filter(|_| models().all(|model| model["costBasis"] != "unknown"));
    let input = sum(&["inputTokens", "cacheReadInputTokens", "cacheCreationInputTokens"]);
    tally.count_all(input, sum(&["outputTokens"]), bill);
}
