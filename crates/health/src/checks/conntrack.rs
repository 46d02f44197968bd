//! Checks whether the table of tracked connections is nearly full. Once it is full, the kernel drops new connections.

use loopbot_model::{Finding, Severity};

use crate::check::{Check, finding, when_discovering};
use crate::host::{Host, Result, limit_in_words};
use crate::words;

pub const CHECK: Check = Check {
    name: "conntrack",
    subject: "the table of tracked connections",
    unchecked_key: "conntrack",
    kinds: &["conntrack"],
    probes: |settings| when_discovering(settings, &["counters"]),
    inspect,
    plan: None,
};

const LIMIT_PERCENT: u64 = 80;

fn inspect(host: &Host, findings: &mut Vec<Finding>) -> Result<()> {
    let counters = host.read("counters", &[])?;
    let (Some(count), Some(limit @ 1..)) = (counters.number("connections"), counters.number("connections_max")) else {
        return Ok(());
    };
    let percent = words::percent(count, limit);
    if host.is_over("conntrack", percent as f64, LIMIT_PERCENT as f64) {
        let detail = format!(
            "It holds {} of {} connections, and once it is full the kernel drops new ones. {} \
             Look for a flood with `conntrack -L`, or raise net.netfilter.nf_conntrack_max.",
            words::number(count),
            words::number(limit),
            limit_in_words(percent, LIMIT_PERCENT),
        );
        let severity = if percent >= 95 { Severity::High } else { Severity::Medium };
        findings.push(finding(
            "conntrack",
            severity,
            format!("The table of tracked connections is {percent}% full"),
            detail,
        ));
    }
    Ok(())
}
