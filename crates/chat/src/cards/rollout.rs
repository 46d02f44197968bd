//! The parts of a card that are particular to a rollout: its hosts, its distinct plans, its waves and its progress.

use loopbot_model::message::{Message, Span};
use loopbot_model::{After, Applied, Gate, GateState, Offer, Plan, Rollout, redacted_line, text};

use super::card::{activity, address, held, plan_body, risk};
use super::{RunView, some_of};

/// A line of progress names this many hosts. The list of where the plans run always names them all.
const MOST_NAMED: usize = 20;

/// Puts equal keys together, in the order in which each first comes.
fn grouped<K: PartialEq, V>(pairs: impl Iterator<Item = (K, V)>) -> Vec<(K, Vec<V>)> {
    let mut groups: Vec<(K, Vec<V>)> = Vec::new();
    for (key, value) in pairs {
        match groups.iter_mut().rfind(|(known, _)| *known == key) {
            Some((_, values)) => values.push(value),
            None => groups.push((key, vec![value])),
        }
    }
    groups
}

pub(super) fn question(card: &mut Message, view: RunView<'_>, gate: &Gate) {
    let hosts = gate.place().unwrap_or_default();
    let findings = view.run.parts_of(gate).filter_map(|part| Some(&part.evidence.as_ref()?.finding));
    let prefix = super::trust::title_prefix(gate);
    match findings.min_by_key(|finding| std::cmp::Reverse(finding.severity)) {
        Some(worst) => {
            card.title(format!(
                "{prefix}{} · {hosts} · {}",
                worst.severity.upper_case(),
                redacted_line(&worst.title, 330)
            ));
            card.spans([Span::plain("Plan: "), Span::bold(gate.title())])
        }
        None => card.title(format!("{prefix}{} · {hosts} · {}", view.run.loop_name, redacted_line(gate.title(), 120))),
    };
    card.line(gate.subject.prompt.as_deref().unwrap_or_default());
}

/// Shows each distinct plan once, with all of its hosts, and then the waves.
pub(super) fn plans(card: &mut Message, view: RunView<'_>, gate: &Gate) {
    let Some(rollout) = gate.subject.rollout.as_deref() else { return };
    let offers = view.run.parts_of(gate).filter_map(|part| part.subject.offer.as_ref());
    // Plans that differ in anything but their host and their explanation are never shown as one.
    let groups =
        grouped(offers.map(|offer| (Plan { host: "".into(), why: None, finding: None, ..offer.plan.clone() }, offer)));
    for (plan, offers) in &groups {
        card.gap();
        if plan.title != rollout.title {
            card.title(&plan.title);
        }
        reasons(card, offers);
        let places = grouped(offers.iter().map(|offer| (address(offer), offer.plan.host.as_str())));
        let places: Vec<_> =
            places.iter().map(|(address, hosts)| format!("{} ({address})", hosts.join(", "))).collect();
        let count = Span::bold(text::count(offers.len(), "host"));
        card.spans([
            Span::plain("Runs on "),
            count,
            Span::plain(", "),
            risk(plan),
            Span::plain(format!(": {}", places.join(", "))),
        ]);
        plan_body(card, plan);
    }
    card.gap().line(waves(rollout));
    let left_out = grouped(rollout.left_out.iter().map(|(host, why)| (why, host)));
    for (why, hosts) in left_out.iter().take(5) {
        card.line(format!("Left out: {}. {why}", text::list(hosts, usize::MAX)));
    }
    let others: Vec<_> = left_out.iter().skip(5).flat_map(|(_, hosts)| hosts).collect();
    if !others.is_empty() {
        card.line(format!("Left out for other reasons: {}.", text::list(others, usize::MAX)));
    }
}

/// Shows why these hosts need their plan. If the reasons differ, it shows the first few.
fn reasons(card: &mut Message, offers: &[&Offer]) {
    match &grouped(offers.iter().filter_map(|offer| Some((offer.plan.why.as_deref()?, &offer.plan.host))))[..] {
        [(why, hosts)] if hosts.len() == offers.len() => _ = card.line(*why),
        all => some_of(card, all, 3, |card, (why, hosts)| _ = card.line(format!("{}: {why}", text::list(hosts, 3)))),
    }
}

fn waves(Rollout { waves, max_failures, hosts, .. }: &Rollout) -> String {
    let runs = waves.chunk_by(|a, b| a == b).map(|run| match run {
        [size, _, _, _, ..] => format!("{} waves of {size}", run.len()),
        few => few.iter().map(ToString::to_string).collect::<Vec<_>>().join(", "),
    });
    let first = hosts.first().filter(|_| waves.first() == Some(&1)).map(|(host, _)| format!(", starting with {host}"));
    let stops = match *max_failures as usize {
        0 => "It stops at the first host that fails.".to_owned(),
        allowed if allowed >= hosts.len() => "It goes on even if hosts fail.".to_owned(),
        allowed => format!(
            "It stops when more than {} failed.",
            if allowed == 1 { "1 host has".into() } else { format!("{allowed} hosts have") }
        ),
    };
    format!("Hosts in each wave: {}{}. {stops}", runs.collect::<Vec<_>>().join(", "), first.unwrap_or_default())
}

/// Names the hosts that have been taken out of the rollout, with the reasons.
pub(super) fn skipped(card: &mut Message, view: RunView<'_>, gate: &Gate) {
    let why = |part: &Gate| match (&part.state, part.result()) {
        (GateState::Skipped { why }, _) => Some(why.clone()),
        (_, Some(stale @ Applied::Stale(_))) => Some(stale.to_string()),
        _ => None,
    };
    let all = grouped(view.run.parts_of(gate).filter_map(|part| Some((why(part)?, part.host()?))));
    some_of(card, &all, 5, |card, (why, hosts)| {
        _ = card.line(format!("Skipped: {}. {why}", text::list(hosts, MOST_NAMED)))
    });
}

pub(super) fn progress(card: &mut Message, view: RunView<'_>, gate: &Gate) {
    let mut tally = view.run.tally(gate);
    let count = format!("{} of {} done", tally.passed.len(), view.run.parts_of(gate).count());
    card.title(match gate.result() {
        None => format!("🔄 {count}"),
        Some(Applied::Verified) => format!("✅ {count}, and their checks passed"),
        Some(Applied::Unverified) => format!("✅ {count}"),
        Some(Applied::Failed(_)) => format!("❌ {count}"),
        Some(Applied::Unknown(_)) => format!("❓ {count}"),
        Some(Applied::Stale(why) | Applied::Stopped(why)) => format!("✋ {count}: {why}"),
    });
    for (doing, hosts) in grouped(tally.under_way.drain(..).filter_map(|part| Some((activity(part), part.host()?)))) {
        card.line(format!("{doing}: {}.", text::list(hosts, MOST_NAMED)));
    }
    if let Some(first) = view.run.parts_of(gate).find(|part| part.blocked_by.is_some()) {
        held(card, view, first);
    }
    let troubled = [&tally.unknown[..], &tally.failed[..]].concat();
    some_of(card, &troubled, 3, |card, part| {
        card.line(format!(
            "{} · {}",
            part.place().unwrap_or_default(),
            part.result().map(ToString::to_string).unwrap_or_default()
        ));
        let last = part.executions().last().and_then(|last| last.ended.as_ref());
        card.code(last.map(|ended| text::last_lines(&ended.tail, 5, 500)).unwrap_or_default());
    });
    skipped(card, view, gate);
    tally.skipped.clear();
    if gate.result().is_some_and(|result| !result.passed()) {
        tally.in_words(MOST_NAMED).into_iter().for_each(|line| _ = card.line(line));
    }
    let inspected = view.run.parts_of(gate).filter_map(|part| Some((part.after.as_ref()?, part.host()?)));
    for (_, alike) in grouped(inspected.map(|(after, host)| (std::mem::discriminant(after), (after, host)))) {
        let (count, named) =
            (text::count(alike.len(), "host"), text::list(alike.iter().map(|(_, host)| host), MOST_NAMED));
        card.line(match alike[0].0 {
            After::Resolved => format!("Inspected again: the finding is gone on {count}."),
            After::StillOpen(_) => format!("Inspected again, and still open on {named}."),
            After::AlertAwaited(_) => format!("⏳ Waiting for the alert to resolve on {named}."),
            After::AlertResolved => format!("The alert has resolved on {count}."),
            After::AlertStillFiring => format!("⚠️ The alert has not resolved in time on {named}."),
        });
    }
}
