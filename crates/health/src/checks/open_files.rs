//! Services that are close to their limit of open files.

use std::cmp::Reverse;

use loopbot_model::{Finding, Severity};

use crate::check::{Check, finding, unchecked, when_discovering};
use crate::facts::{Status, columns};
use crate::host::{Host, Result, Unknown, limit_in_words};
use crate::words;

pub const CHECK: Check = Check {
    name: "open_files",
    subject: "services' open files",
    unchecked_key: "files",
    kinds: &["files"],
    probes: |settings| when_discovering(settings, &["descriptor_use"]),
    inspect,
    plan: None,
};

const LIMIT_PERCENT: u64 = 80;

fn inspect(host: &Host, findings: &mut Vec<Finding>) -> Result<()> {
    let answer = host.ask("descriptor_use", &[])?;
    let has_systemd = host.about()?.has_systemd;
    match answer.status {
        Status::Passed => {}
        Status::NotAllowed => {
            return Err(Unknown::Failed(
                "the host hides other users' processes, and sudo does not allow `find`".into(),
            ));
        }
        _ => return Err(Unknown::Failed(answer.trouble())),
    }
    let mut processes: Vec<_> = answer.text.lines().filter_map(columns::<5>).collect();
    // A service is judged by whichever of its processes has the most open files.
    processes.sort_by_key(|[_, _, count, ..]| Reverse(count.parse::<u64>().ok()));
    for [pid, limit, count, cgroup, process] in processes {
        let unit =
            pattern!(r"^/(?:[^/]+\.slice/)*([^/]+)\.service(?:/|$)").captures(cgroup).and_then(|found| found.get(1));
        let service = if has_systemd {
            unit.map(|unit| unit.as_str()).filter(|unit| !unit.starts_with("user@"))
        } else {
            Some(process)
        };
        let (Some(service), Ok(limit)) = (service, limit.parse::<u64>()) else { continue };
        let key = format!("files:{service}");
        let service = words::name(service);
        let Ok(count) = count.parse::<u64>() else {
            let why = "they may be near their limit, and counting them takes the right to run `ls` with sudo";
            findings.push(unchecked(key, &format!("the open files of {service}"), why));
            continue;
        };
        let percent = words::percent(count, limit);
        if host.is_over(&key, percent as f64, LIMIT_PERCENT as f64) {
            let setting = if has_systemd { "LimitNOFILE" } else { "its limit" };
            let detail = format!(
                "Its process {} ({pid}) has {} of {} open files, and at the limit it can accept no connection. {} \
                 It may be leaking them, which a restart only puts off. If it needs this many, raise {setting}.",
                words::name(process),
                words::number(count),
                words::number(limit),
                limit_in_words(percent, LIMIT_PERCENT),
            );
            let severity = if percent >= 95 { Severity::High } else { Severity::Medium };
            findings.push(finding(
                key,
                severity,
                format!("{service} has used {percent}% of its limit of open files"),
                detail,
            ));
        }
    }
    Ok(())
}
