//! How many commands one account may type in a minute. A flood must not fill the store, or keep a press waiting.

use std::collections::{HashMap, VecDeque};
use std::sync::Mutex;
use std::time::Duration;

use loopbot_engine::policy;
use loopbot_model::{Account, Actor, Refusal, Timestamp, Verb, time};

use crate::base::locked;

const MOST: usize = 120;
const SPAN: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(crate) struct RateLimiter(Mutex<HashMap<String, Recent>>);

#[derive(Default)]
struct Recent {
    taken: VecDeque<Timestamp>,
    told_at: Option<Timestamp>,
}

pub(crate) struct Flood {
    pub why: Refusal,
    /// Whether this is the first refusal in a minute. Only that one is stored and audited, so the rest cost nothing.
    pub is_news: bool,
}

impl RateLimiter {
    /// Counts a command, and returns a refusal if it is over the limit. `verb` is `None` for text that is not a
    /// command.
    pub fn flood(&self, from: &Account, person: Option<&Actor>, verb: Option<Verb>, now: Timestamp) -> Option<Flood> {
        if person.is_some() && verb.is_some_and(|verb| policy::rule(verb).works_in_a_flood) {
            return None;
        }
        let is_recent = |at: &Timestamp| *at <= now && time::between(*at, now) < SPAN;
        let mut all = locked(&self.0);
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
