//! Listed log folders that have grown past their limit.

use loopbot_model::{Finding, Severity};

use crate::check::{Check, finding, target_of, unchecked};
use crate::cleanup::{self, Gauge, Goal};
use crate::facts::{Probe, Status};
use crate::fix::Proposal;
use crate::host::{Host, Result, Unknown, all};
use crate::survey::{self, Measure};
use crate::{mounts, words};

pub const CHECK: Check = Check {
    name: "log_dirs",
    subject: "log folders",
    unchecked_key: "logs",
    kinds: &["logs"],
    probes: |settings| settings.log_dirs.iter().map(|folder| Probe::new("folder_size", &[folder])).collect(),
    inspect,
    plan: Some(plan),
};

/// What the collector returns if there is no such folder.
const NO_FOLDER: u8 = 66;

/// Returns the folder's size in kB and, if the count may be incomplete, the reason.
fn size_of(host: &Host, folder: &str) -> Result<(u64, Option<&'static str>)> {
    let answer = host.ask("folder_size", &[folder])?;
    let kb = answer.text.lines().rev().find_map(|line| line.split('\t').next()?.parse().ok());
    let trouble = match answer.status {
        Status::Passed if kb.is_some() => None,
        Status::TimedOut => Some("du did not end in 30 s"),
        Status::Failed(NO_FOLDER) => Some("there is no such folder, or the ssh user cannot reach it"),
        _ => Some("the ssh user cannot read all of it"),
    };
    Ok((kb.unwrap_or(0), trouble))
}

fn inspect(host: &Host, findings: &mut Vec<Finding>) -> Result<()> {
    let limit_mb = host.settings.log_dir_mb;
    let each = host.settings.log_dirs.iter().map(|folder| {
        let (key, (kb, trouble)) = (format!("logs:{folder}"), size_of(host, folder)?);
        // Even an incomplete count proves that the folder is too large, if it is over the limit.
        if !host.is_over(&key, kb as f64, (limit_mb * 1024) as f64) {
            return Ok(trouble.map(|why| unchecked(key, &format!("log folder {folder}"), why)));
        }
        let severity = if kb > limit_mb * 2048 { Severity::High } else { Severity::Medium };
        let cause = survey::explain(host, &[resolved(host, folder)?], Measure::Kilobytes, None)?;
        let detail = words::sentences([cause, format!("The limit is {limit_mb} MB.")]);
        Ok(Some(finding(key, severity, format!("{folder} holds {} of logs", words::size(kb)), detail)))
    });
    findings.extend(all(each)?.into_iter().flatten());
    Ok(())
}

fn resolved<'a>(host: &Host<'a>, folder: &str) -> Result<&'a str> {
    let path = &host.read("resolve_path", &[folder])?.text;
    match words::is_showable(path) {
        true => Ok(path),
        false => Err(Unknown::Failed(format!("{folder} leads to a name that cannot be shown safely in a command"))),
    }
}

fn plan(host: &Host, open: &Finding) -> Result<Proposal> {
    let folder = target_of(open);
    let cause = open.detail.as_deref().unwrap_or_default();
    if !host.settings.log_dirs.iter().any(|listed| listed == folder) {
        return Ok(Proposal::none([format!("{folder} is not in this host's `log_dirs`.")]));
    }
    let (used, trouble) = size_of(host, folder)?;
    if trouble.is_some() && used <= host.settings.log_dir_mb * 1024 {
        return Ok(Proposal::none([cause]));
    }
    let path = resolved(host, folder)?;
    let goal = Goal {
        path: path.to_owned(),
        folders: vec![path.to_owned()],
        usual_places: Vec::new(),
        measure: Measure::Kilobytes,
        gauge: Gauge::Folder,
        used,
        limit: host.settings.log_dir_mb * 1024,
        room: mounts::usage_of(host, path)?.map_or(0, |usage| usage.space.available),
    };
    if goal.needed() == 0 {
        return Ok(Proposal::none([format!("{folder} now holds {}, which is within the limit.", words::size(used))]));
    }
    cleanup::plan(host, &goal, cause)
}
