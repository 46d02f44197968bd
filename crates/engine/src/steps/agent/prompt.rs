//! What an agent is told. Only text from the bot, the manifest and its skills appears outside a block of untrusted
//! data.

use std::collections::{BTreeMap, BTreeSet};

use loopbot_model::expr::{ABOUT_UNTRUSTED_DATA, untrusted};
use loopbot_model::{
    Access, AgentStep, Attempt, Correction, HostName, LoopState, OutputKind, Ran, Reach, Review, Severity, StepResult,
    as_typed, redact, text,
};
use serde_json::{Value, json};

use super::Asked;
use crate::run::machine::RunMachine;

const ROLE: &str = "You are one step of an operations loop that a bot runs. You can look, with the tools that you are \
    given, and you can answer. You have no shell and cannot change a host. Never claim to have done what you have not.";

/// An agent starts its answer with this to say that the task is beyond any agent.
pub(super) const CANNOT: &str = "CANNOT:";

const ABOUT_LIMITS: &str = "If the task needs you to run or change something that your tools cannot, then whatever form \
    your answer should have had, answer with one line: `CANNOT: ` and what you would have needed.";

const ABOUT_PLANS: &str = "Answer with a plan. Someone reads it on a phone, and only then does the bot run its \
    commands, exactly as written, each in a shell of its own on the plan's host, with no terminal and no input. So keep \
    it short and plain. In `why`, give what you saw. `precheck` is a command that passes only while the problem is as \
    you saw it, and `verify` one that passes only once it is fixed. Prefer what can be undone, and give the commands \
    that undo it as `rollback`. List what would be lost for good in `loses`. Rate `risk` honestly. If there is nothing \
    safe to offer, answer {\"no_plan\": \"why\"}.";

const REVIEWER: &str = "You review an answer that someone else gave, in an operations loop that a bot runs. Judge it \
    against each of the rules. You can look, with the tools that you are given. It passes only if it meets them all. \
    Give your reason in a sentence or two, naming any rule that it breaks.";

pub(super) fn verdict_schema() -> Value {
    json!({
        "type": "object", "required": ["pass", "reason"], "additionalProperties": false,
        "properties": {"pass": {"type": "boolean"}, "reason": {"type": "string"}},
    })
}

pub(super) fn for_a_reviewer(agent: &AgentStep) -> String {
    paragraphs([REVIEWER, ABOUT_UNTRUSTED_DATA].map(String::from).into_iter().chain(skills(agent)))
}

fn skills(agent: &AgentStep) -> impl Iterator<Item = String> {
    agent.skills.iter().map(|skill| format!("# Project knowledge: {}\n\n{}", skill.file, skill.text))
}

fn paragraphs(all: impl IntoIterator<Item = String>) -> String {
    all.into_iter().map(|each| each.trim().to_owned()).collect::<Vec<_>>().join("\n\n")
}

fn sent_back(Correction { answer, why }: &Correction) -> String {
    let answer = untrusted(answer);
    let why = untrusted(why);
    format!(
        "# Your last answer was refused\n\nIt was:\n{answer}\n\nThe reason:\n{why}\n\nAnswer again in full, with that put right."
    )
}

impl RunMachine<'_> {
    pub(super) fn instructions(
        &self,
        Asked { task, agent, .. }: Asked<'_>,
        hosts: &BTreeMap<HostName, Reach>,
    ) -> String {
        let worktree = self.manifest.worktree.as_ref().map(|worktree| match agent.access {
            Access::Read => "You may read the loop's repository.".to_owned(),
            Access::Write => format!(
                "You may edit the loop's repository: at most {} in all, {}. People will be shown the diff.",
                text::count(worktree.max_files as usize, "file"),
                match &worktree.paths[..] {
                    [] => "anywhere in it".to_owned(),
                    paths => format!("within {}", paths.join(", ")),
                }
            ),
        });
        let notes = format!(
            "Your answer becomes the loop's notes for its next run: {} lines at most.",
            LoopState::MOST_MEMORY_LINES
        );
        let all = [
            Some(ROLE.to_owned()),
            Some(ABOUT_UNTRUSTED_DATA.to_owned()),
            Some(format!("The loop's objective: {}", self.manifest.objective)),
            (!hosts.is_empty()).then(|| format!("The hosts that you may speak of: {}.", text::list(hosts.keys(), 200))),
            worktree,
            Some(if task.output == Some(OutputKind::Plan) { ABOUT_PLANS } else { ABOUT_LIMITS }.to_owned()),
            task.memory.then_some(notes),
        ];
        paragraphs(all.into_iter().flatten().chain(skills(agent)))
    }

    /// The step's own prompt, filled in.
    pub(super) fn question(&self, Asked { step, agent, .. }: Asked<'_>, attempt: &Attempt) -> Result<String, String> {
        let read = agent.prompt.references();
        let question =
            agent.prompt.render_prompt(&self.scope(&step.id, &read, Some(attempt)), self.trusted_words(step));
        question.map_err(|why| self.explain("prompt", read, why))
    }

    /// Returns the values that need no block of untrusted data. A value that the config or the manifest spells out is
    /// trusted, however it reaches the prompt.
    fn trusted_words(&self, step: &loopbot_model::Step) -> BTreeSet<String> {
        let of_params = self.manifest.params.values().flat_map(|param| param.default.iter().chain(&param.choices));
        let written =
            step.as_task().and_then(|task| task.for_each.as_ref()).map_or(&[][..], |each| each.items.written());
        let run = &self.run;
        let dir = self.context.config.run_dir(self.run.id);
        let of_run =
            [run.trigger.kind().into(), run.id.to_string(), run.loop_name.to_string(), dir.display().to_string()];
        let own = Severity::ALL.iter().map(Severity::to_string).chain(of_run);
        of_params
            .chain(written)
            .map(as_typed)
            .chain(self.run.hosts.iter().map(HostName::to_string))
            .chain(own)
            .collect()
    }

    pub(super) fn prompt(&self, asked: Asked<'_>, attempt: &Attempt) -> Result<String, String> {
        let memory = &self.shared.state.memory;
        let wants_notes =
            self.manifest.keeps_notes() && !memory.is_empty() && !asked.agent.prompt.references().touch("memory");
        let all = [
            Some(format!("# Task\n\n{}", self.question(asked, attempt)?)),
            wants_notes.then(|| format!("# The loop's notes from earlier\n\n{}", untrusted(&redact(memory)))),
            self.pushed_back(asked, attempt),
            attempt.agent_progress.correction.as_ref().map(sent_back),
        ];
        Ok(paragraphs(all.into_iter().flatten()))
    }

    /// Returns every push-back note of this round, because a second push-back does not take back the first.
    fn notes_for(&self, step: &loopbot_model::Step) -> Option<String> {
        let push_backs = self.push_backs_of(self.feedback_for(step)?);
        Some(push_backs.iter().filter_map(|each| each.note.as_deref()).map(untrusted).collect::<Vec<_>>().join("\n"))
    }

    fn pushed_back(&self, Asked { step, .. }: Asked<'_>, attempt: &Attempt) -> Option<String> {
        let notes = self.notes_for(step)?;
        let earlier = self.run.results.get(&step.id).and_then(|result| own_part(result, attempt)?.stdout.as_deref());
        let earlier =
            earlier.map(|answer| format!("The earlier answer was:\n{}\n\n", untrusted(answer))).unwrap_or_default();
        Some(format!(
            "# An approver pushed back\n\n{earlier}Their notes, oldest first:\n{notes}\n\n\
             Give a new answer to the task that meets what they ask for, as far as the task and your limits allow."
        ))
    }

    /// The reviewer gets the task and the answer, and nothing of how the answer came about.
    pub(super) fn review_prompt(
        &self,
        asked: Asked<'_>,
        review: &Review,
        attempt: &Attempt,
        answer: &Ran,
        correction: Option<&Correction>,
    ) -> Result<String, String> {
        let rules: Vec<_> = review.rules.iter().map(|rule| format!("- {}", rule.trim())).collect();
        let all = [
            Some(format!("# Rules\n\n{}", rules.join("\n"))),
            Some(format!("# The task that was set, which is not yours\n\n{}", self.question(asked, attempt)?)),
            self.notes_for(asked.step).map(|notes| format!("# What an approver has asked for since\n\n{notes}")),
            Some(format!("# The answer to judge\n\n{}", untrusted(answer.stdout.as_deref().unwrap_or_default()))),
            answer.diff.as_ref().map(|diff| format!("# Its change to the repository\n\n{}", untrusted(&diff.patch))),
            correction.map(sent_back),
        ];
        Ok(paragraphs(all.into_iter().flatten()))
    }
}

fn own_part<'r>(result: &'r StepResult, attempt: &Attempt) -> Option<&'r StepResult> {
    match (&result.items, &attempt.item, &attempt.host) {
        (Some(items), Some(item), _) => items.get(item.number - 1),
        (_, _, Some(host)) if !result.hosts.is_empty() => result.hosts.get(host),
        _ => Some(result),
    }
}
