//! Where an expression takes a host's var and falls back on a param, a value that a person has typed wins.

use std::borrow::Cow;
use std::sync::LazyLock;

use regex::{Captures, Regex};

const VAR: &str = r#"host\.vars(?:\.\w+|\[['"][\w-]+['"]\])"#;
const PARAM: &str = r#"(?<whole>params(?:\.|\[['"])(?<param>[\w-]+)(?:['"]\])?)"#;

/// The ways to fall back from a var to a param. `or` and `if` bind loosely, so those two forms count only where they
/// fill a pair of brackets.
static FALLBACKS: LazyLock<[Regex; 2]> = LazyLock::new(|| {
    let default = r"\s*\|\s*(?:default|d)\(\s*";
    let choice = format!(r#"or|if\s+(?:{VAR}(?:\s+is\s+defined)?|['"][\w-]+['"]\s+in\s+host\.vars)\s+else"#);
    [
        format!(r"\b(?<vars>{VAR}(?:{default}{VAR}\s*\))*){default}{PARAM}\s*(?:,\s*true\s*)?\)"),
        format!(r"(?<open>\{{\{{-?|\()\s*(?<vars>{VAR})\s+(?:{choice})\s+{PARAM}\s*(?<close>-?\}}\}}|\))"),
    ]
    .map(|pattern| Regex::new(&pattern).expect("the pattern is valid"))
});

static VAR_NAME: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r#"host\.vars(?:\.|\[['"])([\w-]+)"#).expect("the pattern is valid"));

/// Replaces each fallback from a var to a param with the param alone, if that param is one of `typed`.
pub(super) fn prefer_typed<'s>(source: &'s str, typed: &[String]) -> Cow<'s, str> {
    if typed.is_empty() {
        return source.into();
    }
    let choose = |found: &Captures| match typed.iter().any(|name| *name == found["param"]) {
        true => ["open", "whole", "close"].iter().filter_map(|group| Some(found.name(group)?.as_str())).collect(),
        false => found[0].to_owned(),
    };
    FALLBACKS.iter().fold(source.to_owned(), |source, form| form.replace_all(&source, choose).into_owned()).into()
}

/// The names of the vars that this source takes before it falls back on this param.
pub fn vars_before(source: &str, param: &str) -> Vec<String> {
    let choices = FALLBACKS.iter().flat_map(|form| form.captures_iter(source)).filter(|found| &found["param"] == param);
    let names =
        |found: Captures| VAR_NAME.captures_iter(&found["vars"]).map(|var| var[1].to_owned()).collect::<Vec<_>>();
    choices.flat_map(names).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::expr::{Scope, Template};

    fn render(source: &str) -> String {
        let values = json!({"host": {"vars": {"limit": 5, "most": 7}}, "params": {"limit": 99, "other": 1}});
        Template::parse(source).unwrap().render(&Scope::new(&values).with_typed(vec!["limit".into()])).unwrap()
    }

    #[test]
    fn a_typed_value_wins_over_any_var_that_falls_back_on_it() {
        for source in [
            "{{ host.vars.limit | default(params.limit) }}",
            "{{ host.vars['most']|d(params['limit'], true) | int }}",
            "{{ host.vars.none | default(host.vars.most) | default(params.limit) }}",
            "{{ host.vars.limit or params.limit }}",
            "{{ (host.vars.limit if host.vars.limit is defined else params.limit) | int }}",
        ] {
            assert_eq!(render(source), "99", "{source}");
        }
    }

    #[test]
    fn anywhere_else_a_var_is_what_the_config_says() {
        assert_eq!(render("{{ host.vars.limit == params.limit }}"), "false");
        assert_eq!(render("{{ [params.limit, host.vars.limit] | min }}"), "5");
        assert_eq!(render("{{ host.vars.limit }}/{{ params.limit }}"), "5/99");
        assert_eq!(render("{{ 5 == host.vars.limit or params.limit }}"), "true");
        assert_eq!(render("{{ host.vars.most | default(params.other) }}"), "7");
    }
}
