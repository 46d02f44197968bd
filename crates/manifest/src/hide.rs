//! Keeps keys and passwords out of the line that a mistake's report quotes.
//!
//! Each hidden byte becomes one star, so a mark under the line stays in place.

use std::ops::Range;
use std::sync::LazyLock;

use regex::{Captures, Regex};

fn stars(text: &str) -> String {
    "*".repeat(text.len())
}

/// Hides the password and the path of each web address, because a pager's or a rota's path is its key. An address may
/// lack its scheme. A `{{ template }}` in a path stays visible.
pub(crate) fn addresses(line: &str) -> String {
    static ADDRESS: LazyLock<Regex> = LazyLock::new(|| {
        let with_scheme = r#"://(?<user>[^\s"']*@)?[^\s"'/?]*"#;
        let without = r#"(?:^|[\s"'=\[])[\w-]+(?:(?:\.[\w-]+)+(?::\d+)?|:\d+)"#;
        let path = r#"[/?](?<path>(?:\{\{.*?\}\}|[^\s"'])+)"#;
        Regex::new(&format!("(?:{with_scheme}|{without})(?:{path})?")).expect("a valid pattern")
    });
    static PIECE: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"(?<template>\{\{.*?\}\})|[^@]").expect("a valid pattern"));
    let mut shown = line.to_owned();
    let parts = ADDRESS.captures_iter(line).flat_map(|found| [found.name("user"), found.name("path")]);
    for part in parts.flatten() {
        let hide = |piece: &Captures<'_>| piece.name("template").map_or(stars(&piece[0]), |kept| kept.as_str().into());
        shown.replace_range(part.range(), &PIECE.replace_all(part.as_str(), hide));
    }
    shown
}

/// Hides every letter and digit of a TOML line, apart from a section's header, the line's first key and the `kept`
/// range. Quotes and brackets stay, since they are often the mistake.
pub(crate) fn values(line: &str, kept: &Range<usize>) -> String {
    static KEY: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"^\s*(\[[^=]*$|[\w.-]+\s*(=|:\s))").expect("a valid pattern"));
    let start = KEY.find(line).map_or(0, |key| key.end());
    let show = |(at, letter): (usize, char)| match at < start || kept.contains(&at) || !letter.is_alphanumeric() {
        true => letter.to_string(),
        false => "*".repeat(letter.len_utf8()),
    };
    line.char_indices().map(show).collect()
}

/// Hides what `words` quote in backticks from `line`, as far as it is hidden in `shown`. A quotation may be cut short.
pub(crate) fn in_quotations(words: &str, line: &str, shown: &str) -> String {
    let hide = |(nth, piece): (usize, &str)| {
        let quoted = piece.trim_matches(['\'', '…']);
        let place = line.find(quoted).filter(|_| nth % 2 == 1);
        let hidden = place.and_then(|at| shown.get(at..at + quoted.len()));
        hidden.map_or_else(|| piece.to_owned(), |hidden| piece.replacen(quoted, hidden, 1))
    };
    words.split('`').enumerate().map(hide).collect::<Vec<_>>().join("`")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_keeps_only_its_host() {
        for (line, shown) in [
            ("url = 'https://a.example/k', 'http://b?k=é'", "url = 'https://a.example/*', 'http://b?****'"),
            ("db = postgres://bot:p/w@d@db:5432/bot", "db = postgres://*******@*@db:5432/***"),
            ("- webhook: localhost:9/key", "- webhook: localhost:9/***"),
            ("url = \"hooks.example/{{ id }}/key", "url = \"hooks.example/{{ id }}****"),
        ] {
            assert_eq!(addresses(line), shown);
        }
        for line in ["script: checks/disk.sh", "run: cat /etc/conf.d/a ./b.d/c", "timezone = 'Europe/Paris'"] {
            assert_eq!(addresses(line), line);
        }
    }

    #[test]
    fn a_line_that_is_not_understood_keeps_only_its_key_and_its_punctuation() {
        assert_eq!(values("header = { A = “key é” }", &(11..12)), "header = { A = “*** **” }");
        assert_eq!(values("[people.ana", &(0..0)), "[people.ana");
        assert_eq!(values("xoxb-12", &(0..0)), "****-**");
    }
}
