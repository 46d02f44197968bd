//! `plan` steps, and which plans may be offered at all.

use loopbot_model::expr::References;
use loopbot_model::{
    Attempt, AttemptState, Exit, Hold, HostName, NoPlan, Output, Plan, PlanEntry, Progress, Ran, Risk, Sha256, Step,
    StepId, StepKind, redact_code, text,
};

use crate::run::machine::RunMachine;
use crate::run::scope::has_no_output;

/// This is far more than anyone will read, and less than a shell takes as one argument.
const MOST_BYTES: usize = 100_000;

impl RunMachine<'_> {
    /// Names a step whose stdout this one reads and which has none, for the end of an error.
    fn missing_output(&self, step: &Step, host: &HostName) -> String {
        let read = step.inputs();
        let mut results = self.run.results.iter().filter(|(id, _)| read.touch(&format!("steps.{id}")));
        let missing = results.find(|(_, result)| has_no_output(result.hosts.get(host).unwrap_or(result)));
        missing.map_or_else(String::new, |(id, result)| {
            let what = if result.skipped { "was skipped" } else { "failed" };
            format!("; step {id} {what} and printed nothing, so test it in an `if` first, or add `| default(...)`")
        })
    }

    /// Answers each attempt of a `plan` step at once.
    pub fn fill_in_plans(&self, step: &Step, entries: &[PlanEntry], attempts: &mut [Attempt]) {
        // A step's result can cover every host, so it is built once and not for each of them.
        let (of_steps, others) = step.inputs().0.into_iter().partition(|name| name.split('.').next() == Some("steps"));
        let (shared, others) = (self.scope(&step.id, &References(of_steps), None), References(others));
        for attempt in attempts {
            let answer = match &attempt.host {
                Some(host) => {
                    let scope = self.scope(&step.id, &others, Some(attempt)).over(&shared);
                    PlanEntry::first_that_fits(entries, host, &scope)
                        .map_err(|why| why + &self.missing_output(step, host))
                }
                None => Ok(Output::NoPlan(NoPlan { no_plan: "It names none of the loop's hosts.".into() })),
            };
            let checked = answer.and_then(|answer| match &answer {
                Output::Plan(plan) => plan.refuse_secrets(redact_code).map(|()| answer),
                _ => Ok(answer),
            });
            let stdout = checked.iter().map(|answer| serde_json::json!(answer).to_string()).collect::<String>();
            let ran = Ran {
                stdout_sha256: Sha256::of(&stdout),
                stdout: Some(String::new()),
                problem: checked.as_ref().err().cloned(),
                output: checked.ok(),
                ..Ran::silent(Exit::Code(0))
            };
            attempt.state = AttemptState::Ended(Box::new(self.with_checked_output(step, ran, attempt.host.as_ref())));
        }
    }

    /// Skips a `plan` step whose `if` is false. If that was so for all of its list, their finding has no plan.
    pub fn pass_over_plan(&mut self, step: &Step) {
        self.skip(step, Progress::Skipped);
        let mut plans = self.manifest.siblings(&step.id).iter().filter(|other| other.is_a_written_plan());
        if plans.all(|other| self.run.steps.get(&other.id) == Some(&Progress::Skipped))
            && self.claimed(&step.id).is_some()
        {
            self.no_plans(&step.id, &[(None, PlanEntry::NONE_FITS, None)]);
        }
    }

    /// Decides what a step does after a gate whose `plan` step was skipped. Another `plan` step may have its turn. Any other
    /// step goes on only once some plan of its list has been approved.
    pub fn after_another_plan(&self, step: &Step) -> Option<Hold> {
        let is_approved = |other: &Step| {
            other.as_gate().and_then(|gate| gate.plan.as_ref()).is_some_and(|planner| self.is_a_written_plan(planner))
                && self.run.steps.get(&other.id) == Some(&Progress::Done)
        };
        let goes_on = match &step.action {
            StepKind::Apply(apply) => self.run.steps.get(&apply.gate) == Some(&Progress::Done),
            _ => step.is_a_written_plan() || self.manifest.siblings(&step.id).iter().any(is_approved),
        };
        (!goes_on).then_some(Hold::OtherPlan)
    }

    pub fn is_a_written_plan(&self, step: &StepId) -> bool {
        self.manifest.step(step).is_some_and(Step::is_a_written_plan)
    }

    /// `planned_on` is the host that the planning step ran on, if it ran on one.
    pub fn check_plan(&self, plan: &mut Plan, planned_on: Option<&HostName>) -> Result<(), String> {
        // An empty `verify` would pass, and so call the run verified.
        for optional in [&mut plan.precheck, &mut plan.verify, &mut plan.why, &mut plan.finding, &mut plan.rule] {
            optional.take_if(|text| text.trim().is_empty());
        }
        plan.precheck_in_words.take_if(|words| words.trim().is_empty() || plan.precheck.is_none());
        plan.verify_in_words.take_if(|words| words.trim().is_empty() || plan.verify.is_none());
        // Only low-risk plans may run unasked, so a plan that loses something or reboots is never rated low.
        if !plan.losses().is_empty() || plan.reboot {
            plan.risk = plan.risk.max(Risk::Medium);
        }
        if plan.reboot && plan.verify.is_none() {
            return Err("its plan has `reboot` and no `verify`, which must tell when the host is back".into());
        }
        self.reach(&plan.host).map_err(|why| format!("its plan is for another host: {why}"))?;
        if let Some(here) = planned_on.filter(|here| **here != plan.host) {
            return Err(format!("it ran on {here}, so it may not plan for {}", plan.host));
        }
        if plan.title.trim().is_empty() {
            return Err("its plan has an empty title".into());
        }
        let is_a_name = |name: &str| {
            name.starts_with(|c: char| !c.is_ascii_digit())
                && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
        };
        let secrets = self.manifest.secrets();
        let is_taken = |name: &str| name.starts_with("LOOP_") || secrets.contains(name);
        if let Some(name) = plan.env.keys().find(|name| !is_a_name(name) || is_taken(name)) {
            let name = text::one_line(name, 60);
            return Err(format!(
                "its plan's `env` sets `{name}`, which is a secret, loopbot's own, or no variable's name"
            ));
        }
        let variables: Vec<_> = plan.variables().collect();
        let commands: Vec<_> = plan.all_commands().chain(variables.iter().map(|text| ("env", text.as_str()))).collect();
        for (role, command) in &commands {
            if command.trim().is_empty() {
                return Err(format!("its plan has an empty {role}"));
            }
            if let Some(hidden) = text::first_hidden(command) {
                return Err(format!(
                    "its plan's {role} holds the character U+{:04X}, which a chat would not show as it is: {}",
                    u32::from(hidden),
                    text::clip(&command.escape_default().to_string(), 200),
                ));
            }
        }
        let optional = [&plan.why, &plan.rule, &plan.precheck_in_words, &plan.verify_in_words];
        let prose = optional.into_iter().flatten().chain([&plan.title]).chain(plan.losses()).map(String::len);
        match commands.iter().map(|(_, command)| command.len() + 20).chain(prose).sum::<usize>() {
            size if size > MOST_BYTES => {
                Err(format!("its plan is over {MOST_BYTES} bytes; split it into smaller ones"))
            }
            _ => Ok(()),
        }
    }
}
