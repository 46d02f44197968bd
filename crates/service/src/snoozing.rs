//! Snooze and Fix now: from what was typed or pressed to the findings that are meant.

use std::time::Duration;

use loopbot_chat::cards::Reader;
use loopbot_chat::command::USUAL_SNOOZE;
use loopbot_engine::Request;
use loopbot_model::message::{Message, Reported};
use loopbot_model::{Actor, HostName, LoopName, OpenFinding, Refusal, Sighting, Snoozed, Trigger, text, time};

use crate::shared::state_of;
use crate::turn::Turn;
use crate::{Error, Handled, Result, loops};

/// A snooze that ends this much sooner than the button's would is as good as it.
const NEARLY: Duration = Duration::from_secs(3600);

/// What is to be snoozed, in each loop that it concerns.
struct Meant {
    words: String,
    targets: Vec<(LoopName, Snoozed)>,
}

fn findings_meant(name: &LoopName, findings: &[OpenFinding]) -> Meant {
    let words = match findings {
        [only] => format!("“{}”", text::one_line(&only.finding.headline(), 80)),
        all => format!("{} of {name}", text::count(all.len(), "finding")),
    };
    Meant {
        words,
        targets: findings
            .iter()
            .map(|open| (name.clone(), Snoozed::Finding(open.id(), open.finding.severity)))
            .collect(),
    }
}

impl Turn<'_> {
    pub async fn snooze_typed(
        &mut self,
        by: &Actor,
        what: &[String],
        wait: Duration,
        why: Option<String>,
    ) -> Result<Handled> {
        let meant = self.meant_by(what).await?;
        self.snooze(by, meant, wait, why.map(|why| text::one_line(&why, 300))).await
    }

    pub async fn snooze_pressed(&mut self, by: &Actor, reported: &Reported) -> Result<Handled> {
        let (name, mut findings) = self.still_open(reported).await?;
        // A second press is no news, and a press must not cut a longer snooze short.
        let (state, far) = (state_of(&mut self.tx, &name).await?, time::after(self.now, USUAL_SNOOZE - NEARLY));
        let lasting = findings.iter().find_map(|open| state.snooze_of(open, far));
        findings.retain(|open| state.snooze_of(open, far).is_none());
        if let Some(snooze) = lasting.filter(|_| findings.is_empty()) {
            let until = Reader { now: self.now, zone: self.directory.timezone, most: 0 }.time(snooze.until);
            return Err(Refusal::AlreadySettled(format!("{} snoozed it until {until}.", snooze.by.name)).into());
        }
        self.snooze(by, findings_meant(&name, &findings), USUAL_SNOOZE, None).await
    }

    pub async fn fix_now(&mut self, by: &Actor, reported: &Reported) -> Result<Handled> {
        let (name, mut findings) = self.still_open(reported).await?;
        findings.retain(|open| open.claimed_by.is_none());
        if findings.is_empty() {
            return Err(Refusal::AlreadySettled(
                "A run is already planning for it, or asking about it. See `pending`.".into(),
            )
            .into());
        }
        let focus = findings.iter().map(OpenFinding::id).collect();
        self.start_by_button(by, &name, Request { focus, ..Request::new(Trigger::Person(by.clone())) }).await
    }

    async fn still_open(&mut self, Reported { run, finding }: &Reported) -> Result<(LoopName, Vec<OpenFinding>)> {
        if !self.tx.has_run(*run).await? && !self.tx.has_finished(*run).await? {
            return Err(Refusal::UnknownButton.into());
        }
        let run = self.tx.run(*run).await?.run;
        let was_shown = |sighting: &&Sighting| match finding {
            Some(tag) => sighting.id.tag() == *tag,
            None => sighting.is_news || (sighting.open && !run.is_triggered()),
        };
        let mut open = self.tx.findings(&run.loop_name).await?;
        open.retain(|open| run.findings.iter().filter(was_shown).any(|sighting| open.is(&sighting.id)));
        match open.is_empty() {
            true => Err(Refusal::AlreadySettled("It is no longer open.".into()).into()),
            false => Ok((run.loop_name, open)),
        }
    }

    /// It never guesses between two things of one name.
    async fn meant_by(&mut self, what: &[String]) -> Result<Meant> {
        let (kind, typed) = match what {
            [only] => (None, only),
            [kind, name, ..] => (Some(kind.as_str()), name),
            [] => return Err(Refusal::BadInput("Say what to snooze.".into()).into()),
        };
        let is = |name: &str, typed: &str| name.trim_end_matches(['.', ':']).to_lowercase() == typed;
        let mut meant = Vec::new();
        if kind.is_none_or(|kind| kind == "loop") {
            match self.known_loop(typed).await {
                Ok(name) => meant.push((
                    format!("loop {name}"),
                    Meant { words: format!("every finding of {name}"), targets: vec![(name, Snoozed::Loop)] },
                )),
                Err(Error::Refused(_)) => {}
                Err(other) => return Err(other),
            }
        }
        let all = self.tx.all_findings().await?;
        let hosts = self.directory.hosts.keys().chain(all.iter().filter_map(|(_, open)| open.finding.host.as_ref()));
        let hosts: Vec<_> = hosts.cloned().collect();
        if let Some(host) = hosts.iter().find(|host| is(host.as_str(), typed) && kind.is_none_or(|kind| kind == "host"))
        {
            meant.push((format!("host {host}"), self.host_meant(host).await?));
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
                let loops = loops::find(&self.service.setup.manifests)?;
                let names = loops.iter().map(|found| found.name.as_str()).chain(hosts.iter().map(HostName::as_str));
                let hint = text::closest(&typed, names.chain(all.iter().map(|(_, open)| open.finding.key.as_str())));
                let hint = hint.map_or("`findings` gives each one's id.".into(), |meant| {
                    format!("Did you mean `{}`?", text::one_line(meant, 80))
                });
                format!("There is no loop, host or open finding `{typed}`. {hint}")
            }
        };
        Err(Refusal::BadInput(why).into())
    }

    /// In every loop that has findings, since any of them may report on the host.
    async fn host_meant(&mut self, host: &HostName) -> Result<Meant> {
        if !self.service.is_served().await? {
            for found in loops::find(&self.service.setup.manifests)? {
                self.known_loop(found.name.as_str()).await?;
            }
        }
        let mut targets = Vec::new();
        for name in self.tx.loop_names().await? {
            let Some(snapshot) = self.tx.last_good(&name).await?.filter(|snapshot| snapshot.manifest.has_findings())
            else {
                continue;
            };
            let has_reported =
                self.tx.findings(&name).await?.iter().any(|open| open.finding.host.as_ref() == Some(host));
            if has_reported || self.directory.hosts_in(&snapshot.manifest.hosts).contains(host) {
                targets.push((name, Snoozed::Host(host.clone())));
            }
        }
        Ok(Meant { words: format!("every finding on {host}"), targets })
    }

    async fn snooze(
        &mut self,
        by: &Actor,
        Meant { words, targets }: Meant,
        wait: Duration,
        why: Option<String>,
    ) -> Result<Handled> {
        let (mut snoozed, mut refused) = (Vec::new(), Vec::new());
        for (name, of) in targets {
            match self.watch(&name, |watch| watch.snooze(&of, wait, by, why.clone())).await {
                Ok(()) => snoozed.push(name),
                Err(Error::Refused(why)) => refused.push((name, why)),
                Err(other) => return Err(other),
            }
        }
        if snoozed.is_empty() {
            let none = || Refusal::BadInput("No loop inspects that host, so there is nothing to snooze.".into());
            return Err(refused.pop().map_or_else(none, |(_, why)| why).into());
        }
        let until = Reader { now: self.now, zone: self.directory.timezone, most: 0 }.time(time::after(self.now, wait));
        let mut message = Message::silently();
        message.line(match wait {
            Duration::ZERO => format!("{} ended the snooze of {words}.", by.name),
            _ => format!(
                "💤 {} snoozed {words} until {until}{}",
                by.name,
                why.map_or(".".into(), |why| format!(": {why}"))
            ),
        });
        if !refused.is_empty() {
            message.line(format!(
                "Not in {}, where that takes an approver.",
                text::list(refused.iter().map(|(name, _)| name), 5)
            ));
        }
        let mut channels = std::collections::BTreeSet::new();
        for name in &snoozed {
            channels.insert(
                self.tx
                    .last_good(name)
                    .await?
                    .and_then(|snapshot| self.directory.channel_of(&snapshot.manifest).cloned()),
            );
        }
        for channel in channels.into_iter().flatten() {
            self.post_word(Some(&channel), message.clone()).await?;
        }
        Ok(Handled::new(message, self.first_woken()))
    }
}
