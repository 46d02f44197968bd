//! Agents: those that the config names, and what a step asks of one.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use url::Url;

use crate::expr::Template;
use crate::{AgentName, Code, Param, Price, words};

/// A table of `[agents]`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Agent {
    pub name: AgentName,
    pub kind: Provider,
    /// Only a `command` agent may have no model.
    pub model: Option<String>,
    /// The address to call instead of the vendor's own.
    pub base_url: Option<Url>,
    /// The variable that holds the agent's key, with the default filled in. With `None` no key is sent, as for a local
    /// server.
    pub api_key_env: Option<String>,
    /// The program and its first arguments, with the default filled in. Empty for an API.
    pub command: Vec<String>,
    pub price: Option<Price>,
    /// Which API an `openai` agent uses, if the config has chosen one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub api: Option<OpenAiApi>,
    /// More parameters for each request to an API.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub extra_body: BTreeMap<String, serde_json::Value>,
}

impl Agent {
    /// Picks the API to call. OpenAI's current models take tools only through Responses, and many other servers have
    /// only Chat Completions.
    pub fn openai_api(&self) -> OpenAiApi {
        let is_openai = |host: &str| host == "api.openai.com" || host.ends_with(".api.openai.com");
        let is_elsewhere = self.base_url.as_ref().is_some_and(|url| !url.host_str().is_some_and(is_openai));
        self.api.unwrap_or(if is_elsewhere { OpenAiApi::ChatCompletions } else { OpenAiApi::Responses })
    }
}

words! {
    OpenAiApi {
        Responses = "responses",
        ChatCompletions = "chat_completions",
    }
}

words! {
    Provider {
        Claude = "claude",
        Codex = "codex",
        Anthropic = "anthropic",
        OpenAi = "openai",
        Command = "command",
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct AgentStep {
    /// `prompt`, or the text of `prompt_file`.
    pub prompt: Template,
    pub skills: Vec<Skill>,
    /// `use`: the name of an agent, or of one of the scripts in `fallback`.
    pub first: Template,
    pub fallback: Vec<Fallback>,
    /// How often each agent may answer.
    pub tries: u32,
    /// A shell command that must pass, with the answer on its stdin.
    pub check: Option<String>,
    pub review: Option<Review>,
    pub access: Access,
    pub tools: Tools,
}

impl AgentStep {
    pub const DEFAULT_AGENT: &str = "default";
    pub const DEFAULT_TRIES: u32 = 3;
    /// The time allowed for one answer. It is well within the default wall-clock budget, so that a fallback has time
    /// too.
    pub const DEFAULT_TIMEOUT: Duration = Duration::from_secs(5 * 60);

    /// Returns who is asked, in order, when `use` evaluates to `first`. If `first` is itself in `fallback`, the entries
    /// before it are skipped.
    pub fn line(&self, first: &str) -> Vec<Fallback> {
        match self.fallback.iter().position(|each| each.name() == first) {
            Some(at) => self.fallback[at..].to_vec(),
            None => [Fallback::Agent(first.into())].into_iter().chain(self.fallback.clone()).collect(),
        }
    }
}

/// A file of project knowledge. Like the manifest, it is trusted.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Skill {
    pub file: String,
    pub text: String,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Fallback {
    Agent(AgentName),
    /// A script that runs where its step says, with the step's `env`.
    Script {
        name: String,
        code: Code,
    },
}

impl Fallback {
    pub fn name(&self) -> &str {
        match self {
            Self::Agent(name) => name.as_str(),
            Self::Script { name, .. } => name,
        }
    }
}

/// An agent with a fresh context judges each answer.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Review {
    pub rules: Vec<String>,
    pub agent: AgentName,
    pub blocking: bool,
}

words! {
    /// What an agent may do in the run's worktree.
    #[derive(Default, JsonSchema)]
    Access {
        #[default]
        Read = "read",
        Write = "write",
    }
}

words! {
    /// A built-in way to look at a host. None changes anything.
    #[derive(JsonSchema)]
    HostTool {
        DiskUsage = "disk_usage",
        ListFolder = "list_folder",
        ReadFile = "read_file",
        Processes = "processes",
        ServiceStatus = "service_status",
        Journal = "journal",
    }
}

/// All that an agent may do on hosts.
#[derive(Debug, Default, Clone, PartialEq, Serialize, Deserialize)]
pub struct Tools {
    pub built_in: BTreeSet<HostTool>,
    /// The only files and folders that the built-in tools may list or read. These paths are absolute.
    pub paths: Vec<String>,
    pub commands: BTreeMap<String, FixedCommand>,
}

impl HostTool {
    /// Whether the tool only looks at files. No other tools are offered on the bot's own machine, unless it is one of
    /// the loop's hosts.
    pub fn reads_files(self) -> bool {
        matches!(self, Self::DiskUsage | Self::ListFolder | Self::ReadFile)
    }
}

impl Tools {
    /// A fixed command's name must not start with this prefix, and must not be the name of a [`HostTool`].
    pub const WORKTREE_PREFIX: &str = "repo_";
}

/// A tool that the manifest declares.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct FixedCommand {
    pub description: String,
    /// A shell command. It is never a template.
    pub run: String,
    /// Each argument reaches the command as a variable of the same name.
    pub args: BTreeMap<String, Param>,
}

/// Who gave an answer.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Author {
    Agent { name: AgentName, model: Option<String> },
    Script(String),
}

impl Author {
    pub fn name(&self) -> &str {
        match self {
            Self::Agent { name, .. } => name.as_str(),
            Self::Script(name) => name,
        }
    }

    pub fn is_a_model(&self) -> bool {
        matches!(self, Self::Agent { .. })
    }
}

impl From<&Agent> for Author {
    fn from(agent: &Agent) -> Self {
        Self::Agent { name: agent.name.clone(), model: agent.model.clone() }
    }
}

/// Formats as "agent default (sonnet)".
impl fmt::Display for Author {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Agent { name, model: Some(model) } => write!(f, "agent {name} ({model})"),
            Self::Agent { name, model: None } => write!(f, "agent {name}"),
            Self::Script(name) => write!(f, "script {name}"),
        }
    }
}
