//! Turns references in shell text into variables, so that a value arrives as data whatever quotes surround it.
//!
//! Other tools paste a value into the text before the shell reads it. This follows the shell's quoting just far enough
//! to know how a variable must be spelled in each place.

mod here;
mod scan;
#[cfg(test)]
mod tests;

use self::scan::{INTO_A_SHELL, Scanner};

/// What stands in for a part of the text.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Found {
    /// A reference, whose value will be in this variable.
    Variable(String),
    /// An escape, which stands for this shell text.
    Text(String),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Rewritten {
    pub code: String,
    /// A program that is given a value and reads its arguments as code, such as `eval` or `ssh`. No quoting here can
    /// stop it from running the value.
    pub evaluator: Option<String>,
}

/// Rewrites the references in `code`. `find` is called with the remaining text at each position. If a reference starts
/// there, it returns the reference's length in bytes and its replacement. An error completes "the command ...".
pub fn rewrite(code: &str, mut find: impl FnMut(&str) -> Option<(usize, Found)>) -> Result<Rewritten, String> {
    let mut units = Vec::new();
    let mut rest = code;
    while let Some(c) = rest.chars().next() {
        let found = find(rest).filter(|(length, _)| *length > 0 && rest.is_char_boundary(*length));
        rest = &rest[found.as_ref().map_or(c.len_utf8(), |(length, _)| *length)..];
        match found {
            Some((_, Found::Variable(name))) => units.push(Unit::Variable(name)),
            Some((_, Found::Text(text))) => units.extend(text.chars().map(Unit::Char)),
            None => units.push(Unit::Char(c)),
        }
    }
    if !has_variable(&units) {
        return Ok(Rewritten { code: spell(&units), evaluator: None });
    }
    let mut scanner = Scanner::new(&units, 0);
    scanner.commands(None)?;
    let piped = INTO_A_SHELL.captures(&scanner.out).map(|found| found[1].to_owned());
    Ok(Rewritten { code: scanner.out, evaluator: scanner.evaluator.or(piped) })
}

/// Adapts code from a tool whose shell goes on after a failed command, by putting `set +e` before several commands.
pub fn without_errexit(code: String) -> String {
    if code.trim().contains(['\n', ';']) { format!("set +e\n{code}") } else { code }
}

/// Quotes `text` as one shell word, if it needs quotes.
pub fn quote(text: &str) -> String {
    let is_plain = !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || "_-./:@%+,".contains(c));
    if is_plain { text.into() } else { format!("'{}'", text.replace('\'', r"'\''")) }
}

#[derive(Debug, Clone, PartialEq, Eq)]
enum Unit {
    Char(char),
    Variable(String),
}

fn has_variable(units: &[Unit]) -> bool {
    units.iter().any(|unit| matches!(unit, Unit::Variable(_)))
}

fn spell(units: &[Unit]) -> String {
    let spell = |unit: &Unit| match unit {
        Unit::Char(c) => c.to_string(),
        Unit::Variable(name) => format!("${{{name}}}"),
    };
    units.iter().map(spell).collect()
}
