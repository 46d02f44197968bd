//! What the engine asks for. Jobs start only after the commit; everything else is part of it.

use crate::{
    AgentJob, Announcement, Attribution, Audit, Escalation, Event, Finding, GateId, HostName, Job, JobId, OpenFinding,
    Pause, Run, RunId, Severity, Snapshot, StepId,
};

#[derive(Debug, Clone, PartialEq)]
pub enum Effect {
    /// `idempotent` says that the job may be ended at a shutdown, since it can run again.
    Start {
        job: Box<Job>,
        idempotent: bool,
    },
    Cancel(JobId),
    /// An event for another run.
    Signal {
        run: RunId,
        event: Event,
    },
    /// An event for every active run of the loop.
    Broadcast(Event),
    /// A child run. The store gives it its number.
    Spawn {
        run: Box<Run>,
        snapshot: Box<Snapshot>,
    },
    /// Post this gate's card, or update the cards that are already posted.
    ShowCard(GateId),
    /// Say that this gate is still waiting.
    Remind(GateId),
    Tell(Notice),
    Announce(Announcement),
    /// Store this escalation, and post it or update the messages that are already posted.
    Escalate(Box<Escalation>),
    SendReport,
    /// Send the findings as a file, because there are too many to list in a message.
    SendFindings,
    /// Count this job's usage toward its day, in place of any earlier figure.
    Charge(Box<AgentJob>),
    /// Remove the worktree of a run that has ended.
    RemoveWorktree,
    /// Any loop that appears from now on starts with this pause. `None` lets new loops start unpaused again.
    PauseNewLoops(Option<Pause>),
    /// Discard the webhook events that wait for this loop.
    DropWebhookEvents,
    Audit(Audit),
    Record(Vec<crate::TimelineEntry>),
    /// Keep what this inspection has measured on a host.
    Measured {
        source: String,
        host: HostName,
        measurements: Vec<crate::Measurement>,
    },
}

/// Something for the loop's channel that needs no answer.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Notice {
    /// The output of a step with `post: true`. `whole` is false if `text` is only the end of that output.
    Output { step: StepId, host: Option<HostName>, text: String, whole: bool, attribution: Option<Attribution> },
    NoPlan {
        finding: Option<Box<Finding>>,
        why: String,
        /// The other hosts that have no plan either.
        others: Vec<HostName>,
        attribution: Option<Attribution>,
    },
    /// What the commands of an `apply` with `post: true` printed. Hosts that printed the same share an entry.
    Printed { step: StepId, outputs: Vec<(Vec<HostName>, String)> },
    /// What the agent has answered to a question, or why there is no answer.
    Answer { text: Result<String, String>, attribution: Option<Attribution> },
    /// Something went wrong, and the run goes on.
    Trouble { detail: String, tail: String },
    /// What a triggered run has found to be different. `can_plan` says that a run could offer a fix.
    Changes { changes: Vec<(Change, OpenFinding)>, can_plan: bool },
}

/// A change in a finding that people are told about.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Change {
    New,
    Worse {
        was: Severity,
    },
    BackAgain,
    /// The finding was already open, and its `renewal` says what is new.
    Renewed,
    /// The finding comes and goes, so no more is said until it has settled.
    Flapping,
    /// The finding's snooze is over.
    StillOpen,
    Resolved,
    /// The finding is closed, although nobody has seen that it is over. This never shares a notice with another change.
    Dropped,
}

/// What came of an input that was not refused.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Receipt {
    Noted,
    Decided,
    /// The approval counts, and this many more are needed.
    Counted {
        missing: u32,
    },
    /// The approval does not count until it is confirmed.
    ConfirmFirst,
    /// The agent that reported may go on.
    GoOn,
}
