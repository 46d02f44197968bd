//! Whether a person may do what they ask for. Every press and every command is authorised here, by the current config.

use loopbot_model::{
    Account, Actor, Config, Escalation, Gate, Hop, Loop, PersonName, Refusal, Run, Step, Target, Verb, VotingRight,
};

use super::verbs::{BrokenConfig, Who, rule};
use crate::gates::vote::eligible;

/// The person in `[people]` who has this account.
pub fn identify(account: &Account, config: &Config) -> Result<Actor, Refusal> {
    config.identify(account).ok_or_else(|| {
        match config.groups.members.keys().find(|group| config.groups.has(group, account)) {
            Some(group) => Refusal::OnlyInGroup { account: account.clone(), group: group.clone() },
            None => Refusal::Stranger(account.clone()),
        }
    })
}

/// Applies the verb's row of the table in `verbs`. `approvers` are the people, roles and user groups that the gate or
/// the loop names.
pub fn authorize(verb: Verb, person: &PersonName, approvers: &[String], config: &Config) -> Result<(), Refusal> {
    // A user group or a rota that has nobody now still counts as named, or an outage or a gap would hand out rights.
    let names_nobody = || {
        let known = config.people_and_roles();
        !config.changes_by_itself(approvers) && approvers.iter().all(|name| !known.contains(name.as_str()))
    };
    match rule(verb).who {
        Who::Reader => {}
        _ if config.is_read_only(person) => return Err(Refusal::ReadOnly),
        Who::Anyone => {}
        Who::ApproverIfAny if names_nobody() => {}
        Who::Approver | Who::ApproverIfAny => require_approver(person, approvers, config)?,
        Who::Admin if config.admins().contains(person) => {}
        Who::Admin => return Err(Refusal::NotAnAdmin(config.admins().into_iter().collect())),
    }
    if config.is_stale && rule(verb).broken_config == BrokenConfig::Nowhere {
        return Err(Refusal::ConfigBroken);
    }
    Ok(())
}

/// As [`authorize`], for a whole loop. With no manifest, the config's default approvers count.
pub fn authorize_for_loop(
    verb: Verb,
    person: &PersonName,
    manifest: Option<&Loop>,
    config: &Config,
) -> Result<(), Refusal> {
    let approvers = manifest.map(|manifest| config.loop_approver_names(manifest));
    authorize(verb, person, approvers.as_ref().unwrap_or(&config.defaults.approvers), config)
}

fn require_approver(person: &PersonName, names: &[String], config: &Config) -> Result<(), Refusal> {
    let approvers = config.people_in(names);
    if approvers.contains(person) {
        return Ok(());
    }
    let others = approvers.into_iter().collect();
    Err(match config.groups_in(names).into_iter().find(|group| !config.groups.members.contains_key(group)) {
        Some(group) => Refusal::GroupUnknown { group, others },
        None => Refusal::NotAnApprover(others),
    })
}

/// Whoever a chain wakes must be able to stop it.
fn calls(chain: &[Hop], person: &PersonName, config: &Config) -> bool {
    chain.iter().any(|hop| match &hop.to {
        Target::Person(name) => name == person,
        Target::Role(role) => config.people_in(std::slice::from_ref(role)).contains(person),
        _ => false,
    })
}

/// Whether a person may say that they are on a loop's findings.
pub fn may_take_findings(manifest: Option<&Loop>, person: &PersonName, config: &Config) -> Result<(), Refusal> {
    let chain = manifest.and_then(|manifest| manifest.escalate_to.as_ref()).or(config.defaults.escalate_to.as_ref());
    match chain.is_some_and(|chain| calls(chain, person, config)) {
        true => authorize(Verb::Ack, person, &[], config),
        false => authorize_for_loop(Verb::Ack, person, manifest, config),
    }
}

/// An acknowledgement that unlocks a host lets plans run there, so it needs the same rights as an approval.
pub fn may_acknowledge(
    escalation: &Escalation,
    manifest: Option<&Loop>,
    person: &PersonName,
    config: &Config,
) -> Result<(), Refusal> {
    let is_woken = calls(&super::chain(escalation, config), person, config)
        || escalation.reached.iter().any(|hop| hop.people().contains(person));
    match manifest {
        _ if escalation.trouble.locked.is_empty() && is_woken => authorize(Verb::Ack, person, &[], config),
        _ if escalation.trouble.locked.is_empty() => authorize_for_loop(Verb::Ack, person, manifest, config),
        Some(_) => authorize_for_loop(Verb::Approve, person, manifest, config),
        None => Err(Refusal::NotAnApprover(Vec::new())),
    }
}

/// What a person can do at an open gate. It is `None` for someone who is not one of its approvers.
pub fn voting_right(
    run: &Run,
    manifest: &Loop,
    gate: &Gate,
    person: &PersonName,
    config: &Config,
) -> Option<VotingRight> {
    let settings = manifest.step(&gate.step).and_then(Step::as_gate)?;
    authorize(Verb::Reject, person, config.approvers(manifest, settings), config).ok()?;
    Some(if !eligible(run, manifest, settings, config).contains(person) {
        VotingRight::OwnRun
    } else if gate.approvals().any(|approval| approval.by.name == *person) {
        VotingRight::HasApproved
    } else {
        VotingRight::Decides
    })
}
