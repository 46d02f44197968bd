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

/// Whether a run has a status message. A rollback has none, because its card says everything, and nor has a
/// question. A triggered run posts
/// only changes, unless a person has extended it.
pub fn has_status_message(run: &Run) -> bool {
    run.parent.is_none() && run.question.is_none() && (!run.is_triggered() || !run.extensions.is_empty())
}

/// Whether an event may have changed a run's status message. Most results of a step on many hosts do not.
pub fn may_change_status(before: &Run, after: &Run) -> bool {
    let facts =
        |run: &Run| (run.state(), run.queued && !run.has_jobs(), run.inspected_at, run.answers.len(), run.rounds);
    !(before.has_jobs() && after.has_jobs())
        || facts(before) != facts(after)
        || before.ending != after.ending
        || !(before.findings.is_same(&after.findings)
            && before.gates.is_same(&after.gates)
            && before.checked.is_same(&after.checked))
}

/// The hosts that Run again is for. After a rollout that stopped, they are the ones that it did not touch. A loop with
/// findings needs no such limit, as it plans only where the trouble still is.
pub fn hosts_to_run_again(run: &Run, manifest: &Loop) -> Option<Vec<String>> {
    let rest: Vec<_> = run.untouched_hosts().into_iter().map(ToString::to_string).collect();
    let failed = run.newest_rollout().map(|card| run.tally(card)).map(|tally| [tally.failed, tally.unknown].concat());
    let failed: Vec<_> = failed.into_iter().flatten().filter_map(|gate| Some(gate.host()?.to_string())).collect();
    let chosen = [rest, failed].into_iter().find(|hosts| !hosts.is_empty());
    chosen.filter(|_| !manifest.has_findings() && run.parent.is_none()).or(run.kept_to.clone())
}

pub fn has_push_backs_left(run: &Run, step: &StepId, settings: &GateStep) -> bool {
    run.push_backs(step) < settings.max_push_backs
}

/// If a run's only fix was one command that passed, its card already shows all that the report would.
pub fn attaches_report(run: &Run) -> bool {
    let applied: Vec<_> = run.gates.iter().filter(|gate| gate.commands_run().next().is_some()).collect();
    !matches!(applied[..], [only] if only.commands_run().count() == 1 && only.result().is_some_and(Applied::passed))
}
