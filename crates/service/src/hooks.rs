//! A webhook's events. Each is stored before its sender hears 202, and waits in the store until its loop is free.

use std::sync::Arc;
use std::time::Duration;

use loopbot_engine::Request;
use loopbot_model::{Cause, Loop, LoopName, Presence, Refusal, Sha256, Snapshot, Trigger, Trouble, Webhook};
use secrecy::{ExposeSecret, SecretString};
use serde_json::Value;

use crate::shared::{before, state_of};
use crate::turn::Turn;
use crate::{Error, Result, Service};

const A_RETRY: Duration = Duration::from_secs(5 * 60);
const MOST_QUEUED: usize = 1000;
/// The store reads JSON to a depth of 128, and keeps a body inside a run.
const DEEPEST: usize = 64;

/// Why an event was not taken.
#[derive(Debug)]
pub(crate) enum Declined {
    NoSuchHook,
    WrongToken,
    BadBody(String),
    TooLarge(String),
    /// Too many events wait.
    Full(String),
    /// The sender should try again later.
    Unavailable(String),
}

impl From<Error> for Declined {
    fn from(error: Error) -> Self {
        tracing::error!(%error, "a webhook's event could not be stored, so it was not accepted");
        Self::Unavailable("The event could not be stored.".into())
    }
}

/// A caller who has shown a loop's token.
pub(crate) struct Caller {
    snapshot: Arc<Snapshot>,
    token: SecretString,
}

fn depth(value: &Value) -> usize {
    match value {
        Value::Array(items) => 1 + items.iter().map(depth).max().unwrap_or(0),
        Value::Object(fields) => 1 + fields.values().map(depth).max().unwrap_or(0),
        _ => 0,
    }
}

impl Service {
    fn hook_token(&self, Webhook { token_env, .. }: &Webhook) -> std::result::Result<SecretString, String> {
        (self.setup.read_token)(token_env)?
            .ok_or_else(|| format!("Its token is missing: set {token_env}, or {token_env}_FILE."))
    }

    pub(crate) fn hook_trouble(&self, manifest: &Loop) -> Option<String> {
        let webhook = manifest.webhook.as_ref()?;
        let is_off =
            self.setup.listen.is_none().then(|| "The bot has no HTTP port: set `listen` under `[http]`.".into());
        is_off.or(self.hook_token(webhook).err())
    }

    pub(crate) async fn admit(&self, name: &LoopName, token: &str) -> std::result::Result<Caller, Declined> {
        let read = async {
            let mut tx = self.store.read().await?;
            Ok::<_, Error>((tx.last_good(name).await?, state_of(&mut tx, name).await?))
        };
        let (snapshot, state) = read.await?;
        let snapshot = snapshot
            .filter(|_| state.presence != Presence::Missing && !state.is_retired())
            .ok_or(Declined::NoSuchHook)?;
        let expected = self.hook_token(snapshot.manifest.webhook.as_ref().ok_or(Declined::NoSuchHook)?);
        let expected = expected.map_err(|_| Declined::Unavailable("This webhook has no token yet.".into()))?;
        // Comparing digests tells a guesser nothing by its timing.
        match Sha256::of(token) == Sha256::of(expected.expose_secret()) {
            true => Ok(Caller { snapshot, token: expected }),
            false => Err(Declined::WrongToken),
        }
    }

    /// Whether the event is new. `key` is its `Idempotency-Key`.
    pub(crate) async fn accept(
        self: &Arc<Self>,
        caller: Caller,
        key: Option<&[u8]>,
        bytes: &[u8],
    ) -> std::result::Result<bool, Declined> {
        let (manifest, not_json) =
            (&caller.snapshot.manifest, |why: String| Declined::BadBody(format!("The body is not JSON: {why}.")));
        let text = std::str::from_utf8(bytes).map_err(|why| not_json(why.to_string()))?.trim_start_matches('\u{feff}');
        let mut body: Value = serde_json::from_str(text).map_err(|why| not_json(why.to_string()))?;
        if depth(&body) > DEEPEST {
            return Err(Declined::BadBody(format!("The body is nested more than {DEEPEST} deep.")));
        }
        mask_within(&mut body, &|text| self.mask(text).replace(caller.token.expose_secret(), "[secret]"));
        if let Some(Err(why)) = manifest.takes_alerts().then(|| loopbot_engine::read_alerts(&body, &Default::default()))
        {
            return Err(Declined::BadBody(format!("The body is no list of alerts: {why}.")));
        }
        match self.store_event(&manifest.name, key.map(Sha256::of), Sha256::of(bytes), &body).await? {
            Some(is_new) => Ok(is_new),
            None => Err(Declined::Full(format!("{MOST_QUEUED} events are already waiting for this loop."))),
        }
    }

    /// `None` if there is no room.
    async fn store_event(
        self: &Arc<Self>,
        name: &LoopName,
        key: Option<Sha256>,
        content: Sha256,
        body: &Value,
    ) -> Result<Option<bool>> {
        let mut turn = self.turn().await?;
        let mut state = state_of(&mut turn.tx, name).await?;
        let is_new = match key {
            Some(key) => turn.tx.is_new_input(&format!("hook:{name}:key:{key}"), turn.now).await?,
            None => !state.last_event.is_some_and(|(last, at)| last == content && at >= before(turn.now, A_RETRY)),
        };
        if is_new {
            if turn.tx.queued_hooks().await?.iter().any(|(other, count)| other == name && *count >= MOST_QUEUED) {
                return Ok(None);
            }
            state.last_event = Some((content, turn.now));
            turn.tx.save_loop_state(name, &state).await?;
            turn.tx.queue_hook(name, body).await?;
            turn.start_hook(name).await?;
        }
        turn.commit().await.map(|()| Some(is_new))
    }

    /// Its sender may tell nobody, and an alert that is lost in silence is the worst kind.
    pub(crate) async fn refused_event(self: &Arc<Self>, name: &LoopName, why: &str) -> Result<()> {
        // No later event makes up for this one, so an acknowledgement ends it, and the next refusal rings again.
        let detail = format!("{why} What it held was not taken.");
        let trouble = Trouble { lasts: false, ..Trouble::new(Cause::HookRefused, detail) };
        let mut turn = self.turn().await?;
        turn.note(Some(name), |watch| watch.raise(trouble.clone())).await?;
        turn.commit().await
    }

    pub(crate) async fn start_queued_hooks(self: &Arc<Self>) -> Result<()> {
        let queued = self.store.read().await?.queued_hooks().await?;
        for (name, _) in queued {
            let mut turn = self.turn().await?;
            if turn.start_hook(&name).await? {
                while turn.start_hook(&name).await? {}
                turn.commit().await?;
            }
        }
        Ok(())
    }
}

fn mask_within(value: &mut Value, mask: &impl Fn(&str) -> String) {
    match value {
        Value::String(text) => *text = mask(text),
        Value::Array(items) => items.iter_mut().for_each(|item| mask_within(item, mask)),
        Value::Object(fields) => {
            fields.values_mut().for_each(|field| mask_within(field, mask));
            *fields = std::mem::take(fields).into_iter().map(|(name, field)| (mask(&name), field)).collect();
        }
        _ => {}
    }
}

impl Turn<'_> {
    /// Starts a run for a loop's oldest event, if it has one and is free.
    pub async fn start_hook(&mut self, name: &LoopName) -> Result<bool> {
        let state = state_of(&mut self.tx, name).await?;
        if !self.may_start
            || state.pause.is_some()
            || state.presence == Presence::Missing
            || self.service.has_stop_file(name)
        {
            return Ok(false);
        }
        let (Some(hook), Some(snapshot)) = (self.tx.oldest_hook(name).await?, self.tx.last_good(name).await?) else {
            return Ok(false);
        };
        match self.begin(&snapshot, Request { body: Some(Arc::new(hook.body)), ..Request::new(Trigger::Webhook) }).await
        {
            Ok(_) => self.tx.drop_hook(hook.seq).await.map(|()| true).map_err(Into::into),
            Err(Error::Refused(Refusal::Overlap { .. })) => Ok(false),
            Err(Error::Refused(why)) => {
                tracing::error!(%name, %why, "an event cannot start its run, and goes on waiting");
                Ok(false)
            }
            Err(other) => Err(other),
        }
    }
}
