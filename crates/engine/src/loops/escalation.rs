//! An escalation's whole life:
//!
//! | From | On | To |
//! |---|---|---|
//! | | trouble | firing, and sent to each hop of its chain as that comes due |
//! | firing or acknowledged | the same trouble | the same, with a higher count |
//! | any | the same cause, about another host or finding | no change, and another one fires for what is new |
//! | firing | Acknowledge | acknowledged if the trouble lasts, and else handled |
//! | firing or acknowledged | the trouble ends | recovered, which is announced |
//! | a relapse | the trouble ends | quiet, and recovered only after its probation |
//! | quiet | the trouble returns | as it was, with a higher count; if it stays, moot, and a new one fires |

use std::collections::BTreeSet;
use std::time::Duration;

use loopbot_model::{
    Acknowledgement, Actor, Audit, Cause, ClaimKind, Closure, Comeback, Concern, Effect, Escalation, EscalationId,
    EscalationStatus, Happening, Hop, Over, Page, Reached, Reason, Refusal, RunName, Sha256, Target, TimelineEntry,
    Timestamp, Trouble, short_id, time,
};

use super::LoopMachine;
use crate::steps::locks;
use crate::{Context, policy};

/// A relapse that has come back alerts people again once it has happened this often in a row, or has lasted for one of
/// the times below.
const TIMES_THAT_STAY: u32 = 3;
const PATIENCE_WITH_RUNS: Duration = Duration::from_secs(2 * 3600);
const PATIENCE_WITH_A_STATE: Duration = Duration::from_secs(10 * 60);

/// Whether this escalation already covers new trouble of the same cause, which then only raises its count.
fn stands_for(Escalation { trouble: old, quiet_since, .. }: &Escalation, new: &Trouble) -> bool {
    // A finding is the same trouble whichever run meets it.
    let is_about_findings = !new.about.is_empty() && new.about.iter().all(|concern| concern.finding.is_some());
    match new.cause {
        _ if old.params != new.params && !is_about_findings => false,
        // If other commands have run, such as a rollback's, the host is in another state and the trouble is new.
        Cause::PlanFailed | Cause::Ended(Reason::ApplyFailed) => old.already_ran == new.already_ran,
        // Each run that is stalled at the same time has its own escalation, because each recovers by itself.
        Cause::Stalled => old.run.is_none() || old.run == new.run || quiet_since.is_some(),
        // Trouble that locks a host is never merged, because each lock needs an acknowledgement of its own.
        _ => old.locked.is_empty() && new.locked.is_empty(),
    }
}

/// Ends an escalation. A relapse that recovers only goes quiet, until its probation is over.
pub(super) fn end(escalation: &mut Escalation, how: Closure, at: Timestamp) {
    if how == Closure::Recovered && escalation.is_relapse {
        escalation.quiet_since.get_or_insert(at);
        escalation.comeback = None;
    } else {
        escalation.over = Some(Over { how, at });
    }
}

/// Removes duplicate concerns, and keeps the first of each.
fn distinct(concerns: Vec<Concern>) -> Vec<Concern> {
    let mut keys = BTreeSet::new();
    concerns.iter().filter(|concern| keys.insert(concern.key())).cloned().collect()
}

impl LoopMachine<'_> {
    /// Reports trouble. Concerns that an escalation already covers only raise its count, and all new ones open one new
    /// escalation.
    pub fn raise(&mut self, mut trouble: Trouble) {
        let is_alike =
            |old: &&Escalation| old.over.is_none() && old.trouble.cause == trouble.cause && stands_for(old, &trouble);
        let alike: Vec<_> = self.shared.escalations.iter().rev().filter(is_alike).cloned().collect();
        let mut new = distinct(std::mem::take(&mut trouble.about));
        for old in &alike {
            // The jobs of one run report their stalls one by one, though those began together.
            let is_together = trouble.cause == Cause::Stalled && old.trouble.run == trouble.run;
            let keys: BTreeSet<_> = old.trouble.about.iter().map(Concern::key).collect();
            let known: Vec<_> = new.extract_if(.., |concern| is_together || keys.contains(&concern.key())).collect();
            if !known.is_empty() || (new.is_empty() && keys.is_empty()) {
                self.repeat(old, Trouble { about: known, ..trouble.clone() });
                if new.is_empty() {
                    return;
                }
            }
        }
        self.open(Trouble { about: new, ..trouble }, 0);
    }

    fn repeat(&mut self, old: &Escalation, trouble: Trouble) {
        let now = self.context.now;
        let is_forgotten = !old.trouble.lasts && time::between(old.last_at, now) > Escalation::PROBATION;
        let id = old.id.clone();
        let patience = if trouble.run.is_some() { PATIENCE_WITH_RUNS } else { PATIENCE_WITH_A_STATE };
        let first = old.quiet_since.map(|_| Comeback { rings_at: time::after(now, patience), times: 0 });
        let comeback = first.or(old.comeback).map(|comeback| Comeback { times: comeback.times + 1, ..comeback });
        // `page_after` has already passed over trouble that comes and goes, so a page does not wait again.
        let is_a_new_page = trouble.cause == Cause::Unanswered && old.quiet_since.is_some();
        if is_forgotten || is_a_new_page || comeback.is_some_and(|comeback| comeback.times >= TIMES_THAT_STAY) {
            return self.replace_escalation(&id, trouble);
        }
        self.change(&id, |old| {
            // A run reports this when its first card opens and again at its end, which counts as one occurrence.
            let is_same_time =
                trouble.cause == Cause::Ended(Reason::NothingLeftToTry) && old.trouble.run == trouble.run;
            old.count -= u32::from(is_same_time);
            let about = distinct(trouble.about.iter().chain(&old.trouble.about).cloned().collect());
            old.trouble = Trouble { about, lasts: trouble.lasts || old.trouble.lasts, ..trouble };
            old.comeback = comeback;
            (old.count, old.last_at, old.quiet_since, old.was_run_again) = (old.count + 1, now, None, false);
        });
    }

    /// Raises this trouble, or only updates the detail if its cause already has an escalation.
    pub fn ensure(&mut self, trouble: Trouble) {
        let at = self.context.now;
        match self.live(&trouble.cause).filter(|old| old.quiet_since.is_none()).map(|old| old.id.clone()) {
            Some(id) => self.change(&id, |old| {
                (old.trouble.detail, old.trouble.lasts) = (trouble.detail, trouble.lasts);
                old.over =
                    old.acknowledged.as_ref().filter(|_| !trouble.lasts).map(|_| Over { how: Closure::Handled, at });
            }),
            None => self.raise(trouble),
        }
    }

    pub fn recover(&mut self, cause: &Cause) {
        self.close(Closure::Recovered, |trouble| trouble.cause == *cause);
    }

    /// Ends the escalations that `chosen` picks, except for any that keeps a host locked.
    pub fn close(&mut self, how: Closure, chosen: impl Fn(&Trouble) -> bool) {
        let at = self.context.now;
        let live = self.shared.escalations.iter().filter(|each| each.over.is_none());
        let ended = live.filter(|each| each.trouble.locked.is_empty() && chosen(&each.trouble));
        for id in ended.map(|each| each.id.clone()).collect::<Vec<_>>() {
            self.change(&id, |each| end(each, how, at));
        }
    }

    /// Handles an escalation's timer.
    pub fn wake(&mut self, id: &EscalationId) {
        let now = self.context.now;
        let has_stayed = |each: &&Escalation| {
            each.id == *id && each.over.is_none() && each.comeback.is_some_and(|comeback| comeback.rings_at <= now)
        };
        if let Some(trouble) = self.shared.escalations.iter().find(has_stayed).map(|each| each.trouble.clone()) {
            return self.replace_escalation(id, trouble);
        }
        self.change(id, |each| {
            if let Some(at) = each.quiet_since.filter(|since| time::after(*since, Escalation::PROBATION) <= now) {
                each.over.get_or_insert(Over { how: Closure::Recovered, at });
            }
        });
    }

    /// Records that a person has taken an escalation on. That stops its chain, and unlocks any host that its unknown
    /// outcome kept locked.
    pub fn acknowledge(&mut self, escalation: &Escalation, by: &Actor) -> Result<(), Refusal> {
        match (&escalation.acknowledged, escalation.status()) {
            (Some(Acknowledgement { by, .. }), _) => {
                return Err(Refusal::AlreadySettled(format!("Acknowledged by {} {}.", by.name, by.via.place())));
            }
            (None, EscalationStatus::Resolved) => return Err(Refusal::AlreadySettled(escalation.how_it_ended())),
            (None, _) => policy::may_acknowledge(escalation, self.manifest, &by.name, self.context.config)?,
        }
        let Trouble { run, locked, lasts, .. } = &escalation.trouble;
        let run = run.as_ref().filter(|_| !locked.is_empty());
        let at = self.context.now;
        self.effects
            .extend(locks::release(self.shared, |claim| claim.kind == ClaimKind::Unknown && Some(&claim.run) == run));
        self.change(&escalation.id, |each| {
            each.acknowledged = Some(Acknowledgement { by: by.clone(), at });
            each.over = (!lasts).then_some(Over { how: Closure::Handled, at });
        });
        if escalation.trouble.cause == Cause::Unanswered {
            self.note_taken(&escalation.trouble.about, by);
        }
        self.record_escalation(escalation, Happening::Acknowledged { by: by.name.clone() });
        let escalation = escalation.id.clone();
        let unlocked = locked.clone();
        self.effects.push(Effect::Audit(Audit::Acknowledged { escalation, by: by.clone(), unlocked }));
        Ok(())
    }

    /// Whoever acts on an escalation has seen it, so this acknowledges it too, unless it locks a host. Only the
    /// Acknowledge button unlocks a host.
    pub fn act_on(&mut self, escalation: &Escalation, by: &Actor) {
        if escalation.trouble.locked.is_empty() {
            // A refusal is ignored: the person may have the right to act but not to acknowledge, or someone may have
            // acknowledged already.
            _ = self.acknowledge(escalation, by);
        }
    }

    /// Moves a stall's escalation from the run to the loop. The stalled step has ended badly, and the next run may hang
    /// on it too.
    pub(crate) fn stall_outlasts(&mut self, run: &RunName, detail: &str) {
        let is_own = |each: &&Escalation| {
            each.over.is_none() && each.trouble.cause == Cause::Stalled && each.trouble.run.as_ref() == Some(run)
        };
        if let Some(id) = self.shared.escalations.iter().find(is_own).map(|each| each.id.clone()) {
            self.change(&id, |each| (each.trouble.run, each.trouble.detail) = (None, detail.to_owned()));
        }
    }

    /// Closes the escalations of a run that has been extended, so that people hear again if it uses up the new budget
    /// too.
    pub(crate) fn extended(&mut self, by: &Actor, chosen: impl Fn(&Trouble) -> bool) {
        let at = self.context.now;
        let own = self.shared.escalations.iter().filter(|each| chosen(&each.trouble));
        for id in own.map(|each| each.id.clone()).collect::<Vec<_>>() {
            self.change(&id, |each| {
                each.acknowledged.get_or_insert(Acknowledgement { by: by.clone(), at });
                each.over = Some(Over { how: Closure::Extended, at });
            });
        }
    }

    pub fn ran_again(&mut self, escalation: &Escalation, by: &Actor) {
        self.change(&escalation.id, |each| each.was_run_again = true);
        self.act_on(escalation, by);
    }

    /// Records a call to a webhook of the escalation's chain. `told` is `None` if the call failed.
    pub fn paged(&mut self, id: &EscalationId, hop: usize, told: Option<EscalationStatus>) {
        let now = self.context.now;
        self.change(id, |each| {
            if let Some(Reached::Webhook(page)) = each.reached.get_mut(hop) {
                let failures = if told.is_some() { 0 } else { page.failures + 1 };
                let wait = Duration::from_secs(if told.is_some() { 0 } else { 1 << failures.min(8) });
                *page = Page {
                    told: told.or(page.told),
                    failures,
                    not_before: time::after(now, wait),
                    pager: page.pager.take(),
                };
            }
        });
    }

    fn live(&self, cause: &Cause) -> Option<&Escalation> {
        self.shared.escalations.iter().rfind(|each| each.over.is_none() && each.trouble.cause == *cause)
    }

    /// Closes an escalation and opens a new one. Pagers hear that the old one is over, so if it was still firing, the
    /// new one goes at once to every hop that the old one had reached.
    fn replace_escalation(&mut self, old: &EscalationId, trouble: Trouble) {
        let at = self.context.now;
        let mut hops = 0;
        self.change(old, |old| {
            hops = if old.status() == EscalationStatus::Firing { old.reached.len() } else { 0 };
            old.over = Some(Over { how: Closure::Obsolete, at });
        });
        self.open(trouble, hops);
    }

    /// Opens an escalation, and sends it to the first `hops` of its chain at once.
    fn open(&mut self, trouble: Trouble, hops: usize) {
        let now = self.context.now;
        let known = &self.shared.escalations;
        let id = short_id(&Sha256::of_parts([
            self.context.entropy.bytes().as_slice(),
            b"escalation",
            &known.len().to_be_bytes(),
        ]));
        let has_come_and_gone = |each: &Escalation| {
            let just_ended = each.over.filter(|over| time::between(over.at, now) < Escalation::PROBATION);
            just_ended.is_some_and(|over| over.how == Closure::Recovered || each.comeback.is_some())
        };
        // An edit is never a relapse. Whoever has just broken a file wants to hear of each mistake, and of each repair.
        let is_an_edit =
            matches!(trouble.cause, Cause::ManifestBroken | Cause::ConfigBroken | Cause::Vanished | Cause::Unscheduled);
        let keys: BTreeSet<_> = trouble.about.iter().map(Concern::key).collect();
        let is_the_same = |Trouble { cause, about, .. }: &Trouble| {
            *cause == trouble.cause && (keys.is_empty() || about.iter().any(|each| keys.contains(&each.key())))
        };
        let is_relapse = !is_an_edit && known.iter().any(|each| is_the_same(&each.trouble) && has_come_and_gone(each));
        let mut escalation = Escalation {
            is_relapse,
            is_minor: policy::is_minor(&trouble, self.name),
            own_chain: self.manifest.and_then(|manifest| manifest.escalate_to.clone()),
            own_channel: self.manifest.and_then(|manifest| manifest.channel.clone()),
            ..Escalation::new(id.into(), self.name.cloned(), trouble, now)
        };
        self.notify_due_hops(&mut escalation, hops);
        self.record_escalation(&escalation, Happening::Escalated);
        self.shared.escalations.push(escalation.clone());
        self.effects.push(Effect::Escalate(Box::new(escalation)));
    }

    fn record_escalation(&mut self, Escalation { trouble, .. }: &Escalation, what: Happening) {
        let entry = TimelineEntry::new(self.context.now, self.name, &trouble.in_words(), what);
        let about: BTreeSet<_> = trouble.about.iter().map(|each| (each.host.clone(), each.finding.clone())).collect();
        let each = about.into_iter().map(|(host, finding)| TimelineEntry { host, finding, ..entry.clone() });
        self.effects.push(Effect::Record(each.chain(trouble.about.is_empty().then(|| entry.clone())).collect()));
    }

    /// Changes an escalation, and has its messages updated.
    pub(super) fn change(&mut self, id: &EscalationId, change: impl FnOnce(&mut Escalation)) {
        let Some(at) = self.shared.escalations.iter().position(|each| each.id == *id) else { return };
        let mut changed = self.shared.escalations[at].clone();
        change(&mut changed);
        self.notify_due_hops(&mut changed, 0);
        if changed != self.shared.escalations[at] {
            self.shared.escalations[at] = changed.clone();
            self.effects.push(Effect::Escalate(Box::new(changed)));
        }
    }

    fn notify_due_hops(&self, escalation: &mut Escalation, at_least: usize) {
        let Context { now, config, .. } = self.context;
        let call = |pager| Reached::Webhook(Page { pager, told: None, failures: 0, not_before: now });
        for Hop { to, after } in policy::chain(escalation, config).into_iter().skip(escalation.reached.len()) {
            let follows_a_gap =
                matches!(escalation.reached.last(), Some(Reached::Role(_, people)) if people.is_empty());
            let is_due = escalation.reached.len() < at_least || time::after(escalation.raised_at, after) <= now;
            if escalation.status() != EscalationStatus::Firing || !(is_due || follows_a_gap) {
                break;
            }
            escalation.reached.push(match to {
                Target::Channel(channel) => Reached::Channel(channel),
                Target::Person(person) => Reached::Person(person),
                Target::Role(role) => {
                    let people = config.people_in(std::slice::from_ref(&role)).into_iter().collect();
                    Reached::Role(role, people)
                }
                Target::Pager(name) => call(Some(name)),
                Target::Webhook(_) => call(None),
            });
        }
    }
}
