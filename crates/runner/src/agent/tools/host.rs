//! The built-in tools that inspect a host. This file describes them to a model, and `look.sh` implements them.

use std::collections::BTreeMap;
use std::time::Duration;

use loopbot_model::{AgentWork, Exit, HostTool, Reach, as_typed};
use serde_json::{Map, Value, json};

use super::{Form, Found, Shell, Supervisor, ToolSpec, schema_of};

const SCRIPT: &str = include_str!("look.sh");
const TIMEOUT: Duration = Duration::from_secs(20);
/// The script exits with this code when it refuses a call. Its output is then only the reason.
const REFUSED: i32 = 77;

/// Describes a tool to the model. Returns `None` if the job lacks the hosts or the paths that the tool needs.
pub(super) fn spec(tool: HostTool, work: &AgentWork) -> Option<ToolSpec> {
    let has_paths = !work.tools.paths.is_empty();
    if work.hosts.is_empty() || (!has_paths && matches!(tool, HostTool::ListFolder | HostTool::ReadFile)) {
        return None;
    }
    let allowed = format!("Absolute, and within: {}", work.tools.paths.join(", "));
    let path = ("path", json!({"type": "string", "maxLength": 4096, "description": allowed}));
    let unit = json!({"type": "string", "maxLength": 200, "pattern": "^[A-Za-z0-9_][A-Za-z0-9_.@:-]*$"});
    let lines = ("lines", json!({"type": "integer", "minimum": 1, "maximum": 1000, "default": 100}));
    let one_of = |words: &[&str]| json!({"type": "string", "enum": words, "default": words[0]});
    let (description, properties, required) = match tool {
        HostTool::DiskUsage if has_paths => (
            "Space and inodes of each file system; with `path`, the 40 largest files and folders under it. Sizes in KiB.",
            vec![path],
            None,
        ),
        HostTool::DiskUsage => ("Space, in KiB, and inodes of each file system.", vec![], None),
        HostTool::ListFolder => (
            "A folder's entries, with owner, size in bytes and time.",
            vec![path, ("sort", one_of(&["name", "size", "time"]))],
            Some("path"),
        ),
        HostTool::ReadFile => {
            let about = "Lines to skip first, counted from the same end.";
            let offset =
                json!({"type": "integer", "minimum": 0, "maximum": 1_000_000, "default": 0, "description": about});
            let properties = vec![path, ("part", one_of(&["tail", "head"])), lines, ("offset", offset)];
            ("The last or the first lines of a file.", properties, Some("path"))
        }
        HostTool::Processes => (
            "Load, memory, and the names of the 40 processes that use the most.",
            vec![("sort", one_of(&["cpu", "memory"]))],
            None,
        ),
        HostTool::ServiceStatus => {
            ("Whether a service runs, by systemd or else its init script.", vec![("service", unit)], Some("service"))
        }
        HostTool::Journal => {
            let priority = ("priority", one_of(&["debug", "info", "notice", "warning", "err", "crit"]));
            let minutes = ("since_minutes", json!({"type": "integer", "minimum": 1, "maximum": 525_600}));
            let description = "The last lines of systemd's journal, of `priority` or worse.";
            (description, vec![("unit", unit), lines, priority, minutes], None)
        }
    };
    let properties: Map<_, _> = properties.into_iter().map(|(name, schema)| (name.to_owned(), schema)).collect();
    let schema = schema_of(properties, required.into_iter().collect(), work.hosts.keys());
    Some(ToolSpec { name: tool.to_string(), description: description.into(), schema })
}

pub(super) async fn call(
    tool: HostTool,
    arguments: &Value,
    shell: &Shell<'_>,
    supervisor: &Supervisor,
) -> Result<Found, String> {
    let work = shell.question.work;
    let ((_, reach), spec) = shell.host(arguments).zip(spec(tool, work)).ok_or("this step has no hosts")?;
    if arguments["path"].as_str().is_some_and(|path| !path.starts_with('/') || path.contains(char::is_control)) {
        return Err("`path` must start with `/`, and hold no control character".into());
    }
    let private = shell.runner.private.iter().filter(|_| *reach == Reach::Local).map(|path| path.to_string_lossy());
    let mut variables = BTreeMap::from([
        ("LOOK_TOOL".to_owned(), tool.to_string()),
        ("LOOK_ALLOWED".to_owned(), work.tools.paths.join("\n")),
        ("LOOK_PRIVATE".to_owned(), private.collect::<Vec<_>>().join("\n")),
    ]);
    for (name, schema) in spec.schema["properties"].as_object().into_iter().flatten() {
        let value = arguments.get(name).or(schema.get("default")).map(as_typed);
        variables.insert(format!("LOOK_{}", name.to_uppercase()), value.unwrap_or_default());
    }
    let is_tail = tool == HostTool::Journal || variables.get("LOOK_PART").is_some_and(|part| part == "tail");
    let ran = shell.run(SCRIPT, reach, &variables, TIMEOUT, supervisor).await;
    let text = ran.stdout.unwrap_or_default();
    let was_unreachable = matches!(ran.exit, Exit::Unreachable(_));
    let problem = match ran.exit {
        Exit::Code(0) => ran.problem,
        Exit::Code(REFUSED) => return Err(text),
        exit => Some(format!("it {exit}")),
    };
    Ok(Found { text, problem, was_unreachable, form: if is_tail { Form::Tail } else { Form::Output } })
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    /// `stand_in` is a shell function that takes the place of one of the host's programs.
    fn look(stand_in: &str, variables: &[(&str, &str)]) -> String {
        let mut shell = Command::new("/bin/sh");
        let output = shell.arg("-c").arg(format!("{stand_in}\n{SCRIPT}")).envs(variables.iter().copied()).output();
        String::from_utf8(output.unwrap().stdout).unwrap()
    }

    #[test]
    fn each_argument_of_the_journal_is_the_value_of_an_option() {
        let variables = [
            ("LOOK_TOOL", "journal"),
            ("LOOK_LINES", "5"),
            ("LOOK_PRIORITY", "err"),
            ("LOOK_UNIT", "app"),
            ("LOOK_SINCE_MINUTES", "9"),
        ];
        let said = look(r#"journalctl() { echo "$@"; }"#, &variables);
        assert_eq!(said, "--no-pager --output=short-iso --lines=5 --priority=err --unit=app --since=-9min\n");
    }

    #[test]
    fn processes_are_asked_for_by_name() {
        let said = look(r#"ps() { echo "$@"; }"#, &[("LOOK_TOOL", "processes"), ("LOOK_SORT", "cpu")]);
        assert!(said.contains(",comm\n") && !said.contains("args"), "{said}");
    }

    #[test]
    fn a_units_status_loses_its_command_lines() {
        let (_, from_there) = SCRIPT.split_once("without_arguments() {").unwrap();
        let (body, _) = from_there.split_once("\n}\n").unwrap();
        let status = |arguments| {
            format!(
                "● app.service - The app\n    Process: 7 ExecStartPre=/bin/check{arguments} (code=exited, status=1/FAILURE)\n   \
                 Main PID: 12 (app)\n     CGroup: /system.slice/app.service\n             ├─ 12 /bin/app{arguments}\n             \
                 `-345 /bin/worker{arguments}\n\nJun 01 10:00:00 web1 app[12]: up in 3 s\n"
            )
        };
        let mut shell = Command::new("/bin/sh");
        let output =
            shell.arg("-c").arg(format!("printf %s \"$SAID\" |{body}")).env("SAID", status(" -k swordfish")).output();
        assert_eq!(String::from_utf8(output.unwrap().stdout).unwrap(), status(""));
    }

    #[test]
    fn processes_come_in_the_order_asked_for() {
        let ps = r"ps() { printf '%s\n' 'PID RSS %CPU' '1 900 7.5' '2 1.2g 0.0' '3 12m 10.0'; }";
        for (sort, order) in
            [("cpu", "3 12m 10.0\n1 900 7.5\n2 1.2g 0.0\n"), ("memory", "2 1.2g 0.0\n3 12m 10.0\n1 900 7.5\n")]
        {
            let said = look(ps, &[("LOOK_TOOL", "processes"), ("LOOK_SORT", sort)]);
            assert!(said.ends_with(&format!("PID RSS %CPU\n{order}")), "{said}");
        }
    }
}
