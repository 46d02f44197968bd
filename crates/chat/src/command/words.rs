//! Splitting typed text. A shell's rules will not do: phones curl quotes, and people write "it's" and "#3".

use super::Usage;
use super::phone::is_invisible;

/// Returns the quotes that may close `opener`, in the languages that keyboards offer.
fn closers(opener: char) -> Option<&'static [char]> {
    match opener {
        '"' | '“' | '”' | '„' => Some(&['"', '“', '”']),
        '\'' | '‘' | '’' | '‚' => Some(&['\'', '‘', '’']),
        '«' | '»' => Some(&['«', '»']),
        _ => None,
    }
}

/// The first word, and all that follows it.
pub fn first(text: &str) -> (&str, &str) {
    let text = text.trim();
    text.split_once(char::is_whitespace).map_or((text, ""), |(word, rest)| (word, rest.trim_start()))
}

/// A name or an id, without the capitals and punctuation that typing and pasting add.
pub fn id(word: &str) -> String {
    let is_added = |c: char| c.is_whitespace() || "`*.,:;!?…".contains(c) || closers(c).is_some() || is_invisible(c);
    word.trim_matches(is_added).to_lowercase()
}

/// Strips one pair of quotes if it encloses the whole text.
pub fn unquoted(text: &str) -> &str {
    let mut chars = text.chars();
    let Some(closers) = chars.next().and_then(closers) else { return text };
    let is_closed = chars.next_back().is_some_and(|last| closers.contains(&last));
    if is_closed && !chars.as_str().contains(closers) { chars.as_str() } else { text }
}

/// Splits text into words. A quote opens at the start of a word or after its `=`, and closes at the end of a word.
pub fn split(text: &str) -> Result<Vec<String>, Usage> {
    let mut words = Vec::new();
    let mut word = String::new();
    let mut rest = text;
    while let Some(c) = rest.chars().next() {
        rest = &rest[c.len_utf8()..];
        let may_open = word.is_empty() || word.find('=') == Some(word.len() - 1);
        match closers(c).filter(|_| may_open) {
            Some(closers) => {
                let unclosed = || Usage("A quote is not closed. Close it, with a space or nothing after it.".into());
                let end = closing_quote(rest, closers, !word.is_empty()).ok_or_else(unclosed)?;
                word += &rest[..end];
                rest = &rest[rest.ceil_char_boundary(end + 1)..];
            }
            None if c.is_whitespace() => words.push(std::mem::take(&mut word)),
            None => word.push(c),
        }
    }
    Ok(words.into_iter().chain([word]).filter(|word| !word.is_empty()).collect())
}

/// Finds the quote that closes a value. A phone cannot escape quotes, so those inside the value are told apart by coming
/// in pairs. If they do not, the first quote that ends a word closes it.
fn closing_quote(text: &str, closers: &[char], is_a_param: bool) -> Option<usize> {
    let neighbours = |at: usize| (text[..at].chars().next_back(), text[at..].chars().nth(1));
    let is_an_apostrophe = |at: &usize| {
        closers.contains(&'\'')
            && matches!(neighbours(*at), (Some(a), Some(b)) if a.is_alphanumeric() && b.is_alphanumeric())
    };
    let ends_a_word =
        |at: &usize| neighbours(*at).1.is_none_or(char::is_whitespace) && text[*at..].starts_with(closers);
    // German opens with a quote that closes nothing.
    let is_a_quote = |c: char| closers.contains(&c) || self::closers(c) == Some(closers);
    let quotes = text.match_indices(is_a_quote).map(|(at, _)| at).filter(|at| !is_an_apostrophe(at));
    let paired = quotes.clone().step_by(2).filter(ends_a_word);
    // Only another param, or the hosts of a run, can follow a param.
    let ends_a_param = |at: &usize| {
        let (next, _) = first(&text[text.ceil_char_boundary(at + 1)..]);
        let opens_a_value = |at: usize| match neighbours(at) {
            (Some(before), after) => {
                before == '=' || (before.is_whitespace() && !after.is_none_or(char::is_whitespace))
            }
            _ => false,
        };
        is_a_param
            && (next.is_empty() || next.contains('=') || next.eq_ignore_ascii_case("on"))
            && quotes.clone().find(|later| later > at).is_none_or(opens_a_value)
    };
    paired.clone().find(ends_a_param).or_else(|| paired.clone().next()).or_else(|| quotes.clone().find(ends_a_word))
}
