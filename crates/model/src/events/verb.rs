//! The things that a person can ask for, by typing a command or by pressing a button.

use crate::{Verdict, words};

words! {
    /// Each verb has a row in the engine's `policy::verbs`, and an entry in the help of `chat::command`.
    Verb {
        Status = "status",
        Pending = "pending",
        Findings = "findings",
        Why = "why",
        Hosts = "hosts",
        Host = "host",
        Timeline = "timeline",
        Digest = "digest",
        Health = "health",
        List = "list",
        Runs = "runs",
        Show = "show",
        Logs = "logs",
        Cost = "cost",
        Ask = "ask",
        Approve = "approve",
        Reject = "reject",
        PushBack = "push-back",
        Ack = "ack",
        Run = "run",
        Stop = "stop",
        Extend = "extend",
        Snooze = "snooze",
        Pause = "pause",
        Resume = "resume",
        Freeze = "freeze",
        Promote = "promote",
        Demote = "demote",
        Retire = "retire",
        Help = "help",
    }
}

impl From<Verdict> for Verb {
    fn from(verdict: Verdict) -> Self {
        match verdict {
            Verdict::Approve => Self::Approve,
            Verdict::Reject => Self::Reject,
            Verdict::PushBack => Self::PushBack,
        }
    }
}
