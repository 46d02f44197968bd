//! `hosts`, `host` and `timeline`, and the other queries when they are given a host.

use std::collections::BTreeMap;
use std::time::Duration;

use chrono::{NaiveTime, TimeDelta};
use loopbot_chat::cards::{self, Audience, HostPage};
use loopbot_chat::command::Since;
use loopbot_model::{
    ClaimKind, FindingHistory, Freezes, Happening, HostName, LoopName, OpenFinding, Question, Refusal, RunSummary,
    Snooze, Timestamp, text,
};
use loopbot_store::{TimelineOf, Tx};
use serde_json::{Value, json};

use crate::base::timing::before;
use crate::observe::charts::can_be_drawn;
use crate::queries::{Queries, Reply, json};
use crate::transaction::loops::state_of;
use crate::{Error, Result};

const DAY: Duration = Duration::from_secs(24 * 3600);
const MOST_ENTRIES: u32 = 100_000;
/// A chat shows only the newest few lines, and must be answered within seconds.
const MOST_ENTRIES_IN_A_CHAT: u32 = 5000;
/// The runs on a host are looked for among this many of the newest.
const NEWEST_RUNS: u32 = 2000;

/// What a name in a query stands for.
pub(super) enum Named {
    Loop(LoopName),
    Host(HostName),
}

/// Lists every open finding, worst first, with its loop and any snooze.
pub(crate) async fn open_findings(tx: &mut Tx, now: Timestamp) -> Result<Vec<(LoopName, OpenFinding, Option<Snooze>)>> {
    let mut all = Vec::new();
    let mut states = BTreeMap::new();
    for (name, open) in tx.all_findings().await? {
        if !states.contains_key(&name) {
            states.insert(name.clone(), state_of(tx, &name, now).await?);
        }
        let snooze = states[&name].snooze_of(&open, now).cloned();
        all.push((name, open, snooze));
    }
    all.sort_by(|(_, a, _), (_, b, _)| a.order().cmp(&b.order()));
    Ok(all)
}

pub(super) fn is_on(open: &OpenFinding, host: &HostName) -> bool {
    open.finding.machines().iter().flatten().any(|own| own == host)
}

fn start_of(since: Since, Audience { now, zone, .. }: Audience) -> Timestamp {
    let today = now.with_timezone(&zone).naive_local();
    let local = match since {
        Since::Ago(span) => return before(now, span),
        Since::Day(day) => day.and_time(NaiveTime::MIN),
        Since::Time(time) => today.date().and_time(time) - TimeDelta::days((time > today.time()).into()),
    };
    // A time that a change of the clocks has skipped is taken an hour early.
    let earliest = |hours| (local - TimeDelta::hours(hours)).and_local_timezone(zone).earliest();
    earliest(0).or_else(|| earliest(1)).map_or(now, |start| start.to_utc())
}

impl Queries {
    /// A loop wins over a host of the same name.
    pub(super) async fn named(&self, tx: &mut Tx, typed: &str) -> Result<Named> {
        let is_stored = !tx.runs(Some(&typed.into()), 1).await?.is_empty();
        match self.catalog.loop_names(tx, Some(typed)).await {
            Err(Error::Refused(no_such_loop)) if !is_stored => {
                Ok(Named::Host(self.host_named(tx, typed).await?.ok_or(no_such_loop)?))
            }
            Ok(_) | Err(Error::Refused(_)) => Ok(Named::Loop(typed.into())),
            Err(other) => Err(other),
        }
    }

    /// Finds a host of the config, or one that is known only from what was found on it.
    async fn host_named(&self, tx: &mut Tx, typed: &str) -> Result<Option<HostName>> {
        let config = self.base.config();
        let name = HostName::from(config.spelling_of(typed).unwrap_or(typed));
        let is_known = config.hosts.contains_key(&name)
            || !tx.timeline(TimelineOf::Host(&name), Timestamp::UNIX_EPOCH, 1).await?.is_empty();
        Ok((is_known && !typed.is_empty()).then_some(name))
    }

    async fn pages(&self, tx: &mut Tx, names: Vec<HostName>, now: Timestamp) -> Result<Vec<HostPage>> {
        let config = self.base.config();
        let freezes = tx.stored::<Freezes>().await?.unwrap_or_default();
        let page = |name: HostName| HostPage {
            groups: config.hosts.get(&name).map(|host| host.groups.clone()).unwrap_or_default(),
            // No loop is meant, so only a freeze of everything, of a group or of the host counts.
            freeze: freezes.covering(&Question::LOOP.into(), &[&name], &config, now).cloned(),
            checked: None,
            findings: Vec::new(),
            locked_by: None,
            series: Vec::new(),
            fixes: Vec::new(),
            name,
        };
        let mut pages: BTreeMap<_, _> = names.into_iter().map(|name| (name.clone(), page(name))).collect();
        for name in tx.loop_names().await? {
            for (host, at) in state_of(tx, &name, now).await?.checked.iter() {
                pages.entry(host.clone()).and_modify(|page| page.checked = page.checked.max(Some(*at)));
            }
        }
        for each in open_findings(tx, now).await? {
            for host in each.1.finding.machines().into_iter().flatten() {
                pages.entry(host).and_modify(|page| page.findings.push(each.clone()));
            }
        }
        for claim in tx.host_claims().await?.into_iter().filter(|claim| claim.kind == ClaimKind::Unknown) {
            pages.entry(claim.host).and_modify(|page| page.locked_by = Some(claim.run));
        }
        let mut pages: Vec<_> = pages.into_values().collect();
        pages.sort_by_key(|page| std::cmp::Reverse(page.findings.first().map(|(_, open, _)| open.finding.severity)));
        Ok(pages)
    }

    pub(super) async fn hosts(&self, tx: &mut Tx, audience: Audience) -> Result<Reply> {
        let pages = self.pages(tx, self.base.config().hosts.keys().cloned().collect(), audience.now).await?;
        Ok(Reply::new(cards::hosts(&pages, audience), pages.iter().map(page_as_json).collect()))
    }

    pub(super) async fn host(&self, tx: &mut Tx, typed: &str, audience: Audience) -> Result<Reply> {
        let names = self.host_named(tx, typed).await?.into_iter().collect();
        let Some(mut page) = self.pages(tx, names, audience.now).await?.pop() else {
            let hint = text::suggest(typed, self.base.config().hosts.keys());
            return Err(Refusal::BadInput(format!("There is no host `{}`. {hint}", text::one_line(typed, 60))).into());
        };
        let month = before(audience.now, FindingHistory::MEMORY);
        page.series = tx.series(&page.name, month).await?;
        page.fixes = tx.timeline(TimelineOf::Host(&page.name), month, MOST_ENTRIES_IN_A_CHAT).await?;
        page.fixes.retain(|entry| matches!(entry.what, Happening::Ran { .. }));
        let json = json::merged(page_as_json(&page), json!({"measurements": page.series, "fixes": page.fixes}));
        let chart = page.series.iter().any(can_be_drawn).then(|| page.name.clone());
        Ok(Reply { chart, ..Reply::new(cards::host(&page, audience), json) })
    }

    pub(super) async fn timeline(
        &self,
        tx: &mut Tx,
        name: Option<&str>,
        since: Option<Since>,
        audience: Audience,
    ) -> Result<Reply> {
        let since = start_of(since.unwrap_or(Since::Ago(DAY)), audience);
        let named = if let Some(name) = name { Some(self.named(tx, name).await?) } else { None };
        let of = match &named {
            Some(Named::Loop(name)) => TimelineOf::Loop(name),
            Some(Named::Host(name)) => TimelineOf::Host(name),
            None => TimelineOf::Everything,
        };
        let most = if audience.most == usize::MAX { MOST_ENTRIES } else { MOST_ENTRIES_IN_A_CHAT };
        let entries = tx.timeline(of, since, most).await?;
        let audience = Audience { most: audience.most.saturating_mul(2), ..audience };
        let mut message = cards::timeline(name, since, &entries, audience);
        if entries.len() == most as usize {
            message
                .note(format!("Only the newest {most} entries were read. Name a host or a loop to see further back."));
        }
        Ok(Reply::new(message, json!(entries)))
    }

    /// Lists the newest runs that covered a host.
    pub(super) async fn runs_on(&self, tx: &mut Tx, host: &HostName, most: usize) -> Result<Vec<RunSummary>> {
        let config = self.base.config();
        let mut may_cover = BTreeMap::new();
        let mut runs = Vec::new();
        for run in tx.runs(None, NEWEST_RUNS).await? {
            let name = &run.name.loop_name;
            if !may_cover.contains_key(name) {
                let version = tx.last_good(name).await?;
                may_cover.insert(
                    name.clone(),
                    version.is_none_or(|it| config.host_among(host, &it.manifest.hosts).is_some()),
                );
            }
            if runs.len() < most && may_cover[name] && tx.run(run.name.id).await?.run.hosts.contains(host) {
                runs.push(run);
            }
        }
        Ok(runs)
    }
}

fn page_as_json(page: &HostPage) -> Value {
    let findings = page.findings.iter().map(|(name, open, snooze)| json::finding(name, open, snooze.as_ref()));
    json!({
        "name": page.name, "groups": page.groups, "checked_at": page.checked, "findings": findings.collect::<Value>(),
        "locked": page.locked_by.is_some(), "frozen_until": page.freeze.as_ref().map(|freeze| freeze.until),
    })
}
