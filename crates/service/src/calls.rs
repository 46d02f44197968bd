//! The bot's calls to addresses outside any chat: a chain's webhooks, and the dead-man ping.

use std::sync::Arc;
use std::time::Duration;

use loopbot_chat::cards;
use loopbot_engine::Watch;
use loopbot_model::{Cause, Escalation, Standing, Target, Trouble, time};
use reqwest::{Client, Method, redirect};
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;
use url::{Host, Url};

use crate::agenda::is_due;
use crate::clock::until_next;
use crate::owner::AFTER_A_STORE_ERROR;
use crate::{Result, Service};

const LONGEST_CALL: Duration = Duration::from_secs(10);
const BETWEEN_LOOKS: Duration = Duration::from_millis(400);
const FAILURES_BEFORE_ESCALATING: u32 = 3;

/// No error holds the address, which is often a secret.
async fn call(method: Method, url: &Url, body: Option<Value>) -> std::result::Result<(), String> {
    let is_loopback = match url.host() {
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        host => host == Some(Host::Domain("localhost")),
    };
    // A redirect would turn a POST into a GET that seems to have worked.
    let client = Client::builder()
        .timeout(LONGEST_CALL)
        .redirect(redirect::Policy::none())
        .tls_built_in_root_certs(url.scheme() == "https");
    let sent = async {
        let request = if is_loopback { client.no_proxy() } else { client }.build()?.request(method, url.clone());
        let mut reply = body.iter().fold(request, |request, body| request.json(body)).send().await?;
        // The status stands even if the body breaks off.
        Ok((reply.status(), reply.chunk().await.ok().flatten().unwrap_or_default()))
    };
    match sent.await.map_err(reqwest::Error::without_url) {
        // healthchecks.io answers these with a 200, and has ignored the call.
        Ok((_, said)) if said.starts_with(b"OK (not found)") => {
            Err("it answers “not found”, so it has no such check".into())
        }
        Ok((_, said)) if said.starts_with(b"OK (rate limited)") => Err("it answers “rate limited”".into()),
        Ok((status, _)) if status.is_success() => Ok(()),
        Ok((status, _)) => Err(format!("it answers {status}")),
        Err(error) => Err(std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source())
            .last()
            .map(ToString::to_string)
            .unwrap_or_default()),
    }
}

/// Calls a dead-man address once. An error says why the call did not count.
pub async fn ping(url: &Url) -> std::result::Result<(), String> {
    call(Method::GET, url, None).await
}

impl Service {
    pub(crate) async fn keep_paging(self: Arc<Self>, stop: CancellationToken) {
        while stop.run_until_cancelled(tokio::time::sleep(until_next(BETWEEN_LOOKS))).await.is_some() {
            if self.may_have(|agenda, now| is_due(agenda.page, now)).await
                && let Some(Err(error)) = stop.run_until_cancelled(self.page()).await
            {
                tracing::error!(%error, "cannot work through the escalations' webhooks; will try again");
            }
        }
    }

    /// Side by side, so that one that hangs does not delay another.
    async fn page(self: &Arc<Self>) -> Result<()> {
        let (now, due) = (self.now(), self.store.read().await?.due_pages(self.now()).await?);
        let owed = due.iter().flat_map(|each| {
            each.pages_owed()
                .filter(|(_, page)| page.not_before <= now)
                .map(move |(hop, page)| (each, hop, page.failures))
        });
        let calls: Vec<_> = owed.map(|(escalation, hop, failures)| self.page_one(escalation, hop, failures)).collect();
        futures::future::join_all(calls).await.into_iter().collect()
    }

    async fn page_one(self: &Arc<Self>, escalation: &Escalation, hop: usize, failures: u32) -> Result<()> {
        let (directory, standing) = (self.directory(), escalation.standing());
        let message = cards::escalation(escalation, directory.timezone);
        let body = json!({
            "id": escalation.id, "status": standing, "loop": escalation.loop_name, "cause": escalation.trouble.cause.key(),
            "run": escalation.trouble.run.as_ref().map(|run| run.id), "count": escalation.count, "raised_at": escalation.raised_at,
            "summary": self.redact(&escalation.summary()), "text": message.to_string(),
        });
        let outcome = match escalation.chain(&directory).into_iter().nth(hop).map(|hop| hop.to) {
            Some(Target::Webhook(url)) => call(Method::POST, &url, Some(body)).await,
            _ => {
                tracing::warn!(escalation = %escalation.id, hop, "the chain no longer has this webhook, so it is told no more");
                Ok(())
            }
        };
        // Until the store knows that the call was taken, it would have it made again at every look.
        loop {
            match self.record_page(escalation, (hop, failures), standing, &outcome).await {
                Err(error) if outcome.is_ok() => {
                    tracing::error!(%error, "cannot record a webhook's call; will try again")
                }
                recorded => return recorded,
            }
            tokio::time::sleep(AFTER_A_STORE_ERROR).await;
        }
    }

    async fn record_page(
        self: &Arc<Self>,
        escalation: &Escalation,
        (hop, failures): (usize, u32),
        standing: Standing,
        outcome: &std::result::Result<(), String>,
    ) -> Result<()> {
        let mut turn = self.turn().await?;
        turn.note(escalation.loop_name.as_ref(), |watch| {
            watch.paged(&escalation.id, hop, outcome.is_ok().then_some(standing))
        })
        .await?;
        let judge = |watch: &mut Watch<'_>| match outcome {
            Ok(()) => watch.recover(&Cause::PagerFails),
            Err(why) if failures + 1 >= FAILURES_BEFORE_ESCALATING => {
                watch.ensure(Trouble::new(
                    Cause::PagerFails,
                    format!("Hop {} of an `escalate_to` does not take its call: {why}.", hop + 1),
                ));
            }
            Err(why) => {
                tracing::warn!(escalation = %escalation.id, why, "its webhook did not take the call; will try again")
            }
        };
        turn.note(None, judge).await?;
        turn.commit().await
    }

    /// Silence is the alarm, so nothing is sent while anything is wrong.
    pub(crate) async fn keep_pinging(self: Arc<Self>, stop: CancellationToken) {
        // Whether the store may hold an escalation about the ping, as it can after a restart.
        let (mut last, mut failures, mut may_be_escalated) = (None, 0, true);
        while stop.run_until_cancelled(tokio::time::sleep(until_next(BETWEEN_LOOKS))).await.is_some() {
            let (now, Some(dead_man)) = (self.now(), self.directory().dead_man.clone()) else {
                self.vitals.chore("The dead-man ping fails", None);
                // Taking the address out of the config ends its trouble too.
                if may_be_escalated && last.is_some() {
                    may_be_escalated = !self.record_ping(None).await;
                }
                continue;
            };
            if last.is_some_and(|last| last <= now && time::between(last, now) < dead_man.every)
                || !self.vitals.problems().is_empty()
            {
                continue;
            }
            last = Some(now);
            let Some(error) = stop.run_until_cancelled(ping(&dead_man.url)).await.map(|outcome| outcome.err()) else {
                break;
            };
            self.vitals.chore("The dead-man ping fails", error.clone());
            failures = if error.is_some() { failures + 1 } else { 0 };
            if failures >= FAILURES_BEFORE_ESCALATING || (failures == 0 && may_be_escalated) {
                may_be_escalated = !self.record_ping(error.as_deref()).await || failures > 0;
            }
        }
    }

    /// A ping that does not count means that no alarm would come. Gives whether the store has taken this.
    async fn record_ping(self: &Arc<Self>, error: Option<&str>) -> bool {
        let judge = |watch: &mut Watch<'_>| match error {
            None => watch.recover(&Cause::PingFails),
            Some(why) => watch.ensure(Trouble::new(
                Cause::PingFails,
                format!("The address under `[pulse]` does not take the ping: {why}."),
            )),
        };
        let recorded = async {
            let mut turn = self.turn().await?;
            turn.note(None, judge).await?;
            turn.commit().await
        };
        recorded.await.inspect_err(|error| tracing::error!(%error, "cannot record the dead-man ping's result")).is_ok()
    }
}
