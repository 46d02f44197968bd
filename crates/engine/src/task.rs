//! `run` and `script` steps: one attempt for each machine, tried again as `retry` allows.

use std::time::Duration;

use loopbot_model::{
    Attempt, AttemptState, Ending, Exit, Hold, HostName, JobId, On, Output, Progress, Ran, Reach, Reason, Sha256,
    Task, Step, StepResult, StepWork, Work, text, time,
};

use crate::machine::Machine;
use crate::scope::names_next;

/// A step with no timeout is ended by the wall-clock budget. Its own limit comes just after, as a backstop.
const AFTER_THE_BUDGET: Duration = Duration::from_secs(10);

impl Machine<'_> {
    pub fn enter_task(&mut self, step: &Step, task: &Task) {
        let wants_next = names_next(&step.inputs()) || self.takes_next_from_loop_env(step);
        if wants_next {
            self.claim_next(&step.id);
        }
        let hosts = self.machines(step, task).and_then(|hosts| {
            hosts.iter().try_for_each(|host| self.step_env(step, task, host.as_ref()).map(drop)).map(|()| hosts)
        });
        match hosts {
            Ok(hosts) => {
                let attempt = |host| Attempt { host, retries: 0, crashes: 0, state: AttemptState::Ready };
                self.set(&step.id, Progress::Working(hosts.into_iter().map(attempt).collect()));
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

    fn machines(&self, step: &Step, task: &Task) -> Result<Vec<Option<HostName>>, String> {
        match &task.on {
            On::Bot => Ok(vec![None]),
            On::EachHost if self.run.hosts.is_empty() => {
                Err(format!("the config has no host in `{}`", text::list(&self.manifest.hosts, 8)))
            }
            On::EachHost => Ok(self.run.hosts.iter().cloned().map(Some).collect()),
            On::Host(template) => {
                let name = template.render(&self.scope(&step.id, &template.references(), None));
                let host = HostName::from(name.map_err(|why| format!("its `host` cannot be filled in: {why}"))?.trim());
                self.reach(&host).map(|_| vec![Some(host)])
            }
        }
    }

    /// Starts what is ready, and finishes the step when every attempt has ended.
    pub fn work(&mut self, step: &Step, task: &Task) -> bool {
        let Some(Progress::Working(mut attempts)) = self.run.steps.remove(&step.id) else { return false };
        for attempt in &mut attempts {
            match attempt.state {
                AttemptState::Running(_) | AttemptState::Ended(_) => {}
                _ if self.run.ending.is_some() => attempt.state = ended(Exit::Cancelled),
                AttemptState::RetryAt(at) if at > self.context.now => {}
                _ if self.is_out_of_time() => self.run_out_of_time(),
                _ if self.take_slot() => attempt.state = self.start_attempt(step, task, attempt.host.as_ref()),
                _ => attempt.state = AttemptState::Ready,
            }
        }
        let results: Option<Vec<_>> = attempts
            .iter()
            .map(
                |each| {
                    if let AttemptState::Ended(ran) = &each.state { Some((each.host.as_ref(), &**ran)) } else { None }
                },
            )
            .collect();
        match results {
            Some(results) => {
                self.finish_task(step, task, &results, attempts.iter().map(|each| each.retries).max().unwrap_or(0))
            }
            None => {
                self.set(&step.id, Progress::Working(attempts));
                return false;
            }
        }
        true
    }

    fn start_attempt(&mut self, step: &Step, task: &Task, host: Option<&HostName>) -> AttemptState {
        let reach = host.map_or(Ok(Reach::Local), |host| self.reach(host));
        let (reach, env) = match reach.and_then(|reach| Ok((reach, self.step_env(step, task, host)?))) {
            Ok(both) => both,
            Err(why) => return ended(Exit::NotStarted(why)),
        };
        let left = self.run.wall_clock_budget(self.manifest).saturating_sub(self.run.clock.spent);
        let for_host = |file: &String| match host {
            Some(host) if task.on == On::EachHost => format!("{host}/{file}"),
            _ => file.clone(),
        };
        let read = |field: &str| self.is_read(&format!("steps.{}.{field}", step.id));
        let work = StepWork {
            code: task.code.clone(),
            reach,
            env,
            timeout: task.timeout.unwrap_or(left + AFTER_THE_BUDGET),
            working_dir: self.manifest.working_dir.clone(),
            output: task.output,
            schema: task.schema.clone(),
            artifact: task.artifact.as_ref().map(for_host),
            keep_stdout: task.post || read("stdout") || read("hosts"),
            watch_files: self.manifest.brakes.idle.is_some() && self.manifest.repeat_around(&step.id).is_some(),
        };
        AttemptState::Running(self.start(&step.id, host.cloned(), Work::Step(work), task.idempotent))
    }

    pub fn attempt_ended(&mut self, job: JobId, ran: &Ran) {
        let manifest = self.manifest;
        let step =
            self.run.step_jobs().into_iter().find(|(_, each)| *each == job).and_then(|(id, _)| manifest.step(id));
        let Some((step, task)) = step.and_then(|step| Some((step, step.as_task()?))) else { return };
        let Some(Progress::Working(mut attempts)) = self.run.steps.remove(&step.id) else { return };
        if ran.changed_files {
            self.note_change(&step.id);
        }
        for attempt in attempts.iter_mut().filter(|attempt| attempt.state == AttemptState::Running(job)) {
            let ran = self.vetted(step, ran.clone(), attempt.host.as_ref());
            attempt.state = match &ran.exit {
                // Only a shutdown cancels a step of a run that goes on, and only one that can run again.
                Exit::Cancelled if self.run.ending.is_none() => AttemptState::Ready,
                Exit::Unknown(why) if !task.idempotent => {
                    let detail = format!(
                        "Step {}{} was started, and {why}. It is not idempotent, so it will not run again.",
                        step.id,
                        on(attempt.host.as_ref())
                    );
                    self.close(Ending::new(Reason::OutcomeUnknown, detail).with_tail(&ran.tail));
                    AttemptState::Ended(Box::new(ran))
                }
                _ if !ran.passed() && attempt.retries < task.retry.limit && self.run.ending.is_none() => {
                    attempt.retries += 1;
                    AttemptState::RetryAt(time::after(self.context.now, task.retry.delay))
                }
                _ => AttemptState::Ended(Box::new(ran)),
            };
        }
        if !ran.tail.is_empty() && (task.output.is_none() || !ran.passed()) {
            self.run.last_lines = ran.tail.clone();
        }
        self.set(&step.id, Progress::Working(attempts));
    }

    /// Holds an output to the rules that its schema cannot express.
    fn vetted(&self, step: &Step, mut ran: Ran, host: Option<&HostName>) -> Ran {
        let verdict = match &mut ran.output {
            Some(Output::Plan(plan)) => self.vet_plan(plan, host),
            Some(Output::Findings(found)) => crate::inspection::vet(found, host),
            Some(Output::Json(output)) => {
                self.intake_at(step).map_or(Ok(()), |intake| crate::intake::read(intake, output).map(drop))
            }
            _ => Ok(()),
        };
        if let Err(problem) = verdict {
            (ran.problem, ran.output) = (Some(problem), None);
        }
        ran
    }

    fn finish_task(&mut self, step: &Step, task: &Task, results: &[(Option<&HostName>, &Ran)], retries: u32) {
        let result = match (&task.on, results) {
            (On::Bot | On::Host(_), [(_, ran)]) => result_of(ran),
            _ => result_of_hosts(results),
        };
        self.conclude(&step.id, Progress::Done, result);
        if results.iter().any(|(_, ran)| ran.exit == Exit::Cancelled) {
            return self.set(&step.id, Progress::Failed);
        }
        if step.inspects() {
            self.inspected(step, task, results);
        } else if let [(Some(host), ran)] = results
            && self.lost_host_while_planning(step, task, host, ran)
        {
            return;
        }
        for (host, ran) in results.iter().filter(|(_, ran)| ran.passed()) {
            if let Some(Output::NoPlan(none)) = &ran.output {
                self.no_plan(&step.id, &none.no_plan);
            }
            let (text, whole) = (ran.stdout.clone().unwrap_or_else(|| ran.tail.clone()), ran.stdout.is_some());
            if task.post && !text.trim().is_empty() {
                self.tell_output(&step.id, *host, text, whole);
            }
        }
        self.take_in(step);
        // A host that does not answer an inspection, or is snoozed, is a finding and not a failure.
        let is_finding = |host: &Option<&HostName>, ran| {
            step.inspects()
                && (self.did_not_answer(*host, ran) || self.shared.state.is_in_maintenance(*host, self.context.now))
        };
        let failed: Vec<_> = results.iter().filter(|(host, ran)| !ran.passed() && !is_finding(host, ran)).collect();
        if let [(host, ran), others @ ..] = &failed[..] {
            let also = match text::list(others.iter().filter_map(|(host, _)| *host), 5) {
                hosts if hosts.is_empty() => hosts,
                hosts => format!(" It also failed on {hosts}."),
            };
            let tries = if retries > 0 { format!(" after {} tries", retries + 1) } else { String::new() };
            let detail = format!("Step {} failed{}{tries}: {}.{also}", step.id, on(*host), trouble(ran));
            self.give_up(step, Reason::StepFailed, detail, &ran.tail);
        }
    }
}

pub(crate) fn ended(exit: Exit) -> AttemptState {
    AttemptState::Ended(Box::new(Ran::silent(exit)))
}

pub(crate) fn on(host: Option<&HostName>) -> String {
    host.map(|host| format!(" on {host}")).unwrap_or_default()
}

/// Why a job did not pass, without a full stop.
pub(crate) fn trouble(ran: &Ran) -> String {
    let why = ran.problem.clone().unwrap_or_else(|| format!("it {}", ran.exit));
    why.trim_end_matches(['.', '\n']).to_owned()
}

fn result_of(ran: &Ran) -> StepResult {
    StepResult {
        ok: ran.passed(),
        exit_code: if let Exit::Code(code) = ran.exit { Some(code) } else { None },
        stdout: if ran.exit.may_have_run() { ran.stdout.clone() } else { Some(String::new()) },
        output: ran.output.clone(),
        fingerprint: Some(Sha256::of_parts([ran.stdout_sha256.to_string(), ran.exit.to_string()])),
        ..StepResult::default()
    }
}

fn result_of_hosts(results: &[(Option<&HostName>, &Ran)]) -> StepResult {
    let hosts: Vec<_> = results.iter().filter_map(|(host, ran)| Some(((*host)?.clone(), result_of(ran)))).collect();
    let all = || hosts.iter().map(|(_, result)| result);
    StepResult {
        ok: all().all(|result| result.ok),
        exit_code: all().map(|result| result.exit_code).find(|code| *code != Some(0)).unwrap_or(Some(0)),
        stdout: all().map(|result| result.stdout.as_deref()).collect::<Option<Vec<_>>>().map(|each| each.join("\n")),
        fingerprint: Some(Sha256::of_parts(all().filter_map(|result| result.fingerprint).map(String::from))),
        hosts: hosts.iter().cloned().collect(),
        ..StepResult::default()
    }
}
