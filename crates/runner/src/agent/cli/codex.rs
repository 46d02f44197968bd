//! Codex, headless, with no shell and no files.

use std::process::ExitStatus;
use std::sync::LazyLock;
use std::time::Duration;

use loopbot_model::Exit;
use regex::Regex;
use secrecy::ExposeSecret;
use serde_json::{Value, json};
use tokio::process::Command;

use super::session::Session;
use super::{Answer, Event, Launch, Program, Question, Tally};
use crate::agent::mcp;
use crate::agent::retry::{FailedCall, Failure, MOST_WAITS};

const KEY: &str = "OPENAI_API_KEY";
/// Codex's newer models call tools through these two, which run JavaScript with no files and no network.
const WRAPPER_TOOLS: [&str; 2] = ["exec", "wait"];

static STATUS: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"(?:unexpected status|last status:) ([0-9]{3})").expect("the pattern is valid"));

static WAIT: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r" delay=([0-9.]+)s .*http_status_code=429").expect("the pattern is valid"));

#[derive(Default)]
pub(in crate::agent) struct Codex {
    tools: Vec<String>,
    session: Session,
    /// The total input and output tokens at the last count.
    total: (u64, u64),
    /// What the model has produced since the last count.
    uncounted: Option<CodexEvent>,
    stage: Stage,
    answer: Option<String>,
}

#[derive(PartialEq)]
enum CodexEvent {
    Call,
    Answer,
}

#[derive(Default, PartialEq)]
enum Stage {
    #[default]
    Starting,
    Working,
    Completed,
    Failed(String),
}

impl Program for Codex {
    fn prepare(&mut self, command: &mut Command, launch: &Launch) -> Result<String, Exit> {
        let Launch { question, home, tools, .. } = launch;
        (self.tools, self.session.folder) = (tools.clone(), home.path().join("sessions"));
        home.write("config.toml", &config(launch)?)?;
        // With `--strict-config`, a version that does not know a setting stops, instead of leaving a tool switched on.
        command.args(["exec", "--json", "--strict-config", "--skip-git-repo-check", "-"]);
        // No setting removes `apply_patch`, whose errors reveal whether any file holds a given line, even in the
        // read-only sandbox. This variable leaves it no file system to read.
        command.env("CODEX_EXEC_SERVER_URL", "none").env("CODEX_HOME", home.path());
        // Only Codex's log says how long it will wait before a retry.
        command.env("RUST_LOG", "error,codex_core::responses_retry=warn");
        command.envs(question.key.as_ref().map(|key| (KEY, key.expose_secret())));
        Ok(question.prompt.clone())
    }

    fn parse_line(&mut self, line: &str, tally: &mut Tally) -> Vec<Event> {
        let Ok(said) = serde_json::from_str::<Value>(line) else { return Vec::new() };
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        match said["type"].as_str().unwrap_or_default() {
            "turn.started" => self.stage = Stage::Working,
            "item.completed" if said["item"]["type"] == "agent_message" => {
                self.answer = Some(text(&said["item"]["text"]))
            }
            // A message that comes before a tool call is not the answer.
            "item.started" if said["item"]["type"] == "mcp_tool_call" => self.answer = None,
            // Other errors are warnings, or come again as `turn.failed`.
            "error" if text(&said["message"]).starts_with("Reconnecting") => {
                let mut events = self.poll(tally);
                let failed_call = failed_call(&text(&said["message"]));
                tally.under_way = true;
                tally.fail_call(failed_call.failure);
                events.push(Event::Retrying(failed_call));
                return events;
            }
            "turn.completed" => {
                let (mut events, (input, output)) = (self.poll(tally), tokens(&said["usage"]));
                // The turn is over, so there is no next call to check the budget for.
                events.retain(|event| !matches!(event, Event::Replied));
                tally.count_all(input, output, None);
                (self.stage, tally.under_way) = (Stage::Completed, false);
                return events;
            }
            "turn.failed" => self.stage = Stage::Failed(text(&said["error"]["message"])),
            _ => {}
        }
        Vec::new()
    }

    fn log_stderr(&mut self, said: &str) -> Option<Event> {
        Duration::try_from_secs_f64(WAIT.captures(said)?[1].parse().ok()?).ok().map(Event::Waiting)
    }

    /// Reads each call's usage from the session file. Codex's stdout has no usage until the end, and none after a
    /// failure.
    fn poll(&mut self, tally: &mut Tally) -> Vec<Event> {
        match self.session.news() {
            Ok(news) => news.iter().filter_map(|entry| self.recorded(&entry["payload"], tally)).collect(),
            Err(error) => vec![Event::Unfit(format!("Codex's usage cannot be read: {error}"))],
        }
    }

    fn outcome(&mut self, _: ExitStatus, tally: &mut Tally, question: &Question) -> Option<Result<Answer, Exit>> {
        match &self.stage {
            Stage::Starting => tally.under_way = false,
            Stage::Working => {}
            Stage::Completed => {
                let text = self.answer.take().unwrap_or_default();
                tally.answered(text.len());
                return Some(Ok(Answer { text, cut_off: false }));
            }
            Stage::Failed(why) => {
                let failed_call = failed_call(why);
                tally.under_way = true;
                tally.fail_call(failed_call.failure);
                return Some(Err(failed_call.into_exit(question)));
            }
        }
        None
    }
}

impl Codex {
    fn recorded(&mut self, entry: &Value, tally: &mut Tally) -> Option<Event> {
        match entry["type"].as_str()? {
            "token_count" if self.stage != Stage::Completed => {
                let total = tokens(&entry["info"]["total_token_usage"]).max(self.total);
                let said = self.uncounted.take();
                // Codex repeats a count when only its rate limits have changed.
                if total == self.total && said.is_none() {
                    return None;
                }
                let before = std::mem::replace(&mut self.total, total);
                tally.count_call(total.0.saturating_sub(before.0), total.1.saturating_sub(before.1));
                // Codex counts a call after that call's tools have run, so the next call is already under way.
                tally.under_way = said != Some(CodexEvent::Answer);
                tally.under_way.then_some(Event::Replied)
            }
            "function_call" | "custom_tool_call" | "tool_search_call" => {
                self.uncounted = Some(CodexEvent::Call);
                self.stray(entry)
            }
            "message" if entry["role"] == "assistant" => {
                self.uncounted.get_or_insert(CodexEvent::Answer);
                None
            }
            _ => None,
        }
    }

    fn stray(&self, call: &Value) -> Option<Event> {
        let tool = call["name"].as_str()?;
        let server = format!("mcp__{}", mcp::NAME);
        let is_ours = call["namespace"] == server && self.tools.iter().any(|ours| ours == tool);
        if is_ours || WRAPPER_TOOLS.contains(&tool) {
            return None;
        }
        let arguments = call["arguments"].as_str().and_then(|text| serde_json::from_str(text).ok());
        Some(Event::Stray { tool: tool.into(), arguments: arguments.unwrap_or_else(|| call["input"].clone()) })
    }
}

fn config(Launch { question, mcp_url, .. }: &Launch) -> Result<String, Exit> {
    // Codex has two retry loops. The inner one is switched off, as only the outer one reports what it does.
    let mut provider = json!({
        "name": "loopbot",
        "base_url": question.base_url().unwrap_or("https://api.openai.com/v1"),
        "request_max_retries": 0,
        "stream_max_retries": MOST_WAITS,
    });
    if question.key.is_some() {
        provider["env_key"] = KEY.into();
    }
    let server = json!({
        "url": mcp_url,
        "bearer_token_env_var": mcp::TOKEN_VARIABLE,
        // Otherwise Codex would carry on without the job's tools.
        "required": true,
        "default_tools_approval_mode": "approve",
        "tool_timeout_sec": question.work.timeout.as_secs().clamp(60, 86_400),
    });
    let trouble = |error: &dyn std::error::Error| Exit::NotStarted(format!("its config cannot be written: {error}"));
    let mut config: Value = toml::from_str(include_str!("codex.toml")).map_err(|error| trouble(&error))?;
    config["model"] = question.model()?.into();
    config["developer_instructions"] = question.instructions.as_str().into();
    config["model_providers"] = json!({"loopbot": provider});
    config["mcp_servers"] = json!({mcp::NAME: server});
    toml::to_string(&config).map_err(|error| trouble(&error))
}

/// `input_tokens` includes what was cached.
fn tokens(usage: &Value) -> (u64, u64) {
    (usage["input_tokens"].as_u64().unwrap_or(0), usage["output_tokens"].as_u64().unwrap_or(0))
}

/// Classifies a failure by its message, since Codex reports failures only as text.
fn failed_call(said: &str) -> FailedCall {
    let retried = said.strip_prefix("Reconnecting").and_then(|rest| rest.split_once('(')?.1.strip_suffix(')'));
    let said = retried.unwrap_or(said);
    let failure = match STATUS.captures(said).and_then(|found| found[1].parse().ok()) {
        Some(status) => Failure::Status(status),
        None if said.contains("invalid_request_error") => Failure::Status(400),
        None if said.contains("high demand") => Failure::Status(500),
        None if said.starts_with("Connection failed") => Failure::NoConnection,
        None => Failure::Lost,
    };
    FailedCall { failure, said: said.into(), wait: None }
}
