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
    pid: &'a str,
    process: &'a str,
    kb: Option<u64>,
    was_at_a_cgroups_limit: bool,
}

/// The container or the unit that has this cgroup.
fn owner_of(cgroup: &str) -> Option<String> {
    match pattern!(r"/(?:docker|libpod)[-/]([0-9a-f]{12})").captures(cgroup) {
        Some(id) => Some(format!("the container {}", &id[1])),
        None => cgroup.rsplit('/').find(|name| name.ends_with(".service") || name.ends_with(".slice")).map(words::name),
    }
}

fn inspect(host: &Host, findings: &mut Vec<Finding>) -> Result<()> {
    let answer = host.ask("oom_kills", &[])?;
    let about = host.about()?;
    if !answer.passed() {
        let counted = answer
            .number("kills")
            .map(|kills| format!("the kernel has killed {} since the boot, and ", words::number(kills)));
        return Err(Unknown::Failed(format!(
            "{}its log could not be read: {}",
            counted.unwrap_or_default(),
            answer.trouble()
        )));
    }
    let read = |line| {
        let found =
            pattern!(r"^\[ *(\d+)\.\d+\].*Killed process (\d+) \((.*?)\)(?:.*anon-rss:(\d+)kB)?").captures(line)?;
        Some(Kill {
            seconds_ago: about.uptime.saturating_sub(found[1].parse().ok()?),
            pid: found.get(2)?.as_str(),
            process: found.get(3)?.as_str(),
            kb: found.get(4).and_then(|kb| kb.as_str().parse().ok()),
            was_at_a_cgroups_limit: found[0].contains("cgroup"),
        })
    };
    let kills: Vec<_> =
        answer.text.lines().filter_map(read).filter(|kill| kill.seconds_ago < NEWS_HOURS * 3600).collect();
    let Some(last) = kills.last() else { return Ok(()) };
    let process = words::name(last.process);
    let when = host.when(about.time.saturating_sub(last.seconds_ago))?;
    let size = last.kb.map(|kb| format!(" while it was using {}", words::size(kb))).unwrap_or_default();
    // Since Linux 5.0, a line before each kill names the process's cgroup, and the one whose limit was reached.
    let context = answer.text.lines().rfind(|line| line.contains(&format!(",pid={},", last.pid))).unwrap_or_default();
    let owner = |field: &str| context.split(',').find_map(|part| owner_of(part.strip_prefix(field)?));
    let reason = match (last.was_at_a_cgroups_limit, owner("oom_memcg="), owner("task_memcg=")) {
        (true, Some(owner), _) => format!("{owner} reached its own limit of memory"),
        (true, None, _) => "its service or container reached its own limit of memory".into(),
        (false, _, Some(owner)) => format!("the host ran out of memory. It belonged to {owner}"),
        (false, _, None) => "the host ran out of memory".into(),
    };
    let others = if kills.len() > 1 {
        format!("There were {} kills in the last {NEWS_HOURS} hours.", kills.len())
    } else {
        String::new()
    };
    let closes = format!("This finding closes {NEWS_HOURS} hours after the last kill.");
    let detail = words::sentences([format!("{process} was killed{size}, because {reason}."), others, closes]);
    let title = format!("The kernel killed {process} for want of memory {when}");
    // With the programs' names as members, a kill of a different program counts as new, while repeated kills of the
    // same program do not.
    let members = kills.iter().map(|kill| words::name(kill.process)).collect();
    findings.push(Finding { members, ..finding("oom", Severity::Medium, title, detail) });
    Ok(())
}
