//! The app's Home tab, written afresh for whoever opens it.

use std::collections::{HashSet, VecDeque};
use std::sync::{Arc, Mutex, PoisonError};

use serde_json::json;

use super::api::Api;
use super::inbound::Visit;
use super::render;
use crate::Inbox;

/// Slack may resend an event for up to 5 minutes. If the event has been forgotten, the page is only written twice.
const EVENTS_REMEMBERED: usize = 500;

pub(super) struct HomeTabs {
    api: Arc<Api>,
    inbox: Arc<dyn Inbox>,
    visits: Mutex<Visits>,
    /// Pages are written one at a time, as each reads every open gate. That also keeps an old page from replacing a
    /// newer.
    publish_lock: tokio::sync::Mutex<()>,
}

#[derive(Default)]
struct Visits {
    events: VecDeque<String>,
    /// The users whose page has not been begun.
    waiting: HashSet<String>,
}

impl Visits {
    fn needs_a_page(&mut self, visit: &Visit) -> bool {
        if visit.event.as_ref().is_some_and(|event| self.events.contains(event)) {
            return false;
        }
        self.events.truncate(EVENTS_REMEMBERED);
        visit.event.iter().for_each(|event| self.events.push_front(event.clone()));
        self.waiting.insert(visit.user.clone())
    }
}

impl HomeTabs {
    pub fn new(api: Arc<Api>, inbox: Arc<dyn Inbox>) -> Self {
        Self { api, inbox, visits: Mutex::default(), publish_lock: tokio::sync::Mutex::default() }
    }

    pub async fn show(self: Arc<Self>, visit: Visit) {
        let visits = || self.visits.lock().unwrap_or_else(PoisonError::into_inner);
        if !visits().needs_a_page(&visit) {
            return;
        }
        let _desk = self.publish_lock.lock().await;
        visits().waiting.remove(&visit.user);
        let view = render::home(&self.inbox.home(&visit.by).await);
        if let Err(failure) = self.api.call("views.publish", &json!({ "user_id": visit.user, "view": view })).await {
            tracing::warn!(%failure, user = visit.user, "could not show the Home tab in Slack");
        }
    }
}
