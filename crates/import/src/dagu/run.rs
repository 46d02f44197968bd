//! A `run` step: its shell, and where its output goes.

use std::path::Path;

use super::Translator;
use super::command::Command;
use super::scope::{AMBIENT, Reference, Scope, stream_file};
use super::step::{Sink, Step};
use crate::read::Field;
use crate::shell;
use crate::write::Map;

const SHELLS: &[&str] = &["sh", "bash", "dash", "zsh", "ksh", "ash"];

/// The program that Dagu gives a step's code to.
struct Interpreter {
    words: Vec<String>,
    /// Whether Dagu adds `-e`. It does so for a shell that was named neither by the step nor by a `#!` line.
    stops: bool,
}

/// Returns the code of a `run`. A list becomes its commands in order. `stops` says that the shell has `-e`, in which
/// case no `|| exit` is added, because `||` would switch `-e` off.
pub fn code_of(field: Field, stops: bool) -> Option<String> {
    let after = if stops { "" } else { " || exit" };
    let commands = field.one_or_many().into_iter().map(Field::words).collect::<Option<Vec<_>>>()?;
    match commands[..] {
        [] => field.must_be("a command"),
        [code] => Some(code.into()),
        _ => Some(commands.iter().map(|code| format!("({}\n){after}\n", code.trim())).collect()),
    }
}

/// Writes the program and the arguments of an `exec` as a command in which each is one word. A variable is written as
/// `${env.NAME}`, which is filled in whatever quotes surround it. Any other `$` stays text.
fn command_line(program: Field, arguments: &[Field], scope: &Scope) -> Option<String> {
    let word = |field: &Field| {
        let (mut word, mut rest) = (String::new(), field.text()?);
        while let Some(c) = rest.chars().next() {
            let is_known = |it: &Reference| scope.variables.get(it.name).is_some() || AMBIENT.contains(&it.name);
            let variable = Reference::starting(rest).filter(is_known).filter(|_| !word.ends_with('\\'));
            word += &variable.as_ref().map_or_else(|| c.to_string(), |it| format!("${{env.{}}}", it.name));
            rest = &rest[variable.map_or(c.len_utf8(), |it| it.written.len())..];
        }
        Some(shell::quote(&word))
    };
    Some([program].iter().chain(arguments).map(word).collect::<Option<Vec<_>>>()?.join(" "))
}

impl<'a> Translator<'a> {
    /// Translates a `run` step. `artifact` is the file that the engine keeps for it, and the shell writes any other
    /// artifact.
    pub fn run(&mut self, step: &Step<'a>, at: Field<'a>, scope: &Scope<'a>, artifact: Option<&str>) -> Option<Map> {
        let interpreter = self.interpreter(step, &code_of(at, false)?)?;
        let written = match &step.task.arguments {
            Some(arguments) => command_line(at, arguments, scope)?,
            None => code_of(at, interpreter.stops)?,
        };
        let mut command = Command::new(scope);
        command.enter_folder(self)?;
        if written.trim_start().starts_with("./") && self.folder.is_none() && command.setup.is_empty() {
            at.differs("With no `working_dir`, a step starts in the run's own folder, which is empty. Set one if its script is elsewhere.");
        }
        if !step.task.outputs.is_empty() {
            command.setup.push("export DAGU_OUTPUT_FILE=\"$LOOP_OUTPUT\"".into());
        } else if written.contains("DAGU_OUTPUT_FILE") {
            command.setup.push("export DAGU_OUTPUT_FILE=/dev/null # the step declares no outputs".into());
        }
        let mut code = self.in_its_shell(step, at, &interpreter, &written, &mut command)?;

        let stdout =
            step.task.stdout.filter(|sink| !matches!(sink, Sink::Artifact(_, path) if Some(*path) == artifact));
        let mut redirections = String::new();
        let mut copies = String::new();
        for (stream, sink, from, back) in [("stdout", stdout, "", ""), ("stderr", step.task.stderr, "2", " >&2")] {
            let variable = format!("DAG_RUN_STEP_{}_FILE", stream.to_uppercase());
            if sink.is_none() && !self.names(step, stream) && scope.variables.get(&variable).is_none() {
                continue;
            }
            let kept = command.variable(&variable, stream_file(step, stream), "");
            redirections += &format!(" {from}> \"${kept}\"");
            copies += &match sink {
                Some(sink) => format!("{} < \"${kept}\"{back} || exit\n", self.tee(sink, &mut command)?),
                None => format!("cat \"${kept}\"{back}\n"),
            };
        }
        if !copies.is_empty() {
            // The copies are made even if the code fails.
            let own = code.trim_end_matches('\n');
            code = format!("set +e\n(set -e\n{own}\n){redirections}\ncode=$?\n{copies}exit \"$code\"");
        }
        Some(command.finish(self, &code))
    }

    /// A command that copies its stdin to a sink.
    pub fn tee(&self, sink: Sink<'a>, command: &mut Command<'_, 'a>) -> Option<String> {
        let (flag, path, has_folder) = match sink {
            Sink::File(at) => ("-a ", command.path(self, at)?, at.text()?.contains('/')),
            Sink::Artifact(at, path) => {
                ("", format!("\"$LOOP_RUN_DIR\"/{}", command.path(self, at)?), path.contains('/'))
            }
        };
        command.setup.extend(has_folder.then(|| format!("mkdir -p -- \"$(dirname -- {path})\" || exit")));
        Some(format!("tee {flag}-- {path}"))
    }

    fn interpreter(&self, step: &Step<'a>, written: &str) -> Option<Interpreter> {
        let shebang = written.strip_prefix("#!").and_then(|rest| rest.lines().next());
        let words = match (step.task.shell, shebang, self.shell) {
            _ if step.task.arguments.is_some() => vec!["sh".to_owned()],
            (None, Some(line), _) => line.split_whitespace().map(String::from).collect(),
            (Some(named), ..) | (_, _, Some(named)) => words_of(named)?,
            _ => vec!["sh".to_owned()],
        };
        let is_a_shell = words.first().is_some_and(|program| SHELLS.contains(&file_name(program).as_str()));
        Some(Interpreter { stops: is_a_shell && step.task.shell.is_none() && shebang.is_none(), words })
    }

    /// Returns the code itself if `sh` can run it. Otherwise it moves the code to a file, and returns the command that
    /// runs that file.
    fn in_its_shell(
        &mut self,
        step: &Step<'a>,
        at: Field<'a>,
        Interpreter { words, stops }: &Interpreter,
        written: &str,
        command: &mut Command<'_, 'a>,
    ) -> Option<String> {
        let mut names = words.iter().map(|word| file_name(word));
        let program = names.find(|name| name != "env" && !name.starts_with('-')).unwrap_or_default();
        let mut code = command.rewrite(self, written, at);
        if !SHELLS.contains(&program.as_str()) {
            if code.is_some_and(|code| code != written) {
                let message = format!("a reference in code for `{program}` cannot be translated");
                at.refuse(message, "Pass the value in `env`, and read it from the environment.");
            }
            code = Some(written.into());
        }
        let uses_arguments = written
            .split('$')
            .skip(1)
            .any(|rest| rest.trim_start_matches('{').starts_with(|c| "123456789@*#".contains(c)));
        let arguments = if uses_arguments { self.arguments.as_str() } else { "" };
        if words.len() == 1 && program == "sh" {
            command.setup.extend((!arguments.is_empty()).then(|| format!("set --{arguments}")));
            return if *stops { code } else { code.map(shell::without_errexit) };
        }
        let file = format!("scripts/{}", step.id);
        self.files.insert(file.clone(), code?.trim_end_matches('\n').to_owned() + "\n");
        let mut words: Vec<_> = words.iter().map(|word| shell::quote(word)).collect();
        if *stops && !words.iter().any(|word| word == "-e") {
            words.push("-e".into());
        }
        Some(format!("{} \"$LOOP_DIR/{file}\"{arguments}", words.join(" ")))
    }
}

fn file_name(path: &str) -> String {
    Path::new(path).file_name().unwrap_or_default().to_string_lossy().into_owned()
}

/// Splits a `shell`, or the `command` that runs a `script`, into the program and its flags. A shell's `-c` is dropped,
/// because the code is passed in a file.
fn words_of(named: Field) -> Option<Vec<String>> {
    let words =
        named.one_or_many().into_iter().map(|each| shlex::split(each.words()?).or_else(|| each.must_be("a command")));
    let mut words = words.collect::<Option<Vec<_>>>()?.concat();
    if named.key == "shell" || words.first().is_some_and(|program| SHELLS.contains(&file_name(program).as_str())) {
        words.retain(|word| word != "-c");
    }
    let is_plain =
        !words.is_empty() && !words.iter().any(|word| word.contains('$') || word == "nix-shell" || word == "direct");
    if is_plain { Some(words) } else { named.must_be("a program that runs a file, such as `bash`") }
}
