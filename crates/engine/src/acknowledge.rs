//! A person takes an escalation on, which also frees any host that its unknown outcome kept locked.

use loopbot_model::{Actor, Audit, ClaimKind, Closed, Effect, Escalation, Loop, Refusal, Shared};

use crate::{Context, locks};

/// `manifest` is that of the escalation's run, if it has one.
pub fn acknowledge(
    escalation: &Escalation,
    manifest: Option<&Loop>,
    shared: &mut Shared,
    by: &Actor,
    context: Context<'_>,
) -> Result<Vec<Effect>, Refusal> {
    match &escalation.closed {
        Some(Closed::Acknowledged { by, .. }) => {
            return Err(Refusal::AlreadySettled(format!("Acknowledged by {} {}.", by.name, by.via.place())));
        }
        Some(Closed::Recovered { .. }) => return Err(Refusal::AlreadySettled("The trouble is over.".into())),
        None => {}
    }
    // Trouble that is no loop's, or that of a loop with no approvers, is anyone's to take on. A locked host never is.
    let approvers = manifest.map(|manifest| context.directory.loop_approvers(manifest)).unwrap_or_default();
    if !(approvers.contains(&by.name) || (approvers.is_empty() && escalation.locked.is_empty())) {
        return Err(Refusal::NotAnApprover(approvers.into_iter().collect()));
    }
    let run = escalation.run.as_ref().filter(|_| !escalation.locked.is_empty());
    let mut effects = locks::release(shared, |claim| claim.kind == ClaimKind::Unknown && Some(&claim.run) == run);
    let closed = Some(Closed::Acknowledged { by: by.clone(), at: context.now });
    effects.push(Effect::Escalate(Box::new(Escalation { closed, ..escalation.clone() })));
    let (id, unlocked) = (escalation.id.clone(), escalation.locked.clone());
    effects.push(Effect::Audit(Audit::Acknowledged { escalation: id, by: by.clone(), unlocked }));
    Ok(effects)
}
