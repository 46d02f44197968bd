//! `agent` steps. Each answer is one job, and so is each check and review of it:
//!
//! | Stage | What comes back | Then |
//! |---|---|---|
//! | `Asking` | a valid answer | `Checking`, `Reviewing`, or done, as the step has them |
//! | `Asking` | an invalid answer | it goes back with the reason, `tries` times in all; then the next in line is asked |
//! | `Asking` | no answer | the next in line is asked |
//! | `Checking` | it passes | `Reviewing`, or done |
//! | `Checking` | it fails | as an invalid answer |
//! | `Reviewing` | a pass, or anything from a review that does not block | done, with the verdict on record |
//! | `Reviewing` | a failure | as an invalid answer |
//! | `Reviewing` | no verdict | the step fails |
//! | `Discarding` | anything | the step has failed, and left no artifact for later steps |

mod attribution;
mod coverage;
mod meter;
mod prompt;

use loopbot_model::{
    Access, Agent, AgentFailure, AgentJob, AgentName, AgentProgress, AgentStep, AgentWork, Answered, Attempt,
    Attribution, Author, Code, Correction, Exit, Fallback, JobId, NoPlan, Output, OutputKind, PassedOver, Ran, Reach,
    Review, Reviewed, Stage, Step, StepWork, Task, Usage, Work, text,
};

use crate::run::machine::RunMachine;
use crate::steps::task::trouble;

const MOST_REMEMBERED_FALLBACKS: usize = 50;
/// The host name by which tools refer to the bot's machine, in a loop with no hosts.
const OWN_MACHINE: &str = "local";
/// The check reads the answer from a pipe, or from the variable.
const WITH_THE_ANSWER: &str = "printf '%s\\n' \"$LOOP_ANSWER\" | {";
const DISCARD: &str = "rm -f -- \"$LOOP_RUN_DIR/$LOOP_ARTIFACT\"";

/// An agent step, together with its task and its agent settings.
#[derive(Clone, Copy)]
pub(crate) struct Asked<'s> {
    pub step: &'s Step,
    pub task: &'s Task,
    pub agent: &'s AgentStep,
}

impl<'s> Asked<'s> {
    pub fn of(step: &'s Step) -> Option<Self> {
        Some(Self { step, task: step.as_task()?, agent: step.as_agent()? })
    }
}

impl RunMachine<'_> {
    /// Checks that `use` and the prompt can be filled in. This happens before anyone is asked, because a mistake in the
    /// manifest is no reason for a fallback.
    pub fn can_ask(&self, asked: Asked<'_>, attempt: &Attempt) -> Result<(), String> {
        self.line(asked).and_then(|_| self.question(asked, attempt)).map(drop)
    }

    /// Who is asked, in order.
    fn line(&self, Asked { step, agent, .. }: Asked<'_>) -> Result<Vec<Fallback>, String> {
        let first = agent.first.render(&self.scope(&step.id, &agent.first.references(), None));
        Ok(agent.line(first.map_err(|why| format!("its `use` cannot be filled in: {why}"))?.trim()))
    }

    /// Returns the next job of this attempt. If that job cannot start, the error stands in for its exit.
    pub fn agent_work(&self, asked: Asked<'_>, attempt: &mut Attempt) -> Result<Work, Exit> {
        let Asked { step, task, agent } = asked;
        match (&attempt.agent_progress.stage, &agent.check, &agent.review) {
            (Stage::Checking(answer), Some(check), _) => {
                let code = Code::Text(format!("{WITH_THE_ANSWER} {check}\n}}"));
                let mut work = self.step_work(step, task, code, attempt).map_err(Exit::NotStarted)?;
                work.env.insert("LOOP_ANSWER".into(), answer.stdout.clone().unwrap_or_default());
                Ok(Work::Step(Box::new(self.as_a_check(work, answer.diff.as_ref()))))
            }
            (Stage::Discarding(_), ..) => {
                let mut work =
                    self.step_work(step, task, Code::Text(DISCARD.into()), attempt).map_err(Exit::NotStarted)?;
                work.env.extend(work.artifact.take().map(|name| ("LOOP_ARTIFACT".into(), name)));
                let work = StepWork { checkout: None, sandbox: None, working_dir: None, ..self.as_a_check(work, None) };
                Ok(Work::Step(Box::new(work)))
            }
            (Stage::Reviewing { answer, corrections }, _, Some(review)) => {
                let prompt = self.review_prompt(asked, review, attempt, answer, corrections.last());
                Ok(Work::Agent(Box::new(AgentWork {
                    instructions: prompt::for_a_reviewer(agent),
                    prompt: prompt.map_err(Exit::NotStarted)?,
                    output: Some(OutputKind::Json),
                    schema: Some(prompt::verdict_schema()),
                    artifact: None,
                    access: Access::Read,
                    checkout: self.checkout(answer.diff.as_ref()),
                    ..self.work_of(asked, self.agent(&review.agent)?, attempt)?
                })))
            }
            _ => {
                let line = self.line(asked).map_err(Exit::NotStarted)?;
                match line.into_iter().nth(attempt.agent_progress.passed_over.len()) {
                    Some(Fallback::Script { name, code }) => {
                        attempt.agent_progress.author = Some(Author::Script(name));
                        self.step_work(step, task, code, attempt)
                            .map(|work| Work::Step(Box::new(work)))
                            .map_err(Exit::NotStarted)
                    }
                    Some(Fallback::Agent(name)) => {
                        let model = self.context.config.agents.get(&name).and_then(|agent| agent.model.clone());
                        attempt.agent_progress.author = Some(Author::Agent { name: name.clone(), model });
                        Ok(Work::Agent(Box::new(self.work_of(asked, self.agent(&name)?, attempt)?)))
                    }
                    None => Err(Exit::NotStarted("nobody is left to ask".into())),
                }
            }
        }
    }

    fn agent(&self, name: &AgentName) -> Result<&Agent, Exit> {
        let earlier = self.run.agent_jobs.iter().filter(|each| each.agent.name() == name.as_str());
        if let Some(why) = earlier.filter_map(|each| each.denied.clone()).next() {
            return Err(Exit::Denied(why));
        }
        let missing =
            || Exit::NotStarted(format!("the config has no `[agents.{}]`", text::one_line(name.as_str(), 60)));
        self.context.config.agents.get(name).ok_or_else(missing)
    }

    fn work_of(&self, asked: Asked<'_>, who: &Agent, attempt: &Attempt) -> Result<AgentWork, Exit> {
        let Asked { task, agent, .. } = asked;
        let hosts = self.run.hosts.iter().filter(|host| attempt.host.as_ref().is_none_or(|own| own == *host));
        // An agent reaches only the hosts on its own queue. `check` warns about a loop where that leaves a host out.
        let hosts = hosts.filter(|host| self.queue_of(Some(host)) == self.queue_of(attempt.host.as_ref()));
        let mut hosts = hosts.filter_map(|host| Some((host.clone(), self.reach(host).ok()?))).collect();
        let instructions = self.instructions(asked, &hosts);
        let mut tools = agent.tools.clone();
        if self.manifest.hosts.is_empty() && !tools.paths.is_empty() {
            hosts.insert(OWN_MACHINE.into(), Reach::Local);
            tools.built_in.retain(|tool| tool.reads_files());
        }
        Ok(AgentWork {
            agent: who.clone(),
            instructions,
            prompt: self.prompt(asked, attempt).map_err(Exit::NotStarted)?,
            timeout: task.timeout.unwrap_or(AgentStep::DEFAULT_TIMEOUT),
            output: task.output,
            schema: task.schema.clone(),
            artifact: crate::steps::task::artifact(task, attempt),
            hosts,
            tools,
            env: self.own_env(attempt.host.as_ref()),
            secrets: task.secrets.clone(),
            checkout: self.checkout(attempt.agent_progress.draft.as_ref()),
            access: agent.access,
        })
    }

    pub fn note_agent_job(&mut self, job: JobId, step: &Step, agent: Author, attempt: &Attempt) {
        self.run.is_edited |= step.edits();
        self.run.agent_jobs.push(AgentJob {
            job,
            step: step.id.clone(),
            agent,
            is_review: matches!(attempt.agent_progress.stage, Stage::Reviewing { .. }),
            at: self.context.now,
            usage: Usage::default(),
            tool_calls: Vec::new(),
            denied: None,
        });
    }

    /// Takes a job's result. Returns the attempt's result, or `None` if there is more to do.
    pub fn agent_job_ended(&mut self, asked: Asked<'_>, attempt: &mut Attempt, ran: Ran) -> Option<Ran> {
        let result = match std::mem::take(&mut attempt.agent_progress.stage) {
            Stage::Discarding(failure) if ran.passed() => return Some(*failure),
            Stage::Discarding(failure) => {
                return Some(failed(format!("{}; and its artifact could not be removed", trouble(&failure)), ran));
            }
            Stage::Asking => self.take_agent_answer(asked, attempt, ran),
            Stage::Checking(answer) if ran.passed() => self.have_reviewed(asked, &mut attempt.agent_progress, *answer),
            Stage::Checking(answer) if ran.exit.may_have_run() => {
                let why = format!("its check {}", ran.exit);
                let why = if ran.tail.is_empty() { why } else { format!("{why}: {}", ran.tail) };
                self.send_back(asked, &mut attempt.agent_progress, *answer, why, AgentFailure::Other)
            }
            Stage::Checking(_) => Some(failed(format!("its check {}", ran.exit), ran)),
            Stage::Reviewing { answer, corrections } => {
                let review = asked.agent.review.as_ref()?;
                self.take_review(asked, review, &mut attempt.agent_progress, (*answer, corrections), ran)
            }
        }?;
        if result.passed() || asked.task.artifact.is_none() || asked.step.allow_failure.is_none() {
            return Some(result);
        }
        attempt.agent_progress.stage = Stage::Discarding(Box::new(result));
        None
    }

    fn take_agent_answer(&mut self, asked: Asked<'_>, attempt: &mut Attempt, ran: Ran) -> Option<Ran> {
        let mut ran = self.with_checked_output(asked.step, ran, attempt.host.as_ref());
        let agent_progress = &mut attempt.agent_progress;
        // A model must not be able to make a card say "planned by rule" or "nothing is lost".
        if let Some(Output::Plan(plan)) = ran.output.as_mut().filter(|_| is_a_model(agent_progress)) {
            plan.rule = None;
            plan.loses.take_if(|losses| losses.is_empty());
        }
        if let Some(why) = ran.diff.as_ref().and_then(|diff| self.check_diff(diff).err()) {
            (ran.diff, ran.problem) = (None, Some(format!("{why}, so its latest edits were undone")));
        }
        let beyond_it = ran
            .stdout
            .as_deref()
            .and_then(|said| said.trim_start_matches([' ', '`', '*']).strip_prefix(prompt::CANNOT));
        if let Some(what) = beyond_it.filter(|_| is_a_model(agent_progress)).map(|what| text::one_line(what, 250)) {
            let why = format!(
                "cannot do this (“{what}”). The step needs a rewrite: as `run`, or as a plan with a gate and an `apply`"
            );
            return self.pass_over(asked, agent_progress, why, AgentFailure::Other, ran);
        }
        match (&ran.exit, ran.problem.clone()) {
            (Exit::Code(0), Some(why)) => self.send_back(asked, agent_progress, ran, why, AgentFailure::Other),
            (Exit::Code(0), None) if matches!(ran.output, Some(Output::NoPlan(_))) => {
                Some(accepted(agent_progress, ran, None))
            }
            (Exit::Code(0), None) if asked.agent.check.is_some() => {
                agent_progress.stage = Stage::Checking(Box::new(ran));
                None
            }
            (Exit::Code(0), None) => self.have_reviewed(asked, agent_progress, ran),
            (exit, _) => {
                let cause = if matches!(exit, Exit::Denied(_)) { AgentFailure::Denied } else { AgentFailure::Other };
                self.pass_over(asked, agent_progress, exit.to_string(), cause, ran)
            }
        }
    }

    fn have_reviewed(&self, asked: Asked<'_>, agent_progress: &mut AgentProgress, answer: Ran) -> Option<Ran> {
        if asked.agent.review.is_none() {
            return Some(accepted(agent_progress, answer, None));
        }
        agent_progress.stage = Stage::Reviewing { answer: Box::new(answer), corrections: Vec::new() };
        None
    }

    fn take_review(
        &mut self,
        asked: Asked<'_>,
        review: &Review,
        agent_progress: &mut AgentProgress,
        (answer, mut corrections): (Ran, Vec<Correction>),
        ran: Ran,
    ) -> Option<Ran> {
        let known = self.context.config.agents.get(&review.agent);
        let by = known.map_or_else(|| Author::Agent { name: review.agent.clone(), model: None }, Author::from);
        let reviewed = match (&ran.output, &ran.problem) {
            (Some(Output::Json(verdict)), _) if verdict["pass"] == true => Reviewed::Passed { by },
            (Some(Output::Json(verdict)), _) => {
                Reviewed::Failed { by, why: text::clip(verdict["reason"].as_str().unwrap_or_default(), 1000) }
            }
            (_, Some(why)) if corrections.len() + 1 < asked.agent.tries as usize => {
                corrections.push(Correction { answer: ran.stdout.unwrap_or_default(), why: why.clone() });
                agent_progress.stage = Stage::Reviewing { answer: Box::new(answer), corrections };
                return None;
            }
            (_, Some(why)) => Reviewed::NotDone { why: format!("{by} gave no verdict: {why}") },
            (_, None) => Reviewed::NotDone { why: format!("{by} {}", ran.exit) },
        };
        match reviewed {
            Reviewed::Failed { by, why } if review.blocking => self.send_back(
                asked,
                agent_progress,
                answer,
                format!("it failed its review by {by}: {why}"),
                AgentFailure::Blocked,
            ),
            Reviewed::NotDone { why } if review.blocking => {
                Some(failed(format!("it could not be reviewed: {why}"), ran))
            }
            reviewed => Some(accepted(agent_progress, answer, Some(reviewed))),
        }
    }

    /// Sends an answer back for correction, or moves on to the next fallback. A script cannot take a correction, so it
    /// has one try.
    fn send_back(
        &self,
        asked: Asked<'_>,
        agent_progress: &mut AgentProgress,
        answer: Ran,
        why: String,
        cause: AgentFailure,
    ) -> Option<Ran> {
        agent_progress.corrections += 1;
        if is_a_model(agent_progress) && agent_progress.corrections < asked.agent.tries {
            agent_progress.draft = answer.diff.or(agent_progress.draft.take());
            agent_progress.correction = Some(Correction { answer: answer.stdout.unwrap_or_default(), why });
            return None;
        }
        let tries = if agent_progress.corrections > 1 {
            format!(" in {} tries", agent_progress.corrections)
        } else {
            String::new()
        };
        self.pass_over(asked, agent_progress, format!("gave no usable answer{tries}: {why}"), cause, answer)
    }

    fn pass_over(
        &self,
        asked: Asked<'_>,
        agent_progress: &mut AgentProgress,
        why: String,
        cause: AgentFailure,
        last: Ran,
    ) -> Option<Ran> {
        let author = agent_progress.author.take();
        let mut passed_over = std::mem::take(&mut agent_progress.passed_over);
        let name = author.as_ref().map_or_else(String::new, Author::to_string);
        passed_over.push(PassedOver { name, why: text::one_line(why.trim_end_matches(['.', '\n']), 500), cause });
        *agent_progress = AgentProgress { passed_over, ..AgentProgress::default() };
        if self.line(asked).is_ok_and(|line| line.len() > agent_progress.passed_over.len()) {
            return None;
        }
        let all = PassedOver::all(&agent_progress.passed_over);
        let is_blocked = agent_progress.passed_over.iter().any(|each| each.cause == AgentFailure::Blocked);
        // If review blocks every plan for one finding, the step does not fail, so that other findings still get their
        // fixes.
        if is_blocked && asked.task.output == Some(OutputKind::Plan) && self.claimed(&asked.step.id).is_some() {
            let output = Some(Output::NoPlan(NoPlan { no_plan: format!("No plan got past its review: {all}.") }));
            return Some(Ran { output, stdout: Some(String::new()), ..Ran::silent(Exit::Code(0)) });
        }
        Some(failed(all, last))
    }

    /// Records an answer that its step has accepted.
    pub fn take_answer(&mut self, step: &Step, ran: &Ran) {
        let Some(attribution) = ran.attribution.clone() else { return };
        let patch = |diff: &Option<loopbot_model::Diff>| diff.as_ref().map(|diff| diff.patch.clone());
        if step.edits() {
            if patch(&self.run.diff) != patch(&ran.diff) {
                self.note_change(&step.id);
            }
            self.run.diff = ran.diff.clone();
        }
        let answered = Answered { step: step.id.clone(), attribution, at: self.context.now };
        if !answered.attribution.passed_over.is_empty() {
            let fallbacks = &mut self.shared.state.fallbacks;
            fallbacks.push(answered.clone());
            fallbacks.drain(..fallbacks.len().saturating_sub(MOST_REMEMBERED_FALLBACKS));
        }
        self.run.answers.push(answered);
    }
}

fn is_a_model(agent_progress: &AgentProgress) -> bool {
    agent_progress.author.as_ref().is_some_and(Author::is_a_model)
}

fn accepted(agent_progress: &mut AgentProgress, answer: Ran, review: Option<Reviewed>) -> Ran {
    let AgentProgress { author, passed_over, .. } = std::mem::take(agent_progress);
    Ran { attribution: author.map(|author| Attribution { author, passed_over, review }), ..answer }
}

/// Builds a failed result with no output, so that nothing of a refused answer reaches a later step.
fn failed(why: String, last: Ran) -> Ran {
    Ran { problem: Some(why), tail: last.tail, stdout: Some(String::new()), ..Ran::silent(last.exit) }
}
