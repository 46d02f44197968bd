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
    /// Post this gate's card, or bring its copies up to date.
    ShowCard(GateId),
    /// Say that this gate is still waiting.
    Remind(GateId),
    Tell(Notice),
    Announce(Announcement),
    /// Store this escalation, and post it or bring its copies up to date.
    Escalate(Box<Escalation>),
    SendReport,
    /// There are too many to list in a message.
    SendFindings,
    /// Count this job's usage toward its day, in place of any earlier figure.
    Charge(Box<AgentJob>),
    /// The run has ended, and needs its worktree no longer.
    RemoveWorktree,
    /// A loop that appears from now on starts with this pause. `None` ends that.
    PauseNewLoops(Option<Pause>),
    /// The webhook events that wait for this loop will never run.
    DropWebhookEvents,
    Audit(Audit),
}

/// Something for the loop's channel that needs no answer.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Notice {
    /// `post: true`. `whole` is false if `text` is only the end of it.
    Output {
        step: StepId,
        host: Option<HostName>,
        text: String,
        whole: bool,
        credit: Option<Attribution>,
    },
    NoPlan {
        finding: Option<Finding>,
        why: String,
        credit: Option<Attribution>,
    },
    /// Something went wrong, and the run goes on.
    Trouble {
        detail: String,
        tail: String,
    },
    /// What a triggered run has found to be different. `can_plan` says that a run could offer a fix.
    Changes {
        changes: Vec<(Change, OpenFinding)>,
        can_plan: bool,
    },
}

/// A turn in the life of a finding.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Change {
    New,
    Worse {
        was: Severity,
    },
    BackAgain,
    /// It was open, and its `renewal` says what is new.
    Renewed,
    /// It comes and goes, so no more is said until it has settled.
    Flapping,
    /// Its snooze is over.
    StillOpen,
    Resolved,
    /// It is closed, and nobody has seen that it is over. This never shares a notice with another change.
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
