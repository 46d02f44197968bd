//! Sends the digest when it is due.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use loopbot_chat::cards;
use loopbot_chat::cards::Audience;
use loopbot_model::{Config, DigestTime, Schedule, Timestamp, Timetable, time};

use crate::Result;
use crate::base::locked;
use crate::queries::overview::DigestPlace;
use crate::scheduler::Scheduler;

const USUAL_SCHEDULE: &str = "0 9 * * *";
/// The longest time between checks of the store, because another replica may have moved the timetable.
const LONGEST_LULL: Duration = Duration::from_secs(60);

/// A period in which no digest is due, so that an idle beat need not ask the store.
#[derive(Default)]
pub(crate) struct NoDigestDue(Mutex<Option<Lull>>);

struct Lull {
    times: std::ops::Range<Timestamp>,
    /// The config that `times` was worked out from.
    config: Arc<Config>,
}

impl NoDigestDue {
    pub fn lasts(&self, now: Timestamp, config: &Config) -> bool {
        locked(&self.0).as_ref().is_some_and(|Lull { times, config: then }| {
            times.contains(&now) && then.digest.when == config.digest.when && then.timezone == config.timezone
        })
    }

    pub fn end(&self) {
        *locked(&self.0) = None;
    }
}

impl Scheduler {
    /// Sends the digest if it is due. However many due times have passed, one digest covers them all.
    pub(crate) async fn send_digest_if_due(&self) -> Result<()> {
        self.digest_lull.end();
        let now = self.base.now();
        let config = self.base.config();
        let schedule = match &config.digest.when {
            DigestTime::Usual => Schedule::parse(USUAL_SCHEDULE).ok(),
            DigestTime::At(schedule) => Some(schedule.clone()),
            DigestTime::Off => None,
        };
        let DigestPlace { timetable: old, mut last_sent } =
            self.base.store.read().await?.stored().await?.unwrap_or_default();
        let mut timetable = schedule.map(|schedule| {
            let kept = old.clone().filter(|old| old.follows(&schedule, config.timezone));
            kept.unwrap_or_else(|| Timetable::new(&schedule, config.timezone, now))
        });
        let mut digest = None;
        if timetable.as_mut().and_then(|timetable| timetable.advance(now)).is_some() {
            let overview = self.queries.digest(&mut self.base.store.read().await?).await?;
            let is_wanted =
                config.digest.when != DigestTime::Usual || overview.loops.iter().any(|each| each.state.has_trigger());
            digest = is_wanted.then(|| cards::digest(&overview, Audience { now, zone: config.timezone, most: 0 }));
            last_sent = Some(now);
        } else if timetable == old {
            let next = timetable.map_or(Timestamp::MAX_UTC, |timetable| timetable.next);
            *locked(&self.digest_lull.0) = Some(Lull { times: now..next.min(time::after(now, LONGEST_LULL)), config });
            return Ok(());
        }
        let mut transaction = self.transactions.begin().await?;
        transaction.tx.set_stored(Some(&DigestPlace { timetable, last_sent })).await?;
        if let Some(digest) = digest {
            transaction.post_announcement(config.digest.channel.as_ref(), digest).await?;
        }
        transaction.commit().await
    }
}
