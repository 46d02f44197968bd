//! Gets one answer from one agent. The engine handles fallbacks, corrections, reviews and budgets.

mod answer;
mod api;
mod cli;
mod mcp;
mod retry;
mod supervisor;
#[cfg(test)]
mod tests;
mod tools;

use std::sync::Arc;

use async_trait::async_trait;
use loopbot_model::{Access, Agent, AgentReport, AgentWork, Diff, Exit, Job, Provider, Ran, Snapshot};
use secrecy::{ExposeSecret, SecretString};
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

use self::answer::Answer;
pub(crate) use self::answer::bare as bare_answer;
pub(crate) use self::cli::remove_homes;
use self::supervisor::Supervisor;
use self::tools::Toolbox;
use crate::exec::process::Stream;
use crate::output::capture::{Capture, StdoutUse};
use crate::secrets::mask::Secrets;
use crate::worktree::Tree;
use crate::{RunFolder, Runner};

/// A shorter key is a placeholder for a local server, such as `ollama`, and masking it would garble prompts and plans.
const SHORTEST_KEY: usize = 8;

/// The engine, as one job sees it.
#[async_trait]
pub trait JobControl: Send + Sync {
    /// Stores the report, and then returns whether the agent may go on.
    async fn report(&self, report: AgentReport) -> bool;

    /// Receives the size of the model's context in tokens, if its server reports that.
    fn learns_the_context(&self, _tokens: u64) {}

    /// Confirms at the last moment that the job may start, since a bot process that was paused may have been replaced.
    /// An error says why it may not.
    async fn confirm_start(&self) -> Result<(), String> {
        Ok(())
    }
}

/// All that a provider is given.
struct Question<'a> {
    job: &'a Job,
    work: &'a AgentWork,
    /// The instructions, including the format that the answer must have.
    instructions: String,
    prompt: String,
    key: Option<SecretString>,
    /// Lets a program call this job's tools.
    mcp_token: SecretString,
    /// The runner's secrets, plus `key` and `mcp_token`.
    secrets: Secrets,
}

impl Runner {
    pub(crate) async fn agent(
        &self,
        job: &Job,
        work: &AgentWork,
        snapshot: &Snapshot,
        control: Arc<dyn JobControl>,
        cancel: &CancellationToken,
    ) -> Ran {
        let question = self.question(job, work);
        let secrets = question.as_ref().map_or(&self.secrets, |question| &question.secrets).clone();
        let capture = Capture::new(&RunFolder::new(&self.data_dir, job.id.run), job, &secrets, StdoutUse::answer(work));
        let mut supervisor = Supervisor::begin(control, capture, cancel, work.timeout);
        let answered = match question {
            Ok(question) => self.ask(&question, snapshot, &mut supervisor).await,
            Err(exit) => Err(exit),
        };
        let mut capture = supervisor.end().await;
        let (answer, diff) = match answered {
            Ok(answered) => answered,
            Err(exit) => return capture.finish(exit).await,
        };
        let (text, problem) = answer.into_stdout(work, &secrets);
        capture.write(Stream::Out, text.into_bytes()).await;
        let ran = capture.finish_with(Exit::Code(0), problem.or(diff.clone().err())).await;
        Ran { diff: diff.ok().flatten(), ..ran }
    }

    fn question<'a>(&self, job: &'a Job, work: &'a AgentWork) -> Result<Question<'a>, Exit> {
        let key = self.key_of(&work.agent).map_err(Exit::Denied)?;
        let mcp_token = SecretString::from(Uuid::new_v4().simple().to_string());
        let real_key = key.clone().filter(|key| key.expose_secret().len() >= SHORTEST_KEY);
        let secrets = self.secrets.and(real_key.as_slice()).and(std::slice::from_ref(&mcp_token));
        // The instructions are redacted because skills are ordinary files, which may hold secrets. The prompt is only
        // masked, as the values in it have been redacted already.
        let instructions = secrets.redact_code(&answer::instructions(work));
        let prompt = secrets.mask(&work.prompt);
        Ok(Question { job, work, instructions, prompt, key, mcp_token, secrets })
    }

    fn key_of(&self, agent: &Agent) -> Result<Option<SecretString>, String> {
        let Some(name) = &agent.api_key_env else { return Ok(None) };
        let missing = || format!("`{name}` is not set; give loopbot the key in `{name}` or `{name}_FILE`");
        (self.read_token)(name)?.map(Some).ok_or_else(missing)
    }

    /// Returns the answer, together with the agent's diff or the reason why that diff is refused.
    async fn ask(
        &self,
        question: &Question<'_>,
        snapshot: &Snapshot,
        supervisor: &mut Supervisor,
    ) -> Result<(Answer, Result<Option<Diff>, String>), Exit> {
        let Question { job, work, .. } = question;
        let opened = supervisor.within(self.open_tree(job, work)).await?;
        let tree = opened.map_err(Exit::NotStarted)?;
        let mut tools = Toolbox::new(self, question, snapshot, tree.as_ref()).map_err(Exit::NotStarted)?;
        let answer = match work.agent.kind {
            Provider::Anthropic => api::ask::<api::Anthropic>(question, &mut tools, supervisor).await,
            Provider::OpenAi => api::ask_openai(question, &mut tools, supervisor).await,
            Provider::Claude => cli::ask(cli::Claude::default(), question, &mut tools, supervisor).await,
            Provider::Codex => cli::ask(cli::Codex::default(), question, &mut tools, supervisor).await,
            Provider::Command => cli::ask(cli::Plain::default(), question, &mut tools, supervisor).await,
        }?;
        // The edits are frozen even after an invalid answer, so that its correction starts from them.
        let diff = match &tree {
            Some(tree) if work.access == Access::Write => freeze(tree, question, snapshot).await,
            _ => Ok(None),
        };
        Ok((answer, diff))
    }

    async fn open_tree(&self, job: &Job, work: &AgentWork) -> Result<Option<Tree>, String> {
        let Some(checkout) = &work.checkout else { return Ok(None) };
        let tree = self.worktree(job.id.run, checkout).await?;
        if work.access == Access::Write {
            tree.reset().await?;
        }
        Ok(Some(tree))
    }
}

/// Parses text as the output of every provider, for the fuzzer. See [`crate::parsers`].
pub(crate) fn read_as_a_provider(said: &str, secrets: &Secrets) {
    if let Ok(reply) = serde_json::from_str::<serde_json::Value>(said) {
        api::read_in_every_dialect(&reply);
    }
    cli::parse_all(cli::Claude::default(), said);
    cli::parse_all(cli::Codex::default(), said);
    secrets.redact(said);
}

async fn freeze(tree: &Tree, question: &Question<'_>, snapshot: &Snapshot) -> Result<Option<Diff>, String> {
    // The commit message holds none of the model's words, because a gate shows only the patch.
    let name = &snapshot.manifest.name;
    let step = &question.job.step;
    let agent = &question.work.agent.name;
    match tree.freeze(&format!("{name}: change by agent {agent} in step {step}")).await? {
        Some(diff) if question.secrets.redact_code(&diff.patch) != diff.patch => {
            Err("its diff holds a secret, so it cannot be shown; add none, and leave the lines around one alone".into())
        }
        diff => Ok(diff),
    }
}

impl Question<'_> {
    fn model(&self) -> Result<&str, Exit> {
        let agent = &self.work.agent;
        let missing = || Exit::NotStarted(format!("set `model` under `[agents.{}]`", agent.name));
        agent.model.as_deref().ok_or_else(missing)
    }

    /// Returns the agent's `base_url` without a trailing slash.
    fn base_url(&self) -> Option<&str> {
        self.work.agent.base_url.as_ref().map(|url| url.as_str().trim_end_matches('/'))
    }

    /// Shortens a provider's or a program's message for a card. It is redacted first, as half a key would not be
    /// recognised.
    fn quote(&self, said: &str) -> String {
        loopbot_model::text::one_line(&self.secrets.redact(said), 300)
    }

    /// Explains an HTTP 401 or 403.
    fn denied(&self, status: u16) -> Exit {
        let Agent { name, api_key_env, .. } = &self.work.agent;
        Exit::Denied(match api_key_env {
            Some(key) => format!("HTTP {status}; put a key that may use this model in `{key}`"),
            None => format!("HTTP {status}, and no key was sent; set `api_key_env` under `[agents.{name}]`"),
        })
    }
}
