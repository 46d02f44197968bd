//! Everything that can happen to a loop as a whole, or to the bot itself.

use std::time::Duration;

use loopbot_model::{
    Actor, Autonomy, Cause, Escalation, EscalationId, EscalationStatus, LoopName, Proof, RunName, RunState, Sha256,
    Snoozed, Trouble,
};

use super::{Fired, Seen};

#[derive(Debug, Clone)]
pub enum LoopEvent {
    /// With a `wait`, the pause ends by itself.
    Pause {
        by: Actor,
        wait: Option<Duration>,
        why: Option<String>,
    },
    /// `pause all` goes to each loop, and then to the bot itself, which announces it once.
    PauseAll {
        by: Actor,
        wait: Option<Duration>,
        why: Option<String>,
    },
    Resume {
        by: Actor,
    },
    /// `resume all` goes to each loop. [`Self::AllResumed`] follows.
    ResumeAll {
        by: Actor,
    },
    /// This event goes to the bot itself: `resume all` has resumed this many loops.
    AllResumed {
        by: Actor,
        count: usize,
    },
    /// This event goes to the loop that `what` names, or else to the bot itself. A `wait` of zero ends a freeze.
    Freeze {
        what: String,
        wait: Duration,
        by: Actor,
        why: Option<String>,
    },
    Retire {
        by: Actor,
    },
    Promote {
        by: Actor,
    },
    Demote {
        by: Actor,
    },
    /// A `wait` of zero ends a snooze.
    Snooze {
        of: Vec<Snoozed>,
        wait: Duration,
        by: Actor,
        why: Option<String>,
    },
    Acknowledge {
        escalation: Box<Escalation>,
        by: Actor,
    },
    /// Someone says that they are on these findings.
    Take {
        findings: std::collections::BTreeSet<loopbot_model::FindingId>,
        by: Actor,
    },
    /// Someone has paused the loop with this escalation's button.
    PausedFrom {
        escalation: Box<Escalation>,
        by: Actor,
    },
    /// Someone has started a run with this escalation's button.
    RanAgain {
        escalation: Box<Escalation>,
        by: Actor,
    },

    /// The bot has checked for the loop's STOP file. The value is what it found of the manifest, if that is known.
    FilesSeen(Option<Seen>),
    /// This event goes to the bot itself: the config's windows may not be as they were.
    WindowsChanged,
    /// A person's request has made a newer version the last good one.
    VersionTaken,
    /// A sender has called the loop's webhook. A sender who gives a key has been checked for a retry already.
    WebhookCalled {
        body: Sha256,
        has_key: bool,
    },
    WebhookRefused {
        why: String,
    },

    /// The loop's timer is due. `active` holds the loop's runs that have not ended, apart from rollbacks.
    Due {
        active: Vec<(RunName, RunState)>,
    },
    /// This event goes to the bot itself, and says what became of the loops that were due together.
    SchedulesFired(Vec<(LoopName, Fired)>),
    /// The clock has gone far back, so the loop's next time would be that much too late.
    ClockWentBack,
    EscalationDue(EscalationId),

    /// Something has gone wrong, once.
    Trouble(Trouble),
    /// Something is wrong, and may already be known to be.
    StillWrong(Trouble),
    /// Something has been checked. It has this problem, or else it works.
    Checked {
        cause: Cause,
        problem: Option<String>,
    },
    /// A webhook in an escalation's chain has been called. `told` is `None` if the call failed.
    Paged {
        escalation: EscalationId,
        hop: usize,
        told: Option<EscalationStatus>,
    },
    /// This event goes to the bot itself: a call to a pager or to the dead-man address has failed this often in a row.
    CallFailed {
        cause: Cause,
        times: u32,
        problem: String,
    },
    /// The loop's stored state could not be read, and has been set aside.
    StateLost,
    /// The store has been restored from a backup.
    Restored,
}

/// What came of a [`LoopEvent`] that was not refused.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum LoopReceipt {
    Done,
    /// The loop already was as the event would have made it, or a webhook's body was a retry.
    Unchanged,
    /// The evidence is used up by the promotion.
    Promoted {
        to: Autonomy,
        evidence: Vec<Proof>,
    },
    /// `can_resume` says that its manifest still has a trigger, which `resume` would bring back.
    Retired {
        can_resume: bool,
    },
    Fired(Fired),
}

impl LoopReceipt {
    pub(super) fn changed_if(has_changed: bool) -> Self {
        if has_changed { Self::Done } else { Self::Unchanged }
    }
}
