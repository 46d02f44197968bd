//! Findings and plans for services that a script controls.

use loopbot_model::{Finding, Severity};

use super::{BOUND_TO_FAIL, SAME_START, Trouble, key_of, relapse};
use crate::check::{finding, unchecked};
use crate::fix::Proposal;
use crate::host::{Host, Result};
use crate::service::diagnosis::Diagnosis;
use crate::service::scripts::{Script, State};
use crate::service::start::{self, Start};
use crate::settings::is_service_name;
use crate::words;

fn describe(host: &Host, script: Script, has_crashed: bool, evidence: &str, diagnosis: &Diagnosis) -> Result<Trouble> {
    let key = key_of(script.0);
    let name = script.name();
    let (title, remark, no_start) = match relapse(host, &key, None)? {
        Some(relapse) => (format!("{name} is not running, soon after it was started"), relapse, Some(SAME_START)),
        None if has_crashed => (format!("{name} is not running: it has crashed"), String::new(), None),
        None => (format!("{name} is not running"), "That does not say whether it crashed or was stopped.".into(), None),
    };
    let detail = diagnosis.in_words(&words::sentences([evidence, &remark]));
    let no_start = no_start.or(diagnosis.blocks_a_start.then_some(BOUND_TO_FAIL));
    Ok(Trouble { finding: finding(key, Severity::High, title, detail), no_start })
}

pub fn inspect(host: &Host, script: Script) -> Result<Option<Finding>> {
    Ok(match script.state(host)? {
        State::Up => None,
        State::Unknown(why) => Some(unchecked(key_of(script.0), &format!("service {}", script.name()), &why)),
        State::Down { has_crashed, evidence } => {
            let diagnosis = Diagnosis::of_config(host, script.0, None)?;
            Some(describe(host, script, has_crashed, &evidence, &diagnosis)?.finding)
        }
    })
}

pub fn plan(host: &Host, script: Script) -> Result<Proposal> {
    // A finding may be older than the current config, and a script is run only if the config still names it.
    if !is_service_name(script.0) && !host.settings.services.iter().any(|service| service == script.0) {
        return Ok(Proposal::none([format!("{} is not in this host's `services`.", words::name(script.0))]));
    }
    let (has_crashed, evidence) = match script.state(host)? {
        State::Up => return Ok(Proposal::none([format!("{} is running now.", script.name())])),
        State::Unknown(why) => return Ok(Proposal::none([format!("It is not started blindly, because {why}.")])),
        State::Down { has_crashed, evidence } => (has_crashed, evidence),
    };
    let diagnosis = Diagnosis::of_config(host, script.0, None)?;
    let Trouble { finding, no_start } = describe(host, script, has_crashed, &evidence, &diagnosis)?;
    let cause = finding.detail.unwrap_or_default();
    Ok(match no_start {
        Some(reason) => Proposal::none([&cause, reason]),
        None => start::propose(script.name(), &cause, diagnosis, Start::of_script(host, script)?),
    })
}
