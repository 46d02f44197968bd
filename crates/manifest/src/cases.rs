//! Reads a loop's `tests.yaml`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use loopbot_model::{HostName, Loop, Params, Reason, RunState, Step, StepId, Verdict, as_typed, text};
use serde_json::Value;

use crate::problem::{Problem, Problems};
use crate::read::{At, Field, Read, mapping};
use crate::values::{AnyNumber, Count, List, Map, Names, OneOrMore, Pattern};
use crate::yaml;

/// A loop's tests are in this file of its folder.
pub const TESTS: &str = "tests.yaml";

mapping! {
    /// One run of the loop.
    WrittenCase, "a case" {
        /// What the case shows.
        name: String = "a stopped service is restarted",
        /// The hosts, each with its vars.
        hosts: Map<Vars>,
        /// The hosts that the run is kept to.
        on: Names,
        /// The params that are typed.
        params: Map<Value>,
        /// Bodies for the webhook.
        webhook: OneOrMore<Value>,
        /// For `STEP` or `STEP@HOST`, its result each time that it runs.
        steps: Map<OneOrMore<WrittenResult>>,
        /// What people answer to each card.
        answers: AnyNumber<String>,
        /// The commands and checks that fail.
        fails: AnyNumber<Value>,
        /// The commands that must run.
        commands: AnyNumber<Value>,
        /// Text that the bot must post.
        says: AnyNumber<Pattern>,
        /// The state that the run must end in, or its reason.
        ends: String = "verified-complete",
    }

    /// What a step does in a case.
    WrittenResult, "a step's result" {
        /// Text, or else JSON.
        prints: Value,
        /// Its exit code.
        exit: Count<0, 255>,
        /// The files that an agent has changed in the worktree.
        edits: Names,
    }
}

/// A host's vars. A host with nothing after its name has none.
pub(crate) struct Vars(Params);

impl Read for Vars {
    fn read(node: &yaml::Node, what: &str, problems: &mut Problems) -> Option<Self> {
        if node.to_json() == Some(Value::Null) {
            return Some(Self(Params::new()));
        }
        let all = Map::<Value>::read(node, what, problems)?.0.into_iter();
        Some(Self(all.filter_map(|named| Some((named.name, named.field.value()?.clone()))).collect()))
    }

    fn schema(generator: &mut schemars::SchemaGenerator) -> schemars::Schema {
        Map::<Value>::schema(generator)
    }
}

#[derive(Debug, Clone)]
pub struct Case {
    pub name: String,
    pub line: usize,
    pub hosts: BTreeMap<HostName, Params>,
    pub on: Option<Vec<String>>,
    pub params: Vec<(String, String)>,
    pub webhook: Vec<Value>,
    /// For a step on one host or on any, its result each time that it runs. The last result repeats.
    pub steps: BTreeMap<(StepId, Option<HostName>), Vec<GivenResult>>,
    /// Each verdict, with the words that follow it.
    pub answers: Vec<(Verdict, String)>,
    pub fails: Vec<CommandOn>,
    pub commands: Vec<CommandOn>,
    pub says: Vec<String>,
    pub ends: ExpectedEnding,
}

#[derive(Debug, Default, Clone)]
pub struct GivenResult {
    pub stdout: String,
    pub exit: i32,
    pub edits: Vec<String>,
}

/// A command, on one host or on any.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct CommandOn {
    pub host: Option<HostName>,
    pub text: String,
}

#[derive(Debug, Clone, Copy)]
pub enum ExpectedEnding {
    State(RunState),
    Reason(Reason),
}

/// Returns where the tests of this manifest are. A loop with no folder of its own has them in `NAME.tests.yaml`.
pub fn tests_of(manifest: &Path) -> PathBuf {
    let file = match manifest.file_stem().is_some_and(|stem| stem == "loop") {
        true => manifest.with_file_name(TESTS),
        false => manifest.with_extension(TESTS),
    };
    Some(file.with_extension("yml")).filter(|short| !file.exists() && short.exists()).unwrap_or(file)
}

/// Reads the cases in a file, or every mistake in them.
pub fn read_cases(file: &Path, manifest: &Loop) -> Result<Vec<Case>, Vec<Problem>> {
    let read = std::fs::read(file).map_err(|why| format!("cannot be read: {why}"));
    let text = read.and_then(|bytes| text::decode(&bytes).map_err(|why| why.to_string()));
    let text =
        text.map_err(|why| vec![Problem::in_file(file, format!("this file {why}"), "Save it as UTF-8 text.")])?;
    let mut problems = Problems::new(file, &text);
    let tree = yaml::parse_with_help(&mut problems, "Write a list of cases, each with a `name` and `ends`.");
    let written = tree.and_then(|tree| List::read(&tree, "a file of tests", &mut problems));
    let cases: Vec<_> =
        written.iter().flat_map(|all| &all.items).filter_map(|it| case(it, manifest, &mut problems)).collect();
    let problems = problems.in_line_order();
    if problems.is_empty() { Ok(cases) } else { Err(problems) }
}

fn items<T>(field: &Field<AnyNumber<T>>) -> &[At<T>] {
    field.value().map_or(&[], |all| &all.0)
}

fn case(keys: &At<WrittenCase>, manifest: &Loop, problems: &mut Problems) -> Option<Case> {
    let vars = |field: &Field<Vars>| field.value().map(|vars| vars.0.clone()).unwrap_or_default();
    let hosts: BTreeMap<HostName, _> = match keys.hosts.entries() {
        [] => manifest.hosts.iter().map(|name| (name.as_str().into(), Params::new())).collect(),
        named => named.iter().map(|host| (host.name.as_str().into(), vars(&host.field))).collect(),
    };
    let has_a_job = |step: &&Step| step.as_task().is_some() && !step.is_a_written_plan();
    let tasks: Vec<_> = manifest.all_steps().into_iter().filter(has_a_job).map(|step| step.id.as_str()).collect();
    let mut steps = BTreeMap::new();
    for named in keys.steps.entries() {
        let (id, host) = named.name.split_once('@').map_or((&*named.name, None), |(id, host)| (id, Some(host)));
        if !tasks.contains(&id) {
            problems.error(
                named.span,
                format!("the loop has no step `{id}` that runs code or asks a model"),
                text::suggest(id, &tasks),
            );
        } else if let Some(host) = host.filter(|host| !hosts.contains_key(*host)) {
            problems.error(named.span, format!("this case has no host `{host}`"), text::suggest(host, hosts.keys()));
        }
        steps.insert((id.into(), host.map(Into::into)), named.field.items().iter().map(|it| result(it)).collect());
    }
    if let Some(bodies) = keys.webhook.get().filter(|_| manifest.webhook.is_none()) {
        problems.error(bodies.span, "the loop has no webhook", "Remove this, and a person starts the run.");
    }
    let mut commands = |field| items(field).iter().filter_map(|each| command(each, &hosts, problems)).collect();
    let (fails, commands) = (commands(&keys.fails), commands(&keys.commands));
    let params = keys.params.entries().iter();
    Some(Case {
        line: problems.line_of(keys.span),
        answers: items(&keys.answers).iter().filter_map(|each| answer(each, problems)).collect(),
        ends: ending(keys.ends.get()?, problems)?,
        name: keys.name.value()?.clone(),
        on: keys.on.value().map(Names::to_vec),
        params: params.filter_map(|named| Some((named.name.clone(), as_typed(named.field.value()?)))).collect(),
        webhook: keys.webhook.items().iter().map(|body| body.value.clone()).collect(),
        says: items(&keys.says).iter().map(|words| words.0.clone()).collect(),
        hosts,
        steps,
        fails,
        commands,
    })
}

fn result(keys: &WrittenResult) -> GivenResult {
    GivenResult {
        stdout: keys
            .prints
            .value()
            .map(|it| it.as_str().map_or_else(|| it.to_string(), str::to_owned))
            .unwrap_or_default(),
        exit: keys.exit.value().map_or(0, |code| code.0.cast_signed()),
        edits: keys.edits.value().map(Names::to_vec).unwrap_or_default(),
    }
}

fn command(written: &At<Value>, hosts: &BTreeMap<HostName, Params>, problems: &mut Problems) -> Option<CommandOn> {
    let on_a_host = written.as_object().filter(|pair| pair.len() == 1).and_then(|pair| pair.iter().next());
    let (host, text): (Option<HostName>, _) =
        on_a_host.map_or((None, &written.value), |(host, text)| (Some(host.as_str().into()), text));
    if !text.is_string() {
        problems.error(
            written.span,
            "this is not a command",
            "Write `- COMMAND` or `- HOST: COMMAND`, in quotes if YAML needs them.",
        );
    } else if let Some(host) = host.as_ref().filter(|host| !hosts.contains_key(*host)) {
        let help =
            format!("{} If `: ` is part of the command, put it in quotes.", text::suggest(host.as_str(), hosts.keys()));
        problems.error(written.span, format!("this case has no host `{host}`"), help);
    }
    Some(CommandOn { host, text: text.as_str()?.trim_end_matches('\n').to_owned() })
}

fn answer(written: &At<String>, problems: &mut Problems) -> Option<(Verdict, String)> {
    let (word, rest) = written.split_once(' ').unwrap_or((written, ""));
    let verdict = match (word, rest) {
        ("approve", _) if rest.split_whitespace().all(|pair| pair.contains('=')) => Verdict::Approve,
        ("reject", _) => Verdict::Reject,
        ("push-back", notes) if !notes.is_empty() => Verdict::PushBack,
        _ => {
            let help = "Write `approve`, `approve NAME=VALUE`, `reject` or `push-back NOTES`.";
            problems.error(written.span, format!("`{}` is not an answer to a card", written.value), help);
            return None;
        }
    };
    Some((verdict, rest.to_owned()))
}

fn ending(written: &At<String>, problems: &mut Problems) -> Option<ExpectedEnding> {
    let state = RunState::from_word(written).filter(|state| state.is_over()).map(ExpectedEnding::State);
    let ending = state.or(Reason::from_word(written).map(ExpectedEnding::Reason));
    if ending.is_none() {
        let states = RunState::ALL.iter().filter(|state| state.is_over()).map(|state| state.as_str());
        let help = text::suggest(written, states.chain(Reason::ALL.iter().map(|reason| reason.as_str())));
        problems.error(written.span, format!("no run ends with `{}`", written.value), help);
    }
    ending
}
