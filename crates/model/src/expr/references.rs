//! The names that an expression reads.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use regex::{Captures, Regex};

use super::JINJA;

static SUBSCRIPT: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"\[\s*(?:'([\w.-]+)'|"([\w.-]+)"|-?\d*:[-\d:]*)\s*\]"#).expect("the pattern is valid")
});

/// The dotted names that an expression reads, such as `steps.plan.ok`.
#[derive(Debug, Default, Clone, PartialEq, Eq)]
pub struct References(pub BTreeSet<String>);

impl References {
    /// Whether `path` is read, in whole or in part, or as part of something larger.
    pub fn touch(&self, path: &str) -> bool {
        let within = |inner: &str, outer: &str| {
            inner.strip_prefix(outer).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
        };
        self.0.iter().any(|name| within(name, path) || within(path, name))
    }

    pub(super) fn of(template: &str) -> Self {
        Self(paths(template).iter().map(|path| path.join(".")).collect())
    }
}

impl FromIterator<References> for References {
    fn from_iter<I: IntoIterator<Item = References>>(all: I) -> Self {
        Self(all.into_iter().flat_map(|references| references.0).collect())
    }
}

/// Returns each name that a template reads as a path, such as `steps`, `plan`, `ok`.
///
/// Jinja reports only chains of dots. It stops at `steps['a-b']` and overlooks what is sliced, so both are rewritten
/// into forms that it does report.
pub fn paths(template: &str) -> BTreeSet<Vec<String>> {
    let mut keys = Vec::new();
    let dotted = SUBSCRIPT.replace_all(template, |found: &Captures| {
        let before = &template[..found.get_match().start()];
        // Brackets that do not follow a name or another subscript are a list.
        if !before.ends_with(|c: char| c.is_alphanumeric() || c == '_' || c == ']') {
            return found[0].to_owned();
        }
        let Some(key) = found.get(1).or(found.get(2)) else { return "[0]".to_owned() };
        keys.push(key.as_str().to_owned());
        format!(".__key{}", keys.len() - 1)
    });
    let restore = |part: &str| {
        let key = part.strip_prefix("__key").and_then(|number| keys.get(number.parse::<usize>().ok()?));
        key.map_or(part, String::as_str).to_owned()
    };
    let names = |source: &str| JINJA.template_from_str(source).map(|parsed| parsed.undeclared_variables(true));
    let is_builtin = |name: &str| JINJA.globals().any(|(global, _)| global == name);
    // `parse` has refused whatever does not compile.
    let names = names(&dotted).or_else(|_| names(template)).unwrap_or_default();
    names.iter().filter(|name| !is_builtin(name)).map(|name| name.split('.').map(restore).collect()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::expr::Condition;

    fn dotted(template: &str) -> Vec<String> {
        paths(template).iter().map(|path| path.join(" ")).collect()
    }

    #[test]
    fn subscripts_and_slices_are_seen_through() {
        assert_eq!(dotted(r#"{{ steps['a-b'].hosts["web.1"]['ok'] }}"#), ["steps a-b hosts web.1 ok"]);
        assert_eq!(dotted("{{ steps.a.stdout[:10] }}"), ["steps a stdout"]);
        assert_eq!(dotted("{{ params.x in ['a'] }} {{ steps[params.y].ok }}"), ["params x", "params y", "steps"]);
    }

    #[test]
    fn references_are_dotted_names() {
        let references = Condition::parse("findings.open | length < range(3) | length").unwrap().references();
        assert_eq!(references.0, BTreeSet::from(["findings.open".to_owned()]));
        assert!(references.touch("findings") && references.touch("findings.open.0"));
        assert!(!references.touch("findings.next") && !references.touch("find"));
    }
}
