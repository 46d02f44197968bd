//! Two plans never run on one host at once.

use loopbot_model::{Blocker, ClaimKind, Effect, Event, FindingId, Gate, GateId, HostClaim, SharedState};

use crate::run::machine::RunMachine;

impl RunMachine<'_> {
    fn claim_for(&self, gate: &Gate, kind: ClaimKind) -> Option<HostClaim> {
        let offer = gate.subject.offer.as_ref()?;
        let host = offer.plan.host.clone();
        let address = offer.destination.resolved().map(str::to_owned);
        let is_here = |id: &&FindingId| id.host.as_ref() == Some(&host);
        let finding =
            self.run.focus.iter().find(is_here).or(self.run.focus.first().filter(|_| gate.in_rollout.is_none()));
        let finding = finding.filter(|_| kind == ClaimKind::Rollback).cloned();
        let failed_at = Some(self.run.started_at).filter(|_| kind == ClaimKind::Rollback);
        let after_inspection = self.shared.state.inspections;
        Some(HostClaim {
            gate: gate.id.clone(),
            run: self.run.name(),
            host,
            address,
            kind,
            finding,
            failed_at,
            after_inspection,
        })
    }

    /// A claim keeps its place in the queue when its kind changes.
    fn put(&mut self, claim: HostClaim) {
        match self.shared.hosts.iter_mut().find(|other| other.gate == claim.gate) {
            Some(earlier) => *earlier = claim,
            None => self.shared.hosts.push(claim),
        }
    }

    pub fn offer_on_host(&mut self, gate: &Gate) {
        if let Some(claim) = self.claim_for(gate, ClaimKind::Rollback) {
            self.put(claim);
        }
    }

    /// If the host of this gate's plan is locked, queues the plan and returns who holds the lock.
    pub fn queue_if_locked(&mut self, gate: &Gate) -> Option<Blocker> {
        // A queued rollback keeps its kind, so that the plan ahead of it can still supersede it.
        let kind = if self.run.parent.is_some() { ClaimKind::Rollback } else { ClaimKind::Queued };
        let claim = self.claim_for(gate, kind)?;
        let lock = self.shared.hosts.iter().find(|other| other.is_lock() && other.same_host(&claim))?;
        let blocker = if lock.kind == ClaimKind::Unknown {
            Blocker::Unknown(lock.run.clone())
        } else {
            Blocker::Plan(lock.run.clone())
        };
        self.put(claim);
        Some(blocker)
    }

    pub fn lock(&mut self, gate: &Gate, kind: ClaimKind) {
        if let Some(claim) = self.claim_for(gate, kind) {
            // Wake the queued plans, because their cards say what they wait for.
            self.effects.extend(wake_waiting(self.shared, &claim));
            self.put(claim);
        }
    }

    /// Withdraws the rollbacks on offer for this plan's host. Each was written for the state that its own failed plan
    /// left.
    pub fn supersede_rollbacks(&mut self, gate: &Gate) {
        let Some(mine) = self.claim_for(gate, ClaimKind::Lock) else { return };
        let offers =
            self.shared.hosts.iter().filter(|other| other.kind == ClaimKind::Rollback && other.same_host(&mine));
        let signal = |offer: &HostClaim| Effect::Signal {
            run: offer.run.id,
            event: Event::Superseded { by: mine.run.clone(), gate: Some(offer.gate.clone()) },
        };
        self.effects.extend(offers.map(signal));
    }

    /// Drops a gate's claim on its host, unless the outcome is unknown. Only a person can lift that lock.
    pub fn leave_host(&mut self, gate: &GateId) {
        let effects = release(self.shared, |claim| claim.gate == *gate && claim.kind != ClaimKind::Unknown);
        self.effects.extend(effects);
    }
}

/// Drops the claims that `chosen` picks, and wakes the plans that waited behind them, oldest first.
pub(crate) fn release(shared: &mut SharedState, chosen: impl Fn(&HostClaim) -> bool) -> Vec<Effect> {
    let released: Vec<_> = shared.hosts.extract_if(.., |claim| chosen(claim)).collect();
    released.iter().filter(|claim| claim.is_lock()).flat_map(|lock| wake_waiting(shared, lock)).collect()
}

fn wake_waiting(shared: &SharedState, lock: &HostClaim) -> Vec<Effect> {
    let waiting =
        shared.hosts.iter().filter(|other| !other.is_lock() && other.gate != lock.gate && other.same_host(lock));
    waiting.map(|other| Effect::Signal { run: other.run.id, event: Event::Wake }).collect()
}
