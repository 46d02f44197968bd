//! Services that are down or keep crashing, and jobs that have failed.

mod scripts;
mod systemd;

use loopbot_model::Finding;

use crate::check::{Check, target_of};
use crate::facts::Probe;
use crate::fix::Proposal;
use crate::host::{Host, Result, all};
use crate::service::scripts::Script;
use crate::service::units::Units;
use crate::settings::{Settings, is_service_name};

pub const CHECK: Check = Check {
    name: "services",
    subject: "services",
    unchecked_key: "services",
    kinds: &["service"],
    probes,
    inspect,
    plan: Some(plan),
};

const BOUND_TO_FAIL: &str = "No start is offered, because it would fail until that is put right.";
const SAME_START: &str = "The same start is not offered again. Once the cause is put right, start it by hand.";

/// A service that is down.
struct Trouble {
    finding: Finding,
    /// The reason why no start is offered, or `None` if one is. It may be empty if the finding already explains that.
    no_start: Option<&'static str>,
}

fn key_of(name: &str) -> String {
    format!("service:{name}")
}

/// The sentence for a service that has died again soon after a card started it.
fn relapse(host: &Host, key: &str, died_at: Option<i64>) -> Result<Option<String>> {
    let Some(fixed_at) = host.failed_fix(key, died_at)? else { return Ok(None) };
    Ok(Some(format!(
        "It was started from a card {} and did not stay up, so this is a crash loop.",
        host.when(fixed_at)?
    )))
}

fn inspects_units(settings: &Settings) -> bool {
    settings.discover || settings.service_names().next().is_some()
}

/// The first script runs before the host's init system is known, so it probes for all of them. Each collector does
/// nothing on a host with another init system.
fn probes(settings: &Settings) -> Vec<Probe> {
    let mut probes: Vec<_> = settings.services.iter().map(|service| Script(service).probe()).collect();
    probes.extend(inspects_units(settings).then(|| Units::probe(settings)));
    probes.extend(settings.discover.then(|| Probe::new("openrc_stopped", &[])));
    probes
}

fn inspect(host: &Host, findings: &mut Vec<Finding>) -> Result<()> {
    let settings = host.settings;
    let has_systemd = host.about()?.has_systemd;
    let listed = settings.services.iter().filter(|service| service.starts_with('/') || !has_systemd);
    findings.extend(all(listed.map(|service| scripts::inspect(host, Script(service))))?.into_iter().flatten());
    if has_systemd && inspects_units(settings) {
        findings.extend(systemd::inspect(host)?);
    } else if settings.discover {
        let stopped = host.read("openrc_stopped", &[])?.text.lines().filter(|name| is_service_name(name));
        findings.extend(all(stopped.map(|name| scripts::inspect(host, Script(name))))?.into_iter().flatten());
    }
    Ok(())
}

fn plan(host: &Host, finding: &Finding) -> Result<Proposal> {
    match target_of(finding) {
        service if service.starts_with('/') || !host.about()?.has_systemd => scripts::plan(host, Script(service)),
        service => systemd::plan(host, service),
    }
}
