//! Whether steps run in the order of the file. That is the workflow's `type`, whose default has changed: it was `chain`
//! from Dagu 1.17 to 2.6, and is `graph` before and after.

use super::graph::Graph;
use super::step::{Action, Step};
use super::version::Version;

const KEPT: &str = "The workflow has no `type`, so its steps run one after another, as a `chain` did by default from \
    Dagu 1.17 to 2.6.";
const OR_ELSE: &str = "Since 2.7, Dagu runs steps at the same time unless they have `depends`. For that, add \
    `type: graph` and import it again.";

impl Graph<'_> {
    /// Makes each step wait for the one before it, if the workflow is a chain or may be one. The other dependencies
    /// must be linked already. `kind` is the workflow's `type`.
    pub(super) fn keep_order(&mut self, kind: Option<&str>, version: Version) {
        match kind {
            None => self.keep_order_if_it_may_be_meant(version),
            Some("chain") => {
                // Only Dagu 1 lets a chain have `depends` as well.
                for first in self.steps.iter().filter(|_| version != Version::One).filter_map(Step::first_dependency) {
                    first.refuse("a `chain` takes no `depends`", "Remove it, or write `type: graph`.");
                }
                self.chain();
            }
            Some(_) => {}
        }
    }

    /// Of the two defaults, the chain is the safe one: it never starts a step before one that was meant to precede it.
    fn keep_order_if_it_may_be_meant(&mut self, version: Version) {
        let Some(notes) = self.steps.first().map(|step| step.at.notes) else { return };
        let has_depends = |step: &Step| step.depends.is_some() || matches!(step.action, Action::Router { .. });
        let waits_for_a_later_step = self.needs.iter().enumerate().any(|(at, needs)| needs.iter().any(|it| *it > at));
        if waits_for_a_later_step || (version == Version::Recent && self.steps.iter().any(has_depends)) {
            if self.needs.iter().filter(|needs| needs.is_empty()).count() > 1 {
                let words = "The workflow has no `type`, and its dependencies show that it is a `graph`. So the steps \
                             that depend on no other start at the same time.";
                notes.differs(None, words);
            }
            return;
        }
        if !self.chain() {
            return;
        }
        if self.steps.iter().all(|step| step.preconditions.is_empty()) {
            notes.differs(None, format!("{KEPT} {OR_ELSE}"));
        } else if version == Version::Recent {
            // This file cannot have run as a chain, so a step's preconditions were never meant for the steps after it.
            self.steps.iter_mut().for_each(|step| step.continue_on.skipped = true);
            notes.differs(None, format!("{KEPT} A step that is skipped does not hold back the next. {OR_ELSE}"));
        } else {
            notes.differs(None, format!("{KEPT} If a step is skipped, so are those after it. {OR_ELSE}"));
        }
    }

    /// Makes each step wait for the one before it, unless it has `depends: []`. Returns whether that changed anything.
    fn chain(&mut self) -> bool {
        let mut has_changed = false;
        for (at, (step, needs)) in self.steps.iter().zip(&mut self.needs).enumerate().skip(1) {
            if !step.depends.as_ref().is_some_and(Vec::is_empty) && !needs.contains(&(at - 1)) {
                needs.push(at - 1);
                has_changed = true;
            }
        }
        has_changed
    }
}
