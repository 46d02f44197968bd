//! A gate that nobody answers gets reminders before it expires.

use std::time::Duration;

use loopbot_model::{Effect, Gate, Loop, Step, Timestamp, time};

use crate::run::machine::RunMachine;

const MOST_REMINDERS: u32 = 3;
const LONGEST_USUAL_WAIT: Duration = Duration::from_secs(4 * 3600);

pub(crate) fn next_reminder(gate: &Gate, manifest: &Loop) -> Option<Timestamp> {
    let settings = manifest.step(&gate.step)?.as_gate()?;
    let wait = settings.remind.unwrap_or((settings.expires / 2).min(LONGEST_USUAL_WAIT));
    let at = time::after(gate.opened_at, wait.saturating_mul(gate.reminders + 1));
    (gate.is_open() && gate.reminders < MOST_REMINDERS && at < gate.expires_at).then_some(at)
}

impl RunMachine<'_> {
    /// Sends a reminder if one is due. Several that came due while the bot was down are sent as one.
    pub fn remind(&mut self, step: &Step) {
        let now = self.context.now;
        let manifest = self.manifest;
        let is_due = |gate: &Gate| next_reminder(gate, manifest).is_some_and(|at| at <= now);
        let Some(id) = self.run.gate_of(&step.id).filter(|gate| is_due(gate)).map(|gate| gate.id.clone()) else {
            return;
        };
        self.change_gate(&id, |gate| {
            while is_due(gate) {
                gate.reminders += 1;
            }
        });
        self.effects.push(Effect::Remind(id));
    }
}
