//! How many commands one account may type in a minute. A flood must not fill the store, or keep a press waiting.

use std::collections::{HashMap, VecDeque};
use std::sync::Mutex;
use std::time::Duration;

use loopbot_chat::command::Command;
use loopbot_model::{Account, Refusal, Timestamp, time};

use crate::{Request, Service, locked};

const MOST: usize = 120;
const SPAN: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(crate) struct Rates(Mutex<HashMap<String, Recent>>);

#[derive(Default)]
struct Recent {
    taken: VecDeque<Timestamp>,
    told_at: Option<Timestamp>,
}

pub(crate) struct Flood {
    pub why: Refusal,
    /// The first refusal in a minute is stored and audited. The rest cost nothing.
    pub is_news: bool,
}

impl Service {
    /// What holds things back is never refused to someone who may ask it.
    pub(crate) fn flood(&self, from: &Account, request: &Request) -> Option<Flood> {
        let (person, now) = (self.directory().identify(from), self.now());
        let holds_back = matches!(
            request,
            Request::Typed {
                command: Command::Stop { .. } | Command::Pause { .. } | Command::Reject { .. } | Command::Demote { .. },
                ..
            }
        );
        if holds_back && person.is_some() {
            return None;
        }
        let is_recent = |at: &Timestamp| *at <= now && time::between(*at, now) < SPAN;
        let mut all = locked(&self.rates.0);
        all.retain(|_, recent| recent.taken.back().is_some_and(is_recent));
        let recent = all
            .entry(person.map_or_else(|| format!("{}:{}", from.via, from.id), |person| person.name.to_string()))
            .or_default();
        recent.taken.retain(is_recent);
        if recent.taken.len() < MOST {
            recent.taken.push_back(now);
            return None;
        }
        let is_news = recent.told_at.is_none_or(|at| !is_recent(&at));
        recent.told_at = recent.told_at.filter(|_| !is_news).or(Some(now));
        Some(Flood { why: Refusal::TooFast(MOST), is_news })
    }
}
