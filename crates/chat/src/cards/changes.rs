//! What a loop says unasked: a finding has changed, a card still waits, or the loop itself has stopped or started.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use loopbot_model::message::{Action, Button, ChangeLine, ChangeList, Message, Reported, Span};
use loopbot_model::{
    Announcement, Autonomy, Change, FindingTag, Gate, LoopName, OpenFinding, Pauser, Renewal, RunId, Severity,
    redacted, redacted_line, text, time,
};

use super::trust::what_it_means;
use super::{Audience, RunView, some_of};

const MOST_LISTED: usize = 10;

pub(super) fn changes(view: RunView<'_>, changes: &[(Change, OpenFinding)], can_plan: bool) -> Message {
    let mut message = Message::default();
    let run = view.run;
    if changes.iter().all(|(change, _)| *change == Change::Dropped) {
        return dropped(run.loop_name.as_str(), changes.iter().map(|(_, each)| each).collect());
    }
    let is_resolved = changes.iter().all(|(change, _)| *change == Change::Resolved);
    let tag = match changes {
        [(change, open)] => {
            message.title(format!("{}: {}", label(*change, open), open.finding.headline()));
            message.line(if is_resolved {
                String::new()
            } else {
                text::clip(&redacted(open.finding.detail.as_deref().unwrap_or_default()), 1600)
            });
            message.line(history(*change, open));
            if !is_resolved {
                super::links::add(&mut message, &open.finding);
            }
            Some(open.id().tag())
        }
        all => {
            let count = text::count(all.len(), "finding");
            let worst = all.first().map(|(_, open)| open.finding.headline());
            message.title(match is_resolved {
                true => format!("Resolved: {count} of {}", run.loop_name),
                false => format!("{} · {count}, the worst: {}", run.loop_name, worst.unwrap_or_default()),
            });
            some_of(&mut message, all, MOST_LISTED, |message, (change, open)| match is_resolved {
                true => _ = message.line(open.finding.headline()),
                false => {
                    _ = message.spans([
                        Span::plain(format!("{}: {} · ", label(*change, open), open.finding.headline())),
                        Span::code(open.id().tag()),
                    ])
                }
            });
            None
        }
    };
    let finding = tag.as_ref().map(|tag| format!(" · finding {tag}")).unwrap_or_default();
    let checked = run.inspected_at.unwrap_or(run.started_at);
    message.note(format!("{} · checked {}{finding}", run.name(), view.time(checked, checked)));

    // If a card will follow, the card notifies people and this message stays silent.
    let card_follows = |open: &OpenFinding| {
        can_plan
            && view.manifest.autonomy == Autonomy::Draft
            && run.ending.is_none()
            && open.claimed_by.is_none()
            && !open.finding.is_failed_check()
    };
    message.silent = !changes.iter().any(|(change, open)| {
        open.finding.severity == Severity::High
            && !matches!(change, Change::Resolved | Change::Flapping)
            && !card_follows(open)
    });
    if !is_resolved {
        let can_fix = can_plan && changes.iter().any(|(_, open)| !open.finding.is_failed_check());
        message.buttons = finding_buttons(run.id, tag, can_fix);
    }
    message
}

/// Describes a notice of changes, so that it can be merged with others that also wait to be sent.
pub fn change_list(of: &LoopName, changes: &[(Change, OpenFinding)]) -> ChangeList {
    let line = |(change, open): &(Change, OpenFinding)| ChangeLine {
        tag: open.id().tag(),
        severity: open.finding.severity,
        kind: redacted_line(open.finding.labels.get("alertname").unwrap_or(&open.finding.key), 80),
        label: label(*change, open),
        headline: open.finding.headline(),
    };
    ChangeList { loop_name: of.clone(), lines: changes.iter().map(line).collect() }
}

/// Sums up the changes of several notices. Many of one kind share a line, so that a rare one is not lost among them.
pub fn merged_changes(ChangeList { loop_name, lines }: &ChangeList, silent: bool) -> Message {
    let mut kinds = BTreeMap::<_, Vec<_>>::new();
    lines
        .iter()
        .for_each(|line| kinds.entry((Reverse(line.severity), &line.label, &line.kind)).or_default().push(line));
    let mut kinds: Vec<_> = kinds.into_values().collect();
    kinds.sort_by_key(|alike| (Reverse(alike[0].severity), alike.len()));
    let entries: Vec<_> =
        kinds.iter().flat_map(|alike| alike.chunks(if alike.len() > 3 { alike.len() } else { 1 })).collect();

    let mut message = Message { silent, ..Message::default() };
    let first =
        entries.first().map(|alike| format!(" · {}: {}", alike[0].label, alike[0].headline)).unwrap_or_default();
    message.title(format!("{loop_name} · {}{first}", text::count(lines.len(), "change")));
    some_of(&mut message, &entries, 2 * MOST_LISTED, |message, alike| {
        let ChangeLine { tag, kind, label, headline, .. } = alike[0];
        match alike.len() {
            1 => message.spans([Span::plain(format!("{label}: {headline} · ")), Span::code(tag)]),
            count => message.line(format!("{label}: {count} × {kind}, such as {headline}")),
        };
    });
    message.prose("These came faster than the chat takes messages. `findings` lists the open ones.");
    message
}

pub(super) fn finding_buttons(run: RunId, finding: Option<FindingTag>, can_fix: bool) -> Vec<Button> {
    let why = finding.as_ref().map(|tag| Button::new("Why", Action::Why(tag.to_string())));
    let reported = Reported { run, finding };
    let take = Button::new("I'm on it", Action::Take(reported.clone()));
    let fix = can_fix.then(|| Button::new("Fix now", Action::FixNow(reported.clone())));
    fix.into_iter().chain([take, Button::new("Snooze 24 h", Action::Snooze(reported))]).chain(why).collect()
}

/// Reports findings that were closed although no inspection showed that they are over.
fn dropped(of: &str, findings: Vec<&OpenFinding>) -> Message {
    let mut message = Message::default();
    let reasons: Vec<_> = findings.iter().filter_map(|each| each.history.dropped).collect();
    let Some((worst, why)) = findings.first().zip(reasons.first()) else { return message };
    message.silent = worst.finding.severity != Severity::High;
    match findings.len() {
        1 => _ = message.title(format!("{}: {}", why.label(), worst.finding.headline())),
        count => {
            message.title(format!("{}: {} of {of}", why.label(), text::count(count, "finding")));
            some_of(&mut message, &findings, MOST_LISTED, |message, each| _ = message.line(each.finding.headline()));
        }
    }
    let reasons: BTreeSet<_> = reasons.iter().map(|why| why.in_words()).collect();
    message.line(format!("{} The trouble may still be there.", Vec::from_iter(reasons).join(" ")));
    message.note(format!("{of} · closed without a check"));
    message
}

fn label(change: Change, open: &OpenFinding) -> String {
    match (change, &open.history.renewal) {
        (Change::Renewed | Change::Worse { .. }, Some(Renewal::Spread(members))) => {
            format!("Now also {}", text::list(members.iter().map(|member| text::one_line(member, 60)), 3))
        }
        (Change::Renewed, Some(Renewal::Again)) => "New again".into(),
        (Change::New | Change::Renewed, _) => "New".into(),
        (Change::Worse { .. }, _) => "Worse".into(),
        (Change::BackAgain, _) => "Back again".into(),
        (Change::Flapping, _) => "Flapping".into(),
        (Change::StillOpen, _) => "Still open".into(),
        (Change::Resolved, _) => "Resolved".into(),
        (Change::Dropped, _) => "No longer checked".into(),
    }
}

fn history(change: Change, open: &OpenFinding) -> String {
    let lasted = time::in_words(time::between(open.first_seen, open.history.resolved_at.unwrap_or(open.last_seen)));
    let seen = format!("Seen in {}, over {lasted}.", text::count(open.seen as usize, "run"));
    match change {
        Change::Renewed if open.history.renewal == Some(Renewal::Again) => {
            "It was already open, and has happened again.".into()
        }
        Change::New | Change::Renewed | Change::Dropped => String::new(),
        Change::Worse { was } => format!("It was {}. {seen}", was.upper_case()),
        Change::BackAgain if open.history.returns.len() == 1 => "It had gone, and has come back.".into(),
        Change::BackAgain => {
            format!("It has come back {} in 30 days.", text::count(open.history.returns.len(), "time"))
        }
        Change::Flapping => {
            "It comes and goes. Only the digest will mention it, until it gets worse or settles.".into()
        }
        Change::StillOpen => format!("Its snooze is over. {seen}"),
        Change::Resolved if open.history.is_flapping() => {
            "It was flapping, and has now stayed away for two days.".into()
        }
        Change::Resolved => seen,
    }
}

pub fn reminder(view: RunView<'_>, gate: &Gate) -> Message {
    let mut message = Message::default();
    let hosts = gate.subject.rollout.as_ref().and(gate.place()).map(|hosts| format!("{hosts} · ")).unwrap_or_default();
    let title = || hosts + &text::one_line(gate.title(), 120);
    let about = gate.evidence.as_ref().map_or_else(title, |evidence| evidence.finding.headline());
    if !gate.is_open() {
        message.spans([Span::plain(format!("No longer waiting: {about} · ")), Span::to_card(&gate.id)]);
        return message;
    }
    message.title(format!("⏰ Reminder · {} · still waiting: {about}", view.run.loop_name));
    let expires =
        format!(". If nobody does by {}, it expires and nothing runs.", view.time(gate.expires_at, gate.opened_at));
    message.spans([Span::plain("Nobody has decided "), Span::to_card(&gate.id), Span::plain(expires)]);
    message
}

/// Builds an announcement. `name` is `None` if it is about every loop at once.
pub fn news(name: Option<&LoopName>, news: &Announcement, audience: Audience) -> Message {
    let mut message = Message::silently();
    let who = name.map_or("Every loop", LoopName::as_str);
    let typed = name.map_or("all", LoopName::as_str);
    match news {
        Announcement::Dropped(findings) => return dropped(who, findings.iter().collect()),
        Announcement::Paused(pause) => {
            let until = match pause.by {
                Pauser::StopFile => format!("`.loops/{typed}/STOP` is removed"),
                _ if let Some(until) = pause.until => format!("{}, or `resume {typed}`", audience.time(until)),
                _ => format!("`resume {typed}`"),
            };
            message.title(format!("⏸️ {who} is {pause}"));
            message
                .prose(format!("No schedule or webhook starts a run, and no approved command starts, until {until}."))
        }
        Announcement::Resumed(Some(by)) => message.title(format!("▶️ {who} is resumed by {}", by.name)),
        Announcement::Resumed(None) => message.title(format!("▶️ {who} is resumed, as its STOP file has gone")),
        Announcement::PauseEnded(pause) if pause.is_for_all => {
            message.title("▶️ The pause of every loop has ended, as its time is up")
        }
        Announcement::PauseEnded(_) => message.title(format!("▶️ {who} is resumed, as the time of its pause is up")),
        Announcement::Frozen(freeze) => message
            .title(format!("🧊 Until {}, approved commands are held back by {freeze}", audience.time(freeze.until)))
            .prose(format!(
                "Inspections, cards and escalations go on. An approver can end it with `freeze {} off`.",
                freeze.what
            )),
        Announcement::Unfrozen(freeze, by) => message.title(format!("▶️ {} has ended {freeze}", by.name)),
        Announcement::Taken(by, findings) => {
            let worst = findings.first().map(|open| open.finding.headline()).unwrap_or_default();
            let more = if findings.len() > 1 { format!(" (and {} more)", findings.len() - 1) } else { String::new() };
            message.title(format!("👍 {} is on it: {worst}{more}", by.name))
        }
        Announcement::Retired(by) => {
            message.title(format!("{who} is retired by {}", by.name)).line("It no longer runs unasked.")
        }
        Announcement::Promoted { to, by } => {
            message.title(format!("⬆️ {who} is promoted to {to} by {}", by.name)).line(what_it_means(*to))
        }
        Announcement::Demoted { from, why } => message
            .title(format!("⬇️ {who} is demoted from {from} to draft"))
            .line(format!("{why} {}", what_it_means(Autonomy::Draft))),
    };
    message
}
