//! Asks Slack, again and again, who is in each user group that is named as an approver.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use loopbot_chat::{Chat, Failure};
use loopbot_model::{Cause, Directory, GroupId, Timestamp, Trouble, time};
use tokio_util::sync::CancellationToken;

use crate::clock::until_next;
use crate::rosters::{Roster, Rosters};
use crate::{Result, Service};

/// Slack allows 20 such calls a minute.
const BETWEEN_READS: Duration = Duration::from_secs(60);
const AFTER_A_FAILURE: Duration = Duration::from_secs(15);
/// A group that gives no rights is escalated once it has failed for this long, which a hiccup at the start does not.
const LASTING_FAILURE: Duration = Duration::from_secs(30);
const BETWEEN_ROUNDS: Duration = Duration::from_secs(1);

struct Reader {
    service: Arc<Service>,
    slack: Arc<dyn Chat>,
    /// `None` until they have been read from the store.
    stored: Option<Rosters>,
    rosters: Rosters,
    /// What the store has been told of lasting trouble.
    escalated: Option<String>,
    asked: BTreeMap<GroupId, Timestamp>,
    /// When Slack last said to wait, and for how long.
    throttled: Option<(Timestamp, Duration)>,
    surveyed: Option<(Timestamp, Arc<Directory>)>,
    /// What each version of a loop names as approvers, so that it is read only once.
    names: BTreeMap<String, Vec<String>>,
}

/// Also if the clock has gone back.
fn has_passed(span: Duration, since: Timestamp, now: Timestamp) -> bool {
    now < since || time::between(since, now) >= span
}

impl Service {
    pub(crate) async fn keep_reading_groups(self: Arc<Self>, slack: Arc<dyn Chat>, stop: CancellationToken) {
        let mut reader = Reader {
            service: self.clone(),
            slack,
            stored: None,
            rosters: Rosters::default(),
            escalated: None,
            asked: BTreeMap::new(),
            throttled: None,
            surveyed: None,
            names: BTreeMap::new(),
        };
        while !stop.is_cancelled() {
            let error = reader.round(&stop).await.err().map(|error| error.to_string());
            self.vitals.chore("Slack's user groups cannot be kept up to date", error);
            stop.run_until_cancelled(tokio::time::sleep(until_next(BETWEEN_ROUNDS))).await;
        }
    }

    /// For a bot that no longer has Slack, and so no reader to do it.
    pub(crate) async fn forget_groups(self: &Arc<Self>) -> Result<()> {
        if self.store.read().await?.mark::<Rosters>().await?.is_none() {
            return Ok(());
        }
        let mut turn = self.turn().await?;
        turn.tx.set_mark(None::<&Rosters>).await?;
        turn.note(None, |watch| watch.recover(&Cause::GroupUnknown)).await?;
        turn.commit().await
    }
}

impl Reader {
    async fn round(&mut self, stop: &CancellationToken) -> Result<()> {
        if self.stored.is_none() {
            self.rosters = self.service.store.read().await?.mark().await?.unwrap_or_default();
            self.stored = Some(self.rosters.clone());
            // Any escalation of the last run's must be closed, or renewed.
            self.escalated = (!self.rosters.0.is_empty()).then(String::new);
        }
        self.survey().await?;
        while let Some(group) = self.most_overdue() {
            let (asked, slack) = (self.service.now(), self.slack.clone());
            let Some(answer) = stop.run_until_cancelled(slack.members(&group)).await else { return Ok(()) };
            self.note(group, asked, answer);
            self.save().await?;
        }
        self.save().await
    }

    /// Finds the groups that are named: by the config, by a loop, or by the older version that a run still has.
    async fn survey(&mut self) -> Result<()> {
        let (now, config) = (self.service.now(), self.service.setup.directory.current().0);
        let is_recent =
            |(at, of): (Timestamp, Arc<_>)| !has_passed(BETWEEN_READS, at, now) && Arc::ptr_eq(&of, &config);
        if !self.service.loops_have_changed.swap(false, Ordering::Relaxed)
            && self.surveyed.clone().is_some_and(is_recent)
        {
            return Ok(());
        }
        self.surveyed = None;
        let (mut tx, mut names) = (self.service.store.read().await?, BTreeMap::new());
        for version in tx.versions_in_use().await? {
            let own = match self.names.remove(&version) {
                Some(known) => known,
                // The config's defaults are added below, as they can change.
                None => Directory::default().loop_approver_names(&tx.snapshot(version.clone()).await?.manifest),
            };
            names.insert(version, own);
        }
        let lists = names.values().chain([&config.defaults.approvers]);
        let named: BTreeSet<_> = lists.flat_map(|list| config.groups_in(list)).collect();
        let named = named.into_iter().chain(config.groups.of_role.values().cloned());
        self.rosters =
            Rosters(named.map(|id| (id.clone(), self.rosters.0.get(&id).cloned().unwrap_or_default())).collect());
        self.asked.retain(|group, _| self.rosters.0.contains_key(group));
        (self.names, self.surveyed) = (names, Some((now, config)));
        Ok(())
    }

    fn most_overdue(&self) -> Option<GroupId> {
        let now = self.service.now();
        if self.throttled.is_some_and(|(since, delay)| !has_passed(delay, since, now)) {
            return None;
        }
        let is_due = |(group, roster): &(&GroupId, &Roster)| {
            let wait = if roster.failing.is_some() { AFTER_A_FAILURE } else { BETWEEN_READS };
            self.asked.get(*group).is_none_or(|at| has_passed(wait, *at, now))
        };
        self.rosters.0.iter().filter(is_due).map(|(group, _)| group).min_by_key(|group| self.asked.get(*group)).cloned()
    }

    fn note(&mut self, group: GroupId, asked: Timestamp, answer: std::result::Result<BTreeSet<String>, Failure>) {
        let roster = self.rosters.0.entry(group.clone()).or_default();
        match answer {
            Ok(members) => {
                if members != roster.members {
                    tracing::info!(%group, ?members, "the members of a user group have changed");
                }
                *roster = Roster { members, as_of: Some(asked), failing: None };
            }
            Err(failure) => {
                let (why, before) = (self.service.redact(&in_words(&failure)), roster.failing.take());
                if before.as_ref().is_none_or(|(old, _)| *old != why) {
                    tracing::warn!(%group, why, "cannot read a user group");
                }
                match failure {
                    // That is an answer, and not an outage: the group may be gone.
                    Failure::Refused(_) => *roster = Roster::default(),
                    Failure::Throttled(delay) => self.throttled = Some((self.service.now(), delay)),
                    _ => {}
                }
                roster.failing = Some((why, before.map_or(asked, |(_, since)| since)));
            }
        }
        self.asked.insert(group, asked);
    }

    /// Rights change first, so that a store which fails cannot keep someone in a group.
    async fn save(&mut self) -> Result<()> {
        self.service.roll.set(self.rosters.clone());
        let now = self.service.now();
        let has_lapsed = |(_, roster): &(&GroupId, &Roster)| {
            !roster.counts(now) && roster.failing.as_ref().is_some_and(|(_, at)| has_passed(LASTING_FAILURE, *at, now))
        };
        let lapsed = self.rosters.0.iter().filter(has_lapsed).filter_map(|(group, roster)| roster.trouble(group, now));
        let trouble = Some(lapsed.take(10).collect::<Vec<_>>().join("\n")).filter(|words| !words.is_empty());
        if self.stored.as_ref() == Some(&self.rosters) && trouble == self.escalated {
            return Ok(());
        }
        let mut turn = self.service.turn().await?;
        turn.tx.set_mark(Some(&self.rosters)).await?;
        if trouble != self.escalated {
            let tell = |watch: &mut loopbot_engine::Watch<'_>| match &trouble {
                Some(words) => watch.ensure(Trouble::new(Cause::GroupUnknown, words)),
                None => watch.recover(&Cause::GroupUnknown),
            };
            turn.note(None, tell).await?;
        }
        turn.commit().await?;
        (self.stored, self.escalated) = (Some(self.rosters.clone()), trouble);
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
