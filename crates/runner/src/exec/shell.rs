//! How a job's code reaches its interpreter.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::Path;

use loopbot_model::{Code, Snapshot};
use tokio::process::Command;

use crate::exec::environment::clean_command;

pub(crate) const SHELL: &str = "/bin/sh";

/// Linux takes at most 128 KiB in one variable.
const MOST_IN_A_VARIABLE: usize = 100_000;

/// A call of `/bin/sh` that takes its code from variables. If the code were an argument, a `pkill -f` in it would match
/// its own shell.
pub(crate) struct ShellCall {
    pub variables: Vec<(String, OsString)>,
    pub arguments: [OsString; 3],
}

impl ShellCall {
    /// `name` becomes `$0`.
    pub fn new(code: &[u8], name: impl Into<OsString>) -> Result<Self, String> {
        if code.contains(&0) {
            return Err("its code holds a NUL character, which no shell can read".into());
        }
        let variable = |(n, part): (usize, &[u8])| (format!("LOOP_CODE_{n}"), OsString::from_vec(part.to_vec()));
        let variables: Vec<_> = code.chunks(MOST_IN_A_VARIABLE).enumerate().map(variable).collect();
        // The `unset` commands share a line with the code, so that line numbers in the shell's errors stay correct.
        let forget: String = variables.iter().map(|(name, _)| format!("unset {name}; ")).collect();
        let parts: String = variables.iter().map(|(name, _)| format!("${name}")).collect();
        Ok(Self { variables, arguments: ["-c".into(), format!("eval \"{forget}{parts}\"").into(), name.into()] })
    }

    /// Makes the shell stop at the first command that fails.
    pub fn stopping_at_a_failure(mut self) -> Self {
        self.arguments[0] = "-ec".into();
        self
    }

    pub fn into_command(self) -> Command {
        let mut command = clean_command(SHELL);
        command.args(self.arguments).envs(self.variables);
        command
    }
}

/// A step's code, as its snapshot has it.
pub(crate) struct Script<'a> {
    text: &'a [u8],
    file: Option<&'a str>,
}

impl<'a> Script<'a> {
    pub fn of(code: &'a Code, snapshot: &'a Snapshot) -> Result<Self, String> {
        match code {
            Code::Text(text) => Ok(Self { text: text.as_bytes(), file: None }),
            Code::Builtin(builtin) => Err(format!("`{builtin}` is built in, and was sent without its input")),
            Code::File(name) => match snapshot.files.get(name) {
                Some(file) => Ok(Self { text: &file.bytes, file: Some(name) }),
                None => Err(format!("`{name}` is not among the loop's files")),
            },
        }
    }

    /// Builds the command that runs the script on the bot's machine. `loop_dir` holds the snapshot's files.
    pub fn here(&self, loop_dir: &Path) -> Result<Command, String> {
        let Some(path) = self.file.map(|name| loop_dir.join(name)) else {
            return Ok(self.on_a_host()?.into_command());
        };
        let Some((program, argument)) = self.interpreter() else { return Ok(self.in_sh(path)?.into_command()) };
        // Other languages find their modules by the script's path, so they read the copy, which was just checked.
        let mut command = clean_command(program);
        command.args(argument).arg(path);
        Ok(command)
    }

    /// Builds a call that needs no script file, as on a host. Inline `run` text uses it on the bot's machine too.
    pub fn on_a_host(&self) -> Result<ShellCall, String> {
        let name = self.file.unwrap_or("sh");
        let Some((program, argument)) = self.interpreter() else { return self.in_sh(name) };
        // The script reaches its interpreter through a pipe, as nothing may be written on the host.
        let mut code = [b"printf %s ", &quote(self.text)[..], b" |"].concat();
        code.extend(words([program].into_iter().chain(argument)));
        code.extend(b" /dev/fd/3 3<&0 </dev/null");
        ShellCall::new(&code, name)
    }

    /// Runs the code in `sh -e`. Code with a `#!` line gets no `-e`, since it has chosen its own options.
    fn in_sh(&self, name: impl Into<OsString>) -> Result<ShellCall, String> {
        let call = ShellCall::new(self.text, name)?;
        Ok(if self.text.starts_with(b"#!") { call } else { call.stopping_at_a_failure() })
    }

    /// Returns the program that the `#!` line names, unless that is the plain shell. As in Linux, the rest of the line
    /// is one argument.
    fn interpreter(&self) -> Option<(&'a OsStr, Option<&'a OsStr>)> {
        let line = self.text.strip_prefix(b"#!")?.split(|byte| *byte == b'\n').next()?.trim_ascii();
        if line.is_empty() || line == SHELL.as_bytes() {
            return None;
        }
        let mut parts = line.splitn(2, u8::is_ascii_whitespace).map(|part| OsStr::from_bytes(part.trim_ascii()));
        Some((parts.next()?, parts.next()))
    }
}

/// Quotes bytes as one word, which any POSIX shell reads back exactly.
pub(crate) fn quote(bytes: &[u8]) -> Vec<u8> {
    let pieces: Vec<_> = bytes.split(|byte| *byte == b'\'').collect();
    [b"'", &pieces.join(&br"'\''"[..])[..], b"'"].concat()
}

/// Quotes each word, and puts a space before it.
pub(crate) fn words<W: AsRef<OsStr>>(words: impl IntoIterator<Item = W>) -> Vec<u8> {
    words.into_iter().flat_map(|word| [b" ", &quote(word.as_ref().as_bytes())[..]].concat()).collect()
}

#[cfg(test)]
mod tests {
    use loopbot_model::{CommandWork, Destination, Exit, Ran, Reach, Sha256, StepWork};

    use super::*;
    use crate::testing::{World, command, step};

    const FAILS_HALF_WAY: &str = "echo one\nsh -c 'exit 3'\necho two\n";

    async fn here_and_on_a_host(world: &World, step: StepWork) -> (Exit, String) {
        let told = |ran: Ran| (ran.exit, ran.tail);
        let here = told(world.run(step.clone()).await);
        assert_eq!(told(world.run(StepWork { reach: Reach::Ssh("web1".into()), ..step }).await), here);
        here
    }

    #[tokio::test]
    async fn a_step_stops_at_its_first_failing_line() {
        let mut world = World::new();
        for step in [step(FAILS_HALF_WAY), world.script("plain", FAILS_HALF_WAY)] {
            assert_eq!(here_and_on_a_host(&world, step).await, (Exit::Code(3), "one".into()));
        }
    }

    #[tokio::test]
    async fn an_approved_command_stops_at_its_first_failing_line() {
        let world = World::new();
        let web1 = Destination::Ssh { target: "web1".into(), resolved: "ops@web1.test:22".into() };
        for destination in [Destination::Local, web1] {
            let ran = world.run(CommandWork { destination, ..command(FAILS_HALF_WAY) }).await;
            assert_eq!((ran.exit, ran.tail.as_str()), (Exit::Code(3), "one"));
        }
    }

    #[tokio::test]
    async fn code_that_names_its_interpreter_or_unsets_the_option_goes_on() {
        let mut world = World::new();
        for first in ["#!/bin/sh", "#!/usr/bin/env sh", "set +e"] {
            let code = format!("{first}\n{FAILS_HALF_WAY}");
            for step in [step(&code), world.script("own", &code)] {
                assert_eq!(here_and_on_a_host(&world, step).await, (Exit::Code(0), "one\ntwo".into()), "{first}");
            }
        }
        let text = "#!/usr/bin/env cat\nit's text";
        assert_eq!(here_and_on_a_host(&world, step(text)).await, (Exit::Code(0), text.into()));
    }

    /// Makes a pseudo-random value in which half of the bytes are special to a shell.
    fn awkward(seed: u32) -> Vec<u8> {
        const SIGNS: &[u8] = b"'\"'\\'\\'$`!*?~#&;|<>(){}[] \t\n\r-=%\x01\x7f\x81\x88\xff";
        let random = Sha256::of(seed.to_be_bytes());
        let byte = |each: &u8| if each.is_multiple_of(2) { SIGNS[usize::from(each / 2) % SIGNS.len()] } else { *each };
        random.bytes().iter().take(seed as usize % 33).map(byte).collect()
    }

    #[test]
    fn any_bytes_reach_any_shell_as_one_word_and_unchanged() {
        let values: Vec<_> = (0..5000).map(awkward).collect();
        let dir = tempfile::tempdir().unwrap();
        let all = words(values.iter().map(|value| OsStr::from_bytes(value)));
        std::fs::write(dir.path().join("script"), [b"printf '%s\\0'", &all[..]].concat()).unwrap();
        let wanted: Vec<_> = values.iter().flat_map(|value| [value, &[0][..]].concat()).collect();
        for shell in [&[SHELL][..], &["bash"], &["busybox", "sh"]] {
            match std::process::Command::new(shell[0]).args(&shell[1..]).arg("script").current_dir(&dir).output() {
                Err(error) if error.kind() == std::io::ErrorKind::NotFound && shell[0] != SHELL => {}
                printed => assert!(printed.unwrap().stdout == wanted, "{shell:?}"),
            }
        }
    }
}
