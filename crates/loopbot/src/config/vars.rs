//! A host's vars: its own, and those that `[groups.NAME.vars]` gives it.

use std::collections::{BTreeMap, BTreeSet};

use loopbot_manifest::Span;
use loopbot_model::{Config, text};
use serde_json::Value;
use toml::Spanned;

use super::table::Table;

type Vars = BTreeMap<String, Value>;

/// Every `[groups.NAME]` section, by name.
pub(super) struct GroupVars(BTreeMap<String, Group>);

struct Group {
    span: Span,
    vars: Vars,
}

/// Two of a host's groups give one var different values.
struct Conflict<'a> {
    var: &'a str,
    groups: [&'a str; 2],
}

impl GroupVars {
    pub fn read(top: &mut Table) -> Self {
        let mut groups = BTreeMap::new();
        for mut table in top.tables("groups") {
            groups.insert(table.name.clone(), Group { span: table.span, vars: take(&mut table) });
            table.finish();
        }
        Self(groups)
    }

    /// All the vars of the host whose section is `host`. Each conflict between its groups is reported as an error.
    pub fn for_host(&self, host: &Table, groups: &[String], own: Vars) -> Vars {
        let (vars, conflicts) = self.merge(groups, own);
        for Conflict { var, groups: [first, second] } in conflicts {
            let name = &host.name;
            host.error(
                host.span,
                format!("`{name}` gets different values for `{var}` from its groups `{first}` and `{second}`"),
                format!("Set `{var}` in the `vars` of `{name}`, or give it the same value in both groups."),
            );
        }
        vars
    }

    fn merge<'a>(&'a self, groups: &'a [String], own: Vars) -> (Vars, Vec<Conflict<'a>>) {
        let mut inherited: BTreeMap<&str, (&str, &Value)> = BTreeMap::new();
        let mut conflicts = Vec::new();
        for (name, group) in groups.iter().filter_map(|name| Some((name, self.0.get(name)?))) {
            for (var, value) in group.vars.iter().filter(|(var, _)| !own.contains_key(*var)) {
                let (first_group, first_value) = *inherited.entry(var).or_insert((name, value));
                if first_value != value {
                    conflicts.push(Conflict { var, groups: [first_group, name] });
                }
            }
        }
        let inherited = inherited.into_iter().map(|(var, (_, value))| (var.to_owned(), value.clone()));
        (inherited.chain(own).collect(), conflicts)
    }

    /// Call this once the hosts have been read. It only warns, so that a group's last host can be removed at once.
    pub fn warn_of_unused(&self, top: &Table, settings: &Config) {
        let used: BTreeSet<&str> = settings.hosts.values().flat_map(|host| &host.groups).map(String::as_str).collect();
        for (name, group) in self.0.iter().filter(|(name, _)| !used.contains(name.as_str())) {
            let help = match text::closest(name, used.iter().copied()) {
                _ if settings.hosts.contains_key(name.as_str()) => {
                    format!("`{name}` is a host. Put these vars in its own `vars`.")
                }
                Some(meant) => format!("Did you mean `{meant}`?"),
                None => format!("Add `{name}` to the `groups` of a host, or remove this section."),
            };
            top.warning(group.span, format!("no host belongs to the group `{name}`"), help);
        }
    }
}

/// Takes the `vars` key of a host or a group.
pub(super) fn take(table: &mut Table) -> Vars {
    let vars = table.take::<toml::Table>("vars", "{ services = [\"nginx\"] }").map(Spanned::into_inner);
    vars.into_iter().flatten().map(|(name, value)| (name, as_json(value))).collect()
}

fn as_json(value: toml::Value) -> Value {
    match value {
        toml::Value::String(text) => text.into(),
        toml::Value::Integer(number) => number.into(),
        toml::Value::Float(number) => number.into(),
        toml::Value::Boolean(flag) => flag.into(),
        toml::Value::Datetime(time) => time.to_string().into(),
        toml::Value::Array(items) => items.into_iter().map(as_json).collect(),
        toml::Value::Table(table) => table.into_iter().map(|(key, value)| (key, as_json(value))).collect(),
    }
}
