//! `snooze WHAT [TIME] [why]`.

use std::time::Duration;

use loopbot_model::{Snooze, text, time};

use super::{Command, Usage, words};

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
    let wait = |length: usize| match rest[..length].iter().map(|word| words::id(word)).collect::<Vec<_>>().join(" ") {
        typed if typed == "off" => Some(Duration::ZERO),
        // A bare number is as likely to mean minutes as hours.
        typed => time::parse_duration(&typed).ok().filter(|_| typed.ends_with(char::is_alphabetic)),
    };
    let (wait, why) = match (1..=rest.len().min(4)).rev().find_map(|length| Some((wait(length)?, &rest[length..]))) {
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
