//! Who may decide a gate, and what their answer does.

use std::collections::BTreeSet;

use loopbot_model::{
    Actor, Audit, CardSeen, Config, Confirmation, Decision, Effect, Gate, GateId, GateState, GateStep, Happening, Hold,
    Loop, Output, Params, PersonName, PlanDigest, Progress, Receipt, Refusal, Run, Sha256, Step, StepResult,
    TimelineEntry, Tried, Verb, Verdict, Via, Vote, text,
};

use crate::gates::rewind;
use crate::run::machine::RunMachine;
use crate::{Context, policy};

const MOST_NOTE_CHARS: usize = 4000;

/// Returns the people whose approval counts at a gate under the current config.
pub(crate) fn eligible(run: &Run, manifest: &Loop, settings: &GateStep, config: &Config) -> BTreeSet<PersonName> {
    let mut people = config.people_in(config.approvers(manifest, settings));
    if let Some(starter) = run.trigger.person().filter(|_| !settings.self_approval) {
        people.remove(&starter.name);
    }
    people
}

/// Checks that a push-back would be accepted, so that nobody types notes in vain.
pub fn may_push_back<'r>(
    run: &'r Run,
    manifest: &Loop,
    (id, digest): (&GateId, &PlanDigest),
    by: &Actor,
    context: Context<'_>,
) -> Result<&'r Gate, Refusal> {
    let (gate, settings) = open_to(Verb::PushBack, run, manifest, (id, Some(digest)), by, context)?;
    rewind::check(run, manifest, gate, settings).map(|()| gate)
}

/// Checks that this person's approval would count, so that nobody fills in a form in vain.
pub fn may_approve<'r>(
    run: &'r Run,
    manifest: &Loop,
    (id, digest): (&GateId, Option<&PlanDigest>),
    by: &Actor,
    context: Context<'_>,
) -> Result<&'r Gate, Refusal> {
    let (gate, settings) = open_to(Verb::Approve, run, manifest, (id, digest), by, context)?;
    let eligible = eligible(run, manifest, settings, context.config);
    if eligible.contains(&by.name) { Ok(gate) } else { Err(Refusal::OwnRun(eligible.into_iter().collect())) }
}

/// Parses a vote's answers to the gate's form. Only an approval has answers.
fn answers_of(vote: &Vote, gate: &Gate) -> Result<Params, Refusal> {
    match vote.verdict {
        Verdict::Approve => gate
            .subject
            .form
            .read(&vote.answers)
            .map_err(|wrong| Refusal::InvalidAnswers { gate: gate.id.clone(), wrong }),
        Verdict::Reject | Verdict::PushBack => Ok(Params::new()),
    }
}

/// The gate, if it is open and this person is one of its approvers.
fn open_to<'r, 'm>(
    verb: Verb,
    run: &'r Run,
    manifest: &'m Loop,
    (id, digest): (&GateId, Option<&PlanDigest>),
    by: &Actor,
    context: Context<'_>,
) -> Result<(&'r Gate, &'m GateStep), Refusal> {
    let gate = run
        .gate(id)
        .filter(|gate| digest.is_none_or(|digest| *digest == gate.digest()))
        .ok_or(Refusal::UnknownButton)?;
    let settings = manifest.step(&gate.step).and_then(Step::as_gate).ok_or(Refusal::UnknownButton)?;
    if let Some(why) = why_closed(run, gate, context) {
        return Err(Refusal::Closed { gate: id.clone(), why });
    }
    policy::authorize(verb, &by.name, context.config.approvers(manifest, settings), context.config)?;
    Ok((gate, settings))
}

fn why_closed(run: &Run, gate: &Gate, context: Context<'_>) -> Option<String> {
    let last = gate.decisions.last().map(|decision| format!("{decision}.")).unwrap_or_default();
    let newer = run.open_gates().find(|other| other.step == gate.step);
    let newer = newer.map(|other| format!(" The card now open is gate {}.", other.id)).unwrap_or_default();
    Some(match &gate.state {
        GateState::Open if gate.expires_at > context.now => return None,
        // A vote can arrive before the timer does.
        GateState::Open | GateState::Expired => "It expired before it was decided. Run the loop again.".into(),
        GateState::Suggested => "Its loop only suggests. Set `autonomy: draft` to approve plans.".into(),
        GateState::Approved { .. } | GateState::Rejected => last,
        GateState::PushedBack => last + &newer,
        GateState::Lapsed => format!("Its approval grew too old to use.{newer}"),
        GateState::InDoubt { .. } => {
            format!("The store was restored from a backup, so it may already have run.{newer}")
        }
        GateState::Withdrawn { why } | GateState::Skipped { why } => format!("It was withdrawn. {why}"),
        GateState::Waiting => format!("It is decided as a part of gate {}.", gate.card_id()),
    })
}

impl RunMachine<'_> {
    /// Checks every reason to refuse a vote, before anything changes.
    pub fn check_vote(&self, vote: &Vote) -> Result<(), Refusal> {
        let digest = if let CardSeen::Button(digest) = &vote.saw { Some(digest) } else { None };
        let (gate, settings) =
            open_to(vote.verdict.into(), self.run, self.manifest, (&vote.gate, digest), &vote.by, self.context)?;
        let note = vote.note.as_deref().unwrap_or_default();
        if note.chars().count() > MOST_NOTE_CHARS {
            return Err(Refusal::NotesTooLong(MOST_NOTE_CHARS));
        }
        match vote.verdict {
            Verdict::Reject => Ok(()),
            Verdict::PushBack if note.trim().is_empty() => Err(Refusal::NoNotes),
            Verdict::PushBack => rewind::check(self.run, self.manifest, gate, settings),
            Verdict::Approve => {
                may_approve(self.run, self.manifest, (&vote.gate, digest), &vote.by, self.context)?;
                let missing = self.missing(gate, settings);
                if gate.approvals().any(|earlier| earlier.by.name == vote.by.name) && missing > 0 {
                    Err(Refusal::AlreadyApproved { gate: gate.id.clone(), missing })
                } else if vote.saw == CardSeen::Nothing {
                    Err(Refusal::NotShown(gate.id.clone()))
                } else {
                    answers_of(vote, gate).map(drop)
                }
            }
        }
    }

    /// Returns how many more approvals are needed. An earlier approval counts only while its giver is still an
    /// approver.
    fn missing(&self, gate: &Gate, settings: &GateStep) -> u32 {
        let eligible = eligible(self.run, self.manifest, settings, self.context.config);
        let counted = eligible.iter().filter(|name| gate.approvals().any(|approval| approval.by.name == **name));
        settings.quorum.saturating_sub(counted.map(|_| 1).sum())
    }

    /// Takes a vote that `check_vote` has let through.
    pub fn count_vote(&mut self, vote: &Vote) -> Receipt {
        let manifest = self.manifest;
        let Some(gate) = self.run.gate(&vote.gate).cloned() else { return Receipt::Noted };
        let Some(settings) = manifest.step(&gate.step).and_then(Step::as_gate) else { return Receipt::Noted };
        let Ok(answers) = answers_of(vote, &gate) else { return Receipt::Noted };
        let name = &vote.by.name;
        let confirmed = match vote.confirmation {
            Confirmation::None => false,
            Confirmation::SecondPress => gate.confirming.contains(name),
            Confirmation::Given => true,
        };
        if vote.verdict == Verdict::Approve && gate.is_high_risk() && !confirmed {
            if matches!(vote.saw, CardSeen::Button(_)) && !gate.confirming.contains(name) {
                self.change_gate(&gate.id, |gate| gate.confirming.push(name.clone()));
            }
            return Receipt::ConfirmFirst;
        }

        let note =
            vote.note.as_deref().map(|note| text::showable(note).trim().to_owned()).filter(|note| !note.is_empty());
        let decision = Decision { verdict: vote.verdict, by: vote.by.clone(), note, answers, at: self.context.now };
        if !gate.decisions.iter().any(|earlier| earlier.by.name == *name && earlier.verdict == vote.verdict) {
            self.record_decision(&gate, decision.clone());
        }
        match vote.verdict {
            Verdict::Approve => {
                let missing = self.run.gate(&gate.id).map_or(settings.quorum, |gate| self.missing(gate, settings));
                if missing > 0 {
                    return Receipt::Counted { missing };
                }
                self.approve(&gate);
            }
            Verdict::Reject => {
                self.change_gate(&gate.id, |gate| gate.state = GateState::Rejected);
                self.remember_answer(&gate, &GateState::Rejected);
                self.mark_tried(&gate.step, Tried::Rejected);
                self.conclude(&gate.step, Progress::Held(Hold::Rejected), result_of(&gate));
            }
            Verdict::PushBack => {
                self.change_gate(&gate.id, |gate| gate.state = GateState::PushedBack);
                self.rewind(&gate, settings, decision.note.unwrap_or_default());
            }
        }
        Receipt::Decided
    }

    pub fn timeline_entry(&self, gate: &Gate, what: Happening) -> TimelineEntry {
        let entry = TimelineEntry::new(self.context.now, Some(&self.run.loop_name), gate.title(), what);
        let entry = gate.evidence.iter().fold(entry, |entry, evidence| entry.about(&evidence.id));
        TimelineEntry { host: gate.host().cloned().or(entry.host.clone()), ..entry }
    }

    pub fn record_decision(&mut self, gate: &Gate, decision: Decision) {
        let id = gate.id.clone();
        let plan_sha256 = gate.sha256;
        self.effects.push(Effect::Audit(Audit::Decision { gate: id, plan_sha256, decision: decision.clone() }));
        let Decision { verdict, by, note, .. } = decision.clone();
        let what = Happening::Decided { gate: gate.id.clone(), verdict, by: by.name.clone(), note };
        let entries = self.run.parts_of(gate).map(|part| self.timeline_entry(part, what.clone()));
        self.effects.push(Effect::Record(entries.collect()));
        let shown: BTreeSet<_> =
            self.run.parts_of(gate).filter_map(|part| Some(part.evidence.as_ref()?.id.clone())).collect();
        if by.via != Via::Autonomy && !shown.is_empty() {
            self.with_loop(|machine| machine.note_answer(&by, |open| shown.contains(&open.id())));
        }
        self.change_gate(&gate.id, |gate| {
            gate.confirming.retain(|other| *other != decision.by.name);
            gate.drafts.clear();
            gate.decisions.push(decision);
        });
    }

    pub fn approve(&mut self, gate: &Gate) {
        let state = GateState::Approved { at: self.context.now };
        self.remember_answer(gate, &state);
        self.change_gate(&gate.id, |gate| gate.state = state);
        let mut result = StepResult { ok: true, ..result_of(gate) };
        if let Some(answers) = self.run.gate(&gate.id).and_then(Gate::answers) {
            let answers: serde_json::Value = answers.clone().into_iter().collect();
            // The answers are part of the fingerprint, so that a round with other answers does not count as a
            // repetition.
            result.fingerprint = Some(Sha256::of_parts([gate.sha256.to_string(), answers.to_string()]));
            result.output = Some(Output::Json(answers));
        }
        let progress = if gate.subject.artifacts.is_empty() { Progress::Done } else { Progress::Restoring(None) };
        self.conclude(&gate.step, progress, result);
    }
}

fn result_of(gate: &Gate) -> StepResult {
    StepResult { fingerprint: Some(gate.sha256), ..StepResult::default() }
}
