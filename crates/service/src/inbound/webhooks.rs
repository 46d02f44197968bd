//! A webhook's events. Each is stored before its sender hears 202, and waits in the store until its loop is free.

use std::sync::Arc;

use loopbot_engine::{LoopEvent, LoopReceipt, policy};
use loopbot_model::{Loop, LoopName, Sha256, Snapshot, Webhook};
use secrecy::{ExposeSecret, SecretString};
use serde_json::Value;

use crate::base::Base;
use crate::transaction::Transactions;
use crate::transaction::loops::state_of;
use crate::{Error, Result};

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

pub(crate) struct Webhooks {
    pub base: Arc<Base>,
    pub transactions: Arc<Transactions>,
}

impl Webhooks {
    fn hook_token(&self, Webhook { token_env, .. }: &Webhook) -> std::result::Result<SecretString, String> {
        (self.base.setup.read_token)(token_env)?
            .ok_or_else(|| format!("Its token is missing: set {token_env}, or {token_env}_FILE."))
    }

    pub(crate) fn hook_trouble(&self, manifest: &Loop) -> Option<String> {
        let webhook = manifest.webhook.as_ref()?;
        let is_off =
            self.base.setup.listen.is_none().then(|| "The bot has no HTTP port: set `listen` under `[http]`.".into());
        is_off.or(self.hook_token(webhook).err())
    }

    pub(crate) async fn admit(&self, name: &LoopName, token: &str) -> std::result::Result<Caller, Declined> {
        let read = async {
            let mut tx = self.base.store.read().await?;
            Ok::<_, Error>((tx.last_good(name).await?, state_of(&mut tx, name, self.base.now()).await?))
        };
        let (snapshot, state) = read.await?;
        let snapshot = snapshot.filter(|_| policy::takes_webhook_events(&state)).ok_or(Declined::NoSuchHook)?;
        let expected = self.hook_token(snapshot.manifest.webhook.as_ref().ok_or(Declined::NoSuchHook)?);
        let expected = expected.map_err(|_| Declined::Unavailable("This webhook has no token yet.".into()))?;
        // Comparing digests tells a guesser nothing by its timing.
        match Sha256::of(token) == Sha256::of(expected.expose_secret()) {
            true => Ok(Caller { snapshot, token: expected }),
            false => Err(Declined::WrongToken),
        }
    }

    /// Checks and stores an event, and returns whether it is new. `key` is its `Idempotency-Key`.
    pub(crate) async fn accept(
        &self,
        caller: Caller,
        key: Option<&[u8]>,
        bytes: &[u8],
    ) -> std::result::Result<bool, Declined> {
        let manifest = &caller.snapshot.manifest;
        let not_json = |why: String| Declined::BadBody(format!("The body is not JSON: {why}."));
        let text = std::str::from_utf8(bytes).map_err(|why| not_json(why.to_string()))?.trim_start_matches('\u{feff}');
        let mut body: Value = serde_json::from_str(text).map_err(|why| not_json(why.to_string()))?;
        if depth(&body) > DEEPEST {
            return Err(Declined::BadBody(format!("The body is nested more than {DEEPEST} deep.")));
        }
        mask_within(&mut body, &|text| self.base.mask(text).replace(caller.token.expose_secret(), "[secret]"));
        if let Some(Err(why)) = manifest.takes_alerts().then(|| loopbot_engine::read_alerts(&body, &Default::default()))
        {
            return Err(Declined::BadBody(format!("The body is no list of alerts: {why}.")));
        }
        match self.store_event(&manifest.name, key.map(Sha256::of), Sha256::of(bytes), &body).await? {
            Some(is_new) => Ok(is_new),
            None => Err(Declined::Full(format!("{MOST_QUEUED} events are already waiting for this loop."))),
        }
    }

    /// Queues an event, and returns whether it is new. Returns `None` if the queue is full.
    async fn store_event(
        &self,
        name: &LoopName,
        key: Option<Sha256>,
        content: Sha256,
        body: &Value,
    ) -> Result<Option<bool>> {
        let mut transaction = self.transactions.begin_for(std::slice::from_ref(name)).await?;
        let is_new = match key {
            Some(key) if !transaction.tx.is_new_input(&format!("hook:{name}:key:{key}"), transaction.now).await? => {
                false
            }
            _ => {
                let called = LoopEvent::WebhookCalled { body: content, has_key: key.is_some() };
                transaction.loop_event(Some(name), called).await? == LoopReceipt::Done
            }
        };
        if is_new {
            if transaction.tx.count_hooks_of(name).await? >= MOST_QUEUED {
                return Ok(None);
            }
            transaction.tx.queue_hook(name, body).await?;
            transaction.start_webhook_run(name).await?;
        }
        transaction.commit().await.map(|()| Some(is_new))
    }

    /// Escalates a refused event. Its sender may tell nobody, and an alert must not be lost in silence.
    pub(crate) async fn refused_event(&self, name: &LoopName, why: &str) -> Result<()> {
        self.transactions.deliver_to_loop(Some(name), LoopEvent::WebhookRefused { why: why.to_owned() }).await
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
