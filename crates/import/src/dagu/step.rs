//! Reads a step. Keys that only one kind of action has are read by that action's own module.

use super::params::{self, Param};
use super::policy::{Condition, ContinueOn, Repeat, Retry, Wanted, seconds};
use crate::read::{Field, Keys, Unknown};

pub struct Step<'a> {
    pub at: Field<'a>,
    /// The step's id in the manifest.
    pub id: String,
    /// The step's `name` and `id` in Dagu, whichever of them it has.
    pub names: Vec<&'a str>,
    pub description: Option<&'a str>,
    /// An empty list is not the same as none: it takes the step out of a chain.
    pub depends: Option<Vec<Field<'a>>>,
    pub action: Action<'a>,
    pub env: Option<Field<'a>>,
    pub preconditions: Vec<Condition<'a>>,
    pub continue_on: ContinueOn<'a>,
    /// What a `run` or a `harness.run` may have.
    pub task: Task<'a>,
    pub gate: Option<Gate<'a>>,
}

pub enum Action<'a> {
    Run(Field<'a>),
    Harness(Field<'a>),
    Human,
    Router { value: Field<'a>, routes: Vec<(Wanted<'a>, Vec<Field<'a>>)> },
}

#[derive(Default)]
pub struct Task<'a> {
    pub shell: Option<Field<'a>>,
    /// The arguments of an `exec`, which starts one program with no shell.
    pub arguments: Option<Vec<Field<'a>>>,
    pub working_dir: Option<Field<'a>>,
    pub timeout: Option<u64>,
    pub retry: Option<Retry>,
    pub repeat: Option<Repeat<'a>>,
    /// The variable that holds its stdout.
    pub output: Option<&'a str>,
    pub outputs: Vec<&'a str>,
    pub schema: Option<Field<'a>>,
    pub stdout: Option<Sink<'a>>,
    pub stderr: Option<Sink<'a>>,
}

#[derive(Clone, Copy)]
pub enum Sink<'a> {
    File(Field<'a>),
    Artifact(Field<'a>, &'a str),
}

/// A `human.task`, or the `approval` that follows a step.
pub struct Gate<'a> {
    pub at: Field<'a>,
    pub prompt: Option<Field<'a>>,
    pub artifacts: Vec<Field<'a>>,
    pub form: Vec<Param>,
    pub rewind_to: Option<Field<'a>>,
    /// What someone who pushes back fills in.
    pub feedback: Vec<Param>,
}

impl<'a> Step<'a> {
    /// Reads a step. `unnamed` becomes its id if it has neither an `id` nor a `name`.
    pub fn read(at: Field<'a>, unnamed: &str) -> Option<Self> {
        let mut step = Self {
            at,
            id: unnamed.into(),
            names: Vec::new(),
            description: None,
            depends: None,
            action: Action::Run(at),
            env: None,
            preconditions: Vec::new(),
            continue_on: ContinueOn::default(),
            task: Task::default(),
            gate: None,
        };
        if !at.is_map() {
            return at.words().map(|_| step);
        }
        let kind = at.entries()?.into_iter().find(|entry| entry.key == "action").and_then(Field::spelled);
        let keys = at.keys(kind.map_or("a step".into(), |kind| format!("a `{kind}` step")), Unknown::Matters)?;
        step.names = ["name", "id"].into_iter().filter_map(|key| keys.get(key)?.words()).collect();
        step.id = step.names.last().map(|name| slug(name)).filter(|id| !id.is_empty()).unwrap_or(step.id);
        step.description = keys.get("description").and_then(Field::text);
        step.depends = keys.get("depends").map(Field::one_or_many);
        step.env = keys.get("env");
        step.preconditions = Condition::list(keys.get("preconditions"));
        step.continue_on = keys.get("continue_on").and_then(ContinueOn::read).unwrap_or_default();
        let action = step.action(&keys);
        // If the action was refused, its other keys are not reported as well.
        if action.is_some() || kind.is_none() {
            keys.finish();
        }
        action.map(|action| Self { action, ..step })
    }

    fn action(&mut self, keys: &Keys<'a>) -> Option<Action<'a>> {
        let Some(action) = keys.get("action") else {
            self.read_command(keys);
            let with = keys.get("with").and_then(|with| with.keys("the `with` of a `run` step", Unknown::Matters));
            self.task.shell = with.as_ref().and_then(|with| with.get("shell")).or_else(|| keys.get("shell"));
            with.inspect(Keys::finish);
            return keys.get("run").or_else(|| self.command_or_script(keys)).map(Action::Run);
        };
        match action.text()? {
            "exec" => {
                self.read_command(keys);
                let with = keys.require("with")?.keys("the `with` of an `exec` step", Unknown::Matters)?;
                let program = with.require("command").filter(|program| program.words().is_some());
                self.task.arguments = Some(with.get("args").and_then(Field::list).unwrap_or_default());
                with.finish();
                program.map(Action::Run)
            }
            "harness.run" => {
                self.read_task(keys);
                keys.require("with").map(Action::Harness)
            }
            "human.task" => {
                keys.require("id");
                self.gate = Some(Gate::human(keys.require("with")?)?);
                Some(Action::Human)
            }
            "router.route" => {
                let with = keys.require("with")?.keys("the `with` of a router", Unknown::Matters)?;
                let value = with.require("value");
                let routes = with.require("routes").and_then(Field::entries);
                with.finish();
                let route = |route: Field<'a>| Some((Wanted::read(route.key, route)?, route.one_or_many()));
                Some(Action::Router { value: value?, routes: routes?.into_iter().filter_map(route).collect() })
            }
            other => {
                let help = "Only `exec`, `harness.run`, `human.task` and `router.route` can be. Do this one's work in \
                            a `run`.";
                action.refuse(format!("the action `{other}` cannot be translated"), help);
                None
            }
        }
    }

    /// Returns the code of a step that has no `run`. If it has both keys, `command` is the program that runs `script`.
    fn command_or_script(&mut self, keys: &Keys<'a>) -> Option<Field<'a>> {
        let (command, script) = (keys.get("command"), keys.get("script"));
        if let Some(list) = command.filter(|command| may_be_arguments(*command)) {
            let help = "Write one command as one line of text, or several commands as the lines of a `script`.";
            list.refuse("older versions of Dagu read this list as one command, and newer ones as several", help);
        }
        match (command, script) {
            (None, None) => self.at.refuse("this step has neither `run` nor `action`", "Give it one."),
            (Some(_), Some(_)) => self.task.shell = command,
            _ => {}
        }
        script.or(command)
    }

    fn read_command(&mut self, keys: &Keys<'a>) {
        self.read_task(keys);
        self.task.stderr = keys.get("stderr").and_then(Sink::read);
        self.task.outputs = keys.get("outputs").map(outputs).unwrap_or_default();
    }

    fn read_task(&mut self, keys: &Keys<'a>) {
        self.gate = keys.get("approval").and_then(Gate::approval);
        self.task = Task {
            working_dir: keys.get("working_dir"),
            timeout: seconds(keys, "timeout_sec"),
            retry: keys.get("retry_policy").and_then(Retry::read),
            repeat: keys.get("repeat_policy").and_then(Repeat::read),
            output: keys.get("output").and_then(|name| params::variable(name.words()?.trim_start_matches('$'), name)),
            schema: keys.get("output_schema"),
            stdout: keys.get("stdout").and_then(Sink::read),
            ..Task::default()
        };
    }

    pub fn first_dependency(&self) -> Option<Field<'a>> {
        self.depends.as_ref()?.first().copied()
    }

    /// Returns the name that Dagu uses for the step.
    pub fn name(&self) -> &str {
        self.names.first().copied().unwrap_or(&self.id)
    }
}

/// Whether a list may be a program and its arguments, because it starts with a single word.
fn may_be_arguments(command: Field) -> bool {
    let items = command.one_or_many();
    items.len() > 1 && items[0].spelled().is_some_and(|first| !first.trim().contains(char::is_whitespace))
}

fn slug(name: &str) -> String {
    let words = name.split(|c: char| !c.is_ascii_alphanumeric() && c != '_' && c != '-');
    words
        .filter(|word| !word.is_empty())
        .collect::<Vec<_>>()
        .join("_")
        .trim_start_matches('-')
        .chars()
        .take(40)
        .collect()
}

fn outputs(field: Field<'_>) -> Vec<&str> {
    let mut names = Vec::new();
    for item in field.one_or_many() {
        let keys = item.is_map().then(|| item.keys("an output", Unknown::Matters)).flatten();
        let name = keys.as_ref().map_or(Some(item), |keys| keys.require("name"));
        if let Some(kind) =
            keys.as_ref().and_then(|keys| keys.get("type")).filter(|kind| kind.spelled() != Some("string"))
        {
            kind.differs("An output is text, and is not checked against its `type`.");
        }
        keys.inspect(Keys::finish);
        names.extend(name.and_then(|name| params::variable(name.words()?, name)));
    }
    names
}

impl<'a> Sink<'a> {
    fn read(field: Field<'a>) -> Option<Self> {
        if !field.is_map() {
            return field.words().map(|_| Self::File(field));
        }
        let keys = field.keys(format!("`{}`", field.key), Unknown::Matters)?;
        let artifact = keys.require("artifact");
        keys.finish();
        Some(Self::Artifact(artifact?, artifact_path(artifact?)?))
    }
}

pub fn artifact_path(field: Field<'_>) -> Option<&str> {
    let path = field.words()?.trim_start_matches("./");
    if path.starts_with(['/', '~']) || path.ends_with('/') || path.split('/').any(|part| part == "..") {
        return field.must_be("a file inside the folder of artifacts, such as `report.md`");
    }
    Some(path)
}

impl<'a> Gate<'a> {
    fn human(at: Field<'a>) -> Option<Self> {
        let with = at.keys("the `with` of a `human.task`", Unknown::Matters)?;
        let back = with.get("push_back").and_then(|back| back.keys("`push_back`", Unknown::Matters));
        let gate = Self {
            at,
            prompt: with.require("prompt").filter(|prompt| prompt.words().is_some()),
            artifacts: with.get("artifacts").map(Field::one_or_many).unwrap_or_default(),
            form: with.get("form").and_then(params::form).unwrap_or_default(),
            rewind_to: back.as_ref().and_then(|back| back.require("rewind_to")),
            feedback: back.as_ref().and_then(|back| params::form(back.get("form")?)).unwrap_or_default(),
        };
        back.inspect(Keys::finish);
        with.finish();
        Some(gate)
    }

    fn approval(at: Field<'a>) -> Option<Self> {
        let keys = at.keys("`approval`", Unknown::Matters)?;
        let input = |name: Field| Some(Param::text(params::variable(name.words()?, name)?, None));
        let mut form: Vec<_> = keys.get("input").into_iter().flat_map(Field::one_or_many).filter_map(input).collect();
        params::require(&mut form, keys.get("required"));
        let prompt = keys.get("prompt");
        let rewind_to = keys.get("rewind_to");
        keys.finish();
        Some(Self { at, prompt, artifacts: Vec::new(), feedback: form.clone(), form, rewind_to })
    }
}
