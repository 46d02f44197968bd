//! The waves, the window and the limit on failures are part of what was approved, and a freeze holds like a pause.

use chrono::{DurationRound, TimeDelta, Timelike};
use loopbot_model::{Job, Timestamp, Work};

use super::{Facts, Oracle, promise};
use crate::simulation::files::WINDOW_MINUTES;
use crate::simulation::hosts::Source;

/// Returns this time if the window is open, and otherwise the time when it next opens.
pub(super) fn next_opening(at: Timestamp) -> Timestamp {
    if at.minute() < WINDOW_MINUTES { at } else { at.duration_round_up(TimeDelta::hours(1)).expect("a time") }
}

impl Oracle {
    pub(super) fn check_freezes(&self, facts: &Facts<'_>, job: &Job, hosts: &[&str]) {
        let name = self.runs[&job.id.run.to_string()].loop_name.as_str();
        for what in hosts.iter().chain(&["all", name]) {
            let is_frozen = self.frozen_until.get(what).is_some_and(|until| facts.files.now() < *until);
            promise!(3, !is_frozen, "job {} started after a freeze of {what} was acknowledged", job.id);
        }
    }

    /// Every loop's waves are one host and then two.
    pub(super) fn check_waves(&mut self, facts: &Facts<'_>, id: &str, source: Source, line: &str) {
        let gate = &self.gates[id];
        let run = &self.runs[&gate.run];
        let others: Vec<Source> = gate.used_by.values().flatten().copied().filter(|other| *other != source).collect();
        let is_running = |other: &&Source| {
            let has_it = |job: &Job| matches!(&job.work, Work::Command(it) if Source::of(&it.text) == Some(**other));
            self.running.values().any(|(job, _)| has_it(job))
        };
        let has_passed = |other: &Source| other.lines(facts.plans).iter().all(|line| self.lines_passed.contains(*line));
        let beside = others.iter().filter(is_running).count();
        let room = usize::from(others.iter().any(has_passed));
        promise!(1, beside <= room, "`{line}` started beside {beside} other hosts of gate {id}");

        let is_first_change = line.starts_with("check") || line.ends_with(".1") && !line.starts_with("verify");
        if others.is_empty() || !is_first_change {
            return;
        }
        let failures = others.iter().filter(|other| self.failed.contains(other)).count();
        let allowed = if source.is_rollback { usize::MAX } else { self.edition_of(facts, &gate.run).max_failures };
        promise!(1, failures <= allowed, "`{line}` started after {failures} of gate {id}'s hosts had failed");
        promise!(2, !run.has_an_unknown, "`{line}` started after an unknown outcome in its rollout");
        self.count("later hosts of a rollout begun");
    }
}
