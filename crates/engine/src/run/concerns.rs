//! What a run's trouble is about, so that an escalation names the host and the symptom.

use loopbot_model::{
    Attempt, AttemptState, Cause, Concern, Evidence, Gate, GateState, OpenFinding, Progress, Reason, Severity,
};

use crate::run::machine::RunMachine;

impl RunMachine<'_> {
    /// The finding that a gate was for, or else its step and its plan's host.
    pub fn concern_of(&self, gate: &Gate) -> Concern {
        let host = gate.plan().map(|plan| &plan.host);
        let Some(Evidence { id, finding, .. }) = &gate.evidence else {
            return Concern::step(&gate.step, host, gate.title());
        };
        let concern = self.open_finding(id).map_or_else(|| Concern::finding(id, &finding.title), Concern::open_finding);
        Concern { host: host.cloned().or(concern.host), ..concern }
    }

    /// Escalates high findings that have no plan. A card may wait for hours, and they must not wait until the run ends.
    pub fn escalate_what_is_stuck(&mut self) {
        let is_stuck = |open: &&OpenFinding| {
            open.finding.severity == Severity::High && self.obstacle(open) == Some(Reason::NothingLeftToTry)
        };
        let stuck: Vec<_> = self.open_findings().into_iter().filter(is_stuck).collect();
        if self.run.is_triggered() && self.run.parent.is_none() && !stuck.is_empty() {
            let concerns: Vec<_> = stuck.iter().copied().map(Concern::open_finding).collect();
            self.escalate(Cause::Ended(Reason::NothingLeftToTry), self.still_open_in_words(&stuck), "", concerns);
        }
    }

    /// Works out what an ending is about, if the ending does not name that itself.
    pub fn concerns(&self, reason: Reason) -> Vec<Concern> {
        let findings = |chosen: &dyn Fn(&OpenFinding) -> bool| {
            let open = self.open_findings().into_iter().filter(|open| chosen(open));
            open.map(Concern::open_finding).collect()
        };
        match reason {
            Reason::NothingLeftToTry => findings(&|open| self.obstacle(open) == Some(Reason::NothingLeftToTry)),
            Reason::Rounds | Reason::Repetition | Reason::Idle => findings(&|open| !self.is_snoozed(open)),
            Reason::GateExpired => self
                .run
                .gates
                .iter()
                .filter(|gate| gate.state == GateState::Expired && gate.subject.rollout.is_none())
                .map(|gate| self.concern_of(gate))
                .collect(),
            _ => Vec::new(),
        }
    }

    /// The hosts on which a step is still running.
    pub fn busy_hosts(&self) -> Vec<Concern> {
        let is_busy = |attempt: &&Attempt| attempt.host.is_some() && matches!(attempt.state, AttemptState::Running(_));
        let busy = self.run.steps.iter().flat_map(|(step, progress)| {
            let attempts = if let Progress::Working(attempts) = progress { Some(attempts) } else { None };
            attempts.into_iter().flatten().filter(is_busy).map(move |attempt| (step, attempt.host.as_ref()))
        });
        busy.map(|(step, host)| Concern::host(host, &format!("step {step} was still running"))).collect()
    }
}
