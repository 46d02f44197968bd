//! The one set of patterns by which secrets are found in text, when their values are not known.
//!
//! How much of it applies depends on what a wrong guess would cost:
//!
//! | Function | For | Masks |
//! |---|---|---|
//! | [`mask_tokens`] | Data that is stored | Tokens and private keys, which look like nothing else |
//! | [`redact_code`] | Commands and source code, which are shown exactly or refused | Also what is surely a password |
//! | [`redact`] | Everything else that a person or a model reads | Also what is likely to be one |

mod commands;
mod names;
mod rule;
mod spellings;
#[cfg(test)]
mod tests;
mod urls;
mod values;

use std::ops::Range;
use std::sync::LazyLock;

use regex::bytes::{Regex, RegexBuilder};
use serde_json::Value;

use self::rule::Certainty;
pub use self::spellings::spellings_of;
use crate::text;

/// What stands in for a secret.
pub const MASK: &str = "[secret]";

/// Every token below contains one of these strings. Most text has none, and need not wait for the full patterns to be
/// compiled.
static SIGNS_OF_A_TOKEN: LazyLock<Regex> = LazyLock::new(|| {
    compile(r"xox|xapp-|hooks\.slack|:AA|gh[pousr]_|github_pat_|glpat-|npm_|\bsk-|k_live_|AKIA|ASIA|AIza|eyJ")
});

static TOKENS: LazyLock<Regex> = LazyLock::new(|| {
    let all = [
        r"xox[abeprs]-[0-9][A-Za-z0-9-]{20,}|xapp-[0-9]-[A-Za-z0-9-]{20,}",
        r"hooks\.slack\.com/services/[A-Za-z0-9/]{30,}",
        r"[0-9]{8,12}:AA[A-Za-z0-9_-]{33}",
        r"gh[pousr]_[A-Za-z0-9]{36,}|github_pat_[A-Za-z0-9_]{40,}|glpat-[A-Za-z0-9_-]{20,}|npm_[A-Za-z0-9]{36}",
        r"\b(?:sk-(?:ant|proj|svcacct)-[A-Za-z0-9_-]{20,}|sk-[A-Za-z0-9]{32,}|[sr]k_live_[A-Za-z0-9]{20,})",
        r"\b(?:AKIA|ASIA)[A-Z0-9]{16}\b|AIza[A-Za-z0-9_-]{35}",
        r"eyJ[A-Za-z0-9_-]{8,}\.eyJ[A-Za-z0-9_-]{8,}\.[A-Za-z0-9_-]{8,}",
    ];
    compile(&all.join("|"))
});

static SIGN_OF_A_KEY: LazyLock<Regex> = LazyLock::new(|| compile("PRIVATE KEY"));

/// A private key in PEM. Its lines may have a prefix, as in a journal or a patch, and either end may be cut off.
static KEYS: LazyLock<Regex> = LazyLock::new(|| {
    let marker = |word| format!("-----{word} [A-Z0-9 ]*PRIVATE KEY[A-Z ]*-----");
    let begin = marker("BEGIN");
    let end = marker("END");
    let long = "[A-Za-z0-9+/]{40}";
    let rest = r"(?:[A-Za-z0-9+/=]|\\[rn])*";
    let margin = r"[^A-Za-z0-9\n]*";
    let headers = r"(?:.*(?:Proc-Type|DEK-Info|Version|Comment): .*\n)+.*\n|\s*\n";
    let opening = format!(r"{begin}(?:.*\n(?:{headers})?)??.*?{long}");
    let all = [
        format!(r"{opening}(?:.*\n.*{long})*?(?:.*\n){{0,3}}?.*?{end}"),
        format!(r"{opening}{rest}(?:.*\n.*{long}{rest})*"),
        format!(r"{long}.*\n(?:.*{long}.*\n)+(?:.*\n){{0,2}}?.*?{end}"),
        format!(r"{long}{rest}{margin}\n(?:{margin}{rest}{margin}\n)?{margin}{end}"),
    ];
    compile(&all.join("|"))
});

/// Masks private keys, and the tokens of well-known services.
pub fn mask_tokens(text: &str) -> String {
    masked(text, tokens_in(text), |_| MASK.into())
}

/// Masks tokens and what is surely a password, and leaves `token=$TOKEN` or `password = read()` alone. Lines keep their
/// numbers.
pub fn redact_code(code: &str) -> String {
    let places = [tokens_in(code), rule::find(code, Certainty::Sure)].concat();
    masked(code, places, |secret| MASK.to_owned() + &"\n".repeat(secret.matches('\n').count()))
}

/// Masks tokens, private keys, passwords in URLs, headers and command lines, and values whose names call them secret.
pub fn redact(text: &str) -> String {
    also_in_utf_16(text, |text| {
        masked(text, [tokens_in(text), rule::find(text, Certainty::Likely)].concat(), |_| MASK.into())
    })
}

/// Applies `mask`, and also finds secrets in UTF-16 text, where each letter comes with a NUL that a reader skips. If
/// the NULs hide a secret, they are removed so that it can be masked.
pub fn also_in_utf_16(text: &str, mask: impl Fn(&str) -> String) -> String {
    let shown = mask(text);
    let unseen = ['\0', char::REPLACEMENT_CHARACTER];
    if !shown.contains(unseen) {
        return shown;
    }
    let as_read = shown.replace(unseen, "");
    Some(mask(&as_read)).filter(|masked| *masked != as_read).unwrap_or(shown)
}

/// As [`redact`], for a value that is kept apart from its name, as a label's is.
pub fn redact_value(name: &str, value: &str) -> String {
    let value = redact(value);
    let pair = format!("{name}={value}");
    let is_named = rule::find(&pair, Certainty::Likely).iter().any(|place| place.start >= name.len());
    if is_named { MASK.into() } else { value }
}

/// As [`redact_value`], for all that is in `value`. The items of a list go by the list's name.
pub fn redact_json(name: &str, value: &mut Value) {
    match value {
        Value::String(text) => {
            let plain = text::without_escapes(text);
            let shown = redact_value(name, &plain);
            if shown != plain {
                *text = shown;
            }
        }
        Value::Number(number) if redact_value(name, &number.to_string()) == MASK => *value = MASK.into(),
        Value::Array(items) => items.iter_mut().for_each(|item| redact_json(name, item)),
        Value::Object(fields) => {
            // As in `{"name": "DB_PASSWORD", "value": "…"}`.
            let own_name = fields.get("name").and_then(Value::as_str).map(String::from);
            for (key, mut field) in std::mem::take(fields) {
                redact_json(own_name.as_ref().filter(|_| key == "value").unwrap_or(&key), &mut field);
                fields.insert(redact(&key), field);
            }
        }
        Value::Null | Value::Bool(_) | Value::Number(_) => {}
    }
}

/// Whether a name suggests a secret. This suspects more names than [`redact`] does, because it serves imports, which
/// can leave a value out at little cost.
pub fn may_name_a_secret(name: &str) -> bool {
    static NAMES: LazyLock<Regex> = LazyLock::new(|| {
        let anywhere = "passw|passphrase|secret|token|credential|(api|access|private|license|encryption)_?key";
        compile(&format!(r"(?i){anywhere}|(\b|_)(pass|pwd|pw|psk)(\b|_)|_key\b|\bvault_"))
    });
    NAMES.is_match(name.as_bytes())
}

/// Whether the text has a long run of letters and digits, as a generated key has and a name has not.
pub fn looks_generated(text: &str) -> bool {
    let is_long = |run: &str| run.len() >= 24 && run.contains(|c: char| c.is_ascii_digit());
    text.split(|c: char| !c.is_ascii_alphanumeric() && c != '-').any(is_long)
}

/// Whether the text holds a secret, or only the first line of a private key.
pub fn may_hold_a_secret(text: &str) -> bool {
    SIGN_OF_A_KEY.is_match(text.as_bytes()) || redact(text) != text
}

/// Text from outside, as people may see it: [`text::showable`], and redacted.
pub fn redacted(words: &str) -> String {
    redact(&text::showable(words))
}

/// As [`redacted`], on one line of at most `most` characters. The text is cut last, because a password in half a URL
/// would not be found.
pub fn redacted_line(words: &str, most: usize) -> String {
    text::one_line(&redacted(words), most)
}

fn tokens_in(text: &str) -> Vec<Range<usize>> {
    let kinds = [(&SIGNS_OF_A_TOKEN, &TOKENS), (&SIGN_OF_A_KEY, &KEYS)];
    let present = kinds.into_iter().filter(|(sign, _)| sign.is_match(text.as_bytes()));
    present.flat_map(|(_, pattern)| pattern.find_iter(text.as_bytes())).map(|found| found.range()).collect()
}

/// Replaces each range with a mask. Ranges that overlap share one mask.
fn masked(text: &str, mut places: Vec<Range<usize>>, mask_for: impl Fn(&str) -> String) -> String {
    places.sort_by_key(|place| (place.start, std::cmp::Reverse(place.end)));
    let mut shown = String::with_capacity(text.len());
    let mut done = 0;
    for place in places {
        let start = text.floor_char_boundary(place.start);
        let end = text.ceil_char_boundary(place.end);
        if start >= done {
            shown += &text[done..start];
            shown += &mask_for(&text[start..end]);
        }
        done = done.max(end);
    }
    shown + &text[done..]
}

/// Compiles a pattern without Unicode's classes, which are slow to compile and which no pattern here needs.
fn compile(pattern: &str) -> Regex {
    RegexBuilder::new(pattern).unicode(false).build().expect("the pattern is valid")
}
