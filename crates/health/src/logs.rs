//! Picks the lines of a log that say what went wrong.

use crate::words;

const MOST_QUOTED: usize = 2;

/// Scores how well a line names a cause, from 0 (not at all) to 3.
fn weight(line: &str) -> u8 {
    // A frame of a stack trace says where a program was, and not what happened to it.
    let is_frame = pattern!(r#"^\s*(at |File "|from |Traceback |\.\.\. )|^\s{4}"#).is_match(line);
    let is_system_error = pattern!(
        r"(?i)no such file|permission denied|already in use|no space left|read-only file|too many open files|connection refused|not permitted|out of memory|cannot allocate|\bE(NOENT|ACCES|ADDRINUSE|NOSPC)\b"
    )
    .is_match(line);
    let is_fatal = pattern!(r"(?i)\b(emerg|fatal|panic|panicked|crit|critical|segfault)\b").is_match(line);
    let is_error =
        pattern!(r"(?i)error|exception|\b(fail(ed|ure)?|cannot|can't|could not|unable|invalid|unknown|unrecognized|denied|missing|not found)\b")
            .is_match(line);
    let has_place = pattern!(r"(?i)[a-z]:\d+\b|\bline \d+").is_match(line);
    match () {
        () if is_frame => 0,
        () if is_system_error || ((is_fatal || is_error) && has_place) => 3,
        () if is_fatal => 2,
        () => u8::from(is_error),
    }
}

/// Returns the one or two lines that name the cause best, in their original order. Among equally good lines, the last
/// are taken.
pub fn error_lines<'a>(lines: impl IntoIterator<Item = &'a str>) -> Vec<&'a str> {
    let weighed: Vec<_> = lines.into_iter().map(|line| (weight(line), line.trim())).collect();
    let best = weighed.iter().map(|(weight, _)| *weight).max().filter(|best| *best > 0);
    let mut chosen: Vec<&str> = Vec::new();
    // Lines are compared by their letters alone, because a repeated line differs only in its times and process ids, or
    // in having an IPv6 address instead of an IPv4 one.
    let letters = |line: &str| line.chars().filter(|c| c.is_alphabetic()).collect::<String>();
    for (_, line) in weighed.into_iter().rev().filter(|(weight, _)| Some(*weight) == best) {
        let repeats = |other: &&str| letters(other).contains(&letters(line)) || letters(line).contains(&letters(other));
        if chosen.len() < MOST_QUOTED && !chosen.iter().any(repeats) {
            chosen.insert(0, line);
        }
    }
    chosen
}

/// Quotes the lines in a sentence such as "Its log says “...”.", or returns an empty string if there are none.
pub fn says(source: &str, lines: &[&str]) -> String {
    match lines {
        [] => String::new(),
        _ => format!("{source} says {}.", words::and(lines.iter().map(|line| words::quoted(line)))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_cause_is_picked_from_among_frames_and_summaries() {
        let python = [
            "Traceback (most recent call last):",
            r#"  File "/usr/bin/shop", line 7, in <module>"#,
            "    raise ConfigError(path)",
            "KeyError: 'DATABASE_URL'",
        ];
        assert_eq!(error_lines(python), ["KeyError: 'DATABASE_URL'"]);
        let nginx = [
            "nginx: [emerg] bind() to 0.0.0.0:80 failed (98: Address already in use)",
            "nginx: [emerg] bind() to [::]:80 failed (98: Address already in use)",
            "nginx: [emerg] still could not bind()",
        ];
        assert_eq!(error_lines(nginx), [nginx[1]]);
        assert_eq!(error_lines(["listening on port 80", "GET / 200"]), [""; 0]);
    }
}
