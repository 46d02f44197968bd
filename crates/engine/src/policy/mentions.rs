//! Whom a message notifies by name: the people on call if there is a rota, and otherwise the approvers.

use std::collections::BTreeSet;

use loopbot_model::{
    Config, Escalation, EscalationStatus, Gate, GroupId, Hop, Loop, PersonName, Run, Severity, Step, Target,
};

use crate::gates::vote::eligible;

#[derive(Debug, Default, Clone, PartialEq, Eq)]
pub struct Mentions {
    pub people: BTreeSet<PersonName>,
    /// Each user group with its members. They are mentioned one by one only where there are no user groups.
    pub groups: Vec<(GroupId, BTreeSet<PersonName>)>,
}

/// For a gate's card and its reminders. Only a card for a high finding, and one that runs unless vetoed, mention anyone.
pub fn mentions_on_a_card(run: &Run, manifest: &Loop, gate: &Gate, config: &Config) -> Mentions {
    let is_high = |part: &Gate| part.evidence.as_ref().is_some_and(|each| each.finding.severity == Severity::High);
    let is_urgent = gate.is_open() && (gate.awaits_a_veto() || run.parts_of(gate).any(is_high));
    let Some(settings) = manifest.step(&gate.step).and_then(Step::as_gate).filter(|_| is_urgent) else {
        return Mentions::default();
    };
    let chain = manifest.escalate_to.as_ref().or(config.defaults.escalate_to.as_ref());
    let may_decide = eligible(run, manifest, settings, config);
    choose(
        chain.map_or(&[], Vec::as_slice),
        config.approvers(manifest, settings),
        |name| may_decide.contains(name),
        config,
    )
}

pub fn mentions_on_an_escalation(escalation: &Escalation, manifest: Option<&Loop>, config: &Config) -> Mentions {
    if escalation.is_minor || escalation.status() != EscalationStatus::Firing {
        return Mentions::default();
    }
    let approvers = manifest.map_or_else(|| config.defaults.approvers.clone(), |own| config.loop_approver_names(own));
    choose(&super::chain(escalation, config), &approvers, |_| true, config)
}

/// Only the first rota with someone on call counts, so that a later one is not woken before its hop is due.
fn choose(chain: &[Hop], approvers: &[String], can_act: impl Fn(&PersonName) -> bool, config: &Config) -> Mentions {
    let people = |names: &[String]| config.people_in(names).into_iter().filter(&can_act).collect::<BTreeSet<_>>();
    let in_the_chain = chain.iter().filter_map(|hop| if let Target::Role(role) = &hop.to { Some(role) } else { None });
    let rotas = in_the_chain.chain(approvers).filter(|role| config.calendars.contains_key(*role));
    if let Some(on_call) = rotas.map(|role| people(std::slice::from_ref(role))).find(|all| !all.is_empty()) {
        return Mentions { people: on_call, groups: Vec::new() };
    }
    let members = |group: GroupId| (group.clone(), people(&[group.to_string()]));
    let groups: Vec<_> = config.groups_in(approvers).into_iter().map(members).collect();
    let mut people = people(approvers);
    people.retain(|name| groups.iter().all(|(_, members)| !members.contains(name)));
    Mentions { people, groups }
}
