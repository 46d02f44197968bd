//! Which findings a snooze or a button is about.

use std::time::Duration;

use loopbot_model::{
    Config, FindingTag, HostName, Loop, LoopState, OpenFinding, Run, RunFinding, Snooze, Timestamp, time,
};

/// An existing snooze is as good as the button's if it ends at most this much sooner.
const NEARLY: Duration = Duration::from_secs(3600);

/// Whether a run's message showed this finding. A message about one finding names it with `tag`.
pub fn was_shown(open: &OpenFinding, run: &Run, tag: Option<&FindingTag>) -> bool {
    let is_shown = |seen: &&RunFinding| match tag {
        Some(tag) => seen.id.tag() == *tag,
        None => seen.is_news || (seen.open && !run.is_triggered()),
    };
    run.findings.iter().filter(is_shown).any(|seen| open.is(&seen.id))
}

/// The snooze that makes a press of Snooze pointless. A press must never cut a longer snooze short.
pub fn longer_snooze<'s>(open: &OpenFinding, state: &'s LoopState, now: Timestamp) -> Option<&'s Snooze> {
    state.snooze_of(open, time::after(now, Snooze::USUAL - NEARLY))
}

/// Whether the snooze of a host applies to this loop. It does if the loop inspects the host, or has reported on it.
pub fn reports_on(host: &HostName, manifest: &Loop, open: &[OpenFinding], config: &Config) -> bool {
    manifest.has_findings()
        && (open.iter().any(|open| open.finding.host.as_ref() == Some(host))
            || config.host_among(host, &manifest.hosts).is_some())
}
