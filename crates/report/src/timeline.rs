//! One gate of a run: what was wrong, what was proposed, who decided, what ran, and what it changed.

use chrono_tz::Tz;
use loopbot_model::{After, Applied, Attribution, Exit, Gate, GateState, Plan, Role, Run, as_typed, redacted, text};
use maud::{Markup, html};

use crate::{clock, finding};

/// One card. A rollout's hosts follow it, folded away unless they had trouble.
pub fn card(run: &Run, gate: &Gate, zone: Tz) -> Markup {
    html! {
        (entry(gate, zone))
        @if gate.subject.rollout.is_some() {
            @for line in run.tally(gate).in_words(usize::MAX) { p.prose { (line) } }
            @for part in run.parts_of(gate) {
                @let (tone, outcome) = outcome(part);
                details open[tone == "bad"] {
                    summary { (part.place().unwrap_or_default()) " " span class={ "badge " (tone) } { (outcome) } }
                    (entry(part, zone))
                }
            }
        }
    }
}

fn entry(gate: &Gate, zone: Tz) -> Markup {
    let (tone, outcome) = outcome(gate);
    html! {
        section class={ "entry " (tone) } {
            p.faint {
                @if gate.round > 0 { "Round " (gate.round) " · " }
                (clock(gate.opened_at, zone))
                @if let Some(plan) = gate.plan() { " · " b { (plan.host) } " · risk " (plan.risk) }
                @if gate.subject.rollout.is_some() { " · " b { (gate.place().unwrap_or_default()) } }
                " · gate " (gate.card_id())
            }
            h3 { (redacted(gate.title())) span class={ "badge " (tone) } { (outcome) } }
            @if let Some(evidence) = &gate.evidence { h4 { "Before" } (finding(&evidence.finding)) }
            @if let Some(plan) = gate.plan().filter(|plan| plan.why.is_some() || gate.planned_by().is_some()) {
                h4 { "Why this plan" }
                p.prose {
                    (redacted(plan.why.as_deref().unwrap_or_default()))
                    @if let Some(who) = gate.planned_by() { span.faint { " (" (text::showable(&who)) ")" } }
                }
            }
            @for warning in gate.attribution.iter().flat_map(Attribution::warnings) { p.prose.bad { (text::showable(&warning)) } }
            @if let Some(diff) = &gate.subject.diff { h4 { "Change" } pre { (diff.patch) } }
            @for artifact in &gate.subject.artifacts {
                h4 { (artifact.name) }
                @match &artifact.text { Some(shown) => pre { (text::showable(shown)) }, None => p.faint { "Missing." } }
            }
            @if !gate.decisions.is_empty() { h4 { "Decision" } }
            @for decision in &gate.decisions {
                p.prose {
                    (decision) " at " (clock(decision.at, zone))
                    @if let Some(note) = &decision.note { ": “" (redacted(note)) "”" }
                }
            }
            @for (field, answer) in gate.answers().into_iter().flatten() {
                p.prose { (field) ": " (text::showable(&as_typed(answer))) }
            }
            @if let Some(plan) = gate.plan() {
                h4 { "Commands" }
                @for variable in plan.variables() { pre { (text::showable(&variable)) } }
                (commands(gate, plan))
            }
            @if let Some(result) = gate.result() { h4 { "After" } p.prose { (redacted(&result.to_string())) } }
            @match &gate.after {
                Some(After::Resolved) => p { "Inspected again: the finding is gone." },
                Some(After::StillOpen(still)) => { p { "Inspected again, and still open:" } (finding(still)) },
                Some(After::AlertResolved) => p { "The alert has resolved." },
                Some(After::AlertStillFiring) => p { "The alert has not resolved in time." },
                Some(After::AlertAwaited(_)) | None => {},
            }
            @if let GateState::Withdrawn { why } | GateState::Skipped { why } = &gate.state { p.prose.faint { (redacted(why)) } }
            p.digest { "SHA-256 " (gate.sha256) }
        }
    }
}

fn commands(gate: &Gate, plan: &Plan) -> Markup {
    html! {
        @for (index, (role, command)) in plan.sequence().enumerate() {
            @let ended = execution_of(gate, index, role).and_then(|execution| execution.ended.as_ref());
            div.command {
                @match ended {
                    Some(ended) if ended.exit == Exit::Code(0) => p.good { "✓ " (role) " passed" },
                    Some(ended) => p.bad { "✗ " (role) " " (text::showable(&ended.exit.to_string())) },
                    None => p.faint { (role) ", not run" },
                }
                pre { (command) }
                @if let Some(ended) = ended.filter(|ended| !ended.tail.is_empty()) { pre.output { (redacted(&ended.tail)) } }
            }
        }
    }
}

/// `verify` may have run several times, and then the last time counts.
fn execution_of(gate: &Gate, index: usize, role: Role) -> Option<&loopbot_model::Execution> {
    let all = gate.executions();
    if role == Role::Verify { all.get(index..)?.last() } else { all.get(index) }
}

fn outcome(gate: &Gate) -> (&'static str, &'static str) {
    match (&gate.state, gate.result()) {
        (_, Some(result))
            if result.passed() && matches!(gate.after, Some(After::StillOpen(_) | After::AlertStillFiring)) =>
        {
            ("warn", "not enough")
        }
        (_, Some(Applied::Verified)) => ("good", "verified"),
        (_, Some(Applied::Unverified)) => ("good", "applied"),
        (_, Some(Applied::Stale(_))) => ("warn", "stale"),
        (_, Some(Applied::Stopped(_))) => ("warn", "cut short"),
        (_, Some(Applied::Failed(_))) => ("bad", "failed"),
        (_, Some(Applied::Unknown(_))) => ("bad", "outcome unknown"),
        (GateState::Approved { .. }, None) => ("good", "approved"),
        (GateState::Waiting, None) => ("plain", "waiting"),
        (GateState::Skipped { .. }, None) => ("plain", "skipped"),
        (GateState::Open, None) => ("warn", "open"),
        (GateState::Expired, None) => ("warn", "expired"),
        (GateState::Suggested, None) => ("plain", "suggested"),
        (GateState::Rejected, None) => ("plain", "rejected"),
        (GateState::PushedBack, None) => ("plain", "pushed back"),
        (GateState::Lapsed, None) => ("plain", "asked again"),
        (GateState::InDoubt { .. }, None) => ("plain", "in doubt after a restore"),
        (GateState::Withdrawn { .. }, None) => ("plain", "withdrawn"),
    }
}
