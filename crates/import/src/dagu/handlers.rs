//! `handler_on`, and the preconditions of a whole run.

use super::Translator;
use super::chain::{Chain, Ids};
use super::policy::Condition;
use super::scope::Scope;
use super::step::{Action, Step};
use super::value::{Value, all, not, result};
use crate::read::{Field, Unknown};
use crate::shell;
use crate::write::Map;

const EVENTS: [&str; 6] = ["init", "wait", "success", "failure", "abort", "exit"];

#[derive(Default)]
pub struct Handlers<'a>(Vec<(&'static str, Step<'a>)>);

impl<'a> Handlers<'a> {
    pub fn read(field: Field<'a>, ids: &mut Ids) -> Option<Self> {
        let keys = field.keys("`handler_on`", Unknown::Matters)?;
        let handler = |event| {
            let mut step = Step::read(keys.get(event)?, &format!("on_{event}"))?;
            let is_plain = step.first_dependency().is_none() && step.gate.is_none() && step.task.repeat.is_none();
            if !is_plain || !matches!(step.action, Action::Run(_)) {
                let help = "Only a `run` can, with no `depends`, `approval` or `repeat_policy`.";
                step.at.refuse(format!("this cannot be the `{event}` handler"), help);
                return None;
            }
            step.id = ids.fresh(&step.id);
            Some((event, step))
        };
        let handlers = Self(EVENTS.into_iter().filter_map(handler).collect());
        keys.finish();
        Some(handlers)
    }

    pub fn on(&self, event: &str) -> Option<&Step<'a>> {
        self.0.iter().find(|(known, _)| *known == event).map(|(_, step)| step)
    }

    pub fn steps(&self) -> impl Iterator<Item = &Step<'a>> {
        self.0.iter().map(|(_, step)| step)
    }
}

impl<'a> Translator<'a> {
    fn handler(&mut self, step: &'a Step<'a>, status: Value, outer: &mut Scope<'a>, chain: &mut Chain) {
        let mut scope = outer.clone();
        let guards = chain.guards.clone();
        scope.variables.set("DAG_RUN_STATUS", status);
        self.prepare(step, &mut scope, chain);
        self.task(step, [&scope, &scope], None, chain);
        chain.guards = guards;
        if let Some(name) = step.task.output {
            outer.variables.set(name, Value::of(format!("{}.stdout | trim", result(&step.id))));
        }
    }

    /// Adds the run's preconditions and its `init` handler. If there are preconditions, it returns an expression that
    /// is true when they have aborted the run.
    pub fn open(
        &mut self,
        preconditions: &[Condition<'a>],
        scope: &mut Scope<'a>,
        chain: &mut Chain,
    ) -> Option<String> {
        let holds: Vec<_> = preconditions.iter().filter_map(|it| self.test(it, "precondition", scope, chain)).collect();
        let aborted = preconditions.first().zip(all(&holds)).map(|(first, holds)| {
            first.subject.differs(
                "If a precondition of the run is not met, the run fails and is escalated, where Dagu aborts it.",
            );
            let id = self.ids.fresh("precondition_unmet");
            let code = format!("echo {} >&2; exit 1", shell::quote("A precondition is not met, so nothing has run."));
            chain.add_if(&id, Some(not(&holds)), Map::new().with("run", code));
            format!("{0} is defined and not {0}.skipped", result(&id))
        });
        if let Some(init) = self.handlers.on("init") {
            self.handler(init, Value::text("running"), scope, chain);
        }
        aborted
    }

    /// Adds the `wait` handler before the gate of `step`.
    pub fn waiting(&mut self, step: &Step<'a>, scope: &Scope<'a>, chain: &mut Chain) {
        let Some(handler) = self.handlers.on("wait") else { return };
        let mut scope = scope.clone();
        let guards = chain.guards.clone();
        scope.variables.set("DAG_WAITING_STEPS", Value::text(step.name()));
        scope.variables.set("DAG_RUN_STATUS", Value::text("waiting"));
        self.prepare(handler, &mut scope, chain);
        // The handler is copied before each gate, so each copy needs an id of its own.
        let mut alone = Chain::default();
        self.task(handler, [&scope, &scope], None, &mut alone);
        if let Some(link) = alone.links.pop() {
            chain.add(&self.ids.fresh(&format!("{}_{}", handler.id, step.id)), link.keys.with("allow_failure", true));
        }
        chain.guards = guards;
        handler.at.differs("The `wait` handler runs just before each gate opens.");
    }

    /// Builds the steps for the handlers that run when the run ends.
    pub fn close(&mut self, root: &Scope<'a>, aborted: Option<String>) -> Chain {
        let mut root = root.clone();
        // The steps that compute these variables may not have been reached.
        for (name, value) in root.variables.clone().iter().filter(|(_, value)| value.reads("steps")) {
            root.variables.set(name, value.if_its_steps_ran());
        }
        let mut scope = self.scope_after(self.graph.order.iter().copied().collect(), &root, true);
        scope.unsure.clone_from(&scope.visible);
        let aborted =
            ["run.state == 'cancelled'".to_owned()].into_iter().chain(aborted).collect::<Vec<_>>().join(" or ");
        let tolerated_failures =
            self.graph.steps.iter().filter(|it| it.continue_on.tolerates_failure() && !it.continue_on.marks_success);
        let clean: Vec<_> = tolerated_failures.map(|step| format!("{0}.ok or {0}.skipped", result(&step.id))).collect();
        let success = all(&clean)
            .map_or("'succeeded'".into(), |clean| format!("('succeeded' if {clean} else 'partially_succeeded')"));
        let failure = "'rejected' if run.reason == 'rejected' else 'failed'";
        let endings = [
            ("success", Some("run.ok".into()), success.clone()),
            ("failure", Some(format!("not run.ok and {}", not(&aborted))), failure.into()),
            ("abort", Some(aborted.clone()), "'aborted'".into()),
            ("exit", None, format!("{success} if run.ok else 'aborted' if {aborted} else {failure}")),
        ];
        let mut chain = Chain::default();
        for (event, guard, status) in endings {
            let Some(step) = self.handlers.on(event) else { continue };
            chain.guards = guard.into_iter().collect();
            let word =
                status.strip_prefix('\'').and_then(|rest| rest.strip_suffix('\'')).filter(|word| !word.contains(' '));
            self.handler(step, word.map_or_else(|| Value::of(&status), Value::text), &mut scope, &mut chain);
            if step.task.timeout.is_none() {
                step.at.differs("A handler of the run's ending has 5 minutes, unless it is given a `timeout`.");
            }
        }
        chain
    }
}
