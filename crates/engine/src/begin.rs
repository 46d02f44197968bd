//! Whether a run may start, and its first state.

use std::sync::Arc;

use loopbot_model::{Actor, FindingId, Loop, Overlap, Refusal, Run, RunName, RunState, Trigger};

use crate::Context;

#[derive(Debug, Clone)]
pub struct Request {
    pub trigger: Trigger,
    /// As typed.
    pub params: Vec<(String, String)>,
    /// Set if the params are those of an earlier run.
    pub typed_by: Option<Actor>,
    pub body: Option<Arc<serde_json::Value>>,
    pub focus: Vec<FindingId>,
}

impl Request {
    pub fn new(trigger: Trigger) -> Self {
        Self { trigger, params: Vec::new(), typed_by: None, body: None, focus: Vec::new() }
    }
}

/// `active` is the loop's runs that have not ended, apart from rollbacks.
pub fn may_overlap(manifest: &Loop, active: &[(RunName, RunState)]) -> Result<(), Refusal> {
    // One unanswered card must not blind a loop that inspects. But two runs must not take the same items.
    let looks_on = manifest.has_findings() && manifest.intake.is_none();
    match active
        .iter()
        .find(|(_, state)| manifest.overlap == Overlap::Skip && !(looks_on && *state == RunState::Waiting))
    {
        Some((run, state)) => Err(Refusal::Overlap { run: run.clone(), state: *state }),
        None => Ok(()),
    }
}

/// A run that has done nothing yet. Its first event is a `Wake`.
pub fn begin(
    manifest: &Loop,
    name: RunName,
    Request { trigger, params, typed_by, body, focus }: Request,
    active: &[(RunName, RunState)],
    context: Context<'_>,
) -> Result<Run, Refusal> {
    let params = manifest.read_params(&params).map_err(Refusal::BadInput)?;
    may_overlap(manifest, active)?;
    Ok(Run {
        typed_by,
        body,
        focus,
        ..Run::new(name, trigger, params, context.directory.hosts_in(&manifest.hosts), context.now)
    })
}
