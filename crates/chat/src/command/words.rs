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
    let mut open = None::<&[char]>;
    let mut chars = text.chars().peekable();
    while let Some(c) = chars.next() {
        let may_open = word.is_empty() || word.find('=') == Some(word.len() - 1);
        match open {
            Some(closers) if closers.contains(&c) && chars.peek().is_none_or(|next| next.is_whitespace()) => {
                open = None
            }
            None if c.is_whitespace() => words.push(std::mem::take(&mut word)),
            None if may_open && closers(c).is_some() => open = closers(c),
            _ => word.push(c),
        }
    }
    if open.is_some() {
        return Err(Usage("A quote is not closed. Close it, with a space or nothing after it.".into()));
    }
    Ok(words.into_iter().chain([word]).filter(|word| !word.is_empty()).collect())
}
