//! An alert goes on firing for a while after its fix, so the run waits for its sender before it judges that fix.
//!
//! | A plan for an alert has passed, and | Its gate says |
//! |---|---|
//! | the alert is open | `AlertAwaited`. The run keeps its claim, so no other run offers a second fix. |
//! | the alert resolves | `AlertResolved` |
//! | `resolve_within` passes | `AlertStillFiring`, and the run is escalated |
//! | the alert is closed in another way, or the run is stopped | nothing |

use std::collections::BTreeSet;

use loopbot_model::{After, Ending, FindingId, Gate, OpenFinding, Reason, Webhook, time};

use crate::run::machine::RunMachine;

fn alert_of(gate: &Gate) -> Option<&FindingId> {
    gate.evidence.as_ref().map(|evidence| &evidence.id).filter(|id| id.source == Webhook::SOURCE)
}

impl RunMachine<'_> {
    /// Begins the wait, if this gate's plan was for an alert. The plan has just passed.
    pub fn await_alert(&mut self, gate: &Gate) {
        if self.manifest.takes_alerts() && alert_of(gate).is_some() {
            let due = time::after(self.context.now, self.manifest.resolve_within());
            self.change_gate(&gate.id, |gate| gate.after = Some(After::AlertAwaited(due)));
            // No finding has changed yet, but the round was not idle.
            self.note_change(&gate.step);
            self.review_awaited_alerts();
        }
    }

    pub fn awaits_an_alert(&self) -> bool {
        self.run.gates.iter().any(|gate| gate.alert_due().is_some())
    }

    pub fn awaited_alerts(&self) -> BTreeSet<FindingId> {
        self.run.gates.iter().filter(|gate| gate.alert_due().is_some()).filter_map(alert_of).cloned().collect()
    }

    pub fn review_awaited_alerts(&mut self) {
        let awaited = self
            .run
            .gates
            .iter()
            .filter_map(|gate| Some((gate.id.clone(), gate.alert_due()?, alert_of(gate)?.clone())));
        let mut has_changed = false;
        for (gate, due, alert) in awaited.collect::<Vec<_>>() {
            let is_dropped =
                || self.shared.resolved.iter().any(|gone| gone.is(&alert) && gone.history.dropped.is_some());
            let after = match self.open_finding(&alert) {
                Some(_) if self.context.now < due => continue,
                Some(_) => Some(After::AlertStillFiring),
                None => (!is_dropped()).then_some(After::AlertResolved),
            };
            if after == Some(After::AlertStillFiring) {
                let card = self.run.gate(&gate).map(|part| part.card_id().clone());
                self.shared
                    .state
                    .fixes
                    .retain(|fix| Some(&fix.gate) != card.as_ref() || Some(&fix.host) != alert.host.as_ref());
                self.with_loop(|machine| machine.judge_applied_plans(&[alert.clone()].into()));
            }
            self.release_alert(&alert);
            self.change_gate(&gate, |gate| gate.after = after);
            has_changed = true;
        }
        if has_changed {
            self.update_run_findings();
        }
    }

    /// Ends every wait, because the run is ending for another reason.
    pub fn stop_awaiting_alerts(&mut self) {
        self.awaited_alerts().iter().for_each(|alert| self.release_alert(alert));
        let gates = self.run.gates.iter().filter(|gate| gate.alert_due().is_some()).map(|gate| gate.id.clone());
        gates.collect::<Vec<_>>().iter().for_each(|gate| self.change_gate(gate, |gate| gate.after = None));
    }

    fn release_alert(&mut self, alert: &FindingId) {
        let is_its_own = |open: &OpenFinding| open.claimed_by == Some(self.run.id) && open.is(alert);
        self.shared.findings.iter_mut_where(is_its_own).for_each(|open| open.claimed_by = None);
    }

    pub fn has_outlasted_its_fix(&self, open: &OpenFinding) -> bool {
        let mut late = self.run.gates.iter().filter(|gate| gate.after == Some(After::AlertStillFiring));
        late.any(|gate| alert_of(gate).is_some_and(|alert| open.is(alert)))
    }

    /// The ending for a run that has reached its last step, if an alert has outlasted its fix.
    pub fn alerts_still_firing(&self) -> Option<Ending> {
        let firing = self.open_findings_where(|open| self.manifest.takes_alerts() && self.has_outlasted_its_fix(open));
        (!firing.is_empty()).then(|| Ending::new(Reason::NothingLeftToTry, self.still_open_in_words(&firing)))
    }
}
