//! `snooze WHAT [TIME] [why]`, and the times that other verbs take.

use std::time::Duration;

use loopbot_model::{Snooze, text, time};

use super::{Command, Usage, words};

/// Reads the time that these words start with, and returns the words after it. `off` is a time of zero.
fn leading_time<W: AsRef<str>>(words: &[W]) -> Option<(Duration, &[W])> {
    let wait =
        |length: usize| match words[..length].iter().map(|word| words::id(word.as_ref())).collect::<Vec<_>>().join(" ")
        {
            typed if typed == "off" => Some(Duration::ZERO),
            // A bare number is as likely to mean minutes as hours.
            typed => time::parse_duration(&typed).ok().filter(|_| typed.ends_with(char::is_alphabetic)),
        };
    (1..=words.len().min(4)).rev().find_map(|length| Some((wait(length)?, &words[length..])))
}

/// Reads `[for] TIME [why]`, as `pause` and `freeze` take it.
pub(super) fn time_and_reason(text: &str) -> Option<(Duration, Option<String>)> {
    let all: Vec<_> = text.split_whitespace().collect();
    let (wait, why) = leading_time(&all[usize::from(all.first().is_some_and(|word| words::id(word) == "for"))..])?;
    Some((wait, (!why.is_empty()).then(|| words::unquoted(&why.join(" ")).to_owned())))
}

/// Parses the arguments of `snooze`. WHAT is one word, or a host and a finding's key.
pub(super) fn read(arguments: &[String]) -> Result<Command, Usage> {
    // An address, or a key such as `5xx-rate`, starts with a digit too.
    let is_name = |word: &str| word.contains(['-', '_', ':', '/']) || word.matches('.').count() > 1;
    let starts_time = |word: &String| match words::id(word).as_str() {
        "for" | "off" => true,
        word => word.starts_with(|c: char| c.is_ascii_digit()) && !is_name(word),
    };
    let named = arguments.iter().skip(1).position(starts_time).map_or(arguments.len(), |at| at + 1);
    let (what, rest) = arguments.split_at(named);
    let rest = if rest.len() > 1 && words::id(&rest[0]) == "for" { &rest[1..] } else { rest };
    if what.len() > 2 {
        return Err(Usage("Write it as `snooze WHAT TIME [why]`, with a time like `2h` or `3d`.".into()));
    }
    let (wait, why) = match leading_time(rest) {
        Some(found) => found,
        None if rest.is_empty() => (Snooze::USUAL, rest),
        None => {
            let typed = text::one_line(&rest[0], 40);
            return Err(Usage(format!(
                "`{typed}` is not a time of up to a year. Write one like `90m`, `2h` or `3d`, or `off`."
            )));
        }
    };
    Ok(Command::Snooze {
        what: what.iter().map(|word| words::id(word)).collect(),
        wait,
        why: (!why.is_empty()).then(|| why.join(" ")),
    })
}
