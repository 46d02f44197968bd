//! What people ask of a loop as a whole, or of an escalation: pause, resume, retire, acknowledge, extend, run again.

use std::sync::Arc;

use loopbot_chat::cards;
use loopbot_engine::Request;
use loopbot_model::message::Message;
use loopbot_model::{
    Actor, Escalation, Event, LoopName, News, Pause, Pauser, Presence, Refusal, RunId, Snapshot, Trigger, text,
};

use crate::shared::{PauseAll, state_of};
use crate::turn::Turn;
use crate::{Error, Handled, Result, loops};

const ALL: &str = "all";

fn done(words: String, run: Option<RunId>) -> Result<Handled> {
    Ok(Handled::new(Message::saying(words), run))
}

impl Turn<'_> {
    /// A loop in the manifests folder, or one that the store remembers.
    pub async fn known_loop(&mut self, typed: &str) -> Result<LoopName> {
        let name = LoopName::from(typed);
        if self.tx.last_good(&name).await?.is_some() && self.service.is_served().await? {
            return Ok(name);
        }
        // No service has read it, so who its approvers are is not known yet.
        let all = loops::find(&self.service.setup.manifests)?;
        match all.iter().find(|found| found.name == name).map(|found| loops::load(found, &self.directory)) {
            Some(Ok(snapshot)) => self.tx.set_last_good(&snapshot, self.now).await?,
            Some(Err(_)) => {}
            None if self.tx.loop_names().await?.contains(&name) => {}
            None => return Err(loops::no_such_loop(typed, &all).into()),
        }
        Ok(name)
    }

    pub async fn pause(&mut self, by: &Actor, typed: &str, why: Option<String>) -> Result<Handled> {
        let (pauser, why) = (Pauser::Person(by.clone()), why.map(|why| text::one_line(&why, 300)));
        if typed != ALL {
            let name = self.known_loop(typed).await?;
            let is_news = self.watch(&name, |watch| Ok(watch.pause(pauser.clone(), why.clone()))).await?;
            let state = if is_news { "is now paused" } else { "was already paused" };
            return done(format!("{name} {state}. `resume {name}` ends that."), None);
        }
        self.announces = false;
        for name in self.tx.loop_names().await? {
            self.watch(&name, |watch| Ok(watch.pause(pauser.clone(), why.clone()))).await?;
        }
        let pause = Pause { by: pauser, why, since: self.now };
        self.tx.set_mark(Some(&PauseAll(pause.clone()))).await?;
        self.post_word(None, cards::news(None, &News::Paused(pause))).await?;
        done("Every loop is paused. `resume all` ends that.".into(), None)
    }

    pub async fn resume(&mut self, by: &Actor, typed: &str) -> Result<Handled> {
        if typed == ALL {
            return self.resume_all(by).await;
        }
        let name = self.known_loop(typed).await?;
        let has_stop_file = self.service.has_stop_file(&name);
        let was_paused = self.watch(&name, |watch| watch.resume(by, has_stop_file)).await?;
        let words = if was_paused { "is resumed" } else { "was not paused" };
        done(format!("{name} {words}."), self.first_woken())
    }

    async fn resume_all(&mut self, by: &Actor) -> Result<Handled> {
        let may_lift = self.note(None, |watch| watch.may_steer(by)).await?;
        let (mut resumed, mut left) = (0, Vec::new());
        self.announces = false;
        for name in self.tx.loop_names().await? {
            let (state, has_stop_file) = (state_of(&mut self.tx, &name).await?, self.service.has_stop_file(&name));
            if state.pause.is_none() || state.is_retired() {
                continue;
            }
            match self.watch(&name, |watch| watch.resume(by, has_stop_file)).await {
                Ok(_) => resumed += 1,
                Err(Error::Refused(why)) => left.push((name, why)),
                Err(other) => return Err(other),
            }
        }
        match may_lift {
            Ok(()) => self.tx.set_mark::<PauseAll>(None).await?,
            Err(refusal) if resumed == 0 => return Err(refusal.into()),
            Err(_) => {}
        }
        let mut message = match &left[..] {
            [] => Message::saying("Every loop is resumed."),
            _ => Message::saying(format!("{} resumed {}.", by.name, text::count(resumed, "loop"))),
        };
        left.iter().take(5).for_each(|(name, why)| _ = message.prose(format!("{name} stays paused. {why}")));
        let news = if left.is_empty() {
            cards::news(None, &News::Resumed(Some(by.clone())))
        } else {
            Message { silent: true, ..message.clone() }
        };
        if resumed > 0 {
            self.post_word(None, news).await?;
        }
        Ok(Handled::new(message, self.first_woken()))
    }

    pub async fn retire(&mut self, by: &Actor, typed: &str) -> Result<Handled> {
        let name = self.known_loop(typed).await?;
        self.watch(&name, |watch| watch.retire(by)).await?;
        let state = state_of(&mut self.tx, &name).await?;
        let mut dropped = 0;
        while let Some(hook) = self.tx.oldest_hook(&name).await?.filter(|_| state.presence == Presence::Missing) {
            self.tx.drop_hook(hook.seq).await?;
            dropped += 1;
        }
        let more = match dropped {
            0 if state.is_retired() => {
                format!(" Its manifest can go now. Until it does, `resume {name}` brings it back.")
            }
            0 => String::new(),
            count => format!(" {} that waited for it will not run.", text::count(count, "webhook event")),
        };
        done(format!("{name} is retired.{more}"), None)
    }

    /// The version whose approvers count for an escalation: its run's, if it has one.
    async fn version_behind(&mut self, escalation: &Escalation) -> Result<Option<Arc<Snapshot>>> {
        Ok(match (&escalation.trouble.run, &escalation.loop_name) {
            (Some(run), _) => Some(self.tx.run(run.id).await?.snapshot),
            (None, Some(name)) => self.tx.last_good(name).await?,
            (None, None) => None,
        })
    }

    pub async fn acknowledge(&mut self, by: &Actor, escalation: &Escalation) -> Result<Handled> {
        let version = self.version_behind(escalation).await?;
        self.watch_with(escalation.loop_name.as_ref(), version, |watch| watch.acknowledge(escalation, by)).await?;
        let unlocked: String = escalation.trouble.locked.iter().map(|host| format!(" {host} is unlocked.")).collect();
        done(format!("Acknowledged.{unlocked}"), self.first_woken())
    }

    pub async fn pause_for(&mut self, by: &Actor, escalation: &Escalation) -> Result<Handled> {
        let (name, version) =
            (escalation.loop_name.as_ref().ok_or(Refusal::UnknownButton)?, self.version_behind(escalation).await?);
        let handled = self.pause(by, name.as_str(), Some(escalation.trouble.cause.in_words())).await?;
        self.watch_with(Some(name), version, |watch| {
            watch.act_on(escalation, by);
            Ok(handled.clone())
        })
        .await
    }

    /// With the same params and the same webhook body.
    pub async fn run_again(&mut self, by: &Actor, escalation: &Escalation) -> Result<Handled> {
        let (name, version) =
            (escalation.loop_name.as_ref().ok_or(Refusal::UnknownButton)?, self.version_behind(escalation).await?);
        loopbot_engine::may_run_again(escalation)?;
        let mut request = Request::new(Trigger::Person(by.clone()));
        if let Some(earlier) = &escalation.trouble.run {
            let earlier = self.tx.run(earlier.id).await?;
            request.typed_by = earlier.run.typist().cloned();
            (request.params, request.body) =
                (earlier.snapshot.manifest.typed_params(&earlier.run.params), earlier.run.body);
        }
        let handled = self.start_by_button(by, name, request).await?;
        self.watch_with(Some(name), version, |watch| {
            watch.ran_again(escalation, by);
            Ok(handled.clone())
        })
        .await
    }

    /// Whoever presses a button cannot fix a manifest, so they get its last good version, and are told so.
    pub async fn start_by_button(&mut self, by: &Actor, name: &LoopName, request: Request) -> Result<Handled> {
        let refusal = match self.version_of(name.as_str(), None).await {
            Ok(snapshot) => return self.start(by, &snapshot, request).await,
            Err(refusal @ crate::Error::Refused(_)) => refusal,
            Err(other) => return Err(other),
        };
        let is_missing = state_of(&mut self.tx, name).await?.presence == Presence::Missing;
        let snapshot = self.tx.last_good(name).await?.filter(|_| !is_missing).ok_or(refusal)?;
        let mut handled = self.start(by, &snapshot, request).await?;
        handled.message.line("Its manifest has a mistake, so this is its last good version.");
        Ok(handled)
    }

    pub async fn extend(&mut self, by: &Actor, id: RunId) -> Result<Handled> {
        let stored = self.tx.run(id).await?;
        let mut others = self.active_runs(&stored.run.loop_name).await?;
        others.retain(|(run, _)| run.id != id);
        loopbot_engine::may_overlap(&stored.snapshot.manifest, &others)?;
        self.event(id, Event::Extend { by: by.clone() }).await?;
        done(format!("Extended {}. It has the same budget again.", stored.run.name()), Some(id))
    }
}
