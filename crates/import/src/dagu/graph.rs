//! Which step waits for which.

use std::collections::BTreeSet;

use loopbot_model::text;

use super::step::{Action, Step};
use super::version::Version;
use crate::read::Field;

const MOST_STEPS: usize = 500;

/// A workflow's steps and their dependencies. A step is identified by its position in the file.
#[derive(Default)]
pub struct Graph<'a> {
    pub steps: Vec<Step<'a>>,
    /// Each step comes after all that it waits for.
    pub order: Vec<usize>,
    pub needs: Vec<Vec<usize>>,
    pub ancestors: Vec<BTreeSet<usize>>,
    /// For each step with a gate, where a push-back starts again.
    pub rewinds: Vec<Option<usize>>,
}

impl<'a> Graph<'a> {
    /// Reads the workflow's `steps`. `kind` is its `type`.
    pub fn read(field: Field<'a>, kind: Option<&str>, version: Version) -> Option<Self> {
        let items = field.list()?;
        if !(1..=MOST_STEPS).contains(&items.len()) {
            field.refuse(format!("a loop has 1 to {MOST_STEPS} steps, not {}", items.len()), "Add some, or split it.");
            return None;
        }
        let read = items.into_iter().enumerate().map(|(at, item)| Step::read(item, &format!("step_{}", at + 1)));
        let steps: Vec<_> = read.collect::<Vec<_>>().into_iter().collect::<Option<_>>()?;
        let count = steps.len();
        let mut graph = Self {
            steps,
            order: Vec::new(),
            needs: vec![Vec::new(); count],
            ancestors: vec![BTreeSet::new(); count],
            rewinds: vec![None; count],
        };
        graph.link();
        graph.keep_order(kind, version);
        graph.sort()?;
        graph.rewinds = (0..count).map(|at| graph.rewind_of(at)).collect();
        Some(graph)
    }

    pub fn named(&self, name: &str) -> Option<usize> {
        self.steps.iter().position(|step| step.names.contains(&name))
    }

    fn find(&self, field: Field) -> Option<usize> {
        let name = field.words()?;
        let found = self.named(name);
        if found.is_none() {
            let names = self.steps.iter().flat_map(|step| &step.names);
            field.refuse(format!("there is no step `{name}`"), text::suggest(name, names));
        }
        found
    }

    fn link(&mut self) {
        let mut edges = Vec::new();
        for (at, step) in self.steps.iter().enumerate() {
            if let Some(name) = step.names.iter().find(|name| self.named(name) != Some(at)) {
                step.at.refuse(format!("two steps are called `{name}`"), "Rename one.");
            }
            edges.extend(step.depends.iter().flatten().filter_map(|name| Some((at, self.find(*name)?))));
            if let Action::Router { routes, .. } = &step.action {
                edges.extend(routes.iter().flat_map(|(_, to)| to).filter_map(|name| Some((self.find(*name)?, at))));
            }
        }
        for (step, need) in edges {
            if !self.needs[step].contains(&need) {
                self.needs[step].push(need);
            }
        }
    }

    fn sort(&mut self) -> Option<()> {
        let (mut left, mut is_placed): (Vec<_>, _) = ((0..self.steps.len()).collect(), vec![false; self.steps.len()]);
        while let Some(ready) = left.iter().position(|at| self.needs[*at].iter().all(|need| is_placed[*need])) {
            let at = left.remove(ready);
            let above = self.needs[at].iter().flat_map(|need| self.ancestors[*need].iter().chain([need]));
            self.ancestors[at] = above.copied().collect();
            self.order.push(at);
            is_placed[at] = true;
        }
        let Some(first) = left.first() else { return Some(()) };
        let names = text::list(left.iter().map(|at| self.steps[*at].name()), 8);
        self.steps[*first]
            .at
            .refuse(format!("a cycle keeps these from starting: {names}"), "Remove one of its `depends`.");
        None
    }

    fn rewind_of(&self, at: usize) -> Option<usize> {
        let step = &self.steps[at];
        let is_approval = !matches!(step.action, Action::Human);
        let Some(named) = step.gate.as_ref()?.rewind_to else { return is_approval.then_some(at) };
        let target = self.find(named)?;
        if self.ancestors[at].contains(&target) || (is_approval && target == at) {
            return Some(target);
        }
        let message =
            format!("`{}` does not wait for `{}`, so it cannot rewind to it", step.name(), self.steps[target].name());
        named.refuse(message, "Name a step that leads to this one.");
        None
    }

    /// Whether `step` is `from`, or waits for it.
    pub fn follows(&self, step: usize, from: usize) -> bool {
        step == from || self.ancestors[step].contains(&from)
    }

    /// Returns the steps whose push-back reruns this step.
    pub fn redone_by(&self, step: usize) -> impl Iterator<Item = usize> {
        (0..self.steps.len()).filter(move |gate| self.rewinds[*gate].is_some_and(|target| self.follows(step, target)))
    }

    /// Whether two steps can run side by side.
    pub fn has_branches(&self) -> bool {
        self.order.windows(2).any(|pair| !self.follows(pair[1], pair[0]))
    }
}
