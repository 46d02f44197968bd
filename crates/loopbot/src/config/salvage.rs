//! What can still be read of a config that has a mistake, so that a terminal can reject, stop and pause.

use std::path::Path;

use loopbot_manifest::Problems;
use loopbot_model::{Config, text};
use toml::de::DeTable;

use super::{ConfigFile, DEFAULT_FILE, StartupSettings, keys, read_text};

/// The keys that say which store is meant.
const OF_THE_STORE: [&str; 2] = ["data_dir", "database"];
/// The most lines that one value may span. A value that has not ended by then is treated as a mistake.
const LONGEST_VALUE: usize = 200;

impl ConfigFile {
    /// Reads the config without its invalid lines and wrong keys. Nothing can be approved or run under the result.
    ///
    /// Returns `None` unless it is certain which store is meant, since a pause in the wrong store would have no effect.
    pub fn salvage(named: Option<&Path>) -> Option<Self> {
        let file = named.unwrap_or(Path::new(DEFAULT_FILE));
        let text = read_text(file).ok()?;
        let statements = statements(&text);
        let top = statements.iter().take_while(|statement| !is_a_header(statement));
        let of_the_store: String = top.filter(|statement| may_name_the_store(statement)).cloned().collect();
        Self::parse(file, of_the_store).ok()?;
        let (fixed, settings) = keys::read(file.parent()?, &mut Problems::new(file, &readable(statements)?))?;
        // A key that names the store may have ended up under a section, in which case the default was used by mistake.
        if fixed.database.is_none() && !fixed.data_dir.join("loopbot.db").exists() {
            return None;
        }
        let fixed = StartupSettings { temporal: None, ..fixed };
        let settings = Config { is_stale: true, ..settings };
        Some(Self { file: file.to_owned(), text, fixed, settings, warnings: Vec::new() })
    }
}

/// Splits the text into lines, but keeps the lines of a multi-line value together.
fn statements(text: &str) -> Vec<String> {
    let lines = text.split_inclusive('\n').collect::<Vec<_>>();
    let mut statements = Vec::new();
    let mut rest = &lines[..];
    while !rest.is_empty() {
        let is_whole = |length: &usize| DeTable::parse(&rest[..*length].concat()).is_ok();
        let (statement, after) = rest.split_at((1..=rest.len().min(LONGEST_VALUE)).find(is_whole).unwrap_or(1));
        statements.push(statement.concat());
        rest = after;
    }
    statements
}

/// Whether the statement is a section header, even one that has lost either of its brackets.
fn is_a_header(statement: &str) -> bool {
    let line = statement.split('#').next().unwrap_or_default().trim();
    line.starts_with('[')
        || (line.starts_with(char::is_alphabetic) && line.ends_with(']') && !line.contains(['=', '[']))
}

/// Whether the statement sets one of the keys that name the store, even if the key is misspelt.
fn may_name_the_store(statement: &str) -> bool {
    let mut words = statement.split(|c: char| !c.is_alphanumeric() && !"_-#".contains(c));
    let key = words.find(|word| !word.is_empty()).filter(|key| !key.starts_with('#'));
    key.is_some_and(|key| text::closest(key, OF_THE_STORE).is_some())
}

/// Drops the statements that the TOML parser rejects, until the rest parses.
fn readable(mut statements: Vec<String>) -> Option<String> {
    // Statements that are invalid by themselves go first, as the parser may blame a later line for an unclosed bracket.
    while let Some(bad) = statements.iter().position(|statement| DeTable::parse(statement).is_err()) {
        leave_out(&mut statements, bad);
    }
    loop {
        let text = statements.concat();
        let Some(error) = DeTable::parse(&text).err() else { return Some(text) };
        let at = error.span()?.start;
        let mut end = 0;
        let bad = statements.iter().position(|statement| {
            end += statement.len();
            at < end
        })?;
        leave_out(&mut statements, bad);
    }
}

/// Removes a statement. The keys under a header are removed with it, since they would otherwise join the previous
/// section and could give someone a role.
fn leave_out(statements: &mut Vec<String>, bad: usize) {
    let keys = statements[bad + 1..].iter().take_while(|next| is_a_header(&statements[bad]) && !is_a_header(next));
    let last = bad + keys.count();
    statements.drain(bad..=last);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_bad_line_is_left_out() {
        let before = "[a]\nlist = [\n  1,\n]\n";
        let after = "last = 1\n[b]\nkey = 2\n";
        for bad in ["x = \"\n", "x = [1,\n", "<<<<<<< HEAD\n", "list = 2\n", "x = [\n  { a = 1 } { b = 2 },\n]\n"] {
            assert_eq!(
                readable(statements(&format!("{before}{bad}{after}"))),
                Some(format!("{before}{after}")),
                "{bad}"
            );
        }
    }

    #[test]
    fn the_keys_under_a_bad_header_go_to_nobody_else() {
        for header in ["[people.bo", "people.bo]", "[people.cy]", "[people bo]"] {
            let text = format!("[people.cy]\n{header}\nroles = ['admin']\n[defaults]\n");
            assert_eq!(readable(statements(&text)).as_deref(), Some("[people.cy]\n[defaults]\n"), "{header}");
        }
    }
}
