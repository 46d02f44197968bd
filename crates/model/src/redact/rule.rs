//! How a password is found by what stands around it: a pattern finds a value, and a function judges it.

use std::ops::Range;
use std::sync::LazyLock;

use regex::bytes::{Captures, Regex};

use super::{commands, compile, names, urls, values};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Certainty {
    Unlikely,
    Likely,
    Sure,
}

/// The groups that may hold the secret. The first three are within quotes.
const VALUE_GROUPS: [&str; 4] = ["escaped", "double", "single", "value"];
pub(super) const QUOTED: &str = r#"\\"(?<escaped>[^"\\\n]*)\\"|"(?<double>(?:[^"\\\n]|\\.)*)"|'(?<single>[^'\n]*)'"#;
pub(super) const WORD: &str = r#"(?<value>(?:[^\s\x00"'\\]|["'][A-Za-z0-9]|\\[^\s"'])+)"#;
pub(super) const QUOTE: &str = r#"(?:\\?["'])?"#;
/// Matches the gap between two arguments, on a command line or in a list such as `['mysql', '-u', 'root']`.
pub(super) const GAP: &str = r#"(?:\\?["'], ?| +)"#;

/// A rule sees at most this many bytes after a value. None needs more, and one line can be megabytes long.
const MOST_LOOKED_AHEAD: usize = 200;

/// A value that a pattern has found.
pub(super) struct Found<'t> {
    groups: Captures<'t>,
    pub value: &'t str,
    /// What follows the value on its line.
    pub after: &'t str,
}

impl Found<'_> {
    /// Returns the text of a named group, which is empty if that group did not match.
    pub fn group(&self, name: &str) -> &str {
        self.groups.name(name).and_then(|group| str::from_utf8(group.as_bytes()).ok()).unwrap_or_default()
    }

    pub fn is_quoted(&self) -> bool {
        self.groups.name("value").is_none()
    }
}

pub(super) struct Rule {
    pattern: Regex,
    judge: fn(&Found) -> Certainty,
}

pub(super) fn rule(pattern: &str, judge: fn(&Found) -> Certainty) -> Rule {
    Rule { pattern: compile(pattern), judge }
}

/// A quick pattern that shows whether some rules can match at all, and those rules.
type Family = (Regex, &'static LazyLock<Vec<Rule>>);

/// A family's rules can match only if its quick pattern does. Most text matches none, and need not wait for the rules
/// to be compiled.
static FAMILIES: LazyLock<[Family; 3]> = LazyLock::new(|| {
    [
        (compile(urls::SIGNS), &urls::RULES),
        (compile(names::SIGNS), &names::RULES),
        (compile(commands::SIGNS), &commands::RULES),
    ]
});

/// Returns the byte ranges of the secrets that are at least this certain.
pub(super) fn find(text: &str, least: Certainty) -> Vec<Range<usize>> {
    let mut places = Vec::new();
    let families = FAMILIES.iter().filter(|(signs, _)| signs.is_match(text.as_bytes()));
    for Rule { pattern, judge } in families.flat_map(|(_, rules)| rules.iter()) {
        let mut from = 0;
        while let Some(groups) = pattern.captures_at(text.as_bytes(), from) {
            let Some(place) = VALUE_GROUPS.iter().find_map(|group| groups.name(group)) else { break };
            let mut found = Found { groups, value: text.get(place.range()).unwrap_or_default(), after: "" };
            if !found.is_quoted() {
                found.value = found.value.trim_end_matches([',', ';', ')', '}', '.', '\r']);
            }
            let end = place.start() + found.value.len();
            let ahead = text.get(end..text.floor_char_boundary(end + MOST_LOOKED_AHEAD));
            found.after = ahead.and_then(|ahead| ahead.lines().next()).unwrap_or_default();
            let is_secret = judge(&found) >= least && values::at_most(&found) >= least;
            places.extend(is_secret.then(|| place.start()..end));
            // A harmless value may itself contain a secret's name, so the search goes on from its start.
            from = if is_secret { place.end() } else { place.start() };
        }
    }
    places
}
