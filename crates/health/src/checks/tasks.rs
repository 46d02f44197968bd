//! Limits on processes and threads that are nearly reached: the kernel's, a container's or a service's.

use loopbot_model::{Finding, Severity};

use crate::check::{Check, finding, when_discovering};
use crate::host::{Host, Result, Unknown, limit_in_words};
use crate::processes::{self, Resource};
use crate::service::units::Units;
use crate::words;

pub const CHECK: Check = Check {
    name: "tasks",
    subject: "the limits on processes and threads",
    unchecked_key: "tasks",
    kinds: &["tasks"],
    probes: |settings| {
        when_discovering(settings, &["counters"])
            .into_iter()
            .chain(settings.discover.then(|| Units::probe(settings)))
            .collect()
    },
    inspect,
    plan: None,
};

const LIMIT_PERCENT: u64 = 90;
/// A limit below this is ignored, because a service with so low a limit is meant to use all of it.
const LEAST_LIMIT: u64 = 16;

fn inspect(host: &Host, findings: &mut Vec<Finding>) -> Result<()> {
    let counters = host.read("counters", &[])?;
    let is_over = |key: &str, count, limit| {
        limit >= LEAST_LIMIT && host.is_over(key, words::percent(count, limit) as f64, LIMIT_PERCENT as f64)
    };
    let describe = |key: String, who: &str, (count, limit): (u64, u64), setting: &str, cause: String| {
        let percent = words::percent(count, limit);
        let count = words::number(count);
        let limit = words::number(limit);
        let numbers =
            format!("{who} has {count} of the {limit} that {setting} allows, and can start none beyond that.");
        let title = format!("{who} has used {percent}% of its limit of processes and threads");
        let waning = if percent > LIMIT_PERCENT { String::new() } else { limit_in_words(percent, LIMIT_PERCENT) };
        finding(key, Severity::High, title, words::sentences([cause, numbers, waning]))
    };

    // A container sees its machine's count, so only a limit of its own applies to it.
    let whole = match host.about()?.is_container {
        true => {
            counters.number("tasks").zip(counters.number("tasks_max").map(|limit| (limit, "its container's pids.max")))
        }
        false => {
            let count = counters.field("loadavg").and_then(|line| line.split([' ', '/']).nth(4)?.parse().ok());
            let settings = [("pid_max", "kernel.pid_max"), ("threads_max", "kernel.threads-max")];
            let limit =
                settings.into_iter().filter_map(|(name, setting)| Some((counters.number::<u64>(name)?, setting))).min();
            Some(count.zip(limit).ok_or_else(|| Unknown::Failed("/proc gave no count of them, or no limit".into()))?)
        }
    };
    if let Some((count, (limit, setting))) = whole.filter(|(count, (limit, _))| is_over("tasks", *count, *limit)) {
        findings.push(describe(
            "tasks".into(),
            "The host",
            (count, limit),
            setting,
            processes::largest(host, Resource::Threads)?,
        ));
    }
    // If systemctl fails, the check of services says so.
    let Ok(units) = Units::of(host) else {
        findings.extend(host.open_findings().filter(|open| open.key.starts_with("tasks:")).cloned());
        return Ok(());
    };
    for unit in units.all.iter().filter(|unit| unit.is_active()) {
        let key = format!("tasks:{}", unit.name());
        let count = unit.number("TasksCurrent");
        let limit = unit.number("TasksMax");
        // Old versions of systemd write "not counted" as the largest number.
        if count < u64::MAX && is_over(&key, count, limit) {
            findings.push(describe(key, unit.name(), (count, limit), "its unit's TasksMax", String::new()));
        }
    }
    Ok(())
}
