//! An upgrade that takes effect only after a reboot.

use loopbot_model::{Finding, Severity, text};

use crate::check::{Check, finding, when_discovering};
use crate::host::{Host, Result};
use crate::words;

pub const CHECK: Check = Check {
    name: "reboot",
    subject: "whether a reboot is due",
    unchecked_key: "reboot",
    kinds: &["reboot"],
    probes: |settings| when_discovering(settings, &["reboot_request"]),
    inspect,
    plan: None,
};

fn inspect(host: &Host, findings: &mut Vec<Finding>) -> Result<()> {
    let answer = host.read("reboot_request", &[])?;
    let Some(since) = answer.number("since") else { return Ok(()) };
    let packages: std::collections::BTreeSet<_> = answer.after("package=").map(words::name).collect();
    let upgrade =
        if packages.is_empty() { "An upgrade".into() } else { format!("The upgrade of {}", text::list(packages, 5)) };
    let detail =
        format!("{upgrade} asked for it {}. Rules never reboot a host, so choose a time for it.", host.when(since)?);
    findings.push(finding("reboot", Severity::Low, "A reboot is due".into(), detail));
    Ok(())
}
