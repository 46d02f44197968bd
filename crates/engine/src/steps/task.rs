//! `run`, `script`, `builtin`, `agent` and `plan` steps: one attempt for each machine or item, tried again as `retry` allows.

use std::time::Duration;

use loopbot_model::{
    AgentFailure, AgentProgress, Attempt, AttemptState, Author, Code, Concern, Ending, Exit, Hold, HostName, JobId,
    LoopState, On, Output, Progress, Ran, Reach, Reason, Step, StepWork, Task, TaskKind, Work, text, time,
};

use crate::findings::inspection::too_many;
use crate::run::finally;
use crate::run::machine::RunMachine;
use crate::run::scope::names_next;
use crate::steps::agent::Asked;
use crate::steps::attempts::result_of_all;

/// A step with no timeout is ended by the wall-clock budget. Its own limit comes just after, as a backstop.
const AFTER_THE_BUDGET: Duration = Duration::from_secs(10);

impl RunMachine<'_> {
    pub fn enter_task(&mut self, step: &Step, task: &Task) {
        let wants_next = names_next(&step.inputs())
            || self.takes_next_from_loop_env(step)
            || self.plans_where_the_finding_is(step, task);
        if wants_next {
            self.claim_next(&step.id);
        }
        let takes_findings = wants_next && task.plans_for_each_host();
        if takes_findings {
            self.claim_on_other_hosts(&step.id);
        }
        let can_start = |attempt: &Attempt| {
            if step.is_a_written_plan() {
                let has_nothing_to_fix = wants_next && self.next_finding(&step.id).is_none();
                return if has_nothing_to_fix { Err(String::new()) } else { Ok(()) };
            }
            self.step_env(step, task, attempt)?;
            Asked::of(step).map_or(Ok(()), |asked| self.can_ask(asked, attempt))
        };
        match self.attempts(step, task, takes_findings).and_then(|all| all.iter().try_for_each(can_start).map(|()| all))
        {
            Ok(mut attempts) => {
                if let TaskKind::Plan(entries) = &task.kind {
                    self.fill_in_plans(step, entries, &mut attempts);
                }
                for done in self.run.finished_items.remove(&step.id).unwrap_or_default() {
                    attempts.iter_mut().filter(|again| again.item == done.item).for_each(|again| *again = done.clone());
                }
                self.set(&step.id, Progress::Working(attempts.into_iter().collect()));
            }
            // There is nothing to work on, as when an inspection inside the round found all well.
            Err(_) if wants_next && self.next_finding(&step.id).is_none() => {
                self.skip(step, Progress::Held(Hold::Skipped));
            }
            Err(why) => {
                self.could_not_inspect(step, task, &why);
                self.fail(step, why, "");
            }
        }
    }

    /// Starts what is ready, and finishes the step when every attempt has ended.
    pub fn work(&mut self, step: &Step, task: &Task) -> bool {
        let Some(Progress::Working(mut attempts)) = self.run.steps.remove(&step.id) else { return false };
        let is_running = |attempt: &Attempt| matches!(attempt.state, AttemptState::Running(_));
        let at_once = task.for_each.as_ref().map_or(usize::MAX, |each| each.at_once as usize);
        let mut running = attempts.iter().filter(|attempt| is_running(attempt)).count();
        let mut latest = attempts.iter().filter_map(|attempt| Some(attempt.inspection?.number)).max();
        for at in 0..attempts.len() {
            match attempts[at].state {
                AttemptState::Running(_) | AttemptState::Ended(_) => continue,
                _ if self.is_cut_off(step) => attempts[at].state = ended(Exit::Cancelled),
                AttemptState::RetryAt(at) if at > self.context.now => {}
                _ if self.is_out_of_time() => self.run_out_of_time(),
                _ if running < at_once && self.take_slot() => {
                    let attempt = &mut attempts[at];
                    attempt.inspection = step.inspects().then(|| self.begin_inspection(attempt.host.as_ref(), latest));
                    latest = attempt.inspection.map(|inspection| inspection.number);
                    attempt.state = self.start_attempt(step, task, attempt);
                }
                AttemptState::Ready => {}
                AttemptState::RetryAt(_) => attempts[at].state = AttemptState::Ready,
            }
            running += usize::from(is_running(&attempts[at]));
        }
        let results = attempts
            .iter()
            .map(|each| if let AttemptState::Ended(ran) = &each.state { Some((each, &**ran)) } else { None });
        match results.collect::<Option<Vec<_>>>() {
            Some(results) => self.finish_task(step, task, &results),
            None => {
                self.record_answers_if_due(step, task, &mut attempts);
                self.set(&step.id, Progress::Working(attempts));
                return false;
            }
        }
        true
    }

    fn start_attempt(&mut self, step: &Step, task: &Task, attempt: &mut Attempt) -> AttemptState {
        let work = match &task.kind {
            TaskKind::Shell(code) => match self.step_work(step, task, code.clone(), attempt) {
                Ok(work) => Work::Step(Box::new(work)),
                Err(why) => return ended(Exit::NotStarted(why)),
            },
            TaskKind::Plan(_) => return ended(Exit::NotStarted("a `plan` step has no job".into())),
            TaskKind::Agent(agent) => loop {
                let asked = Asked { step, task, agent };
                match self
                    .agent_work(asked, attempt)
                    .map_err(|exit| self.agent_job_ended(asked, attempt, Ran::silent(exit)))
                {
                    Ok(work) => break work,
                    Err(Some(ran)) => return AttemptState::Ended(Box::new(ran)),
                    Err(None) => {}
                }
            },
        };
        let agent = if let Work::Agent(work) = &work { Some(Author::from(&work.agent)) } else { None };
        let job = self.start(&step.id, attempt.host.clone(), work, task.idempotent);
        agent.into_iter().for_each(|agent| self.note_agent_job(job, step, agent, attempt));
        AttemptState::Running(job)
    }

    pub fn step_work(&self, step: &Step, task: &Task, code: Code, attempt: &Attempt) -> Result<StepWork, String> {
        let left = self.run.wall_clock_budget(self.manifest).saturating_sub(self.run.clock.spent);
        let read = |field: &&str| self.is_read(&format!("steps.{}.{field}", step.id));
        let builtin_input = match code {
            Code::Builtin(builtin) => Some(self.builtin_input(builtin, (step, task), attempt)?),
            Code::Text(_) | Code::File(_) => None,
        };
        Ok(StepWork {
            code,
            builtin_input,
            reach: attempt.host.as_ref().map_or(Ok(Reach::Local), |host| self.reach(host))?,
            env: self.step_env(step, task, attempt)?,
            secrets: task.secrets.clone(),
            timeout: task.timeout.unwrap_or(if step.is_final {
                finally::DEFAULT_TIMEOUT
            } else {
                left + AFTER_THE_BUDGET
            }),
            working_dir: self.manifest.working_dir.clone(),
            output: task.output,
            outputs: task.outputs.clone(),
            schema: task.schema.clone(),
            artifact: artifact(task, attempt),
            keep_stdout: task.post
                || task.memory
                || task.agent().is_some()
                || ["stdout", "hosts", "items"].iter().any(read),
            watch_files: self.manifest.brakes.idle.is_some() && self.manifest.repeat_around(&step.id).is_some(),
            checkout: self.checkout(None),
            sandbox: self.run.is_edited.then(|| self.context.config.sandbox.clone()),
        })
    }

    pub fn attempt_ended(&mut self, step: &Step, task: &Task, job: JobId, ran: &Ran) {
        let Some(Progress::Working(mut attempts)) = self.run.steps.remove(&step.id) else { return };
        if ran.changed_files {
            self.note_change(&step.id);
        }
        for attempt in attempts.iter_mut_where(|each| matches!(each.state, AttemptState::Running(own) if own == job)) {
            let ran = match Asked::of(step) {
                Some(asked) => self.with_tool_calls(job, asked, attempt, ran.clone()),
                None => ran.clone(),
            };
            attempt.state = self.after_job(step, task, attempt, ran.clone());
            self.keep_measurements(task, attempt);
            let has_answered =
                step.inspects() && task.on == On::EachHost && matches!(attempt.state, AttemptState::Ended(_));
            attempt.answered_at = has_answered.then_some(self.context.now);
            let has_failed = !ran.passed() || matches!(&attempt.state, AttemptState::Ended(ran) if !ran.passed());
            if !ran.tail.is_empty() && (task.output.is_none() || has_failed) {
                self.run.last_lines = ran.tail.clone();
            }
        }
        self.set(&step.id, Progress::Working(attempts));
    }

    fn after_job(&mut self, step: &Step, task: &Task, attempt: &mut Attempt, mut ran: Ran) -> AttemptState {
        if ran.exit == Exit::Cancelled && !task.idempotent && !self.is_cut_off(step) {
            ran.exit = Exit::Unknown("it was cut off on its worker".into());
        }
        let ran = match (&ran.exit, Asked::of(step)) {
            // A shutdown cancels the steps that can run again.
            (Exit::Cancelled, _) if !self.is_cut_off(step) => return AttemptState::Ready,
            (Exit::Cancelled, _) => return AttemptState::Ended(Box::new(ran)),
            (Exit::Unknown(why), _) if !task.idempotent => {
                let detail = format!(
                    "Step {}{} was started, and {why}. It is not idempotent, so it will not run again.",
                    step.id,
                    which(attempt)
                );
                let concern = Concern::step(&step.id, attempt.host.as_ref(), &format!("step {}", step.id));
                self.close(Ending::new(Reason::OutcomeUnknown, detail).with_tail(&ran.tail).about([concern]));
                return AttemptState::Ended(Box::new(ran));
            }
            (_, Some(asked)) => self.agent_job_ended(asked, attempt, ran),
            (_, None) => Some(self.with_checked_output(step, ran, attempt.host.as_ref())),
        };
        let Some(ran) = ran else { return AttemptState::Ready };
        let passed_over = &attempt.agent_progress.passed_over;
        let is_denied = !passed_over.is_empty() && passed_over.iter().all(|each| each.cause == AgentFailure::Denied);
        let is_over = ran.passed() || is_denied || self.is_cut_off(step);
        let Some(delay) = task.retry.after(attempt.retries, &ran.exit).filter(|_| !is_over) else {
            return AttemptState::Ended(Box::new(ran));
        };
        (attempt.retries, attempt.agent_progress) = (attempt.retries + 1, AgentProgress::default());
        AttemptState::RetryAt(time::after(self.context.now, delay))
    }

    /// Checks an output against the rules that its schema cannot express.
    pub fn with_checked_output(&self, step: &Step, mut ran: Ran, host: Option<&HostName>) -> Ran {
        let verdict = match &mut ran.output {
            Some(Output::Plan(plan)) => self.check_plan(plan, host),
            Some(Output::Findings(found)) => self.check_findings(step, found, host),
            Some(Output::Json(output)) => {
                self.intake_at(step).map_or(Ok(()), |intake| crate::steps::intake::read(intake, output).map(drop))
            }
            _ => Ok(()),
        };
        let is_notes = ran.passed() && step.as_task().is_some_and(|task| task.memory);
        if let Err(problem) = verdict.and_then(|()| if is_notes { check_notes(ran.stdout.as_deref()) } else { Ok(()) })
        {
            (ran.problem, ran.output) = (Some(problem), None);
        }
        ran
    }

    fn finish_task(&mut self, step: &Step, task: &Task, ended: &[(&Attempt, &Ran)]) {
        let lost: Vec<_> =
            ended.iter().map(|(attempt, ran)| self.lost_host_while_planning(step, task, attempt, ran)).collect();
        let ended = ended.iter().zip(&lost).map(|((attempt, ran), lost)| (*attempt, lost.as_ref().unwrap_or(ran)));
        let ended = &ended.collect::<Vec<_>>()[..];
        let result = result_of_all(task, ended);
        // The runner detects changed files only for shell steps, but an agent's new artifact is a changed file too.
        let is_new = self.run.results.get(&step.id).is_none_or(|last| last.fingerprint != result.fingerprint);
        if is_new && task.agent().is_some() && task.artifact.is_some() {
            self.note_change(&step.id);
        }
        if let Some(notes) = result.stdout.as_deref().filter(|_| task.memory && result.ok) {
            self.shared.state.memory = text::showable(notes.trim());
        }
        self.conclude(&step.id, Progress::Done, result);
        let refusal = too_many(ended);
        if step.inspects() && refusal.is_none() {
            self.inspected(step, task, ended);
        }
        if ended.iter().any(|(_, ran)| ran.exit == Exit::Cancelled) {
            let finished = ended.iter().filter(|(attempt, ran)| attempt.item.is_some() && ran.passed());
            self.run.finished_items.insert(step.id.clone(), finished.map(|(attempt, _)| (*attempt).clone()).collect());
            return self.set(&step.id, Progress::Failed);
        }
        let by_host: Vec<_> = ended.iter().map(|(attempt, ran)| (attempt.host.as_ref(), *ran)).collect();
        if let Some(why) = refusal {
            self.could_not_inspect(step, task, &why);
            return self.fail(step, why, "");
        }
        let mut no_plans = Vec::new();
        for (host, ran) in by_host.iter().filter(|(_, ran)| ran.passed()) {
            self.take_answer(step, ran);
            if let Some(Output::NoPlan(none)) = &ran.output {
                no_plans.push((*host, none.no_plan.as_str(), ran.attribution.clone()));
            }
            if task.post {
                self.tell_output(&step.id, *host, ran);
            }
        }
        // A rollout's card names the hosts that it leaves out, so only a finding needs a notice as well.
        if no_plans.len() == ended.len() || self.claimed(&step.id).is_some() {
            self.no_plans(&step.id, &no_plans);
        }
        self.apply_intake(step);
        self.fail_if_any_did(step, ended);
    }

    fn fail_if_any_did(&mut self, step: &Step, ended: &[(&Attempt, &Ran)]) {
        // A host that does not answer an inspection, or is snoozed, is a finding and not a failure.
        let is_finding = |host: Option<&HostName>, ran| {
            step.inspects()
                && (self.did_not_answer(host, ran) || self.shared.state.is_in_maintenance(host, self.context.now))
        };
        let mut failed = ended.iter().filter(|(attempt, ran)| !ran.passed() && !is_finding(attempt.host.as_ref(), ran));
        let concern = |(attempt, ran): &(&Attempt, &Ran)| {
            let symptom = ran.problem.as_ref().map_or(format!(" {}", ran.exit), |_| format!(": {}", trouble(ran)));
            Concern::step(&step.id, attempt.host.as_ref(), &format!("{}{symptom}", step.id))
        };
        let concerns: Vec<_> = failed.clone().map(concern).collect();
        let Some((attempt, ran)) = failed.next() else { return };
        let name = |(other, _): &(&Attempt, _)| {
            other
                .item
                .as_ref()
                .map(|item| format!("item {}", item.number))
                .or(other.host.as_ref().map(HostName::to_string))
        };
        let also = match text::list(failed.filter_map(name), 5) {
            others if others.is_empty() => others,
            others => format!(" It also failed on {others}."),
        };
        let tries = if attempt.retries > 0 { format!(" after {} tries", attempt.retries + 1) } else { String::new() };
        let detail = format!("Step {} failed{}{tries}: {}.{also}", step.id, which(attempt), trouble(ran));
        self.give_up(step, Ending::new(Reason::StepFailed, detail).with_tail(&ran.tail).about(concerns));
    }
}

/// Notes that are too long are refused, as cutting them would lose some in silence.
fn check_notes(notes: Option<&str>) -> Result<(), String> {
    let lines = LoopState::MOST_MEMORY_LINES;
    let bytes = LoopState::MOST_MEMORY_BYTES;
    match notes.map(|notes| text::showable(notes.trim())) {
        Some(notes) if notes.lines().count() <= lines && notes.len() <= bytes => Ok(()),
        _ => Err(format!("its notes are over the limit of {lines} lines and {bytes} bytes, so the old ones stay")),
    }
}

/// Returns the path of an attempt's artifact. Each host and each item has a folder of its own.
pub(crate) fn artifact(task: &Task, attempt: &Attempt) -> Option<String> {
    let file = task.artifact.as_ref()?;
    Some(match (&attempt.item, &attempt.host) {
        (Some(item), _) => format!("{}/{file}", item.number),
        (_, Some(host)) if task.on == On::EachHost => format!("{host}/{file}"),
        _ => file.clone(),
    })
}

pub(crate) fn ended(exit: Exit) -> AttemptState {
    AttemptState::Ended(Box::new(Ran::silent(exit)))
}

pub(crate) fn on(host: Option<&HostName>) -> String {
    host.map(|host| format!(" on {host}")).unwrap_or_default()
}

/// Returns the words that follow a step's id to name an attempt, such as " for item 2 on web1".
pub(crate) fn which(attempt: &Attempt) -> String {
    let item = attempt.item.as_ref().map(|item| format!(" for item {}", item.number)).unwrap_or_default();
    item + &on(attempt.host.as_ref())
}

/// Why a job did not pass, without a full stop.
pub(crate) fn trouble(ran: &Ran) -> String {
    let why = ran.problem.clone().unwrap_or_else(|| format!("it {}", ran.exit));
    why.trim_end_matches(['.', '\n']).to_owned()
}
