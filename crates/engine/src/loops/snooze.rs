//! A snoozed finding is still inspected. It is not posted, planned for or escalated.

use std::collections::BTreeSet;
use std::time::Duration;

use loopbot_model::{
    Actor, Audit, Cause, Closure, Effect, Event, Happening, OpenFinding, Reason, Refusal, Snooze, Snoozed, Verb, time,
};

use super::LoopMachine;

impl LoopMachine<'_> {
    /// A `wait` of zero ends a snooze.
    pub fn snooze(&mut self, all: &[Snoozed], wait: Duration, by: &Actor, why: Option<String>) -> Result<(), Refusal> {
        self.authorize(Verb::Snooze, by)?;
        let now = self.context.now;
        let state = &mut self.shared.state;
        let snooze =
            |of: &Snoozed| Snooze { of: of.clone(), until: time::after(now, wait), by: by.clone(), why: why.clone() };
        state.snoozes.retain(|other| !all.iter().any(|of| other.of.is_same(of)));
        state.snoozes.extend(all.iter().map(snooze));
        state.snoozes.retain(|other| other.until > now);

        let tags = |snoozed: bool| -> BTreeSet<_> {
            let chosen = self.shared.findings.iter().filter(|open| state.snooze_of(open, now).is_some() == snoozed);
            chosen.map(|open| open.id().tag()).collect()
        };
        let snoozed = tags(true);
        let unsnoozed = tags(false);
        self.close(Closure::Obsolete, |trouble| {
            let has_any =
                |tags: &BTreeSet<_>| trouble.about.iter().flat_map(|each| &each.finding).any(|tag| tags.contains(tag));
            matches!(trouble.cause, Cause::Ended(Reason::NothingLeftToTry | Reason::GateExpired))
                && has_any(&snoozed)
                && !has_any(&unsnoozed)
        });
        let is_covered = |open: &OpenFinding| !wait.is_zero() && all.iter().any(|of| of.covers(open));
        let covered: Vec<_> = self.shared.findings.iter().filter(|open| is_covered(open)).cloned().collect();
        self.record(&covered, Happening::Snoozed { by: by.name.clone(), until: time::after(now, wait) });
        self.note_answer(by, is_covered);
        self.page_after_the_snooze(|open| all.iter().any(|of| of.covers(open)), wait.is_zero());
        // When the snooze is over, the finding is news again, even if no inspection has come in the meantime.
        self.shared.findings.iter_mut_where(is_covered).for_each(|open| open.history.was_snoozed = true);
        let loop_name = self.loop_name();
        self.effects.extend(
            all.iter().map(|of| Effect::Audit(Audit::Snoozed { loop_name: loop_name.clone(), snooze: snooze(of) })),
        );
        self.effects.push(Effect::Broadcast(Event::Wake));
        Ok(())
    }
}
