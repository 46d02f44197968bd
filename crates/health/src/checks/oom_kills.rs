//! Processes that the kernel has lately killed for want of memory.

use loopbot_model::{Finding, Severity};

use crate::check::{Check, finding, when_discovering};
use crate::host::{Host, Result, Unknown};
use crate::words;

pub const CHECK: Check = Check {
    name: "oom_kills",
    subject: "whether processes were killed for want of memory",
    unchecked_key: "oom",
    kinds: &["oom"],
    probes: |settings| when_discovering(settings, &["oom_kills"]),
    inspect,
    plan: None,
};

/// A kill is an event and not a state, so its finding closes by itself after this long.
const NEWS_HOURS: i64 = 6;

struct Kill<'a> {
    seconds_ago: i64,
    process: &'a str,
    kb: Option<u64>,
    was_at_a_cgroups_limit: bool,
}

fn inspect(host: &Host, findings: &mut Vec<Finding>) -> Result<()> {
    let (answer, about) = (host.ask("oom_kills", &[])?, host.about()?);
    if !answer.passed() {
        let counted = answer.number("kills").map(|kills| format!("the kernel has killed {} since the boot, and ", words::number(kills)));
        return Err(Unknown::Failed(format!("{}its log could not be read: {}", counted.unwrap_or_default(), answer.trouble())));
    }
    let read = |line| {
        let found = pattern!(r"^\[ *(\d+)\.\d+\].*Killed process \d+ \((.*?)\)(?:.*anon-rss:(\d+)kB)?").captures(line)?;
        Some(Kill {
            seconds_ago: about.uptime.saturating_sub(found[1].parse().ok()?),
            process: found.get(2)?.as_str(),
            kb: found.get(3).and_then(|kb| kb.as_str().parse().ok()),
            was_at_a_cgroups_limit: found[0].contains("cgroup"),
        })
    };
    let kills: Vec<_> = answer.text.lines().filter_map(read).filter(|kill| kill.seconds_ago < NEWS_HOURS * 3600).collect();
    let Some(last) = kills.last() else { return Ok(()) };
    let (process, when) = (words::name(last.process), host.when(about.time.saturating_sub(last.seconds_ago))?);
    let size = last.kb.map(|kb| format!(" while it was using {}", words::size(kb))).unwrap_or_default();
    let reason = if last.was_at_a_cgroups_limit { "its service or container reached its own limit" } else { "the host ran out of memory" };
    let others = if kills.len() > 1 { format!("There were {} such kills in the last {NEWS_HOURS} hours.", kills.len()) } else { String::new() };
    let closes = format!("This finding closes {NEWS_HOURS} hours after the last kill.");
    let detail = words::sentences([format!("{process} was killed{size}, because {reason}."), others, closes]);
    findings.push(finding("oom", Severity::Medium, format!("The kernel killed {process} for want of memory {when}"), detail));
    Ok(())
}
