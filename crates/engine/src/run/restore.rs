//! After a restore from a backup. The run may have gone on since the copy was made, and nothing here can know how far.

use loopbot_model::{Ending, Gate, GateState, Progress, Reason, Step, StepKind, Timestamp};

use crate::run::machine::RunMachine;
use crate::steps::rollout::is_pending;

impl RunMachine<'_> {
    /// A run that only waited for people asks them again. Any other run ends, so that nothing is done twice.
    pub fn restored(&mut self, backup_at: Timestamp) {
        let manifest = self.manifest;
        let before = self.run.clone();
        let is_held =
            |gate: &Gate| gate.application.is_none() && before.parts_of(gate).any(|part| part.blocked_by.is_some());
        let waiting: Vec<_> = self.run.cards().filter(|gate| gate.is_open() || is_held(gate)).cloned().collect();
        let is_under_way = |step: &Step| match (self.run.steps.get(&step.id), &step.action) {
            (Some(Progress::Working(_)), StepKind::Task(task)) => !task.idempotent,
            (Some(Progress::Restoring(_)), _) => true,
            (None | Some(Progress::Applying), StepKind::Apply(apply)) => {
                let is_approved = |gate: &Gate| matches!(gate.state, GateState::Approved { .. });
                self.run
                    .gate_of(&apply.gate)
                    .is_some_and(|gate| is_approved(gate) && !is_held(gate) && gate.result().is_none())
            }
            _ => false,
        };
        let goes_on = !waiting.is_empty() && !self.run.due && !manifest.all_steps().into_iter().any(is_under_way);

        self.run.clock.running_since = None;
        let rest_of = |gate| before.parts_of(gate).filter(|part| is_pending(part)).cloned().collect::<Vec<_>>();
        for gate in &waiting {
            rest_of(gate)
                .iter()
                .chain([gate])
                .for_each(|each| self.withdraw_host(each, GateState::InDoubt { backup_at }));
        }
        if !goes_on {
            let when = backup_at.with_timezone(&self.context.config.timezone).format("%Y-%m-%d %H:%M %Z");
            let detail = format!(
                "The store was restored from a backup of {when}, when this run was at work. It may have gone on after that, and run more than is shown here."
            );
            self.run
                .interrupt
                .get_or_insert_with(|| "the store was restored, and more may have run since the backup".into());
            self.close(Ending::new(Reason::OutcomeUnknown, detail));
        }
        // Temporal's answer about a job could concern another job that was started after the backup with the same
        // serial.
        self.run.dispatched.clear();
        self.recover();
        for gate in &waiting {
            let settings = manifest.step(&gate.step).and_then(Step::as_gate);
            let Some(settings) = settings.filter(|_| self.run.ending.is_none()) else { continue };
            for step in manifest.siblings(&gate.step) {
                if matches!(&step.action, StepKind::Apply(apply) if apply.gate == gate.step) {
                    self.run.steps.remove(&step.id);
                }
            }
            self.reopen(gate, &rest_of(gate), settings);
        }
    }
}
