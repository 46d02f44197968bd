//! One version of a gate: what was shown, who answered, and what came of it.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{
    Actor, Artifact, Attribution, Blocker, Destination, Diff, Draft, Exit, Finding, FindingId, Form, GateId, HostName,
    InRollout, JobId, Params, PersonName, Plan, QueueName, Reviewed, Risk, Role, Rollout, Sha256, StepId, Timestamp,
    Veto, Via, Window, text, words,
};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Gate {
    pub id: GateId,
    pub step: StepId,
    /// The round in which the gate opened. It is zero outside a repeat.
    pub round: u32,
    pub subject: Subject,
    /// The digest of the subject. An approval covers this and nothing else.
    pub sha256: Sha256,
    pub evidence: Option<Evidence>,
    /// Who made the gate's plan, if an agent step did.
    #[serde(rename = "credit")]
    pub attribution: Option<Attribution>,
    /// How far the gate is toward being approved unasked, if its loop is promoted.
    pub veto: Option<Veto>,
    /// The version that this one follows, after a push-back or an approval that grew too old.
    pub replaces: Option<GateId>,
    pub opened_at: Timestamp,
    pub expires_at: Timestamp,
    pub reminders: u32,
    /// Whether this is a suggestion that an earlier run has already made. It is not posted again.
    pub is_old_news: bool,
    pub decisions: Vec<Decision>,
    /// Who has pressed Approve on a high-risk plan, and has yet to confirm.
    pub confirming: Vec<PersonName>,
    /// The answers that each person has given to the form so far.
    pub drafts: Vec<Draft>,
    pub state: GateState,
    /// This is set while the approved work is held up.
    pub blocked_by: Option<Blocker>,
    /// This is set once the approval has been used. An approval is used only once.
    pub application: Option<Application>,
    /// What the next inspection said of the finding.
    pub after: Option<After>,
    /// This is set if the gate is one host's part of a rollout, and so has no card of its own.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub in_rollout: Option<InRollout>,
}

/// What people are asked about. It is frozen when the gate opens.
#[derive(Debug, Default, Clone, PartialEq, Serialize, Deserialize)]
pub struct Subject {
    pub prompt: Option<String>,
    pub offer: Option<Offer>,
    /// The change that the offer delivers.
    pub diff: Option<Diff>,
    pub artifacts: Vec<Artifact>,
    pub form: Form,
    /// A rollout's card has this in place of an offer.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rollout: Option<Arc<Rollout>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub window: Option<Window>,
    /// How long after a plan has passed it is verified a second time.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub soak: Option<Duration>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Offer {
    pub plan: Plan,
    pub destination: Destination,
    /// The queue is part of the offer, because the same address can be another machine in another queue's network.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub queue: Option<QueueName>,
    /// If there are replicas, the machine that a `local` host refers to.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub machine: Option<String>,
}

impl Subject {
    /// Hashes labelled fields rather than JSON, so that the digest stays the same when a later release adds a field.
    pub fn sha256(&self) -> Sha256 {
        let mut fields: Vec<(&str, &str)> = self.prompt.iter().map(|prompt| ("prompt", prompt.as_str())).collect();
        if let Some(Offer { plan, destination, queue, machine }) = &self.offer {
            fields.extend([("title", plan.title.as_str()), ("host", plan.host.as_str()), ("risk", plan.risk.as_str())]);
            let optional = [
                ("why", &plan.why),
                ("finding", &plan.finding),
                ("rule", &plan.rule),
                ("precheck_in_words", &plan.precheck_in_words),
                ("verify_in_words", &plan.verify_in_words),
            ];
            fields.extend(optional.into_iter().filter_map(|(label, text)| Some((label, text.as_deref()?))));
            fields.extend(plan.sequence().map(|(role, text)| (role.as_str(), text)));
            fields.extend(plan.rollback.iter().map(|text| ("rollback", text.as_str())));
            fields
                .extend(plan.env.iter().flat_map(|(name, value)| [("env", name.as_str()), ("value", value.as_str())]));
            fields.extend(plan.reboot.then_some(("reboot", "")));
            fields.extend(plan.loses.iter().map(|_| ("loses", "")));
            fields.extend(plan.losses().iter().map(|text| ("loss", text.as_str())));
            if let Destination::Ssh { target, resolved } = destination {
                fields.extend([("ssh", target.as_str()), ("resolved", resolved.as_str())]);
            }
            fields.extend(queue.iter().map(|queue| ("queue", queue.as_str())));
            fields.extend(machine.iter().map(|machine| ("machine", machine.as_str())));
        }
        fields.extend(self.diff.iter().map(|diff| ("diff", diff.patch.as_str())));
        for Artifact { name, text } in &self.artifacts {
            fields.push(("artifact", name));
            fields.extend(text.iter().map(|text| ("text", text.as_str())));
        }
        fields.extend(self.form.0.iter().map(|field| ("field", field.name.as_str())));
        let mut computed = Vec::new();
        if let Some(Rollout { title, hosts, waves, max_failures, .. }) = self.rollout.as_deref() {
            fields.push(("rollout", title));
            computed.extend(hosts.iter().map(|(host, sha256)| ("part", format!("{host} {sha256}"))));
            computed.extend(waves.iter().map(|size| ("wave", size.to_string())));
            computed.push(("max_failures", max_failures.to_string()));
        }
        computed.extend(self.window.iter().map(|window| ("window", window.definition())));
        computed.extend(self.soak.iter().map(|soak| ("soak", soak.as_millis().to_string())));
        fields.extend(computed.iter().map(|(label, text)| (*label, text.as_str())));
        Sha256::of_parts(fields.into_iter().flat_map(|(label, text)| [label, text]))
    }
}

/// The finding that a plan is for, as it was when the gate opened.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Evidence {
    pub id: FindingId,
    pub finding: Finding,
    pub checked_at: Timestamp,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum After {
    Resolved,
    StillOpen(Box<Finding>),
    /// The finding is an alert, which has until this time to resolve.
    AlertAwaited(Timestamp),
    AlertResolved,
    /// The alert was not resolved in time.
    AlertStillFiring,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum GateState {
    Open,
    /// The card was shown at autonomy `suggest`, with nothing to press.
    Suggested,
    Approved {
        at: Timestamp,
    },
    Rejected,
    PushedBack,
    Expired,
    /// The approval was not used within `start_within`, so the question was asked again.
    Lapsed,
    /// The gate was waiting in a backup that has been restored, so it may have been decided and used since.
    InDoubt {
        backup_at: Timestamp,
    },
    /// The gate was taken back before it was decided, or before its approval was used.
    Withdrawn {
        why: String,
    },
    /// A host of a rollout waits for the decision, or for its wave.
    Waiting,
    /// A host of a rollout no longer needs its plan, and the others go on without it.
    Skipped {
        why: String,
    },
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Decision {
    pub verdict: Verdict,
    pub by: Actor,
    pub note: Option<String>,
    /// For an approval, the value of each field of the gate's form.
    pub answers: Params,
    pub at: Timestamp,
}

words! {
    Verdict {
        Approve = "approve",
        Reject = "reject",
        PushBack = "push_back",
    }
}

/// How far an approver has got with the confirmation that a high-risk plan needs.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Confirmation {
    None,
    /// The second button, which counts only after the same person has pressed the first.
    SecondPress,
    /// The approver confirmed in a dialog, or typed the word `confirm`.
    Given,
}

/// The start of a gate's SHA-256. Each button carries it, so that a press applies only to what its own card showed.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct PlanDigest(String);

impl From<&str> for PlanDigest {
    fn from(hex: &str) -> Self {
        Self(hex.to_owned())
    }
}

impl fmt::Display for PlanDigest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// The running of an approved plan.
#[derive(Debug, Default, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Application {
    /// Whether the bot lost track of one of the plan's commands, as it does in a crash.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub was_lost: bool,
    /// The commands, in the order of [`Plan::sequence`]. Each is stored before it starts. Any beyond that sequence
    /// repeat `verify`, after a reboot or a soak.
    pub commands: Vec<Execution>,
    pub result: Option<Applied>,
    /// When the plan goes on, while it soaks or waits for its host to come back.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub resumes_at: Option<Timestamp>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_begun_to_soak: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Execution {
    pub job: JobId,
    pub role: Role,
    pub text: String,
    pub started_at: Timestamp,
    pub ended: Option<Ended>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ended {
    pub at: Timestamp,
    pub exit: Exit,
    pub tail: String,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Applied {
    /// Every command passed, and so did `verify`.
    Verified,
    /// Every command passed; the plan has no `verify`.
    Unverified,
    /// None of the plan's commands ran, because things are no longer as they were shown.
    Stale(String),
    Failed(String),
    /// The plan was stopped between two commands.
    Stopped(String),
    Unknown(String),
}

impl Gate {
    pub fn digest(&self) -> PlanDigest {
        PlanDigest(self.sha256.to_string().chars().take(16).collect())
    }

    pub fn plan(&self) -> Option<&Plan> {
        self.subject.offer.as_ref().map(|offer| &offer.plan)
    }

    /// Whether an approval lets any plan run, on one host or on many.
    pub fn has_plans(&self) -> bool {
        self.subject.offer.is_some() || self.subject.rollout.is_some()
    }

    pub fn host(&self) -> Option<&HostName> {
        self.plan().map(|plan| &plan.host)
    }

    /// Where the gate's plans run: "web1", or "12 hosts".
    pub fn place(&self) -> Option<String> {
        let many = self.subject.rollout.as_ref().map(|rollout| text::count(rollout.hosts.len(), "host"));
        many.or(self.host().map(HostName::to_string))
    }

    /// The id on the card that shows this gate.
    pub fn card_id(&self) -> &GateId {
        self.in_rollout.as_ref().map_or(&self.id, |place| &place.card)
    }

    /// Whether a command of this gate's plan has started and not reported back.
    pub fn has_a_job(&self) -> bool {
        self.executions().last().is_some_and(|last| last.ended.is_none())
    }

    /// If this gate's plan has passed and its alert has yet to resolve, returns by when that must happen.
    pub fn alert_due(&self) -> Option<Timestamp> {
        if let Some(After::AlertAwaited(due)) = self.after { Some(due) } else { None }
    }

    pub fn is_open(&self) -> bool {
        self.state == GateState::Open
    }

    pub fn is_high_risk(&self) -> bool {
        self.plan().map(|plan| plan.risk).or(self.subject.rollout.as_ref().map(|rollout| rollout.risk))
            == Some(Risk::High)
    }

    pub fn approvals(&self) -> impl Iterator<Item = &Decision> {
        self.decisions.iter().filter(|decision| decision.verdict == Verdict::Approve)
    }

    /// Returns the answers that the gate was approved with, if it has a form.
    pub fn answers(&self) -> Option<&Params> {
        self.approvals().last().map(|approval| &approval.answers).filter(|answers| !answers.is_empty())
    }

    pub fn draft_of(&self, by: &Actor) -> Params {
        self.drafts.iter().find(|draft| draft.by == *by).map(|draft| draft.answers.clone()).unwrap_or_default()
    }

    /// Whether the gate was approved under its loop's promotion, with nobody pressing anything.
    pub fn is_unasked(&self) -> bool {
        self.approvals().any(|approval| approval.by.via == Via::Autonomy)
    }

    /// Whether the card should be posted in chats that do not have it yet. A plan that runs unasked is posted even
    /// after the fact.
    pub fn is_news(&self) -> bool {
        self.is_unasked() || (matches!(self.state, GateState::Open | GateState::Suggested) && !self.is_old_news)
    }

    /// Returns who really made the gate's plan, if that is known.
    pub fn planned_by(&self) -> Option<String> {
        let rule = self.plan()?.rule.as_ref().map(|rule| format!("rule {rule}"));
        match (rule, &self.attribution) {
            (Some(rule), Some(Attribution { review: Some(Reviewed::Passed { by }), .. })) => {
                Some(format!("{rule}, reviewed by {by}"))
            }
            (rule, attribution) => rule.or(attribution.as_ref().map(Attribution::to_string)),
        }
    }

    pub fn result(&self) -> Option<&Applied> {
        self.application.as_ref()?.result.as_ref()
    }

    pub fn executions(&self) -> &[Execution] {
        self.application.as_ref().map_or(&[], |application| &application.commands)
    }

    /// The plan's own commands that did run, or may have.
    pub fn commands_run(&self) -> impl Iterator<Item = &Execution> {
        let ran = |each: &&Execution| each.ended.as_ref().is_none_or(|ended| ended.exit.may_have_run());
        self.executions().iter().filter(|each| each.role == Role::Command).filter(ran)
    }

    /// The plan's title, or else the prompt.
    pub fn title(&self) -> &str {
        let of_rollout = self.subject.rollout.as_ref().map(|rollout| rollout.title.as_str());
        self.plan()
            .map(|plan| plan.title.as_str())
            .or(of_rollout)
            .or(self.subject.prompt.as_deref())
            .unwrap_or_default()
    }
}

impl Applied {
    pub fn passed(&self) -> bool {
        matches!(self, Self::Verified | Self::Unverified)
    }
}

impl fmt::Display for Applied {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Verified => write!(f, "Done, and its check passed."),
            Self::Unverified => write!(f, "Done. The plan has no check."),
            Self::Stale(why) => write!(f, "Stale, so nothing was changed: {why}."),
            Self::Failed(why) => write!(f, "Failed: {why}."),
            Self::Stopped(why) => write!(f, "Cut short: {why}."),
            Self::Unknown(why) => write!(f, "Outcome unknown: {why}."),
        }
    }
}

/// Formats as "Approved by ana in Slack".
impl fmt::Display for Decision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let verb = match self.verdict {
            _ if self.by.via == Via::Autonomy => return write!(f, "Approved under {}'s promotion", self.by.name),
            Verdict::Approve => "Approved",
            Verdict::Reject => "Rejected",
            Verdict::PushBack => "Pushed back",
        };
        write!(f, "{verb} by {} {}", self.by.name, self.by.via.place())
    }
}

/// What is left for one of its approvers to do at an open gate. Each of them may still reject it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum VotingRight {
    Decides,
    HasApproved,
    /// They started the run, and the gate bars that person's approval.
    OwnRun,
}
