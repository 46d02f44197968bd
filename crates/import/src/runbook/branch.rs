//! Translates `condition`. A plain comparison becomes an expression, and an agent judges any other condition.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use loopbot_model::text;
use regex::Regex;
use serde_json::{Value, json};

use super::book::{At, Book, Kind, Output, Role, Schema, result};
use super::prose::pattern;
use super::steps::{ManifestStep, Writer, all_of};
use crate::template::{self, member};

static COMPARISON: LazyLock<Regex> = LazyLock::new(|| {
    let value = r#""[^"\\]*"|'[^'\\]*'|-?\d+(?:\.\d+)?|(?i:true|false|null)|\{[\w-]+\}"#;
    pattern(&format!(
        r"^\s*(not\s+|!)?(result\.)?([A-Za-z_][\w.]*)(?:\s*(===?|!==?|<=|>=|<|>)\s*({value}))?\s*($|and\s|or\s|&&|\|\|)"
    ))
});

struct Comparison<'t> {
    is_negated: bool,
    path: &'t str,
    operator: &'t str,
    value: &'t str,
    joint: &'static str,
}

fn comparisons(condition: &str) -> Option<Vec<Comparison<'_>>> {
    let mut rest = condition.trim();
    let mut all = Vec::new();
    loop {
        let found = COMPARISON.captures(rest)?;
        let part = |group| found.get(group).map(|part| part.as_str());
        let path = part(3)?;
        // A lone word is prose. A `.length` or a file name such as `a.json` is not a field either.
        let is_a_field = part(2).is_some() || (part(4).is_some() && !path.contains('.') && path != "result");
        if !is_a_field || path.split('.').any(|key| ["", "length", "json"].contains(&key)) {
            return None;
        }
        let joint = match part(6)?.trim() {
            "" => "",
            "and" | "&&" => " and ",
            _ => " or ",
        };
        let operator = part(4).map_or("==", |operator| operator.get(..2).unwrap_or(operator));
        all.push(Comparison { is_negated: part(1).is_some(), path, operator, value: part(5).unwrap_or("true"), joint });
        rest = &rest[found[0].len()..];
        if joint.is_empty() {
            return Some(all);
        }
    }
}

/// Finds the conditions that agent-runbook acts on, and gives their parent steps a JSON result to compare.
pub(super) fn prepare(book: &mut Book) {
    for parent in book.all() {
        let children: Vec<_> = book.all().filter(|at| book.steps[*at].needs.contains(&parent)).collect();
        let conditions: Option<Vec<_>> = children.iter().map(|at| book.steps[*at].condition?.spelled()).collect();
        let Some(conditions) = conditions.filter(|all| all.len() > 1) else { continue };
        children.iter().for_each(|at| book.steps[*at].branches_from = Some(parent));
        let compared: Vec<_> = conditions.into_iter().filter_map(comparisons).flatten().collect();
        let step = &mut book.steps[parent];
        if compared.is_empty() || step.is_loop() {
            continue;
        }
        let schema = step.is_agent().then(|| Schema { path: None, json: schema_for(&compared) });
        match &mut step.outputs[..] {
            [] => {
                let output = Output::new(step.span, &format!("{}.json", step.id), None);
                step.outputs.push(Output { schema, is_json: true, is_for_a_branch: true, ..output });
            }
            [named] if !named.is_json && named.file.ends_with(".json") => {
                (named.schema, named.is_json) = (schema, true)
            }
            _ => {}
        }
    }
    for condition in book.steps.iter().filter(|step| step.branches_from.is_none()).filter_map(|step| step.condition) {
        condition.warn(
            "agent-runbook ignores this `condition`, so the step always runs, and does here too",
            "One counts only if its parent has two or more children, each with a condition. Or add an `if` to the manifest.",
        );
    }
}

/// Tells an agent which fields the conditions read, and what they look for.
fn schema_for(compared: &[Comparison]) -> Value {
    let mut fields: BTreeMap<&str, Vec<String>> = BTreeMap::new();
    for Comparison { path, operator, value, .. } in compared {
        fields.entry(path.split('.').next().unwrap_or(path)).or_default().push(format!("{path} {operator} {value}"));
    }
    let field = |(name, tests): (&&str, &Vec<String>)| {
        (name.to_string(), json!({"description": format!("Tested for {}", tests.join("; "))}))
    };
    json!({"type": "object", "required": fields.keys().collect::<Vec<_>>(), "properties": fields.iter().map(field).collect::<Value>()})
}

impl Writer<'_> {
    /// Returns the agent step that must judge this step's condition first, if one is needed, and the step's `if`.
    pub fn guard(&mut self, at: At) -> (Option<ManifestStep>, Option<String>) {
        let book = self.book;
        let step = &self.book.steps[at];
        let inherits = !step.needs.is_empty() && step.needs.iter().all(|need| book.may_be_skipped(*need));
        let ran = step.needs.iter().map(|need| format!("not {}", result(&book.steps[*need].id, "skipped")));
        let inherited = inherits.then(|| ran.collect::<Vec<_>>().join(" or "));
        if book.may_be_skipped(at) && book.within(at).iter().any(|at| matches!(book.steps[*at].role, Role::Gate(_))) {
            book.notes.differs(step.span, match step.is_loop() {
                true => "If a condition skips a loop that has a gate, later steps may be skipped too.",
                false => "If a condition skips this gate, what depends on it alone is skipped too. A step that also depends on another branch then runs, unapproved.",
            });
        }
        let applied = self.only_if_applied(at);
        let inherited = all_of(inherited.iter().chain(&applied).map(String::as_str).collect());
        let (Some(parent), Some(field)) = (step.branches_from, step.condition) else { return (None, inherited) };
        let condition = field.spelled().unwrap_or_default();
        if step.role == Role::Apply(parent) {
            field.differs("This `condition` is left out: the step runs if, and only if, its gate is approved.");
            return (None, inherited);
        }
        let (judge, own) = match self.expression(parent, condition) {
            Some(expression) => (None, expression),
            None => {
                field.differs("This `condition` is no plain comparison with a step's JSON, so an agent judges it.");
                let mut prompt =
                    book.with_params(&format!("Does this condition hold?\n\n{}", condition.trim()), field.span());
                prompt.text("\n\nJudge by what follows. If that does not show it, it does not hold.");
                let evidence = self.evidence_of(&[parent], &book.wanted(at, condition, &[parent]));
                let id = book.new_id(&format!("{}_condition", step.id));
                let mut judge = self.judge(&id, prompt, &evidence, "holds").comment("A model's judgement.");
                judge.condition = inherited.clone();
                (Some(judge), result(&id, "output.holds"))
            }
        };
        (judge, all_of(inherited.iter().chain([&own]).map(String::as_str).collect()))
    }

    /// Returns the condition that the round's apply has passed, if this step needs it. A round goes on even after a
    /// plan that failed, or with no plan, and then a script may run only if it merely inspects again.
    fn only_if_applied(&self, at: At) -> Option<String> {
        let book = self.book;
        let step = &self.book.steps[at];
        let is_its_apply =
            |other: &At| matches!(book.steps[*other].role, Role::Apply(_)) && book.steps[*other].around == step.around;
        let apply = book.before(at).into_iter().find(is_its_apply).filter(|_| step.around.is_some())?;
        let is_the_same = |earlier: At| {
            let earlier = &book.steps[earlier];
            let renews = |file: &Output| step.outputs.iter().any(|own| own.file == file.file);
            earlier.is_script() && (earlier.text.trim() == step.text.trim() || earlier.outputs.iter().any(renews))
        };
        let is_the_goal = |up: At| matches!(&book.steps[up].kind, Kind::Loop { until: Some(until), .. } if super::prose::names(until, &step.id));
        let id = &step.id;
        let applies = &book.steps[apply].id;
        if !book.within(at).into_iter().any(|inner| book.steps[inner].is_script()) {
            None
        } else if book.before(apply).into_iter().any(is_the_same) || book.outwards(at).any(is_the_goal) {
            book.notes.differs(step.span, format!("`{id}` is taken to only look, so it runs also in a round in which `{applies}` failed or had no plan."));
            None
        } else {
            book.notes.differs(step.span, format!("`{id}` runs only in a round in which `{applies}` has passed. If it only looks, remove that from its `if`."));
            Some(result(applies, "ok"))
        }
    }

    fn expression(&self, parent: At, condition: &str) -> Option<String> {
        let book = self.book;
        let step = &self.book.steps[parent];
        let outputs = || step.outputs.iter().filter(|output| output.is_json);
        let output = outputs().find(|output| output.file == format!("{}.json", step.name)).or(outputs().next())?;
        let whole = result(output.holder.as_ref()?, "output");
        let mut expression = String::new();
        for Comparison { is_negated, path, operator, value, joint } in comparisons(condition)? {
            let bare = value.trim_matches(['"', '\'']);
            let value = match book.param_at(bare, 0).filter(|(length, _)| *length == bare.len()) {
                Some((_, param)) => param.expression(),
                None if bare.contains('{') => return None,
                None if bare != value => template::string(&value[1..value.len() - 1]),
                None => value.to_lowercase().replace("null", "none"),
            };
            let field = path.split('.').fold(whole.clone(), |owner, key| member(&owner, key));
            expression += &format!("{}{field} {operator} {value}{joint}", if is_negated { "not " } else { "" });
        }
        if output.is_for_a_branch {
            let id = &step.id;
            let file = text::one_line(&output.file, 80);
            book.notes.differs(step.span, match step.is_script() {
                true => format!("Conditions read the result of `{id}`, so it must write `{file}` or else print JSON."),
                false => format!("Conditions read the result of `{id}`, so it must answer in JSON, with the fields that they name."),
            });
        }
        Some(expression)
    }
}
