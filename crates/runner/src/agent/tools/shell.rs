//! Runs a tool's shell code in the same way as a step's. Arguments reach the code only as variables.

use std::collections::BTreeMap;
use std::time::Duration;

use loopbot_model::{Exit, HostName, Ran, Reach, Snapshot};
use serde_json::Value;

use super::{Question, Supervisor};
use crate::exec::environment;
use crate::exec::local;
use crate::exec::process::Bounds;
use crate::exec::shell::ShellCall;
use crate::output::capture::Capture;
use crate::{RunFolder, Runner, blocking};

pub(super) struct Shell<'a> {
    pub runner: &'a Runner,
    pub question: &'a Question<'a>,
    pub snapshot: &'a Snapshot,
}

impl Shell<'_> {
    /// Returns the host that the arguments name, or else the job's only host. Returns `None` if the job has no hosts.
    pub fn host(&self, arguments: &Value) -> Option<(&HostName, &Reach)> {
        let named = arguments["host"].as_str();
        self.question.work.hosts.iter().find(|(name, _)| named.is_none_or(|named| named == name.as_str()))
    }

    /// Runs the code, with its stderr merged into its stdout.
    pub async fn run(
        &self,
        code: &str,
        reach: &Reach,
        variables: &BTreeMap<String, String>,
        timeout: Duration,
        supervisor: &Supervisor,
    ) -> Ran {
        let job = self.question.job.id;
        let folder = RunFolder::new(&self.runner.data_dir, job.run);
        let mut capture = Capture::unlogged(&folder, &self.question.secrets);
        let bounds = Bounds { timeout, cancel: Some(&supervisor.over), control: None };
        let attempt = async {
            let mut env = environment::of_job(job, variables)?;
            let call = ShellCall::new(format!("exec 2>&1; {code}").as_bytes(), "sh")?;
            if let Reach::Ssh(target) = reach {
                return self.runner.ssh.run(job, target, &call, &env, bounds, &mut capture).await;
            }
            let copy = folder.clone();
            let files = self.snapshot.files.clone();
            let made = blocking(move || copy.make_work().and_then(|()| copy.write_snapshot(&files))).await;
            made.map_err(|error| folder.trouble(&error))?;
            env.insert("LOOP_RUN_DIR".into(), folder.work().into());
            env.insert("LOOP_DIR".into(), folder.snapshot().into());
            local::run(call.into_command(), &folder.work(), &env, bounds, &mut capture).await
        };
        let exit = attempt.await.unwrap_or_else(Exit::NotStarted);
        capture.finish(exit).await
    }
}
