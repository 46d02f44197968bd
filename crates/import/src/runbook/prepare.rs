//! Settles which files each step writes, and which step of the manifest holds each.

use super::book::{At, Book, Output, Role};
use super::{agent, branch, items, prose};

/// Adds the outputs that only prose, an input or a condition speaks of.
pub(super) fn outputs(book: &mut Book) {
    for at in book.all() {
        for index in 0..book.steps[at].inputs.len() {
            expected(book, at, index);
        }
    }
    for at in book.all() {
        named_in_a_prompt(book, at);
    }
    items::prepare(book);
    branch::prepare(book);
}

/// If an input names both a file and a step, adds the file to that step's outputs.
fn expected(book: &mut Book, reader: At, index: usize) {
    let input = &book.steps[reader].inputs[index];
    let (Some(from), Some(file)) = (book.source_of(reader, input), &input.file) else { return };
    if !book.steps[from].is_loop() && book.steps[from].outputs.iter().all(|output| output.file != *file) {
        let output = Output::new(input.span, file, input.schema.clone());
        book.steps[from].outputs.push(output);
    }
}

fn named_in_a_prompt(book: &mut Book, at: At) {
    let step = &book.steps[at];
    let written: Vec<_> = prose::files(&step.text).into_iter().filter(|(_, is_written)| *is_written).collect();
    if let ([(file, _)], true) = (&written[..], step.is_agent() && step.outputs.is_empty()) {
        let output = Output::new(step.text_span, file, None);
        book.steps[at].outputs.push(output);
    }
}

/// Adds as outputs the files in which a gate's step would have recorded a person's answer. A gate writes no files, so
/// this lets a script that waits for one be refused.
fn named_in_a_gate(book: &mut Book, at: At) {
    let step = &book.steps[at];
    let is_known = |file: &str| book.steps.iter().flat_map(|step| &step.outputs).any(|output| output.file == file);
    let written = prose::files(&step.text).into_iter().filter(|(file, is_written)| *is_written && !is_known(file));
    let outputs: Vec<_> = written.map(|(file, _)| Output::new(step.text_span, file, None)).collect();
    book.steps[at].outputs.extend(outputs);
}

pub(super) fn holders(book: &mut Book) {
    for at in book.all() {
        if matches!(book.steps[at].role, Role::Gate(_)) {
            named_in_a_gate(book, at);
        }
        let step = &book.steps[at];
        let is_split = agent::batches(book, at).is_some() || items::items(book, at).is_some();
        let holder = |(index, output): (usize, &Output)| {
            if output.file.starts_with('/') && step.is_agent() && step.role == Role::AsWritten {
                let help = "Give it a relative name. A script can then put it elsewhere.";
                book.notes.refuse(output.span, format!("an agent cannot write to `{}`", output.file), help);
            }
            if output.per_item.is_some() && !is_split && !step.is_agent() && step.role == Role::AsWritten {
                let message = format!("`{}` is a file for each item, but this step has no list of items", output.file);
                let help = "Make it a `parallel` script with this one output, and one input that holds one list.";
                book.notes.refuse(output.span, message, help);
            }
            let is_own = match step.role {
                Role::Gate(_) | Role::Apply(_) => return None,
                Role::Rewrite(_) => true,
                Role::AsWritten if step.is_agent() => step.outputs.len() == 1 && !is_split,
                Role::AsWritten => step.is_script() && index == 0 && !is_split,
            };
            Some(if is_own { step.id.clone() } else { book.new_id(&format!("{}_{}", step.id, stem(&output.file))) })
        };
        let holders: Vec<_> = step.outputs.iter().enumerate().map(holder).collect();
        book.steps[at].outputs.iter_mut().zip(holders).for_each(|(output, holder)| output.holder = holder);
    }
}

pub(super) fn stem(file: &str) -> &str {
    let name = file.rsplit('/').next().unwrap_or(file);
    name.split_once('.').map_or(name, |(stem, _)| stem)
}
