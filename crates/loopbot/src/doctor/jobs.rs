//! Hosts and agents, through the runner that steps use.

use std::path::Path;

use anyhow::{Context, Result, anyhow};
use futures::future::join_all;
use futures::{StreamExt, stream};
use loopbot_model::{Agent, Diagnosis, Directory, Reach};
use loopbot_runner::{HostDiagnosis, Runner, Settings};
use loopbot_service::Setup;
use tokio_util::sync::CancellationToken;

use super::report::{Area, Check};

/// An agent's job belongs to a loop. This one's step is never run.
const LOOP: &str = "{version: 1, name: doctor, objective: An agent has answered., steps: [{id: ask, run: 'true'}]}";

pub fn runner(setup: &Setup, data_dir: &Path) -> Runner {
    Runner::new(Settings {
        data_dir: data_dir.to_owned(),
        ssh_config: setup.ssh_config.clone(),
        secrets: setup.secrets.clone(),
        private: setup.private.clone(),
        read_token: setup.read_token,
        read_secret: setup.read_secret,
    })
}

/// As many at once as the service would try.
pub async fn hosts(directory: &Directory, runner: &Runner, cancel: &CancellationToken) -> Vec<Check> {
    let each = stream::iter(&directory.hosts).map(async |(name, host)| {
        let HostDiagnosis { shell, sudo } = runner.examine_host(&host.reach, cancel).await;
        let way = if host.reach == Reach::Local { "shell" } else { "ssh" };
        (name, [Area::Hosts.check(format!("{name} {way}"), shell), Area::Hosts.check(format!("{name} sudo"), sudo)])
    });
    let mut done: Vec<_> = each.buffer_unordered(directory.most_steps()).collect().await;
    done.sort_by_key(|(name, _)| *name);
    done.into_iter().flat_map(|(_, checks)| checks).collect()
}

pub async fn agents(directory: &Directory, setup: &Setup, ask: bool, cancel: &CancellationToken) -> Vec<Check> {
    let runner = runner(setup, &setup.data_dir);
    let each = directory.agents.iter().map(async |(name, agent)| {
        let own = runner.examine_agent(agent);
        let call = match (own.has_failed(), ask) {
            (true, _) => Diagnosis::blocked("the agent cannot start"),
            (_, false) => Diagnosis::not_checked("a call may cost money", "Use `--ask-agents`."),
            (_, true) => call(agent, setup, cancel).await.unwrap_or_else(|why| {
                Diagnosis::failed(format!("{why:#}"), "Set TMPDIR to a folder that this user can write.")
            }),
        };
        [Area::Agents.check(name.as_str(), own), Area::Agents.check(format!("{name} call"), call)]
    });
    join_all(each).await.concat()
}

/// In a scratch folder, so that `data_dir` gains no run.
async fn call(agent: &Agent, setup: &Setup, cancel: &CancellationToken) -> Result<Diagnosis> {
    let scratch = tempfile::tempdir().context("cannot make a scratch folder")?;
    let file = scratch.path().join("doctor.yaml");
    std::fs::write(&file, LOOP).context("cannot write a scratch file")?;
    let loaded = loopbot_manifest::load(&file, None).map_err(|problems| anyhow!("{problems:?}"))?;
    Ok(runner(setup, scratch.path()).try_agent(agent, &loaded.snapshot, cancel).await)
}
