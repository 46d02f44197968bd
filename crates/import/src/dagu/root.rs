//! The workflow's own keys: its folder, its labels and its limits.

use std::path::{Component, Path, PathBuf};

use super::Translator;
use super::policy::{Repeat, YEAR, seconds};
use super::step::{Action, Step};
use super::value::duration;
use crate::read::{Keys, Unknown};
use crate::write::Map;

const DAY: u64 = 86_400;
/// A manifest's default budget of rounds and, below it, its default `stall_after` in seconds.
const USUAL_ROUNDS: u64 = 50;
const USUAL_SILENCE: u64 = 600;

/// Resolves `path` against `base`, and removes each `.` and `..`.
pub fn absolute(base: &Path, path: &str) -> String {
    let mut whole = PathBuf::new();
    for part in base.join(path).components() {
        if part == Component::ParentDir { _ = whole.pop() } else { whole.push(part) }
    }
    whole.to_string_lossy().into_owned()
}

/// Accepts and leaves out the keys that affect only how runs are sorted, shown or stored.
pub fn pass_over_labels(root: &Keys<'_>) {
    for key in ["group", "tags", "labels", "log_dir", "log_output", "hist_retention_days", "hist_retention_runs"] {
        if let Some(field) = root.get(key) {
            field.differs(format!("`{key}` is left out: loopbot lists runs and keeps their logs in its own way."));
        }
    }
    // Every run has a folder for artifacts.
    if let Some(keys) = root.get("artifacts").and_then(|artifacts| artifacts.keys("`artifacts`", Unknown::Matters)) {
        keys.get("enabled");
        keys.finish();
    }
}

/// The longest that a step is known to take, in seconds.
fn longest(step: &Step) -> f64 {
    let retries = step.task.retry.as_ref();
    let attempts = 1 + retries.map_or(0, |retry| retry.limit);
    let round = (step.task.timeout.unwrap_or(0) * attempts) as f64 + retries.map_or(0.0, |it| it.pause.total(it.limit));
    match &step.task.repeat {
        Some(Repeat { limit: Some(rounds), pause, .. }) => round * *rounds as f64 + pause.total(rounds - 1),
        _ => round,
    }
}

impl Translator<'_> {
    /// Writes the loop's limits. Dagu has no budgets and no brakes, so these are set loosely enough not to interfere.
    pub fn limits(&self, root: &Keys<'_>) -> Map {
        let steps = &self.graph.steps;
        let notes = root.whole.notes;
        if let Some(most) = root.get("max_active_steps")
            && most.number().is_some_and(|most| most >= 1.0 && most < steps.len() as f64)
            && self.graph.has_branches()
        {
            let help = "Remove it if the steps may all run at once. Otherwise, order them with `depends`.";
            most.refuse("a loop cannot limit how many of its steps run at once", help);
        }
        let repeats = || steps.iter().enumerate().filter_map(|(at, step)| Some((at, step.task.repeat.as_ref()?)));
        let passes = |at| 1 + 100 * self.graph.redone_by(at).count() as u64;
        let rounds: u64 = repeats().map(|(at, repeat)| repeat.rounds() * passes(at)).sum();
        let known = steps.iter().chain(self.handlers.steps()).map(longest).sum::<f64>() as u64;
        let timeout = seconds(root, "timeout_sec");
        let wall_clock = duration(timeout.unwrap_or((DAY * (1 + known.min(YEAR) / DAY)).min(YEAR)));
        match root.peek("timeout_sec").filter(|_| timeout.is_some()) {
            Some(field) => field.differs(
                "A run that reaches `timeout_sec` ends as `budget-exhausted`. Waiting at a gate does not count.",
            ),
            None => notes.differs(
                None,
                format!("A run may work for {wall_clock} (`budget.wall_clock`), where Dagu has no limit."),
            ),
        }
        let agents = || steps.iter().filter(|step| matches!(step.action, Action::Harness(_)));
        if agents().next().is_some() {
            let each = if agents().any(|step| step.task.timeout.is_none()) {
                ", and one with no `timeout` has 5m to answer"
            } else {
                ""
            };
            notes.differs(None, format!("A run's agents may use 1,000,000 tokens and 5 USD (`budget`){each}."));
        }
        // A pause between rounds prints nothing, and must not be taken for a stall.
        let pause =
            repeats().map(|(_, it)| it.pause.total(it.rounds() - 1) - it.pause.total(it.rounds().saturating_sub(2)));
        let pause = pause.fold(0.0, f64::max) as u64;
        let budget = Map::short().maybe("rounds", (rounds > USUAL_ROUNDS).then_some(rounds.min(1_000_000_000)));
        let brakes = Map::short().with("repetition", false).with("idle", false);
        Map::new()
            .with("budget", budget.with("wall_clock", wall_clock))
            .maybe("brakes", repeats().next().map(|_| brakes))
            .maybe(
                "stall_after",
                (pause >= USUAL_SILENCE).then(|| duration(pause.saturating_add(USUAL_SILENCE).min(YEAR))),
            )
    }
}
