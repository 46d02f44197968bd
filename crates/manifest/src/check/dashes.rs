//! A name with a dash in it, written where Jinja reads the dash as a minus.

use std::sync::LazyLock;

use loopbot_model::expr::paths;
use regex::{Captures, Regex};

static DASHED: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\.((\w+)(?:-+\w+)+)").expect("the pattern is valid"));

/// Finds each `steps.a-b`, which Jinja reads as a subtraction, where `a-b` is a name. Returns the template as it was
/// meant, and those names.
pub(super) fn mend_dashes(template: &str, is_name: impl Fn(&str) -> bool) -> (String, Vec<String>) {
    let read = paths(template);
    let mut names = Vec::new();
    let mended = DASHED.replace_all(template, |found: &Captures| {
        let name = &found[1];
        let head = &found[2];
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

    #[test]
    fn a_subtraction_is_left_alone() {
        let (mended, names) = mend_dashes("{{ steps.a-b.ok }} {{ params.n-1 }}", |name| name == "a-b");
        assert_eq!((&*mended, &names[..]), ("{{ steps['a-b'].ok }} {{ params.n-1 }}", &["a-b".to_owned()][..]));
    }
}
