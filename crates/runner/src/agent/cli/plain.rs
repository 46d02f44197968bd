//! `kind = "command"`: any program that takes a prompt on stdin and prints an answer.

use std::process::ExitStatus;

use loopbot_model::Exit;
use secrecy::ExposeSecret;
use tokio::process::Command;

use super::{Answer, Event, Launch, Program, Question, Tally};
use crate::exec::environment;

/// This is far more than an answer may hold, because the model's thoughts may come before the answer.
const MOST_BYTES: usize = 1 << 20;

#[derive(Default)]
pub(in crate::agent) struct Plain {
    stdout: String,
    cut_off: bool,
}

impl Program for Plain {
    fn prepare(&mut self, command: &mut Command, launch: &Launch) -> Result<String, Exit> {
        let Question { job, work, key, instructions, prompt, .. } = launch.question;
        command.envs(environment::of_job(job.id, &work.env).map_err(Exit::NotStarted)?);
        if let (Some(name), Some(key)) = (&work.agent.api_key_env, key) {
            command.env(name, key.expose_secret());
        }
        Ok(format!("{instructions}\n\n{prompt}\n"))
    }

    fn parse_line(&mut self, line: &str, _: &mut Tally) -> Vec<Event> {
        if self.stdout.len() < MOST_BYTES {
            self.stdout.push_str(line);
        } else {
            self.cut_off = true;
        }
        Vec::new()
    }

    fn outcome(&mut self, status: ExitStatus, tally: &mut Tally, _: &Question) -> Option<Result<Answer, Exit>> {
        status.success().then(|| {
            tally.answered(self.stdout.len());
            Ok(Answer { text: std::mem::take(&mut self.stdout), cut_off: self.cut_off })
        })
    }
}
