//! What a `run` and a `harness.run` share: outputs, retries, failures and rounds.

use super::Translator;
use super::chain::{self, Chain};
use super::command::Command;
use super::policy::{Pause, Repeat, YEAR, exits_with};
use super::scope::Scope;
use super::step::{Action, Sink, Step};
use super::value::{Value, duration, not, result};
use crate::read::Field;
use crate::write::{Map, Yaml};

impl<'a> Translator<'a> {
    /// Adds the step's work. `own` is `scope` with the step's own result in it.
    pub fn task(
        &mut self,
        step: &'a Step<'a>,
        [scope, own]: [&Scope<'a>; 2],
        artifact: Option<&str>,
        chain: &mut Chain,
    ) -> Option<()> {
        let task = &step.task;
        let keys = match step.action {
            Action::Run(code) => self.run(step, code, scope, artifact)?,
            Action::Harness(with) => self.agent(step, with, scope)?,
            Action::Human | Action::Router { .. } => return None,
        };
        self.tell_of_exit_codes(step);
        let mut retry = task.retry.as_ref().map(|retry| retry.write());
        if matches!(step.action, Action::Harness(_)) {
            retry = retry.map(|retry| retry.without("exit_codes"));
        }
        let keys = keys
            .and(self.outputs(step)?)
            .maybe("artifact", artifact)
            .maybe("timeout", task.timeout.map(duration))
            .maybe("retry", retry)
            .comment(step.description.unwrap_or_default());
        match &task.repeat {
            Some(repeat) => self.repeat(step, repeat, keys, [scope, own], artifact, chain),
            None => self.work(step, keys, Vec::new(), scope, artifact, chain),
        }
    }

    /// Adds the step that does the work. `tolerated` holds the conditions under which a repeat goes on after a failure.
    fn work(
        &mut self,
        step: &Step<'a>,
        keys: Map,
        mut tolerated: Vec<String>,
        scope: &Scope<'a>,
        artifact: Option<&str>,
        chain: &mut Chain,
    ) -> Option<()> {
        tolerated.extend(step.continue_on.conditions(&result(&step.id)));
        let allowed = match tolerated.iter().any(|when| when == "true") {
            true => Some(Yaml::from(true)),
            false => (!tolerated.is_empty()).then(|| tolerated.join(" or ").into()),
        };
        chain.add(&step.id, keys.maybe("allow_failure", allowed));
        // An agent has no shell to write a file with.
        let sink = step.task.stdout.filter(|sink| !matches!(sink, Sink::Artifact(_, path) if Some(*path) == artifact));
        if let Some(sink) = sink.filter(|_| matches!(step.action, Action::Harness(_))) {
            let mut command = Command::new(scope);
            command.enter_folder(self)?;
            let answer = command.variable("answer", Value::of(format!("{}.stdout", result(&step.id))), "");
            let code = format!("printf '%s\\n' \"${answer}\" | {}", self.tee(sink, &mut command)?);
            let keys = command.finish(self, &code);
            chain.add(&self.ids.fresh(&format!("save_{}", step.id)), keys);
        }
        Some(())
    }

    fn outputs(&self, step: &Step<'a>) -> Option<Map> {
        let keys = Map::new().unless_empty("outputs", step.task.outputs.clone());
        let Some(schema) = step.task.schema else {
            if self.prints_json(step) {
                step.at.differs("A field of this step's stdout is read, so the step fails if that is not JSON.");
            }
            return Some(keys.maybe("output", self.prints_json(step).then_some("json")));
        };
        if !step.task.outputs.is_empty() {
            schema.refuse("a step cannot have both `outputs` and `output_schema`", "Put the outputs in its JSON.");
        }
        let Yaml::Map(written) = Yaml::of(schema.node)? else { return schema.must_be("a JSON Schema") };
        if let Err(why) = jsonschema::validator_for(&schema.json()?) {
            schema.refuse(format!("`output_schema` is not a valid JSON Schema: {why}"), "Correct it.");
        }
        Some(keys.with("schema", Map::new().with("type", "object").and(written)))
    }

    fn tell_of_exit_codes(&self, step: &Step<'a>) {
        let retried = step.task.retry.as_ref().map_or(&[][..], |retry| &retry.exit_codes);
        let repeated = step.task.repeat.as_ref().map_or(&[][..], |repeat| &repeat.exit_codes);
        let deciding = [&step.continue_on.exit_codes, repeated].concat();
        if matches!(step.action, Action::Harness(_)) && !deciding.is_empty() {
            step.at.refuse("an agent has no `exit_code` to continue or repeat on", "Use `failure`, or a `condition`.");
        } else if matches!(step.action, Action::Harness(_)) && !retried.is_empty() {
            step.at.differs("An agent has no exit code, so any failure is tried again.");
        } else if step.task.timeout.is_some() && (retried.contains(&124) || deciding.contains(&124)) {
            step.at.differs("A step that times out has no exit code, so 124 does not match it.");
        }
    }

    fn repeat(
        &mut self,
        step: &Step<'a>,
        repeat: &Repeat<'a>,
        keys: Map,
        [scope, own]: [&Scope<'a>; 2],
        artifact: Option<&str>,
        chain: &mut Chain,
    ) -> Option<()> {
        let mine = result(&step.id);
        let mut body = Chain::default();
        if repeat.pause.seconds > 0 {
            body.add_if(&self.ids.fresh(&format!("{}_pause", step.id)), Some("round > 1".into()), pause(&repeat.pause));
        }
        let is_agent = matches!(step.action, Action::Harness(_));
        let test = exits_with(&mine, &repeat.exit_codes).unwrap_or_else(|| format!("{mine}.ok"));
        let again = if repeat.is_until { not(&test) } else { test.clone() };
        let tolerated = match (&repeat.condition, &repeat.exit_codes[..]) {
            (Some(_), _) if is_agent => None,
            (Some(_), _) => Some("true".into()),
            (None, []) => repeat.is_until.then(|| "true".into()),
            (None, _) => Some(again),
        };
        self.work(step, keys, tolerated.into_iter().collect(), scope, artifact, &mut body)?;
        let test = match &repeat.condition {
            Some(condition) => self.test(condition, &format!("{}_check", step.id), own, &mut body)?,
            None => test,
        };
        let mut until = if repeat.is_until { test } else { not(&test) };
        // A goal that names no step of the round would be checked before the first.
        if !body.links.iter().any(|link| until.contains(&format!("{}.", result(&link.id)))) {
            until = format!("{mine} is defined and ({until})");
        }
        let keys = Map::new()
            .with("until", until)
            .with("max_rounds", repeat.rounds())
            .with("steps", chain::write(body.links, false));
        chain.add(&self.ids.fresh(&format!("{}_loop", step.id)), Map::new().with("repeat", keys));

        if repeat.condition.is_some() && !is_agent && !step.continue_on.failure {
            let pass_conditions =
                [vec![format!("{mine}.ok")], step.continue_on.conditions(&mine)].concat().join(" or ");
            let keys = Map::new().with("run", format!("echo 'The last round of {} failed.' >&2; exit 1", step.id));
            chain.add_if(&self.ids.fresh(&format!("{}_failed", step.id)), Some(not(&pass_conditions)), keys);
        }
        tell_of_rounds(repeat.at, repeat.limit, is_agent && repeat.condition.is_some() && !step.continue_on.failure);
        Some(())
    }
}

fn tell_of_rounds(at: Field, limit: Option<u64>, stops_at_a_failure: bool) {
    let limit = limit
        .map_or(format!("{} rounds, as there is no `limit`,", Repeat::MOST_ROUNDS), |_| "the repeat's `limit`".into());
    at.differs(format!(
        "Reaching {limit} ends the run as `budget-exhausted`, not as a success, and later steps do not run."
    ));
    if stops_at_a_failure {
        at.differs("An agent that gives no usable answer fails the run, rather than only its round.");
    }
}

fn pause(Pause { seconds, backoff, longest }: &Pause) -> Map {
    let Some(factor) = backoff else { return Map::new().with("run", format!("sleep {seconds}")) };
    let wait = format!("[{seconds} * {factor:?} ** (round - 2), {}] | min | round | int", longest.unwrap_or(YEAR));
    Map::new().with("run", "sleep \"$PAUSE\"").with("env", Map::short().with("PAUSE", Value::of(wait).template()))
}
