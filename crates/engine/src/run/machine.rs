//! Handles one event for a run: applies it, fires what is due, advances each step, and checks whether the run is over.

use loopbot_model::{
    Attempt, AttemptState, Concern, CowList, Effect, Ending, Event, Gate, GateId, GateState, GateStep, Hold, HostName,
    Job, JobId, JobResult, Loop, Progress, Reason, Receipt, Refusal, Run, Sha256, SharedState, Step, StepId, StepKind,
    StepResult, StopFile, Task, Timestamp, Verb, Work, all_steps, short_id, time,
};

use crate::findings::inspection::answers_due;
use crate::gates::autonomy::runs_unasked_at;
use crate::gates::remind::next_reminder;
use crate::loops::LoopMachine;
use crate::run::scope::names_next;
use crate::steps::holds::held_until;
use crate::{Context, Outcome, policy};

pub(crate) struct RunMachine<'a> {
    pub run: &'a mut Run,
    pub manifest: &'a Loop,
    pub shared: &'a mut SharedState,
    pub context: Context<'a>,
    pub effects: Vec<Effect>,
}

/// What waits for a job's result.
pub(crate) enum JobOwner<'a> {
    Task(&'a Step, &'a Task),
    /// The job is a command of this gate's plan.
    Plan(GateId),
    /// The job asks ssh where the host of a gate's plan is.
    Lookup(&'a Step, &'a GateStep),
    /// The job reads a gate's artifacts, or puts them back.
    Artifacts(&'a Step, &'a GateStep),
}

impl<'a> RunMachine<'a> {
    pub fn new(run: &'a mut Run, manifest: &'a Loop, shared: &'a mut SharedState, context: Context<'a>) -> Self {
        Self { run, manifest, shared, context, effects: Vec::new() }
    }

    pub fn handle(mut self, event: &Event) -> Result<Outcome, Refusal> {
        match event {
            Event::Vote(vote) => self.check_vote(vote)?,
            Event::Answer(answer) => _ = self.check_reply(answer)?,
            Event::Extend { by } => self.extend(by)?,
            Event::Stop { by } => {
                if let Some(reason) = self.run.reason() {
                    return Err(Refusal::AlreadyEnded { run: self.run.name(), reason });
                }
                policy::authorize_for_loop(Verb::Stop, &by.name, Some(self.manifest), self.context.config)?
            }
            _ if self.run.ended_at.is_some() => return Ok(Outcome { receipt: Receipt::Noted, effects: Vec::new() }),
            Event::Restored { backup_at } => self.restored(*backup_at),
            _ => {}
        }
        (self.run.due, self.run.queued) = (false, false);
        self.charge_elapsed_time(*event == Event::Crashed);
        let mut receipt = Receipt::Noted;
        self.with_loop(|machine| machine.end_pause_if_due());
        // A STOP file must hold back the very next command, so this cannot wait for the next scan of the manifests.
        if self.context.stop_file.is_some_and(|found| *found != StopFile::Absent) {
            self.with_loop(|machine| machine.see_stop_file());
        }
        match event {
            Event::Wake => self.take_alerts(),
            Event::Extend { .. } | Event::Restored { .. } => {}
            Event::Stalled { job, tail } => self.stalled(*job, tail),
            Event::OutputResumed { job } => self.end_stall(*job, None),
            Event::Finished { job, result } => self.job_finished(*job, result),
            Event::Reported { job, report } => receipt = self.reported(*job, report),
            Event::Delivered(gate) => self.delivered(gate),
            Event::Vote(vote) => receipt = self.count_vote(vote),
            Event::Answer(answer) => receipt = self.take_reply(answer),
            Event::Stop { by } => self.stop(by),
            Event::Crashed => self.recover(),
            Event::FindingCleared(finding) => self.finding_cleared(finding),
            Event::FindingDropped(finding) => self.finding_dropped(finding),
            Event::SeenHealthy { by, gate } => self.seen_healthy(by, gate.as_ref()),
            Event::Superseded { by, gate } => self.supersede(by, gate.as_ref()),
        }
        self.advance();
        Ok(Outcome { receipt, effects: self.effects })
    }

    /// Hands a job's result to the step or the gate that started it.
    fn job_finished(&mut self, job: JobId, result: &JobResult) {
        self.note_return(job, result);
        if let JobResult::Ran(ran) = result {
            self.end_stall(job, Some(&ran.exit));
        }
        let Some(owner) = self.owner_of(job) else { return };
        match (owner, result) {
            (_, JobResult::Lost(why)) => self.lose(&[job], why),
            (JobOwner::Task(step, task), JobResult::Ran(ran)) => self.attempt_ended(step, task, job, ran),
            (JobOwner::Plan(gate), JobResult::Ran(ran)) => self.command_ended(gate, job, ran),
            (JobOwner::Lookup(step, gate), JobResult::Resolved(found)) => self.resolved(step, gate, job, found),
            (JobOwner::Artifacts(step, gate), JobResult::Files(done)) => self.files_done(step, gate, done),
            // A gate's own job gives an exit only if it could not do its work at all, as when no worker took it.
            (JobOwner::Lookup(step, gate), JobResult::Ran(ran)) => {
                self.resolved(step, gate, job, &Err(format!("the lookup {}", ran.exit)));
            }
            (JobOwner::Artifacts(step, gate), JobResult::Ran(ran)) => {
                self.files_done(step, gate, &Err(format!("the work on its artifacts {}", ran.exit)));
            }
            (_, JobResult::Resolved(_) | JobResult::Files(_)) => self.lose(&[job], "its result was of the wrong kind"),
        }
    }

    /// Returns what waits for this job, or `None` if the job's end has already been recorded.
    pub fn owner_of(&self, job: JobId) -> Option<JobOwner<'a>> {
        let is_running_it = |gate: &&Gate| gate.executions().iter().any(|each| each.job == job && each.ended.is_none());
        if let Some(gate) = self.run.gates.iter().find(is_running_it) {
            return Some(JobOwner::Plan(gate.id.clone()));
        }
        let (id, _) = self.run.step_jobs().into_iter().find(|(_, own)| *own == job)?;
        let step = self.manifest.step(id)?;
        Some(match self.run.steps.get(id)? {
            Progress::Working(_) => JobOwner::Task(step, step.as_task()?),
            Progress::Resolving(_) | Progress::LookingUp(_) => JobOwner::Lookup(step, step.as_gate()?),
            _ => JobOwner::Artifacts(step, step.as_gate()?),
        })
    }

    fn advance(&mut self) {
        let manifest = self.manifest;
        self.review_awaited_alerts();
        while self.advance_all(manifest.main_steps()) {}
        if self.is_out_of_time() && self.is_working() {
            self.run_out_of_time();
            while self.advance_all(manifest.main_steps()) {}
        }
        self.settle();
        self.note_questions();
        self.run.clock.running_since = self.is_working().then_some(self.context.now);
    }

    /// Advances each of these steps. Returns whether any of them moved.
    pub fn advance_all(&mut self, steps: &'a [Step]) -> bool {
        let mut moved = false;
        for step in steps {
            moved |= self.advance_step(step);
        }
        moved
    }

    fn advance_step(&mut self, step: &'a Step) -> bool {
        match (self.run.steps.get(&step.id), &step.action) {
            (None, _) => self.run.ending.is_none() && self.enter(step),
            (Some(Progress::Working(_)), StepKind::Task(task)) => self.work(step, task),
            (Some(Progress::Resolving(None)), StepKind::Gate(gate)) => self.resolve(step, gate),
            (Some(Progress::LookingUp(_)), StepKind::Gate(gate)) => self.look_up(step, gate),
            (Some(Progress::Freezing(None)), StepKind::Gate(gate)) => self.freeze(step, gate),
            (Some(Progress::Restoring(None)), _) => self.restore(step),
            (Some(Progress::Asking), _) => self.wait_for_people(step),
            (Some(Progress::Applying), StepKind::Apply(apply)) => self.apply(step, apply),
            (Some(Progress::Repeating(_)), StepKind::Repeat(repeat)) => {
                self.advance_all(&repeat.steps) || self.end_round(step, repeat)
            }
            _ => false,
        }
    }

    /// Starts a step, if all that it needs has settled.
    fn enter(&mut self, step: &'a Step) -> bool {
        // An apply's gate may have reopened since the steps between the two were done.
        let gate = if let StepKind::Apply(apply) = &step.action { Some(&apply.gate) } else { None };
        let needs: Vec<_> = step.needs.iter().chain(gate).map(|need| self.run.steps.get(need)).collect();
        if !needs.iter().all(|need| need.is_some_and(Progress::is_settled)) {
            return false;
        }
        let hold = match strongest_hold(needs.into_iter().flatten()) {
            Some(Hold::OtherPlan) => self.after_another_plan(step),
            hold => hold,
        };
        if let Some(hold) = hold {
            self.skip(step, Progress::Held(hold));
            return true;
        }
        if gate.is_some_and(|gate| self.run.steps.get(gate) == Some(&Progress::Skipped)) {
            self.skip(step, Progress::Skipped);
            return true;
        }
        if let Some(moved) = self.waits_for_a_fresh_approval(step) {
            return moved;
        }
        if !self.restores_first(step) {
            self.enter_if_wanted(step);
        }
        true
    }

    pub fn enter_if_wanted(&mut self, step: &'a Step) {
        match self.passes_condition(step) {
            Err(why) => self.fail(step, why, ""),
            Ok(false)
                if all_steps(std::slice::from_ref(step))
                    .iter()
                    .any(|each| each.as_gate().is_some_and(|gate| !gate.is_optional)) =>
            {
                self.skip(step, Progress::Held(Hold::Skipped));
            }
            Ok(false) if step.is_a_written_plan() => self.pass_over_plan(step),
            Ok(false) => self.skip(step, Progress::Skipped),
            Ok(true) => match &step.action {
                StepKind::Task(task) => self.enter_task(step, task),
                StepKind::Gate(gate) => self.enter_gate(step, gate),
                StepKind::Apply(_) => self.set(&step.id, Progress::Applying),
                StepKind::Repeat(repeat) => self.enter_repeat(step, repeat),
            },
        }
    }

    fn passes_condition(&mut self, step: &Step) -> Result<bool, String> {
        let Some(condition) = &step.condition else { return Ok(true) };
        let references = condition.references();
        self.claim_if_read(step, &references);
        let holds = condition.holds(&self.scope(&step.id, &references, None));
        // A `plan` step has nothing to do if there is no finding to work on.
        if holds.is_err()
            && step.is_a_written_plan()
            && names_next(&references)
            && self.next_finding(&step.id).is_none()
        {
            return Ok(false);
        }
        holds.map_err(|why| format!("its `if` ({}) cannot be decided: {why}", condition.source()))
    }

    pub fn set(&mut self, step: &StepId, progress: Progress) {
        self.run.steps.insert(step.clone(), progress);
    }

    pub fn conclude(&mut self, step: &StepId, progress: Progress, result: StepResult) {
        self.set(step, progress);
        self.run.results.insert(step.clone(), result.into());
    }

    /// Settles a step without running it, or anything inside it.
    pub fn skip(&mut self, step: &Step, progress: Progress) {
        for each in all_steps(std::slice::from_ref(step)) {
            let result = StepResult { skipped: true, stdout: Some(String::new()), ..StepResult::default() };
            self.conclude(&each.id, progress.clone(), result);
        }
    }

    /// Fails a step that left no result of its own. `why` completes "Step x failed: ".
    pub fn fail(&mut self, step: &Step, why: String, tail: &str) {
        let result = StepResult { stdout: Some(String::new()), ..StepResult::default() };
        self.run.results.insert(step.id.clone(), result.into());
        let concern = Concern::step(&step.id, None, &format!("{}: {why}", step.id));
        let ending = Ending::new(Reason::StepFailed, format!("Step {} failed: {why}.", step.id));
        self.give_up(step, ending.with_tail(tail).about([concern]));
    }

    /// Whether a job may start now. If not, the run stays due.
    pub fn may_start(&mut self) -> bool {
        self.run.due |= !self.context.may_start;
        self.context.may_start
    }

    /// As [`Self::may_start`], for an approved command, which also waits until the loop's STOP file has been checked.
    pub fn may_start_command(&mut self) -> bool {
        self.run.due |= self.context.stop_file.is_none();
        self.may_start() && self.context.stop_file.is_some()
    }

    /// Takes a slot for one more step. If none is free, this returns false and the run is queued.
    pub fn take_slot(&mut self) -> bool {
        if !self.may_start() {
            return false;
        }
        let is_free = self.context.free_slots > 0;
        self.context.free_slots -= usize::from(is_free);
        self.run.queued |= !is_free;
        is_free
    }

    /// Applies a rule of the loop as a whole.
    pub fn with_loop<T>(&mut self, act: impl FnOnce(&mut LoopMachine<'_>) -> T) -> T {
        let mut machine = LoopMachine::new(Some(&self.manifest.name), Some(self.manifest), self.shared, self.context);
        let answer = act(&mut machine);
        self.effects.extend(machine.effects);
        answer
    }

    pub fn start(&mut self, step: &StepId, host: Option<HostName>, work: Work, idempotent: bool) -> JobId {
        self.run.jobs += 1;
        let id = JobId { run: self.run.id, serial: self.run.jobs };
        let job = Job { id, step: step.clone(), queue: self.queue_for(host.as_ref(), &work), host, work };
        self.note_dispatch(&job);
        self.effects.push(Effect::Start { job: Box::new(job), idempotent });
        id
    }

    /// Returns a new short id. Each call in one decision gives a different id, because an effect is added after each.
    pub fn new_id(&self) -> String {
        short_id(&Sha256::of_parts([self.context.entropy.bytes().as_slice(), &self.effects.len().to_be_bytes()]))
    }

    /// Changes a gate, and has its card updated. The hosts of a rollout share its card's decisions, and its fate.
    pub fn change_gate(&mut self, id: &GateId, change: impl FnOnce(&mut Gate)) {
        let Some(gate) = self.run.gates.iter_mut_where(|gate| gate.id == *id).next() else { return };
        let before = gate.in_rollout.as_ref().map(|_| shown_of_a_host(gate));
        change(gate);
        if before.is_none_or(|before| before != shown_of_a_host(gate)) {
            self.effects.push(Effect::ShowCard(gate.card_id().clone()));
        }
        if gate.subject.rollout.is_none() {
            return;
        }
        let decisions = gate.decisions.clone();
        let closed =
            Some(gate.state.clone()).filter(|state| !matches!(state, GateState::Open | GateState::Approved { .. }));
        let is_behind =
            |part: &Gate| part.state == GateState::Waiting && (closed.is_some() || part.decisions != decisions);
        for part in self.run.gates.iter_mut_where(|part| part.card_id() == id && is_behind(part)) {
            part.decisions.clone_from(&decisions);
            part.state = closed.clone().unwrap_or(GateState::Waiting);
        }
    }

    fn is_working(&self) -> bool {
        self.run.has_jobs() || next_retry(self.run).is_some()
    }

    pub fn is_out_of_time(&self) -> bool {
        self.run.final_steps.is_none() && self.run.clock.spent >= self.run.wall_clock_budget(self.manifest)
    }

    /// Charges the time since the last event, except for any that the bot was down.
    fn charge_elapsed_time(&mut self, crashed: bool) {
        let Some(since) = self.run.clock.running_since.take().filter(|_| !crashed) else { return };
        let until = match next_retry(self.run) {
            Some(retry) if !self.run.has_jobs() => retry.min(self.context.now),
            _ => self.context.now,
        };
        self.run.clock.spent += time::between(since, until);
    }
}

/// All that a rollout's card shows of one host's progress.
fn shown_of_a_host(gate: &Gate) -> impl PartialEq + use<> {
    let application =
        gate.application.as_ref().map(|it| (it.result.is_some(), it.has_begun_to_soak, it.resumes_at.is_some()));
    (gate.state.clone(), gate.blocked_by.clone(), application, gate.after.is_some())
}

pub(crate) fn strongest_hold<'p>(steps: impl IntoIterator<Item = &'p Progress>) -> Option<Hold> {
    steps.into_iter().filter_map(|progress| if let Progress::Held(hold) = progress { Some(*hold) } else { None }).min()
}

/// Returns the attempts of each step that is working.
fn attempts(run: &Run) -> impl Iterator<Item = &CowList<Attempt>> {
    run.steps.values().filter_map(|step| if let Progress::Working(all) = step { Some(all) } else { None })
}

fn next_retry(run: &Run) -> Option<Timestamp> {
    attempts(run)
        .flatten()
        .filter_map(|each| if let AttemptState::RetryAt(at) = each.state { Some(at) } else { None })
        .min()
}

/// When a run next needs an [`Event::Wake`]. Timers are derived from the state, so none can be stale or lost.
pub fn wake_at(run: &Run, manifest: &Loop) -> Option<Timestamp> {
    if run.ended_at.is_some() {
        return None;
    }
    let at_once = run.due.then_some(Timestamp::UNIX_EPOCH);
    let left = run.wall_clock_budget(manifest).saturating_sub(run.clock.spent);
    let is_timed = run.interrupt.is_none() && run.final_steps.is_none();
    let budget = run.clock.running_since.filter(|_| is_timed).map(|since| time::after(since, left));
    let expiries = run.open_gates().map(|gate| next_reminder(gate, manifest).unwrap_or(gate.expires_at));
    let held = run.gates.iter().filter(|gate| gate.blocked_by.is_some()).filter_map(|gate| held_until(gate, manifest));
    let resumes = run.gates.iter().filter_map(|gate| gate.application.as_ref()?.resumes_at).min();
    let vetoes = run.open_gates().filter_map(|gate| runs_unasked_at(gate, manifest));
    let answers = attempts(run).filter_map(answers_due).min();
    let alerts = run.gates.iter().filter_map(Gate::alert_due).min();
    [at_once, budget, next_retry(run), answers, resumes, alerts]
        .into_iter()
        .flatten()
        .chain(expiries)
        .chain(held)
        .chain(vetoes)
        .min()
}
