//! Rounds, and what ends them.

use std::collections::BTreeSet;

use loopbot_model::{
    Ending, Gate, Hold, OpenFinding, Progress, Reason, RepeatStep, Round, Sha256, Step, StepId, StepResult, Tried,
    all_steps, redacted_line, text, time,
};

use crate::run::machine::{RunMachine, strongest_hold};
use crate::run::scope::names_next;

impl RunMachine<'_> {
    pub fn enter_repeat(&mut self, step: &Step, repeat: &RepeatStep) {
        // After Extend, a repeat goes on counting.
        let goes_on = !self.run.extensions.is_empty() && self.manifest.repeat_around(&step.id).is_none();
        let round = Round {
            number: self.run.last_round.get(&step.id).copied().filter(|_| goes_on).unwrap_or(0),
            ..Round::default()
        };
        self.set(&step.id, Progress::Repeating(round.clone()));
        let read = repeat.until.references();
        let body = all_steps(&repeat.steps);
        // Findings that no inspection of this run has confirmed prove nothing.
        let too_early = body.iter().any(|inner| {
            read.touch(&format!("steps.{}", inner.id))
                || (inner.inspects() && self.run.inspected_at.is_none() && read.touch("findings"))
        });
        if too_early {
            return self.next_round(step, repeat, round);
        }
        match self.goal_holds(step, repeat) {
            Err(why) => self.fail(step, why, ""),
            Ok(true) => {
                self.skip(step, Progress::Skipped);
                self.conclude(
                    &step.id,
                    Progress::GoalMet(round.number),
                    StepResult { ok: true, ..StepResult::default() },
                );
            }
            Ok(false) => match self.out_of_findings(repeat) {
                Some(ending) => self.end_repeat(step, ending),
                None => self.next_round(step, repeat, round),
            },
        }
    }

    /// Ends the round once its steps have settled. The repeat then ends for the first of these reasons that applies:
    /// the goal holds, no finding is left to work on, a budget is spent, or a brake trips.
    pub fn end_round(&mut self, step: &Step, repeat: &RepeatStep) -> bool {
        let body: Option<Vec<_>> = repeat.steps.iter().map(|inner| self.run.steps.get(&inner.id)).collect();
        let body = body.filter(|body| self.run.ending.is_none() && body.iter().all(|inner| inner.is_settled()));
        let (Some(body), Some(Progress::Repeating(round))) = (body, self.run.steps.get(&step.id)) else { return false };
        // Other findings need not wait for an alert that has had its fix, but the verdict on the goal does.
        if self.awaits_an_alert() && self.open_findings().into_iter().all(|open| self.obstacle(open).is_some()) {
            return false;
        }
        let hold = strongest_hold(body).filter(|hold| *hold < Hold::Skipped);
        let mut round = round.clone();

        let inside: BTreeSet<&StepId> = all_steps(&repeat.steps).into_iter().map(|inner| &inner.id).collect();
        self.withdraw("Its round ended without applying it.", |id| inside.contains(id));
        // A finding that has no plan is set aside, and the next round takes another, so the repeat is not stuck.
        let has_moved_on = self.claims_without_a_plan(&step.id);
        let had_finding = self.release_claims(|claim| claim.repeat.as_ref() == Some(&step.id));
        if hold.is_none() && !has_moved_on {
            self.count_toward_brakes(&mut round, &inside);
        }
        // A step that was held back says nothing about the goal, whatever the expression makes of it.
        let read = repeat.until.references();
        let is_held = |id: &&StepId| matches!(self.run.steps.get(*id), Some(Progress::Held(_)));
        let unproven = inside.iter().copied().filter(is_held).any(|id| read.touch(&format!("steps.{id}")));
        match if unproven { Ok(false) } else { self.goal_holds(step, repeat) } {
            Err(why) => self.fail(step, why, ""),
            Ok(true) => {
                self.conclude(
                    &step.id,
                    Progress::GoalMet(round.number),
                    StepResult { ok: true, ..StepResult::default() },
                );
            }
            // With no finding to set aside, another round would only ask the same question.
            Ok(false) if self.next_round_inspects_a_fix(repeat, round.number) => self.next_round(step, repeat, round),
            Ok(false) => {
                match self.out_of_findings(repeat).or(hold.filter(|_| !had_finding).map(|hold| self.held(hold))) {
                    Some(ending) => self.end_repeat(step, ending),
                    None => self.next_round(step, repeat, round),
                }
            }
        }
        true
    }

    /// Whether a plan has run in this round, and only the start of the next will look at what it did.
    fn next_round_inspects_a_fix(&self, repeat: &RepeatStep, round: u32) -> bool {
        let Some(last) = repeat.steps.iter().rposition(Step::inspects) else { return false };
        let is_later =
            |gate: &&Gate| gate.round == round && repeat.steps[last..].iter().any(|step| step.id == gate.step);
        let mut later = self.run.gates.iter().filter(is_later);
        later.any(|gate| gate.evidence.is_some() && gate.after.is_none() && gate.commands_run().next().is_some())
    }

    fn next_round(&mut self, step: &Step, repeat: &RepeatStep, round: Round) {
        let unmet = format!("The goal (`{}`) does not hold yet.", repeat.until.source());
        let rounds = |count: u32| text::count(count as usize, "round");
        let brakes = self.manifest.brakes;
        if self.run.rounds >= self.manifest.budget.rounds.saturating_mul(self.run.allowance()) {
            let detail = format!("The run has used its budget of {}. {unmet}", rounds(self.run.rounds));
            self.set(&step.id, Progress::Failed);
            return self.close(Ending::new(Reason::Rounds, detail).with_tail(&self.run.last_lines));
        }
        let (reason, why) = if repeat
            .max_rounds
            .is_some_and(|most| round.number >= most.saturating_mul(self.run.allowance()))
        {
            (Reason::Rounds, format!("Step {} has used its budget of {}.", step.id, rounds(round.number)))
        } else if brakes.repetition.is_some_and(|most| round.same_rounds >= most) {
            (Reason::Repetition, format!("Step {} gave the same outputs for {}.", step.id, rounds(round.same_rounds)))
        } else if brakes.idle.is_some_and(|most| round.idle_rounds >= most) {
            (
                Reason::Idle,
                format!("Step {} changed no finding and no file for {}.", step.id, rounds(round.idle_rounds)),
            )
        } else {
            for inner in all_steps(&repeat.steps) {
                self.run.steps.remove(&inner.id);
                self.run.feedback.retain(|feedback| feedback.gate != inner.id);
            }
            self.run.rounds += 1;
            self.run.last_round.insert(step.id.clone(), round.number + 1);
            return self
                .set(&step.id, Progress::Repeating(Round { number: round.number + 1, changed: false, ..round }));
        };
        self.end_repeat(step, Ending::new(reason, format!("{why} {unmet}")));
    }

    fn end_repeat(&mut self, step: &Step, ending: Ending) {
        self.run.results.insert(step.id.clone(), StepResult::default().into());
        match ending.reason {
            Reason::Rejected => self.set(&step.id, Progress::Held(Hold::Rejected)),
            Reason::SuggestOnly => self.set(&step.id, Progress::Held(Hold::SuggestOnly)),
            Reason::AlreadyAsked => self.set(&step.id, Progress::Held(Hold::AlreadyAsked)),
            Reason::Snoozed => self.set(&step.id, Progress::Held(Hold::Snoozed)),
            // The steps that follow may rely on the goal, so they do not run.
            Reason::FindingsOpen if step.allow_failure.is_none() => {
                self.set(&step.id, Progress::Done);
                let reason = if self.what_was_not_checked().is_some() { Reason::CouldNotCheck } else { ending.reason };
                self.close(Ending { reason, ..ending });
            }
            _ => self.give_up(step, ending.with_tail(&self.run.last_lines)),
        }
    }

    fn goal_holds(&self, step: &Step, repeat: &RepeatStep) -> Result<bool, String> {
        let holds = repeat.until.holds(&self.scope(&step.id, &repeat.until.references(), None));
        holds.map_err(|why| format!("its `until` ({}) cannot be decided: {why}", repeat.until.source()))
    }

    /// The ending for a repeat that works on findings, when some are open and it can take on none.
    fn out_of_findings(&self, repeat: &RepeatStep) -> Option<Ending> {
        let takes_next = |inner: &&Step| names_next(&inner.inputs()) || self.takes_next_from_loop_env(inner);
        if !repeat.until.references().touch("findings") && !all_steps(&repeat.steps).iter().any(takes_next) {
            return None;
        }
        let open = self.open_findings();
        let obstacles: Vec<Reason> = open.iter().map(|open| self.obstacle(open)).collect::<Option<_>>()?;
        let order = [
            Reason::NothingLeftToTry,
            Reason::Rejected,
            Reason::SuggestOnly,
            Reason::AlreadyAsked,
            Reason::Snoozed,
            Reason::FindingsOpen,
        ];
        let reason = order.into_iter().find(|reason| obstacles.contains(reason))?;
        Some(Ending::new(reason, self.still_open_in_words(&open)))
    }

    /// Lists findings, each with why nothing is being done about it.
    pub fn still_open_in_words(&self, open: &[&OpenFinding]) -> String {
        let mut lines = vec![format!("{} still open:", text::count(open.len(), "finding"))];
        for open in open.iter().take(8) {
            let run_finding = self.run.findings.iter().find(|run_finding| open.is(&run_finding.id));
            let why = match run_finding.and_then(|run_finding| run_finding.tried.as_ref()) {
                _ if self.is_snoozed(open) => " (snoozed)".into(),
                _ if self.has_outlasted_its_fix(open) => {
                    format!(
                        " (its fix passed, and it still fires {} later)",
                        time::in_words(self.manifest.resolve_within())
                    )
                }
                Some(Tried::Attempted) => " (tried, and still there)".into(),
                Some(Tried::NoPlan(why)) => format!(" (no plan: {})", text::one_line(why, 400)),
                Some(Tried::Rejected) => " (its plan was rejected)".into(),
                _ => {
                    let detail = open.finding.detail.as_ref().filter(|_| open.finding.is_failed_check());
                    detail.map(|detail| format!(" ({})", redacted_line(detail, 200))).unwrap_or_default()
                }
            };
            lines.push(format!("{}{why}", open.finding.headline()));
        }
        lines.extend((open.len() > 8).then(|| format!("and {} more.", open.len() - 8)));
        lines.join("\n")
    }

    fn count_toward_brakes(&self, round: &mut Round, inside: &BTreeSet<&StepId>) {
        let print = |id: &&StepId| self.run.results.get(*id).and_then(|result| result.fingerprint).map(String::from);
        let outputs = Some(Sha256::of_parts(inside.iter().map(|id| print(id).unwrap_or_default())));
        round.same_rounds = if outputs == round.last_outputs { round.same_rounds + 1 } else { 1 };
        round.idle_rounds = if round.changed { 0 } else { round.idle_rounds + 1 };
        round.last_outputs = outputs;
    }

    /// This step has changed a finding or a file, so no round around it is idle.
    pub fn note_change(&mut self, step: &StepId) {
        for repeat in self.repeats_around(step).into_iter().cloned().collect::<Vec<_>>() {
            if let Some(Progress::Repeating(round)) = self.run.steps.get_mut(&repeat) {
                round.changed = true;
            }
        }
    }
}
