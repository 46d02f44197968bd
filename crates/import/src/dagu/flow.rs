//! Puts a step in its place: what it waits for, when it is skipped, and which variables it has.

use std::collections::BTreeSet;

use super::Translator;
use super::chain::{Chain, Link};
use super::command::is_self_contained;
use super::gate::{kept_stdout, set_push_back};
use super::run::code_of;
use super::scope::{Scope, stream_file};
use super::step::{Action, Sink, Step};
use super::value::{Value, result};
use crate::template::member;

/// What later steps need to know about a step that has been translated.
#[derive(Default, Clone)]
pub struct Placed {
    pub first: Option<String>,
    end: Vec<String>,
    gate: Option<String>,
    may_be_skipped: bool,
}

impl<'a> Translator<'a> {
    /// Translates the step at `at`. It waits for `start` if it depends on no other step.
    pub fn place(&mut self, at: usize, root: &Scope<'a>, start: &[String]) -> Vec<Link> {
        let graph = self.graph;
        let mut chain = Chain::default();
        let step = &graph.steps[at];
        chain.needs = graph.needs[at].iter().flat_map(|need| self.placed[*need].end.clone()).collect();
        if graph.needs[at].is_empty() {
            chain.needs = start.to_vec();
        }
        for need in &graph.needs[at] {
            chain.guards.extend(self.guards(at, *need));
        }
        let mut scope = self.scope_after(graph.ancestors[at].clone(), root, false);
        // A step can find an earlier result missing only if a step in between has a `continue_on` that lets the run go
        // on.
        let goes_on =
            |each: &usize| graph.steps[*each].continue_on.skipped || graph.steps[*each].continue_on.tolerates_failure();
        let is_unsure = |each: &usize| scope.visible.iter().any(|other| goes_on(other) && graph.follows(*other, *each));
        scope.unsure = scope.visible.iter().copied().filter(is_unsure).collect();

        let artifact = self.artifact_of(at);
        if !self.shares_push_back {
            for gate in graph.redone_by(at).filter_map(|gate| graph.steps[gate].gate.as_ref()) {
                set_push_back(&gate.feedback, &mut scope.variables);
            }
        }
        if let Some(file) = artifact.as_ref().filter(|_| self.is_reviewed(at)) {
            let path = format!("run.dir ~ {} if feedback.count else ''", crate::template::string(&format!("/{file}")));
            scope.variables.set("DAG_PUSHBACK_PREVIOUS_STDOUT_FILE", Value::of(path));
        }
        self.prepare(step, &mut scope, &mut chain);
        let may_be_skipped = !chain.guards.is_empty();
        self.placed[at] = Placed { may_be_skipped, ..Placed::default() };
        self.act(at, &scope, artifact.as_deref(), &mut chain);
        (self.placed[at].first, self.placed[at].end) = (chain.links.first().map(|link| link.id.clone()), chain.end());
        chain.links
    }

    /// Returns the conditions that the step `need` must meet for the step `at`, which waits for it, to run.
    fn guards(&self, at: usize, need: usize) -> Vec<String> {
        let graph = self.graph;
        let mut guards = Vec::new();
        let needed = &graph.steps[need];
        let placed = &self.placed[need];
        if placed.may_be_skipped && !needed.continue_on.skipped {
            guards.push(format!("not {}.skipped", result(&needed.id)));
        }
        let is_held = |each: usize| {
            self.placed[each].may_be_skipped
                && self.placed[each].gate.is_some()
                && !graph.steps[each].continue_on.skipped
        };
        if needed.continue_on.skipped && graph.ancestors[need].iter().copied().chain([need]).any(is_held) {
            needed.at.differs(format!(
                "`{}` does not run when the gate before it is skipped: `continue_on: skipped` must be on that gate's own step.",
                graph.steps[at].name()
            ));
        }
        if let Action::Router { routes, .. } = &needed.action {
            let leads_here = |to: &[crate::read::Field]| {
                to.iter().any(|name| name.spelled().and_then(|it| graph.named(it)) == Some(at))
            };
            let value = format!("{}.stdout", result(&needed.id));
            let tests: Vec<_> =
                routes.iter().filter(|(_, to)| leads_here(to)).map(|(wanted, _)| wanted.as_all_of(&value)).collect();
            guards.extend((!tests.is_empty()).then(|| tests.join(" or ")));
        }
        guards
    }

    /// Returns the root's scope, plus the variables that the `visible` steps export.
    pub fn scope_after(&self, visible: BTreeSet<usize>, root: &Scope<'a>, is_final: bool) -> Scope<'a> {
        let mut scope = Scope { visible, is_final, ..root.clone() };
        for at in self.graph.order.iter().copied().filter(|at| scope.visible.contains(at)).collect::<Vec<_>>() {
            self.export(at, &mut scope);
        }
        scope
    }

    fn export(&self, at: usize, scope: &mut Scope<'a>) {
        let step = &self.graph.steps[at];
        if let Some(name) = step.task.output {
            let mut value = scope.reading(Value::of(format!("{}.stdout | trim", result(&step.id))));
            // If two branches set the same variable, the value comes from the branch that ran.
            let before = scope.variables.get(name).and_then(Value::expression);
            if let Some(before) = before.filter(|before| self.placed[at].may_be_skipped && before.len() < 2000) {
                let mine = result(&step.id);
                value = Value::of(format!(
                    "{mine}.stdout | trim if {mine} is defined and not {mine}.skipped else {before}"
                ));
            }
            scope.variables.set(name, value);
        }
        let Some((id, gate)) = self.placed[at].gate.as_ref().zip(step.gate.as_ref()) else { return };
        for field in gate.form.iter().filter(|_| !matches!(step.action, Action::Human)) {
            let answer = member(&format!("{}.output", result(id)), &field.name);
            let before = scope
                .variables
                .get(&field.name)
                .and_then(Value::expression)
                .filter(|it| !it.contains("feedback") && it.len() < 2000);
            let answer = match scope.is_final {
                true => format!("{answer} | default('') if {} is defined else ''", result(id)),
                false => before.map_or(answer.clone(), |before| format!("{answer} or {before}")),
            };
            scope.variables.set(&field.name, Value::of(answer));
        }
    }

    /// Sets the step's own variables, and checks its preconditions.
    pub fn prepare(&mut self, step: &'a Step<'a>, scope: &mut Scope<'a>, chain: &mut Chain) {
        scope.step = Some(step);
        scope.variables.set("DAG_RUN_STEP_NAME", Value::text(step.name()));
        for stream in ["stdout", "stderr"] {
            let name = format!("DAG_RUN_STEP_{}_FILE", stream.to_uppercase());
            if self.text.contains(&name) && matches!(step.action, Action::Run(_)) {
                scope.variables.set(&name, stream_file(step, stream));
            }
        }
        if let Some(folder) = step.task.working_dir.filter(|it| it.spelled().is_some_and(|it| !it.contains('$'))) {
            folder
                .spelled()
                .filter(|path| path.starts_with('/'))
                .inspect(|path| folder.notes.needs_folder(folder.span(), path));
        }
        self.set_env(step.env, scope, chain);
        for condition in &step.preconditions {
            let holds = self.test(condition, &format!("{}_if", step.id), scope, chain);
            chain.guards.extend(holds);
        }
    }

    fn act(&mut self, at: usize, scope: &Scope<'a>, artifact: Option<&str>, chain: &mut Chain) -> Option<()> {
        let step = &self.graph.steps[at];
        let mut own = scope.clone();
        own.visible.insert(at);
        own.unsure.insert(at);
        self.export(at, &mut own);
        match &step.action {
            Action::Human => {
                self.placed[at].gate = Some(step.id.clone());
                return self.gate(at, &step.id, scope, None, chain);
            }
            Action::Router { value, .. } => {
                let keys = match self.printer(*value, scope)? {
                    Some(keys) => keys,
                    None => self.echo(self.fill(*value, scope)?, scope),
                };
                chain.add(
                    &step.id,
                    keys.comment(step.description.unwrap_or("Prints the value that chooses among the routes.")),
                );
            }
            Action::Run(_) | Action::Harness(_) => self.task(step, [scope, &own], artifact, chain)?,
        }
        step.gate.as_ref()?;
        let id = self.ids.fresh(&format!("approve_{}", step.id));
        self.placed[at].gate = Some(id.clone());
        chain.guards =
            (!chain.guards.is_empty()).then(|| format!("not {}.skipped", result(&step.id))).into_iter().collect();
        // Only an agent's answer is attached. A card's size is limited, and a command may print any amount.
        let shown = artifact.filter(|_| matches!(step.action, Action::Harness(_)));
        self.gate(at, &id, &own, shown, chain)
    }

    /// Whether a push-back reruns this step before the gate asks again, and the step might read what it printed the
    /// last time.
    fn is_reviewed(&self, at: usize) -> bool {
        let could_ask = match self.graph.steps[at].action {
            Action::Run(code) => {
                code_of(code, false).is_some_and(|code| !is_self_contained(&code) || code.contains("PREVIOUS_STDOUT"))
            }
            Action::Harness(_) => self.text.contains("PREVIOUS_STDOUT"),
            _ => false,
        };
        could_ask && self.graph.redone_by(at).any(|gate| self.graph.follows(gate, at))
    }

    /// Returns the file in which the engine keeps the step's stdout, if any. The engine keeps it only if the step
    /// passes, and no two steps can use the same name.
    fn artifact_of(&mut self, at: usize) -> Option<String> {
        let step = &self.graph.steps[at];
        let is_agent = matches!(step.action, Action::Harness(_));
        let may_fail = !is_agent && (step.continue_on.tolerates_failure() || step.task.repeat.is_some());
        match step.task.stdout {
            Some(Sink::Artifact(_, path)) if !may_fail && !path.contains('$') && self.artifacts.insert(path) => {
                Some(path.into())
            }
            _ => (self.is_reviewed(at) || (is_agent && step.gate.is_some())).then(|| kept_stdout(step)),
        }
    }
}
