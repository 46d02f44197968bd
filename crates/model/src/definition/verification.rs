//! How strong the check is that a loop's goal rests on. It is derived from the manifest, and never declared.

use std::fmt;

use crate::expr::References;
use crate::{Loop, On, RepeatStep, Step, StepKind};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Level {
    Assertion = 1,
    Rule,
    Probe,
    Judgement,
    Person,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Verification {
    pub level: Level,
    /// What does the checking.
    pub by: String,
}

impl Loop {
    pub fn verification(&self) -> Verification {
        let goals = self.steps.iter().filter_map(|step| match &step.action {
            StepKind::Repeat(repeat) => Some(self.of_goal(repeat)),
            _ => None,
        });
        // The last goal sets the level, unless a model judges any goal: a later goal cannot vouch for that judgement.
        goals.max_by_key(|goal| goal.level == Level::Judgement).unwrap_or_else(|| self.without_a_goal())
    }

    fn of_goal(&self, repeat: &RepeatStep) -> Verification {
        let read = repeat.until.references();
        let is_read = |step: &&Step| {
            read.touch(&format!("steps.{}", step.id))
                || (step.inspects() && read.touch("findings"))
                || (step.as_task().is_some_and(|task| task.memory) && read.touch("memory"))
        };
        let steps = self.all_steps().into_iter().filter(is_read).map(|step| self.level_of(step, &read));
        let alerts = (self.takes_alerts() && read.touch("findings")).then_some(Level::Probe);
        let (judged, checked): (Vec<_>, Vec<_>) = steps.chain(alerts).partition(|level| *level == Level::Judgement);
        // With an `or` or an `if`, the model's word may be enough.
        let words = || repeat.until.source().split(|c: char| !c.is_alphanumeric() && c != '_');
        let may_suffice = checked.is_empty() || words().any(|word| matches!(word, "or" | "if"));
        let level = match judged.first() {
            Some(level) if may_suffice => *level,
            _ => checked.into_iter().max().unwrap_or(Level::Assertion),
        };
        Verification { level, by: format!("until {}", repeat.until.source()) }
    }

    fn without_a_goal(&self) -> Verification {
        let last = |chosen: fn(&Step) -> bool| self.steps.iter().rfind(|step| chosen(step));
        let applies = last(|step| matches!(step.action, StepKind::Apply(_)));
        let Some(step) =
            applies.or(last(|step| step.as_gate().is_some())).or(last(Step::inspects)).or(self.main_steps().last())
        else {
            return Verification { level: Level::Probe, by: "the alerts' sender".into() };
        };
        let level = self.level_of(step, &References::default());
        let by = match (&step.action, level) {
            (StepKind::Apply(_), Level::Person) => format!("whoever approves what step {} delivers", step.id),
            (StepKind::Apply(_), _) => "each plan's own verify".to_owned(),
            _ => format!("step {}", step.id),
        };
        Verification { level, by }
    }

    /// Returns how strong a check this step is. `read` holds the names that the goal reads.
    fn level_of(&self, step: &Step, read: &References) -> Level {
        let task = match &step.action {
            StepKind::Task(task) => task,
            StepKind::Gate(_) => return Level::Person,
            StepKind::Apply(apply) => {
                let delivers = self.step(&apply.gate).and_then(Step::as_gate).is_some_and(|gate| gate.shows_diff);
                return if delivers { Level::Person } else { Level::Probe };
            }
            // A repeat's `until` may name the repeat itself, so it is not followed here.
            StepKind::Repeat(repeat)
                if crate::all_steps(&repeat.steps).iter().any(|inner| inner.as_agent().is_some()) =>
            {
                return Level::Judgement;
            }
            StepKind::Repeat(_) => return Level::Assertion,
        };
        // A schema says only that an answer is well formed, and not that it is true.
        let reads_its_words =
            ["output", "stdout", "items", "hosts"].iter().any(|part| read.touch(&format!("steps.{}.{part}", step.id)))
                || (task.memory && read.touch("memory"));
        match task.agent() {
            Some(agent) if agent.check.is_some() && !reads_its_words && !step.inspects() => Level::Assertion,
            Some(_) => Level::Judgement,
            None if step.inspects() || task.on != On::Bot => Level::Probe,
            None if task.output.is_some() => Level::Rule,
            None => Level::Assertion,
        }
    }
}

/// Formats as "level 3, a field probe".
impl fmt::Display for Level {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let words = match self {
            Self::Assertion => "an assertion",
            Self::Rule => "a schema or rule",
            Self::Probe => "a field probe",
            Self::Judgement => "a model's judgement",
            Self::Person => "a person",
        };
        write!(f, "level {}, {words}", *self as u8)
    }
}
