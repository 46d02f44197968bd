//! Memory that is nearly used up. Caches do not count, since the kernel gives them back when it must.

use loopbot_model::{Finding, Severity};

use crate::check::{Check, finding};
use crate::facts::{Answer, Probe};
use crate::host::{Host, Result, Unknown, limit_in_words};
use crate::processes::{self, Resource};
use crate::words;

pub const CHECK: Check = Check {
    name: "memory",
    subject: "memory",
    unchecked_key: "memory",
    kinds: &["memory"],
    probes: |settings| (settings.memory_percent < 100).then(|| Probe::new("memory", &[])).into_iter().collect(),
    inspect,
    plan: None,
};

/// The machine's memory in kB, and how much of it is available.
pub(super) fn of_the_machine(memory: &Answer) -> Result<(u64, u64)> {
    let Some((total @ 1.., available)) = memory.number::<u64>("MemTotal").zip(memory.number::<u64>("MemAvailable"))
    else {
        return Err(Unknown::Failed("/proc/meminfo gave no MemAvailable".into()));
    };
    // MemAvailable leaves out ZFS's cache, which shrinks to its minimum when memory is needed.
    let zfs_cache =
        memory.number::<u64>("arc_size").unwrap_or(0).saturating_sub(memory.number("arc_c_min").unwrap_or(0));
    Ok((total, available.saturating_add(zfs_cache / 1024).min(total)))
}

/// Returns a container's memory limit in kB and how much of it is available, if the container has a limit that is below
/// its machine's memory.
fn of_the_container(memory: &Answer, machine_kb: u64) -> Option<(u64, u64)> {
    let limit = memory.number::<u64>("limit").filter(|limit| (1..machine_kb).contains(&(limit / 1024)))?;
    let cache = ["active_file", "inactive_file"]
        .into_iter()
        .filter_map(|name| memory.number::<u64>(name))
        .fold(0, u64::saturating_add);
    Some((limit / 1024, limit.saturating_sub(memory.number::<u64>("used")?.saturating_sub(cache)) / 1024))
}

fn inspect(host: &Host, findings: &mut Vec<Finding>) -> Result<()> {
    let memory = host.read("memory", &[])?;
    let limit = host.settings.memory_percent;
    let machine = of_the_machine(memory)?;
    let own = of_the_container(memory, machine.0);
    let (total, available) = own.unwrap_or(machine);
    let percent = words::percent(total - available, total);
    host.measure("memory", (total - available) as f64 * 100.0 / total as f64, "%", limit as f64);
    if host.is_over("memory", percent as f64, limit as f64) {
        let whose = match (host.about()?.is_container, own) {
            (true, Some(_)) => "That is this container's own limit.",
            (true, None) => "This host is a container with no limit of its own, so that may be its machine's memory.",
            (false, _) => "",
        };
        let detail = words::sentences([
            &processes::largest(host, Resource::Memory)?,
            &format!("{} of {} is available.", words::size(available), words::size(total)),
            whose,
            &limit_in_words(percent, limit),
            "Rules never kill a process.",
        ]);
        let severity = if percent >= 98 { Severity::High } else { Severity::Medium };
        findings.push(finding("memory", severity, format!("Memory is {percent}% used"), detail));
    }
    Ok(())
}
