//! The announcement that the store was restored from a backup.

use loopbot_model::message::Message;
use loopbot_model::{LoopName, Timestamp, text};

use super::Audience;

/// `runs` is how many runs were active in the backup, and `hooks` is how many webhook events waited in it.
pub fn restored(
    backup_at: Timestamp,
    (runs, hooks): (usize, usize),
    demoted: &[LoopName],
    audience: Audience,
) -> Message {
    let mut message = Message::default();
    message.title(format!("♻️ loopbot was restored from a backup of {}", audience.time(backup_at)));
    message.line("It knows nothing of what was decided, run, paused or snoozed after that.");
    if runs > 0 {
        message.prose(format!(
            "{} had not ended. Those that waited at a gate ask again on a new card, and their old cards are refused. \
             The others end with outcome unknown. See `pending`.",
            text::count(runs, "run")
        ));
    }
    if hooks > 0 {
        message.line(format!("{} still waited, and may now run a second time.", text::count(hooks, "webhook event")));
    }
    if !demoted.is_empty() {
        message.line(format!("Back at draft: {}.", text::list(demoted, audience.most)));
    }
    message
}
