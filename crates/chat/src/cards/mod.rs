//! Everything that the bot says, written for someone half awake with a phone. Each first line must make sense alone.

mod agents;
mod artifacts;
mod card;
mod changes;
mod cost;
mod digest;
mod escalation;
mod form;
mod home;
mod hosts;
mod links;
mod lists;
mod mentions;
mod monitoring;
mod notice;
pub mod replies;
mod restore;
mod rollout;
mod run;
mod timeline;
mod trust;
mod why;

use chrono_tz::Tz;
use loopbot_model::message::Message;
use loopbot_model::{Config, Loop, Reason, Run, RunState, Timestamp};

pub use card::card;
pub use changes::{change_list, merged_changes, news, reminder};
pub use cost::{Costs, cost, total};
pub use digest::{back, digest, health, replica_lost};
pub use escalation::{escalation, recovery};
pub(crate) use form::hint;
pub use form::question;
pub use home::{Home, HomeEscalation, HomeGate, HomeLoop, Top, home};
pub use hosts::{HostPage, host, hosts};
pub use lists::*;
pub use mentions::mention;
pub use monitoring::add_monitoring;
pub use notice::{logs, notice};
pub use restore::restored;
pub use run::{inspection, show, status};
pub use timeline::timeline;
pub use trust::promoted;
pub use why::{Background, FindingBackground, why};

/// A run, with what it takes to describe it.
#[derive(Debug, Clone, Copy)]
pub struct RunView<'a> {
    pub run: &'a Run,
    pub manifest: &'a Loop,
    pub config: &'a Config,
}

impl RunView<'_> {
    fn time(&self, at: Timestamp, seen_at: Timestamp) -> String {
        time(at, seen_at, self.config.timezone_of(self.manifest))
    }
}

/// Formats a time of day rather than an age, since a message may be read long after it was written. The day is added if
/// it differs from that of `seen_at`.
fn time(at: Timestamp, seen_at: Timestamp, zone: Tz) -> String {
    let at = at.with_timezone(&zone);
    let seen_at = seen_at.with_timezone(&zone);
    let format = match (at.date_naive() - seen_at.date_naive()).num_days().abs() {
        0 => "%H:%M %Z",
        1..6 => "%a %H:%M %Z",
        _ => "%-d %b %H:%M %Z",
    };
    at.format(format).to_string()
}

fn icon(state: RunState, reason: Option<Reason>) -> &'static str {
    match state {
        // A tick would suggest that the hosts are healthy.
        _ if reason == Some(Reason::FindingsOpen) => "⚠️",
        RunState::Running => "🔄",
        RunState::Waiting => "⏳",
        RunState::VerifiedComplete | RunState::Completed | RunState::NoWorkFound => "✅",
        RunState::BlockedNeedsHuman | RunState::BudgetExhausted => "✋",
        RunState::FailedUnrecoverable => "❌",
        RunState::Cancelled => "🚫",
    }
}

/// Shows the first `most` items, and says how many that leaves out.
fn some_of<T>(message: &mut Message, items: &[T], most: usize, mut show: impl FnMut(&mut Message, &T)) {
    items.iter().take(most).for_each(|item| show(message, item));
    if items.len() > most {
        message.line(format!("and {} more.", items.len() - most));
    }
}
