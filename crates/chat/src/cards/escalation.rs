//! An escalation: which loop and why, what already ran, what may still be running, and what to do next.

use chrono_tz::Tz;
use loopbot_engine::policy;
use loopbot_model::message::{Action, Button, Message};
use loopbot_model::{
    Acknowledgement, Cause, Closure, Escalation, EscalationStatus, Exit, Over, Reached, Reason, Trouble, Verb,
    redacted, text, time,
};

const MOST_COMMANDS: usize = 5;

pub fn escalation(escalation: &Escalation, zone: Tz) -> Message {
    let mut message = Message::default();
    let trouble = &escalation.trouble;
    let status = escalation.status();
    let time = |at| super::time(at, escalation.raised_at, zone);
    let icon = if !escalation.takes_action() { "☑️" } else { "🚨" };
    let summary = escalation.summary();
    let detail = redacted(&trouble.detail);
    // A detail may begin with the host and the plan, which the first line may already name.
    let repeated = detail.split_once('\n').filter(|(first, _)| summary.ends_with(first));
    message.title(format!("{icon} {summary}"));
    message.line(text::clip(repeated.map_or(&detail, |(_, rest)| rest), 2000));
    if trouble.cause == Cause::Stalled && trouble.run.is_some() && status != EscalationStatus::Resolved {
        message.line("It is still running.");
    }
    if escalation.count > 1 {
        message.line(format!("This has happened {} times, as of {}.", escalation.count, time(escalation.last_at)));
    }
    if !trouble.tail.is_empty() {
        message.line("Last output:").code(&trouble.tail);
    }
    if matches!(trouble.cause, Cause::Ended(_) | Cause::PlanFailed | Cause::Stalled) {
        already_ran(message.gap(), trouble);
    }
    for reached in escalation.reached.iter().filter(|_| status == EscalationStatus::Firing) {
        if let Reached::Role(role, people) = reached
            && people.is_empty()
        {
            message.line(format!("⚠️ Nobody was on call as {role}, so that hop reached no one."));
        }
    }
    // Advice about a lock that is lifted, or trouble that is over, would be false.
    if escalation.takes_action() && (trouble.locked.is_empty() || status == EscalationStatus::Firing) {
        message.gap().prose(format!("Next: {}", advice(escalation)));
    }
    let run = trouble.run.as_ref().map(|run| format!("run {} · ", run.id.short())).unwrap_or_default();
    message.note(format!("{run}escalation {} · {}", escalation.id, time(escalation.raised_at)));

    if let Some(Acknowledgement { by, at }) = &escalation.acknowledged {
        let unlocked = trouble.locked.iter().map(|host| format!(" {host} is unlocked.")).collect::<String>();
        message.line(format!("👍 Acknowledged by {} {} at {}.{unlocked}", by.name, by.via.place(), time(*at)));
    }
    match (escalation.over, escalation.quiet_since) {
        (Some(Over { how: Closure::Recovered, at }), _) => {
            _ = message.line(format!("✅ Working again since {}.", time(at)))
        }
        (Some(Over { how: Closure::Obsolete, at }), _) => {
            _ = message.line(format!("Closed at {}: it no longer applies.", time(at)))
        }
        (Some(Over { how: Closure::Extended, at }), _) => {
            _ = message.line(format!("Its budget was extended at {}.", time(at)))
        }
        (None, Some(at)) => {
            message.line(format!("✅ Recovered at {}. It comes and goes, so this stays open for a day.", time(at)));
        }
        _ => {}
    }
    message.buttons = buttons(escalation);
    message
}

/// Builds a new message to say that the trouble is over, because an edit of the escalation would go unseen.
pub fn recovery(escalation: &Escalation, over: Over, zone: Tz) -> Message {
    let mut message = Message::silently();
    let cause = escalation.trouble.in_words();
    let who = escalation.loop_name.as_ref().map_or("loopbot", |name| name.as_str());
    let lasted = time::in_words(time::between(escalation.raised_at, over.at));
    let times = if escalation.count > 1 { format!("It happened {} times. ", escalation.count) } else { String::new() };
    // The title names the cause, because the loop may still have other trouble.
    message.title(format!("✅ {who} has recovered · was: {cause}"));
    message.line(format!("{times}That lasted {lasted}, until {}.", super::time(over.at, escalation.raised_at, zone)));
    message.note(format!("escalation {}", escalation.id));
    message
}

fn buttons(escalation: &Escalation) -> Vec<Button> {
    let id = || escalation.id.clone();
    let all = [
        (Verb::Ack, Button::new("Acknowledge", Action::Acknowledge { escalation: id() })),
        (Verb::Extend, Button::new("Extend", Action::Extend { escalation: id() })),
        (Verb::Run, Button::new("Run again", Action::RunAgain { escalation: id() })),
        (Verb::Pause, Button::new("Pause", Action::Pause { escalation: id() })),
    ];
    let why = match &escalation.trouble.about[..] {
        [only] if escalation.status() == EscalationStatus::Firing => only.finding.as_ref(),
        _ => None,
    };
    let offered = all.into_iter().filter(|(verb, _)| policy::offers(escalation, *verb)).map(|(_, button)| button);
    offered.chain(why.map(|tag| Button::new("Why", Action::Why(tag.to_string())))).collect()
}

fn already_ran(message: &mut Message, trouble: &Trouble) {
    let all = &trouble.already_ran;
    let is_unknown = trouble.cause == Cause::Ended(Reason::OutcomeUnknown);
    let earlier = all.len().saturating_sub(MOST_COMMANDS);
    trouble.rollout.iter().flat_map(|rollout| &rollout.tally).for_each(|line| _ = message.line(line));
    match all.len() {
        // Under a step that may have done anything, "no command has run" would read as "nothing happened".
        0 if is_unknown && trouble.locked.is_empty() => _ = message.line("That step may still be running."),
        0 if !trouble.ran_behind_a_gate.is_empty() || trouble.rollout.is_some() => {}
        0 => _ = message.line("No command of any plan has run."),
        _ if earlier > 0 => {
            _ = message.line(format!("{} ran earlier. The last ones:", text::count(earlier, "command")))
        }
        _ => {}
    }
    if !trouble.ran_behind_a_gate.is_empty() {
        message.line(format!("Already ran after an approval: step {}.", text::list(&trouble.ran_behind_a_gate, 10)));
    }
    for ran in &all[earlier..] {
        message.line(match &ran.exit {
            Some(Exit::Unknown(_)) | None => format!("Started on {}, and may still be running:", ran.host),
            Some(exit) => format!("Already ran on {}, and {exit}:", ran.host),
        });
        message.code(text::clip(&ran.command, 300));
    }
    if matches!(trouble.cause, Cause::Ended(_)) && !is_unknown {
        message.line("Nothing of this run is still running.");
    }
}

fn advice(Escalation { trouble, loop_name, .. }: &Escalation) -> String {
    let id = trouble.run.as_ref().map(|run| run.id.short()).unwrap_or_default();
    let name = loop_name.as_ref().map_or("", |name| name.as_str());
    let params = if trouble.params.is_empty() { "" } else { " with the same params" };
    let logs = format!("`logs {id}`");
    let again = format!("`run {name}`{params}");
    match &trouble.cause {
        Cause::Ended(Reason::OutcomeUnknown) if trouble.locked.is_empty() => {
            format!("check by hand whether the step finished ({logs}), before you `run {name}` again{params}.")
        }
        Cause::RowUnreadable if trouble.locked.is_empty() => {
            "see `status` and `pending` for what you may have missed. Then run `loopbot doctor` to check the store.".into()
        }
        Cause::Ended(Reason::OutcomeUnknown) | Cause::RowUnreadable => {
            let hosts = text::list(&trouble.locked, 5);
            format!("check {hosts} by hand ({logs}). No plan runs there until you acknowledge this.")
        }
        Cause::Ended(Reason::GateExpired | Reason::StalePlan) => {
            format!("{again} for a fresh look, if it still matters.")
        }
        Cause::Ended(Reason::NothingLeftToTry) => {
            format!("this needs a person. Fix it by hand, then {again} to check. If it is expected, `snooze` it.")
        }
        Cause::Ended(Reason::Tokens | Reason::Spend) => {
            format!("see `show {id}` and `cost`. Extend gives the run its own budget again.")
        }
        Cause::Ended(Reason::Rounds | Reason::WallClock) => format!(
            "see how far it got with `show {id}`. Extend gives it the same budget again, and redoes any step that was cut short."
        ),
        Cause::Ended(Reason::ApplyFailed) if trouble.rollout.as_ref().is_some_and(|rollout| rollout.has_hosts_left) => {
            format!("read {logs}, and check what failed. Run again asks for a fresh approval of the hosts that were not touched.")
        }
        Cause::Ended(Reason::ApplyFailed) => format!("read {logs}, and check the host."),
        Cause::Test => "nothing needs doing.".into(),
        Cause::Unanswered => "press Acknowledge if you are on it. `pending` lists any card with a fix.".into(),
        Cause::RotaUnreadable => "check `calendar` under `[roles]`. The bot keeps trying.".into(),
        Cause::PlanFailed => format!("read {logs}. The run goes on."),
        Cause::Ended(_) => format!("read {logs}, fix the cause, then `run {name}` again{params}."),
        Cause::Stalled if trouble.run.is_none() => {
            format!("read `logs {name}`, and find out why it hangs. If it is only slow, give it more time.")
        }
        Cause::Stalled => format!("read {logs}, then wait or `stop {id}`. If it is only slow, raise `stall_after`."),
        Cause::NoWorker { queue } => format!("start `loopbot worker --queue {queue}`, then `run {name}` again{params}."),
        Cause::Missed if name.is_empty() => {
            "find out why the bot was away. `health` says when each loop runs next.".into()
        }
        Cause::Missed => format!("find out why the bot was away. `health {name}` says when it runs next."),
        Cause::Vanished => format!("put it back, or `retire {name}` if it is meant to be gone."),
        Cause::Unscheduled => format!("put the `schedule` back, or `retire {name}` if it is meant to be gone."),
        Cause::ManifestBroken => "fix it, and test it with `loopbot check`.".into(),
        Cause::HookOff => "put that right, and restart the bot. Until then, senders get an error.".into(),
        Cause::HookRefused => "look in the sender for what it could not deliver, and mend what it sends.".into(),
        Cause::ChannelRefuses { .. } => "add the bot to that channel, or correct its id or the token. \
                                         Its messages wait until then; `pending` lists open gates."
            .into(),
        Cause::UploadRefused { .. } => "let the bot send files there. The report waits until then.".into(),
        Cause::Undelivered { .. } => "see `status` and `pending` for what you may have missed.".into(),
        Cause::LinkDown { .. } => "decide in the other chat, or at a terminal. The bot keeps trying.".into(),
        Cause::GroupUnknown => "put that right, or give people the role under `[people]`. The bot keeps trying.".into(),
        Cause::PingFails => "check `url` under `[pulse]`. Until then, no alarm may come if the bot stops.".into(),
        Cause::PagerFails | Cause::NamedPagerFails { .. } => "check its address and its key, and try it with `loopbot doctor --send-page`.".into(),
        Cause::ConfigBroken => {
            "fix the file, and test it with `loopbot check`. Until then, the last good version applies, and nothing can be approved.".into()
        }
        Cause::FilesUnreadable => "let the bot's user read it. Until then, no edit of a manifest is seen if it is their \
                                   folder, and a loop is paused if it is the folder of its STOP file."
            .into(),
        Cause::HookRemoved => "put the `webhook` back, or acknowledge this if it is meant to be gone.".into(),
    }
}
