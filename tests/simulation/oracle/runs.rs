//! Promise 5: every run ends, within its budget, in a named state with a reason.

use loopbot_model::{Job, Work};

use super::{Facts, Oracle, promise};

/// As docs/reference/runs.md lists them.
const ENDINGS: [(&str, &str); 7] = [
    ("verified-complete", "goal_met plan_verified"),
    ("completed", "steps_passed findings_open"),
    ("no-work-found", "nothing_to_do"),
    (
        "blocked-needs-human",
        "rejected suggest_only already_asked snoozed outcome_unknown gate_expired stale_plan nothing_left_to_try could_not_check repetition idle",
    ),
    ("budget-exhausted", "rounds tokens spend wall_clock"),
    ("failed-unrecoverable", "step_failed apply_failed"),
    ("cancelled", "stopped finding_cleared superseded"),
];

impl Oracle {
    pub(super) fn extend(&mut self, facts: &Facts<'_>) {
        let rows = facts.before.runs.iter().zip(&facts.stored.runs);
        for (row, _) in rows.filter(|(old, new)| old.state == "budget-exhausted" && old.revision != new.revision) {
            let run = self.runs.get_mut(&row.id).expect("a known run");
            // A crash may have kept its first step from starting, and then it has done no work.
            let budget = run.edition.map(|edition| facts.files.editions[edition].wall_clock).unwrap_or_default();
            (run.extensions, run.may_go_on) = (run.extensions + 1, true);
            run.worked.0 = run.worked.0.min(budget * run.extensions);
            self.gates.values_mut().filter(|gate| gate.run == row.id).for_each(|gate| gate.is_stopped = false);
            self.count("extensions");
        }
    }

    pub(super) fn check_budgets(&mut self, facts: &Facts<'_>, job: &Job) {
        let id = job.id.run.to_string();
        let edition = self.edition_of(facts, &id);
        let run = self.runs.get_mut(&id).expect("a known run");
        run.rounds += u32::from(job.step.as_str() == "round");
        promise!(5, run.rounds <= edition.rounds * (run.extensions + 1), "run {id} starts round {}", run.rounds);
        let is_work =
            matches!(job.work, Work::Step(_) | Work::Agent(_) | Work::Command(_)) && job.step.as_str() != "tidy";
        let has_time = run.worked.0 < edition.wall_clock * (run.extensions + 1);
        promise!(5, has_time || !is_work, "run {id} starts {} after {:?} of work", job.step, run.worked.0);
    }

    pub fn check_runs(&mut self, facts: &Facts<'_>, is_up: bool) {
        promise!(3, facts.stored.runs.len() == self.runs.len(), "a run has vanished");
        let busy: Vec<_> = self.running.keys().map(|job| job.run.to_string()).collect();
        for row in &facts.stored.runs {
            let id = &row.id;
            let run = self.runs.get_mut(&row.id).expect("a known run");
            let was = std::mem::replace(&mut run.ending, row.reason.clone());
            let is_extended = std::mem::take(&mut run.may_go_on);
            promise!(5, was.is_none() || was == row.reason || is_extended, "run {id} had ended, and is {}", row.state);
            let Some(reason) = &row.reason else {
                promise!(5, ["running", "waiting"].contains(&row.state.as_str()), "run {id} has ended with no reason");
                promise!(5, !is_up || busy.contains(id) || row.will_wake == 1, "nothing will ever move run {id} on");
                continue;
            };
            promise!(5, !busy.contains(id), "run {id} has ended, and has a job running");
            promise!(2, !run.has_an_unknown || reason == "outcome_unknown", "run {id} hides an unknown outcome");
            if was.is_none() {
                let fits =
                    |(state, reasons): &(&str, &str)| *state == row.state && reasons.split(' ').any(|r| r == reason);
                promise!(5, ENDINGS.iter().any(fits), "run {id} has ended as {}, {reason}", row.state);
                let is_asking = facts.stored.gates.values().any(|gate| gate.run == *id && gate.is_open == 1);
                promise!(5, !is_asking, "run {id} has ended, and has a gate open");
                self.count(&format!("runs ended: {reason}"));
            }
        }
    }
}
