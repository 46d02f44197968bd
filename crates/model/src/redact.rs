//! Takes passwords and keys out of text that a host has printed, by the words that stand around them.

use std::sync::LazyLock;

use regex::Regex;

/// What stands in for a secret.
pub const MASK: &str = "[secret]";

/// Either end of the block may have been cut off.
static KEYS: LazyLock<Regex> = LazyLock::new(|| {
    let whole = r"(?s:-----BEGIN [A-Z0-9 ]*PRIVATE KEY.*?(?:-----END [A-Z0-9 ]*-----|\z))";
    let end = r"(?m:^ *[A-Za-z0-9+/=]+\n)+ *-----END [A-Z0-9 ]*PRIVATE KEY[A-Z ]*-----";
    Regex::new(&format!("{whole}|{end}")).expect("the pattern is valid")
});

/// Their groups are what stands around the secret, and stays.
static LABELLED: LazyLock<[Regex; 8]> = LazyLock::new(|| {
    let label =
        r"(?:password|passwd|passphrase|(?:\b|_)pass|[_;-]pwd|secret|token|(?:api|access|secret|private|_)[_-]?key)";
    let quoted = r#""(?:[^"\\\n]|\\.)*"|'[^'\n]*'"#;
    [
        r"([a-z][a-z0-9+.-]*://[^\s/:@]*:)[^\s/]+(@)".to_owned(),
        // The address of a database, as Go's MySQL driver and Oracle's write it.
        r"(\b[\w.-]+[:/])[^\s/]+(@(?:tcp\(|unix\(|//))".to_owned(),
        r"(\b(?:with|using) (?:the )?(?:password|token) +)[^\s'\x22]+".to_owned(),
        r#"((?:authorization|cookie)["']? *[:=] *)[^\n]+"#.to_owned(),
        r"(\bbearer +)[A-Za-z0-9._~+/=-]{8,}".to_owned(),
        // A path such as /etc/passwd is no label.
        format!(r#"((?:^|[^/]){label}["']? *(?:=>|[:=]) *)(?:{quoted}|\S+)"#),
        format!(r"(--[a-z-]*{label} +)(?:{quoted}|\S+)"),
        format!(r"(\b(?:password|passphrase|token|identified by) +)(?:{quoted})"),
    ]
    .map(|pattern| Regex::new(&format!("(?i){pattern}")).expect("the patterns are valid"))
});

/// Masks private keys, passwords in URLs, credentials in headers, and values whose names say that they are secret.
pub fn redact(text: &str) -> String {
    let mask = |text: String, pattern: &Regex| pattern.replace_all(&text, format!("${{1}}{MASK}${{2}}")).into();
    LABELLED.iter().fold(KEYS.replace_all(text, MASK).into(), mask)
}
