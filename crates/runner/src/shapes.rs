//! Tokens that can be told by their shape, whoever they belong to.

use std::borrow::Cow;
use std::sync::LazyLock;

use loopbot_model::MASK;
use regex::bytes::{Regex, RegexBuilder};

/// Nothing else looks like these.
static TOKENS: LazyLock<Regex> = LazyLock::new(|| {
    let all = [
        r"xox[abeprs]-[0-9][A-Za-z0-9-]{20,}|xapp-[0-9]-[A-Za-z0-9-]{20,}",
        r"hooks\.slack\.com/services/[A-Za-z0-9/]{30,}",
        r"[0-9]{8,12}:AA[A-Za-z0-9_-]{33}",
        r"gh[pousr]_[A-Za-z0-9]{36,}|github_pat_[A-Za-z0-9_]{40,}|glpat-[A-Za-z0-9_-]{20,}|npm_[A-Za-z0-9]{36}",
        r"\b(?:sk-(?:ant|proj|svcacct)-[A-Za-z0-9_-]{20,}|sk-[A-Za-z0-9]{32,}|[sr]k_live_[A-Za-z0-9]{20,})",
        r"\b(?:AKIA|ASIA)[A-Z0-9]{16}\b|AIza[A-Za-z0-9_-]{35}",
        r"eyJ[A-Za-z0-9_-]{8,}\.eyJ[A-Za-z0-9_-]{8,}\.[A-Za-z0-9_-]{8,}",
        // With headers, or with a prefix on each line, as in a journal.
        r"-----BEGIN [A-Z0-9 ]*PRIVATE KEY-----(?s:.){0,200}?[A-Za-z0-9+/]{60}(?s:.)*?-----END [A-Z0-9 ]*-----",
        r"-----BEGIN [A-Z0-9 ]*PRIVATE KEY-----(?:\s|\\n)+[A-Za-z0-9+/]{40}[A-Za-z0-9+/=\\\s]*(?:-----END [A-Z0-9 ]*-----)?",
    ];
    RegexBuilder::new(&all.join("|")).unicode(false).build().expect("the patterns are valid")
});

/// Each token above holds one of these, at its start or after digits.
const SIGNS: [&str; 19] = [
    "xox",
    "xapp-",
    "hooks.slack",
    ":AA",
    "ghp_",
    "gho_",
    "ghu_",
    "ghs_",
    "ghr_",
    "github_pat_",
    "glpat-",
    "npm_",
    "sk-",
    "k_live_",
    "AKIA",
    "ASIA",
    "AIza",
    "eyJ",
    KEY,
];
const KEY: &str = "-----BEGIN";
/// Longer than any key, and so little that a step which never ends a line is still seen to print.
const MOST_HELD: usize = 16 * 1024;

pub(crate) fn mask(bytes: &[u8]) -> Cow<'_, [u8]> {
    // Most of what is masked is short and plain, and need not wait for the pattern to be compiled.
    if bytes.len() < 1000 && !has_a_sign(bytes) { bytes.into() } else { TOKENS.replace_all(bytes, MASK.as_bytes()) }
}

fn last_place(bytes: &[u8], of: &str) -> Option<usize> {
    bytes.windows(of.len()).rposition(|window| window == of.as_bytes())
}

fn has_a_sign(bytes: &[u8]) -> bool {
    SIGNS.iter().any(|sign| last_place(bytes, sign).is_some())
}

/// Masks one stream, which may be cut anywhere.
#[derive(Default)]
pub(crate) struct Sieve {
    held: Vec<u8>,
    /// What has been let through ends within a word, as `ta` does before `sk-`.
    is_in_a_word: bool,
    pub masked: bool,
}

impl Sieve {
    pub fn pass(&mut self, bytes: &[u8], last: bool) -> Vec<u8> {
        self.held.extend_from_slice(bytes);
        let unsure = if last { 0 } else { unsure_end(&self.held[self.held.len().saturating_sub(MOST_HELD)..]) };
        let rest = self.held.split_off(self.held.len() - unsure);
        let sure = std::mem::replace(&mut self.held, rest);
        let in_context = [if self.is_in_a_word { b"_" } else { b" " }, &sure[..]].concat();
        self.is_in_a_word = sure.last().map_or(self.is_in_a_word, u8::is_ascii_alphanumeric);
        let shown = mask(&in_context);
        self.masked |= matches!(shown, Cow::Owned(_));
        shown[1..].to_vec()
    }
}

/// How much of its end may be the start of a token.
fn unsure_end(bytes: &[u8]) -> usize {
    let has_ended = |block: &[u8]| last_place(block, "-----END").is_some_and(|end| block[end..].contains(&b'\n'));
    let key = last_place(bytes, KEY).filter(|at| !has_ended(&bytes[*at..]));
    let is_in_a_word = |byte: &&u8| byte.is_ascii_alphanumeric() || b"_-./:".contains(byte);
    let word = &bytes[bytes.len() - bytes.iter().rev().take_while(is_in_a_word).count()..];
    let may_start = |sign: &&str| (1..sign.len()).any(|length| word.ends_with(&sign.as_bytes()[..length]));
    let is_unsure = word.last().is_some_and(|last| last.is_ascii_digit() || *last == b'r')
        || SIGNS.iter().any(may_start)
        || has_a_sign(word);
    key.map(|at| bytes.len() - at).unwrap_or(if is_unsure { word.len() } else { 0 })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_is_masked_with_a_prefix_on_each_line() {
        let line = |word| format!("app: -----{word} PRIVATE KEY-----\n");
        let journal = format!("{}app: {}\n{}", line("BEGIN"), "a1".repeat(32), line("END"));
        assert_eq!(mask(journal.as_bytes()), b"app: [secret]\n".as_slice());
    }

    #[test]
    fn each_shape_is_masked_wherever_the_stream_is_cut() {
        let (long, dashes) = ("a1".repeat(20), "-".repeat(5));
        let tokens = [
            format!("xoxb-1{long}"),
            format!("xapp-1-{long}"),
            format!("hooks.slack.com/services/{long}"),
            format!("123456789:AA{}", &long[..33]),
            format!("ghp_{long}"),
            format!("github_pat_{long}"),
            format!("glpat-{long}"),
            format!("npm_{}", &long[..36]),
            format!("sk-ant-{long}"),
            format!("rk_live_{long}"),
            format!("AKIA{}", "A".repeat(16)),
            format!("AIza{}", &long[..35]),
            format!("eyJ{long}.eyJ{long}.{long}"),
            format!("{dashes}BEGIN RSA PRIVATE KEY{dashes}\n{long}\n{long}==\n{dashes}END RSA PRIVATE KEY{dashes}"),
        ];
        for token in tokens {
            let text = format!("task-{long} got {token}\nand went on");
            for size in 1..=text.len() {
                let mut sieve = Sieve::default();
                let mut shown: Vec<u8> =
                    text.as_bytes().chunks(size).flat_map(|chunk| sieve.pass(chunk, false)).collect();
                shown.extend(sieve.pass(b"", true));
                assert_eq!(
                    String::from_utf8(shown).unwrap(),
                    format!("task-{long} got [secret]\nand went on"),
                    "{size}"
                );
            }
        }
    }

    #[test]
    fn a_row_of_dots_is_not_held_back() {
        assert_eq!(Sieve::default().pass(b"working...", false), b"working...");
    }
}
