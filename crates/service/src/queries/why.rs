//! Gathers the evidence behind a card, a finding, or any message of the bot's that someone asks about.

use std::collections::BTreeSet;
use std::time::Duration;

use loopbot_chat::cards::{self, Audience, Background, FindingBackground};
use loopbot_model::message::Message;
use loopbot_model::{
    Finding, FindingTag, GateId, Happening, HostName, LoopName, OpenFinding, Refusal, RunId, Snooze, TimelineEntry,
    Timestamp, Trend, text,
};
use loopbot_store::{Content, OutboxMessage, TimelineOf, Tx};
use serde_json::json;

use crate::Result;
use crate::base::timing::before;
use crate::queries::hosts::{is_on, open_findings};
use crate::queries::{Reply, json};
use crate::transaction::messages::escalation_of;

const MOST_FINDINGS: usize = 2;
const MOST_ENTRIES: u32 = 500;
/// A change this long before a finding may have caused it.
const BEFORE: Duration = Duration::from_secs(24 * 3600);

type Open = (LoopName, OpenFinding, Option<Snooze>);

pub(super) async fn why(tx: &mut Tx, what: &[String], audience: Audience) -> Result<Reply> {
    let (place, typed) = match what {
        [place, typed] => (Some(place), typed),
        _ => (None, what.first().ok_or_else(|| Refusal::BadInput("Name a gate or a finding.".into()))?),
    };
    let open = open_findings(tx, audience.now).await?;
    let is_meant = |(name, open, _): &&Open| {
        let is_there = |place: &String| {
            name.as_str() == place
                || open.finding.host.as_ref().is_some_and(|host| host.as_str().to_lowercase() == *place)
        };
        (open.finding.key.to_lowercase() == *typed || open.id().tag().as_str() == typed) && place.is_none_or(is_there)
    };
    let meant: Vec<_> = open.iter().filter(is_meant).collect();
    let background = match tx.run_of_gate(&typed.as_str().into()).await? {
        Some(run) => of_a_gate(tx, run, &typed.as_str().into(), &open, audience.now).await?,
        None if !meant.is_empty() => of_findings(tx, &meant, &open, audience.now).await?,
        None => {
            let past =
                tx.timeline(TimelineOf::Finding(&typed.as_str().into()), Timestamp::UNIX_EPOCH, MOST_ENTRIES).await?;
            let Some(first) = past.first().filter(|_| !typed.is_empty()) else {
                let typed = text::one_line(&what.join(" "), 80);
                let why =
                    format!("There is no gate or finding `{typed}`. `pending` and `findings` give each one's id.");
                return Err(Refusal::BadInput(why).into());
            };
            let mut message = Message::saying("That finding is no longer open.");
            message.blocks.extend(cards::timeline(Some(typed), first.at, &past, audience).blocks);
            return Ok(Reply::new(message, json!({"gate": null, "findings": [], "changes": past})));
        }
    };
    let finding = |FindingBackground { loop_name, finding, open, snooze, tried, .. }: &FindingBackground| {
        let own = open.as_ref().map_or(json!(finding), |open| json::finding(loop_name, open, snooze.as_ref()));
        json::merged(own, json!({"tried": tried}))
    };
    let findings: Vec<_> = background.findings.iter().map(finding).collect();
    let json = json!({"gate": background.gate.as_ref().map(|(gate, _)| &gate.id), "findings": findings, "changes": background.changes});
    Ok(Reply::new(cards::why(&background, audience), json))
}

/// Returns what is behind one of the bot's messages. It is empty if the message is about no card, finding or host.
pub(crate) async fn of_a_message(tx: &mut Tx, message: &OutboxMessage, now: Timestamp) -> Result<Background> {
    let open = open_findings(tx, now).await?;
    let mut parts = message.key.split(':');
    let is_kept = if let Some(run) = message.run { tx.has_run(run).await? } else { false };
    let run = message.run.filter(|_| is_kept);
    if let (Some("card" | "reminder"), Some(gate), Some(run)) = (parts.next(), parts.next(), run) {
        return of_a_gate(tx, run, &gate.into(), &open, now).await;
    }
    let mut tags: BTreeSet<FindingTag> =
        message.changes.iter().flat_map(|list| &list.lines).map(|line| line.tag.clone()).collect();
    let mut hosts = BTreeSet::new();
    if let Some(id) = escalation_of(&message.key) {
        for concern in tx.escalations_starting_with(id).await?.into_iter().flat_map(|each| each.trouble.about) {
            tags.extend(concern.finding);
            hosts.extend(concern.host);
        }
    } else if let Content::Chart(host, _) = &message.content {
        hosts.insert(host.clone());
    } else if let Some(run) = run.filter(|_| tags.is_empty()) {
        tags.extend(tx.run(run).await?.run.open_findings().map(|seen| seen.id.tag()));
    }
    let meant: Vec<_> = open.iter().filter(|(_, open, _)| tags.contains(&open.id().tag())).collect();
    let mut background = of_findings(tx, &meant, &open, now).await?;
    if background.hosts.is_empty() {
        background.hosts = hosts.into_iter().collect();
        add_surroundings(tx, &mut background, &open, now).await?;
    }
    Ok(background)
}

async fn of_a_gate(tx: &mut Tx, run: RunId, id: &GateId, open: &[Open], now: Timestamp) -> Result<Background> {
    let run = tx.run(run).await?.run;
    let gate = run.gate(id).ok_or(Refusal::UnknownButton)?;
    let evidence: Vec<_> = run.parts_of(gate).filter_map(|part| part.evidence.as_ref()).collect();
    let mut background = Background {
        gate: Some((gate.clone(), run.parts_of(gate).find_map(|part| part.plan().cloned()))),
        more: evidence.len().saturating_sub(MOST_FINDINGS),
        hosts: run.parts_of(gate).filter_map(|part| part.host().cloned()).collect(),
        ..Background::default()
    };
    for each in evidence.into_iter().take(MOST_FINDINGS) {
        let known = open.iter().find(|(name, open, _)| *name == run.loop_name && open.is(&each.id));
        background.findings.push(of_a_finding(tx, &run.loop_name, (&each.id.tag(), &each.finding), known, now).await?);
    }
    add_surroundings(tx, &mut background, open, gate.opened_at.min(now)).await.map(|()| background)
}

async fn of_findings(tx: &mut Tx, meant: &[&Open], open: &[Open], now: Timestamp) -> Result<Background> {
    let hosts = meant.iter().flat_map(|(_, open, _)| open.finding.machines()).flatten();
    let mut seen = BTreeSet::new();
    let hosts: Vec<HostName> = hosts.filter(|host| seen.insert(host.clone())).collect();
    let mut background = Background { more: meant.len().saturating_sub(MOST_FINDINGS), hosts, ..Background::default() };
    for each @ (name, open, _) in meant.iter().take(MOST_FINDINGS) {
        background.findings.push(of_a_finding(tx, name, (&open.id().tag(), &open.finding), Some(each), now).await?);
    }
    add_surroundings(tx, &mut background, open, now).await.map(|()| background)
}

async fn of_a_finding(
    tx: &mut Tx,
    name: &LoopName,
    (tag, finding): (&FindingTag, &Finding),
    known: Option<&Open>,
    now: Timestamp,
) -> Result<FindingBackground> {
    let mut tried = tx.timeline(TimelineOf::Finding(tag), Timestamp::UNIX_EPOCH, MOST_ENTRIES).await?;
    tried.retain(|entry| entry.loop_name.as_ref() == Some(name) && is_a_try(entry));
    let series = if let Some(host) = &finding.host { tx.series(host, now - Trend::REACH).await? } else { Vec::new() };
    Ok(FindingBackground {
        loop_name: name.clone(),
        finding: known.map_or(finding, |(_, open, _)| &open.finding).clone(),
        open: known.map(|(_, open, _)| open.clone()),
        snooze: known.and_then(|(.., snooze)| snooze.clone()),
        series: series.into_iter().find(|series| series.key == finding.key),
        tried,
    })
}

/// An approval is left out, because the entry for its plan names who gave it.
fn is_a_try(entry: &TimelineEntry) -> bool {
    match &entry.what {
        Happening::Decided { verdict, .. } => *verdict != loopbot_model::Verdict::Approve,
        what => matches!(what, Happening::Ran { .. }),
    }
}

/// Adds what else has changed on the first host, from a day before the first finding or else before `since`.
async fn add_surroundings(tx: &mut Tx, background: &mut Background, open: &[Open], since: Timestamp) -> Result<()> {
    let Some(host) = background.hosts.first() else { return Ok(()) };
    let is_own = |key: &str| background.findings.iter().any(|each| each.finding.key == key);
    let began =
        background.findings.iter().filter_map(|each| Some(each.open.as_ref()?.first_seen)).min().unwrap_or(since);
    let is_a_change = |entry: &TimelineEntry| {
        entry.is_a_change()
            || matches!(entry.what, Happening::Found { .. } | Happening::Worse { .. } | Happening::Resolved)
    };
    background.changes = tx.timeline(TimelineOf::Host(host), before(began, BEFORE), MOST_ENTRIES).await?;
    background.changes.retain(|entry| is_a_change(entry) && !entry.key.as_deref().is_some_and(is_own));
    let is_listed = |open: &OpenFinding| background.changes.iter().any(|entry| entry.finding == Some(open.id().tag()));
    let others = open
        .iter()
        .map(|(_, open, _)| open)
        .filter(|open| is_on(open, host) && !is_own(&open.finding.key) && !is_listed(open));
    background.others = others.map(|open| open.finding.clone()).collect();
    Ok(())
}
