//! Takes out what is, or looks like, a secret. A guess by shape misses some: allowed paths are the real limit.

use std::sync::LazyLock;

use loopbot_model::text;
use regex::Regex;

use crate::mask::{MASK, Secrets};

/// Either end of the block may have been cut off.
static KEYS: LazyLock<Regex> = LazyLock::new(|| {
    any_of(&[
        r"(?s:-----BEGIN [A-Z0-9 ]*PRIVATE KEY.*?(?:-----END [A-Z0-9 ]*-----|\z))",
        r"(?m:^ *[A-Za-z0-9+/=]+\n)+ *-----END [A-Z0-9 ]*PRIVATE KEY[A-Z ]*-----",
    ])
});

/// Their groups are what stands around the secret, and stays.
static LABELLED: LazyLock<[Regex; 4]> = LazyLock::new(|| {
    let label = r"(?:password|passwd|passphrase|[_-]pass|[_-]pwd|secret|token|(?:api|access|secret|private)[_-]?key)";
    let value = r#"(?:"(?:[^"\\\n]|\\.)*"|'[^'\n]*'|\S+)"#;
    [
        r"([a-z][a-z0-9+.-]*://[^\s/:@]*:)[^\s/]+(@)".to_owned(),
        r#"((?:authorization|cookie)["']? *[:=] *)[^\n]+"#.to_owned(),
        format!(r#"({label}["']? *(?:=>|[:=]) *){value}"#),
        format!(r"(--[a-z-]*{label} +){value}"),
    ]
    .map(|pattern| any_of(&[&format!("(?i){pattern}")]))
});

fn any_of(patterns: &[&str]) -> Regex {
    Regex::new(&patterns.join("|")).expect("the patterns are valid")
}

/// For source code, where `password = read()` must stay as it is.
pub(in crate::agent) fn code(code: &str, secrets: &Secrets) -> String {
    secrets.mask(code)
}

/// For what hosts and programs print.
pub(in crate::agent) fn output(output: &str, secrets: &Secrets) -> String {
    // Masked before and after, as taking out colour codes can put a secret back together.
    let shown = text::showable(&secrets.mask(output));
    let without_label =
        |text: String, pattern: &Regex| pattern.replace_all(&text, format!("${{1}}{MASK}${{2}}")).into();
    LABELLED.iter().fold(code(&KEYS.replace_all(&shown, MASK), secrets), without_label)
}

#[cfg(test)]
mod tests {
    use super::*;

    const BODY: &str = "bm90IGEga2V5IG5vdCBhIGtleSBub3QgYSBrZXkgbm90IGEga2V5";

    fn key_line(end: &str) -> String {
        format!("-----{end} OPENSSH PRIVATE KEY-----")
    }

    #[test]
    fn output_loses_what_looks_like_a_secret() {
        let (begin, end) = (key_line("BEGIN"), key_line("END"));
        for (said, shown) in [
            ("DB_PASSWORD=hunter2 up", "DB_PASSWORD=[secret] up"),
            (r#"{"api_key": "a \"b\"", "n": 1}"#, r#"{"api_key": [secret], "n": 1}"#),
            ("app --db-password hunter2 --port 1", "app --db-password [secret] --port 1"),
            ("postgres://app:p@ss@db/x", "postgres://app:[secret]@db/x"),
            ("Authorization: Basic YTpi\nok", "Authorization: [secret]\nok"),
            (&format!("got ghp_{} back", "a".repeat(36)), "got [secret] back"),
            ("kno\x1b[0mwn", "[secret]"),
            (&format!("a\n{begin}\n{BODY}\n{end}\nb"), "a\n[secret]\nb"),
            (&format!("a\n{begin}\n{BODY}"), "a\n[secret]"),
            (&format!("{BODY}\nYQ==\n{end}\nb"), "[secret]\nb"),
        ] {
            assert_eq!(output(said, &Secrets::new(&["known".into()])), shown);
        }
    }

    #[test]
    fn ordinary_output_stays() {
        let said = "Failed password for root from 10.0.0.1\nhttp://web1:8080/a@b max_tokens=5 disk-usage-is-high";
        assert_eq!(output(said, &Secrets::default()), said);
    }

    #[test]
    fn code_loses_only_what_must_be_a_secret() {
        let source = format!("\tlet password = read();\r\nif line == \"{}\" {{}}", key_line("BEGIN"));
        assert_eq!(code(&source, &Secrets::default()), source);
        let leaky = format!("a = 'known'; b = 'AKIA{}'\n{}\n{BODY}", "A".repeat(16), key_line("BEGIN"));
        assert_eq!(code(&leaky, &Secrets::new(&["known".into()])), "a = '[secret]'; b = '[secret]'\n[secret]");
    }
}
