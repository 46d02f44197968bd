//! Judges whether a value looks like a secret, regardless of its name.

use super::MASK;
use super::rule::Certainty::{self, Likely, Sure, Unlikely};
use super::rule::Found;

/// Settings, and the words that start a complaint or go on with a sentence, as in `DB_PASSWORD: unbound variable`.
const ORDINARY_WORDS: &str = "true false yes no on off none null nil ok enabled disabled \
    not unset empty missing required unbound parameter expired invalid incorrect denied failed passed timeout eof \
    option flag argument and or is to for";
const KINDS_OF_FILE: [&str; 9] = ["pem", "key", "crt", "p12", "json", "yaml", "yml", "txt", "env"];

/// Returns the highest certainty that any rule may give this value. A variable, a file, a pattern, a placeholder or a
/// setting is no secret.
pub(super) fn at_most(found: &Found) -> Certainty {
    const OPENINGS: [&str; 11] = [MASK, " ", "${", "$(", "`", "%s", "%(", ".*", "::", "file:", "env:"];
    // Quotes within quotes are a shell's, as in `'s/x/PASSWORD='"$NEW"'/'`. `\n` may end the value, as in JSON.
    let value = found.value.trim_start_matches(['"', '\'']).split(r"\n").next().unwrap_or_default();
    let has = |text: &str, kind: fn(char) -> bool| text.contains(kind);
    let unless_random = if by_appearance(value) == Sure { Likely } else { Unlikely };

    if !has(value, char::is_alphanumeric) || OPENINGS.iter().any(|opening| value.starts_with(opening)) {
        return Unlikely;
    }
    // In code, `$name` is a variable. In output, `$ecret123` is more likely a password than `$dbPass` is.
    if let Some(rest) = value.strip_prefix('$') {
        let name = rest.split(|c: char| !c.is_ascii_alphanumeric() && c != '_').next().unwrap_or_default();
        return if has(name, char::is_lowercase) && has(name, char::is_numeric) { Likely } else { Unlikely };
    }
    let is_closed = |(open, close)| value.starts_with(open) && (value.contains(close) || found.after.contains(close));
    if [('(', ')'), ('{', '}'), ('[', ']'), ('<', '>')].into_iter().any(is_closed) {
        return unless_random;
    }
    // A key in base64 can start with a slash too.
    let is_path = ["/", "./", "../", "~/"].iter().any(|start| value.trim_start_matches('@').starts_with(start))
        && !(has(value, char::is_uppercase) && has(value, char::is_numeric));
    let is_file = value.rsplit_once('.').is_some_and(|(_, kind)| KINDS_OF_FILE.contains(&kind));
    // A count, a version or a pair of ports.
    let is_figure = value.trim_start_matches('v').chars().all(|c| c.is_ascii_digit() || ".:".contains(c))
        && (value.len() < 4 || value.contains(['.', ':']));
    let is_ordinary = ORDINARY_WORDS.split(' ').any(|word| value.trim_end_matches(':').eq_ignore_ascii_case(word))
        || value.trim_end_matches(':').ends_with("Error")
        || value.trim_end_matches(':').ends_with("Exception");
    match () {
        () if is_path || is_file || is_figure || is_ordinary => Unlikely,
        // Many programs read `@name` as a file.
        () if value.starts_with('@') => Likely,
        () => Sure,
    }
}

/// Judges a value by how random it looks. This is for places where ordinary words appear too, as in "invalid token:
/// expired" or `--secret tls-2026`.
pub(super) fn by_appearance(value: &str) -> Certainty {
    let is_odd = |run: &str| run.len() > 15 || run.len() > 5 && run.chars().all(char::is_numeric);
    if !value.contains(' ') && looks_random(value) {
        Sure
    } else if value.contains(['!', '@', '#', '$', '%', '^', '&', '*', '+', '=', '~'])
        || value.split(' ').any(looks_random)
        || runs(value).any(is_odd)
    {
        Likely
    } else {
        Unlikely
    }
}

fn runs(value: &str) -> impl Iterator<Item = &str> {
    value.split(|c: char| !c.is_alphanumeric())
}

/// `hunter2`, `s3cr3t` and `Summer-2026` look random. `oauth2-proxy`, `HTTP503` and `AssertionError` do not.
fn looks_random(value: &str) -> bool {
    let is_mixed = |run: &str| {
        let stem = run.trim_end_matches(char::is_numeric);
        let is_a_code = stem.len() <= 5 && stem.chars().all(char::is_uppercase);
        let humps = run.as_bytes().windows(2).filter(|it| it[0].is_ascii_lowercase() && it[1].is_ascii_uppercase());
        run.len() >= 6 && stem.contains(char::is_numeric)
            || run.len() >= 7 && stem != run && !is_a_code
            || run.len() >= 10 && humps.count() * 5 >= run.len()
    };
    let has_every_kind = [char::is_lowercase, char::is_uppercase, char::is_numeric].iter().all(|it| value.contains(it));
    // As in `sha256sum(file)`, which is code.
    let is_a_call = value.trim_start_matches(['(', '<', '[']).contains(['(', '<', '[']);
    !is_a_call && (runs(value).any(is_mixed) || value.len() >= 8 && has_every_kind)
}
