//! An Ansible inventory, INI or YAML, as `[hosts]` tables.
//!
//! `ini` and `tree` read a file into an [`Inventory`], and `folder` reads several. `project` adds what `ansible.cfg`
//! says, `beside` adds `group_vars` and `host_vars`, and `table` writes each host.

mod beside;
mod folder;
mod ini;
mod pattern;
mod project;
mod ssh;
mod table;
#[cfg(test)]
pub(crate) mod tests;
mod tree;
mod vars;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use loopbot_manifest::Span;
use loopbot_model::text;

pub(crate) use self::folder::translate_folder;
pub(crate) use self::tree::without_tags;
use self::vars::Vars;
use crate::notes::Notes;
use crate::read::Field;
use crate::{Files, HOSTS, Options, Source};

const ALL: &str = "all";
const UNGROUPED: &str = "ungrouped";
const CORRECT_IT: &str = "Correct it, or move it away.";
const MOST_HOSTS: usize = 10_000;

#[derive(Default)]
struct Inventory {
    hosts: BTreeMap<String, Member>,
    groups: BTreeMap<String, Member>,
    /// The settings of `ansible.cfg`, as the vars that would override them.
    defaults: Vars,
}

/// A place in one of the inventory's files. Places sort in the order in which Ansible reads them.
#[derive(Default, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Place {
    file: usize,
    start: usize,
    end: usize,
}

/// One of the inventory's files, by its number and its notes.
#[derive(Clone, Copy)]
struct File<'a> {
    number: usize,
    notes: &'a Notes,
}

/// Where reports go: to the notes of the whole source, or to those of one of its files. For a source that is one file,
/// these are the same.
#[derive(Clone, Copy)]
struct Reports<'a> {
    whole: &'a Notes,
    files: &'a [Notes],
}

/// A host or a group.
#[derive(Default)]
struct Member {
    place: Place,
    parents: BTreeSet<String>,
    vars: Vars,
    /// The vars that come from files in `group_vars` or `host_vars`.
    filed: Filed,
}

#[derive(Default)]
struct Filed {
    beside: Vars,
    /// The vars from the folder in which Ansible is run.
    project: Vars,
}

/// Translates an inventory. `root` is its YAML tree, or `None` for an INI file.
pub(crate) fn translate(root: Option<Field>, source: &Source, options: &Options, notes: &Notes) -> Option<Files> {
    let mut inventory = Inventory::new();
    inventory.read(root, File { number: 0, notes });
    write(inventory, source, options, Reports { whole: notes, files: std::slice::from_ref(notes) })
}

/// Adds the vars from outside the inventory's own files, and writes the hosts.
fn write(mut inventory: Inventory, source: &Source, options: &Options, reports: Reports) -> Option<Files> {
    let notes = reports.whole;
    let files = &options.surroundings.files;
    beside::read(source, Path::new(""), files, |filed| &mut filed.beside, notes, &mut inventory);
    project::read(source, &options.surroundings.projects, notes, &mut inventory);
    let depths = inventory.depths(reports)?;
    if inventory.hosts.is_empty() && !notes.has_refused() && !reports.files.iter().any(Notes::has_refused) {
        notes.refuse_file("this inventory has no hosts", "List them under a group.");
    }

    let mut hosts: Vec<_> = inventory.hosts.iter().collect();
    hosts.sort_by_key(|(_, host)| host.place);
    let mut tables = table::Tables::new(reports);
    for (name, host) in hosts {
        let groups = inventory.groups_of(host, &depths);
        let own = groups.iter().copied().filter(|group| ![ALL, UNGROUPED].contains(group)).collect();
        tables.add(name, host.place, own, &inventory.vars_of(host, &groups));
    }
    let name = source.path.file_name().or(source.folder.file_name()).unwrap_or_default();
    Some(Files::from([(HOSTS.to_owned(), tables.finish(&name.to_string_lossy()))]))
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

impl Place {
    fn span(self) -> Span {
        Span { start: self.start, end: self.end }
    }
}

impl File<'_> {
    fn place(self, Span { start, end }: Span) -> Place {
        Place { file: self.number, start, end }
    }
}

impl<'a> Reports<'a> {
    fn about(self, place: Place) -> &'a Notes {
        self.files.get(place.file).unwrap_or(self.whole)
    }

    fn refuse(self, place: Place, message: &str, help: &str) {
        refuse(self.about(place), place.span(), message, help);
    }

    fn differs(self, place: Option<Place>, sentences: &str) {
        place.map_or(self.whole, |place| self.about(place)).differs(place.map(Place::span), sentences);
    }
}

impl Inventory {
    fn new() -> Self {
        Self { groups: BTreeMap::from([(ALL.into(), Member::default())]), ..Self::default() }
    }

    /// Adds what one file says. `root` is its YAML tree, or `None` for an INI file.
    fn read(&mut self, root: Option<Field>, file: File) {
        match root {
            Some(root) => tree::read(root, file, self),
            None => ini::read(file, self),
        }
    }

    fn group(&mut self, name: &str, place: Place) -> &mut Member {
        self.groups.entry(name.into()).or_insert_with(|| Member { place, ..Member::default() })
    }

    /// Adds each host that `written` stands for.
    fn add_hosts(&mut self, written: &str, group: &str, vars: &Vars, span: Span, file: File) {
        let place = file.place(span);
        let (names, port) = match pattern::expand(written, MOST_HOSTS.saturating_sub(self.hosts.len())) {
            Ok(expanded) => expanded,
            Err(why) => return refuse(file.notes, span, &format!("this host {why}"), pattern::HELP),
        };
        for name in names {
            // As in Ansible, only a host's first mention can give it a port in this way.
            let first = || port.map(|port| vars::named("ansible_port", port.into(), Some(place))).into_iter().collect();
            let host = self.hosts.entry(name).or_insert_with(|| Member { place, vars: first(), ..Member::default() });
            host.parents.insert(group.into());
            host.vars.extend(vars.clone());
        }
    }

    /// Returns how far below `all` each group is, by the longest path. If the groups form a cycle, it refuses the file.
    fn depths(&self, reports: Reports) -> Option<BTreeMap<&str, usize>> {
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
                reports.refuse(
                    left[0].1.place,
                    &format!("a group is its own child, among {names}"),
                    "Break the cycle.",
                );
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

    fn vars_of(&self, host: &Member, names: &[&str]) -> Vars {
        let groups = || names.iter().filter_map(|name| self.groups.get(*name));
        let others = || names.iter().filter(|name| **name != ALL).filter_map(|name| self.groups.get(*name));
        let mut layers = vec![&self.defaults];
        layers.extend(groups().map(|group| &group.vars));
        layers.extend(self.groups.get(ALL).into_iter().flat_map(|all| [&all.filed.beside, &all.filed.project]));
        layers.extend(others().map(|group| &group.filed.beside));
        layers.extend(others().map(|group| &group.filed.project));
        layers.extend([&host.vars, &host.filed.beside, &host.filed.project]);
        layers.into_iter().flat_map(Vars::clone).collect()
    }
}
