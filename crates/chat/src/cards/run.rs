//! A run's status message, and its full description for `show`.

use std::collections::BTreeSet;

use loopbot_model::message::Message;
use loopbot_model::{
    Blocker, Gate, GateState, Hold, Progress, Reason, RunFinding, RunState, Step, Tried, redacted, redacted_line, text,
    time,
};

use super::{Audience, RunView, icon, some_of};

const MOST_FINDINGS: usize = 10;

/// The one message of a run that is edited in place. It leaves out what changes by the second.
pub fn status(view: RunView<'_>) -> Message {
    let mut message = Message::silently();
    summary(&mut message, view);
    message.note(small_print(view));
    // While the run goes on, its cards are the place to act.
    if view.run.ended_at.is_some() && view.run.open_findings().any(|seen| !seen.snoozed) {
        let can_fix = view.manifest.can_plan() && view.run.open_findings().any(|seen| !seen.finding.is_failed_check());
        message.buttons = super::changes::finding_buttons(view.run.id, None, can_fix);
    }
    message
}

/// What the newest inspection found, for a terminal, which cannot edit a status in place.
pub fn inspection(view: RunView<'_>) -> Message {
    let mut message = Message::default();
    findings(&mut message, view);
    message
}

/// The answer to `show`.
pub fn show(view: RunView<'_>, audience: Audience) -> Message {
    let mut message = Message::default();
    summary(&mut message, view);
    if let Some(ending) = view.run.ended() {
        message.code(&ending.tail);
    }
    let steps = view.manifest.all_steps().into_iter().map(|step| format!("{} {}", step.id, progress(view, step)));
    message.gap().line(format!("Steps: {}.", text::list(steps, 30)));
    super::agents::looked_at(&mut message, view.run, audience.most);
    let earlier = view.run.cards().count().saturating_sub(10);
    if earlier > 0 {
        message.line(format!("{} came earlier.", text::count(earlier, "gate")));
    }
    for gate in view.run.cards().skip(earlier) {
        history(message.gap(), view, gate);
    }
    message.note(small_print(view));
    message
}

fn summary(message: &mut Message, view: RunView<'_>) {
    let run = view.run;
    let doing = match (run.reason(), &run.ending) {
        (Some(reason), _) => reason.in_words_if(run.summary().is_judged),
        (None, Some(ending)) => format!("{}; waiting for what still runs", ending.reason.in_words()),
        (None, None) if run.queued && !run.has_jobs() => "waiting for its turn".to_owned(),
        (None, None) if run.state() == RunState::Running => "running".to_owned(),
        (None, None) if run.open_gates().next().is_some() => "waiting for a decision".to_owned(),
        (None, None) => match run.gates.iter().find_map(|gate| gate.blocked_by.as_ref()) {
            Some(Blocker::Pause) => "paused".to_owned(),
            Some(Blocker::Freeze(_)) => "held back by a freeze".to_owned(),
            Some(Blocker::Window(_)) => "waiting for its window".to_owned(),
            _ => "waiting for a locked host".to_owned(),
        },
    };
    message.title(format!("{} {} · {doing}", icon(run.state(), run.reason()), run.name()));
    // For these reasons, the list of findings already explains the ending.
    let is_listed =
        |reason| matches!(reason, Reason::NothingLeftToTry | Reason::FindingsOpen) && run.inspected_at.is_some();
    if let Some(ending) =
        run.ending.as_ref().filter(|ending| !is_listed(ending.reason) && ending.reason != Reason::StepsPassed)
    {
        message.line(text::clip(&redacted(&ending.detail), 1000));
    }
    findings(message, view);
    super::agents::who_answered(message, run);
}

fn findings(message: &mut Message, view: RunView<'_>) {
    let run = view.run;
    let Some(checked) = run.inspected_at else { return };
    let open = match run.open_findings().count() {
        0 => "no findings".to_owned(),
        count => format!("{} open", text::count(count, "finding")),
    };
    message.line(format!("Checked at {}: {open}.", view.time(checked, run.started_at)));
    let failed_checks = run.open_findings().filter(|each| each.finding.is_failed_check());
    let listed: BTreeSet<_> = failed_checks.flat_map(|each| each.finding.machines()).flatten().collect();
    let unchecked: Vec<_> =
        run.hosts.iter().filter(|host| !run.checked.contains_key(*host) && !listed.contains(*host)).collect();
    if !unchecked.is_empty() && view.manifest.inspects() {
        message.line(format!("⚠️ Not checked in full: {}.", text::list(unchecked, 8)));
    }
    if !run.cleared.is_empty() {
        let others = text::count(run.cleared.len(), "finding");
        message.prose(format!(
            "Left open, because only a run with other params can resolve them: {others}. See `findings`."
        ));
    }
    some_of(message, &run.findings, MOST_FINDINGS, |message, seen| {
        message.line(finding_line(view, seen));
    });
}

fn finding_line(view: RunView<'_>, seen: &RunFinding) -> String {
    let headline = seen.finding.headline();
    let is_for_it = |gate: &&Gate| gate.evidence.as_ref().is_some_and(|evidence| evidence.id == seen.id);
    let gate = view.run.gates.iter().rfind(is_for_it);
    match (&seen.tried, gate) {
        (_, Some(gate)) if !seen.open && gate.commands_run().next().is_some() => format!("Fixed: {headline}"),
        _ if !seen.open => format!("Gone: {headline}"),
        (_, Some(gate)) if gate.is_open() || gate.state == GateState::Waiting => {
            format!("{headline} (gate {})", gate.card_id())
        }
        _ if seen.snoozed => format!("{headline} (snoozed)"),
        (Some(Tried::Rejected), _) => format!("{headline} (plan rejected)"),
        (Some(Tried::Suggested), _) => format!("{headline} (plan suggested)"),
        (Some(Tried::NoPlan(_)), _) => format!("{headline} (no plan)"),
        (Some(Tried::Attempted), Some(gate)) if gate.application.is_some() => format!("{headline} (tried)"),
        _ => headline,
    }
}

fn small_print(view: RunView<'_>) -> String {
    let run = view.run;
    let parts = [
        Some(format!("Started {} at {}", run.trigger, view.time(run.started_at, run.started_at))),
        run.extensions.last().map(|last| format!("extended by {}", last.by.name)),
        run.kept_to.as_ref().map(|hosts| format!("only on {}", text::list(hosts, 5))),
        run.parent.as_ref().map(|parent| format!("rolls back {parent}")),
        Some(text::one_line(&view.manifest.unusual_params(&run.params).join(" "), 300))
            .filter(|params| !params.is_empty())
            .map(|params| run.typed_by.iter().fold(params, |params, by| format!("{params}, typed by {}", by.name))),
        run.ended_at.map(|at| format!("took {}", time::in_words(time::between(run.started_at, at)))),
        Some(format!("run {}", run.id.short())),
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join(" · ")
}

fn progress(view: RunView<'_>, step: &Step) -> String {
    let passed = view.run.results.get(&step.id).is_some_and(|result| result.ok);
    match view.run.steps.get(&step.id) {
        None if view.run.ended_at.is_some() => "not finished".into(),
        None => "to come".into(),
        Some(
            Progress::Working(_)
            | Progress::Freezing(_)
            | Progress::Resolving(_)
            | Progress::LookingUp(_)
            | Progress::Restoring(_)
            | Progress::Applying,
        ) => "running".into(),
        Some(Progress::Asking) => "waiting".into(),
        Some(Progress::Repeating(round)) => format!("in round {}", round.number),
        Some(Progress::GoalMet(rounds)) => format!("met its goal in {}", text::count(*rounds as usize, "round")),
        Some(Progress::Done) if passed => "passed".into(),
        Some(Progress::Done | Progress::Failed) => "did not pass".into(),
        Some(Progress::Skipped | Progress::Held(Hold::Skipped)) => "skipped".into(),
        Some(Progress::Held(_)) => "held back".into(),
    }
}

fn history(message: &mut Message, view: RunView<'_>, gate: &Gate) {
    let host = gate.place().map(|place| format!(" · {place}")).unwrap_or_default();
    message.title(format!("Gate {}{host} · {}", gate.id, text::one_line(gate.title(), 120)));
    for decision in &gate.decisions {
        let note = decision.note.as_ref().map_or(".".to_owned(), |note| format!(": “{}”", redacted_line(note, 200)));
        message.line(format!("{decision} at {}{note}", view.time(decision.at, view.run.started_at)));
        super::form::answers(message, &gate.subject.form, &decision.answers, 200);
    }
    if let Some(offer) =
        gate.subject.offer.as_ref().filter(|_| matches!(gate.state, GateState::Open | GateState::Suggested))
    {
        super::card::commands(message, offer, gate.subject.diff.is_some());
    }
    if gate.subject.rollout.is_some() && gate.application.is_some() {
        return super::rollout::progress(message, view, gate);
    } else if matches!(gate.state, GateState::Open | GateState::Suggested) {
        super::rollout::plans(message, view, gate);
    }
    let ran: Vec<_> = gate.commands_run().collect();
    some_of(message, &ran, 5, |message, execution| {
        message.verbatim(text::clip(&execution.text, 300));
    });
    message.line(match (&gate.state, gate.result()) {
        (_, Some(result)) => result.to_string(),
        (GateState::Open, _) => format!("Open until {}.", view.time(gate.expires_at, view.run.started_at)),
        (GateState::Suggested, _) => "Suggested only.".into(),
        (GateState::Expired, _) => "Expired.".into(),
        (GateState::InDoubt { .. }, _) => "It waited in a backup that was restored, and may have run since.".into(),
        (GateState::Lapsed, _) => "It could not start in time, and was asked again.".into(),
        (GateState::Withdrawn { why } | GateState::Skipped { why }, _) => format!("Withdrawn. {why}"),
        (GateState::Approved { .. } | GateState::Rejected | GateState::PushedBack | GateState::Waiting, None) => {
            String::new()
        }
    });
}
