//! An escalation: which loop and why, what already ran, and what to do next.

use chrono_tz::Tz;
use loopbot_model::message::{Action, Button, Message};
use loopbot_model::{Cause, Closed, Escalation, Exit, Reason, text};

const MOST_COMMANDS: usize = 5;

pub fn escalation(escalation: &Escalation, zone: Tz) -> Message {
    let mut message = Message::default();
    let who = escalation.run.as_ref().map_or("loopbot".to_owned(), ToString::to_string);
    message.title(format!("🚨 {who} · {}", headline(&escalation.cause)));
    message.line(text::clip(&escalation.detail, 2000));
    if !escalation.tail.is_empty() {
        message.line("Last output:").code(&escalation.tail);
    }
    if matches!(escalation.cause, Cause::Ended(_) | Cause::PlanFailed) {
        already_ran(message.gap(), escalation);
    }
    // Advice about a lock that is lifted, or trouble that is over, would be false.
    let still_holds = match escalation.closed {
        None => true,
        Some(Closed::Acknowledged { .. }) => escalation.locked.is_empty(),
        Some(Closed::Recovered { .. }) => false,
    };
    if still_holds {
        message.gap().prose(format!("Next: {}", advice(escalation)));
    }
    let run = escalation.run.as_ref().map(|run| format!("run {} · ", run.id.short())).unwrap_or_default();
    let time = |at| super::time(at, escalation.raised_at, zone);
    message.note(format!("{run}escalation {} · {}", escalation.id, time(escalation.raised_at)));
    match &escalation.closed {
        Some(Closed::Acknowledged { by, at }) => {
            let unlocked = escalation.locked.iter().map(|host| format!(" {host} is unlocked.")).collect::<String>();
            message.line(format!("👍 Acknowledged by {} {} at {}.{unlocked}", by.name, by.via.place(), time(*at)));
        }
        Some(Closed::Recovered { at }) => _ = message.line(format!("✅ Working again since {}.", time(*at))),
        None => {
            let action = Action::Acknowledge { escalation: escalation.id.clone() };
            message.buttons.push(Button { label: "Acknowledge".into(), action, confirm: None });
        }
    }
    message
}

pub(super) fn headline(cause: &Cause) -> String {
    match cause {
        Cause::Ended(reason) => reason.in_words().into(),
        Cause::PlanFailed => "a plan failed".into(),
        Cause::ChannelRefuses { platform, channel } => format!("cannot post to {channel} in {}", platform.title()),
        Cause::UploadRefused { platform, channel } => {
            format!("cannot send a report to {channel} in {}", platform.title())
        }
        Cause::Undelivered { platform } => format!("{} would not take a message", platform.title()),
        Cause::ConfigBroken => "the config cannot be read".into(),
    }
}

fn already_ran(message: &mut Message, escalation: &Escalation) {
    let all = &escalation.already_ran;
    let earlier = all.len().saturating_sub(MOST_COMMANDS);
    match all.len() {
        // Under a step that may have done anything, this would read as "nothing happened".
        0 if escalation.cause == Cause::Ended(Reason::OutcomeUnknown) && escalation.locked.is_empty() => {}
        0 => _ = message.line("No command of any plan has run."),
        _ if earlier > 0 => {
            _ = message.line(format!("{} ran earlier. The last ones:", text::count(earlier, "command")))
        }
        _ => {}
    }
    for ran in &all[earlier..] {
        message.line(match &ran.exit {
            Some(Exit::Unknown(_)) | None => format!("Started on {}, and may still be running:", ran.host),
            Some(exit) => format!("Already ran on {}, and {exit}:", ran.host),
        });
        message.code(text::clip(&ran.command, 300));
    }
}

fn advice(escalation: &Escalation) -> String {
    let (id, name) = escalation.run.as_ref().map(|run| (run.id.short(), run.loop_name.to_string())).unwrap_or_default();
    let (logs, again) = (format!("`logs {id}`"), format!("`run {name}`"));
    match &escalation.cause {
        Cause::Ended(Reason::OutcomeUnknown) if escalation.locked.is_empty() => {
            format!("check by hand whether the step finished ({logs}), before you {again} again.")
        }
        Cause::Ended(Reason::OutcomeUnknown) => {
            let hosts = text::list(&escalation.locked, 5);
            format!("check {hosts} by hand ({logs}). No plan runs there until you acknowledge this.")
        }
        Cause::Ended(Reason::GateExpired | Reason::StalePlan) => format!("{again} for a fresh look, if it still matters."),
        Cause::Ended(Reason::NothingLeftToTry) => format!("this needs a person. Fix it by hand, then {again} to check."),
        Cause::Ended(Reason::Rounds | Reason::WallClock) => {
            format!("see how far it got with `show {id}`. Then {again} again, or raise its `budget`.")
        }
        Cause::Ended(Reason::ApplyFailed) => format!("read {logs}, and check the host."),
        Cause::PlanFailed => format!("read {logs}. The run goes on to inspect again."),
        Cause::Ended(_) => format!("read {logs}, fix the cause, then {again} again."),
        Cause::ChannelRefuses { .. } => {
            "add the bot to that channel, or correct its id or the token. Its messages wait until then; `pending` lists open gates.".into()
        }
        Cause::UploadRefused { .. } => "let the bot send files there. The report waits until then.".into(),
        Cause::Undelivered { .. } => "see `status` and `pending` for what you may have missed.".into(),
        Cause::ConfigBroken => "fix the file, and test it with `loopbot check`. Until then, the last good version applies.".into(),
    }
}
