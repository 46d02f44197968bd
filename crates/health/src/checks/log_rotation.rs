//! Log rotation that is broken: a config that logrotate refuses, a job that fails, or one that no longer runs.

use loopbot_model::{Finding, Severity};

use crate::check::{Check, finding, when_discovering};
use crate::host::{Host, Result};
use crate::service::diagnosis::Diagnosis;
use crate::service::state::{self, Down, State};
use crate::service::units::Units;
use crate::{logs, words};

pub const CHECK: Check = Check {
    name: "log_rotation",
    subject: "log rotation",
    unchecked_key: KEY,
    kinds: &[KEY],
    probes: |settings| {
        when_discovering(settings, &["log_rotation"])
            .into_iter()
            .chain(settings.discover.then(|| Units::probe(settings)))
            .collect()
    },
    inspect,
    plan: None,
};

const KEY: &str = "logrotate";
/// logrotate runs every day, and writes its state each time.
const OVERDUE_DAYS: i64 = 7;

fn inspect(host: &Host, findings: &mut Vec<Finding>) -> Result<()> {
    let answer = host.read("log_rotation", &[])?;
    let now = host.about()?.time;
    // If systemctl fails, the check of services says so.
    let units = Units::of(host).ok();
    let job = units.as_ref().and_then(|units| Some((units, units.called("logrotate")?)));
    let state = job.map(|(units, job)| state::of(host, units, job, false)).transpose()?;
    let complaints: Vec<_> = answer.text.lines().filter(|line| line.starts_with("error: ")).take(2).collect();
    let overdue = answer.number::<i64>("ran").filter(|ran| now.saturating_sub(*ran) > OVERDUE_DAYS * 86_400);

    let cause = match (job, state, overdue) {
        _ if !complaints.is_empty() => words::sentences([
            &logs::says("logrotate refuses part of its config, and", &complaints),
            "The files that it names are in /etc/logrotate.d.",
        ]),
        _ if answer.field("ignored").is_some() => {
            let files = words::and(answer.after("ignored=").take(3).map(words::name));
            format!("logrotate ignores {files}, because someone other than root owns or can write to it.")
        }
        (Some((units, job)), Some(State::Down(Down::JobFailed)), _) => {
            let causes = Diagnosis::of_unit(host, units, job, Down::JobFailed)?.in_words("");
            words::sentences(["The last run of logrotate failed.", &causes])
        }
        (.., Some(ran)) => format!("logrotate has not run since {}. Check its timer or its cron job.", host.day(ran)),
        (_, state, _) if state == Some(State::Changing) || units.is_none() => {
            findings.extend(host.still_open(KEY));
            return Ok(());
        }
        _ => return Ok(()),
    };
    let detail = words::sentences([&cause, "Logs that are not rotated grow until the disk is full."]);
    findings.push(finding(KEY, Severity::Medium, "Log rotation is broken".into(), detail));
    Ok(())
}
