//! The digest and `health`: how everything stands, on one screen.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::time::Duration;

use loopbot_model::message::{Message, Span};
use loopbot_model::{
    Attribution, AuditHead, Due, EscalationStatus, LoopFinding, LoopHealth, LoopName, Overview, PassedOver, Presence,
    Reason, RunState, RunSummary, Severity, Snoozed, redacted_line, text, time,
};

use super::lists::run_line;
use super::trust::approved_by;
use super::{Audience, some_of};

const LINES_ON_A_PHONE: usize = 17;

/// Builds the digest. If `audience.most` is `usize::MAX`, nothing is left out.
pub fn digest(overview: &Overview, audience: Audience) -> Message {
    let mut message = Message::silently();
    let mut open = overview.open();
    let room = |on_a_phone: usize| if audience.most == usize::MAX { usize::MAX } else { on_a_phone };
    message.title(first_line(overview));
    if open.is_empty() {
        let snoozed = if overview.snoozed().is_empty() { "" } else { ", apart from those snoozed" };
        let blind = if overview.hosts().1.is_empty() { "" } else { ", but not every host was checked" };
        message.line(format!("No findings{snoozed}{blind}."));
    }
    // Within a severity, findings that have an open card come first, so that they are not the ones left out.
    open.sort_by_key(|item| (Reverse(item.1.finding.severity), overview.gate_for(*item).is_none()));
    let (shown, rest) = open.split_at(open.len().min(room(6)));
    shown.iter().for_each(|item| finding(&mut message, overview, *item));
    message.prose(left_out(overview, rest));
    first_of(&mut message, &overview.other_gates(), room(2), "pending", |message, (run, gate)| {
        let words = format!("⏳ {} · {} · ", run.loop_name, redacted_line(gate.title(), 60));
        message.spans([Span::plain(words), Span::to_card(&gate.id)]);
    });
    let mut escalations = overview.other_escalations();
    escalations.sort_by_key(|each| each.acknowledged.is_some());
    first_of(&mut message, &escalations, room(3), "status", |message, each| {
        let who = each.loop_name.as_ref().map_or("loopbot", LoopName::as_str);
        let age = age(each.raised_at, overview);
        let seen = each.acknowledged.as_ref().map(|seen| format!(" · {} has it", seen.by.name)).unwrap_or_default();
        message.line(format!("🚨 {who} · {} · {age}{seen}", redacted_line(&each.trouble.in_words(), 80)));
    });

    message.gap();
    let fixes = overview.fixes().into_iter().map(|fix| {
        let planner = fix.planned_by.as_ref().map(|agent| format!("planned by {agent}, ")).unwrap_or_default();
        format!("{} on {} ({planner}{})", redacted_line(&fix.title, 40), fix.host, approved_by(&fix.approved_by))
    });
    let offenders = overview.repeat_offenders().into_iter().map(|open| {
        let host = open.finding.host.as_ref().map(|host| format!("{host} ")).unwrap_or_default();
        format!("{host}{} ({} times in 30 days)", redacted_line(&open.finding.key, 40), open.history.returns.len() + 1)
    });
    let snoozed = overview.snoozed().into_iter().map(|(_, open)| text::one_line(&open.finding.headline(), 50));
    let lists = [
        ("Fixed", fixes.collect::<Vec<_>>()),
        ("Repeat offenders", offenders.collect()),
        ("Snoozed", snoozed.collect()),
    ];
    for (label, items) in lists.into_iter().filter(|(_, items)| !items.is_empty()) {
        message.line(format!("{label}: {}.", text::list(items, room(2))));
    }
    models(&mut message, overview, room(2));

    let mut loops: Vec<_> = overview.loops.iter().collect();
    loops.sort_by_key(|each| (worry(each, overview).is_none(), !each.state.has_trigger()));
    let AuditHead { rows, hash } = overview.audit;
    let audit = (rows > 0).then(|| format!("Audit log: {}, head {hash}", text::count(rows as usize, "row")));
    // The loops get the remaining lines, so more of them are shown on a good day.
    let most = room(LINES_ON_A_PHONE.saturating_sub(message.blocks.len() + usize::from(audit.is_some())).max(4));
    first_of(message.gap(), &loops, most, "health", |message, each| _ = message.line(loop_line(each, overview)));
    message.note(own_health(overview));
    audit.into_iter().for_each(|head| _ = message.note(head));
    message
}

/// Adds what the models used, and which loops had to use a fallback.
fn models(message: &mut Message, overview: &Overview, most: usize) {
    if !overview.costs.is_empty() {
        let agents: BTreeSet<_> = overview.costs.iter().map(|cost| &cost.agent).collect();
        message.line(format!("Models ({}): {}.", text::list(agents, 4), super::total(&overview.costs)));
    }
    let fallbacks = overview.loops.iter().filter_map(|each| {
        let recent: Vec<_> = each.state.fallbacks.iter().filter(|answered| answered.at >= overview.since).collect();
        let (Attribution { author, passed_over, .. }, times) =
            (&recent.last()?.attribution, text::count(recent.len(), "time"));
        let why = text::one_line(&PassedOver::all(passed_over), 140);
        Some(format!("⚠️ {} used a fallback {times}. Last, {author} answered, because {why}.", each.name))
    });
    some_of(message, &fallbacks.collect::<Vec<_>>(), most, |message, line| _ = message.line(line));
}

/// Shows the first `most` items, and says which command has the rest.
fn first_of<T>(message: &mut Message, items: &[T], most: usize, verb: &str, mut show: impl FnMut(&mut Message, &T)) {
    items.iter().take(most).for_each(|item| show(message, item));
    if items.len() > most {
        message.prose(format!("and {} more: see `{verb}`.", items.len() - most));
    }
}

/// Summarises the findings that do not fit: how severe they are, and how many have a card.
fn left_out(overview: &Overview, rest: &[LoopFinding<'_>]) -> String {
    let of = |severity: Severity| {
        (rest.iter().filter(|(_, open)| open.finding.severity == severity).count(), severity.upper_case())
    };
    let cards = rest.iter().filter(|item| overview.gate_for(**item).is_some()).count();
    let counts = [of(Severity::High), of(Severity::Medium), of(Severity::Low), (cards, "with a card".into())];
    let counts = counts.iter().filter(|(count, _)| *count > 0).map(|(count, what)| format!("{count} {what}"));
    match rest.len() {
        0 => String::new(),
        more => format!("and {more} more ({}): see `findings`.", text::list(counts, 4)),
    }
}

fn first_line(overview: &Overview) -> String {
    let needs = match overview.things_that_need_a_person() {
        0 => "Nothing needs a person".to_owned(),
        1 => "1 thing needs a person".to_owned(),
        count => format!("{count} things need a person"),
    };
    let (checked, unchecked) = overview.hosts();
    let hosts = match unchecked.len() {
        0 => format!("{} checked", text::count(checked.len(), "host")),
        not => format!(
            "{} of {} checked; not checked: {}",
            checked.len(),
            text::count(checked.len() + not, "host"),
            text::list(unchecked, 5)
        ),
    };
    format!("📋 {needs} · {hosts}")
}

fn finding(message: &mut Message, overview: &Overview, item: LoopFinding<'_>) {
    let found = &item.1.finding;
    let host = found.host.as_ref().map(|host| format!("{} · ", text::one_line(host.as_str(), 40))).unwrap_or_default();
    let words =
        Span::plain(format!(" · {host}{} · {}", redacted_line(&found.title, 70), age(item.1.first_seen, overview)));
    let card = overview.gate_for(item).map(|gate| [Span::plain(" · "), Span::to_card(&gate.id)]);
    let severity =
        if found.severity == Severity::Low { Span::plain("LOW") } else { Span::bold(found.severity.upper_case()) };
    message.spans([severity, words].into_iter().chain(card.into_iter().flatten()));
}

/// Formats an age in its largest unit only.
fn age(since: loopbot_model::Timestamp, overview: &Overview) -> String {
    let seconds = time::between(since, overview.now).as_secs();
    let unit = [86_400, 3600, 60].into_iter().find(|unit| seconds >= *unit).unwrap_or(1);
    time::in_words(Duration::from_secs(seconds - seconds % unit))
}

/// Draws one symbol for each recent run, oldest first.
fn trend(each: &LoopHealth) -> String {
    let mark = |run: &RunSummary| match run.reason {
        Some(reason) if reason.is_failure() => '✗',
        Some(Reason::FindingsOpen) => '!',
        Some(reason) if !reason.state().is_success() => '○',
        Some(_) if run.ended_at.is_some_and(|at| each.had_a_high_finding(at)) => '!',
        Some(_) => '✓',
        None => '○',
    };
    each.runs.iter().rev().map(mark).collect()
}

/// Says what keeps a loop from doing its job, if anything does.
fn worry(each: &LoopHealth, overview: &Overview) -> Option<String> {
    let state = &each.state;
    match (&state.pause, state.presence) {
        (_, Presence::Missing) => Some("its manifest is missing".into()),
        (_, Presence::Unscheduled) => Some("has lost its schedule".into()),
        (Some(pause), _) => {
            Some(format!("{} ({})", text::one_line(&pause.to_string(), 100), age(pause.since, overview)))
        }
        _ if each.is_overdue(overview.now) => Some("overdue".into()),
        _ if state.tally.failures_in_a_row == 1 => Some("its last run ended in trouble".into()),
        _ if state.tally.failures_in_a_row > 1 => {
            Some(format!("{} in a row", text::count(state.tally.failures_in_a_row as usize, "failure")))
        }
        _ => None,
    }
}

fn loop_line(each: &LoopHealth, overview: &Overview) -> String {
    let runs = match (each.endings.len(), each.runs.first()) {
        (0, None) => "has not run yet".to_owned(),
        (0, Some(last)) => format!("{} · last ran {} ago", trend(each), age(last.started_at, overview)),
        (count, _) => format!("{} · {}", trend(each), text::count(count, "run")),
    };
    let worry = worry(each, overview).map(|worry| format!(" · {worry}")).unwrap_or_default();
    let is_judged = each.runs.first().is_some_and(|last| last.is_judged);
    format!("{} {runs}{}{worry}", each.name, if is_judged { " · by a model's judgement only" } else { "" })
}

fn own_health(overview: &Overview) -> String {
    let missed: usize = overview.loops.iter().map(|each| each.state.missed_since(overview.since)).sum();
    let missed = (missed > 0).then(|| format!("{} missed.", text::count(missed, "scheduled run")));
    let troubles: Vec<_> = missed
        .into_iter()
        .chain(overview.troubles.iter().map(|each| text::one_line(&each.replace('`', ""), 160)))
        .collect();
    match troubles.is_empty() {
        true => "loopbot itself: every run on time, every message delivered.".into(),
        false => format!("⚠️ loopbot itself: {}", troubles.join(" ")),
    }
}

/// The answer to `health`.
pub fn health(overview: &Overview, audience: Audience) -> Message {
    let mut message = Message::default();
    match &overview.troubles[..] {
        [] => _ = message.line("✅ The scheduler, the store and the chat links work."),
        troubles => troubles.iter().for_each(|trouble| _ = message.prose(format!("⚠️ {trouble}"))),
    }
    some_of(&mut message, &overview.loops, audience.most, |message, each| {
        let state = &each.state;
        message.gap().title(format!("{} {}", each.name, trend(each)).trim_end());
        message.line(worry(each, overview).map(|worry| format!("⚠️ {worry}")).unwrap_or_default());
        message.line(
            each.runs.first().map_or("Has not run yet.".into(), |last| format!("Last: {}", run_line(last, audience))),
        );
        message.line(match (&state.timetable, state.next_fire().filter(|_| state.pause.is_none())) {
            (Some(timetable), Some(next)) => format!("Next: {} ({})", audience.time(next), timetable.schedule),
            _ if state.pause.is_some() || each.has_stopped() => "Next: none, as things stand.".into(),
            _ if state.has_webhook => "Next: when its webhook is called.".into(),
            _ => "Next: when someone runs it.".into(),
        });
        if let Some(last) = state.missed.last() {
            let at_least = if state.missed.iter().any(|each| each.count as usize >= Due::MOST_COUNTED - 1) {
                "At least "
            } else {
                ""
            };
            let runs = text::count(usize::try_from(state.missed_in_all).unwrap_or(usize::MAX), "run");
            message.line(format!("{at_least}{runs} missed. The latest gap began at {}.", audience.time(last.since)));
        }
        if state.skipped > 0 {
            message.line(format!("{} skipped, for overlap or a pause.", state.skipped));
        }
        for snooze in state.snoozes.iter().filter(|snooze| snooze.until > overview.now).take(audience.most) {
            let what = match &snooze.of {
                Snoozed::Loop => "every finding".into(),
                Snoozed::Host(host) => host.to_string(),
                Snoozed::Finding(id, _) => format!("{} ({})", redacted_line(&id.key, 60), id.tag()),
            };
            let why = snooze.why.as_ref().map(|why| format!(": {}", text::one_line(why, 100))).unwrap_or_default();
            message.line(format!("💤 {what}, until {}, by {}{why}", audience.time(snooze.until), snooze.by.name));
        }
        let own = overview.escalations.iter().filter(|one| one.loop_name.as_ref() == Some(&each.name));
        for one in own.filter(|one| one.status() != EscalationStatus::Resolved) {
            message.line(format!(
                "🚨 {} · since {} · escalation {}",
                one.trouble.in_words(),
                audience.time(one.raised_at),
                one.id
            ));
        }
        if each.runs.iter().any(|run| run.state == RunState::Waiting) {
            message.prose("A run is waiting: see `pending`.");
        }
    });
    message
}

pub fn replica_lost(name: &str, successor: &str) -> Message {
    let mut message = Message::silently();
    message.title("A replica of loopbot has stopped answering");
    message.line(format!("It was {name}. The others go on, and {successor} has handed its work out."));
    message.note("A button that was pressed just now may need pressing again.");
    message
}

/// Builds the message that follows a restart. `missed` lists each loop that was due meanwhile, with how many times it
/// missed and whether it caught up.
pub fn back(away: Duration, was_stopped: bool, missed: &[(LoopName, u32, bool)]) -> Message {
    let mut message = Message::silently();
    message.title(format!("loopbot is back. It was away for {}", time::in_words(Duration::from_secs(away.as_secs()))));
    message.line(if was_stopped { "It had been stopped." } else { "It had crashed, or been killed." });
    some_of(&mut message, missed, 8, |message, (name, count, caught_up)| {
        let then = if *caught_up { "is catching up with one run" } else { "will not catch up" };
        message.line(match count {
            0 => format!("{name} was due, and {then}."),
            count => format!("{name} missed {}, and {then}.", text::count(*count as usize, "run")),
        });
    });
    if missed.is_empty() {
        message.line("It missed no scheduled run.");
    }
    message.note("A button that was pressed meanwhile may need pressing again.");
    message
}
