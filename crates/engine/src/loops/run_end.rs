//! What one run's end means for its loop: recoveries, its intake, and its stop rules.

use loopbot_model::{ErrorRate, Handled, Pauser, Reason, Run, RunState, StopRules, text};

use super::LoopMachine;

/// Older keys are forgotten, so that a loop's state stays small.
const MOST_HANDLED_KEYS: usize = 50_000;

impl LoopMachine<'_> {
    pub(crate) fn run_ended(&mut self, run: &Run, reason: Reason) {
        let Some(manifest) = self.manifest.filter(|_| run.parent.is_none() && reason.state() != RunState::Cancelled)
        else {
            return;
        };
        self.review_escalations(run, reason, manifest);
        // A host that could not be checked must not have the same items worked on again.
        let has_done_its_items = reason.state().is_success() || reason == Reason::CouldNotCheck;
        if let Some(Handled { watermark, keys }) = run.taken.clone().filter(|_| has_done_its_items) {
            self.shared.state.intake_run = run.number;
            let handled = &mut *self.shared.state.intake;
            handled.watermark = watermark.or(handled.watermark.take());
            handled.keys.extend(keys);
            handled.keys.drain(..handled.keys.len().saturating_sub(MOST_HANDLED_KEYS));
        }
        let tally = &mut self.shared.state.tally;
        tally.failures_in_a_row = if reason.is_escalated() { tally.failures_in_a_row + 1 } else { 0 };
        if run.is_triggered() && run.extensions.is_empty() {
            self.count_toward(manifest.stop, reason.is_escalated(), reason.state().is_success() && is_quiet(run));
        }
    }

    fn count_toward(&mut self, rules: StopRules, is_error: bool, is_quiet: bool) {
        let tally = &mut self.shared.state.tally;
        // Runs are counted only while a rule is set. Otherwise a rule that is added later would be met at once.
        tally.runs = rules.runs.map_or(0, |_| tally.runs + 1);
        tally.quiet_in_a_row = rules.quiet_runs.filter(|_| is_quiet).map_or(0, |_| tally.quiet_in_a_row + 1);
        tally.errors.push_front(is_error);
        tally.errors.truncate(rules.error_rate.map_or(0, |rate| rate.over as usize));

        let runs = |count: u32| text::count(count as usize, "run");
        let errors = tally.errors.iter().filter(|error| **error).count();
        let is_reached = |ErrorRate { percent, over }: &ErrorRate| {
            tally.errors.len() == *over as usize && errors * 100 >= (percent * over) as usize
        };
        let why = [
            rules
                .error_rate
                .filter(is_reached)
                .map(|rate| format!("{errors} of its last {} ended in trouble", runs(rate.over))),
            rules.runs.filter(|most| tally.runs >= *most).map(|most| format!("it has made its {}", runs(most))),
            rules
                .quiet_runs
                .filter(|most| tally.quiet_in_a_row >= *most)
                .map(|most| format!("{} in a row had nothing to do or say", runs(most))),
        ];
        if let Some(why) = why.into_iter().flatten().next() {
            self.pause(Pauser::Rule, Some(why));
        }
    }
}

fn is_quiet(run: &Run) -> bool {
    let took_items = run.taken.is_some() && run.reason() != Some(Reason::NothingToDo);
    !(took_items || run.has_posted) && run.gates.is_empty() && run.open_findings().all(|open| open.snoozed)
}
