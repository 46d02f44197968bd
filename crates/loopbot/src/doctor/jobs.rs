//! Checks hosts and agents, through the same runner that steps use.

use std::collections::BTreeSet;

use anyhow::{Context, Result, anyhow};
use futures::future::join_all;
use futures::{StreamExt, stream};
use loopbot_model::{Agent, Config, Diagnosis, Loop, QueueName, Reach};
use loopbot_runner::{HostDiagnosis, Runner};
use loopbot_service::Setup;
use tokio_util::sync::CancellationToken;

use super::report::{Area, Check};

/// A placeholder loop, since an agent's job must belong to a loop. Its step is never run.
const LOOP: &str = "{version: 1, name: doctor, objective: An agent has answered., steps: [{id: ask, run: 'true'}]}";

/// Checks every host, with as many at once as the service would use.
pub async fn hosts(settings: &Config, runner: &Runner, cancel: &CancellationToken) -> Vec<Check> {
    let each = stream::iter(&settings.hosts).map(async |(name, host)| {
        let HostDiagnosis { shell, sudo } = match settings.queues_of_host(name).next() {
            Some(queue) => {
                let fix = "Run doctor on one of them, with this host in its config.";
                let shell = Diagnosis::not_checked(format!("only the workers of {queue} reach it"), fix);
                HostDiagnosis { sudo: shell.clone(), shell }
            }
            None => runner.examine_host(&host.reach, cancel).await,
        };
        let way = if host.reach == Reach::Local { "shell" } else { "ssh" };
        (name, [Area::Hosts.check(format!("{name} {way}"), shell), Area::Hosts.check(format!("{name} sudo"), sudo)])
    });
    let mut done: Vec<_> = each.buffer_unordered(settings.most_steps()).collect().await;
    done.sort_by_key(|(name, _)| *name);
    done.into_iter().flat_map(|(_, checks)| checks).collect()
}

pub async fn queues(settings: &Config, loops: &[Loop], setup: &Setup) -> Vec<Check> {
    let Some(queues) = &setup.queues else { return Vec::new() };
    let named: BTreeSet<_> = settings.queues.keys().chain(loops.iter().flat_map(|each| &each.queue)).collect();
    let unreachable = |why| Diagnosis::failed(format!("Temporal {why}"), "Check `[temporal]`, and TEMPORAL_API_KEY.");
    let server =
        queues.workers(&"loopbot-doctor".into()).await.map_or_else(unreachable, |_| Diagnosis::ok("it answers"));
    let has_a_local_host = |queue: &QueueName| {
        let mut local = settings.hosts.iter().filter(|(_, host)| host.reach == Reach::Local);
        local.any(|(name, _)| settings.queues_of_host(name).any(|own| own == queue))
    };
    let machines =
        |workers: &[String]| workers.iter().map(|each| each.split(',').next()).collect::<BTreeSet<_>>().len();
    let each = named.into_iter().map(async |queue| {
        let start = format!("Start `loopbot worker --queue {queue}`.");
        let diagnosis = match if server.has_failed() { None } else { Some(queues.workers(queue).await) } {
            None => Diagnosis::blocked("Temporal cannot be asked"),
            Some(Err(why)) => unreachable(why),
            Some(Ok(workers)) if workers.is_empty() => Diagnosis::failed("it has no worker", start),
            Some(Ok(workers)) if has_a_local_host(queue) && machines(&workers) > 1 => Diagnosis::failed(
                format!("it has a `local` host, and workers on several machines: {}", workers.join("; ")),
                "One plan could be spread over them. Give that host an `ssh` address, or each machine a queue.",
            ),
            Some(Ok(workers)) => Diagnosis::ok(format!("in the last minutes, it has had {}", workers.join("; "))),
        };
        Area::Workers.check(format!("queue {queue}"), diagnosis)
    });
    [vec![Area::Workers.check("Temporal", server.clone())], join_all(each).await].concat()
}

pub async fn agents(settings: &Config, setup: &Setup, ask: bool, cancel: &CancellationToken) -> Vec<Check> {
    let runner = setup.runner(&setup.data_dir);
    let each = settings.agents.iter().map(async |(name, agent)| {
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

/// Makes one call to the agent. It runs in a scratch folder, so that no run folder appears in `data_dir`.
async fn call(agent: &Agent, setup: &Setup, cancel: &CancellationToken) -> Result<Diagnosis> {
    let scratch = tempfile::tempdir().context("cannot make a scratch folder")?;
    let file = scratch.path().join("doctor.yaml");
    std::fs::write(&file, LOOP).context("cannot write a scratch file")?;
    let loaded = loopbot_manifest::load(&file, None).map_err(|problems| anyhow!("{problems:?}"))?;
    Ok(setup.runner(scratch.path()).try_agent(agent, &loaded.snapshot, cancel).await)
}
