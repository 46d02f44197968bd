//! A gate's card. What was asked never changes; what became of it is added underneath.

use loopbot_engine::policy;
use loopbot_model::message::{Action, Button, Confirm, Message, Span};
use loopbot_model::{
    After, Applied, Blocker, Confirmation, Gate, GateState, GateStep, Offer, Plan, Risk, Role, Step, StepKind, Subject,
    Verdict, Webhook, redacted_line, text, time,
};

use super::RunView;
use crate::markdown;

/// Longer than this, a command reads better in a box of its own than within a line.
const MOST_INLINE_CHARS: usize = 60;

pub fn card(view: RunView<'_>, gate: &Gate) -> Message {
    let plain = GateStep::default();
    let settings = view.manifest.step(&gate.step).and_then(Step::as_gate).unwrap_or(&plain);
    let mut card = Message { silent: gate.is_unasked(), ..Message::default() };
    question(&mut card, view, gate);
    let evidence = view.run.parts_of(gate).find_map(|part| part.evidence.as_ref());
    evidence.into_iter().for_each(|evidence| super::links::add(&mut card, &evidence.finding));
    typed_params(&mut card, view);
    super::agents::warnings(&mut card, gate.attribution.as_ref());
    for artifact in &gate.subject.artifacts {
        super::artifacts::show(&mut card, artifact);
    }
    if let Some(diff) = &gate.subject.diff {
        // A tab would be shown as one space, and hide how a line is indented.
        card.gap().verbatim(diff.patch.replace('\t', "    ").trim_end_matches('\n'));
    }
    if let Some(offer) = &gate.subject.offer {
        commands(card.gap(), offer, gate.subject.diff.is_some());
    }
    super::rollout::plans(&mut card, view, gate);
    if let Some(apply) = view.manifest.apply_of(&gate.step).filter(|apply| !apply.secrets.is_empty()) {
        card.line(format!("Its commands are given these secrets: {}.", apply.secrets.join(", ")));
    }
    timing(&mut card, view, gate, settings);
    if let Some(earlier) = gate.replaces.as_ref().and_then(|id| view.run.gate(id)) {
        match earlier.state {
            GateState::InDoubt { backup_at } => {
                let when = view.time(backup_at, gate.opened_at);
                let id = &earlier.id;
                card.gap().title("⚠️ This may already have run.").line(format!(
                    "The store was restored from a backup of {when}, in which this waited as gate {id}. \
                     Before you approve, see whether that card was approved, and what came of it."
                ));
            }
            _ => what_changed(card.gap(), earlier, gate, settings),
        }
    }
    // Beside the answers, the defaults would only mislead.
    if gate.answers().is_none() {
        super::form::fields(&mut card, &gate.subject.form);
    }
    card.note(small_print(view, gate));
    outcome(&mut card, view, gate, settings);
    if gate.is_open() {
        let may_push_back = settings.push_back.is_some() && policy::has_push_backs_left(view.run, &gate.step, settings);
        card.buttons = buttons(gate, may_push_back);
        if view.run.parts_of(gate).any(|part| part.evidence.is_some()) {
            card.buttons.push(Button::new("Why", Action::Why(gate.id.to_string())));
        }
    } else if can_be_stopped(view, gate) {
        card.buttons = vec![Button::new("Stop", Action::Stop { run: view.run.id })];
    }
    card
}

/// Whether what was approved will go on for a while: it is a rollout, or it waits for a window or a freeze.
fn can_be_stopped(view: RunView<'_>, gate: &Gate) -> bool {
    let takes_long =
        gate.subject.rollout.is_some() || matches!(gate.blocked_by, Some(Blocker::Window(_) | Blocker::Freeze(_)));
    takes_long
        && matches!(gate.state, GateState::Approved { .. })
        && gate.result().is_none()
        && view.run.interrupt.is_none()
}

/// Says when the plan may start, and whether it is checked a second time.
fn timing(card: &mut Message, view: RunView<'_>, gate: &Gate, settings: &GateStep) {
    if let Some(soak) = gate.subject.soak {
        let what = if gate.subject.rollout.is_some() { "each wave" } else { "the plan" };
        card.line(format!("After {what} has passed, it waits {} and is checked again.", time::in_words(soak)));
    }
    let is_an_alert = |part: &Gate| part.evidence.as_ref().is_some_and(|it| it.id.source == Webhook::SOURCE);
    if gate.has_plans() && view.run.parts_of(gate).any(is_an_alert) {
        card.line(format!("The alert then has {} to resolve.", time::in_words(view.manifest.resolve_within())));
    }
    let Some(window) = &gate.subject.window else { return };
    let name = &window.name;
    card.line(match window.opens(gate.opened_at).filter(|_| gate.is_open()) {
        Some(at) if at > gate.opened_at => {
            format!("It runs in the window “{name}”, which next opens at {}.", view.time(at, gate.opened_at))
        }
        Some(_) => format!("It runs in the window “{name}”, which was open when this was asked."),
        None => format!(
            "It may start only in the window “{name}”, within {} of its opening.",
            time::in_words(settings.start_within)
        ),
    });
}

fn question(card: &mut Message, view: RunView<'_>, gate: &Gate) {
    if gate.subject.rollout.is_some() {
        return super::rollout::question(card, view, gate);
    }
    let short = redacted_line(gate.title(), 120);
    let headline = match (&gate.evidence, gate.plan()) {
        (Some(evidence), _) => evidence.finding.headline(),
        (None, Some(plan)) => format!("{} · {} · {short}", view.run.loop_name, plan.host),
        (None, None) => format!("{} · {short}", view.run.loop_name),
    };
    card.title(format!("{}{headline}", super::trust::title_prefix(gate)));
    match (&gate.evidence, gate.plan()) {
        (Some(_), Some(plan)) => card.spans([Span::plain("Plan: "), Span::bold(&plan.title)]),
        (Some(_), None) => card.line(gate.title()),
        (None, _) if short != gate.title().trim() => card.line(gate.title()),
        (None, _) => card,
    };
    if let Some(plan) = gate.plan() {
        card.line(plan.why.as_deref().unwrap_or_default());
        card.line(gate.subject.prompt.as_deref().unwrap_or_default());
    }
}

/// Shows the typed params. Each is whole and on one line, as code, so that no value can pass for another or for the
/// bot's words.
fn typed_params(card: &mut Message, view: RunView<'_>) {
    let (typed, Some(by)) = (view.manifest.typed_params(&view.run.params), view.run.typist()) else { return };
    if !typed.is_empty() {
        card.line(format!("Params typed by {} {}:", by.name, by.via.place()));
    }
    for (name, value) in typed {
        let is_bare = !value.is_empty() && !value.contains(|c: char| c.is_whitespace() || c == '"');
        let value = if is_bare { value } else { serde_json::Value::from(value).to_string() };
        card.spans([Span::plain("• "), Span::code(markdown::literal(&format!("{name}={value}")))]);
    }
}

/// Where an offer's commands really go.
pub(super) fn address(Offer { destination, queue, machine, .. }: &Offer) -> String {
    match (destination.resolved(), queue) {
        (None, None) => {
            machine.as_ref().map_or("the bot's own machine".into(), |name| format!("the replica on {name}"))
        }
        (None, Some(queue)) => format!("a worker of the queue {queue}"),
        (Some(address), None) => address.to_owned(),
        (Some(address), Some(queue)) => format!("{address}, from the queue {queue}"),
    }
}

pub(super) fn risk(plan: &Plan) -> Span {
    if plan.risk == Risk::High { Span::bold("risk HIGH") } else { Span::plain(format!("risk {}", plan.risk)) }
}

pub(super) fn commands(card: &mut Message, offer: &Offer, is_a_diff: bool) {
    let plan = &offer.plan;
    if is_a_diff {
        card.line("Approving runs this on the bot's own machine:");
        return plan.commands.iter().for_each(|command| _ = card.verbatim(command));
    }
    card.spans([
        Span::plain("Runs on "),
        Span::bold(&plan.host),
        Span::plain(format!(" ({}), ", address(offer))),
        risk(plan),
        Span::plain(":"),
    ]);
    plan_body(card, plan);
}

/// Shows a plan's commands, its checks and its rollback.
pub(super) fn plan_body(card: &mut Message, plan: &Plan) {
    for command in &plan.commands {
        card.verbatim(command);
    }
    if !plan.env.is_empty() {
        card.line("With these environment variables:");
        plan.variables().for_each(|variable| _ = card.verbatim(variable));
    }
    if plan.reboot {
        let wait = format!(" It then has {} to come back and pass its check.", time::in_words(Plan::BACK_WITHIN));
        card.spans([Span::bold("This may reboot the host."), Span::plain(wait)]);
    }
    if !plan.losses().is_empty() {
        card.spans([Span::bold("Cannot be undone."), Span::plain(format!(" Lost: {}.", plan.losses().join("; ")))]);
    }
    let conditions =
        [("Only if:", &plan.precheck_in_words, &plan.precheck), ("Passes if:", &plan.verify_in_words, &plan.verify)];
    for (label, words, command) in conditions {
        match (words, command) {
            (_, None) => continue,
            (Some(words), Some(command)) => {
                card.line(format!("{label} {}.", words.trim_end_matches('.'))).verbatim(command)
            }
            (None, Some(command)) if command.len() > MOST_INLINE_CHARS || command.contains('\n') => {
                card.line(label).verbatim(command)
            }
            (None, Some(command)) => card.spans([Span::plain(format!("{label} ")), Span::code(command)]),
        };
    }
    match (plan.rollback.is_empty(), plan.loses.as_deref()) {
        (false, _) => card.line("If it fails, you will be offered this rollback:"),
        (true, Some([])) => card.line("Nothing is lost."),
        (true, Some(_)) => return,
        (true, None) => card.line("It has no rollback."),
    };
    for command in &plan.rollback {
        card.verbatim(command);
    }
}

fn what_changed(card: &mut Message, earlier: &Gate, gate: &Gate, settings: &GateStep) {
    let Some(pushed) = earlier.decisions.last().filter(|decision| decision.verdict == Verdict::PushBack) else {
        let why = match earlier.is_unasked() {
            _ if earlier.subject.window != gate.subject.window => {
                "was approved for a window that has changed since".into()
            }
            true => "was to run unasked, but was held up".to_owned(),
            false if earlier.application.is_some() => "was approved, but was held up part of the way".to_owned(),
            false => format!("was approved, but could not start within {}", time::in_words(settings.start_within)),
        };
        let hosts = if earlier.application.is_some() { " on these hosts" } else { "" };
        card.line(format!("Asked again: gate {} {why}. Nothing ran{hosts}.", earlier.id));
        if earlier.answers().is_some() {
            card.line("Its answers are not carried over.");
        }
        return;
    };
    card.line(format!(
        "{} pushed back on gate {}: “{}”",
        pushed.by.name,
        earlier.id,
        pushed.note.as_deref().unwrap_or_default()
    ));
    let before = &earlier.subject;
    let after = &gate.subject;
    // The command that delivers a diff names its commit, and so differs each time.
    let plans = earlier.plan().zip(gate.plan()).filter(|_| after.diff.is_none());
    let mut changes = plans.map(|(before, after)| plan_changes(before, after)).unwrap_or_default();
    let diffs = before.diff.as_ref().zip(after.diff.as_ref());
    changes.extend(diffs.filter(|(before, after)| before.patch != after.patch).map(|_| "the diff".to_owned()));
    let files = after.artifacts.iter().filter(|artifact| !before.artifacts.contains(artifact));
    changes.extend(files.map(|artifact| text::one_line(&artifact.name, 200)));
    let hosts = |subject: &Subject| subject.rollout.as_ref().map(|rollout| rollout.hosts.clone());
    changes.extend((hosts(before) != hosts(after)).then(|| "the hosts, or their plans".to_owned()));
    changes.extend((before.prompt != after.prompt).then(|| "the question".to_owned()));
    match (changes.is_empty(), before == after || diffs.is_some()) {
        (false, _) => card.line(format!("What changed: {}.", changes.join("; "))),
        (true, false) => card.line("What changed: no command, only what is said around them."),
        (true, true) => card.title("Nothing changed: this is the same as before."),
    };
    if let Some((before, after)) = plans {
        for dropped in before.commands.iter().filter(|command| !after.commands.contains(command)).take(3) {
            card.note(format!("No longer runs: {}", text::one_line(dropped, 200)));
        }
    }
}

fn plan_changes(before: &Plan, after: &Plan) -> Vec<String> {
    let only_in = |one: &Plan, other: &Plan| one.commands.iter().filter(|each| !other.commands.contains(each)).count();
    let commands = match (only_in(after, before), only_in(before, after)) {
        (0, 0) => "the order or number of the commands".to_owned(),
        (added, 0) => format!("{} added", text::count(added, "command")),
        (0, dropped) => format!("{} dropped", text::count(dropped, "command")),
        (added, dropped) => format!("{} added, {dropped} dropped", text::count(added, "command")),
    };
    // A check that has gone is the change that an approver most needs to see.
    let part = |name: &str, had: bool, has: bool| match (had, has) {
        (true, false) => format!("{name} dropped"),
        (false, true) => format!("{name} added"),
        _ => name.to_owned(),
    };
    let changes = [
        (before.commands != after.commands, commands),
        (before.host != after.host, format!("the host, from {} to {}", before.host, after.host)),
        (before.risk != after.risk, format!("the risk, from {} to {}", before.risk, after.risk)),
        (before.env != after.env, "the environment variables".to_owned()),
        (before.losses() != after.losses(), "what is lost".to_owned()),
        (before.reboot != after.reboot, part("the reboot", before.reboot, after.reboot)),
        (before.precheck != after.precheck, part("“Only if”", before.precheck.is_some(), after.precheck.is_some())),
        (before.verify != after.verify, part("“Passes if”", before.verify.is_some(), after.verify.is_some())),
        (
            before.rollback != after.rollback,
            part("the rollback", !before.rollback.is_empty(), !after.rollback.is_empty()),
        ),
    ];
    changes.into_iter().filter_map(|(changed, what)| changed.then_some(what)).collect()
}

fn small_print(view: RunView<'_>, gate: &Gate) -> String {
    let repeat = view.manifest.repeat_around(&gate.step).map(|step| &step.action);
    let own_limit = if let Some(StepKind::Repeat(repeat)) = repeat { repeat.max_rounds } else { None };
    let rounds = own_limit.unwrap_or(u32::MAX).min(view.manifest.budget.rounds).saturating_mul(view.run.allowance());
    let first = view.run.parts_of(gate).next().unwrap_or(gate);
    let parts = [
        first.planned_by().map(|who| format!("Planned by {who}")),
        first.evidence.as_ref().map(|evidence| format!("checked {}", view.time(evidence.checked_at, gate.opened_at))),
        Some(view.run.name().to_string()),
        (gate.round > 0).then(|| format!("round {} of {rounds}", gate.round)),
        Some(format!("gate {}", gate.id)),
        gate.is_open().then(|| format!("expires {}", view.time(gate.expires_at, gate.opened_at))),
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join(" · ")
}

fn outcome(card: &mut Message, view: RunView<'_>, gate: &Gate, settings: &GateStep) {
    for decision in &gate.decisions {
        let icon = match decision.verdict {
            Verdict::Approve => "👍",
            Verdict::Reject => "👎",
            Verdict::PushBack => "💬",
        };
        let note = decision.note.as_ref().map_or(".".to_owned(), |note| format!(": “{note}”"));
        card.line(format!("{icon} {decision} at {}{note}", view.time(decision.at, gate.opened_at)));
        super::form::answers(card, &gate.subject.form, &decision.answers, usize::MAX);
    }
    match &gate.state {
        GateState::Open => conditions(card, view, gate, settings),
        GateState::Suggested => {
            _ = card.prose("💡 A suggestion only: nothing will run. To approve plans, set `autonomy: draft`.")
        }
        GateState::Approved { .. } if gate.subject.rollout.is_some() => super::rollout::progress(card, view, gate),
        GateState::Approved { .. } => application(card, view, gate),
        GateState::Rejected | GateState::PushedBack | GateState::Waiting => {}
        GateState::Expired => _ = card.line("⌛ Expired before it was decided. Nothing ran."),
        GateState::Lapsed => _ = card.line("⌛ It could not start in time, so nothing ran, and it was asked again."),
        GateState::InDoubt { .. } => {
            _ = card.line("❓ Closed by a restore from a backup. It may have been approved and run before that.")
        }
        GateState::Withdrawn { why } | GateState::Skipped { why } => {
            _ = card.line(format!("🚫 Withdrawn, and nothing ran. {why}"))
        }
    }
}

fn conditions(card: &mut Message, view: RunView<'_>, gate: &Gate, settings: &GateStep) {
    super::trust::veto(card, view, gate, settings);
    super::rollout::skipped(card, view, gate);
    if settings.quorum > 1 {
        card.line(format!("Needs {} people to approve.", settings.quorum));
    }
    let approvers = view.config.people_in(view.config.approvers(view.manifest, settings));
    for lapsed in gate.approvals().filter(|approval| !approvers.contains(&approval.by.name)) {
        card.line(format!("{} is no longer an approver, so that approval does not count.", lapsed.by.name));
    }
    if let Some(starter) = view.run.trigger.person().filter(|_| !settings.self_approval) {
        card.line(format!("{} started this run, so someone else must approve.", starter.name));
    }
    if settings.push_back.is_some() && !policy::has_push_backs_left(view.run, &gate.step, settings) {
        card.line("No push-backs are left.");
    }
    if !gate.confirming.is_empty() {
        card.line(format!("⚠️ High risk: waiting for {} to confirm.", text::list(&gate.confirming, 5)));
    }
}

fn application(card: &mut Message, view: RunView<'_>, gate: &Gate) {
    if gate.blocked_by.is_some() {
        return held(card, view, gate);
    }
    let Some(plan) = gate.plan() else { return };
    match gate.result() {
        Some(result) => {
            let icon = match result {
                Applied::Verified | Applied::Unverified => "✅",
                Applied::Stale(_) | Applied::Stopped(_) => "✋",
                Applied::Failed(_) => "❌",
                Applied::Unknown(_) => "❓",
            };
            card.line(format!("{icon} {result}"));
            if let Some(ended) =
                gate.executions().last().and_then(|last| last.ended.as_ref()).filter(|_| !result.passed())
            {
                card.code(text::last_lines(&ended.tail, 5, 500));
            }
        }
        None if gate.application.is_some() => _ = card.line(format!("🔄 {} on {}…", activity(gate), plan.host)),
        None => {}
    }
    match &gate.after {
        Some(After::Resolved) => _ = card.line("Inspected again: the finding is gone."),
        Some(After::StillOpen(still)) => {
            _ = card.line(format!("Inspected again, and still open: {}", redacted_line(&still.title, 200)))
        }
        Some(After::AlertAwaited(due)) => {
            _ = card.line(format!("⏳ Waiting until {} for the alert to resolve.", view.time(*due, gate.opened_at)))
        }
        Some(After::AlertResolved) => _ = card.line("The alert has resolved."),
        Some(After::AlertStillFiring) => _ = card.line("⚠️ The alert has not resolved in time."),
        None => {}
    }
}

/// What a plan that has begun is doing.
pub(super) fn activity(gate: &Gate) -> &'static str {
    let is_checking = gate.executions().last().is_some_and(|last| last.role == Role::Verify);
    match &gate.application {
        Some(application) if application.has_begun_to_soak => "Soaking",
        Some(it) if gate.plan().is_some_and(|plan| plan.reboot) && (is_checking || it.resumes_at.is_some()) => {
            "Waiting for any reboot"
        }
        _ => "Running",
    }
}

/// Says what holds an approved gate back, and until when.
pub(super) fn held(card: &mut Message, view: RunView<'_>, gate: &Gate) {
    let host = gate.place().unwrap_or_default();
    let time = |at| view.time(at, gate.opened_at);
    match &gate.blocked_by {
        None => card,
        Some(Blocker::Pause) => {
            card.prose(format!("⏸️ Held back while the loop is paused. `resume {}` lets it go on.", view.run.loop_name))
        }
        Some(Blocker::Freeze(freeze)) => {
            let is_too_late =
                gate.application.is_none() && policy::lapses_at(gate, view.manifest) <= Some(freeze.until);
            let then =
                if is_too_late { " This approval will be too old by then, so you will be asked again." } else { "" };
            card.line(format!("🧊 Held back by {freeze} until {}.{then}", time(freeze.until)))
        }
        Some(Blocker::Window(opens)) => match opens.filter(|at| policy::lapses_at(gate, view.manifest) > Some(*at)) {
            Some(at) => card.line(format!("🕑 It starts when its window opens, at {}.", time(at))),
            None => card.line("🕑 Its window has closed, so you will be asked again."),
        },
        Some(Blocker::Unknown(run)) => {
            let id = run.id.short();
            card.prose(format!("🔒 {host} is locked by an unknown outcome in {run}. Check the host, then `ack {id}`."))
        }
        Some(Blocker::Plan(run)) => card.line(format!("⏳ Waiting for {host}, where {run} is running a plan.")),
    };
}

fn buttons(gate: &Gate, may_push_back: bool) -> Vec<Button> {
    let button = Button::new;
    let id = || gate.id.clone();
    let digest = || gate.digest();
    let confirm = gate.place().filter(|_| gate.is_high_risk()).map(|place| {
        let host = text::one_line(&place, 40);
        let question = format!("This plan is high risk. Run it on {host}?");
        Confirm { question, label: format!("Confirm: approve on {host}"), asked: !gate.confirming.is_empty() }
    });
    let approve = button("Approve", Action::Approve { gate: id(), digest: digest(), confirmation: Confirmation::None });
    let push_back = may_push_back.then(|| button("Push back", Action::PushBack { gate: id(), digest: digest() }));
    let form = &gate.subject.form;
    let fill_in = (!form.0.is_empty() && !form.needs_answers())
        .then(|| button("Change answers", Action::FillIn { gate: id(), digest: digest() }));
    let reject = button("Reject", Action::Reject { gate: id(), digest: digest() });
    [Some(Button { confirm, ..approve }), fill_in, Some(reject), push_back].into_iter().flatten().collect()
}
