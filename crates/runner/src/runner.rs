//! Takes a job to the place where it runs, and puts its result together.

use std::io;
use std::path::PathBuf;

use loopbot_model::{CommandWork, Destination, Exit, Job, JobId, JobResult, Ran, Reach, Snapshot, StepWork, Work};
use secrecy::SecretString;
use tokio_util::sync::CancellationToken;

use crate::capture::{Capture, Wanted};
use crate::changes::Watch;
use crate::environment::{self, Env};
use crate::mask::Secrets;
use crate::process::Bounds;
use crate::shell::{Script, ShellCall};
use crate::ssh::Client;
use crate::{RunFolder, blocking, leftovers, local};

#[derive(Debug, Clone)]
pub struct Settings {
    /// Absolute.
    pub data_dir: PathBuf,
    /// Instead of the user's own.
    pub ssh_config: Option<PathBuf>,
    /// Masked in everything that a job prints.
    pub secrets: Vec<SecretString>,
}

#[derive(Clone)]
pub struct Runner {
    data_dir: PathBuf,
    secrets: Secrets,
    pub(crate) ssh: Client,
}

impl Runner {
    pub fn new(settings: Settings) -> Self {
        Self {
            data_dir: settings.data_dir,
            secrets: Secrets::new(&settings.secrets),
            ssh: Client::new(settings.ssh_config),
        }
    }

    /// Never fails: all trouble is in the result.
    ///
    /// `cancel` ends a step or a resolve, which then gives a `Ran` with `Exit::Cancelled`; a command ignores it.
    /// Dropping the future is like a crash: what runs on this machine is left for [`Self::end_leftovers`].
    pub async fn run(&self, job: &Job, snapshot: &Snapshot, cancel: CancellationToken) -> JobResult {
        let ran = match &job.work {
            Work::Step(step) => self.step(job, step, snapshot, &cancel).await,
            Work::Command(command) => self.command(job, command).await,
            Work::Resolve { target } => match cancel.run_until_cancelled(self.ssh.resolve(job.id, target)).await {
                Some(resolved) => {
                    let destination = resolved.map(|resolved| Destination::Ssh { target: target.clone(), resolved });
                    return JobResult::Resolved(destination.map_err(|why| self.secrets.mask(&why)));
                }
                None => Ran::silent(Exit::Cancelled),
            },
        };
        JobResult::Ran(Box::new(ran))
    }

    /// Ends whatever a crashed loopbot left running for this job, and waits until it is gone.
    pub async fn end_leftovers(&self, job: JobId) -> io::Result<()> {
        blocking(move || leftovers::end(job)).await
    }

    async fn step(&self, job: &Job, step: &StepWork, snapshot: &Snapshot, cancel: &CancellationToken) -> Ran {
        if cancel.is_cancelled() {
            return Ran::silent(Exit::Cancelled);
        }
        let folder = RunFolder::new(&self.data_dir, job.id.run);
        let mut capture = Capture::new(&folder, job, &self.secrets, Wanted::by(step));
        let bounds = Bounds { timeout: step.timeout, cancel: Some(cancel) };
        let mut watch = None;
        let attempt = async {
            let mut env = environment::of_job(job.id, &step.env)?;
            let script = Script::of(&step.code, snapshot)?;
            if let Reach::Ssh(target) = &step.reach {
                return self.ssh.run(job.id, target, &script.on_a_host()?, &env, bounds, &mut capture).await;
            }
            let working_dir = prepare(&folder, step, snapshot, &mut env).await?;
            if step.watch_files {
                watch = Some(Watch::begin(&working_dir, &self.data_dir).await);
            }
            local::run(script.here(&folder.snapshot())?, &working_dir, &env, bounds, &mut capture).await
        };
        let exit = attempt.await.unwrap_or_else(Exit::NotStarted);
        let mut ran = capture.finish(exit).await;
        if let Some(watch) = watch {
            ran.changed_files = watch.changed().await;
        }
        ran
    }

    async fn command(&self, job: &Job, command: &CommandWork) -> Ran {
        let folder = RunFolder::new(&self.data_dir, job.id.run);
        let mut capture = Capture::new(&folder, job, &self.secrets, Wanted::default());
        let bounds = Bounds { timeout: command.timeout, cancel: None };
        let attempt = async {
            let env = environment::of_job(job.id, &command.env)?;
            let call = ShellCall::new(command.text.as_bytes(), "sh")?;
            match &command.destination {
                Destination::Local => {
                    // Someone is waiting, and one `mkdir` is quicker than a trip to another thread.
                    folder.make_work().map_err(|error| folder.trouble(&error))?;
                    local::run(call.into_command(), &folder.work(), &env, bounds, &mut capture).await
                }
                Destination::Ssh { target, resolved } => {
                    let now = self.ssh.resolve(job.id, target).await?;
                    if now != *resolved {
                        return Ok(Exit::Moved(now));
                    }
                    self.ssh.run(job.id, target, &call, &env, bounds, &mut capture).await
                }
            }
        };
        let exit = attempt.await.unwrap_or_else(Exit::NotStarted);
        capture.finish(exit).await
    }
}

/// Makes the folders of a step on the bot's machine, names them in `env`, and gives the one to work in.
async fn prepare(folder: &RunFolder, step: &StepWork, snapshot: &Snapshot, env: &mut Env) -> Result<PathBuf, String> {
    let (copy, files) = (folder.clone(), snapshot.files.clone());
    let made = blocking(move || copy.make_work().and_then(|()| copy.write_snapshot(&files))).await;
    made.map_err(|error| folder.trouble(&error))?;
    env.insert("LOOP_RUN_DIR".into(), folder.work().into());
    env.insert("LOOP_DIR".into(), folder.snapshot().into());

    let Some(dir) = &step.working_dir else { return Ok(folder.work()) };
    match tokio::fs::metadata(dir).await {
        Ok(found) if found.is_dir() => Ok(dir.clone()),
        Ok(_) => Err(format!("`working_dir` {} is not a folder", dir.display())),
        Err(error) => Err(format!("`working_dir` {} cannot be used: {error}", dir.display())),
    }
}
