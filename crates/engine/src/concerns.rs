//! What a run's trouble is about, so that an escalation names the host and the symptom.

use loopbot_model::{Attempt, AttemptState, Concern, Gate, GateState, OpenFinding, Progress, Reason};

use crate::machine::Machine;

/// The finding that a gate was for, or else its step and its plan's host.
pub(crate) fn concern_of(gate: &Gate) -> Concern {
    match &gate.evidence {
        Some(evidence) => Concern::finding(&evidence.id, &evidence.finding.title),
        None => Concern::step(&gate.step, gate.plan().map(|plan| &plan.host), gate.title()),
    }
}

impl Machine<'_> {
    /// Of an ending that did not say so itself.
    pub fn concerns(&self, reason: Reason) -> Vec<Concern> {
        let findings = |chosen: &dyn Fn(&OpenFinding) -> bool| {
            let open = self.open_findings().into_iter().filter(|open| chosen(open));
            open.flat_map(|open| Concern::members(&open.id(), &open.finding)).collect()
        };
        match reason {
            Reason::NothingLeftToTry => findings(&|open| self.obstacle(open) == Some(Reason::NothingLeftToTry)),
            Reason::Rounds | Reason::Repetition | Reason::Idle => findings(&|open| !self.is_snoozed(open)),
            Reason::GateExpired => {
                self.run.gates.iter().filter(|gate| gate.state == GateState::Expired).map(concern_of).collect()
            }
            _ => Vec::new(),
        }
    }

    /// The hosts on which a step is still running.
    pub fn busy_hosts(&self) -> Vec<Concern> {
        let is_busy = |attempt: &&Attempt| attempt.host.is_some() && matches!(attempt.state, AttemptState::Running(_));
        let busy = self.run.steps.iter().flat_map(|(step, progress)| {
            let attempts = if let Progress::Working(attempts) = progress { &attempts[..] } else { &[] };
            attempts.iter().filter(is_busy).map(move |attempt| (step, attempt.host.as_ref()))
        });
        busy.map(|(step, host)| Concern::host(host, &format!("step {step} was still running"))).collect()
    }
}
