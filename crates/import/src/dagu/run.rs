//! A `run` step: its shell, and where its output goes.

use std::path::Path;

use super::Translator;
use super::command::Command;
use super::scope::{Scope, stream_file};
use super::step::{Sink, Step};
use crate::read::Field;
use crate::shell;
use crate::write::Map;

const SHELLS: &[&str] = &["sh", "bash", "dash", "zsh", "ksh", "ash"];

/// The text of a `run`. A list is its commands in turn.
pub fn code_of(field: Field) -> Option<String> {
    let commands = field.one_or_many().into_iter().map(Field::words).collect::<Option<Vec<_>>>()?;
    match commands[..] {
        [] => field.must_be("a command"),
        [code] => Some(code.into()),
        _ => Some(commands.iter().map(|code| format!("({}\n) || exit\n", code.trim())).collect()),
    }
}

impl<'a> Translator<'a> {
    /// `artifact` is the one that the engine keeps. Any other is written by the shell.
    pub fn run(&mut self, step: &Step<'a>, at: Field<'a>, scope: &Scope<'a>, artifact: Option<&str>) -> Option<Map> {
        let (written, mut command) = (code_of(at)?, Command::new(scope));
        command.enter_folder(self)?;
        if written.trim_start().starts_with("./") && self.folder.is_none() && command.setup.is_empty() {
            at.differs("With no `working_dir`, a step starts in the run's own folder, which is empty. Set one if its script is elsewhere.");
        }
        if !step.task.outputs.is_empty() {
            command.setup.push("export DAGU_OUTPUT_FILE=\"$LOOP_OUTPUT\"".into());
        } else if written.contains("DAGU_OUTPUT_FILE") {
            command.setup.push("export DAGU_OUTPUT_FILE=/dev/null # the step declares no outputs".into());
        }
        let mut code = self.in_its_shell(step, at, &written, &mut command)?;

        let stdout =
            step.task.stdout.filter(|sink| !matches!(sink, Sink::Artifact(_, path) if Some(*path) == artifact));
        let (mut redirections, mut copies) = (String::new(), String::new());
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
            code = format!("(\n{}\n){redirections}\ncode=$?\n{copies}exit \"$code\"", code.trim_end_matches('\n'));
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

    /// The code itself if `sh` can run it, or else a call of the file that it is moved to.
    fn in_its_shell(
        &mut self,
        step: &Step<'a>,
        at: Field<'a>,
        written: &str,
        command: &mut Command<'_, 'a>,
    ) -> Option<String> {
        let shebang = written.strip_prefix("#!").and_then(|rest| rest.lines().next());
        let interpreter = match (step.task.shell, shebang, self.shell) {
            (None, Some(line), _) => line.split_whitespace().map(String::from).collect(),
            (Some(named), ..) | (_, _, Some(named)) => interpreter(named)?,
            _ => vec!["sh".to_owned()],
        };
        let name = |word: &String| Path::new(word).file_name().unwrap_or_default().to_string_lossy().into_owned();
        let program =
            interpreter.iter().map(name).find(|name| name != "env" && !name.starts_with('-')).unwrap_or_default();
        let mut code = command.rewrite(self, written, at);
        if !SHELLS.contains(&program.as_str()) {
            if code.is_some_and(|code| code != written) {
                let message = format!("a reference in code for `{program}` cannot be translated");
                at.refuse(message, "Pass the value in `env`, and read it from the environment.");
            }
            code = Some(written.into());
        } else if shebang.is_none() && step.task.shell.or(self.shell).is_none() && written.trim().contains(['\n', ';'])
        {
            // Unless a shell is named, Dagu stops a script at its first failure.
            code = code.map(|code| if code.starts_with("set -e") { code } else { format!("set -e\n{code}") });
        }
        let uses_arguments = written
            .split('$')
            .skip(1)
            .any(|rest| rest.trim_start_matches('{').starts_with(|c| "123456789@*#".contains(c)));
        let arguments = if uses_arguments { self.arguments.as_str() } else { "" };
        if interpreter.len() == 1 && program == "sh" {
            command.setup.extend((!arguments.is_empty()).then(|| format!("set --{arguments}")));
            return code;
        }
        let file = format!("scripts/{}", step.id);
        self.files.insert(file.clone(), code?.trim_end_matches('\n').to_owned() + "\n");
        let words: Vec<_> = interpreter.iter().map(|word| shell::quote(word)).collect();
        Some(format!("{} \"$LOOP_DIR/{file}\"{arguments}", words.join(" ")))
    }
}

/// The program and its flags. Its code comes in a file, so `-c` goes.
fn interpreter(named: Field) -> Option<Vec<String>> {
    let words =
        named.one_or_many().into_iter().map(|each| shlex::split(each.words()?).or_else(|| each.must_be("a command")));
    let words: Vec<_> = words.collect::<Option<Vec<_>>>()?.concat().into_iter().filter(|word| word != "-c").collect();
    let is_plain =
        !words.is_empty() && !words.iter().any(|word| word.contains('$') || word == "nix-shell" || word == "direct");
    if is_plain { Some(words) } else { named.must_be("a program that runs a file, such as `bash`") }
}
