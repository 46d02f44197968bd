//! Translates Dagu workflows.
//!
//! `version` renames older keys. `step`, `policy`, `params` and `schedule` read the file, and `graph` and `order` order
//! its steps. `flow` then turns each Dagu step into a `chain` of loopbot steps, within a `scope` that says what its
//! references mean.

mod agent;
mod chain;
mod command;
mod cron;
mod flow;
mod gate;
mod graph;
mod handlers;
mod order;
mod outside;
mod params;
mod policy;
mod probe;
mod root;
mod run;
mod schedule;
mod scope;
mod setup;
mod step;
mod task;
#[cfg(test)]
mod tests;
mod value;
mod version;

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::sync::Arc;

use self::agent::Harness;
use self::chain::{Chain, Ids};
use self::flow::Placed;
use self::graph::Graph;
use self::handlers::Handlers;
use self::params::Param;
use self::policy::Condition;
use self::scope::Scope;
use self::value::Variables;
use self::version::Version;
use crate::read::{Field, Keys, Unknown};
use crate::write::Map;
use crate::{Files, MANIFEST, Options, Source};

struct Translator<'a> {
    text: Arc<str>,
    version: Version,
    options: &'a Options,
    graph: &'a Graph<'a>,
    handlers: &'a Handlers<'a>,
    dag_name: String,
    /// The params by name. A positional param is also stored under its number.
    params: Variables,
    consts: Variables,
    /// The positional params, as words for a shell with a space before each.
    arguments: String,
    /// The manifest's `env`.
    shared: Variables,
    /// The variables that commands get from the bot's environment.
    secrets: BTreeSet<String>,
    /// The variables that commands read and nothing sets, each in backquotes.
    unset: RefCell<BTreeSet<String>>,
    /// Whether the variables of a push-back are the same for every gate, so that they can go in `shared`.
    shares_push_back: bool,
    /// The manifest's `working_dir`.
    folder: Option<String>,
    /// A `working_dir` that only a run can work out.
    unnamed_folder: Option<Field<'a>>,
    /// Whether the workflow's variables are all known.
    is_set_up: bool,
    shell: Option<Field<'a>>,
    harness: Harness<'a>,
    own_providers: Vec<&'a str>,
    /// Each provider and model, with its name in the config.
    agents: Vec<(String, Option<&'a str>, String)>,
    artifacts: BTreeSet<&'a str>,
    ids: Ids,
    placed: Vec<Placed>,
    files: Files,
    /// Whether any step is shell.
    has_commands: Cell<bool>,
}

pub(crate) fn translate(root: Field, source: &Source, options: &Options) -> Option<Files> {
    let (node, version) = version::normalize(root.node, root.notes);
    let keys = Field::root(&node, root.notes).keys("the workflow", Unknown::Matters)?;
    let kind = keys.get("type").and_then(|kind| kind.one_of(&["graph", "chain"]));
    let mut ids = Ids::default();
    // If the steps are refused, the rest of the file is still read, so that one pass reports every refusal.
    let mut graph = keys.require("steps").and_then(|steps| Graph::read(steps, kind, version)).unwrap_or_default();
    graph.steps.iter_mut().for_each(|step| step.id = ids.fresh(&step.id));
    let handlers = keys.get("handler_on").and_then(|field| Handlers::read(field, &mut ids)).unwrap_or_default();
    let stem = source.path.file_stem().unwrap_or_default().to_string_lossy();
    let harness = keys.get("harness").and_then(|harness| harness.keys("`harness`", Unknown::Matters));
    let providers = keys.get("harnesses").and_then(Field::entries).unwrap_or_default();
    for provider in &providers {
        provider.differs("`harnesses` is left out: an agent's program and its arguments are set in the config.");
    }
    let mut translator = Translator {
        text: root.notes.text(),
        version,
        options,
        graph: &graph,
        handlers: &handlers,
        dag_name: keys.get("name").and_then(Field::words).unwrap_or(&stem).into(),
        params: Variables::default(),
        consts: Variables::default(),
        arguments: String::new(),
        shared: Variables::default(),
        secrets: BTreeSet::new(),
        unset: RefCell::default(),
        shares_push_back: false,
        folder: None,
        unnamed_folder: None,
        is_set_up: false,
        shell: keys.get("shell"),
        harness: harness.map(|harness| Harness::among(&harness)).unwrap_or_default(),
        own_providers: providers.iter().map(|provider| provider.key).collect(),
        agents: Vec::new(),
        artifacts: BTreeSet::new(),
        ids,
        placed: vec![Placed::default(); graph.steps.len()],
        files: Files::new(),
        has_commands: Cell::new(false),
    };
    let manifest = translator.manifest(&keys, source);
    keys.finish();
    translator.files.insert(MANIFEST.into(), manifest.document());
    Some(translator.files)
}

impl<'a> Translator<'a> {
    fn manifest(&mut self, root: &Keys<'a>, source: &Source) -> Map {
        let graph = self.graph;
        let mut scope = Scope::default();
        let mut opening = Chain::default();
        root::pass_over_labels(root);
        let mut params = root.get("params").map(|field| params::read(field, source, self.version)).unwrap_or_default();
        self.read_secrets(root);
        self.set_up(root, &mut params, &mut scope, &mut opening);
        self.set_folder(root.get("working_dir"), source, &scope);
        let aborted = self.open(&Condition::list(root.get("preconditions")), &mut scope, &mut opening);
        let start = opening.end();
        let mut links = opening.links;
        for at in &graph.order {
            links.extend(self.place(*at, &scope, &start));
        }
        let steps = [chain::write(links, false), chain::write(self.close(&scope, aborted).links, true)].concat();

        let params: Vec<_> = params.into_iter().map(|(param, _)| param.limit_typing(root.whole.notes)).collect();
        let objective = root.get("description").and_then(Field::text).map(str::trim).filter(|words| !words.is_empty());
        let env = self.shared.iter().fold(Map::new(), |env, (name, value)| env.with(name, value.template()));
        self.tell_of_the_whole(root);
        Map::new()
            .comment(format!("Imported from {}, a Dagu workflow.", source.file_name()))
            .with("version", 1)
            .with("name", &self.options.name)
            .with(
                "objective",
                objective.map_or_else(|| format!("The steps of {} have run.", self.dag_name), Into::into),
            )
            .maybe("autonomy", graph.steps.iter().any(|step| step.gate.is_some()).then_some("draft"))
            .and(self.triggers(root, &params))
            .unless_empty("hosts", self.options.hosts.clone())
            .maybe("working_dir", self.folder.as_ref())
            .and(self.limits(root))
            .unless_empty("params", Param::write_all(&params))
            .maybe("env", self.has_commands.get().then_some(env))
            .with("steps", steps)
    }

    fn triggers(&self, root: &Keys<'a>, params: &[Param]) -> Map {
        let mut keys = schedule::read(root).unwrap_or_default();
        schedule::read_limits_on_runs(root);
        if self.shared.get("WEBHOOK_PAYLOAD").is_some() {
            let token = format!("WEBHOOK_TOKEN_{}", self.options.name.to_uppercase().replace('-', "_"));
            let words = format!(
                "`WEBHOOK_PAYLOAD` is the JSON that is sent to /hooks/{}, with the token in {token}.",
                self.options.name
            );
            root.whole.notes.differs(None, words);
            keys.set("webhook", Map::short().with("token_env", token));
        }
        if keys.is_empty() {
            return keys;
        }
        for param in params.iter().filter(|param| param.is_required && param.default.is_none()) {
            let message = format!("`{}` is required, and a schedule or a webhook cannot give it", param.name);
            root.peek("params").unwrap_or(root.whole).refuse(message, "Give it a `default`.");
        }
        keys.with("intake", "none")
    }

    fn tell_of_the_whole(&self, root: &Keys<'a>) {
        let notes = root.whole.notes;
        self.tell_of_unset(root);
        if self.has_commands.get() && root.peek("working_dir").is_none() {
            self.tell_of_the_default_folder(root);
        }
        if self.has_commands.get() {
            notes.differs(None, "Commands run in `sh`, and get only PATH, HOME and a few more from the bot's environment. Their logs are in `loopbot logs`, not in `DAG_RUN_LOG_FILE`.");
        }
        let branches =
            if self.graph.has_branches() { " Once a step fails, no other starts, even on another branch." } else { "" };
        notes.differs(None, format!("One run is active at a time (`overlap`), and a failure or a long silence (`stall_after`) is escalated.{branches}"));
    }
}
