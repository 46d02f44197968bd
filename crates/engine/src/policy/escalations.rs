//! Where an escalation goes and when, and what people can do about it.

use loopbot_model::{
    Cause, Chain, Concern, Config, Escalation, EscalationStatus, Hop, LoopName, Question, Reason, Refusal, Severity,
    Target, Timestamp, Trouble, Verb, time,
};

/// The hops that an escalation climbs. With no `escalate_to` anywhere, it goes to the loop's own channel.
pub fn chain(escalation: &Escalation, config: &Config) -> Chain {
    // The trouble may be that one of the manifest's channels has left the config.
    let exists = |hop: &Hop| !matches!(&hop.to, Target::Channel(name) if !config.channels.contains_key(name));
    let channels = [&escalation.own_channel, &config.defaults.channel];
    let home = channels.into_iter().flatten().cloned().map(Hop::at_once).find(exists);
    let own = escalation.own_chain.clone().filter(|own| own.iter().all(exists));
    let mut chain = own.or(config.defaults.escalate_to.clone()).unwrap_or_else(|| home.iter().cloned().collect());
    match &escalation.trouble.cause {
        // Nobody would hear that a channel refuses the bot if it were said only there.
        Cause::ChannelRefuses { channel, .. } if chain.first() == Some(&Hop::at_once(channel.clone())) => {
            let home = home.clone().filter(|home| !chain.contains(home));
            chain.splice(..0, home);
        }
        // The loops have caught up, so nobody needs to be woken.
        Cause::Missed if escalation.loop_name.is_none() => chain.truncate(1),
        Cause::PagerFails | Cause::NamedPagerFails { .. } => chain.retain(|hop| !hop.to.is_a_call()),
        _ if escalation.is_minor => chain.retain(|hop| matches!(hop.to, Target::Channel(_))),
        _ => {}
    }
    // Without this, a gap in the last rota could leave an escalation that nobody has heard of.
    if let Some(Hop { to: Target::Role(role), after }) = chain.last().cloned()
        && !chain.iter().any(|hop| matches!(hop.to, Target::Channel(_)))
        && escalation
            .reached
            .get(chain.len() - 1)
            .map_or_else(|| config.people_in(&[role]).is_empty(), |hop| hop.people().is_empty())
    {
        chain.extend(home.clone().map(|home| Hop { after, ..home }));
    }
    if chain.is_empty() { home.into_iter().collect() } else { chain }
}

/// Whether trouble must wake nobody. That is so if it is only that medium or low findings are still there, or that a card
/// which a question led to has expired. A rota that cannot be read goes by its last good copy.
pub fn is_minor(trouble: &Trouble, of: Option<&LoopName>) -> bool {
    use Reason::{GateExpired, Idle, NothingLeftToTry, Repetition, Rounds, StalePlan};
    let is_below_high = |concern: &Concern| concern.severity.is_some_and(|severity| severity < Severity::High);
    match trouble.cause {
        Cause::RotaUnreadable => true,
        Cause::Ended(GateExpired | Idle | NothingLeftToTry | Repetition | Rounds | StalePlan) => {
            of.is_some_and(Question::is_loop) || (!trouble.about.is_empty() && trouble.about.iter().all(is_below_high))
        }
        _ => false,
    }
}

/// Returns when the escalation's next hop is due, its probation ends, or its trouble has been back for long enough to
/// alert people again.
pub fn escalation_timer(escalation: &Escalation, config: &Config) -> Option<Timestamp> {
    if escalation.over.is_some() {
        return None;
    }
    let next_hop =
        || Some(time::after(escalation.raised_at, chain(escalation, config).get(escalation.reached.len())?.after));
    let next_stage = match (escalation.quiet_since, escalation.status()) {
        (Some(since), _) => Some(time::after(since, Escalation::PROBATION)),
        (None, EscalationStatus::Firing) => next_hop(),
        (None, _) => None,
    };
    escalation.comeback.map(|comeback| comeback.rings_at).into_iter().chain(next_stage).min()
}

/// Whether an escalation has a button for this verb. `Run` stands for the Run again button.
pub fn offers(escalation: &Escalation, verb: Verb) -> bool {
    let cause = &escalation.trouble.cause;
    let applies = match verb {
        Verb::Ack => escalation.status() == EscalationStatus::Firing,
        _ if escalation.loop_name.as_ref().is_some_and(Question::is_loop) => false,
        Verb::Extend => cause.is_budget(),
        // The button works once, so that two people, or two taps, start only one run.
        Verb::Run => {
            matches!(cause, Cause::Ended(_) | Cause::Missed)
                && escalation.loop_name.is_some()
                && !escalation.was_run_again
        }
        Verb::Pause => matches!(cause, Cause::Ended(_) | Cause::PlanFailed | Cause::Stalled),
        _ => false,
    };
    applies && escalation.takes_action()
}

/// Refuses the press of a button that the escalation no longer has.
pub fn may_press(escalation: &Escalation, verb: Verb) -> Result<(), Refusal> {
    match verb {
        _ if offers(escalation, verb) => Ok(()),
        _ if !escalation.takes_action() => Err(Refusal::AlreadySettled(escalation.how_it_ended())),
        Verb::Run => Err(Refusal::AlreadySettled("For another run, type `run` and the loop's name.".into())),
        _ => Err(Refusal::UnknownButton),
    }
}

/// Whether an escalation's messages should be edited. Acknowledged trouble may recur in every run for weeks, so after
/// the tenth count they show only every 25th.
pub fn is_worth_an_edit(escalation: &Escalation, now: Timestamp) -> bool {
    let only_counts = escalation.last_at == now
        && escalation.status() == EscalationStatus::Acknowledged
        && !escalation.is_relapse
        && escalation.acknowledged.as_ref().is_some_and(|acknowledged| acknowledged.at < now);
    !only_counts || escalation.count <= 10 || escalation.count.is_multiple_of(25)
}
