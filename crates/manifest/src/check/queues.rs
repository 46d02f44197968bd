//! Checks a loop's `queue`, and reports whatever cannot work when its steps run on a worker.

use loopbot_model::{HostName, QueueName, Reach};

use super::Context;
use crate::problem::Problems;

pub(super) fn check(context: &Context, problems: &mut Problems) {
    let manifest = context.manifest;
    if let Some(queue) = manifest.queue.get() {
        if QueueName::read(queue).is_none() {
            problems.error(queue.span, format!("`{}` cannot be a queue's name", queue.value), QueueName::HELP);
        } else if context.config.is_some_and(|config| !config.has_temporal) {
            let help = "Add `[temporal]` with its `address` to the config. See docs/operations/workers.md.";
            problems.error(queue.span, "the config has no Temporal server for this queue", help);
        }
    }
    let own = manifest.queue.value().map(String::as_str);
    if let (Some(queue), Some(config), Some(hosts)) = (manifest.queue.get(), context.config, manifest.hosts.value()) {
        let names: Vec<_> = hosts.0.items.iter().map(|name| name.value.clone()).collect();
        let is_the_bots = |host: &HostName| {
            config.hosts.get(host).is_some_and(|it| it.reach == Reach::Local)
                && config.queues_of_host(host).next().is_none()
        };
        if let Some(host) = config.hosts_in(&names).into_iter().find(is_the_bots) {
            let help = format!(
                "Give it an `ssh` address. If you mean the worker's, list it under `[queues.{}]`.",
                queue.value
            );
            problems.error(
                queue.span,
                format!("{host} is the bot's own machine, which a worker would take for its own"),
                help,
            );
        }
    }
    let elsewhere = context.config.zip(manifest.hosts.value()).and_then(|(config, hosts)| {
        let names: Vec<_> = hosts.0.items.iter().map(|name| name.value.clone()).collect();
        config.hosts_in(&names).into_iter().find_map(|host| {
            let queue = config.queues_of_host(&host).find(|queue| Some(queue.as_str()) != own)?.clone();
            Some((host, queue))
        })
    });
    if let Some(span) = manifest.written.span("worktree").filter(|_| own.is_some() || elsewhere.is_some()) {
        let help = "A worktree stays on the bot's machine. Give this loop no `queue`, and no host that has one.";
        problems.error(span, "a loop with a worktree cannot use workers", help);
    }
    let Some((host, queue)) = elsewhere else { return };
    for step in &context.outline.steps {
        if !step.keys.agent.is_absent() && step.keys.host.is_absent() && !step.on_each_host() {
            let message = format!("this agent cannot look at {host}, which only the queue {queue} reaches");
            problems.warning(step.span, message, format!("Give the step a `host`, or the loop `queue: {queue}`."));
        }
    }
}
