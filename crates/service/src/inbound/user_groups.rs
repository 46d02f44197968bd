//! Asks Slack, again and again, who is in each user group that is named as an approver.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use loopbot_chat::{Chat, Failure};
use loopbot_engine::LoopEvent;
use loopbot_model::{Cause, Config, GroupId, Timestamp, time};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use crate::Result;
use crate::base::Base;
use crate::base::groups::{GroupMembers, KnownGroups};
use crate::base::timing::until_next;
use crate::catalog::Catalog;
use crate::transaction::Transactions;

/// Slack allows 20 such calls a minute.
const BETWEEN_READS: Duration = Duration::from_secs(60);
const AFTER_A_FAILURE: Duration = Duration::from_secs(15);
/// A group that gives no rights is escalated once it has failed for this long, so a brief failure at startup is not.
const LASTING_FAILURE: Duration = Duration::from_secs(30);
const BETWEEN_ROUNDS: Duration = Duration::from_secs(1);

pub(crate) struct GroupReader {
    base: Arc<Base>,
    catalog: Arc<Catalog>,
    transactions: Arc<Transactions>,
    slack: Arc<dyn Chat>,
    /// The groups as the store has them. This is `None` until they have been read from it.
    stored: Option<KnownGroups>,
    groups: KnownGroups,
    /// The lasting trouble that was last reported to the store.
    escalated: Option<String>,
    asked: BTreeMap<GroupId, Timestamp>,
    /// When Slack last said to wait, and for how long.
    throttled: Option<(Timestamp, Duration)>,
    surveyed: Option<(Timestamp, Arc<Config>)>,
    /// The approvers that each version of a loop names, cached so that a version is read only once.
    names: BTreeMap<String, Vec<String>>,
}

/// Whether `span` has passed. It also returns true if the clock has gone back.
fn has_passed(span: Duration, since: Timestamp, now: Timestamp) -> bool {
    now < since || time::between(since, now) >= span
}

/// Ends the groups' rights and escalations once Slack has been removed from the config, as no reader runs to do that.
pub(crate) async fn forget_groups(base: &Base, transactions: &Transactions) -> Result<()> {
    if base.store.read().await?.stored::<KnownGroups>().await?.is_none() {
        return Ok(());
    }
    let mut transaction = transactions.begin().await?;
    transaction.tx.set_stored(None::<&KnownGroups>).await?;
    transaction.loop_event(None, LoopEvent::Checked { cause: Cause::GroupUnknown, problem: None }).await?;
    transaction.commit().await
}

impl GroupReader {
    pub fn new(base: Arc<Base>, catalog: Arc<Catalog>, transactions: Arc<Transactions>, slack: Arc<dyn Chat>) -> Self {
        Self {
            base,
            catalog,
            transactions,
            slack,
            stored: None,
            groups: KnownGroups::default(),
            escalated: None,
            asked: BTreeMap::new(),
            throttled: None,
            surveyed: None,
            names: BTreeMap::new(),
        }
    }

    pub async fn keep_reading(mut self, stop: CancellationToken) {
        while !stop.is_cancelled() {
            let error = self.round(&stop).await.err().map(|error| error.to_string());
            self.base.health.task_failed("Slack's user groups cannot be kept up to date", error);
            stop.run_until_cancelled(sleep(until_next(BETWEEN_ROUNDS))).await;
        }
    }

    async fn round(&mut self, stop: &CancellationToken) -> Result<()> {
        if self.stored.is_none() {
            self.groups = self.base.store.read().await?.stored().await?.unwrap_or_default();
            self.stored = Some(self.groups.clone());
            // An escalation from before this start must be closed or renewed.
            self.escalated = (!self.groups.0.is_empty()).then(String::new);
        }
        self.survey().await?;
        while let Some(group) = self.most_overdue() {
            let asked = self.base.now();
            let slack = self.slack.clone();
            let Some(answer) = stop.run_until_cancelled(slack.members(&group)).await else { return Ok(()) };
            self.note(group, asked, answer);
            self.save().await?;
        }
        self.save().await
    }

    /// Finds the groups that are named: by the config, by a loop, or by the older version that a run still has.
    async fn survey(&mut self) -> Result<()> {
        let now = self.base.now();
        let config = self.base.setup.config.current().0;
        let is_recent =
            |(at, of): (Timestamp, Arc<_>)| !has_passed(BETWEEN_READS, at, now) && Arc::ptr_eq(&of, &config);
        if !self.catalog.has_changed.swap(false, Ordering::Relaxed) && self.surveyed.clone().is_some_and(is_recent) {
            return Ok(());
        }
        self.surveyed = None;
        let mut tx = self.base.store.read().await?;
        let mut names = BTreeMap::new();
        for version in tx.versions_in_use().await? {
            let own = match self.names.remove(&version) {
                Some(known) => known,
                // The config's defaults are added below, as they can change.
                None => Config::default().loop_approver_names(&tx.snapshot(version.clone()).await?.manifest),
            };
            names.insert(version, own);
        }
        let lists = names.values().chain([&config.defaults.approvers]);
        let named: BTreeSet<_> = lists.flat_map(|list| config.groups_in(list)).collect();
        let named = named.into_iter().chain(config.groups.of_role.values().cloned());
        self.groups =
            KnownGroups(named.map(|id| (id.clone(), self.groups.0.get(&id).cloned().unwrap_or_default())).collect());
        self.asked.retain(|group, _| self.groups.0.contains_key(group));
        (self.names, self.surveyed) = (names, Some((now, config)));
        Ok(())
    }

    fn most_overdue(&self) -> Option<GroupId> {
        let now = self.base.now();
        if self.throttled.is_some_and(|(since, delay)| !has_passed(delay, since, now)) {
            return None;
        }
        let is_due = |(group, known): &(&GroupId, &GroupMembers)| {
            let wait = if known.failing.is_some() { AFTER_A_FAILURE } else { BETWEEN_READS };
            self.asked.get(*group).is_none_or(|at| has_passed(wait, *at, now))
        };
        self.groups.0.iter().filter(is_due).map(|(group, _)| group).min_by_key(|group| self.asked.get(*group)).cloned()
    }

    fn note(&mut self, group: GroupId, asked: Timestamp, answer: std::result::Result<BTreeSet<String>, Failure>) {
        let known = self.groups.0.entry(group.clone()).or_default();
        match answer {
            Ok(members) => {
                if members != known.members {
                    tracing::info!(%group, ?members, "the members of a user group have changed");
                }
                *known = GroupMembers { members, as_of: Some(asked), failing: None };
            }
            Err(failure) => {
                let why = self.base.redact(&in_words(&failure));
                let before = known.failing.take();
                if before.as_ref().is_none_or(|(old, _)| *old != why) {
                    tracing::warn!(%group, why, "cannot read a user group");
                }
                match failure {
                    // A refusal is an answer and not an outage: the group may have been deleted.
                    Failure::Refused(_) => *known = GroupMembers::default(),
                    Failure::Throttled(delay) => self.throttled = Some((self.base.now(), delay)),
                    _ => {}
                }
                known.failing = Some((why, before.map_or(asked, |(_, since)| since)));
            }
        }
        self.asked.insert(group, asked);
    }

    /// Updates the rights in memory before storing them, so that a failing store cannot keep someone in a group.
    async fn save(&mut self) -> Result<()> {
        self.base.groups.set(self.groups.clone());
        let now = self.base.now();
        let has_lapsed = |(_, known): &(&GroupId, &GroupMembers)| {
            !known.counts(now) && known.failing.as_ref().is_some_and(|(_, at)| has_passed(LASTING_FAILURE, *at, now))
        };
        let lapsed = self.groups.0.iter().filter(has_lapsed).filter_map(|(group, known)| known.trouble(group, now));
        let trouble = Some(lapsed.take(10).collect::<Vec<_>>().join("\n")).filter(|words| !words.is_empty());
        if self.stored.as_ref() == Some(&self.groups) && trouble == self.escalated {
            return Ok(());
        }
        let mut transaction = self.transactions.begin().await?;
        transaction.tx.set_stored(Some(&self.groups)).await?;
        if trouble != self.escalated {
            transaction
                .loop_event(None, LoopEvent::Checked { cause: Cause::GroupUnknown, problem: trouble.clone() })
                .await?;
        }
        transaction.commit().await?;
        (self.stored, self.escalated) = (Some(self.groups.clone()), trouble);
        Ok(())
    }
}

fn in_words(failure: &Failure) -> String {
    let fix = match failure {
        Failure::Refused(code) if code == "missing_scope" => {
            " Add the scope usergroups:read, and install the app again."
        }
        Failure::Refused(code) if code == "no_such_subteam" => " Check its id, and that it is not disabled.",
        _ => "",
    };
    format!("{failure}.{fix}")
}
