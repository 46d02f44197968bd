//! What one run's end means for its loop: recoveries, its intake, and its stop rules.

use loopbot_model::{
    Cause, Closure, ErrorRate, Escalation, Handled, Pauser, Reason, Run, RunState, StopRules, Trouble, text,
};

use super::Watch;

/// Older keys are forgotten, so that a loop's state stays small.
const MOST_HANDLED_KEYS: usize = 50_000;

impl Watch<'_> {
    pub(crate) fn run_ended(&mut self, run: &Run, reason: Reason) {
        let Some(manifest) = self.manifest.filter(|_| run.parent.is_none() && reason.state() != RunState::Cancelled)
        else {
            return;
        };
        // A run with other params, such as a higher limit, proves nothing about the usual ones.
        if manifest.unusual_params(&run.params).is_empty() {
            // Each of a webhook's events is work of its own, so another's success does not make up for it.
            let are_separate = run.body.is_some() && manifest.intake.is_none() && !manifest.has_findings();
            let is_unseen = |each: &&Escalation| {
                are_separate && each.acknowledged.is_none() && !each.was_run_again && each.over.is_none()
            };
            let unseen: Vec<_> =
                self.shared.escalations.iter().filter(is_unseen).map(|each| each.trouble.clone()).collect();
            self.close(Closure::Recovered, |trouble| !unseen.contains(trouble) && disproves(run, reason, trouble));
        }
        if let Some(Handled { watermark, keys }) = run.taken.clone().filter(|_| reason.state().is_success()) {
            self.shared.state.intake_run = run.number;
            let handled = &mut self.shared.state.intake;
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
        // Only under a rule, or one that is added later would be met at once.
        tally.runs = rules.runs.map_or(0, |_| tally.runs + 1);
        tally.quiet_in_a_row = rules.quiet_runs.filter(|_| is_quiet).map_or(0, |_| tally.quiet_in_a_row + 1);
        tally.errors.push_front(is_error);
        tally.errors.truncate(rules.error_rate.map_or(0, |rate| rate.over as usize));

        let (runs, errors) =
            (|count: u32| text::count(count as usize, "run"), tally.errors.iter().filter(|error| **error).count());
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
    !(took_items || run.has_spoken) && run.gates.is_empty() && run.open_findings().all(|open| open.snoozed)
}

/// Whether this ending shows that an earlier trouble is over.
fn disproves(run: &Run, reason: Reason, trouble: &Trouble) -> bool {
    // One that waited at a card meanwhile did its steps before the trouble began.
    if trouble.run.as_ref().is_some_and(|other| other.number > run.number) {
        return false;
    }
    let results = || trouble.about.iter().map(|step| run.results.get(step.as_str()).filter(|result| !result.skipped));
    match trouble.cause {
        // Only a person can know.
        Cause::Ended(Reason::OutcomeUnknown) => false,
        Cause::Ended(same) if same == reason => false,
        // That job is still running.
        Cause::Stalled if trouble.run.is_some() => false,
        // A run can succeed though a step has not passed, as when a host does not answer.
        Cause::Ended(Reason::StepFailed) | Cause::Stalled if results().all(|result| result.is_some()) => {
            results().flatten().all(|result| result.ok)
        }
        Cause::Ended(Reason::GateExpired) if run.gates.iter().any(|gate| !gate.decisions.is_empty()) => true,
        Cause::Ended(Reason::NothingLeftToTry | Reason::GateExpired) if !trouble.about.is_empty() => {
            run.inspected_at.is_some()
                && !run.open_findings().any(|open| trouble.about.contains(open.id.tag().as_str()))
        }
        Cause::Ended(Reason::ApplyFailed) | Cause::PlanFailed if reason == Reason::FindingsOpen => false,
        // A run that had no work has not tried what failed.
        Cause::Ended(_) | Cause::Stalled if reason == Reason::NothingToDo && run.taken.is_some() => false,
        Cause::Ended(_) | Cause::PlanFailed | Cause::Stalled => reason.state().is_success(),
        _ => false,
    }
}
