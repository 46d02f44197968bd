//! What the bot answers when a person has asked it to do something.

use std::time::Duration;

use loopbot_model::message::Message;
use loopbot_model::{
    Actor, Announcement, ChannelName, GateId, HostName, LoopName, Pause, Platform, Receipt, Refusal, Run, RunName,
    Verdict, text, time,
};

use super::Audience;
use crate::ReplyTo;

pub fn refusal(refusal: &Refusal) -> Message {
    Message::saying(text::clip(&refusal.to_string(), 8000))
}

pub fn lookup_failed(error: &impl std::fmt::Display) -> Message {
    Message::saying(format!("I could not look that up: {}", text::one_line(&error.to_string(), 500)))
}

pub fn test_press(by: &Actor) -> Message {
    Message::saying(format!("Your press reached me, and I know you as {}. Nothing was decided.", by.name))
}

pub fn voted(gate: &GateId, verdict: Verdict, receipt: &Receipt, was_pressed: bool) -> Message {
    Message::saying(match (receipt, verdict) {
        (Receipt::ConfirmFirst, _) if was_pressed => {
            "This plan is high risk. To run it, press Confirm under the card.".into()
        }
        (Receipt::ConfirmFirst, _) => format!("This plan is high risk. To run it, confirm: `approve {gate} confirm`."),
        (Receipt::Counted { missing }, _) => format!("Your approval counts. Gate {gate} needs {missing} more."),
        (_, Verdict::Approve) => format!("Approved gate {gate}."),
        (_, Verdict::Reject) => format!("Rejected gate {gate}."),
        (_, Verdict::PushBack) => format!("Pushed back on gate {gate}."),
    })
}

/// A run that a person has just started.
pub struct Started<'a> {
    pub run: &'a RunName,
    pub posts_to: Option<(&'a ChannelName, Vec<Platform>)>,
    /// No service is running, so nothing is posted yet.
    pub waits_for_the_service: bool,
    pub pause: Option<&'a Pause>,
    pub version: Version,
}

/// Which version of its loop a run has.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Version {
    OnDisk,
    /// A newer replica has a different version, and the run uses that.
    Newer,
    /// The manifest on disk has a mistake, so the run uses the last good version.
    LastGood,
}

pub fn started(Started { run, posts_to, waits_for_the_service, pause, version }: Started<'_>) -> Message {
    let when = if waits_for_the_service { ", once `loopbot serve` runs" } else { "" };
    let place = posts_to.map(|(channel, platforms)| {
        let platforms: Vec<_> = platforms.into_iter().map(Platform::title).collect();
        format!(" It posts to {channel}, in {}{when}.", platforms.join(" and "))
    });
    let mut message = Message::saying(format!("Started {run}, run `{}`.{}", run.id.short(), place.unwrap_or_default()));
    if let Some(pause) = pause {
        message.line(format!("The loop is {pause}. Nothing that is approved will start until it is resumed."));
    }
    message.line(match version {
        Version::OnDisk => "",
        Version::Newer => "It runs the newest replica's version, which differs from the one here.",
        Version::LastGood => "Its manifest has a mistake, so this is its last good version.",
    });
    message
}

pub fn stopping(run: &Run) -> Message {
    let name = run.name();
    Message::saying(match run.gates.iter().any(|gate| gate.application.is_some() && gate.result().is_none()) {
        true if run.gates.iter().filter(|gate| gate.has_a_job()).count() > 1 => {
            format!("Stopping {name}. The commands in progress will finish, and no other will start.")
        }
        true => format!("Stopping {name}. The command in progress will finish, and no other will start."),
        false if run.ended_at.is_none() => format!("Stopping {name}."),
        false => format!("Stopped {name}."),
    })
}

pub fn extended(run: &RunName) -> Message {
    Message::saying(format!("Extended {run}. It has the same budget again."))
}

pub fn acknowledged(unlocked: &[HostName]) -> Message {
    Message::saying(
        unlocked.iter().fold("Acknowledged.".to_owned(), |words, host| format!("{words} {host} is unlocked.")),
    )
}

fn for_a_time(wait: Option<Duration>) -> String {
    wait.map(|wait| format!(" for {}", time::in_words(wait))).unwrap_or_default()
}

pub fn paused(name: &LoopName, wait: Option<Duration>, has_changed: bool) -> Message {
    let state = if has_changed { format!("is now paused{}", for_a_time(wait)) } else { "was already paused".into() };
    Message::saying(format!("{name} {state}. `resume {name}` ends that."))
}

pub fn paused_all(wait: Option<Duration>) -> Message {
    Message::saying(format!("Every loop is paused{}. `resume all` ends that.", for_a_time(wait)))
}

pub fn frozen(what: &str, wait: Duration, has_changed: bool, audience: Audience) -> Message {
    Message::saying(match (wait, has_changed) {
        (_, false) => format!("There is no freeze of `{what}`. `status` lists the freezes."),
        (Duration::ZERO, _) => format!("The freeze of `{what}` is over."),
        _ => format!(
            "`{what}` is frozen until {}. `freeze {what} off` ends that.",
            audience.time(time::after(audience.now, wait))
        ),
    })
}

pub fn resumed(name: &LoopName, has_changed: bool) -> Message {
    Message::saying(format!("{name} {}.", if has_changed { "is resumed" } else { "was not paused" }))
}

/// The answer to whoever asked, and the announcement for the channel. `left` are the loops that stay paused.
pub fn resumed_all(by: &Actor, count: usize, left: &[(LoopName, Refusal)], audience: Audience) -> (Message, Message) {
    if left.is_empty() {
        return (
            Message::saying("Every loop is resumed."),
            super::news(None, &Announcement::Resumed(Some(by.clone())), audience),
        );
    }
    let mut message = Message::saying(format!("{} resumed {}.", by.name, text::count(count, "loop")));
    for (name, why) in left.iter().take(5) {
        message.prose(format!("{name} stays paused. {why}"));
    }
    (message.clone(), Message { silent: true, ..message })
}

pub fn retired(name: &LoopName, can_resume: bool, dropped_events: usize) -> Message {
    let more = match dropped_events {
        0 if can_resume => format!(" Its manifest can go now. Until it does, `resume {name}` brings it back."),
        0 => String::new(),
        count => format!(" {} that waited for it will not run.", text::count(count, "webhook event")),
    };
    Message::saying(format!("{name} is retired.{more}"))
}

pub fn demoted(name: &LoopName, has_changed: bool) -> Message {
    let state = if has_changed { "is back at draft" } else { "was not promoted" };
    Message::saying(format!("{name} {state}. No plan runs without approval."))
}

/// `what` is the snoozed thing in words. `refused` are the loops in which this person may not snooze it.
pub fn snoozed(
    by: &Actor,
    what: &str,
    wait: Duration,
    why: Option<&str>,
    refused: &[&LoopName],
    audience: Audience,
) -> Message {
    let until = audience.time(time::after(audience.now, wait));
    let why = why.map_or(".".into(), |why| format!(": {why}"));
    let mut message = Message::silently();
    message.line(match wait {
        Duration::ZERO => format!("{} ended the snooze of {what}.", by.name),
        _ => format!("💤 {} snoozed {what} until {until}{why}", by.name),
    });
    if !refused.is_empty() {
        message.line(format!("It does not apply in {}, where you are not an approver.", text::list(refused, 5)));
    }
    message
}

/// Telegram shows a chat's id nowhere, and whoever sets the bot up needs it.
pub fn chat_id(platform: Platform, ReplyTo { address, .. }: &ReplyTo) -> String {
    let topic = address.topic.map(|topic| format!(", `telegram_topic = {topic}`")).unwrap_or_default();
    format!("For `[channels]`, this chat is `{platform} = {}`{topic}.", address.chat)
}

/// This is all that a group gets to read if the config does not name it.
pub fn answered_privately(platform: Platform, to: &ReplyTo, is_refused: bool) -> Message {
    let mut message = Message::saying(format!(
        "{}{}",
        if is_refused { "That did not work. " } else { "" },
        match platform {
            Platform::Slack => "This channel is not in my config, so I am sending you the answer as a direct message.",
            Platform::Telegram => {
                "This group is not in my config, so I am sending you the answer privately. If it does not come, open a \
                 chat with me and press Start."
            }
        }
    ));
    message.prose(chat_id(platform, to));
    message
}

/// Plain words are never taken for notes or for an answer by guessing, because either would close a gate.
pub fn not_a_command(platform: Platform, gate: Option<&GateId>) -> Refusal {
    let id = gate.map_or("GATE", GateId::as_str);
    let first = match platform {
        Platform::Slack => "For notes or answers, use the buttons on the card.",
        Platform::Telegram => "To send notes or an answer, reply to my question: press it, and choose Reply.",
    };
    Refusal::BadInput(format!(
        "I did not act on that message. {first}\nYou can also type `/loop push-back {id} NOTES`, or \
         `/loop reject {id} WHY` to reject with a reason. `/loop help` lists the rest."
    ))
}

pub fn chat_moved(platform: Platform, channel: &ChannelName, new_id: &str) -> Message {
    Message::saying(format!(
        "This group has a new id, and I have followed it. Set `{platform} = {new_id}` under `[channels.{channel}]`."
    ))
}

pub fn store_is_gone(loss: &impl std::fmt::Display) -> Message {
    let mut message = Message::default();
    message.title("🚨 loopbot · its store is gone").prose(format!("I have stopped working: {loss}"));
    message
}

pub fn taken(count: usize) -> Message {
    Message::saying(format!(
        "Noted: you are on {}. Nobody is paged for it unless it gets worse.",
        text::count(count, "finding")
    ))
}

/// `left` are the escalations that were not acknowledged, each with the reason.
pub fn acknowledged_all(escalations: usize, findings: usize, left: &[String]) -> Message {
    let mut message = Message::saying(match escalations + findings {
        0 if left.is_empty() => "Nothing is waiting to be acknowledged.".into(),
        _ => format!(
            "Acknowledged {} and {}.",
            text::count(escalations, "escalation"),
            text::count(findings, "high finding")
        ),
    });
    super::some_of(&mut message, left, 5, |message, why| _ = message.prose(why));
    message
}

pub fn asking(is_elsewhere: bool) -> Message {
    let place = if is_elsewhere { " The answer will come as a direct message." } else { "" };
    Message { silent: true, ..Message::saying(format!("I am asking the agent.{place}")) }
}

pub const NO_AGENT: &str = "I have no agent to ask. To set one up, add `[ask]` with `agent = \"default\"` to the config. \
    `why`, `host` and `timeline` need none.";

pub fn answered_under_the_message() -> Message {
    Message::saying("The answer is under the message.")
}

pub fn chart_follows_directly(message: &mut Message) {
    message.note("A chart follows as a direct message.");
}
