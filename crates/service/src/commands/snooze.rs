//! Snooze and Fix now. Works out which findings a command or a press refers to.

use std::collections::BTreeSet;
use std::time::Duration;

use loopbot_chat::cards::replies;
use loopbot_engine::{LoopEvent, RunRequest, policy};
use loopbot_model::message::Reported;
use loopbot_model::{HostName, LoopName, OpenFinding, Refusal, Snooze, Snoozed, text};

use crate::commands::{Accepted, Handler};
use crate::transaction::loops::state_of;
use crate::{Error, Result};

/// What is to be snoozed, in each loop that it concerns.
struct SnoozeTargets {
    words: String,
    targets: Vec<(LoopName, Snoozed)>,
}

fn findings_meant(name: &LoopName, findings: &[OpenFinding]) -> SnoozeTargets {
    let words = match findings {
        [only] => format!("“{}”", text::one_line(&only.finding.headline(), 80)),
        all => format!("{} of {name}", text::count(all.len(), "finding")),
    };
    SnoozeTargets {
        words,
        targets: findings
            .iter()
            .map(|open| (name.clone(), Snoozed::Finding(open.id(), open.finding.severity)))
            .collect(),
    }
}

impl Handler<'_, '_> {
    pub(super) async fn snooze_typed(
        &mut self,
        what: &[String],
        wait: Duration,
        why: Option<String>,
    ) -> Result<Accepted> {
        let meant = self.meant_by(what).await?;
        self.snooze(meant, wait, why.map(|why| text::one_line(&why, 300))).await
    }

    pub(super) async fn snooze_pressed(&mut self, reported: &Reported) -> Result<Accepted> {
        let (name, mut findings) = self.still_open(reported).await?;
        let state = state_of(&mut self.transaction.tx, &name, self.transaction.now).await?;
        let lasting = findings.iter().find_map(|open| policy::longer_snooze(open, &state, self.transaction.now));
        findings.retain(|open| policy::longer_snooze(open, &state, self.transaction.now).is_none());
        if let Some(snooze) = lasting.filter(|_| findings.is_empty()) {
            let until = self.transaction.audience(0).time(snooze.until);
            return Err(Refusal::AlreadySettled(format!("{} snoozed it until {until}.", snooze.by.name)).into());
        }
        self.snooze(findings_meant(&name, &findings), Snooze::USUAL, None).await
    }

    pub(super) async fn fix_now(&mut self, reported: &Reported) -> Result<Accepted> {
        let (name, mut findings) = self.still_open(reported).await?;
        findings.retain(|open| open.claimed_by.is_none());
        if findings.is_empty() {
            return Err(Refusal::AlreadySettled(
                "A run is already planning for it, or asking about it. See `pending`.".into(),
            )
            .into());
        }
        let focus = findings.iter().map(OpenFinding::id).collect();
        self.start_by_button(&name, RunRequest { focus, ..self.run_request() }).await
    }

    pub(super) async fn still_open(
        &mut self,
        Reported { run, finding }: &Reported,
    ) -> Result<(LoopName, Vec<OpenFinding>)> {
        if !self.transaction.tx.has_run(*run).await? && !self.transaction.tx.has_finished(*run).await? {
            return Err(Refusal::UnknownButton.into());
        }
        let run = self.transaction.tx.run(*run).await?.run;
        let mut open = self.transaction.tx.findings(&run.loop_name).await?;
        open.retain(|open| policy::was_shown(open, &run, finding.as_ref()));
        match open.is_empty() {
            true => Err(Refusal::AlreadySettled("It is no longer open.".into()).into()),
            false => Ok((run.loop_name, open)),
        }
    }

    /// Works out which loop, group, host or finding was typed. An ambiguous name is refused.
    async fn meant_by(&mut self, what: &[String]) -> Result<SnoozeTargets> {
        let (kind, typed) = match what {
            [only] => (None, only),
            [kind, name, ..] => (Some(kind.as_str()), name),
            [] => return Err(Refusal::BadInput("Say what to snooze.".into()).into()),
        };
        let is = |name: &str, typed: &str| name.trim_end_matches(['.', ':']).to_lowercase() == typed;
        let mut meant = Vec::new();
        if kind.is_none_or(|kind| kind == "loop") {
            let name = LoopName::from(typed.as_str());
            match self.require_loop(&name).await {
                Ok(()) => meant.push((
                    format!("loop {name}"),
                    SnoozeTargets { words: format!("every finding of {name}"), targets: vec![(name, Snoozed::Loop)] },
                )),
                Err(Error::Refused(_)) => {}
                Err(other) => return Err(other),
            }
        }
        let all = self.transaction.tx.all_findings().await?;
        let hosts =
            self.transaction.config.hosts.keys().chain(all.iter().filter_map(|(_, open)| open.finding.host.as_ref()));
        let hosts: Vec<_> = hosts.cloned().collect();
        if let Some(host) = hosts.iter().find(|host| is(host.as_str(), typed) && kind.is_none_or(|kind| kind == "host"))
        {
            let targets = self.targets_on(&[host.clone()].into()).await?;
            meant.push((format!("host {host}"), SnoozeTargets { words: format!("every finding on {host}"), targets }));
        }
        let config = self.transaction.config.clone();
        let mut groups = config.hosts.values().flat_map(|host| &host.groups);
        if let Some(group) = groups.find(|group| is(group, typed) && kind.is_none_or(|kind| kind == "group")) {
            let members = config.hosts_in(std::slice::from_ref(group));
            let words = format!("every finding on the {} of {group}", text::count(members.len(), "host"));
            meant.push((format!("group {group}"), SnoozeTargets { words, targets: self.targets_on(&members).await? }));
        }
        for (name, open) in &all {
            let fits = |kind: &str| {
                kind == "finding"
                    || kind == name.as_str()
                    || open.finding.host.as_ref().is_some_and(|host| is(host.as_str(), kind))
            };
            if (is(&open.finding.key, typed) || open.id().tag().as_str() == typed) && kind.is_none_or(fits) {
                meant.push((format!("{name} {}", open.id().tag()), findings_meant(name, std::slice::from_ref(open))));
            }
        }
        let typed = text::one_line(&what.join(" "), 80);
        let why = match meant.pop() {
            Some((_, only)) if meant.is_empty() => return Ok(only),
            Some(last) => {
                let choices =
                    meant.iter().chain([&last]).map(|(name, meant)| format!("`snooze {name}` for {}", meant.words));
                format!("`{typed}` could mean more than one thing: {}.", text::list(choices, 5))
            }
            None => {
                let loops = self.known.files.listing.clone()?;
                let names = loops.iter().map(|found| found.name.as_str()).chain(hosts.iter().map(HostName::as_str));
                let hint = text::closest(&typed, names.chain(all.iter().map(|(_, open)| open.finding.key.as_str())));
                let hint = hint.map_or("`findings` gives each one's id.".into(), |meant| {
                    format!("Did you mean `{}`?", text::one_line(meant, 80))
                });
                format!("There is no loop, group, host or open finding `{typed}`. {hint}")
            }
        };
        Err(Refusal::BadInput(why).into())
    }

    /// Targets each of these hosts in every loop that may report findings on it.
    async fn targets_on(&mut self, hosts: &BTreeSet<HostName>) -> Result<Vec<(LoopName, Snoozed)>> {
        if !self.known.is_served {
            self.known.files.listing.as_ref().map_err(Refusal::clone)?;
            for name in self.known.files.loaded.keys().cloned().collect::<Vec<_>>() {
                self.require_loop(&name).await?;
            }
        }
        let mut targets = Vec::new();
        for name in self.transaction.tx.loop_names().await? {
            let Some(snapshot) = self.transaction.tx.last_good(&name).await? else { continue };
            let open = self.transaction.tx.findings(&name).await?;
            let covered = hosts
                .iter()
                .filter(|host| policy::reports_on(host, &snapshot.manifest, &open, &self.transaction.config));
            targets.extend(covered.map(|host| (name.clone(), Snoozed::Host(host.clone()))));
        }
        Ok(targets)
    }

    async fn snooze(
        &mut self,
        SnoozeTargets { words, targets }: SnoozeTargets,
        wait: Duration,
        why: Option<String>,
    ) -> Result<Accepted> {
        let mut snoozed = Vec::new();
        let mut refused = Vec::new();
        for of_one_loop in targets.chunk_by(|(a, _), (b, _)| a == b) {
            let name = of_one_loop[0].0.clone();
            let of = of_one_loop.iter().map(|(_, of)| of.clone()).collect();
            let event = LoopEvent::Snooze { of, wait, by: self.by.clone(), why: why.clone() };
            match self.transaction.loop_event(Some(&name), event).await {
                Ok(_) => snoozed.push(name),
                Err(Error::Refused(why)) => refused.push((name, why)),
                Err(other) => return Err(other),
            }
        }
        if snoozed.is_empty() {
            let none = || Refusal::BadInput("No loop inspects that host, so there is nothing to snooze.".into());
            return Err(refused.pop().map_or_else(none, |(_, why)| why).into());
        }
        let refused: Vec<_> = refused.iter().map(|(name, _)| name).collect();
        let message = replies::snoozed(&self.by, &words, wait, why.as_deref(), &refused, self.transaction.audience(0));
        let mut channels = BTreeSet::new();
        for name in &snoozed {
            channels.insert(
                self.transaction
                    .tx
                    .last_good(name)
                    .await?
                    .and_then(|snapshot| self.transaction.config.channel_of(&snapshot.manifest).cloned()),
            );
        }
        for channel in channels.into_iter().flatten() {
            self.transaction.post_announcement(Some(&channel), message.clone()).await?;
        }
        Ok(Accepted::new(message, self.transaction.first_woken()))
    }
}
