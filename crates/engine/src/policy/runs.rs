//! When a run may start, and what its messages offer.

use loopbot_model::{
    Applied, GateStep, Loop, LoopState, Overlap, Presence, Refusal, Run, RunName, RunState, StepId, StopFile,
};

use crate::Context;

/// Refuses a new run if an active one blocks it. `active` holds the loop's runs that have not ended, apart from
/// rollbacks.
pub fn may_overlap(manifest: &Loop, active: &[(RunName, RunState)]) -> Result<(), Refusal> {
    // One unanswered card must not keep a loop from inspecting. But two runs must not take the same items.
    let goes_on_inspecting = manifest.has_findings() && manifest.intake.is_none();
    let blocks = |state| manifest.overlap == Overlap::Skip && !(goes_on_inspecting && state == RunState::Waiting);
    match active.iter().find(|(_, state)| blocks(*state)) {
        Some((run, state)) => Err(Refusal::Overlap { run: run.clone(), state: *state }),
        None => Ok(()),
    }
}

/// A loop that is only paused still stores its webhook's events, which wait until it is resumed.
pub fn takes_webhook_events(state: &LoopState) -> bool {
    state.presence != Presence::Missing && !state.is_retired()
}

pub fn may_start_webhook_run(state: &LoopState, context: Context<'_>) -> bool {
    context.may_start
        && context.stop_file == Some(&StopFile::Absent)
        && state.pause.is_none()
        && state.presence != Presence::Missing
}

/// Whether a run has a status message. A rollback has none, because its card says everything. A triggered run posts
/// only changes, unless a person has extended it.
pub fn has_status_message(run: &Run) -> bool {
    run.parent.is_none() && (!run.is_triggered() || !run.extensions.is_empty())
}

pub fn has_push_backs_left(run: &Run, step: &StepId, settings: &GateStep) -> bool {
    run.push_backs(step) < settings.max_push_backs
}

/// If a run's only fix was one command that passed, its card already shows all that the report would.
pub fn attaches_report(run: &Run) -> bool {
    let applied: Vec<_> = run.gates.iter().filter(|gate| gate.commands_run().next().is_some()).collect();
    !matches!(applied[..], [only] if only.commands_run().count() == 1 && only.result().is_some_and(Applied::passed))
}
