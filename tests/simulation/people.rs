//! What people press and type. They read no card with care, and keep every button that they have ever seen.

use std::time::Duration;

use fastrand::Rng;
use loopbot_chat::{InputKind, Posted};
use loopbot_model::message::{Action, Message};
use loopbot_model::{Account, Confirmation, Platform, Verdict, Via};

use super::files::{LOOPS, PEOPLE, Rights, slack_id, telegram_id};
use super::stored::Stored;

pub const FREEZE: Duration = Duration::from_secs(5 * 60);

/// One input, with what the oracle takes it to mean.
#[derive(Debug, Clone)]
pub struct Saying {
    pub key: usize,
    pub person: &'static str,
    /// `None` at the terminal.
    pub platform: Option<Platform>,
    pub kind: InputKind,
    pub deed: Deed,
}

/// A run is named by the start of its id.
#[derive(Debug, Clone, PartialEq)]
pub enum Deed {
    Vote {
        gate: String,
        verdict: Verdict,
        confirmation: Confirmation,
        is_forged: bool,
    },
    Stop(String),
    /// An old button may stand for a later run with the same trouble.
    Extend,
    Acknowledge(String),
    Pause(&'static str),
    Resume(&'static str),
    /// It lasts for [`FREEZE`].
    Freeze(&'static str),
    EndFreeze(&'static str),
    Promote,
    Demote,
    /// It changes nothing, so it may be answered each time that it is delivered.
    Query,
    Other,
}

struct Button {
    platform: Platform,
    on: Posted,
    action: Action,
    /// That an escalation names.
    run: String,
}

#[derive(Default)]
pub struct People {
    /// They run only `health`, and keep asking. Left to chance, a loop would hardly ever earn one.
    pub want_a_promotion: bool,
    on_cards: Vec<Button>,
    elsewhere: Vec<Button>,
    sayings: usize,
}

impl Saying {
    pub fn account(&self) -> Account {
        match self.platform {
            Some(Platform::Slack) => Account { via: Via::Slack, id: slack_id(self.person) },
            Some(Platform::Telegram) => Account { via: Via::Telegram, id: telegram_id(self.person) },
            None => Account { via: Via::Cli, id: self.person.into() },
        }
    }

    pub fn in_words(&self) -> String {
        let what = match &self.kind {
            InputKind::Press { action: Some(action), .. } => format!("presses {}", action.encode()),
            InputKind::Command { text, .. } => format!("types `{text}`"),
            _ => format!("sends notes, {:?}", self.deed),
        };
        format!("input {}: {} {what} {}", self.key, self.person, self.account().via.place())
    }
}

pub fn gate_of(action: &Action) -> Option<&str> {
    match action {
        Action::Approve { gate, .. } | Action::Reject { gate, .. } | Action::PushBack { gate, .. } => {
            Some(gate.as_str())
        }
        _ => None,
    }
}

fn typed(text: String, deed: Deed) -> (Option<Platform>, InputKind, Deed) {
    (None, InputKind::Command { text, age: Duration::ZERO, reply_to: None }, deed)
}

fn vote(gate: &str, verdict: Verdict, confirmation: Confirmation) -> Deed {
    Deed::Vote { gate: gate.into(), verdict, confirmation, is_forged: false }
}

impl People {
    pub fn new(rng: &mut Rng) -> Self {
        Self { want_a_promotion: rng.u8(..4) == 0, ..Self::default() }
    }

    pub fn read(&mut self, platform: Platform, on: &Posted, message: &Message) {
        let text = message.to_string();
        let run = text.lines().find_map(|line| line.strip_prefix("run ")?.get(..8)).unwrap_or("none");
        for action in message.buttons.iter().map(|button| button.action.clone()) {
            let all = if gate_of(&action).is_some() { &mut self.on_cards } else { &mut self.elsewhere };
            all.push(Button { platform, on: on.clone(), action, run: run.into() });
        }
    }

    pub fn say(&mut self, stored: &Stored, rights: &Rights, rng: &mut Rng) -> Saying {
        let person = match rng.u8(..10) {
            0 => "zed",
            1 | 2 => PEOPLE[rng.usize(..PEOPLE.len())],
            3 => rights.admin,
            _ => rng.choice(rights.approvers.iter().copied().collect::<Vec<_>>()).unwrap_or("zed"),
        };
        let (name, enough_runs) =
            if self.want_a_promotion { ("health", 1) } else { (LOOPS[rng.usize(..LOOPS.len())], 3) };
        let chosen = match rng.u8(..100) {
            _ if stored.active_runs().count() < enough_runs && rng.bool() => None,
            _ if self.want_a_promotion && person == rights.admin && rng.bool() => {
                Some(typed("promote health".into(), Deed::Promote))
            }
            0..50 => self.press_on_a_card(stored, rng),
            50..62 => Self::answer_by_typing(person, stored, rng),
            62..78 => self.press_elsewhere(rng),
            78..93 => Self::steer(stored, rng),
            _ => None,
        };
        // With too many runs at once, none gets far.
        let is_crowded = stored.active_runs().count() >= enough_runs + 2;
        let chosen = chosen.or_else(|| self.press_on_a_card(stored, rng).filter(|_| is_crowded));
        let (platform, kind, deed) = chosen.unwrap_or_else(|| typed(format!("run {name}"), Deed::Other));
        let anywhere = [Some(Platform::Slack), Some(Platform::Telegram), None][rng.usize(..3)];
        self.sayings += 1;
        Saying { key: self.sayings, person, platform: platform.or(anywhere), kind, deed }
    }

    fn press_on_a_card(&self, stored: &Stored, rng: &mut Rng) -> Option<(Option<Platform>, InputKind, Deed)> {
        let may_be_stale = rng.u8(..6) == 0;
        let may_be_no = rng.u8(..5) == 0;
        let is_wanted = |button: &&Button| {
            (may_be_stale || gate_of(&button.action).is_some_and(|gate| stored.is_open(gate)))
                && (may_be_no || matches!(button.action, Action::Approve { .. }))
        };
        let button = rng.choice(self.on_cards.iter().filter(is_wanted).collect::<Vec<_>>())?;
        let confirmation = [Confirmation::None, Confirmation::SecondPress, Confirmation::Given][rng.usize(..3)];
        let mut action = button.action.with(confirmation);
        let deed = match &mut action {
            Action::Approve { gate, digest, .. } if rng.u8(..25) == 0 => {
                *digest = "0123456789abcdef".into();
                Deed::Vote { gate: gate.to_string(), verdict: Verdict::Approve, confirmation, is_forged: true }
            }
            Action::Approve { gate, .. } => vote(gate.as_str(), Verdict::Approve, confirmation),
            Action::Reject { gate, .. } => vote(gate.as_str(), Verdict::Reject, confirmation),
            _ => Deed::Other,
        };
        Some((Some(button.platform), InputKind::Press { action: Some(action), on: Some(button.on.clone()) }, deed))
    }

    /// `pending` gives a gate's id away before its card is posted.
    fn answer_by_typing(person: &str, stored: &Stored, rng: &mut Rng) -> Option<(Option<Platform>, InputKind, Deed)> {
        let may_be_stale = rng.u8(..6) == 0;
        let gate =
            rng.choice(stored.gates.keys().filter(|id| may_be_stale || stored.is_open(id)).collect::<Vec<_>>())?;
        let push_back = vote(gate, Verdict::PushBack, Confirmation::None);
        Some(match rng.u8(..7) {
            0 => typed(format!("reject {gate}"), vote(gate, Verdict::Reject, Confirmation::None)),
            1 => typed(format!("push-back {gate} gently"), push_back),
            2 => {
                let gate = gate.as_str().into();
                let asked = person.into();
                let text = "gently".into();
                let notes = InputKind::Notes { gate, asked, text, age: Duration::ZERO, reply_to: None };
                (Some(Platform::Slack), notes, push_back)
            }
            3 | 4 => typed(format!("approve {gate}"), vote(gate, Verdict::Approve, Confirmation::None)),
            _ => typed(format!("approve {gate} confirm"), vote(gate, Verdict::Approve, Confirmation::Given)),
        })
    }

    fn press_elsewhere(&self, rng: &mut Rng) -> Option<(Option<Platform>, InputKind, Deed)> {
        // Pause, Snooze and Stop would soon bring everything to a halt.
        let may_halt = rng.u8(..8) == 0;
        let halts =
            |button: &Button| matches!(button.action, Action::Pause { .. } | Action::Snooze(_) | Action::Stop { .. });
        let recent = self.elsewhere.iter().rev().take(16).filter(|button| may_halt || !halts(button));
        let Button { platform, on, action, run } = rng.choice(recent.collect::<Vec<_>>())?;
        let deed = match action {
            Action::Acknowledge { .. } => Deed::Acknowledge(run.clone()),
            Action::Extend { .. } => Deed::Extend,
            Action::Why(_) => Deed::Query,
            Action::Stop { run } => Deed::Stop(run.to_string()),
            _ => Deed::Other,
        };
        Some((Some(*platform), InputKind::Press { action: Some(action.clone()), on: Some(on.clone()) }, deed))
    }

    fn steer(stored: &Stored, rng: &mut Rng) -> Option<(Option<Platform>, InputKind, Deed)> {
        let name = LOOPS[rng.usize(..LOOPS.len())];
        let newest = |reason: &str| stored.runs.iter().rfind(|run| run.reason.as_deref() == Some(reason));
        let what = ["all", name, "web1", "web3"][rng.usize(..4)];
        Some(match rng.u8(..24) {
            0..2 => {
                let run = &rng.choice(stored.active_runs().collect::<Vec<_>>())?.id;
                typed(format!("stop {run}"), Deed::Stop(run.clone()))
            }
            2..4 => {
                let run = &newest(if rng.bool() { "rounds" } else { "wall_clock" })?.id;
                typed(format!("extend {run}"), Deed::Extend)
            }
            4..8 => {
                let run = &newest("outcome_unknown")?.id;
                typed(format!("ack {run}"), Deed::Acknowledge(run.clone()))
            }
            8 => typed(format!("pause {name}"), Deed::Pause(name)),
            9..13 => typed(format!("resume {name}"), Deed::Resume(name)),
            20 | 21 => typed(format!("freeze {what} {}s", FREEZE.as_secs()), Deed::Freeze(what)),
            22 | 23 => typed(format!("freeze {what} off"), Deed::EndFreeze(what)),
            13 if rng.bool() => typed("demote health".into(), Deed::Demote),
            _ => typed("promote health".into(), Deed::Promote),
        })
    }
}
