//! What each step becomes, where the runbook cannot say: a gate, an apply, or one that needs a rewrite.

use loopbot_model::expr::Condition;
use loopbot_model::text;

use super::book::{At, Book, Kind, Role};
use super::gate;
use super::prose::{self, Approval};

pub(super) fn assign(book: &mut Book) {
    let options = book.options;
    for name in &options.gates {
        if let Some(at) = named(book, "--gate", name, false) {
            book.steps[at].role = Role::Gate(None);
        }
    }
    let applies: Vec<_> = options.applies.iter().filter_map(|name| named(book, "--apply", name, false)).collect();
    applies.iter().for_each(|at| apply(book, *at));
    for (name, until) in &options.untils {
        goal(book, name, until);
    }
    if !book.notes.has_refused() {
        approvals(book, &applies);
    }
    for step in book.steps.iter_mut().filter(|step| step.is_agent() && step.role == Role::AsWritten) {
        if let Some(words) = prose::change(&step.text) {
            step.role = Role::Rewrite(text::one_line(&words, 60));
        }
    }
}

fn named(book: &Book, flag: &str, name: &str, is_loop: bool) -> Option<At> {
    let fitting = || book.all().filter(|at| book.steps[*at].is_loop() == is_loop);
    let found = fitting().find(|at| book.steps[*at].id == name).or(fitting().find(|at| book.steps[*at].name == name));
    if found.is_none() {
        let what = if is_loop { "a loop" } else { "an agent, inline or script step" };
        let help = match fitting().next() {
            Some(_) => text::suggest(name, fitting().map(|at| &book.steps[at].id)),
            None => "Leave it out.".into(),
        };
        book.notes.refuse_file(format!("`{flag}` names `{name}`, which is not {what} of this runbook"), help);
    }
    found
}

fn apply(book: &mut Book, at: At) {
    let step = &book.steps[at];
    let is_gate =
        |other: &At| matches!(book.steps[*other].role, Role::Gate(_)) && book.steps[*other].around == step.around;
    let Some(gate) = book.before(at).into_iter().find(is_gate).filter(|_| step.role == Role::AsWritten) else {
        let help = "Name the step that asks with `--gate`. It must come earlier, in the same list.";
        return book.notes.refuse(step.span, format!("`--apply {}` has no gate of its own before it", step.id), help);
    };
    if step.is_script() {
        let words = format!(
            "`{}` is a script, so it runs its own command once `{}` is approved.",
            step.id, book.steps[gate].id
        );
        return book.notes.differs(step.span, words);
    }
    if book.steps[gate].role != Role::Gate(None) {
        let message = format!("another step applies `{}` already", book.steps[gate].id);
        return book.notes.refuse(step.span, message, "An approval is used once. Give `--apply` once for each gate.");
    }
    let Some(planner) = gate::planner(book, gate) else {
        let help = "Give the step that plans an output whose schema has `commands`, or make this step a script.";
        let message = format!("no step before `{}` makes a plan for `{}` to apply", book.steps[gate].id, step.id);
        return book.notes.refuse(step.span, message, help);
    };
    (book.steps[gate].role, book.steps[at].role) = (Role::Gate(Some(planner)), Role::Apply(gate));
}

fn goal(book: &mut Book, name: &str, expression: &str) {
    let Some(at) = named(book, "--until", name, true) else { return };
    match (Condition::parse(expression), &mut book.steps[at].kind) {
        (Ok(condition), Kind::Loop { until: until @ None, .. }) => *until = Some(condition.source().into()),
        (Ok(_), _) => book.notes.refuse_file(format!("`--until` names `{name}` twice"), "Join the two with `and`."),
        (Err(why), _) => {
            let help = format!("Write a condition, as in `--until '{name}=steps.STEP.output.count == 0'`.");
            book.notes.refuse_file(format!("the `--until` of `{name}` is not an expression: {why}"), help);
        }
    }
}

/// Refuses a step that reads like an approval, so that a model never answers in a person's place unless the user allows
/// it with `--no-gates`.
fn approvals(book: &Book, applies: &[At]) {
    let reads = |at: At| {
        let step = &book.steps[at];
        let (how, words) = prose::approval(step.name, &format!("{}. {}", step.description, step.text))?;
        // A loop's description is about its body, so it counts only as a mention.
        Some((at, if step.is_loop() { Approval::IsMentioned } else { how }, text::one_line(&words, 60)))
    };
    let is_open =
        |at: &At| !applies.contains(at) && book.within(*at).iter().all(|at| book.steps[*at].role == Role::AsWritten);
    let found: Vec<_> = book.all().filter(is_open).filter_map(reads).collect();
    if found.is_empty() && book.options.gates.is_empty() && !book.options.no_gates {
        unreadable_approval(book);
    }
    let strongest = found.iter().map(|(_, how, _)| *how).max();
    for (at, how, words) in &found {
        let step = &book.steps[*at];
        let options = book.options;
        let id = &step.id;
        if options.no_gates && Some(*how) == strongest {
            let words =
                format!("`{id}` reads like an approval, but with `--no-gates` nobody is asked, and the run goes on.");
            book.notes.differs(step.span, words);
        } else if !options.gates.is_empty() && *how == Approval::IsMentioned {
            book.notes.differs(step.span, format!("`{id}` speaks of approval, but is no gate. Nobody is asked there."));
        } else if Some(*how) == strongest {
            book.notes.refuse(
                step.span,
                format!("the step `{id}` reads like an approval (“{words}”)"),
                advice(book, *at),
            );
        }
    }
}

/// Refuses an inline step that is not in English if a script follows it. Only an inline step can talk to a person, so
/// it may be an approval that was not recognised.
fn unreadable_approval(book: &Book) {
    let scripts = book.all().filter(|at| book.steps[*at].is_script());
    let earlier = scripts.flat_map(|at| book.before(at));
    let is_unreadable = |at: &At| {
        let step = &book.steps[*at];
        matches!(step.kind, Kind::Agent { is_inline: true, .. }) && prose::is_not_english(&step.text)
    };
    if let Some(at) = earlier.filter(is_unreadable).min() {
        let message = format!("the step `{}` is not in English, so it may be an approval", book.steps[at].id);
        book.notes.refuse(book.steps[at].span, message, advice(book, at));
    }
}

fn advice(book: &Book, at: At) -> String {
    let next = book.steps.iter().find(|step| step.needs.contains(&at) && step.is_agent());
    let apply = next.map(|next| format!(", and `--apply {}` if that step executes what was approved", next.id));
    let gate = if book.steps[at].is_loop() { "STEP" } else { &book.steps[at].id };
    let other = match book.options.gates.is_empty() {
        true => "If no step is an approval, give `--no-gates`.",
        false => "If it is none, reword it.",
    };
    format!(
        "A runbook has no gates, only prose. To have people decide, give `--gate {gate}`{}. {other}",
        apply.unwrap_or_default()
    )
}
