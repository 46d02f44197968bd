//! A `run`, `script` or `builtin` step, on the bot's machine or on a host.

use std::path::PathBuf;

use loopbot_model::{Code, Exit, Job, Ran, Reach, Snapshot, StepWork};
use tokio_util::sync::CancellationToken;

use crate::exec::builtin::CollectorSite;
use crate::exec::environment::{self, Env};
use crate::exec::local;
use crate::exec::process::Bounds;
use crate::exec::shell::Script;
use crate::files::changes::FolderWatcher;
use crate::output::capture::{Capture, StdoutUse};
use crate::output::named;
use crate::{JobControl, RunFolder, Runner, blocking};

impl Runner {
    pub(crate) async fn step(
        &self,
        job: &Job,
        step: &StepWork,
        snapshot: &Snapshot,
        control: &dyn JobControl,
        cancel: &CancellationToken,
    ) -> Ran {
        if cancel.is_cancelled() {
            return Ran::silent(Exit::Cancelled);
        }
        let folder = RunFolder::new(&self.data_dir, job.id.run);
        let mut capture = Capture::new(&folder, job, &self.secrets, StdoutUse::by(step));
        let bounds = Bounds { timeout: step.timeout, cancel: Some(cancel), control: Some(control) };
        let mut watch = None;
        let mut written = None;
        let attempt = async {
            let mut env = environment::of_job(job.id, &step.env)?;
            if step.sandbox.is_some() && step.reach == Reach::Local && !step.secrets.is_empty() {
                return Err("it would run code that a model has edited, so it can have no secret".into());
            }
            env.extend(self.secret_env(&step.secrets)?);
            if let (Code::Builtin(builtin), Some(input)) = (&step.code, &step.builtin_input) {
                if step.reach == Reach::Local {
                    prepare(&folder, snapshot, &mut env).await?;
                }
                let host = CollectorSite { job: job.id, reach: &step.reach, env: &env, bounds, folder: &folder };
                self.wait_for_a_turn().await;
                return self.builtin(*builtin, input, host, &mut capture).await;
            }
            let script = Script::of(&step.code, snapshot)?;
            if let Reach::Ssh(target) = &step.reach {
                self.wait_for_a_turn().await;
                return self.ssh.run(job.id, target, &script.on_a_host()?, &env, bounds, &mut capture).await;
            }
            prepare(&folder, snapshot, &mut env).await?;
            if !step.outputs.is_empty() {
                let file = written.insert(folder.draft(0o600).map_err(|error| folder.trouble(&error))?);
                env.insert("LOOP_OUTPUT".into(), file.path.clone().into());
            }
            let tree = match &step.checkout {
                Some(checkout) => match cancel.run_until_cancelled(self.worktree(job.id.run, checkout)).await {
                    Some(tree) => Some(tree?),
                    None => return Ok(Exit::Cancelled),
                },
                None => None,
            };
            let working_dir = match &tree {
                Some(tree) => {
                    env.insert("LOOP_WORKTREE".into(), tree.path().into());
                    tree.path().to_owned()
                }
                None => working_dir(&folder, step).await?,
            };
            if step.watch_files {
                watch = Some(FolderWatcher::begin(&working_dir, &self.data_dir).await);
            }
            let command = script.here(&folder.snapshot())?;
            let Some(sandbox) = &step.sandbox else {
                self.wait_for_a_turn().await;
                return local::run(command, &working_dir, &env, bounds, &mut capture).await;
            };
            let tree = tree.ok_or("a step can be sandboxed only in a worktree")?;
            let exit = tree.run_sandboxed(command, sandbox, &self.private, &env, bounds, &mut capture).await?;
            // On an older kernel there is no reaper, so only this finds processes that have left the step's group.
            if cfg!(target_os = "linux")
                && let Err(error) = self.end_leftovers(job.id).await
            {
                return Ok(Exit::Unknown(format!("what it started may still run: {error}")));
            }
            Ok(exit)
        };
        let exit = attempt.await.unwrap_or_else(Exit::NotStarted);
        let written = written.filter(|_| exit == Exit::Code(0));
        let output = written.map(|file| named::read(&file.path, &step.outputs, &self.secrets)).transpose();
        let mut ran = capture.finish_with(exit, output.clone().err()).await;
        if let Some(output) = output.ok().flatten().filter(|_| ran.passed()) {
            ran.output = Some(output);
        }
        if let Some(watch) = watch {
            ran.changed_files = watch.changed().await;
        }
        ran
    }
}

/// Makes the folders of a step on the bot's machine, and names them in `env`.
async fn prepare(folder: &RunFolder, snapshot: &Snapshot, env: &mut Env) -> Result<(), String> {
    let copy = folder.clone();
    let files = snapshot.files.clone();
    let made = blocking(move || copy.make_work().and_then(|()| copy.write_snapshot(&files))).await;
    made.map_err(|error| folder.trouble(&error))?;
    env.insert("LOOP_RUN_DIR".into(), folder.work().into());
    env.insert("LOOP_DIR".into(), folder.snapshot().into());
    Ok(())
}

async fn working_dir(folder: &RunFolder, step: &StepWork) -> Result<PathBuf, String> {
    let Some(dir) = &step.working_dir else { return Ok(folder.work()) };
    match tokio::fs::metadata(dir).await {
        Ok(found) if found.is_dir() => Ok(dir.clone()),
        Ok(_) => Err(format!("`working_dir` {} is not a folder", dir.display())),
        Err(error) => Err(format!("`working_dir` {} cannot be used: {error}", dir.display())),
    }
}
