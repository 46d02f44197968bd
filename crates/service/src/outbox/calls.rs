//! The bot's calls to addresses outside any chat: a chain's pagers and webhooks, and the dead-man ping.

use std::sync::Arc;
use std::time::Duration;

use loopbot_engine::{LoopEvent, policy};
use loopbot_model::{Cause, Escalation, Page, Target, time};
use reqwest::Method;
use serde_json::Value;
use tokio_util::sync::CancellationToken;
use url::Url;

use crate::Result;
use crate::base::timing::{AFTER_A_STORE_ERROR, is_due, until_next};
use crate::outbox::Outbox;
use crate::outbox::pagers::{PageError, call_pager, fields};

const LONGEST_CALL: Duration = Duration::from_secs(10);
const POLL_INTERVAL: Duration = Duration::from_millis(400);

/// Makes one HTTP call. Its error never includes the address, which is often a secret.
async fn call(method: Method, url: &Url, body: Option<Value>) -> std::result::Result<(), String> {
    let sent = async {
        let request = loopbot_http::client_for(url).timeout(LONGEST_CALL).build()?.request(method, url.clone());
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
        Err(error) => Err(loopbot_http::root_cause(&error)),
    }
}

/// Calls a dead-man address once. An error says why the call did not count.
pub async fn ping(url: &Url) -> std::result::Result<(), String> {
    call(Method::GET, url, None).await
}

impl Outbox {
    pub(crate) async fn keep_paging(self: Arc<Self>, stop: CancellationToken) {
        while stop.run_until_cancelled(tokio::time::sleep(until_next(POLL_INTERVAL))).await.is_some() {
            if self.base.may_have(|due, now| is_due(due.page, now)).await
                && let Some(Err(error)) = stop.run_until_cancelled(self.page()).await
            {
                tracing::error!(%error, "cannot work through the escalations' webhooks; will try again");
            }
        }
    }

    /// Calls the webhooks that are due concurrently, so that one that hangs does not delay another.
    async fn page(&self) -> Result<()> {
        let now = self.base.now();
        let due = self.base.store.read().await?.due_pages(self.base.now()).await?;
        let owed = due.iter().flat_map(|each| {
            each.pending_pages().filter(|(_, page)| page.not_before <= now).map(move |(hop, page)| (each, hop, page))
        });
        let calls: Vec<_> = owed.map(|(escalation, hop, page)| self.page_one(escalation, hop, page)).collect();
        futures::future::join_all(calls).await.into_iter().collect()
    }

    async fn page_one(&self, escalation: &Escalation, hop: usize, page: &Page) -> Result<()> {
        let config = self.base.config();
        let in_the_chain = policy::chain(escalation, &config).into_iter().nth(hop).map(|hop| hop.to);
        let outcome = match (&page.pager, in_the_chain) {
            (Some(name), _) if let Some(pager) = config.pagers.get(name) => {
                call_pager(pager, escalation, &config, &self.base.setup).await
            }
            (Some(_), _) => Err(PageError::Invalid("it is no longer in the config".into())),
            (None, Some(Target::Webhook(url))) => {
                call(Method::POST, &url, Some(fields(escalation, &config))).await.map_err(PageError::Failed)
            }
            (None, _) => {
                tracing::warn!(escalation = %escalation.id, hop, "the chain no longer has this webhook, so it is told no more");
                Ok(())
            }
        };
        // Keep trying to record a successful call. Until it is recorded, every poll would make the call again.
        loop {
            match self.record_page(escalation, (hop, page), &outcome).await {
                Err(error) if outcome.is_ok() => {
                    tracing::error!(%error, "cannot record a webhook's call; will try again")
                }
                recorded => return recorded,
            }
            tokio::time::sleep(AFTER_A_STORE_ERROR).await;
        }
    }

    async fn record_page(
        &self,
        escalation: &Escalation,
        (hop, page): (usize, &Page),
        outcome: &std::result::Result<(), PageError>,
    ) -> Result<()> {
        let mut transaction = self.transactions.begin().await?;
        // A call that can never work is not made again, and is escalated at once.
        let is_given_up = matches!(outcome, Err(PageError::Invalid(_)));
        let told = (outcome.is_ok() || is_given_up).then(|| escalation.status());
        let paged = LoopEvent::Paged { escalation: escalation.id.clone(), hop, told };
        transaction.loop_event(escalation.loop_name.as_ref(), paged).await?;
        let problem = outcome.as_ref().err().map(|why| {
            tracing::warn!(escalation = %escalation.id, %why, "its pager or webhook did not take the call");
            let who = page
                .pager
                .as_ref()
                .map_or(format!("Hop {} of an `escalate_to`", hop + 1), |name| format!("The pager {name}"));
            let then = if is_given_up { "That call is not made again." } else { "The bot keeps trying." };
            format!("{who} does not take its call: {why}. {then}")
        });
        let times = if is_given_up { u32::MAX } else { page.failures + 1 };
        let cause = page.pager.clone().map_or(Cause::PagerFails, |pager| Cause::NamedPagerFails { pager });
        transaction.loop_event(None, call_result(cause, times, problem)).await?;
        transaction.commit().await
    }

    /// Sends the dead-man ping. A missing ping is what raises the alarm, so none is sent while anything is wrong.
    pub(crate) async fn keep_pinging(self: Arc<Self>, stop: CancellationToken) {
        // `may_be_escalated` is whether the store may hold an escalation about the ping, as it can after a restart.
        let mut last = None;
        let mut failures = 0;
        let mut may_be_escalated = true;
        while stop.run_until_cancelled(tokio::time::sleep(until_next(POLL_INTERVAL))).await.is_some() {
            let (now, Some(dead_man)) = (self.base.now(), self.base.config().dead_man.clone()) else {
                self.base.health.task_failed("The dead-man ping fails", None);
                // Taking the address out of the config ends its trouble too.
                if may_be_escalated {
                    may_be_escalated = !self.record_ping(0, None).await;
                }
                continue;
            };
            if last.is_some_and(|last| last <= now && time::between(last, now) < dead_man.every)
                || !self.base.health.problems().is_empty()
            {
                continue;
            }
            last = Some(now);
            let Some(error) = stop.run_until_cancelled(ping(&dead_man.url)).await.map(|outcome| outcome.err()) else {
                break;
            };
            self.base.health.task_failed("The dead-man ping fails", error.clone());
            failures = if error.is_some() { failures + 1 } else { 0 };
            if failures > 0 || may_be_escalated {
                may_be_escalated = !self.record_ping(failures, error).await || failures > 0;
            }
        }
    }

    /// Records a ping's result, because no alarm would come if pings are not accepted. Returns whether it was stored.
    async fn record_ping(&self, failures: u32, error: Option<String>) -> bool {
        let problem = error.map(|why| format!("The address under `[pulse]` does not take the ping: {why}."));
        let recorded = self.transactions.deliver_to_loop(None, call_result(Cause::PingFails, failures, problem)).await;
        recorded.inspect_err(|error| tracing::error!(%error, "cannot record the dead-man ping's result")).is_ok()
    }
}

/// Builds the event for a call's result. `times` counts the failures in a row, including this one.
fn call_result(cause: Cause, times: u32, problem: Option<String>) -> LoopEvent {
    match problem {
        Some(problem) => LoopEvent::CallFailed { cause, times, problem },
        None => LoopEvent::Checked { cause, problem: None },
    }
}
