//! What holds back something that has been approved, and when the approval grows too old to use.

use loopbot_model::{Blocker, Freeze, Gate, GateState, Loop, Timestamp, time};

use crate::run::machine::RunMachine;

/// Returns when an approval becomes too old to use, or when a plan that has begun becomes too old to go on with.
pub fn lapses_at(gate: &Gate, manifest: &Loop) -> Option<Timestamp> {
    let GateState::Approved { at } = gate.state else { return None };
    // A rollout may wait for its window to open, but never for the next one.
    let is_first = gate.in_rollout.as_ref().is_none_or(|place| place.wave == Some(0));
    let opens = || gate.subject.window.as_ref().filter(|_| is_first).and_then(|window| window.opens(at)).unwrap_or(at);
    let since = gate.executions().last().and_then(|last| last.ended.as_ref()).map_or_else(opens, |ended| ended.at);
    Some(time::after(since, manifest.step(&gate.step)?.as_gate()?.start_within))
}

/// Returns when a gate that is held up must be looked at again.
pub(crate) fn held_until(gate: &Gate, manifest: &Loop) -> Option<Timestamp> {
    let blocker = gate.blocked_by.as_ref()?;
    // Asking again during a freeze would only bring another approval that cannot be used.
    let outlasts_a_freeze = matches!(blocker, Blocker::Freeze(_)) && gate.application.is_none();
    lapses_at(gate, manifest).filter(|_| !outlasts_a_freeze).into_iter().chain(blocker.ends_at()).min()
}

impl RunMachine<'_> {
    /// Returns the pause, freeze or window that keeps this gate's next command from starting. A plan that has begun may
    /// finish after its window has closed.
    pub fn hold_on(&self, gate: &Gate) -> Option<Blocker> {
        let now = self.context.now;
        let window = gate.subject.window.as_ref().filter(|window| gate.application.is_none() && !window.is_open(now));
        let pause = self.shared.state.pause.as_ref().map(|_| Blocker::Pause);
        pause
            .or_else(|| self.freeze_on(gate).cloned().map(Blocker::Freeze))
            .or_else(|| window.map(|window| Blocker::Window(window.opens(now))))
    }

    /// The steps behind a gate with no plan may touch any of the run's hosts.
    pub fn freeze_on(&self, gate: &Gate) -> Option<&Freeze> {
        self.shared.freezes.in_force(self.context.now).next()?;
        let hosts: Vec<_> = gate.host().map_or_else(|| self.run.hosts.iter().collect(), |host| vec![host]);
        self.shared.freezes.covering(&self.run.loop_name, &hosts, self.context.config, self.context.now)
    }

    pub fn block(&mut self, gate: &Gate, blocker: Option<Blocker>) {
        if matches!(blocker, Some(Blocker::Freeze(_) | Blocker::Window(_))) {
            self.shared.freezes.held.insert(self.run.id);
        }
        if self.run.gate(&gate.id).is_some_and(|stored| stored.blocked_by != blocker) {
            self.change_gate(&gate.id, |gate| gate.blocked_by = blocker);
        }
    }

    /// Whether an unused approval has grown too old, rested on a promotion that has ended, or was given for a window
    /// that the config has changed since.
    pub fn has_lapsed(&self, gate: &Gate) -> bool {
        let is_old = lapses_at(gate, self.manifest).is_some_and(|at| at <= self.context.now);
        let is_outlasting_a_freeze = || self.shared.state.pause.is_none() && self.freeze_on(gate).is_some();
        let window = gate.subject.window.as_ref();
        (is_old && !is_outlasting_a_freeze())
            || (gate.is_unasked() && self.grant().is_none())
            || window.is_some_and(|window| self.context.config.windows.get(&window.name) != Some(window))
    }
}
