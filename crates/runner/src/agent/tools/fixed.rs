//! A tool that the manifest declares: its code is fixed, and the model chooses only the values of its variables.

use std::time::Duration;

use loopbot_model::{AgentWork, Exit, FixedCommand, Limits, Param, ParamKind, Reach};
use serde_json::{Value, json};

use super::{Found, Shell, Supervisor, ToolSpec, schema_of};

const TIMEOUT: Duration = Duration::from_secs(60);
const MOST_CHARACTERS: usize = 4096;

pub(super) fn spec(name: &str, command: &FixedCommand, work: &AgentWork) -> ToolSpec {
    let properties = command.args.iter().map(|(name, param)| (name.clone(), property(param))).collect();
    let required =
        command.args.iter().filter(|(_, param)| param.unless_given().is_none()).map(|(name, _)| name.as_str());
    let schema = schema_of(properties, required.collect(), work.hosts.keys());
    ToolSpec { name: name.into(), description: command.description.clone(), schema }
}

fn property(param: &Param) -> Value {
    let string = json!({"type": "string", "maxLength": MOST_CHARACTERS});
    let mut schema = match param.kind {
        ParamKind::String => string,
        ParamKind::List => json!({"type": "array", "items": string, "maxItems": 100}),
        ParamKind::Integer | ParamKind::Number | ParamKind::Boolean => json!({"type": param.kind}),
    };
    let limits = (param.limits != Limits::default()).then(|| format!("It must be {}.", param.wanted()));
    let sentences: Vec<_> = param.description.iter().cloned().chain(limits).collect();
    if !sentences.is_empty() {
        schema["description"] = sentences.join(" ").into();
    }
    if let Some(default) = &param.default {
        schema["default"] = default.clone();
    }
    if !param.choices.is_empty() {
        schema["enum"] = param.choices.clone().into();
    }
    schema
}

pub(super) async fn call(
    command: &FixedCommand,
    arguments: &Value,
    shell: &Shell<'_>,
    supervisor: &Supervisor,
) -> Result<Found, String> {
    let mut variables = shell.question.work.env.clone();
    for (name, param) in &command.args {
        let given = arguments.get(name);
        // A value from `choices` needs no check, because the manifest wrote it, as it did the default.
        if let Some(value) = given.filter(|_| param.choices.is_empty()) {
            check(name, value)?;
            if !param.limits.allow(value) {
                return Err(format!("`{name}` must be {}", param.wanted()));
            }
        }
        // A value is formatted as a template would format it for a step, so a list becomes JSON.
        let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), Into::into);
        variables.insert(name.clone(), given.or(param.default.as_ref()).map(text).unwrap_or_default());
    }
    let secrets = shell.runner.secret_env(&shell.question.work.secrets)?;
    variables.extend(secrets.into_iter().map(|(name, value)| (name, value.to_string_lossy().into_owned())));
    let host = shell.host(arguments);
    variables.extend(host.map(|(name, _)| ("LOOP_HOST".into(), name.to_string())));
    let reach = host.map_or(&Reach::Local, |(_, reach)| reach);
    let ran = shell.run(&format!("set -e; {}", command.run), reach, &variables, TIMEOUT, supervisor).await;
    let was_unreachable = matches!(ran.exit, Exit::Unreachable(_));
    let problem = (!ran.passed()).then(|| ran.problem.unwrap_or_else(|| format!("it {}", ran.exit)));
    Ok(Found { text: ran.stdout.unwrap_or_default(), problem, was_unreachable, ..Found::default() })
}

fn check(name: &str, value: &Value) -> Result<(), String> {
    match value {
        Value::Array(items) => items.iter().try_for_each(|item| check(name, item)),
        // If the command does not quote a value, the shell splits it into words, and any word could become an option.
        Value::String(text) if text.split_whitespace().any(|word| word.starts_with('-')) => {
            Err(format!("no word of `{name}` may start with `-`"))
        }
        Value::String(text) if text.contains(char::is_control) => {
            Err(format!("`{name}` may not hold a line break or another control character"))
        }
        _ => Ok(()),
    }
}
