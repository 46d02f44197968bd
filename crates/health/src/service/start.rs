//! The plan that starts a service, or the reason why none is offered.

use loopbot_model::Risk;

use super::diagnosis::Diagnosis;
use super::scripts::Script;
use super::state;
use super::units::{Unit, Units};
use crate::fix::{Condition, Fix, Proposal};
use crate::host::{Host, Result};
use crate::rights::{self, Allowed, User};
use crate::words::{self, shell_word, shell_words};

/// How to start a service, and how to tell whether it is down or up.
pub struct Start {
    commands: Vec<String>,
    is_down: Vec<Condition>,
    is_up: String,
}

impl Start {
    pub fn of_unit(host: &Host, units: &Units, unit: &Unit, diagnosis: &Diagnosis) -> Result<Allowed<Self>> {
        let name = unit.name();
        let word = shell_word(unit.name());
        let reset = diagnosis.may_be_at_start_limit.then(|| systemctl(host, "reset-failed", name)).transpose();
        let start = allowed!(systemctl(host, "start", name));
        // Without the right to reset it, a start may still work once the limit's interval has passed.
        let commands = reset?.into_iter().flatten().chain([start]).collect();
        let mut is_down =
            vec![Condition::new(format!("{name} is still down"), format!("! systemctl is-active --quiet {word}"))];
        if state::is_enabled(unit) {
            is_down.push(Condition::new("nobody has disabled it", format!("systemctl is-enabled --quiet {word}")));
        }
        // An umbrella unit is active whatever its members do.
        let members = units
            .members_of(unit)
            .filter(|member| member.get("Type") != "oneshot" && member.number("InactiveExitTimestampMonotonic") > 0);
        let each = [name]
            .into_iter()
            .chain(members.map(Unit::name))
            .map(|name| shell_words(["systemctl", "is-active", "--quiet", name]));
        Ok(Ok(Self { commands, is_down, is_up: each.collect::<Vec<_>>().join(" && ") }))
    }

    pub fn of_script(host: &Host, script: Script) -> Result<Allowed<Self>> {
        let status = script.status_command(host)?;
        let is_down = vec![Condition::new(format!("{} is still down", script.name()), format!("! {status}"))];
        Ok(Ok(Self { commands: vec![allowed!(script.start_command(host))], is_down, is_up: status }))
    }
}

pub fn systemctl(host: &Host, verb: &str, unit: &str) -> Result<Allowed<String>> {
    rights::command(host, &User::Root, &["systemctl", verb, unit])
}

/// `cause` is the finding's detail as it stands now.
pub fn propose(name: &str, cause: &str, diagnosis: Diagnosis, start: Allowed<Start>) -> Proposal {
    let Start { commands, is_down, is_up } = match start {
        Ok(start) => start,
        Err(obstacle) => return Proposal::none([cause, "It cannot be started from here:", &obstacle]),
    };
    Proposal::one(Fix {
        rule: "service-start".into(),
        title: format!("Start {}", words::name(name)),
        why: cause.to_owned(),
        risk: Risk::Medium,
        loses: Vec::new(),
        only_if: is_down.into_iter().chain(diagnosis.only_if).collect(),
        commands,
        // A daemon that dies at once must not pass.
        passes_if: Condition::new(format!("{name} is still running 2 seconds later"), format!("sleep 2 && {is_up}")),
    })
}
