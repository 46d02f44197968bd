//! An Ansible inventory, INI or YAML, as `[hosts]` tables.
//!
//! `ini` and `tree` read it into an [`Inventory`], `beside` adds `group_vars` and `host_vars`, and `table` writes each
//! host.

mod beside;
mod ini;
mod pattern;
mod ssh;
mod table;
#[cfg(test)]
pub(crate) mod tests;
mod tree;
mod vars;

use std::collections::{BTreeMap, BTreeSet};

use loopbot_manifest::Span;
use loopbot_model::text;

pub(crate) use self::tree::without_tags;
use self::vars::Vars;
use crate::notes::Notes;
use crate::read::Field;
use crate::{Files, HOSTS, Options, Source};

const ALL: &str = "all";
const UNGROUPED: &str = "ungrouped";
const MOST_HOSTS: usize = 10_000;

#[derive(Default)]
struct Inventory {
    hosts: BTreeMap<String, Member>,
    groups: BTreeMap<String, Member>,
}

/// A host or a group.
#[derive(Default)]
struct Member {
    span: Span,
    parents: BTreeSet<String>,
    vars: Vars,
    /// The vars that come from files in `group_vars` or `host_vars`.
    filed: Vars,
}

/// Translates an inventory. `root` is its YAML tree, or `None` for an INI file.
pub(crate) fn translate(root: Option<Field>, source: &Source, options: &Options, notes: &Notes) -> Option<Files> {
    let mut inventory = Inventory::default();
    inventory.group(ALL, Span::default());
    match root {
        Some(root) => tree::read(root, &mut inventory),
        None => ini::read(notes, &mut inventory),
    }
    beside::read(source, &options.surroundings.files, notes, &mut inventory);
    let depths = inventory.depths(notes)?;
    if inventory.hosts.is_empty() && !notes.has_refused() {
        notes.refuse_file("this inventory has no hosts", "List them under a group.");
    }

    let mut hosts: Vec<_> = inventory.hosts.iter().collect();
    hosts.sort_by_key(|(_, host)| host.span.start);
    let mut tables = table::Tables::new(notes);
    for (name, host) in hosts {
        let groups = inventory.groups_of(host, &depths);
        let own = groups.iter().copied().filter(|group| ![ALL, UNGROUPED].contains(group)).collect();
        tables.add(name, host.span, own, &inventory.vars_of(host, &groups));
    }
    Some(Files::from([(HOSTS.to_owned(), tables.finish(&source.file_name()))]))
}

/// Refuses the file at this span. The error quotes the line, unless the line may hold a secret.
fn refuse(notes: &Notes, span: Span, message: &str, help: &str) {
    let number = notes.line_of(span);
    let source = notes.text();
    match source.lines().nth(number - 1).is_some_and(vars::may_show_a_secret) {
        true => notes.refuse_file(format!("line {number}: {message}"), help),
        false => notes.refuse(span, message, help),
    }
}

impl Inventory {
    fn group(&mut self, name: &str, span: Span) -> &mut Member {
        self.groups.entry(name.into()).or_insert_with(|| Member { span, ..Member::default() })
    }

    /// Adds each host that `written` stands for.
    fn add_hosts(&mut self, written: &str, group: &str, vars: &Vars, span: Span, notes: &Notes) {
        let (names, port) = match pattern::expand(written, MOST_HOSTS.saturating_sub(self.hosts.len())) {
            Ok(expanded) => expanded,
            Err(why) => return refuse(notes, span, &format!("this host {why}"), pattern::HELP),
        };
        for name in names {
            // As in Ansible, only a host's first mention can give it a port in this way.
            let first = || port.map(|port| vars::named("ansible_port", port.into(), Some(span))).into_iter().collect();
            let host = self.hosts.entry(name).or_insert_with(|| Member { span, vars: first(), ..Member::default() });
            host.parents.insert(group.into());
            host.vars.extend(vars.clone());
        }
    }

    /// Returns how far below `all` each group is, by the longest path. If the groups form a cycle, it refuses the file.
    fn depths(&self, notes: &Notes) -> Option<BTreeMap<&str, usize>> {
        let mut depths = BTreeMap::new();
        let mut left: Vec<_> = self.groups.iter().collect();
        while !left.is_empty() {
            let before = left.len();
            left.retain(|(name, group)| {
                let above: Option<Vec<usize>> = group.parents.iter().map(|up| depths.get(&**up).copied()).collect();
                let depth = above.map(|above| above.into_iter().max().unwrap_or(0) + usize::from(*name != ALL));
                depths.extend(depth.map(|depth| (name.as_str(), depth)));
                depth.is_none()
            });
            if left.len() == before {
                let names = text::list(left.iter().map(|(name, _)| format!("`{name}`")), 5);
                refuse(notes, left[0].1.span, &format!("a group is its own child, among {names}"), "Break the cycle.");
                return None;
            }
        }
        Some(depths)
    }

    /// Returns every group that the host belongs to, directly or not, in the order in which their vars apply.
    fn groups_of<'a>(&'a self, host: &'a Member, depths: &BTreeMap<&str, usize>) -> Vec<&'a str> {
        let mut found = BTreeSet::from([ALL]);
        let mut next: Vec<_> = host.parents.iter().filter(|group| *group != UNGROUPED).collect();
        while let Some(name) = next.pop() {
            if found.insert(name) {
                next.extend(self.groups.get(name).into_iter().flat_map(|group| &group.parents));
            }
        }
        if found.len() == 1 {
            found.insert(UNGROUPED);
        }
        let priority = |name: &str| vars::text(&self.groups.get(name)?.vars.get(vars::PRIORITY)?.value).parse().ok();
        let mut found = Vec::from_iter(found);
        found.sort_by_key(|name| (depths.get(name).copied().unwrap_or(1), priority(name).unwrap_or(1_i64)));
        found
    }

    fn vars_of(&self, host: &Member, groups: &[&str]) -> Vars {
        let groups = || groups.iter().filter_map(|name| self.groups.get(*name));
        let layers = groups().map(|group| &group.vars).chain(groups().map(|group| &group.filed));
        layers.chain([&host.vars, &host.filed]).flat_map(Vars::clone).collect()
    }
}
