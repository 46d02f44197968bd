//! Text from outside: what can be shown as it is, and how to shorten it.

use std::sync::LazyLock;

use regex::Regex;

/// Matches any character that has no glyph or looks like a space, and three combining marks that Telegram drops.
static HIDDEN: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = r"[[\p{C}\p{Z}\p{Default_Ignorable_Code_Point}\u{2800}\u{30A}\u{333}\u{33F}]--[ \n]]";
    Regex::new(pattern).expect("the pattern is valid")
});

static TERMINAL_ESCAPE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\x1b\[[0-9;?]*[ -/]*[@-~]").expect("the pattern is valid"));

/// Decodes a file as UTF-8 or, if it has a byte-order mark, as UTF-16, and converts its line ends to LF. An error
/// completes the sentence "the file ...".
pub fn decode(bytes: &[u8]) -> Result<String, String> {
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    let line_of = |odd: char| text.find(odd).map(|at| text[..at].matches('\n').count() + 1);
    match (line_of('\0'), line_of(char::REPLACEMENT_CHARACTER).filter(|_| is_malformed)) {
        (Some(line), _) => Err(format!("has a NUL byte on line {line}, as UTF-16 without a byte-order mark does")),
        (_, Some(line)) => Err(format!("is not UTF-8 on line {line}")),
        _ => Ok(text.replace("\r\n", "\n")),
    }
}

/// As [`decode`], but for a program's output. It never fails, so that one file name in another encoding does not lose
/// the rest.
pub fn decode_lossy(bytes: &[u8]) -> String {
    encoding_rs::UTF_8.decode(bytes).0.replace("\r\n", "\n")
}

/// The first character that a chat would not show as it is.
pub fn first_hidden(text: &str) -> Option<char> {
    if text.bytes().all(|byte| byte == b'\n' || (b' '..=b'~').contains(&byte)) {
        return None;
    }
    HIDDEN.find(text).and_then(|found| found.as_str().chars().next())
}

/// Removes terminal escape sequences, such as colour codes.
pub fn without_escapes(text: &str) -> std::borrow::Cow<'_, str> {
    if text.contains('\x1b') { TERMINAL_ESCAPE.replace_all(text, "") } else { text.into() }
}

/// Prose that is safe in a chat, a terminal and a page: no colour codes, and nothing that moves or reorders text.
pub fn showable(text: &str) -> String {
    let text = without_escapes(text);
    let shown = |c: char| match c {
        '\n' | '\r' | '\u{2028}' | '\u{2029}' => '\n',
        '\t' => ' ',
        '\u{202A}'..='\u{202E}' | '\u{2066}'..='\u{2069}' => char::REPLACEMENT_CHARACTER,
        c if c.is_control() => char::REPLACEMENT_CHARACTER,
        c => c,
    };
    text.replace("\r\n", "\n").chars().map(shown).collect()
}

/// Whether a terminal may act on this character, or reorder the text around it. A line feed does not count.
pub fn is_unsafe_to_print(c: char) -> bool {
    let sets_direction =
        matches!(c, '\u{61C}' | '\u{200E}' | '\u{200F}' | '\u{202A}'..='\u{202E}' | '\u{2066}'..='\u{2069}');
    (c.is_control() && c != '\n') || sets_direction || matches!(c, '\u{2028}' | '\u{2029}')
}

/// Escapes each character that is unsafe to print as JSON would, so JSON text keeps its meaning.
pub fn escape_controls(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for c in text.chars() {
        if is_unsafe_to_print(c) {
            escaped += &format!("\\u{:04x}", u32::from(c));
        } else {
            escaped.push(c);
        }
    }
    escaped
}

/// At most `most` characters, with an ellipsis if any were cut.
pub fn clip(text: &str, most: usize) -> String {
    if text.chars().nth(most).is_none() {
        return text.to_owned();
    }
    text.chars().take(most.saturating_sub(1)).chain(['…']).collect()
}

/// One showable line of at most `most` characters.
pub fn one_line(text: &str, most: usize) -> String {
    clip(showable(text).replace('\n', " ").trim(), most)
}

/// The last `lines` lines that are not blank, within `most` characters.
pub fn last_lines(text: &str, lines: usize, most: usize) -> String {
    let text = showable(text);
    let kept: Vec<_> = text.lines().map(str::trim_end).filter(|line| !line.is_empty()).collect();
    let tail = kept[kept.len().saturating_sub(lines)..].join("\n");
    match tail.chars().count().saturating_sub(most) {
        0 => tail,
        extra => ['…'].into_iter().chain(tail.chars().skip(extra + 1)).collect(),
    }
}

/// The candidate that `typed` was most likely meant to be, if any is close.
pub fn closest<'a>(typed: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let typed = typed.to_lowercase();
    let length = typed.chars().count();
    let near = |candidate: &'a str| {
        let lower = candidate.to_lowercase();
        let distance = if length > 100 { usize::MAX } else { strsim::damerau_levenshtein(&typed, &lower) };
        (distance <= length.div_ceil(3) || (length >= 3 && lower.starts_with(&typed))).then_some((distance, candidate))
    };
    candidates.into_iter().filter_map(near).min().map(|(_, candidate)| candidate)
}

/// Returns "Did you mean `x`?", or else a list of the candidates.
pub fn suggest<S: AsRef<str>>(typed: &str, candidates: impl IntoIterator<Item = S>) -> String {
    let candidates: Vec<S> = candidates.into_iter().collect();
    match closest(typed, candidates.iter().map(AsRef::as_ref)) {
        Some(meant) => format!("Did you mean `{meant}`?"),
        None if candidates.is_empty() => "There are none.".into(),
        None => format!("Choose from: {}.", list(&candidates, 12)),
    }
}

/// Formats a list as `a, b, c`, or as `a, b and 5 more`.
pub fn list<S: AsRef<str>>(items: impl IntoIterator<Item = S>, most: usize) -> String {
    let items: Vec<S> = items.into_iter().collect();
    let shown = items.iter().take(most).map(AsRef::as_ref).collect::<Vec<_>>().join(", ");
    match items.len().saturating_sub(most) {
        0 => shown,
        more => format!("{shown} and {more} more"),
    }
}

/// Formats a count as `1 host` or `2 hosts`.
pub fn count(n: usize, noun: &str) -> String {
    format!("{n} {noun}{}", if n == 1 { "" } else { "s" })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_a_chat_would_hide_is_found() {
        for c in ['\t', '\r', '\0', '\x1b', '\x7f', '\u{a0}', '\u{ad}', '\u{200b}', '\u{202e}', '\u{2028}'] {
            assert_eq!(first_hidden(&format!("rm a{c}b")), Some(c));
        }
        for c in ['\u{feff}', '\u{3164}', '\u{fe0f}', '\u{e0041}', '\u{2800}', '\u{333}'] {
            assert_eq!(first_hidden(&format!("rm a{c}b")), Some(c));
        }
        assert_eq!(first_hidden("cat <<E\ngröße 日本 🔥\nE"), None);
    }

    #[test]
    fn prose_cannot_move_the_cursor_or_reorder_a_line() {
        assert_eq!(showable("\x1b[31mred\x1b[0m\r\na\tb\u{202e}c\x07"), "red\na b\u{fffd}c\u{fffd}");
    }

    #[test]
    fn escaped_json_reads_as_it_did() {
        let value = serde_json::json!({"a\u{202e}": "\x1b[2J \u{9b}2J \x7f \\\u{2067} größe\n"});
        let escaped = escape_controls(&format!("{value:#}"));
        assert!(escaped.contains(r#""a\u202e": "\u001b[2J \u009b2J \u007f \\\u2067 größe\n""#), "{escaped}");
        assert_eq!(serde_json::from_str::<serde_json::Value>(&escaped).unwrap(), value);
    }

    #[test]
    fn the_end_of_long_output_is_kept() {
        assert_eq!(last_lines("a\n\nb\nc\n", 2, 99), "b\nc");
        assert_eq!(last_lines("abcdef", 2, 4), "…def");
    }

    #[test]
    fn a_typo_gets_the_nearest_name_and_nonsense_gets_the_list() {
        assert_eq!(suggest("host-helth", ["backup", "host-health"]), "Did you mean `host-health`?");
        assert_eq!(suggest("zzz", ["backup", "host-health"]), "Choose from: backup, host-health.");
    }
}
