//! Which of the items that a step lists are new. They count as handled only once the run has succeeded.

use std::collections::{HashMap, HashSet};

use loopbot_model::{Ending, Handled, Intake, MASK, Output, Reason, Sha256, Step, StepId};
use serde_json::{Value, json};

use crate::run::machine::RunMachine;

/// The items and the watermark in a step's output.
pub(crate) fn read<'v>(intake: &Intake, output: &'v Value) -> Result<(&'v [Value], Option<String>), String> {
    let items = output.as_array().or(output["items"].as_array());
    let items = items.ok_or(r#"as the loop's intake, it must print a list, or an object with a list "items""#)?;
    match (intake, &output["watermark"]) {
        (Intake::Keys { .. }, _) => Ok((items, None)),
        (Intake::Watermark { .. }, Value::String(mark)) if mark.contains(MASK) => {
            Err("its watermark holds a secret, which cannot be stored; print a time or an id instead".into())
        }
        (Intake::Watermark { .. }, Value::String(mark)) if !mark.contains('\0') => Ok((items, Some(mark.clone()))),
        (Intake::Watermark { .. }, Value::Number(mark)) => Ok((items, Some(mark.to_string()))),
        (Intake::Watermark { .. }, Value::Null) if items.is_empty() => Ok((items, None)),
        (Intake::Watermark { .. }, _) => {
            Err(r#"as the loop's intake, it must print a "watermark": text or a number"#.into())
        }
    }
}

/// An item is known by its `key`, or else by its content. Two that are alike are told apart by their order.
fn keyed(items: &[Value]) -> impl Iterator<Item = (String, &Value)> {
    let mut seen = HashMap::new();
    items.iter().map(move |item| {
        let key = match &item["key"] {
            Value::Null => Sha256::of(item.to_string()).to_string().chars().take(32).collect(),
            key => key.to_string(),
        };
        let nth = seen.entry(key.clone()).and_modify(|count| *count += 1).or_insert(1_u32);
        (format!("{key}#{nth}"), item)
    })
}

impl RunMachine<'_> {
    pub fn intake_at(&self, step: &Step) -> Option<&Intake> {
        self.manifest.intake.as_ref().filter(|intake| *intake.step() == step.id)
    }

    /// Leaves the run's items unhandled after an allowed failure that no expression reads, because that work was not
    /// done.
    pub fn keep_intake_after(&mut self, failed: &Step) {
        let has_items = self.run.taken.as_ref().is_some_and(|taken| *taken != Handled::default());
        if has_items && !self.is_read(&format!("steps.{}", failed.id)) {
            self.run.taken = Some(Handled::default());
            self.tell_trouble(
                format!("Step {} failed, so the next run will take the same items again.", failed.id),
                "",
            );
        }
    }

    /// Returns the key under which a rejection of this run's items is remembered. Such items come up in every run, and
    /// are asked about only once a day.
    pub fn rejection_key(&self, step: &StepId) -> Option<Sha256> {
        let Handled { watermark, keys } = self.run.taken.as_ref()?;
        Some(Sha256::of_parts([step.as_str()].into_iter().chain(watermark.iter().chain(keys).map(String::as_str))))
    }

    /// Leaves only the new items in the output of a step that has passed.
    pub fn apply_intake(&mut self, step: &Step) {
        let output = self.run.results.get(&step.id).and_then(|result| result.output.as_ref());
        let (Some(intake), Some(Output::Json(output))) = (self.intake_at(step), output) else { return };
        let Ok((items, watermark)) = read(intake, output) else { return };
        let (keys, items): (Vec<_>, Vec<_>) = match intake {
            Intake::Watermark { .. } => (Vec::new(), items.iter().collect()),
            Intake::Keys { limit, .. } => {
                let handled: HashSet<_> = self.shared.state.intake.keys.iter().collect();
                keyed(items)
                    .filter(|(key, _)| !handled.contains(key))
                    .take(limit.map_or(usize::MAX, |most| most as usize))
                    .unzip()
            }
        };
        let is_empty = items.is_empty();
        let mut new = if output.is_object() { output.clone() } else { json!({}) };
        new["items"] = json!(items);
        self.run.results.entry(step.id.clone()).or_default().output = Some(Output::Json(new));
        self.run.taken = Some(Handled { watermark, keys });
        if is_empty {
            self.close(Ending::new(Reason::NothingToDo, "Its intake has nothing new."));
        }
    }
}
