//! Follows the shell's quoting, and copies the text as it goes.

use std::sync::LazyLock;

use regex::Regex;

use super::here::HereDocument;
use super::{Unit, has_variable, quote, spell};

fn pattern(pattern: &str) -> Regex {
    Regex::new(pattern).expect("the pattern is valid")
}

/// Matches a command up to the place where a second shell's code begins.
static INNER_SHELL: LazyLock<Regex> = LazyLock::new(|| {
    // Each of these starts the next word with the same environment.
    let before = r"((then|do|else|if|exec|!|env|nice|nohup|timeout(\s+-\S+)*\s+[\d.]+[smhd]?)\s+)*";
    let shell = r"(\S*/)?(ba|da|z|k)?sh(\s+-\w*o\s+\w+|\s+--?\w+)*\s+-\w*c";
    pattern(&format!(r"^\s*{before}({shell}|eval|trap|flock(\s+\S+)+\s+-c)\s+$"))
});
/// Matches a pipe into a shell, which runs as code whatever is printed before it.
pub static INTO_A_SHELL: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r"(?m)\|\s*(?:sudo\s+(?:-\S+\s+)*)?(?:\S*/)?((?:ba|da|z|k)?sh)(?:\s+-[a-bd-z]+)*\s*(?:$|[;&|)>])")
});
static EVALUATOR: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"(?:^|[\s/])(?:(eval|ssh|su|trap|watch)\s|((?:ba|da|z|k)?sh|python3?|perl|ruby|node)\s+(?:-\w*o\s+\w+\s+|--?\w+\s+)*(?:-\w*[ce]\s|-?\s*<<))",
    )
});

pub struct Scanner<'a> {
    pub rest: &'a [Unit],
    pub out: String,
    /// Where the current command starts in the output.
    command: usize,
    /// The here-documents whose text starts after the current line.
    pub pending: Vec<HereDocument>,
    pub evaluator: Option<String>,
    pub depth: usize,
}

impl<'a> Scanner<'a> {
    pub fn new(rest: &'a [Unit], depth: usize) -> Self {
        Self { rest, out: String::new(), command: 0, pending: Vec::new(), evaluator: None, depth }
    }

    pub fn next(&mut self) -> Option<&'a Unit> {
        self.rest.split_off_first()
    }

    fn sees(&self, text: &str) -> bool {
        text.chars().enumerate().all(|(at, c)| self.rest.get(at) == Some(&Unit::Char(c)))
    }

    /// Copies `text` if it is next.
    pub fn copy(&mut self, text: &str) -> bool {
        let sees = self.sees(text);
        if sees {
            self.rest = &self.rest[text.len()..];
            self.out += text;
        }
        sees
    }

    /// Takes what comes before `end`, or all that is left.
    pub fn until(&mut self, end: char) -> &'a [Unit] {
        let length = self.rest.iter().position(|unit| *unit == Unit::Char(end)).unwrap_or(self.rest.len());
        self.rest.split_off(..length).unwrap_or_default()
    }

    pub fn note_evaluator(&mut self, command: &str) {
        let found = EVALUATOR.captures(command).and_then(|found| found.get(1).or(found.get(2)));
        self.evaluator = self.evaluator.take().or(found.map(|program| program.as_str().into()));
    }

    pub fn this_command(&self) -> String {
        self.out.get(self.command..).unwrap_or_default().into()
    }

    fn variable(&mut self, spelled: &str) {
        self.note_evaluator(&self.this_command());
        self.out += spelled;
    }

    fn deeper(&self) -> Result<usize, String> {
        if self.depth < 40 { Ok(self.depth + 1) } else { Err("is nested too deeply".into()) }
    }

    /// Copies unquoted text, up to `end`.
    pub fn commands(&mut self, end: Option<char>) -> Result<(), String> {
        let outer = (self.depth, self.command);
        (self.depth, self.command) = (self.deeper()?, self.out.len());
        let mut brackets = 0_usize;
        let mut cases = 0_usize;
        loop {
            let starts_word = self.out.chars().next_back().is_none_or(|c| " \t\n;&|(`".contains(c));
            if starts_word && self.sees("#") {
                let comment = self.until('\n');
                self.out += &spell(comment);
            } else if starts_word && self.sees("case ") && self.this_command().trim().is_empty() {
                cases += 1;
            } else if starts_word && self.sees("esac") {
                cases = cases.saturating_sub(1);
            }
            if end == Some('`') && self.copy("`") {
                break;
            } else if self.expansion()? || self.copy("<<<") {
                continue;
            } else if self.copy("<<") {
                self.here_mark()?;
                continue;
            } else if self.copy("$'") {
                self.escaped_string()?;
                continue;
            }
            match self.next() {
                None if end.is_none() => break,
                None => return Err("has a `$(` or a backquote that is never closed".into()),
                Some(Unit::Variable(name)) => self.variable(&format!("\"${name}\"")),
                Some(Unit::Char('\'')) => self.single_quoted()?,
                Some(Unit::Char('"')) => self.double_quoted()?,
                Some(&Unit::Char(c)) => {
                    self.out.push(c);
                    match c {
                        '(' => brackets += 1,
                        ')' if brackets > 0 => brackets -= 1,
                        // Within a `case`, a `)` ends a pattern and not the substitution.
                        ')' if cases == 0 && end == Some(')') => break,
                        '\n' => self.here_documents()?,
                        _ => {}
                    }
                    if "\n;&|()".contains(c) {
                        self.command = self.out.len();
                    }
                }
            }
        }
        (self.depth, self.command) = outer;
        Ok(())
    }

    /// Copies an escape or a substitution, if one is next. These work in double quotes and here-documents too.
    fn expansion(&mut self) -> Result<bool, String> {
        if let [Unit::Char(c @ ('\\' | '$')), Unit::Variable(_), ..] = self.rest {
            self.out += &format!("\\{c}");
            self.next();
        } else if let [Unit::Char('\\'), Unit::Char(c), rest @ ..] = self.rest {
            self.out += &format!("\\{c}");
            self.rest = rest;
        } else if self.copy("$((") {
            self.arithmetic()?;
        } else if self.copy("$(") {
            self.commands(Some(')'))?;
        } else if self.copy("`") {
            self.commands(Some('`'))?;
        } else {
            return Ok(false);
        }
        Ok(true)
    }

    /// Copies a `$((...))`. Some shells run what a variable in it holds, so each value is first forced to be a number.
    fn arithmetic(&mut self) -> Result<(), String> {
        let outer = self.depth;
        self.depth = self.deeper()?;
        let mut brackets = 2;
        while brackets > 0 {
            if self.expansion()? {
                continue;
            }
            match self.next().ok_or("has a `$((` that is never closed")? {
                Unit::Variable(name) => self.out += &format!("$(printf %d \"${name}\" || kill $$)"),
                Unit::Char(c) => {
                    brackets += i32::from(*c == '(') - i32::from(*c == ')');
                    self.out.push(*c);
                }
            }
        }
        self.depth = outer;
        Ok(())
    }

    /// The code of `sh -c` or `eval`, rewritten so that the second shell reads the variables itself.
    fn inner_code(&mut self, units: &[Unit]) -> Option<String> {
        if !has_variable(units) || !INNER_SHELL.is_match(&self.this_command()) {
            return None;
        }
        let mut inner = Scanner::new(units, self.depth);
        inner.commands(None).ok()?;
        self.evaluator = self.evaluator.take().or(inner.evaluator);
        Some(quote(&inner.out))
    }

    fn single_quoted(&mut self) -> Result<(), String> {
        let units = self.until('\'');
        self.next().ok_or("has a `'` that is never closed")?;
        if let Some(code) = self.inner_code(units) {
            self.out += &code;
            return Ok(());
        }
        if units.is_empty() {
            self.out += "''";
        }
        for run in units.chunk_by(|a, b| matches!((a, b), (Unit::Char(_), Unit::Char(_)))) {
            match run {
                [Unit::Variable(name)] => self.variable(&format!("\"${name}\"")),
                text => self.out += &format!("'{}'", spell(text)),
            }
        }
        Ok(())
    }

    /// Copies the rest of a bash `$'...'` string.
    fn escaped_string(&mut self) -> Result<(), String> {
        while !self.copy("'") {
            if !self.copy("\\\\") && !self.copy("\\'") {
                match self.next().ok_or("has a `'` that is never closed")? {
                    Unit::Variable(name) => self.variable(&format!("'\"${name}\"$'")),
                    Unit::Char(c) => self.out.push(*c),
                }
            }
        }
        Ok(())
    }

    /// Returns the content of the double-quoted string that has just been opened, and what follows it. Returns `None`
    /// if the shell would expand any part of the string.
    fn constant_string(&self) -> Option<(Vec<Unit>, &'a [Unit])> {
        let mut units = Vec::new();
        let mut rest = self.rest;
        loop {
            match rest.split_off_first()? {
                Unit::Char('"') => return Some((units, rest)),
                Unit::Char('$' | '`') => return None,
                Unit::Char('\\') if matches!(rest.first()?, Unit::Char('"' | '\\' | '$' | '`')) => {
                    units.push(rest.split_off_first()?.clone());
                }
                unit => units.push(unit.clone()),
            }
        }
    }

    fn double_quoted(&mut self) -> Result<(), String> {
        if let Some((units, rest)) = self.constant_string()
            && let Some(code) = self.inner_code(&units)
        {
            self.out += &code;
            self.rest = rest;
            return Ok(());
        }
        self.out.push('"');
        while !self.copy("\"") {
            if !self.expanding()? {
                return Err("has a `\"` that is never closed".into());
            }
        }
        Ok(())
    }

    /// Copies one part of a text in which variables expand and are not split. Returns false at the end of the input.
    pub fn expanding(&mut self) -> Result<bool, String> {
        if !self.expansion()? {
            match self.next() {
                None => return Ok(false),
                Some(Unit::Char(c)) => self.out.push(*c),
                Some(Unit::Variable(name)) => match self.rest.first() {
                    Some(Unit::Char('"' | '/' | ' ' | '\n')) => self.variable(&format!("${name}")),
                    _ => self.variable(&format!("${{{name}}}")),
                },
            }
        }
        Ok(true)
    }
}
