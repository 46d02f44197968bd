//! The promises, checked against a record of the oracle's own.
//!
//! It is told what was written, shown, said, answered and started, and which rows exist. It calls none of the bot's rules.

mod jobs;
mod rollouts;
mod runs;
mod votes;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use loopbot_model::message::{Block, Message, Span};
use loopbot_model::{HostName, Job, JobId, Plan, Timestamp, Verdict};

use super::Tally;
use super::files::{Edition, Files};
use super::hosts::Source;
use super::people::gate_of;
use super::stored::{DecisionRow, Stored};

macro_rules! promise {
    ($number:literal, $holds:expr, $($otherwise:tt)+) => {
        assert!($holds, "promise {} is broken: {}", $number, format!($($otherwise)+))
    };
}
use promise;

pub struct Facts<'a> {
    pub files: &'a Files,
    pub plans: &'a [Plan],
    /// The rows before this step, and after it.
    pub before: &'a Stored,
    pub stored: &'a Stored,
}

/// What became of an input, as far as its sender can tell.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Outcome {
    Taken,
    Refused,
    /// Acknowledged, as a second delivery.
    SeenBefore,
    /// The process died first.
    Unanswered,
}

#[derive(Default)]
pub struct Oracle {
    pub tally: Tally,
    runs: BTreeMap<String, Run>,
    gates: BTreeMap<String, Gate>,
    decisions: BTreeSet<DecisionRow>,
    /// The inputs that have been answered, and those that have at least left a trace.
    answered: BTreeSet<usize>,
    traced: BTreeSet<usize>,
    paused: BTreeSet<String>,
    /// Each key is `all`, a loop or a host.
    frozen_until: BTreeMap<&'static str, Timestamp>,
    /// Who may have promoted `health`, and which edition of it.
    promotions: BTreeSet<(String, usize)>,
    /// With the time that each started.
    running: BTreeMap<JobId, (Job, Timestamp)>,
    started: BTreeSet<JobId>,
    lines_started: BTreeSet<String>,
    lines_passed: BTreeSet<String>,
    /// The plans in which a command or a check has failed.
    failed: BTreeSet<Source>,
    /// Hosts where a command's outcome is unknown, with its run.
    locked: BTreeMap<HostName, String>,
}

#[derive(Default, Clone)]
struct Run {
    loop_name: String,
    starter: Option<&'static str>,
    /// Known from its first step.
    edition: Option<usize>,
    extensions: u32,
    rounds: u32,
    /// At least this long, up to that time.
    worked: (Duration, Timestamp),
    has_an_unknown: bool,
    ending: Option<String>,
    may_go_on: bool,
}

struct Gate {
    run: String,
    opened_at: Timestamp,
    card: Option<Card>,
    approvals: BTreeSet<&'static str>,
    /// Who has pressed Approve, whether or not it counted.
    pressed: BTreeSet<&'static str>,
    decided: Option<(Verdict, Timestamp)>,
    is_unasked: bool,
    is_stopped: bool,
    /// The plan that has used it on each host. The key and the plan are `None` if a step has used it.
    used_by: BTreeMap<Option<HostName>, Option<Source>>,
}

impl Gate {
    /// The plans that its card shows. The card of a rollback shows only rollbacks.
    fn sources(&self) -> BTreeSet<Source> {
        let all: BTreeSet<_> =
            self.card.iter().flat_map(|card| &card.lines).filter_map(|line| Source::of(line)).collect();
        let is_a_rollback = all.iter().all(|source| source.is_rollback);
        all.into_iter().filter(|source| source.is_rollback == is_a_rollback).collect()
    }
}

/// As it was first posted.
struct Card {
    text: String,
    /// The lines of plans that it shows as code.
    lines: Vec<String>,
}

impl Oracle {
    pub fn count(&mut self, what: &str) {
        *self.tally.entry(what.into()).or_default() += 1;
    }

    fn edition_of(&self, facts: &Facts<'_>, run: &str) -> Edition {
        facts.files.editions[self.runs[run].edition.expect("each loop starts with a shell step")]
    }

    /// Notes the runs and gates that this step has made, and gives a line on each.
    pub fn see_what_is_new(&mut self, facts: &Facts<'_>, speaker: Option<&'static str>) -> Vec<String> {
        let mut news = Vec::new();
        for row in &facts.stored.runs {
            if self.runs.contains_key(&row.id) {
                continue;
            }
            let parent = row.parent.as_ref().map(|parent| &self.runs[parent]);
            let (starter, edition) = parent.map_or((speaker, None), |parent| (parent.starter, parent.edition));
            news.push(format!("    run {} of {} begins", &row.id[..8], row.loop_name));
            self.count(&format!("runs begun: {}", if row.parent.is_some() { "a rollback" } else { &row.loop_name }));
            self.runs
                .insert(row.id.clone(), Run { loop_name: row.loop_name.clone(), starter, edition, ..Run::default() });
        }
        for (id, row) in facts.stored.gates.iter().filter(|(id, _)| !facts.before.gates.contains_key(*id)) {
            let gate = Gate {
                run: row.run.clone(),
                opened_at: facts.files.now(),
                card: None,
                approvals: BTreeSet::new(),
                pressed: BTreeSet::new(),
                decided: None,
                is_unasked: false,
                is_stopped: false,
                used_by: BTreeMap::new(),
            };
            news.push(format!("    gate {id} opens in run {}", &row.run[..8]));
            self.count("gates opened");
            self.gates.insert(id.clone(), gate);
        }
        news
    }

    pub fn see_message(&mut self, message: &Message) {
        let Some(id) = message.buttons.iter().find_map(|button| gate_of(&button.action)) else { return };
        let code = |block: &Block| match block {
            Block::Code(text) => vec![text.clone()],
            Block::Line(spans) => {
                spans.iter().filter(|span| matches!(span, Span::Code(_))).map(|span| span.text().into()).collect()
            }
            _ => Vec::new(),
        };
        let lines: Vec<_> = message.blocks.iter().flat_map(code).filter(|line| Source::of(line).is_some()).collect();
        promise!(3, self.gates.contains_key(id), "gate {id} has a card, and is not stored");
        let gate = self.gates.get_mut(id).expect("a known gate");
        let first = gate.card.get_or_insert_with(|| Card { text: message.to_string(), lines: lines.clone() });
        promise!(1, first.lines == lines, "gate {id} showed {:?}, and now shows {lines:?}", first.lines);
    }
}
