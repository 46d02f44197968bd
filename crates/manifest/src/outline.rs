//! A manifest's steps as a graph: what each is, what holds it, and what it waits for.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use loopbot_model::{Access, OutputKind, text};

use crate::keys::{Gate, Manifest, Step};
use crate::problem::{Problems, Span};
use crate::read::{At, Field};
use crate::values::List;

const MOST_STEPS: usize = 500;

/// A step's place in `Outline::steps`.
pub(crate) type Index = usize;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    Task,
    Gate,
    Apply,
    Repeat,
}

/// The keys that say what a step is.
pub(crate) const KINDS: [(&str, Kind); 8] = [
    ("run", Kind::Task),
    ("script", Kind::Task),
    ("builtin", Kind::Task),
    ("agent", Kind::Task),
    ("plan", Kind::Task),
    ("gate", Kind::Gate),
    ("apply", Kind::Apply),
    ("repeat", Kind::Repeat),
];

pub(crate) struct Placed<'a> {
    pub index: Index,
    pub keys: &'a Step,
    /// This is empty if the step has no id.
    pub id: &'a str,
    pub span: Span,
    /// This is `None` if the step's keys name no kind, or two different kinds.
    pub kind: Option<Kind>,
    /// The repeat that holds this step.
    pub parent: Option<Index>,
    pub needs: Vec<Index>,
    /// This is false if a mistake in the step's `needs` may have left the list incomplete.
    sure: bool,
}

pub(crate) struct Outline<'a> {
    /// Each step, followed by whatever is inside it.
    pub steps: Vec<Placed<'a>>,
    /// Whether every step's id could be read. If not, an id that seems unknown may belong to an unreadable step.
    whole: bool,
}

impl<'a> Outline<'a> {
    /// Reports what is wrong with the graph itself: `needs` that name no sibling, and cycles.
    pub fn new(manifest: &'a Manifest, problems: &mut Problems) -> Option<Self> {
        let mut outline = Self { steps: Vec::new(), whole: true };
        outline.place(&manifest.steps, None);
        if let Some(extra) = outline.steps.get(MOST_STEPS) {
            problems.error(extra.span, format!("the loop has more than {MOST_STEPS} steps"), "Split it into several.");
            return None;
        }
        for index in 0..outline.steps.len() {
            outline.link(index, problems);
        }
        outline.report_cycles(problems);
        Some(outline)
    }

    fn place(&mut self, list: &'a Field<List<Step>>, parent: Option<Index>) {
        // A loop that only takes alerts has no steps at all.
        self.whole &= list.value().is_some_and(|list| list.whole) || (parent.is_none() && list.is_absent());
        let mut before = None;
        for step in list.value().into_iter().flat_map(|list| &list.items) {
            let index = self.steps.len();
            self.whole &= !step.id.is_broken() && !step.repeat.is_broken();
            let needs = match before.replace(index) {
                _ if step.finally.value() == Some(&true) => self.children(parent).map(|other| other.index).collect(),
                before => before.filter(|_| step.needs.is_absent()).into_iter().collect(),
            };
            self.steps.push(Placed {
                index,
                keys: step,
                id: step.id.value().map_or("", String::as_str),
                span: step.id.get().map_or(step.span, |id| id.span),
                kind: kind_of(step),
                parent,
                needs,
                sure: step.needs.is_absent() || step.needs.value().is_some_and(|needs| needs.0.whole),
            });
            if let Some(repeat) = step.repeat.value() {
                self.place(&repeat.steps, Some(index));
            }
        }
    }

    fn link(&mut self, index: Index, problems: &mut Problems) {
        let Placed { keys, parent, .. } = self.steps[index];
        for name in keys.needs.value().into_iter().flat_map(|needs| &needs.0.items) {
            let others = self.children(parent).filter(|other| other.index != index);
            let need = match self.named(name, parent, others, problems) {
                Some(need) if need.parent == parent => Some(need.index),
                Some(need) => {
                    let message = format!("`{}` is not in the same list of steps", need.id);
                    let help = match self.around(need).find(|outer| outer.parent == parent) {
                        Some(repeat) => format!("Wait for the repeat that holds it, `{}`.", repeat.id),
                        None => "A step waits only for its siblings. Put this in the `needs` of the repeat.".into(),
                    };
                    problems.error(name.span, message, help);
                    None
                }
                None => None,
            };
            let step = &mut self.steps[index];
            step.sure &= need.is_some();
            step.needs.extend(need.filter(|need| !step.needs.contains(need)));
        }
    }

    fn report_cycles(&mut self, problems: &mut Problems) {
        let mut reported = BTreeSet::new();
        for step in &self.steps {
            // Only a written `needs` can close a cycle, so that is where to point.
            let Some(needs) = step.keys.needs.get() else { continue };
            let Some(cycle) = self.cycle_through(step.index).filter(|_| !reported.contains(&step.index)) else {
                continue;
            };
            let ids: Vec<_> = cycle.iter().map(|index| format!("`{}`", self.steps[*index].id)).collect();
            let help =
                "Remove one of these. A step with no `needs` waits for the one before; to go round, use `repeat`.";
            problems.error(needs.span, format!("these steps form a cycle: {}", ids.join(" needs ")), help);
            reported.extend(cycle);
        }
        for index in reported {
            self.steps[index].sure = false;
        }
    }

    /// The shortest way from a step back to itself, with the step at both ends.
    fn cycle_through(&self, start: Index) -> Option<Vec<Index>> {
        let mut needed_by = BTreeMap::new();
        let mut queue = VecDeque::from([start]);
        while !needed_by.contains_key(&start) {
            let step = queue.pop_front()?;
            for need in &self.steps[step].needs {
                needed_by.entry(*need).or_insert_with(|| {
                    queue.push_back(*need);
                    step
                });
            }
        }
        let back = std::iter::successors(needed_by.get(&start), |step| needed_by.get(step));
        let mut cycle: Vec<_> = [start].into_iter().chain(back.copied().take_while(|step| *step != start)).collect();
        cycle.push(start);
        cycle.reverse();
        Some(cycle)
    }

    /// Returns the step with this id. If two steps have it, which is reported elsewhere, it prefers the one in
    /// `parent`.
    pub fn get(&self, id: &str, parent: Option<Index>) -> Option<&Placed<'a>> {
        self.children(parent).chain(&self.steps).find(|step| step.id == id)
    }

    /// Like `get`, but reports an unknown id, and suggests one of `fitting`.
    pub fn named<'s>(
        &'s self,
        id: &At<String>,
        parent: Option<Index>,
        fitting: impl Iterator<Item = &'s Placed<'a>>,
        problems: &mut Problems,
    ) -> Option<&'s Placed<'a>> {
        let step = self.get(id, parent);
        if step.is_none() && self.whole {
            let ids: Vec<_> = fitting.map(|step| step.id).filter(|id| !id.is_empty()).collect();
            let help = if ids.is_empty() { "No step fits here. Add one.".into() } else { text::suggest(id, ids) };
            problems.error(id.span, format!("there is no step `{}`", id.value), help);
        }
        step
    }

    pub fn is_whole(&self) -> bool {
        self.whole
    }

    pub fn children(&self, parent: Option<Index>) -> impl Iterator<Item = &Placed<'a>> {
        self.steps.iter().filter(move |step| step.parent == parent)
    }

    /// A step, and then the repeats that hold it, from the inside out.
    pub fn around<'s>(&'s self, step: &'s Placed<'a>) -> impl Iterator<Item = &'s Placed<'a>> {
        std::iter::successors(Some(step), |step| step.parent.map(|parent| &self.steps[parent]))
    }

    /// Whether `step` is `outer`, or inside it.
    pub fn is_within(&self, step: &Placed<'a>, outer: &Placed<'a>) -> bool {
        self.around(step).any(|each| each.index == outer.index)
    }

    /// Whether `first` has ended before `step` starts, in the same round. `None` if a mistake in `needs` hides that.
    pub fn precedes(&self, first: &Placed<'a>, step: &Placed<'a>) -> Option<bool> {
        let mut upstream = BTreeSet::new();
        let mut next: Vec<_> = self.around(step).collect();
        let mut sure = true;
        while let Some(step) = next.pop() {
            sure &= step.sure;
            next.extend(step.needs.iter().filter(|need| upstream.insert(**need)).map(|need| &self.steps[*need]));
        }
        if self.around(first).any(|each| upstream.contains(&each.index)) { Some(true) } else { sure.then_some(false) }
    }

    /// The step whose plan a gate decides. The first gate after an edit shows its diff, even if it names none.
    pub fn planner_of(&self, gate: &Placed<'a>) -> Option<&Placed<'a>> {
        match &gate.gate()?.plan {
            Field::Absent => {
                let before = |step: &&Placed<'a>| self.precedes(step, gate) == Some(true);
                let edit = self.steps.iter().filter(|step| step.edits()).rfind(before)?;
                let mut gates = self.steps.iter().filter(|step| step.gate().is_some()).filter(before);
                gates.all(|earlier| self.precedes(edit, earlier) != Some(true)).then_some(edit)
            }
            named => self.get(named.value()?, gate.parent),
        }
    }

    /// An `apply` that a rewind from `gate` to `target` would run a second time.
    pub fn crossed_apply(&self, target: &Placed<'a>, gate: &Placed<'a>) -> Option<&Placed<'a>> {
        self.steps.iter().filter(|step| step.kind == Some(Kind::Apply)).find(|apply| {
            let rewound = self.is_within(apply, target) || self.precedes(target, apply) == Some(true);
            let beside_gate = self.around(apply).any(|each| each.parent == gate.parent);
            beside_gate && rewound && self.precedes(gate, apply) == Some(false)
        })
    }
}

impl<'a> Placed<'a> {
    pub fn gate(&self) -> Option<&'a At<Gate>> {
        self.keys.gate.get().filter(|_| self.kind == Some(Kind::Gate))
    }

    /// Returns the kind of output that the step has. A `schema` alone implies JSON.
    pub fn output(&self) -> Option<OutputKind> {
        let implied = (self.keys.output.is_absent() && !self.keys.schema.is_absent()).then_some(OutputKind::Json);
        let implied = (!self.keys.plan.is_absent()).then_some(OutputKind::Plan).or(implied);
        self.keys.output.value().copied().or(self.keys.builtin.value().map(|builtin| builtin.output())).or(implied)
    }

    /// Whether the step has this kind of output, or might once its mistakes are corrected.
    pub fn may_output(&self, kind: OutputKind) -> bool {
        self.keys.output.is_broken() || self.keys.builtin.is_broken() || self.output() == Some(kind)
    }

    pub fn edits(&self) -> bool {
        self.keys.agent.value().is_some_and(|agent| agent.access.value() == Some(&Access::Write))
    }

    pub fn is_final(&self) -> bool {
        self.keys.finally.value() == Some(&true)
    }

    pub fn on_each_host(&self) -> bool {
        self.keys.each_host.value() == Some(&true)
    }
}

fn kind_of(step: &Step) -> Option<Kind> {
    let written: Vec<_> =
        KINDS.iter().filter(|(key, _)| step.written.span(key).is_some()).map(|(_, kind)| *kind).collect();
    // A misspelt key counts only if no correctly spelt key says what kind of step this is.
    let guessed = [&step.run, &step.script].map(|code| (code.get().is_some(), Kind::Task)).into_iter().chain([
        (step.builtin.get().is_some(), Kind::Task),
        (step.agent.get().is_some(), Kind::Task),
        (step.plan.get().is_some(), Kind::Task),
        (step.gate.get().is_some(), Kind::Gate),
        (step.apply.get().is_some(), Kind::Apply),
        (step.repeat.get().is_some(), Kind::Repeat),
    ]);
    match written[..] {
        [] => guessed.filter(|(given, _)| *given).map(|(_, kind)| kind).next(),
        [kind] | [kind @ Kind::Task, Kind::Task] => Some(kind),
        _ => None,
    }
}
