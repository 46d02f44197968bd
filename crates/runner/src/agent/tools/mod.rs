//! An agent's tools, which are the same over MCP and through an API. Each call is checked, capped, redacted, logged and
//! reported.

mod fixed;
mod host;
mod shell;

use std::collections::BTreeMap;

use loopbot_model::expr::untrusted;
use loopbot_model::{AgentReport, Exit, FixedCommand, HostName, HostTool, Sha256, Snapshot, ToolCall, as_typed, text};
use serde_json::{Map, Value, json};

use self::shell::Shell;
use super::Question;
use super::supervisor::Supervisor;
use crate::Runner;
use crate::output::json::Schema;
use crate::worktree::{ToolSpec, Tree};

const MOST_CALLS: usize = 40;
const MOST_BYTES: usize = 16 * 1024;

pub(super) struct Toolbox<'a> {
    question: &'a Question<'a>,
    shell: Shell<'a>,
    tools: BTreeMap<String, Tool<'a>>,
    calls: usize,
}

struct Tool<'a> {
    spec: ToolSpec,
    schema: Schema,
    kind: Kind<'a>,
}

#[derive(Clone, Copy)]
enum Kind<'a> {
    Host(HostTool),
    Fixed(&'a FixedCommand),
    Repo(&'a Tree),
}

/// A result, as a model gets it.
pub(super) struct Shown {
    pub text: String,
    pub failed: bool,
}

/// A result, as a tool gives it.
#[derive(Default)]
struct Found {
    text: String,
    problem: Option<String>,
    was_unreachable: bool,
    form: Form,
}

#[derive(Default, Clone, Copy, PartialEq)]
enum Form {
    #[default]
    Output,
    /// Output of which the end matters most.
    Tail,
    /// Text from the worktree. It must stay unchanged, so that the model can edit it.
    Code,
}

impl Found {
    fn refused(why: String) -> Self {
        Self { problem: Some(why), ..Self::default() }
    }
}

impl<'a> Toolbox<'a> {
    pub fn new(
        runner: &'a Runner,
        question: &'a Question<'a>,
        snapshot: &'a Snapshot,
        tree: Option<&'a Tree>,
    ) -> Result<Self, String> {
        let work = question.work;
        let built_in = work.tools.built_in.iter().filter_map(|&tool| Some((host::spec(tool, work)?, Kind::Host(tool))));
        let fixed = work.tools.commands.iter().map(|(name, it)| (fixed::spec(name, it, work), Kind::Fixed(it)));
        let repo =
            tree.into_iter().flat_map(|it| Tree::tools(work.access).into_iter().map(|spec| (spec, Kind::Repo(it))));
        let mut tools = BTreeMap::new();
        for (spec, kind) in built_in.chain(fixed).chain(repo) {
            let schema = Schema::new(spec.schema.clone()).map_err(|why| format!("the tool `{}`: {why}", spec.name))?;
            tools.insert(spec.name.clone(), Tool { spec, schema, kind });
        }
        Ok(Self { question, shell: Shell { runner, question, snapshot }, tools, calls: 0 })
    }

    pub fn specs(&self) -> Vec<ToolSpec> {
        self.tools.values().map(|tool| tool.spec.clone()).collect()
    }

    /// Runs one tool call. An error ends the job, whereas a call that is refused or fails gives an ordinary result.
    pub async fn call(&mut self, name: &str, arguments: Value, supervisor: &mut Supervisor) -> Result<Shown, Exit> {
        let arguments = tidy(arguments);
        let look = self.begin(name, &arguments, supervisor).await?;
        let found = self.run(name, &arguments, supervisor).await.unwrap_or_else(Found::refused);
        self.end(look, found, supervisor).await
    }

    /// Records a call that a CLI has turned down by itself.
    pub async fn refuse(&mut self, name: &str, arguments: Value, supervisor: &mut Supervisor) -> Result<(), Exit> {
        let look = self.begin(name, &tidy(arguments), supervisor).await?;
        self.end(look, Found::refused("it is not one of this step's tools".into()), supervisor).await.map(drop)
    }

    async fn begin(&mut self, name: &str, arguments: &Value, supervisor: &mut Supervisor) -> Result<ToolCall, Exit> {
        supervisor.check()?;
        if self.calls == MOST_CALLS {
            return Err(Exit::NoAnswer(format!("it called tools more than {MOST_CALLS} times")));
        }
        self.calls += 1;
        let call = self.in_words(name, arguments);
        supervisor.note(&format!("tool call {}: {call}", self.calls)).await;
        let is_on_a_host = self.tools.get(name).is_some_and(|tool| !matches!(tool.kind, Kind::Repo(_)));
        let host = self.shell.host(arguments).filter(|_| is_on_a_host).map(|(host, _)| host.clone());
        let sha256 = Sha256::of(json!([name, arguments]).to_string());
        Ok(ToolCall { call, sha256, problem: None, host, was_unreachable: false })
    }

    async fn run(&self, name: &str, arguments: &Value, supervisor: &Supervisor) -> Result<Found, String> {
        let unknown = || format!("there is no such tool. {}", text::suggest(name, self.tools.keys()));
        let tool = self.tools.get(name).ok_or_else(unknown)?;
        // This is checked first, because a schema error quotes the start of a value, and half a secret cannot be
        // masked.
        if self.question.secrets.mask_json(&mut arguments.clone()) {
            return Err("its arguments hold a secret".into());
        }
        tool.schema.check(arguments).map_err(|mistakes| format!("its arguments are wrong: {mistakes}"))?;
        match tool.kind {
            Kind::Host(tool) => host::call(tool, arguments, &self.shell, supervisor).await,
            Kind::Fixed(command) => fixed::call(command, arguments, &self.shell, supervisor).await,
            Kind::Repo(tree) => {
                let text =
                    supervisor.within(tree.call(name, arguments)).await.map_err(|exit| format!("it {exit}"))??;
                Ok(Found { text, form: Form::Code, ..Found::default() })
            }
        }
    }

    async fn end(&self, look: ToolCall, found: Found, supervisor: &mut Supervisor) -> Result<Shown, Exit> {
        let secrets = &self.question.secrets;
        // The text is redacted before it is cut, as half a secret would not be recognised.
        let redacted = match found.form {
            Form::Code => secrets.redact_code(&found.text),
            Form::Output | Form::Tail => secrets.redact(&text::showable(&found.text)),
        };
        let mut text = capped(&redacted, found.form);
        let problem = found.problem.map(|why| text::one_line(&secrets.redact(&why), 1000));
        match &problem {
            Some(why) if text.is_empty() => text = format!("The call failed: {why}"),
            Some(why) => text += &format!("\nThe call failed: {why}"),
            None if text.is_empty() => text = "[loopbot: no output]".into(),
            None => {}
        }
        supervisor.log(format!("{text}\n").into_bytes()).await;
        let shown = Shown { text: untrusted(&text), failed: problem.is_some() };
        let problem = problem.map(|why| text::clip(&why, 200));
        let was_unreachable = found.was_unreachable;
        supervisor.report(AgentReport::ToolCalled(ToolCall { problem, was_unreachable, ..look })).await?;
        Ok(shown)
    }

    /// Describes a call in one line, such as `read_file host=web1 path=/var/log/app.log`.
    fn in_words(&self, name: &str, arguments: &Value) -> String {
        let brief = |said: &str, most| text::one_line(&self.question.secrets.redact(said), most);
        let pair = |(name, value): (&String, &Value)| brief(&format!("{name}={}", as_typed(value)), 100);
        let mut words = vec![brief(name, 64)];
        match arguments {
            Value::Object(arguments) => {
                let mut arguments: Vec<_> = arguments.iter().collect();
                // The line may be cut off, so an edit's `old` and `new` texts go last, after its path.
                arguments.sort_by_key(|(name, _)| matches!(name.as_str(), "old" | "new"));
                words.extend(arguments.into_iter().map(pair));
            }
            other => words.push(brief(&as_typed(other), 100)),
        }
        text::clip(&words.join(" "), 240)
    }
}

/// Normalises arguments, so that equal calls look the same. Models give null for what they leave out, and `5.0` for 5.
fn tidy(mut arguments: Value) -> Value {
    if arguments.is_null() {
        return json!({});
    }
    if let Value::Object(fields) = &mut arguments {
        fields.retain(|_, value| !value.is_null());
        for value in fields.values_mut().filter(|value| value.is_f64()) {
            if let Some(whole) = value.as_f64().filter(|number| number.fract() == 0.0 && number.abs() < 1e15) {
                *value = (whole as i64).into();
            }
        }
    }
    arguments.sort_all_objects();
    arguments
}

fn capped(text: &str, form: Form) -> String {
    let note = |end| format!("[loopbot: only the {end} {} KiB are shown; ask for less]", MOST_BYTES / 1024);
    match form {
        _ if text.len() <= MOST_BYTES => text.into(),
        Form::Tail => format!("{}\n{}", note("last"), &text[text.ceil_char_boundary(text.len() - MOST_BYTES)..]),
        Form::Output | Form::Code => format!("{}\n{}", &text[..text.floor_char_boundary(MOST_BYTES)], note("first")),
    }
}

/// The schema of a tool's arguments, with `host` among them if there are `hosts`.
fn schema_of<'a>(
    mut properties: Map<String, Value>,
    mut required: Vec<&'a str>,
    hosts: impl IntoIterator<Item = &'a HostName>,
) -> Value {
    let hosts: Vec<_> = hosts.into_iter().collect();
    if !hosts.is_empty() {
        properties.insert("host".into(), json!({"type": "string", "enum": hosts}));
    }
    if hosts.len() > 1 && !required.contains(&"host") {
        required.push("host");
    }
    json!({"type": "object", "properties": properties, "required": required, "additionalProperties": false})
}
