//! The order of one list of steps. They run one by one, except that those with the same dependencies run together.

use std::collections::BTreeSet;

use loopbot_model::text;

use super::book::Step;
use crate::notes::Notes;

/// Returns each step's stage. `outer` names the steps of other lists that have started before this list does.
pub(super) fn stages(steps: &[Step], outer: &[&str], notes: &Notes) -> Option<Vec<usize>> {
    let needs = needs(steps, outer, notes)?;
    let mut stages = vec![None; steps.len()];
    for stage in 0..steps.len() {
        let is_ready = |at: &usize| stages[*at].is_none() && needs[*at].iter().all(|need| stages[*need].is_some());
        let Some(next) = (0..steps.len()).find(is_ready) else { break };
        for at in (0..steps.len()).filter(|at| *at == next || (!needs[next].is_empty() && needs[*at] == needs[next])) {
            stages[at] = Some(stage);
        }
    }
    if let Some(stuck) = stages.iter().position(Option::is_none) {
        let waits_for = |at: &usize| needs[*at].iter().copied().find(|need| stages[*need].is_none());
        // After following as many dependencies as there are steps, the walk must be inside the cycle.
        let way: Vec<_> = std::iter::successors(Some(stuck), waits_for).skip(steps.len()).take(steps.len()).collect();
        let cycle = BTreeSet::from_iter(way);
        let names = text::list(cycle.iter().map(|at| format!("`{}`", steps[*at].name)), 8);
        let first = &steps[*cycle.first()?];
        let span = first.depends_on.first().map_or(first.span, |need| need.span());
        notes.refuse(span, format!("`depends_on` has a cycle: {names}"), "Remove one of their dependencies.");
    }
    stages.into_iter().collect()
}

fn needs(steps: &[Step], outer: &[&str], notes: &Notes) -> Option<Vec<BTreeSet<usize>>> {
    let find = |name: &str| steps.iter().position(|step| step.name == name);
    let mut all = Vec::new();
    let mut is_sound = true;
    for (at, step) in steps.iter().enumerate() {
        if let Some(first) = find(step.name).filter(|first| *first != at) {
            let help = format!("The first is on line {}. Give each its own.", notes.line_of(steps[first].span));
            notes.refuse(step.span, format!("there is a step with the id `{}` already", step.name), help);
            is_sound = false;
        }
        let names: Vec<_> = step.depends_on.iter().filter_map(|need| Some((need, need.words()?))).collect();
        for (need, name) in names.iter().filter(|(_, name)| find(name).is_none() && !outer.contains(name)) {
            let help = text::suggest(name, steps.iter().map(|other| other.name));
            need.refuse(format!("there is no step `{name}` here to depend on"), help);
        }
        for from in step.inputs.iter().filter_map(|input| input.from_step) {
            let is_known = |name: &&str| outer.contains(name) || names.iter().any(|(_, need)| need == name);
            if let Some(name) = from.words().filter(|name| !is_known(name)) {
                let help = find(name).map_or("Name a step that it depends on.", |_| "Add it there.");
                from.refuse(format!("`from_step` is `{name}`, which is not in this step's `depends_on`"), help);
            }
        }
        all.push(names.iter().filter_map(|(_, name)| find(name)).collect());
    }
    is_sound.then_some(all)
}
