//! What no single key can tell: whether the keys agree with each other, the loop's files and the config.
//!
//! A check keeps quiet about whatever rests on a mistake that has been reported already.

mod agents;
mod dashes;
mod gates;
mod monitoring;
mod params;
mod plans;
mod queues;
mod references;
mod steps;
mod tasks;
mod top;
mod triggers;
mod worktree;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use loopbot_model::{Config, GroupId, HostName, OutputKind, Platform, text};

pub(crate) use self::agents::Texts;
use crate::find::Location;
use crate::folder::Folder;
use crate::keys::Manifest;
use crate::outline::{Index, Kind, Outline};
use crate::problem::Problems;
use crate::values::Names;

/// The schemas, prompts and skills that the checks have read for each step, from the manifest or from its files.
#[derive(Default)]
pub(crate) struct Loaded {
    pub schemas: BTreeMap<Index, serde_json::Value>,
    pub texts: BTreeMap<Index, Texts>,
}

pub(crate) struct Context<'a> {
    pub manifest: &'a Manifest,
    pub outline: &'a Outline<'a>,
    pub location: &'a Location,
    pub config: Option<&'a Config>,
}

pub(crate) fn everything(context: &Context, folder: &mut Folder, problems: &mut Problems) -> Loaded {
    let mut loaded = Loaded::default();
    top::check(context, problems);
    triggers::check(context, problems);
    monitoring::check(context, problems);
    queues::check(context, problems);
    references::check(context, problems);
    worktree::check(context, problems);
    for step in &context.outline.steps {
        steps::check(context, step, problems);
        match step.kind {
            Some(Kind::Task) => {
                tasks::check(context, step, folder, problems);
                plans::check(context, step, problems);
                loaded.schemas.extend(tasks::schema(step, folder, problems).map(|schema| (step.index, schema)));
                loaded.texts.extend(agents::check(context, step, folder, problems).map(|texts| (step.index, texts)));
            }
            Some(Kind::Gate) => gates::check_gate(context, step, problems),
            Some(Kind::Apply) => gates::check_apply(context, step, problems),
            Some(Kind::Repeat) | None => {}
        }
    }
    plans::check_loop_env(context, folder, problems);
    loaded
}

impl Context<'_> {
    pub fn working_dir(&self) -> Option<PathBuf> {
        self.manifest.working_dir.value().map(|path| self.beside(path))
    }

    /// Resolves a path that is relative to the manifest.
    pub fn beside(&self, path: &str) -> PathBuf {
        self.location.folder.join(path).components().collect()
    }

    /// Whether the loop has findings, or might once its mistakes are corrected.
    fn may_have_findings(&self) -> bool {
        let inspects = self.outline.steps.iter().any(|step| step.may_output(OutputKind::Findings));
        inspects || self.may_take_alerts() || !self.outline.is_whole()
    }

    fn may_take_alerts(&self) -> bool {
        let webhook = &self.manifest.webhook;
        webhook.is_broken()
            || webhook.value().is_some_and(|keys| keys.findings.is_broken() || keys.findings.value() == Some(&true))
    }

    /// The hosts that the loop may touch, if there is a config and `hosts` is free of mistakes.
    fn hosts(&self) -> Option<BTreeSet<HostName>> {
        let config = self.config?;
        let names = self.manifest.hosts.value()?;
        let known = host_names(config);
        let sound =
            names.0.whole && !names.is_empty() && names.0.items.iter().all(|name| known.contains(name.as_str()));
        sound.then(|| config.hosts_in(&names.to_vec()))
    }
}

fn host_names(config: &Config) -> BTreeSet<&str> {
    let groups = config.hosts.values().flat_map(|host| &host.groups).map(String::as_str);
    config.hosts.keys().map(HostName::as_str).chain(groups).collect()
}

/// Returns the config's people and roles, plus any Slack user group ids in `written`, which only Slack can check.
fn people_names<'a>(config: &'a Config, written: &'a Names) -> BTreeSet<&'a str> {
    let roles = config
        .people
        .values()
        .flat_map(|person| &person.roles)
        .chain(config.groups.of_role.keys())
        .chain(config.calendars.keys());
    let is_group = |name: &&str| config.platforms.contains(&Platform::Slack) && GroupId::read(name).is_some();
    let groups = written.0.items.iter().map(|name| name.as_str()).filter(is_group);
    config.people.keys().map(|name| name.as_str()).chain(roles.map(String::as_str)).chain(groups).collect()
}

/// Reports each name that the config's `table` lacks.
fn check_names(names: &Names, known: &BTreeSet<&str>, noun: &str, table: &str, problems: &mut Problems) {
    for name in names.0.items.iter().filter(|name| !known.contains(name.as_str())) {
        problems.error(name.span, format!("the config has no {noun} `{}`", name.value), help_for(name, known, table));
    }
}

fn help_for(name: &str, known: &BTreeSet<&str>, table: &str) -> String {
    if known.is_empty() {
        return format!("Add it under `[{table}]` in loopbot.toml.");
    }
    format!("{} Or add it under `[{table}]` in loopbot.toml.", text::suggest(name, known))
}

/// Whether a shell, or an expression, takes this as one name.
fn is_identifier(name: &str) -> bool {
    name.starts_with(|c: char| !c.is_ascii_digit()) && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}
