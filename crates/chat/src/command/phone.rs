//! Undoes what a phone's keyboard does to a value: long dashes, curly quotes, and the invisible marks of a paste.

use loopbot_model::{Param, Via, as_typed, text};

const LONG_DASH: char = '—';
/// Each of these stands for exactly one hyphen.
const HYPHENS: [char; 2] = ['\u{2010}', '\u{2011}'];
/// Each of these may stand for one hyphen or for two, and that makes a difference in a command.
const OTHER_DASHES: [char; 4] = ['‒', '–', '―', '−'];

/// Returns the value that the person meant, or why that cannot be known. A choice or default of `param` is not changed.
pub fn as_meant(name: &str, typed: &str, param: Option<&Param>, via: Via) -> Result<String, String> {
    let mut offered = param.into_iter().flat_map(|param| param.choices.iter().chain(&param.default));
    if typed.is_ascii() || offered.any(|value| as_typed(value).to_lowercase() == typed.trim().to_lowercase()) {
        return Ok(typed.to_owned());
    }
    // Text in another script may use these signs on purpose, and at a terminal no keyboard has replaced anything.
    let is_retyped = via != Via::Cli && typed.chars().all(|c| c.is_ascii() || is_from_a_keyboard(c));
    let is_one_word = !typed.trim().contains(char::is_whitespace);
    let mut meant = String::new();
    for (at, c) in typed.char_indices() {
        let starts_an_option = starts_an_option(typed, at);
        let is_a_hyphen = starts_an_option || (is_retyped && is_one_word);
        let name = || text::one_line(name, 60);
        match plain(c).filter(|_| is_retyped) {
            _ if (is_retyped || starts_an_option) && HYPHENS.contains(&c) => meant.push('-'),
            _ if is_a_hyphen && c == LONG_DASH => meant.push_str("--"),
            _ if is_a_hyphen && OTHER_DASHES.contains(&c) => {
                return Err(format!(
                    "`{}` holds the dash `{c}`, which may stand for one hyphen or for two. Type it again with `-`.",
                    name()
                ));
            }
            Some(plain) => meant.push_str(plain),
            None if is_retyped && !c.is_ascii() && is_invisible(c) => {
                let code = u32::from(c);
                return Err(format!("`{}` holds the invisible character U+{code:04X}. Type it in by hand.", name()));
            }
            None => meant.push(c),
        }
    }
    Ok(meant)
}

/// Whether the dashes at this place begin a word, also one in brackets or quotes, and a letter or a digit follows them.
fn starts_an_option(typed: &str, at: usize) -> bool {
    let is_a_dash = |c| c == '-' || is_a_typeset_dash(c);
    let mut before = typed[..at].trim_end_matches(is_a_dash).chars().rev().skip_while(|c| "\"'‘’‚“”„`".contains(*c));
    before.next().is_none_or(|c| c.is_whitespace() || ",=([{<|;:".contains(c))
        && typed[at..].trim_start_matches(is_a_dash).starts_with(|c: char| c.is_ascii_alphanumeric())
}

fn is_a_typeset_dash(c: char) -> bool {
    c == LONG_DASH || HYPHENS.contains(&c) || OTHER_DASHES.contains(&c)
}

/// Returns the ASCII text that a keyboard replaces with this sign.
fn plain(c: char) -> Option<&'static str> {
    match c {
        '‘' | '’' | '‚' => Some("'"),
        '“' | '”' | '„' => Some("\""),
        '…' => Some("..."),
        '\u{a0}' | '\u{202f}' => Some(" "),
        _ => None,
    }
}

pub(super) fn is_invisible(c: char) -> bool {
    text::first_hidden(c.encode_utf8(&mut [0; 4])).is_some()
}

fn is_from_a_keyboard(c: char) -> bool {
    is_a_typeset_dash(c) || plain(c).is_some() || is_invisible(c)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn from_a_phone(typed: &str) -> Result<String, String> {
        as_meant("flag", typed, None, Via::Telegram)
    }

    #[test]
    fn what_a_keyboard_replaced_is_put_back() {
        for (typed, meant) in [
            ("—dry-run", "--dry-run"),
            ("-v —force,—all", "-v --force,--all"),
            ("—name=größe", "--name=größe"),
            ("/dev/mapper/vg—root", "/dev/mapper/vg--root"),
            ("—", "--"),
            ("\u{2011}\u{2011}force", "--force"),
            ("\u{2010}f", "-f"),
            ("ssh web\u{2011}1 \u{2011}v", "ssh web-1 -v"),
            ("\u{2011}\u{2011}name=größe", "--name=größe"),
            ("x [—all]", "x [--all]"),
            ("x (—a|—b) “—c”", "x (--a|--b) \"--c\""),
            ("main…topic", "main...topic"),
            ("{“name”:\u{a0}“O’Brien”}", "{\"name\": \"O'Brien\"}"),
        ] {
            assert_eq!(from_a_phone(typed).as_deref(), Ok(meant));
        }
    }

    #[test]
    fn prose_and_other_scripts_are_left_alone() {
        for typed in
            ["not now — after 9–10", "wait—what now", "it is \"ok\"—go on", "他说“好”——是", "größe–alt", "ok ❤️"]
        {
            assert_eq!(from_a_phone(typed).as_deref(), Ok(typed));
        }
    }

    #[test]
    fn what_could_mean_two_things_is_refused() {
        for typed in ["–force", "-v –f", "x [–f]", "web–1", "−5"] {
            assert!(from_a_phone(typed).unwrap_err().contains("one hyphen or for two"), "{typed}");
        }
        assert!(from_a_phone("\u{200e}web1").unwrap_err().contains("U+200E"));
    }

    #[test]
    fn at_a_terminal_only_an_options_dash_is_mended() {
        let meant = |typed| as_meant("file", typed, None, Via::Cli);
        assert_eq!(meant("—dry-run").as_deref(), Ok("--dry-run"));
        assert_eq!(meant("Bo’s—notes.txt").as_deref(), Ok("Bo’s—notes.txt"));
    }
}
