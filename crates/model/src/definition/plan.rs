//! A plan that is written in the manifest.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::expr::{Condition, References, Scope, Template};
use crate::{HostName, NoPlan, Output, Plan, Risk};

/// One entry of a `plan` step. The first entry whose condition holds gives the step's answer.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct PlanEntry {
    pub condition: Option<Condition>,
    pub answer: PlanAnswer,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PlanAnswer {
    Plan(Box<PlanTemplate>),
    NoPlan(Template),
}

/// The fields of a [`Plan`], before their values are filled in.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct PlanTemplate {
    pub title: Template,
    pub risk: Risk,
    pub why: Option<Template>,
    pub env: BTreeMap<String, Template>,
    pub precheck: Option<Template>,
    pub precheck_in_words: Option<Template>,
    pub commands: Vec<Template>,
    pub verify: Option<Template>,
    pub verify_in_words: Option<Template>,
    pub rollback: Vec<Template>,
    pub loses: Option<Vec<Template>>,
    pub reboot: bool,
}

impl PlanEntry {
    pub const NONE_FITS: &str = "None of the loop's plans is for this.";

    fn templates(&self) -> Vec<&Template> {
        match &self.answer {
            PlanAnswer::NoPlan(why) => vec![why],
            PlanAnswer::Plan(plan) => {
                let optional =
                    [&plan.why, &plan.precheck, &plan.precheck_in_words, &plan.verify, &plan.verify_in_words];
                let lists = plan.commands.iter().chain(&plan.rollback).chain(plan.loses.iter().flatten());
                optional.into_iter().flatten().chain(lists).chain(plan.env.values()).chain([&plan.title]).collect()
            }
        }
    }

    pub fn references(&self) -> References {
        let of_condition = self.condition.iter().map(Condition::references);
        self.templates().into_iter().map(Template::references).chain(of_condition).collect()
    }

    /// The text of each of its expressions.
    pub fn sources(&self) -> impl Iterator<Item = &str> {
        self.templates().into_iter().map(Template::source).chain(self.condition.iter().map(Condition::source))
    }

    /// Gives the answer of the first entry that fits. An error completes "the step failed: ".
    pub fn first_that_fits(entries: &[Self], host: &HostName, scope: &Scope) -> Result<Output, String> {
        for Self { condition, answer } in entries {
            let holds = |condition: &Condition| {
                let why = |why| format!("the `if` of a plan ({}) cannot be decided: {why}", condition.source());
                condition.holds(scope).map_err(why)
            };
            if condition.as_ref().map_or(Ok(true), holds)? {
                return match answer {
                    PlanAnswer::Plan(plan) => plan.fill(host, scope).map(|plan| Output::Plan(plan.into())),
                    PlanAnswer::NoPlan(why) => {
                        explained(why, why.render_words(scope)).map(|no_plan| Output::NoPlan(NoPlan { no_plan }))
                    }
                };
            }
        }
        Ok(Output::NoPlan(NoPlan { no_plan: Self::NONE_FITS.into() }))
    }
}

impl PlanTemplate {
    fn fill(&self, host: &HostName, scope: &Scope) -> Result<Plan, String> {
        let words = |template: &Template| explained(template, template.render_words(scope));
        let command = |template: &Template| {
            explained(template, template.render_command(scope)).map(|text| text.trim_end_matches('\n').to_owned())
        };
        let variable = |(name, value): (&String, &Template)| Ok((name.clone(), explained(value, value.render(scope))?));
        let commands = self.commands.iter().map(command).collect::<Result<_, _>>()?;
        Ok(Plan {
            why: self.why.as_ref().map(words).transpose()?,
            env: self.env.iter().map(variable).collect::<Result<_, String>>()?,
            precheck: self.precheck.as_ref().map(command).transpose()?,
            precheck_in_words: self.precheck_in_words.as_ref().map(words).transpose()?,
            verify: self.verify.as_ref().map(command).transpose()?,
            verify_in_words: self.verify_in_words.as_ref().map(words).transpose()?,
            rollback: self.rollback.iter().map(command).collect::<Result<_, _>>()?,
            loses: self.loses.as_ref().map(|all| all.iter().map(words).collect()).transpose()?,
            reboot: self.reboot,
            ..Plan::new(words(&self.title)?, host.clone(), self.risk, commands)
        })
    }
}

fn explained(template: &Template, rendered: Result<String, String>) -> Result<String, String> {
    rendered.map_err(|why| format!("`{}` cannot be filled in: {why}", crate::text::one_line(template.source(), 120)))
}
