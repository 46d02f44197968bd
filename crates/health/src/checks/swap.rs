//! Swap that is nearly full while memory is short too.

use loopbot_model::{Finding, Severity};

use crate::check::{Check, finding, when_discovering};
use crate::host::{Host, Result, limit_in_words};
use crate::processes::{self, Resource};
use crate::words;

pub const CHECK: Check = Check {
    name: "swap",
    subject: "swap",
    unchecked_key: "swap",
    kinds: &["swap"],
    probes: |settings| if settings.memory_percent < 100 { when_discovering(settings, &["memory"]) } else { Vec::new() },
    inspect,
    plan: None,
};

const LIMIT_PERCENT: u64 = 80;

fn inspect(host: &Host, findings: &mut Vec<Finding>) -> Result<()> {
    let memory = host.read("memory", &[])?;
    let total = memory.number::<u64>("SwapTotal").unwrap_or(0);
    if total == 0 || host.about()?.is_container {
        return Ok(());
    }
    let used = total.saturating_sub(memory.number("SwapFree").unwrap_or(total));
    let (percent, (_, available)) = (words::percent(used, total), super::memory::of_the_machine(memory)?);
    // Unused pages stay in swap long after the shortage that put them there, and do no harm. So full swap is reported
    // only if it holds more than the memory that is available.
    if host.is_over("swap", percent as f64, LIMIT_PERCENT as f64) && host.is_over("swap", used as f64, available as f64)
    {
        let amounts =
            format!("{} is in swap, and only {} of memory is available.", words::size(used), words::size(available));
        let detail = words::sentences([
            processes::largest(host, Resource::Swap)?,
            amounts,
            limit_in_words(percent, LIMIT_PERCENT),
        ]);
        findings.push(finding("swap", Severity::Medium, format!("Swap is {percent}% used"), detail));
    }
    Ok(())
}
