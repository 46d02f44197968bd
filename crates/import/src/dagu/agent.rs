//! Translates `harness.run`: which agent is asked, and what it may read.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use loopbot_model::text;
use regex::Regex;

use super::Translator;
use super::scope::Scope;
use super::step::Step;
use super::value::Value;
use crate::read::{Field, Keys, Unknown};
use crate::write::Map;
use crate::{AgentNeed, shell};

const READS_ONLY: &str = "An agent can read, but cannot edit files or run commands: asked to, it is told to fail its step \
    as needing a rewrite. To let it edit a repository, give the loop a `worktree` and the agent `access: write`.";

fn pattern(pattern: &str) -> Regex {
    Regex::new(pattern).expect("the pattern is valid")
}

static ABOUT_HISTORY: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"(?i)\b(commits?|committed|merged|git|tag|changelog|release notes|branch|diff)\b"));
static ARTIFACT: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"(?-u)\$\{?(?:context\.paths\.(?:artifacts|work)_dir|DAG_RUN_(?:ARTIFACTS|WORK)_DIR)\}?/(\w(?:[\w./-]*\w)?)",
    )
});

/// The agent settings in the root's `harness`, in a step's `with`, or in one entry of a `fallback`.
#[derive(Default, Clone)]
pub struct Harness<'a> {
    provider: Option<Field<'a>>,
    model: Option<&'a str>,
    fallback: Option<Field<'a>>,
    flags: Vec<Field<'a>>,
}

impl<'a> Harness<'a> {
    pub fn among(keys: &Keys<'a>) -> Self {
        let provider = keys.get("provider");
        let model = keys.get("model").and_then(Field::text);
        Self { provider, model, fallback: keys.get("fallback"), flags: keys.rest() }
    }

    fn over(self, defaults: &Self) -> Self {
        let is_same = self.provider.is_none_or(|own| own.spelled() == defaults.provider.and_then(Field::spelled));
        Self {
            provider: self.provider.or(defaults.provider),
            model: self.model.or(defaults.model.filter(|_| is_same)),
            fallback: self.fallback.or(defaults.fallback),
            flags: self.flags.into_iter().chain(defaults.flags.iter().copied()).collect(),
        }
    }
}

impl<'a> Translator<'a> {
    pub fn agent(&mut self, step: &Step<'a>, with: Field<'a>, scope: &Scope<'a>) -> Option<Map> {
        let keys = with.keys("the `with` of a `harness.run`", Unknown::Matters)?;
        let prompt = keys.require("prompt");
        let stdin = keys.get("stdin");
        let harness = Harness::among(&keys).over(&self.harness);
        let at = prompt?;
        let written = prompt?.words()?;
        let mut prompt = self.fill(at, scope)?;
        let paragraph = |prompt: Value, words: String| {
            let gap = if prompt.template().ends_with('\n') { "\n" } else { "\n\n" };
            prompt.then(Value::text(format!("{gap}{words}")))
        };
        let folder = self.folder_of(step, scope);
        if let Some(folder) = &folder {
            prompt = paragraph(prompt, format!("The project is in {folder}.\n"));
        }
        if let Some(stdin) = stdin {
            prompt = paragraph(prompt, "Input:\n".into()).then(self.fill(stdin, scope)?);
            stdin.differs("`stdin` is now the end of the prompt.");
        }

        let mut agents = vec![self.who(&harness, with, scope)?];
        for other in harness.fallback.and_then(Field::list).unwrap_or_default() {
            let fallback = Harness::among(&other.keys("a fallback", Unknown::Matters)?);
            if let Some(nested) = fallback.fallback {
                nested.refuse("a fallback cannot have a `fallback`", "List them side by side.");
            }
            let name = self.who(&fallback, other, scope)?;
            if name.contains("{{") {
                other.refuse("the `provider` of a fallback cannot come from a param", "Spell it out.");
            } else if agents.contains(&name) {
                other.differs(format!("A fallback is left out, as it would be the agent `{name}` again."));
            } else {
                agents.push(name);
            }
        }
        with.differs(READS_ONLY);
        if let Some(env) = step.env {
            env.differs("An agent gets no variables. Its `env` serves only the references in its prompt.");
        }
        let first = agents.remove(0);
        let mut agent = Map::new().maybe("use", Some(first).filter(|first| first != "default"));
        agent = agent.unless_empty("fallback", agents).with("prompt", prompt.template());
        // Dagu asks once for each attempt, and `retry` already makes those attempts, so the agent gets one try.
        agent = agent.maybe("tries", self.prints_json(step).then_some(1));
        Some(Map::new().with("agent", agent.and(self.tools(folder, written, with))))
    }

    /// Returns the name that this harness's agent has in the config.
    fn who(&mut self, harness: &Harness<'a>, at: Field<'a>, scope: &Scope<'a>) -> Option<String> {
        let flags: BTreeSet<_> = harness.flags.iter().map(|flag| format!("`{}`", flag.key)).collect();
        if let Some(first) = harness.flags.first() {
            first.differs(format!("The agent's program does not get these settings: {}.", text::list(flags, 30)));
        }
        if let Some(name) = &self.options.agent {
            let differs = format!("The agent `{name}` answers, whatever `provider` and `model` were named.");
            harness.provider.unwrap_or(at).differs(differs);
            at.notes.needs_agent(AgentNeed { name: name.clone(), kind: None, model: None });
            return Some(name.clone());
        }
        let Some(named) = harness.provider else {
            at.refuse("this names no `provider`", "Add one, here or in the workflow's `harness`, or give `--agent`.");
            return None;
        };
        let provider = self.fill(named, scope)?;
        let Some(provider) = provider.constant() else {
            if ["steps", "run.", "feedback", "round"].iter().any(|name| provider.reads(name)) {
                named.refuse("`provider` can depend only on params", "Spell it out, or give `--agent`.");
            }
            named.differs("The param names an agent of the config, which also sets its model.");
            return Some(provider.template());
        };
        let known = self.agents.iter().find(|(known, model, _)| known == provider && *model == harness.model);
        if let Some((.., name)) = known {
            return Some(name.clone());
        }
        let is_first = self.agents.iter().all(|(known, ..)| known != provider);
        let name = match harness.model.filter(|_| !is_first) {
            Some(model) => format!("{provider}-{model}"),
            None => provider.into(),
        };
        let name = name.replace(|c: char| !c.is_ascii_alphanumeric() && c != '_', "-");
        let is_built_in = matches!(provider, "claude" | "codex") && !self.own_providers.contains(&provider);
        if !is_built_in {
            named.differs(format!("`{provider}` becomes an agent of kind `command`, which gets its prompt on stdin."));
        }
        let kind = Some(if is_built_in { provider } else { "command" }.into());
        at.notes.needs_agent(AgentNeed { name: name.clone(), kind, model: harness.model.map(Into::into) });
        self.agents.push((provider.into(), harness.model, name.clone()));
        Some(name)
    }

    /// The folder that the agent may read.
    fn folder_of(&self, step: &Step<'a>, scope: &Scope<'a>) -> Option<String> {
        let named = step.task.working_dir.or(self.unnamed_folder).or(self.folder.as_ref().map(|_| step.at))?;
        let folder = match step.task.working_dir.or(self.unnamed_folder).map(|own| self.fill(own, scope)) {
            None => self.folder.clone(),
            Some(own) => own?.constant().filter(|own| !own.starts_with(['~', '$'])).and_then(|own| {
                let base = self.folder.as_deref().or(own.starts_with('/').then_some("/"))?;
                Some(super::root::absolute(base.as_ref(), own))
            }),
        };
        // If the loop has `hosts`, an agent's `paths` would refer to those hosts.
        let folder = folder.filter(|folder| self.options.hosts.is_empty() && !folder.contains(['*', '?']));
        if folder.is_none() {
            named.differs(
                "The agent cannot read its working folder. That takes a fixed `paths`, in a loop with no `hosts`.",
            );
        }
        folder
    }

    fn tools(&self, folder: Option<String>, prompt: &str, at: Field) -> Map {
        let command = |description: &str, run: String, args: Map| {
            Map::new().with("description", description).with("run", run).unless_empty("args", args)
        };
        let text = |description: &str| Map::short().with("type", "string").with("description", description);
        let mut commands = Map::new();
        if let Some(folder) = folder.as_deref().filter(|_| ABOUT_HISTORY.is_match(prompt)) {
            let git = format!("git -C {}", shell::quote(folder));
            let args = Map::new()
                .with("range", text("Such as v1.2..HEAD").with("default", "HEAD"))
                .with("since", text("Such as 24 hours ago").with("default", "1980-01-01"));
            let log = format!("{git} log -n 100 --decorate --date=iso --since=\"$since\" \"$range\" --");
            commands.set("git_log", command("Lists commits and their tags, newest first.", log, args));
            let show = format!("{git} show --stat --patch --no-ext-diff --no-textconv \"$commit^{{commit}}\" --");
            commands.set(
                "git_show",
                command("Shows one commit.", show, Map::new().with("commit", text("A hash or a tag"))),
            );
            at.differs("The agent reads the history of the repository through `git_log` and `git_show`.");
        }
        let mut files: Vec<_> = ARTIFACT.captures_iter(prompt).map(|found| found[1].to_owned()).collect();
        files.sort();
        files.dedup();
        if !files.is_empty() && self.options.hosts.is_empty() {
            let args = Map::new().with("file", Map::short().with("type", "string").with("enum", files));
            let run = "tail -c 16000 -- \"$LOOP_RUN_DIR/$file\"".into();
            commands.set("read_artifact", command("Shows the end of a file in the run's folder.", run, args));
        }
        let tools = folder.as_ref().map(|_| vec!["list_folder", "read_file"]);
        Map::new()
            .maybe("paths", folder.map(|folder| vec![folder]))
            .maybe("tools", tools)
            .unless_empty("commands", commands)
    }
}
