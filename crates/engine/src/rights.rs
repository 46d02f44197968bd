//! What is a person's to do, whether they are doing it or only looking.

use loopbot_model::{Directory, Escalation, Gate, Loop, PersonName, Refusal, Run, Say, Step};

use crate::vote::eligible;

/// A loop with no approvers runs nothing that needs approval, so it is anyone's to steer. A user group that is empty
/// or unknown does not make it such a loop, or an outage would hand out rights.
pub(crate) fn may_steer(manifest: Option<&Loop>, person: &PersonName, directory: &Directory) -> Result<(), Refusal> {
    let usual = || directory.defaults.approvers.clone();
    let names = manifest.map_or_else(usual, |manifest| directory.loop_approver_names(manifest));
    let is_anyones = directory.people_in(&names).is_empty() && directory.groups_in(&names).is_empty();
    if is_anyones { Ok(()) } else { directory.admit(person, &names) }
}

/// `manifest` is the last good version of the escalation's loop.
pub fn may_acknowledge(
    escalation: &Escalation,
    manifest: Option<&Loop>,
    person: &PersonName,
    directory: &Directory,
) -> Result<(), Refusal> {
    may_steer(manifest, person, directory)?;
    if !escalation.trouble.locked.is_empty() {
        directory.ensure_current()?;
    }
    // A locked host is never just anyone's to free.
    let has_no_approvers = manifest.is_none_or(|manifest| directory.loop_approvers(manifest).is_empty());
    if !escalation.trouble.locked.is_empty() && has_no_approvers {
        return Err(Refusal::NotAnApprover(Vec::new()));
    }
    Ok(())
}

/// At an open gate. `None` for someone who is not one of its approvers.
pub fn say_at(run: &Run, manifest: &Loop, gate: &Gate, person: &PersonName, directory: &Directory) -> Option<Say> {
    let settings = manifest.step(&gate.step).and_then(Step::as_gate)?;
    directory.admit(person, directory.approvers(manifest, settings)).ok()?;
    Some(if !eligible(run, manifest, settings, directory).contains(person) {
        Say::OwnRun
    } else if gate.approvals().any(|approval| approval.by.name == *person) {
        Say::HasApproved
    } else {
        Say::Decides
    })
}
