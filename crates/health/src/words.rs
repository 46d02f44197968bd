//! How sizes, paths and lines from a host's logs are written, for people and for the shell.

use loopbot_model::{MASK, redact, text};

/// Formats a size as `df -h` counts it: "840 kB", "9.6 MB" or "212 MB".
pub fn size(kb: u64) -> String {
    let mut amount = kb as f64;
    let mut units = ["kB", "MB", "GB", "TB", "PB"].as_slice();
    while amount >= 1000.0 && units.len() > 1 {
        (amount, units) = (amount / 1024.0, &units[1..]);
    }
    let decimals = usize::from(amount < 10.0 && kb >= 1000);
    format!("{amount:.decimals$} {}", units[0])
}

/// Formats a number with commas, such as "13,500".
pub fn number(count: u64) -> String {
    match count {
        0..1000 => count.to_string(),
        _ => format!("{},{:03}", number(count / 1000), count % 1000),
    }
}

/// Formats a count with its noun, such as "1 file" or "13,500 files".
pub fn count(count: u64, noun: &str) -> String {
    format!("{} {noun}{}", number(count), if count == 1 { "" } else { "s" })
}

/// Returns the percentage, rounded up as `df` does.
pub fn percent(part: u64, whole: u64) -> u64 {
    (u128::from(part) * 100).div_ceil(u128::from(whole.max(1))).try_into().unwrap_or(u64::MAX)
}

/// Joins items as "a", "a and b", or "a, b and c".
pub fn and<S: AsRef<str>>(items: impl IntoIterator<Item = S>) -> String {
    let items: Vec<_> = items.into_iter().map(|item| item.as_ref().to_owned()).collect();
    match items.split_last() {
        Some((last, earlier)) if !earlier.is_empty() => format!("{} and {last}", earlier.join(", ")),
        _ => items.concat(),
    }
}

/// Joins whole sentences with spaces, and leaves out empty ones.
pub fn sentences<S: AsRef<str>>(all: impl IntoIterator<Item = S>) -> String {
    let all: Vec<_> = all.into_iter().map(|each| each.as_ref().to_owned()).filter(|each| !each.is_empty()).collect();
    all.join(" ")
}

/// A line that a host printed, in quotes and without its secrets. It is cut short last, so that no secret is cut in
/// two.
pub fn quoted(line: &str) -> String {
    format!("“{}”", text::one_line(&redact(&text::showable(line)), 300))
}

/// Makes a path or a name from a host safe to show. Characters that a chat would hide are written as escapes.
pub fn name(name: &str) -> String {
    let shown = |c: char| match c == '\n' || text::first_hidden(c.encode_utf8(&mut [0; 4])).is_some() {
        true => c.escape_unicode().to_string(),
        false => c.to_string(),
    };
    text::clip(&name.chars().map(shown).collect::<String>(), 200)
}

/// Whether a command can name this, and a card show it, exactly as the host has it.
pub fn is_showable(name: &str) -> bool {
    text::first_hidden(name).is_none() && !name.contains(['\n', char::REPLACEMENT_CHARACTER]) && !name.contains(MASK)
}

pub fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

pub fn folder_of(path: &str) -> &str {
    path.rsplit_once('/').map(|(folder, _)| folder).filter(|folder| !folder.is_empty()).unwrap_or("/")
}

/// Yields a path and then each folder above it, except `/` itself.
pub fn with_folders_above(path: &str) -> impl Iterator<Item = &str> {
    std::iter::successors(Some(path), |path| Some(folder_of(path)).filter(|above| *above != "/"))
}

/// Whether a path is this folder or lies under it.
pub fn is_within(path: &str, folder: &str) -> bool {
    path.strip_prefix(folder.trim_end_matches('/')).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

/// One word of shell, quoted only if it must be, so that a card stays easy to read.
pub fn shell_word(word: &str) -> String {
    match !word.is_empty() && word.chars().all(|c| c.is_ascii_alphanumeric() || "_./:@%+,=-".contains(c)) {
        true => word.to_owned(),
        false => format!("'{}'", word.replace('\'', r"'\''")),
    }
}

pub fn shell_words<S: AsRef<str>>(words: impl IntoIterator<Item = S>) -> String {
    words.into_iter().map(|word| shell_word(word.as_ref())).collect::<Vec<_>>().join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_keep_two_or_three_digits() {
        assert_eq!(
            [0, 999, 1000, 9830, 217_088, 3 << 30].map(size),
            ["0 kB", "999 kB", "1.0 MB", "9.6 MB", "212 MB", "3.0 TB"]
        );
    }

    #[test]
    fn a_secret_is_masked_before_a_long_line_is_cut() {
        let line = format!("{} postgres://app:{}@db/shop", "x".repeat(270), "hunter2".repeat(9));
        assert!(!quoted(&line).contains("hunter"), "{}", quoted(&line));
    }

    #[test]
    fn names_that_hide_something_are_escaped_and_never_used() {
        for hidden in ["a\tb", "a\x1b[2Kb", "a\u{200b}b", "a\u{202e}b", "a\u{a0}b", "a\nb"] {
            assert!(!is_showable(hidden) && name(hidden).contains("\\u{"), "{hidden:?}");
        }
        assert!(!is_showable("a\u{fffd}") && !is_showable("/var/log/[secret].log"));
        assert!(is_showable("/var/log/журнал é's.log"));
    }
}
