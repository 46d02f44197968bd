//! A load that is too high for the host's cores.

use loopbot_model::{Finding, Severity};

use crate::check::{Check, finding};
use crate::facts::Probe;
use crate::host::{Host, Result, Unknown};
use crate::{processes, words};

pub const CHECK: Check = Check {
    name: "load",
    subject: "load",
    unchecked_key: "load",
    kinds: &["load"],
    probes: |settings| (settings.load_per_core < 1000.0).then(|| Probe::new("counters", &[])).into_iter().collect(),
    inspect,
    plan: None,
};

/// Load swings more than other values do, so an open finding closes only at this share of the limit.
const CLEARS_AT: f64 = 0.8;

fn inspect(host: &Host, findings: &mut Vec<Finding>) -> Result<()> {
    // A container sees its machine's load, which says nothing of the container.
    if host.about()?.is_container {
        return Ok(());
    }
    let counters = host.read("counters", &[])?;
    let limit = host.settings.load_per_core;
    let load = counters.field("loadavg").and_then(|line| line.split(' ').nth(1)?.parse::<f64>().ok());
    let Some((load, cores @ 1..)) = load.zip(counters.number::<u64>("cores")) else {
        return Err(Unknown::Failed("/proc/loadavg or /proc/stat could not be read".into()));
    };
    host.measure("load", load, "", limit * cores as f64);
    let level = if host.still_open("load").is_some() { limit * CLEARS_AT } else { limit };
    if load / cores as f64 > level {
        let limits = format!(
            "The load is the average of five minutes. The limit is {limit} per core, and this clears at {:.1}.",
            limit * CLEARS_AT
        );
        let detail = words::sentences([&processes::busiest(host)?, &limits, "Rules never kill a process."]);
        findings.push(finding(
            "load",
            Severity::Medium,
            format!("Load is {load:.1} on {}", words::count(cores, "core")),
            detail,
        ));
    }
    Ok(())
}
