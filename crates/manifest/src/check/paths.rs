//! The names that an expression reads, each as a path such as `steps`, `plan`, `ok`.
//!
//! Jinja reports only chains of dots. It stops at `steps['a-b']` and overlooks what is sliced, so both are rewritten
//! into forms that it does report.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use loopbot_model::expr::Template;
use regex::{Captures, Regex};

static SUBSCRIPT: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"\[\s*(?:'([\w.-]+)'|"([\w.-]+)"|-?\d*:[-\d:]*)\s*\]"#).expect("the pattern is valid")
});

static DASHED: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\.((\w+)(?:-+\w+)+)").expect("the pattern is valid"));

pub(super) type Path = Vec<String>;

pub(super) fn paths(template: &str) -> BTreeSet<Path> {
    let mut keys = Vec::new();
    let dotted = SUBSCRIPT.replace_all(template, |found: &Captures| {
        let before = &template[..found.get_match().start()];
        // After anything else, the brackets are a list.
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
    let references = Template::parse(&dotted).or_else(|_| Template::parse(template)).map(|it| it.references());
    references.unwrap_or_default().0.iter().map(|name| name.split('.').map(restore).collect()).collect()
}

/// Finds each `steps.a-b`, which Jinja reads as a subtraction, where `a-b` is a name. Returns the template as it was
/// meant, and those names.
pub(super) fn mend_dashes(template: &str, is_name: impl Fn(&str) -> bool) -> (String, Vec<String>) {
    let read = paths(template);
    let mut names = Vec::new();
    let mended = DASHED.replace_all(template, |found: &Captures| {
        let (name, head) = (&found[1], &found[2]);
        if !is_name(name) || !read.iter().any(|path| path.last().is_some_and(|last| last == head)) {
            return found[0].to_owned();
        }
        names.push(name.to_owned());
        format!("['{name}']")
    });
    (mended.into_owned(), names)
}

#[cfg(test)]
mod tests {
    use super::*;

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
    fn a_subtraction_is_left_alone() {
        let (mended, names) = mend_dashes("{{ steps.a-b.ok }} {{ params.n-1 }}", |name| name == "a-b");
        assert_eq!((&*mended, &names[..]), ("{{ steps['a-b'].ok }} {{ params.n-1 }}", &["a-b".to_owned()][..]));
    }
}
