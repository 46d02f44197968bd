//! Translates an agent-runbook into a loop. The agent-runbook tool compiles a runbook to a prompt, so much of its
//! meaning is in prose.
//!
//! `parse` and `order` read it into a `Book`, and `roles` and `prepare` settle what each step becomes. `steps` then
//! writes the steps, with a module for each kind.

mod agent;
mod book;
mod branch;
mod evidence;
mod files;
mod gate;
mod items;
mod list;
mod order;
mod params;
mod parse;
mod prepare;
mod prose;
mod repeat;
mod review;
mod roles;
mod script;
mod steps;
#[cfg(test)]
mod tests;

use loopbot_model::text;

use self::book::{Book, Kind, Role};
use self::steps::Writer;
use crate::read::{Field, Keys, Unknown};
use crate::write::Map;
use crate::{Files, MANIFEST, Options, Source};

const DEFAULT_ROUNDS: u64 = 50;

pub(crate) fn translate(root: Field, source: &Source, options: &Options) -> Option<Files> {
    let keys = root.keys("a runbook", Unknown::IsIgnored)?;
    let name = keys.require("name").and_then(Field::words);
    let objective = keys.require("description").and_then(Field::words);
    let params = keys.get("input_params").map(params::read).unwrap_or_default();
    let handling = error_handling(&keys);
    let parsed = keys.require("steps").and_then(|steps| parse::steps(steps, source));
    keys.finish();
    let mut book = Book::new(parsed.filter(|_| !root.notes.has_refused())?, params, root.notes, source, options);
    prepare::outputs(&mut book);
    roles::assign(&mut book);
    prepare::holders(&mut book);
    if root.notes.has_refused() {
        return None;
    }

    let mut writer = Writer::new(&book);
    let steps = writer.list(None);
    let has = |role: fn(&Role) -> bool| book.steps.iter().any(|step| role(&step.role));
    let mut manifest = Map::new()
        .comment(format!("Imported from {}, the agent-runbook {}.", source.file_name(), text::one_line(name?, 80)))
        .with("version", 1_u64)
        .with("name", options.name.as_str())
        .with("objective", objective?.split_whitespace().collect::<Vec<_>>().join(" "))
        .maybe("autonomy", has(|role| matches!(role, Role::Gate(_))).then_some("draft"))
        .unless_empty("hosts", hosts(&book, has(|role| matches!(role, Role::Apply(_)))))
        .maybe("working_dir", writer.runs_commands.then(|| working_dir(&book)).flatten())
        .unless_empty("params", params::write(&book));
    if book.steps.iter().any(|step| matches!(step.kind, Kind::Loop { .. })) {
        let rounds = repeat::most_rounds(&book, None);
        manifest = manifest
            .maybe("budget", (rounds > DEFAULT_ROUNDS).then(|| Map::short().with("rounds", rounds)))
            .with("brakes", Map::short().with("repetition", false).with("idle", false));
    }
    root.notes
        .differs(None, "A run has a budget: 20 minutes of work, 1,000,000 tokens and 5 USD. Set `budget` for more.");
    let manifest = handling.into_iter().fold(manifest, Map::comment).with("steps", steps);
    writer.files.insert(MANIFEST.into(), manifest.document());
    Some(writer.files)
}

/// Returns the entries of `error_handling` as lines for a comment in the manifest.
fn error_handling(keys: &Keys) -> Vec<String> {
    let Some(field) = keys.get("error_handling") else { return Vec::new() };
    let case = |case: Field| {
        field.differs(
            "`error_handling` is advice to a model, and is kept only as a comment. A step that fails ends the run, and \
             is escalated. Give it `retry` or `allow_failure` for anything else.",
        );
        let keys = case.keys("an entry of `error_handling`", Unknown::IsIgnored)?;
        let [scenario, handling] = ["scenario", "handling"].map(|key| keys.require(key).and_then(Field::text));
        Some(format!("Not carried out: {}: {}", text::one_line(scenario?, 500), text::one_line(handling?, 2000)))
    };
    field.list().unwrap_or_default().into_iter().filter_map(case).collect()
}

fn hosts(book: &Book, has_plans: bool) -> Vec<String> {
    let Options { hosts, surroundings, .. } = book.options;
    if !hosts.is_empty() || !has_plans {
        return hosts.clone();
    }
    if surroundings.hosts.is_empty() {
        let help = "Name them with `--hosts`. `loopbot import` also turns an Ansible inventory into `[hosts]` tables.";
        book.notes.refuse_file("a plan can run only on the loop's hosts, and the config has none", help);
    }
    let all = text::list(&surroundings.hosts, 8);
    book.notes
        .differs(None, format!("Plans may touch every host that the config has now: {all}. `--hosts` narrows that."));
    surroundings.hosts.clone()
}

/// The runbook's folder, if it holds anything that a command could need.
fn working_dir(book: &Book) -> Option<String> {
    let own = book.source.file_name();
    let is_taken = |name: &str| book.taken.iter().any(|path| path.split('/').find(|part| *part != ".") == Some(name));
    let mut names = book.options.surroundings.files.iter().filter_map(|path| path.split('/').next());
    if names.all(|name| name == own || is_taken(name) || name.starts_with("README")) {
        let words = "Commands run in each run's own folder, which starts empty, as the runbook has nothing beside it for \
                     them. If they have relative paths, set `working_dir`.";
        book.notes.differs(None, words);
        return None;
    }
    let folder = book.source.folder.to_string_lossy().into_owned();
    let words =
        format!("Commands run in the runbook's folder, {folder}, so relative paths lead there. That is `working_dir`.");
    book.notes.differs(None, words);
    Some(folder)
}
