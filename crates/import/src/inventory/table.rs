//! Writes `[hosts.NAME]`, and says what was left out of it.

use std::collections::{BTreeMap, BTreeSet};

use loopbot_model::{Reach, text};
use serde_json::Value;

use super::ssh::{self, Connection};
use super::vars::{self, Scope, Unfit, Vars};
use super::{Place, Reports};

/// Why a var is left out.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum LeftOut {
    Unfit(Unfit),
    Null,
    Become,
    Ansibles,
}

pub(super) struct Tables<'a> {
    reports: Reports<'a>,
    /// The names that the hosts so far have in the config.
    names: BTreeSet<String>,
    tables: Vec<String>,
    /// Lines for `ssh_config`, and the addresses that need them.
    ssh_config: BTreeMap<Vec<String>, BTreeSet<String>>,
    left_out: BTreeMap<LeftOut, BTreeSet<(String, Option<Place>)>>,
}

impl<'a> Tables<'a> {
    pub fn new(reports: Reports<'a>) -> Self {
        let (names, ssh_config, left_out) = Default::default();
        Self { reports, names, tables: Vec::new(), ssh_config, left_out }
    }

    pub fn add(&mut self, host: &str, place: Place, groups: BTreeSet<&str>, vars: &Vars) {
        let scope = Scope { host, vars };
        let Connection { reach, address, settings } = match ssh::way(&scope) {
            Ok(way) => way,
            Err(wrong) => return self.reports.refuse(wrong.place.unwrap_or(place), &wrong.message, wrong.help),
        };
        let mut table = format!("[hosts.{}]\n", key(&self.name(host, place)));
        table += &match reach {
            Reach::Local => "local = true\n".to_owned(),
            Reach::Ssh(destination) => format!("ssh = {}\n", string(&destination)),
        };
        if !groups.is_empty() {
            table += &format!("groups = [{}]\n", groups.into_iter().map(string).collect::<Vec<_>>().join(", "));
        }
        let pairs = self.pairs(&scope);
        if !pairs.is_empty() {
            table += &format!("vars = {{ {} }}\n", pairs.join(", "));
        }
        self.tables.push(table);

        for (_, place) in &settings {
            let words = "Key files, ssh arguments and the port of an IPv6 address belong in `ssh_config`, and do not \
                         apply until they are there. A comment above the tables has the lines to add.";
            self.reports.differs(*place, words);
        }
        if !settings.is_empty() {
            self.ssh_config.entry(settings.into_iter().map(|(line, _)| line).collect()).or_default().insert(address);
        }
    }

    fn name(&mut self, host: &str, place: Place) -> String {
        let name = host.replace(|c: char| !c.is_alphanumeric() && !"._-".contains(c), "-");
        let name = name.trim_start_matches(|c: char| !c.is_alphanumeric()).to_owned();
        if name.is_empty() || !self.names.insert(name.clone()) {
            let help = "Give it a name of letters, digits, `.`, `_` and `-`, and its address in `ansible_host`.";
            self.reports.refuse(place, &format!("`{host}` cannot be the name of a host"), help);
        } else if name != host {
            self.reports.differs(Some(place), &format!("`{host}` cannot be a name here, so it is called `{name}`."));
        }
        name
    }

    fn pairs(&mut self, scope: &Scope) -> Vec<String> {
        let mut pairs = Vec::new();
        for (name, var) in scope.vars.iter().filter(|(name, _)| !ssh::is_about_reaching(name)) {
            let written = match scope.value(name, &var.value) {
                _ if name == vars::PRIORITY => continue,
                Err(unfit) => Err(LeftOut::Unfit(unfit)),
                Ok(_) if name.starts_with("ansible_become") || name.starts_with("ansible_sudo") => Err(LeftOut::Become),
                Ok(_) if name.starts_with("ansible_") => Err(LeftOut::Ansibles),
                Ok(value) => inline(&value).ok_or(LeftOut::Null),
            };
            match written {
                Ok(value) => pairs.push(format!("{} = {value}", key(name))),
                Err(why) => _ = self.left_out.entry(why).or_default().insert((name.clone(), var.place)),
            }
        }
        pairs
    }

    pub fn finish(self, file: &str) -> String {
        for (why, vars) in &self.left_out {
            let names: BTreeSet<_> = vars.iter().map(|(name, _)| format!("`{name}`")).collect();
            let words = format!("Left out: {}. {}", text::list(names, 30), why.in_words());
            for (_, place) in vars {
                self.reports.differs(*place, &words);
            }
        }
        let mut head = format!("# Imported from {}.\n", text::one_line(file, 200));
        if !self.ssh_config.is_empty() {
            head += "# These hosts also need the following in ssh_config:\n";
        }
        for (lines, addresses) in self.ssh_config {
            head += &format!("#\n#   Host {}\n", Vec::from_iter(addresses).join(" "));
            head.extend(lines.iter().map(|line| format!("#     {line}\n")));
        }
        format!("{head}\n{}", self.tables.join("\n"))
    }
}

impl LeftOut {
    fn in_words(self) -> &'static str {
        match self {
            Self::Unfit(Unfit::Secret) => {
                "What may be a secret is never written out. loopbot logs in with keys, and cannot answer sudo's prompt."
            }
            Self::Unfit(Unfit::Template) => "Only Ansible can fill in such a template; add its value by hand.",
            Self::Null => "The config has no null.",
            Self::Become => "Steps and plans run as the ssh user, so write `sudo -n` in the commands that need it.",
            Self::Ansibles => "Such settings are Ansible's own.",
        }
    }
}

fn string(text: &str) -> String {
    // A JSON string is also a valid TOML string, except that TOML requires DEL to be escaped.
    Value::from(text).to_string().replace('\u{7f}', "\\u007f")
}

fn key(name: &str) -> String {
    let is_bare = !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c));
    if is_bare { name.into() } else { string(name) }
}

/// Writes a value as inline TOML. Returns `None` if it holds a null, which TOML lacks.
fn inline(value: &Value) -> Option<String> {
    Some(match value {
        Value::Null => return None,
        Value::String(text) => string(text),
        Value::Number(number) if number.is_u64() && !number.is_i64() => string(&number.to_string()),
        Value::Bool(_) | Value::Number(_) => value.to_string(),
        Value::Array(items) => format!("[{}]", items.iter().map(inline).collect::<Option<Vec<_>>>()?.join(", ")),
        Value::Object(all) => {
            let pairs = all.iter().map(|(name, value)| Some(format!("{} = {}", key(name), inline(value)?)));
            format!("{{ {} }}", pairs.collect::<Option<Vec<_>>>()?.join(", "))
        }
    })
}
