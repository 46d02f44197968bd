//! A clock that its time daemon does not manage to keep in sync.

use loopbot_model::{Finding, Severity};

use crate::check::{Check, finding, when_discovering};
use crate::host::{Host, Result, Unknown};

pub const CHECK: Check = Check {
    name: "clock",
    subject: "the clock",
    unchecked_key: "clock",
    kinds: &["clock"],
    probes: |settings| when_discovering(settings, &["clock_sync"]),
    inspect,
    plan: None,
};

/// A daemon needs some time after the boot to reach its servers.
const GRACE_SECONDS: i64 = 600;

fn inspect(host: &Host, findings: &mut Vec<Finding>) -> Result<()> {
    let said = &host.read("clock_sync", &[])?.text;
    if said.is_empty() {
        host.skip_unless("clock", |_| false);
        return Ok(());
    }
    // The pattern matches the wording of both timedatectl and chronyc.
    let verdict = pattern!(r"(?m)(?:synchronized: |^Leap status *: )(.*)").captures(said);
    let verdict = verdict.ok_or_else(|| Unknown::Failed("the time daemon did not say whether it is in sync".into()))?;
    if !matches!(verdict[1].trim(), "no" | "Not synchronised") {
        return Ok(());
    }
    if host.about()?.uptime < GRACE_SECONDS {
        findings.extend(host.still_open("clock"));
        return Ok(());
    }
    let detail = "A time daemon is running, but has no server that it can use. Check that the host can reach its servers on \
                  UDP port 123. A clock that drifts breaks certificates, logins and the order of logs.";
    findings.push(finding("clock", Severity::Medium, "The clock is not in sync".into(), detail.into()));
    Ok(())
}
