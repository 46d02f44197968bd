//! Why the bot says no. Each text names the cause and the fix, and goes to the person as it is.

use crate::{
    Account, FieldError, GateId, GroupId, Groups, LoopName, PersonName, Reason, RunName, RunState, StepId, Via, text,
    time,
};

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("I do not know you. {}", how_to_be_known(.0))]
    Stranger(Account),
    #[error("Only approvers can do that, and you are not one. {}", ask(.0))]
    NotAnApprover(Vec<PersonName>),
    #[error("You are in the user group {group}, but not in `[people]`, and only those named there count. {}", how_to_be_known(.account))]
    OnlyInGroup { account: Account, group: GroupId },
    #[error("{}", group_unknown(.group, .others))]
    GroupUnknown { group: GroupId, others: Vec<PersonName> },
    #[error("Only someone with the role `admin` can do that. {}", ask_an_admin(.0))]
    NotAnAdmin(Vec<PersonName>),
    #[error("You started this run, so someone else must approve it. {}", ask(.0))]
    OwnRun(Vec<PersonName>),
    #[error("You have already approved gate {gate}. It needs {missing} more, from other people.")]
    AlreadyApproved { gate: GateId, missing: u32 },
    #[error("Gate {gate} is closed. {why}")]
    Closed { gate: GateId, why: String },
    #[error("That button belongs to a card that I have no record of, so it does nothing. See `pending`.")]
    UnknownButton,
    #[error(
        "That run ended long ago and is no longer kept, so nothing was done. Its decisions are in `loopbot audit`."
    )]
    RunGone,
    #[error("The card of gate {0} has not been posted in full yet. Wait for it, or approve at a terminal.")]
    NotShown(GateId),
    #[error("A push-back needs notes: say what should change.")]
    NoNotes,
    #[error("Those notes are too long. Keep them to {0} characters.")]
    NotesTooLong(usize),
    #[error("Gate {0} has no step to go back to. Approve or reject it.")]
    NothingToRedo(GateId),
    #[error("This gate has been pushed back {}, which is its limit. Approve or reject it.", text::count(*.0 as usize, "time"))]
    TooManyPushBacks(u32),
    #[error("A push-back would redo step {0}, which has already applied a plan. Approve or reject instead.")]
    WouldCrossApply(StepId),
    #[error("A push-back would redo step {0}, which is still running. Try again when it has finished.")]
    WouldRedoRunning(StepId),
    #[error("That question was for {0}. Press Push back to get your own.")]
    NotYourQuestion(PersonName),
    #[error("That question was for {0}. To answer for yourself, use the buttons on the card.")]
    NotYourForm(PersonName),
    #[error("{}Gate {gate} is still open. Answer it as `approve {gate} key=value ...`.", each_on_a_line(wrong))]
    InvalidAnswers { gate: GateId, wrong: Vec<FieldError> },
    #[error("{run} has already ended: {}.", reason.in_words())]
    AlreadyEnded { run: RunName, reason: Reason },
    #[error("{run} is still {state}. Let it finish, or end it with `stop {}`.", run.id.short())]
    Overlap { run: RunName, state: RunState },
    #[error("That is already settled. {0}")]
    AlreadySettled(String),
    #[error("This reached me {0} after you sent it, so I did not act on it. Send it again if it still holds.")]
    Late(String),
    #[error(
        "Too many commands: the limit is {0} a minute, so I do not act on this or the next ones. Wait a minute. \
         Buttons, `stop`, `pause`, `freeze`, `reject` and `demote` still work."
    )]
    TooFast(usize),
    #[error(
        "The config cannot be read, so I cannot tell who may do that, and nothing was done. Mend the file (`loopbot check` \
         shows the mistake), and try again. Open gates stay open. `reject`, `stop` and `pause` still work."
    )]
    ConfigBroken,
    #[error("{0} has a STOP file. Remove `.loops/{0}/STOP` from `data_dir`.")]
    HasStopFile(LoopName),
    #[error(
        "{0} has nowhere to post. Set `channel` in its manifest or under `[defaults]`, to a channel with a chat's id."
    )]
    NowhereToPost(LoopName),
    #[error("You are `read_only` in the config, so you can only look. `help` lists how, under “See how things stand”.")]
    ReadOnly,
    #[error("A step cannot decide for a person. Run this from your own terminal, or use a chat.")]
    InsideStep,
    /// A name, an id or a param that does not fit, or a loop that fails `check`.
    #[error("{0}")]
    BadInput(String),
}

fn how_to_be_known(Account { via, id }: &Account) -> String {
    let line = match via {
        Via::Slack => format!("slack = \"{id}\""),
        Via::Telegram if id.parse::<u64>().is_err() => {
            return format!("Telegram shows you only as `{id}`. Switch off Remain Anonymous, or write as yourself.");
        }
        Via::Telegram => format!("telegram = {id}"),
        Via::Cli | Via::Autonomy => format!("os_user = \"{id}\""),
    };
    format!("Ask an admin to add `{line}` under your name in `[people]`.")
}

fn group_unknown(group: &GroupId, others: &[PersonName]) -> String {
    let age = time::in_words(Groups::GREATEST_AGE);
    let others = (!others.is_empty()).then(|| ask(others));
    let why = format!(
        "Only approvers can do that. Being in the user group {group} gives no rights for now: I have no list of its \
         members from the last {age}. `status` says why."
    );
    [why].into_iter().chain(others).collect::<Vec<_>>().join(" ")
}

fn each_on_a_line(wrong: &[FieldError]) -> String {
    wrong.iter().map(|each| format!("{}\n", each.why)).collect()
}

fn ask(people: &[PersonName]) -> String {
    match people {
        [] => "The config names nobody who can: add someone to `approvers`.".into(),
        people => format!("Ask {}.", text::list(people, 5)),
    }
}

fn ask_an_admin(admins: &[PersonName]) -> String {
    if admins.is_empty() { "Nobody has it: add it to someone's `roles`.".into() } else { ask(admins) }
}
