//! Takes out what is, or looks like, a secret. A guess by shape misses some: allowed paths are the real limit.

use loopbot_model::{redact, text};

use crate::mask::Secrets;

/// For source code, where `password = read()` must stay as it is.
pub(in crate::agent) fn code(code: &str, secrets: &Secrets) -> String {
    secrets.mask(code)
}

/// For what hosts and programs print.
pub(in crate::agent) fn output(output: &str, secrets: &Secrets) -> String {
    // Masked before and after, as taking out colour codes can put a secret back together.
    redact(&secrets.mask(&text::showable(&secrets.mask(output))))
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
            ("sent Bearer abcdef123456, APP_KEY=x pass=y", "sent Bearer [secret], APP_KEY=[secret] pass=[secret]"),
            ("app:hunter2@tcp(db:3306)/shop", "app:[secret]@tcp(db:3306)/shop"),
            ("login of app with password hunter2 failed", "login of app with password [secret] failed"),
            ("bad password 'hunter 2' for ana", "bad password [secret] for ana"),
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
        let said = "Failed password for root from 10.0.0.1\nhttp://web1:8080/a@b max_tokens=5 disk-usage-is-high /etc/passwd: denied";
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
