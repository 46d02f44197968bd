//! Whether a run may start, and its first state.

use loopbot_model::{Loop, Overlap, Refusal, Run, RunName, RunState, Trigger};

use crate::Context;

#[derive(Debug, Clone)]
pub struct Request<'a> {
    pub name: RunName,
    pub trigger: Trigger,
    /// As typed.
    pub params: &'a [(String, String)],
    /// The loop's runs that have not ended, apart from rollbacks.
    pub active: &'a [(RunName, RunState)],
}

/// A run that has done nothing yet. Its first event is a `Wake`.
pub fn begin(manifest: &Loop, request: Request<'_>, context: Context<'_>) -> Result<Run, Refusal> {
    let params = manifest.read_params(request.params).map_err(Refusal::BadInput)?;
    // One unanswered card must not blind a loop that inspects.
    let in_the_way = |state: RunState| state != RunState::Waiting || !manifest.has_findings();
    if manifest.overlap == Overlap::Skip
        && let Some((run, state)) = request.active.iter().find(|(_, state)| in_the_way(*state))
    {
        return Err(Refusal::Overlap { run: run.clone(), state: *state });
    }
    Ok(Run::new(request.name, request.trigger, params, context.directory.hosts_in(&manifest.hosts), context.now))
}
