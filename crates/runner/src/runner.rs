//! Takes a job to the place where it runs, and puts its result together.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use futures::future::BoxFuture;
use loopbot_model::{
    Artifact, CommandWork, Destination, Exit, Job, JobId, JobResult, Ran, Reach, RunId, Snapshot, Work,
};
use secrecy::SecretString;
use tokio_util::sync::CancellationToken;

use crate::exec::environment;
use crate::exec::leftovers;
use crate::exec::local;
use crate::exec::process::Bounds;
use crate::exec::shell::ShellCall;
use crate::files::frozen;
use crate::output::capture::{Capture, StdoutUse};
use crate::secrets::mask::Secrets;
use crate::ssh::Client;
use crate::{JobControl, RunFolder, agent, blocking};

#[derive(Debug, Clone)]
pub struct Settings {
    /// This path is absolute.
    pub data_dir: PathBuf,
    /// An ssh config to use instead of the user's own.
    pub ssh_config: Option<PathBuf>,
    /// These values are masked in everything that a job prints.
    pub secrets: Vec<SecretString>,
    /// The absolute paths, besides `data_dir`, that no agent or sandboxed step may read: the config, token files and
    /// `~/.ssh`.
    pub private: Vec<PathBuf>,
    /// Reads an agent's key by the name of its variable.
    pub read_token: fn(&str) -> Result<Option<SecretString>, String>,
    /// Reads a step's secret by the name of its variable. Unlike a key, a secret may be any text.
    pub read_secret: fn(&str) -> Result<Option<SecretString>, String>,
}

#[derive(Clone)]
pub struct Runner {
    pub(crate) data_dir: PathBuf,
    pub(crate) secrets: Secrets,
    /// The private paths from the settings, plus `data_dir` and `ssh_config`.
    pub(crate) private: Vec<PathBuf>,
    pub(crate) read_token: fn(&str) -> Result<Option<SecretString>, String>,
    pub(crate) read_secret: fn(&str) -> Result<Option<SecretString>, String>,
    pub(crate) ssh: Client,
    /// Steps queue here to start their processes.
    turns: Arc<tokio::sync::Mutex<()>>,
}

impl Runner {
    pub fn new(settings: Settings) -> Self {
        let own = [settings.data_dir.clone()].into_iter().chain(settings.ssh_config.clone());
        Self {
            private: own.chain(settings.private).collect(),
            read_token: settings.read_token,
            read_secret: settings.read_secret,
            data_dir: settings.data_dir,
            secrets: Secrets::new(&settings.secrets),
            ssh: Client::new(settings.ssh_config),
            turns: Arc::default(),
        }
    }

    /// Returns a copy of this runner that keeps its runs in `data_dir`, which should lie inside this runner's own.
    pub fn within(&self, data_dir: PathBuf) -> Self {
        Self { data_dir, ..self.clone() }
    }

    /// Runs one job. It never fails, since any failure is described in the result.
    ///
    /// `cancel` ends a step or a resolve, which then gives a `Ran` with `Exit::Cancelled`; a command ignores it.
    /// Dropping the future is like a crash: local processes are left for [`Self::end_leftovers`].
    pub fn run<'f>(
        &'f self,
        job: &'f Job,
        snapshot: &'f Snapshot,
        control: Arc<dyn JobControl>,
        cancel: CancellationToken,
    ) -> BoxFuture<'f, JobResult> {
        Box::pin(async move {
            // Errors are ignored here, as a job reports its own missing secrets. Other steps' secrets need only be masked.
            self.learn_secrets_of(&snapshot.manifest);
            let ran = match &job.work {
                Work::Step(step) => {
                    let mut ran = self.step(job, step, snapshot, &*control, &cancel).await;
                    if let (Exit::Unreachable(_), Reach::Ssh(target)) = (&ran.exit, &step.reach) {
                        ran.jump_host = cancel.run_until_cancelled(self.ssh.jump_host(job.id, target)).await.flatten();
                    }
                    ran
                }
                Work::Agent(work) => self.agent(job, work, snapshot, control, &cancel).await,
                Work::Command(command) => self.command(job, command, &*control).await,
                Work::Freeze { names, working_dir } => {
                    let names = names.clone();
                    let elsewhere = working_dir.clone();
                    let secrets = self.secrets.clone();
                    return self
                        .on_files(job, move |folder| frozen::freeze(folder, &names, elsewhere.as_deref(), &secrets))
                        .await;
                }
                Work::Restore { artifacts } => {
                    let artifacts = artifacts.clone();
                    return self
                        .on_files(job, move |folder| frozen::restore(folder, &artifacts).map(|()| Vec::new()))
                        .await;
                }
                Work::Resolve { target } => match cancel.run_until_cancelled(self.ssh.resolve(job.id, target)).await {
                    Some(resolved) => {
                        let destination =
                            resolved.map(|resolved| Destination::Ssh { target: target.clone(), resolved });
                        return JobResult::Resolved(destination.map_err(|why| self.secrets.mask(&why)));
                    }
                    None => Ran::silent(Exit::Cancelled),
                },
            };
            JobResult::Ran(Box::new(ran))
        })
    }

    /// Lets steps start one at a time, with all other tasks in between. Starting a process blocks a thread for a
    /// millisecond or more, so a hundred starts in a row would keep a press waiting.
    pub(crate) async fn wait_for_a_turn(&self) {
        let _turn = self.turns.lock().await;
        tokio::task::yield_now().await;
    }

    /// Closes the connections that a run's steps have shared, or those of every run.
    pub async fn close_connections(&self, run: Option<RunId>) {
        self.ssh.close_connections(run).await;
    }

    /// Ends whatever a crashed loopbot left running for this job, and waits until it is gone.
    pub async fn end_leftovers(&self, job: JobId) -> io::Result<()> {
        blocking(move || leftovers::end(job).map(|()| agent::remove_homes(job))).await
    }

    async fn on_files<F>(&self, job: &Job, work: F) -> JobResult
    where
        F: FnOnce(&RunFolder) -> Result<Vec<Artifact>, String> + Send + 'static,
    {
        let folder = RunFolder::new(&self.data_dir, job.id.run);
        JobResult::Files(blocking(move || Ok(work(&folder))).await.unwrap_or_else(|error| Err(error.to_string())))
    }

    async fn command(&self, job: &Job, command: &CommandWork, control: &dyn JobControl) -> Ran {
        let folder = RunFolder::new(&self.data_dir, job.id.run);
        let mut capture = Capture::new(&folder, job, &self.secrets, StdoutUse::default());
        let bounds = Bounds { timeout: command.timeout, cancel: None, control: Some(control) };
        let attempt = async {
            let mut env = environment::of_job(job.id, &command.env)?;
            env.extend(self.secret_env(&command.secrets)?);
            let call = ShellCall::new(command.text.as_bytes(), "sh")?.stopping_at_a_failure();
            match &command.destination {
                Destination::Local => {
                    // This blocks on purpose: someone is waiting, and one `mkdir` is quicker than a trip to another
                    // thread.
                    folder.make_work().map_err(|error| folder.trouble(&error))?;
                    local::run(call.into_command(), &folder.work(), &env, bounds, &mut capture).await
                }
                Destination::Ssh { target, resolved } => {
                    self.ssh
                        .run_approved(job.id, (target, resolved, command.connection), &call, &env, bounds, &mut capture)
                        .await
                }
            }
        };
        let exit = attempt.await.unwrap_or_else(Exit::NotStarted);
        capture.finish(exit).await
    }
}
