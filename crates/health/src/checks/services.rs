//! Services that are down or keep crashing, and jobs that have failed.

use loopbot_model::{Finding, Severity};

use crate::check::{Check, finding, target_of, unchecked};
use crate::facts::Probe;
use crate::fix::Proposal;
use crate::host::{Host, Result, Unknown, all};
use crate::service::diagnosis::Diagnosis;
use crate::service::scripts::{self, Script};
use crate::service::start::{self, BOUND_TO_FAIL, Start};
use crate::service::state::{self, Down, State};
use crate::service::units::{Unit, Units};
use crate::settings::{Settings, is_service_name};
use crate::words;

pub const CHECK: Check =
    Check { name: "services", subject: "services", unchecked_key: "services", kinds: &["service"], probes, inspect, plan: Some(plan) };

/// The causes of more units than this are looked up only when a plan is made, so that an inspection ends in time.
const MOST_DIAGNOSED: usize = 20;
const MAYBE_ON_PURPOSE: &str = "If it is meant to be off, reject this and disable it.";

fn probes(settings: &Settings) -> Vec<Probe> {
    let mut probes: Vec<_> = settings.services.iter().map(|service| Script(service).probe()).collect();
    probes.extend((settings.discover || settings.service_names().next().is_some()).then(|| Units::probe(settings)));
    probes.extend(settings.discover.then(|| Probe::new("openrc_stopped", &[])));
    probes
}

fn key_of(name: &str) -> String {
    format!("service:{name}")
}

fn inspect(host: &Host, findings: &mut Vec<Finding>) -> Result<()> {
    let (settings, has_systemd) = (host.settings, host.about()?.has_systemd);
    let listed = settings.services.iter().map(String::as_str).filter(|service| service.starts_with('/') || !has_systemd);
    findings.extend(all(listed.map(|service| script_finding(host, Script(service))))?.into_iter().flatten());
    if has_systemd && (settings.discover || settings.service_names().next().is_some()) {
        findings.extend(unit_findings(host)?);
    } else if settings.discover {
        let stopped = host.read("openrc_stopped", &[])?.text.lines().filter(|name| is_service_name(name));
        findings.extend(all(stopped.map(|name| script_finding(host, Script(name))))?.into_iter().flatten());
    }
    Ok(())
}

/// The name under which the settings ask for this unit to run. The members of a listed unit are judged as unlisted ones.
fn listed_name<'s>(settings: &'s Settings, unit: &Unit) -> Option<&'s str> {
    settings.service_names().find(|name| unit.is_called(name))
}

fn state_of(host: &Host, units: &Units, unit: &Unit) -> Result<State> {
    let has_a_url = unit.get("LoadState") != "not-found" && host.settings.urls.keys().any(|name| unit.is_called(name));
    state::of(host, units, unit, has_a_url || listed_name(host.settings, unit).is_some())
}

fn unit_findings(host: &Host) -> Result<Vec<Finding>> {
    let (settings, units) = (host.settings, Units::of(host)?);
    let is_listed = |id: &str| units.called(id).is_some_and(|unit| listed_name(settings, unit).is_some());
    // Other checks speak for mounts and for logrotate.
    let is_watched = |unit: &&Unit| {
        let is_discovered = settings.discover && !unit.id().ends_with(".mount") && unit.id() != "logrotate.service";
        is_discovered || is_listed(unit.id()) || unit.umbrellas().any(is_listed)
    };
    let watched: Vec<_> = units.all.iter().filter(is_watched).collect();
    let states = all(watched.iter().map(|unit| state_of(host, &units, unit)))?;
    let is_stopped = |id: &str| watched.iter().zip(&states).any(|(unit, state)| unit.id() == id && *state == State::Down(Down::Stopped));
    let mut diagnosed = 0;
    let findings = watched.iter().zip(&states).map(|(unit, state)| {
        let name = listed_name(settings, unit).unwrap_or(unit.name());
        let (key, subject) = (key_of(name), format!("service {name}"));
        Ok(match *state {
            _ if host.ignores(&key) => None,
            State::Healthy => None,
            // Starting the umbrella starts its members.
            State::Down(Down::Stopped) if unit.umbrellas().any(is_stopped) => host.still_open(&key),
            State::Changing if is_listed(unit.id()) && unit.get("Type") != "oneshot" => {
                let why = format!("systemd says that it is {} ({})", unit.get("ActiveState"), unit.get("SubState"));
                host.still_open(&key).or_else(|| Some(unchecked(key, &subject, &why)))
            }
            State::Changing => host.still_open(&key),
            State::Unknown => Some(unchecked(key, &subject, "systemd has no unit of that name")),
            State::Down(down) => {
                diagnosed += 1;
                let diagnosis = if diagnosed <= MOST_DIAGNOSED { Diagnosis::of_unit(host, unit, down)? } else { Diagnosis::default() };
                Some(describe(host, &key, unit, down, &diagnosis)?.finding)
            }
        })
    });
    Ok(all(findings)?.into_iter().flatten().collect())
}

struct Described {
    finding: Finding,
    /// Set if a start would not help, or is not the bot's to offer.
    no_start: Option<&'static str>,
}

fn relapse_in_words(host: &Host, fixed_at: i64) -> Result<String> {
    Ok(format!("It was started from a card {}, and did not stay up, so this is a crash loop.", host.when(fixed_at)?))
}

const SAME_START: &str = "The same start is not offered again. Once the cause is put right, start it by hand.";

fn describe(host: &Host, key: &str, unit: &Unit, down: Down, diagnosis: &Diagnosis) -> Result<Described> {
    let (name, ended) = (words::name(unit.name()), unit.time("StateChangeTimestamp"));
    let when = ended.map(|time| host.when(time)).transpose()?.map(|when| format!(" {when}")).unwrap_or_default();
    let has_died = matches!(down, Down::Crashed | Down::FailedToStart | Down::Exited);
    let relapse = host.failed_fix(key, ended)?.filter(|_| has_died).map(|at| relapse_in_words(host, at)).transpose()?;
    let restarts = words::count(unit.number("NRestarts"), "time");
    let is_down = |how: &str| format!("{name} is not running: it {how}{when}");
    let (title, remark, no_start) = match down {
        _ if relapse.is_some() => (format!("{name} keeps crashing: it died again{when}"), relapse.unwrap_or_default(), Some(SAME_START)),
        Down::Masked => (format!("{name} is not running: it is masked"), "Someone has turned it off on purpose.".into(), Some("")),
        Down::NeverStarted => (format!("{name} is not running"), "It has not been started since the boot.".into(), None),
        Down::Stopped => (is_down("was stopped"), "It did not crash: systemd was told to stop it.".into(), None),
        Down::Exited => (is_down("exited"), "It ended with no error, and systemd had not asked it to.".into(), None),
        Down::Crashed => (is_down("crashed"), String::new(), None),
        Down::FailedToStart => (is_down("failed to start"), String::new(), None),
        Down::Restarting => (is_down("crashed"), "systemd is about to start it again.".into(), Some("")),
        Down::CrashLoop => (
            format!("{name} keeps crashing"),
            format!("systemd has restarted it {restarts}, so this is a crash loop."),
            Some("Another start would not help."),
        ),
        Down::JobFailed => (
            format!("{}{name} failed{when}", if unit.get("TriggeredBy").contains(".timer") { "The timer job " } else { "" }),
            String::new(),
            Some("It is not run again from a card, as that could do its work twice. `systemctl reset-failed` clears this."),
        ),
    };
    let gave_up = diagnosis.may_be_at_start_limit && unit.number("NRestarts") > 0;
    let gave_up = if gave_up { "systemd restarted it until it reached its start limit, and has given up." } else { "" };
    // What is wrong comes before what merely could not be seen.
    let (first, later) = diagnosis.causes.split_at(if has_died || diagnosis.blocks_a_start || no_start.is_some() { diagnosis.causes.len() } else { 0 });
    let detail = words::sentences(first.iter().map(String::as_str).chain([&remark, gave_up]).chain(later.iter().map(String::as_str)));
    let detail = if detail.is_empty() { "Its journal gives no reason.".into() } else { detail };
    let severity = if down == Down::JobFailed { Severity::Medium } else { Severity::High };
    let no_start = no_start.or(diagnosis.blocks_a_start.then_some(BOUND_TO_FAIL));
    // A database or a cache that others need comes up before them.
    let rank = i32::from(unit.get("RequiredBy").is_empty() && unit.umbrellas().next().is_none());
    Ok(Described { finding: Finding { rank, ..finding(key, severity, title, detail) }, no_start })
}

fn describe_script(host: &Host, script: Script, has_crashed: bool, evidence: &str, diagnosis: &Diagnosis) -> Result<Described> {
    let (key, name) = (key_of(script.0), script.name());
    let relapse = host.failed_fix(&key, None)?.map(|at| relapse_in_words(host, at)).transpose()?;
    let title = match (&relapse, has_crashed) {
        (Some(_), _) => format!("{name} is not running again, soon after it was started"),
        (None, true) => format!("{name} is not running: it has crashed"),
        (None, false) => format!("{name} is not running"),
    };
    let unknown = if has_crashed || relapse.is_some() { "" } else { "Its script cannot tell whether it crashed or was stopped." };
    let causes = words::sentences(&diagnosis.causes);
    let detail = words::sentences([if diagnosis.blocks_a_start { &causes } else { "" }, evidence, unknown, relapse.as_deref().unwrap_or_default(), if diagnosis.blocks_a_start { "" } else { &causes }]);
    let no_start = relapse.map(|_| SAME_START).or(diagnosis.blocks_a_start.then_some(BOUND_TO_FAIL));
    Ok(Described { finding: finding(key, Severity::High, title, detail), no_start })
}

fn script_finding(host: &Host, script: Script) -> Result<Option<Finding>> {
    Ok(match script.state(host)? {
        scripts::State::Up => None,
        scripts::State::Unknown(why) => Some(unchecked(key_of(script.0), &format!("service {}", script.name()), &why)),
        scripts::State::Down { has_crashed, evidence } => {
            let diagnosis = Diagnosis::of_config(host, script.0, None)?;
            Some(describe_script(host, script, has_crashed, &evidence, &diagnosis)?.finding)
        }
    })
}

fn plan(host: &Host, open: &Finding) -> Result<Proposal> {
    let service = target_of(open);
    if service.starts_with('/') || !host.about()?.has_systemd {
        return plan_for_script(host, Script(service));
    }
    let units = Units::of(host)?;
    let Some(unit) = units.called(service) else { return Ok(Proposal::none([format!("{service} is not in trouble now.")])) };
    let down = match state_of(host, &units, unit)? {
        State::Down(down) => down,
        State::Healthy => return Ok(Proposal::none([format!("{service} is not in trouble now.")])),
        State::Changing => return Ok(Proposal::none([format!("{service} is starting or stopping now, so it is left to that.")])),
        State::Unknown => return Err(Unknown::Failed("there is no such unit to start".into())),
    };
    let diagnosis = Diagnosis::of_unit(host, unit, down)?;
    let Described { finding, no_start } = describe(host, &open.key, unit, down, &diagnosis)?;
    let cause = finding.detail.unwrap_or_default();
    if let Some(reason) = no_start {
        return Ok(Proposal::none([&cause, reason]));
    }
    let start = Start::of_unit(host, &units, unit, &diagnosis)?;
    let doubt = if down == Down::Stopped && start.is_ok() { MAYBE_ON_PURPOSE } else { "" };
    Ok(start::propose(unit.name(), &words::sentences([&cause, doubt]), diagnosis, start))
}

fn plan_for_script(host: &Host, script: Script) -> Result<Proposal> {
    // The key of a finding may be older than today's config, so a script runs only if that still names it.
    if script.0.starts_with('/') && !host.settings.services.iter().any(|service| service == script.0) {
        return Ok(Proposal::none([format!("{} is not in this host's `services`.", script.0)]));
    }
    if !script.0.starts_with('/') && !is_service_name(script.0) {
        return Ok(Proposal::none([format!("{} is not the name of a service.", words::name(script.0))]));
    }
    let (has_crashed, evidence) = match script.state(host)? {
        scripts::State::Up => return Ok(Proposal::none([format!("{} is running now.", script.name())])),
        scripts::State::Unknown(why) => return Ok(Proposal::none([format!("It is not started blindly, because {why}.")])),
        scripts::State::Down { has_crashed, evidence } => (has_crashed, evidence),
    };
    let diagnosis = Diagnosis::of_config(host, script.0, None)?;
    let Described { finding, no_start } = describe_script(host, script, has_crashed, &evidence, &diagnosis)?;
    let cause = finding.detail.unwrap_or_default();
    Ok(match no_start {
        Some(reason) => Proposal::none([&cause, reason]),
        None => start::propose(script.name(), &cause, diagnosis, Start::of_script(host, script)?),
    })
}
