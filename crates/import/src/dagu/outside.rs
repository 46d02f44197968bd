//! The variables that a workflow takes from outside itself: its secrets, and those that nothing in it sets.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use loopbot_model::{may_name_a_secret, text};
use regex::Regex;

use super::Translator;
use super::params;
use super::scope::{AMBIENT, Reference};
use super::value::Variables;
use crate::read::{Field, Keys, Unknown};

/// The starts of the names that a shell, the bot or the translated step sets by itself.
const SET_ELSEWHERE: &[&str] = &[
    "BASH",
    "DAGU_OUTPUT_FILE",
    "EUID",
    "FUNCNAME",
    "HOSTNAME",
    "LINENO",
    "LOOP_",
    "OLDPWD",
    "OPTARG",
    "OPTIND",
    "PIPESTATUS",
    "PPID",
    "RANDOM",
    "REPLY",
    "SECONDS",
];

impl Translator<'_> {
    /// Reads the workflow's `secrets`. Wherever Dagu fetches one from, the bot reads it from its own environment.
    pub fn read_secrets(&mut self, root: &Keys<'_>) {
        for item in root.get("secrets").and_then(Field::list).unwrap_or_default() {
            let Some(keys) = item.keys("a secret", Unknown::Matters) else { continue };
            for source in ["provider", "key", "options"] {
                keys.get(source);
            }
            let name = keys.require("name").and_then(|name| params::variable(name.words()?, name));
            keys.finish();
            name.into_iter().for_each(|name| self.add_secret(name, item));
        }
    }

    /// Takes `NAME: ${NAME}` in the workflow's `env` for a secret if its name suggests one, and returns whether it did.
    /// That is how a workflow passes on a variable from Dagu's own environment.
    pub fn passes_on_a_secret(&mut self, name: &str, value: Field, known: &Variables) -> bool {
        let text = value.part.or(value.spelled()).unwrap_or_default();
        let is_itself = Reference::starting(text).is_some_and(|it| it.written == text && it.name == name);
        let is_a_secret = is_itself && !self.is_set_up && known.get(name).is_none() && may_name_a_secret(name);
        if is_a_secret {
            self.add_secret(name, value);
        }
        is_a_secret
    }

    fn add_secret(&mut self, name: &str, at: Field) {
        at.differs(format!(
            "`{name}` is among the `secrets` of each command. Set it, or `{name}_FILE`, in the bot's environment. A \
             command fails without it."
        ));
        self.secrets.insert(name.into());
    }

    /// Records the variables that `code` reads, and that neither it nor the workflow sets. Only names of four or more
    /// capitals count, since others often belong to awk or to a loop in the code.
    pub fn note_unset(&self, code: &str, known: &Variables) {
        static READ: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(r"(?-u)(\$\{?)?\b([A-Z][A-Z0-9_]{3,})\b(=?)").expect("the pattern is valid"));
        let (mut read, mut set) = (BTreeSet::new(), BTreeSet::new());
        for found in READ.captures_iter(code) {
            let name = found.get(2).map_or("", |name| name.as_str());
            let before = &code[..found.get_match().start()];
            let word_before = before.strip_suffix(' ').and_then(|rest| rest.rsplit(char::is_whitespace).next());
            // `NAME=$NAME`, as in an argument for `docker -e`, passes the variable on without giving it a value.
            let is_passed_on = Reference::starting(code[found.get_match().end()..].trim_start_matches('"'))
                .is_some_and(|value| value.name == name);
            if found.get(1).is_some() {
                read.insert(name);
            } else if (&found[3] == "=" && !is_passed_on) || matches!(word_before, Some("for" | "read" | "-r")) {
                set.insert(name);
            }
        }
        let is_set = |name: &str| {
            known.get(name).is_some()
                || self.secrets.contains(name)
                || AMBIENT.contains(&name)
                || SET_ELSEWHERE.iter().any(|start| name.starts_with(start))
        };
        self.unset.borrow_mut().extend(read.difference(&set).filter(|name| !is_set(name)).map(|it| format!("`{it}`")));
    }

    pub fn tell_of_unset(&self, root: &Keys<'_>) {
        let names = self.unset.borrow();
        if !names.is_empty() {
            let words = format!(
                "Commands read variables that the workflow does not set: {}. If Dagu had them from its environment, a \
                 `.env` file or its base config, add them to the manifest's `env` or `secrets`.",
                text::list(names.iter(), 20)
            );
            root.whole.notes.differs(None, words);
        }
    }
}
