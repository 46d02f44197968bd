//! Findings and plans for systemd's units.

use loopbot_model::{Finding, Severity};

use super::{BOUND_TO_FAIL, SAME_START, Trouble, key_of, relapse};
use crate::check::{finding, unchecked};
use crate::fix::Proposal;
use crate::host::{Host, Result, all};
use crate::service::diagnosis::Diagnosis;
use crate::service::start::{self, Start};
use crate::service::state::{self, Down, State};
use crate::service::units::{Unit, Units};
use crate::settings::Settings;
use crate::words;

/// An inspection diagnoses at most this many units, so that it ends in time. The rest are diagnosed only when a plan is
/// made.
const MOST_DIAGNOSED: usize = 20;

/// The name under which the host's `services` lists this unit.
fn listed_name<'s>(settings: &'s Settings, unit: &Unit) -> Option<&'s str> {
    settings.service_names().find(|name| unit.is_called(name))
}

/// A unit that `urls` names must run, just as one in `services` must.
fn state_of(host: &Host, units: &Units, unit: &Unit) -> Result<State> {
    let has_a_url = unit.get("LoadState") != "not-found" && host.settings.urls.keys().any(|name| unit.is_called(name));
    state::of(host, units, unit, has_a_url || listed_name(host.settings, unit).is_some())
}

/// Whether discovery covers this unit. It leaves out logrotate and the mounts of fstab, which other checks report, and
/// the kernel's own mounts, which often fail in containers.
fn is_discovered(unit: &Unit) -> bool {
    let is_from_fstab = unit.get("FragmentPath").starts_with("/run/systemd/generator");
    let is_other_mount = is_from_fstab || pattern!("^(sys|proc|dev|run)-").is_match(unit.id());
    unit.id() != "logrotate.service" && !(unit.id().ends_with(".mount") && is_other_mount)
}

pub fn inspect(host: &Host) -> Result<Vec<Finding>> {
    let settings = host.settings;
    let units = Units::of(host)?;
    let is_listed = |id: &str| units.called(id).is_some_and(|unit| listed_name(settings, unit).is_some());
    let is_covered = |unit: &&Unit| {
        (settings.discover && is_discovered(unit)) || is_listed(unit.id()) || unit.parent_units().any(is_listed)
    };
    let states = all(units.all.iter().filter(is_covered).map(|unit| Ok((unit, state_of(host, &units, unit)?))))?;
    let is_stopped =
        |id: &str| states.iter().any(|(unit, state)| unit.id() == id && *state == State::Down(Down::Stopped));

    // A service that was removed, masked or disabled is no longer a fault, and has not been seen to run.
    let is_wanted = |unit: &Unit| {
        unit.is_active()
            || !(unit.get("LoadState") == "not-found" || matches!(unit.get("UnitFileState"), "disabled" | "masked"))
    };
    host.skip_unless("service", |name| {
        name.starts_with('/') || units.called(name).map_or(units.is_active_but_unlisted(name), is_wanted)
    });

    let mut diagnosed = 0;
    let findings = states.iter().map(|(unit, state)| {
        let name = listed_name(settings, unit).unwrap_or(unit.name());
        let key = key_of(name);
        let subject = format!("service {name}");
        Ok(match *state {
            _ if host.ignores(&key) => None,
            State::Healthy => None,
            // Starting the umbrella starts its members.
            State::Down(Down::Stopped) if unit.parent_units().any(is_stopped) => host.still_open(&key),
            State::Changing if is_listed(unit.id()) && unit.get("Type") != "oneshot" => {
                let why = format!("systemd says that it is {} ({})", unit.get("ActiveState"), unit.get("SubState"));
                host.still_open(&key).or_else(|| Some(unchecked(key, &subject, &why)))
            }
            State::Changing => host.still_open(&key),
            State::Unknown => Some(unchecked(key, &subject, "systemd has no unit of that name")),
            State::Down(down) => {
                diagnosed += 1;
                let diagnosis = (diagnosed <= MOST_DIAGNOSED).then(|| Diagnosis::of_unit(host, &units, unit, down));
                Some(describe(host, &key, unit, down, &diagnosis.transpose()?.unwrap_or_default())?.finding)
            }
        })
    });
    Ok(all(findings)?.into_iter().flatten().collect())
}

fn describe(host: &Host, key: &str, unit: &Unit, down: Down, diagnosis: &Diagnosis) -> Result<Trouble> {
    let name = words::name(unit.name());
    let ended = unit.time("StateChangeTimestamp");
    let when = ended.map(|time| host.when(time)).transpose()?.map(|when| format!(" {when}")).unwrap_or_default();
    let is_down = |how: &str| format!("{name} is not running: it {how}{when}");
    let restarts = words::count(unit.number("NRestarts"), "time");
    let has_given_up = unit.get("ActiveState") == "failed" && unit.number("NRestarts") > 0;
    let gave_up =
        if has_given_up { format!("systemd restarted it {restarts}, and then gave up.") } else { String::new() };
    let has_died = matches!(down, Down::Crashed | Down::FailedToStart | Down::Exited);

    let (title, remark, no_start) = match (down, relapse(host, key, ended)?.filter(|_| has_died)) {
        (_, Some(relapse)) => (format!("{name} keeps crashing: it died again{when}"), relapse, Some(SAME_START)),
        (Down::Masked, _) => {
            (format!("{name} is not running: it is masked"), "Someone has turned it off on purpose.".into(), Some(""))
        }
        (Down::NeverStarted, _) => {
            (format!("{name} is not running"), "It did not crash: it was stopped, or was never started.".into(), None)
        }
        (Down::LackedADependency, _) => (
            format!("{name} is not running"),
            "It was never started, because a unit that it needs had failed.".into(),
            None,
        ),
        (Down::Stopped, _) if unit.id().ends_with(".timer") => (
            is_down("was stopped"),
            "Its job no longer runs. Once the timer is started, a missed run may follow at once.".into(),
            None,
        ),
        (Down::Stopped, _) => (is_down("was stopped"), "It did not crash: systemd was told to stop it.".into(), None),
        (Down::Exited, _) => {
            (is_down("exited"), "It ended with no error, and systemd had not asked it to.".into(), None)
        }
        (Down::Crashed, _) => (is_down("crashed"), gave_up, None),
        (Down::FailedToStart, _) => (is_down("failed to start"), gave_up, None),
        (Down::Restarting, _) => (is_down("crashed"), "systemd is about to start it again.".into(), Some("")),
        (Down::CrashLoop, _) => {
            let remark = format!("systemd has restarted it {restarts}, so this is a crash loop.");
            (format!("{name} keeps crashing"), remark, Some("Another start would not help."))
        }
        (Down::JobFailed, _) => {
            let kind = if unit.list("TriggeredBy").any(|id| id.ends_with(".timer")) { "The timer job " } else { "" };
            let reason = "It is not run again from a card, as that could do its work twice. \
                          This finding closes when it next passes, or after `systemctl reset-failed`.";
            (format!("{kind}{name} failed{when}"), String::new(), Some(reason))
        }
    };
    let detail = Some(diagnosis.in_words(&remark)).filter(|detail| !detail.is_empty());
    let severity =
        if down == Down::JobFailed || unit.id().ends_with(".timer") { Severity::Medium } else { Severity::High };
    // What other units need, such as a database, is started before them.
    let rank = i32::from(unit.get("RequiredBy").is_empty() && unit.parent_units().next().is_none());
    Ok(Trouble {
        finding: Finding {
            rank,
            ..finding(key, severity, title, detail.unwrap_or("Its journal gives no reason.".into()))
        },
        no_start: no_start.or(diagnosis.blocks_a_start.then_some(BOUND_TO_FAIL)),
    })
}

pub fn plan(host: &Host, service: &str) -> Result<Proposal> {
    let units = Units::of(host)?;
    let found = units.called(service).map(|unit| Ok((unit, state_of(host, &units, unit)?))).transpose()?;
    let (unit, down) = match found {
        Some((unit, State::Down(down))) => (unit, down),
        Some((_, State::Changing)) => return Ok(Proposal::none([format!("{service} is starting or stopping now.")])),
        Some((_, State::Unknown)) => return Ok(Proposal::none([format!("systemd has no unit called {service}.")])),
        Some((_, State::Healthy)) | None => return Ok(Proposal::none([format!("{service} is not in trouble now.")])),
    };
    let key = key_of(service);
    let diagnosis = Diagnosis::of_unit(host, &units, unit, down)?;
    let Trouble { finding, no_start } = describe(host, &key, unit, down, &diagnosis)?;
    let cause = finding.detail.unwrap_or_default();
    if let Some(reason) = no_start {
        return Ok(Proposal::none([&cause, reason]));
    }
    // Starting a target can reboot the host, or stop all that is not part of it.
    if !pattern!(r"\.(service|socket|timer)$").is_match(unit.id()) {
        return Ok(Proposal::none([&cause, "Rules start only services, sockets and timers."]));
    }
    let start = Start::of_unit(host, &units, unit, &diagnosis)?;
    let doubt = format!("If it is meant to be off, reject this, and disable it or add {key} to the host's `ignore`.");
    let cause = words::sentences([cause, if down == Down::Stopped && start.is_ok() { doubt } else { String::new() }]);
    Ok(start::propose(unit.name(), &cause, diagnosis, start))
}
