//! The rules that span runs: schedules, pauses, snoozes, promotions, escalations, and whether a loop is still alive.

mod escalation;
mod event;
mod expiry;
mod freeze;
mod manifest;
mod paging;
mod pause;
mod promotion;
mod recovery;
mod run_end;
mod schedule;
mod snooze;

use std::time::Duration;

use loopbot_model::{Actor, Cause, Effect, Loop, LoopName, Pauser, Refusal, Sha256, SharedState, Trouble, Verb, time};

pub use self::event::{LoopEvent, LoopReceipt};
pub use self::manifest::Seen;
pub use self::schedule::Fired;
use crate::{Context, policy};

/// A webhook's body that equals the one before it is a retry if it comes within this time.
const RETRY_WINDOW: Duration = Duration::from_secs(5 * 60);
const FAILED_CALLS_BEFORE_ESCALATING: u32 = 3;

/// One loop, or the bot itself, during one decision. A method that refuses has changed nothing.
pub(crate) struct LoopMachine<'a> {
    /// The name is `None` for the bot itself, which has only escalations.
    name: Option<&'a LoopName>,
    manifest: Option<&'a Loop>,
    shared: &'a mut SharedState,
    context: Context<'a>,
    pub effects: Vec<Effect>,
}

impl<'a> LoopMachine<'a> {
    pub fn new(
        name: Option<&'a LoopName>,
        manifest: Option<&'a Loop>,
        shared: &'a mut SharedState,
        context: Context<'a>,
    ) -> Self {
        Self { name, manifest, shared, context, effects: Vec::new() }
    }

    pub fn handle(&mut self, event: &LoopEvent) -> Result<LoopReceipt, Refusal> {
        match event {
            LoopEvent::Pause { by, wait, why } => return self.pause_for(by, *wait, why).map(LoopReceipt::changed_if),
            LoopEvent::PauseAll { by, wait, why } => self.pause_with_all(by, *wait, why)?,
            LoopEvent::Freeze { what, wait, by, why } => {
                return self.freeze(what, *wait, by, why).map(LoopReceipt::changed_if);
            }
            LoopEvent::Resume { by } => return self.resume(by).map(LoopReceipt::changed_if),
            LoopEvent::ResumeAll { by } => return self.resume_with_all(by).map(LoopReceipt::changed_if),
            LoopEvent::AllResumed { by, count } => self.all_resumed(by, *count)?,
            LoopEvent::Retire { by } => return self.retire(by).map(|can_resume| LoopReceipt::Retired { can_resume }),
            LoopEvent::Promote { by } => {
                return self.promote(by).map(|(to, evidence)| LoopReceipt::Promoted { to, evidence });
            }
            LoopEvent::Demote { by } => {
                self.authorize(Verb::Demote, by)?;
                return Ok(LoopReceipt::changed_if(self.demote(format!("{} demoted it.", by.name))));
            }
            LoopEvent::Snooze { of, wait, by, why } => self.snooze(of, *wait, by, why.clone())?,
            LoopEvent::Acknowledge { escalation, by } => self.acknowledge(escalation, by)?,
            LoopEvent::Take { findings, by } => self.take(findings, by)?,
            LoopEvent::PausedFrom { escalation, by } => self.act_on(escalation, by),
            LoopEvent::RanAgain { escalation, by } => self.ran_again(escalation, by),
            LoopEvent::FilesSeen(manifest) => {
                manifest.iter().for_each(|seen| self.see_manifest(seen));
                self.see_stop_file();
            }
            LoopEvent::WindowsChanged => self.wake_held_runs(),
            LoopEvent::VersionTaken => self.see_version(&Seen::Good { hook_trouble: None }),
            LoopEvent::WebhookCalled { body, has_key } => {
                return Ok(LoopReceipt::changed_if(self.note_webhook_call(*body, *has_key)));
            }
            LoopEvent::WebhookRefused { why } => {
                // No later event makes up for this one. So an acknowledgement ends the escalation, and the next refusal
                // opens a new one.
                let detail = format!("{why} What it held was not taken.");
                self.raise(Trouble { lasts: false, ..Trouble::new(Cause::HookRefused, detail) });
            }
            LoopEvent::Due { active } => {
                self.end_pause_if_due();
                self.see_stop_file();
                self.page_unanswered();
                return Ok(LoopReceipt::Fired(self.come_due(active)));
            }
            LoopEvent::SchedulesFired(fired) => self.schedules_fired(fired),
            LoopEvent::ClockWentBack => self.reset_timetable(),
            LoopEvent::EscalationDue(id) => self.wake(id),
            LoopEvent::Trouble(trouble) => self.raise(trouble.clone()),
            LoopEvent::StillWrong(trouble) => self.ensure(trouble.clone()),
            LoopEvent::Checked { cause, problem: Some(problem) } => self.ensure(Trouble::new(cause.clone(), problem)),
            LoopEvent::Checked { cause, problem: None } => self.recover(cause),
            LoopEvent::Paged { escalation, hop, told } => self.paged(escalation, *hop, *told),
            LoopEvent::CallFailed { times: ..FAILED_CALLS_BEFORE_ESCALATING, .. } => {}
            LoopEvent::CallFailed { cause, problem, times } => {
                // A call that is given up on may never be followed by one that works, so an acknowledgement ends it.
                self.ensure(Trouble { lasts: *times < u32::MAX, ..Trouble::new(cause.clone(), problem) })
            }
            LoopEvent::StateLost => _ = self.pause(Pauser::LostState, None),
            LoopEvent::Restored => {
                let why = "The store was restored from a backup, and its promotion may have been taken back since.";
                return Ok(LoopReceipt::changed_if(self.demote(why.into())));
            }
        }
        Ok(LoopReceipt::Done)
    }

    /// Returns whether the event is new.
    fn note_webhook_call(&mut self, body: Sha256, has_key: bool) -> bool {
        let now = self.context.now;
        let is_equal = |(last, at)| last == body && time::between(at, now) <= RETRY_WINDOW;
        let is_new = has_key || !self.shared.state.last_event.is_some_and(is_equal);
        if is_new {
            self.shared.state.last_event = Some((body, now));
        }
        is_new
    }

    fn authorize(&self, verb: Verb, by: &Actor) -> Result<(), Refusal> {
        policy::authorize_for_loop(verb, &by.name, self.manifest, self.context.config)
    }

    fn loop_name(&self) -> LoopName {
        self.name.cloned().unwrap_or_else(|| "loopbot".into())
    }
}
