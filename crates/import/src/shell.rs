//! Turns references in shell text into variables, so that a value arrives as data whatever quotes surround it.
//!
//! Other tools paste a value into the text before the shell reads it. This follows the shell's quoting just far enough
//! to know how a variable must be spelled in each place.

use std::sync::LazyLock;

use regex::Regex;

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
    /// keep the value from that.
    pub evaluator: Option<String>,
}

/// `find` is given the text from each place on. It answers with how many bytes a reference takes there, and its
/// stand-in. An error completes "the command ...".
pub fn rewrite(code: &str, mut find: impl FnMut(&str) -> Option<(usize, Found)>) -> Result<Rewritten, String> {
    let (mut units, mut rest) = (Vec::new(), code);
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
    Ok(Rewritten { code: scanner.out, evaluator: scanner.evaluator })
}

/// `text` as one word.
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

fn pattern(pattern: &str) -> Regex {
    Regex::new(pattern).expect("the pattern is valid")
}

/// A command, up to the place where a second shell's code begins.
static INNER_SHELL: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"^\s*((then|do|else|if|exec|!)\s+)*((\S*/)?(ba|da|z|k)?sh(\s+-\w+)*\s+-\w*c|eval)\s+$"));
static EVALUATOR: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"(?:^|[\s/])(?:(eval|ssh|su)\s|((?:ba|da|z|k)?sh|python3?|perl|ruby|node)\s+(?:-\w+\s+)*(?:-\w*[ce]\s|-?\s*<<))",
    )
});

struct HereDocument {
    mark: String,
    is_quoted: bool,
    strips_tabs: bool,
    /// Where its mark is in the output.
    place: std::ops::Range<usize>,
    command: String,
}

struct Scanner<'a> {
    rest: &'a [Unit],
    out: String,
    /// Where the current command starts in the output.
    command: usize,
    /// Those whose text starts after this line.
    pending: Vec<HereDocument>,
    evaluator: Option<String>,
    depth: usize,
}

impl<'a> Scanner<'a> {
    fn new(rest: &'a [Unit], depth: usize) -> Self {
        Self { rest, out: String::new(), command: 0, pending: Vec::new(), evaluator: None, depth }
    }

    fn next(&mut self) -> Option<&'a Unit> {
        self.rest.split_off_first()
    }

    fn sees(&self, text: &str) -> bool {
        text.chars().enumerate().all(|(at, c)| self.rest.get(at) == Some(&Unit::Char(c)))
    }

    /// Copies `text` if it is next.
    fn copy(&mut self, text: &str) -> bool {
        let sees = self.sees(text);
        if sees {
            self.rest = &self.rest[text.len()..];
            self.out += text;
        }
        sees
    }

    /// Takes what comes before `end`, or all that is left.
    fn until(&mut self, end: char) -> &'a [Unit] {
        let length = self.rest.iter().position(|unit| *unit == Unit::Char(end)).unwrap_or(self.rest.len());
        self.rest.split_off(..length).unwrap_or_default()
    }

    fn note_evaluator(&mut self, command: &str) {
        let found = EVALUATOR.captures(command).and_then(|found| found.get(1).or(found.get(2)));
        self.evaluator = self.evaluator.take().or(found.map(|program| program.as_str().into()));
    }

    fn this_command(&self) -> String {
        self.out.get(self.command..).unwrap_or_default().into()
    }

    fn variable(&mut self, spelled: &str) {
        self.note_evaluator(&self.this_command());
        self.out += spelled;
    }

    fn deeper(&self) -> Result<usize, String> {
        if self.depth < 40 { Ok(self.depth + 1) } else { Err("is nested too deeply".into()) }
    }

    /// Unquoted text, up to `end`.
    fn commands(&mut self, end: Option<char>) -> Result<(), String> {
        let outer = (self.depth, self.command);
        (self.depth, self.command) = (self.deeper()?, self.out.len());
        let (mut brackets, mut cases) = (0_usize, 0_usize);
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
                        // Within a `case`, it ends a pattern.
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

    /// Some shells run what a variable in a sum holds, so only a number gets in.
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

    /// bash's `$'...'`.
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

    /// What the double quotes that are next hold, and what follows them, unless the shell would expand a part of it.
    fn constant_string(&self) -> Option<(Vec<Unit>, &'a [Unit])> {
        let (mut units, mut rest) = (Vec::new(), self.rest);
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

    /// Copies one part of a text in which variables expand and are not split. False at the end.
    fn expanding(&mut self) -> Result<bool, String> {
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

    fn here_mark(&mut self) -> Result<(), String> {
        let strips_tabs = self.copy("-");
        while self.copy(" ") || self.copy("\t") {}
        let (start, mut mark, mut quote) = (self.out.len(), String::new(), None);
        while let Some(unit) = self.rest.first() {
            let &Unit::Char(c) = unit else { return Err("has a reference in the mark of a here-document".into()) };
            match (c, quote) {
                (' ' | '\t' | '\n' | ';' | '&' | '|' | '<' | '>' | ')', None) => break,
                ('\'' | '"', None) => quote = Some(c),
                ('\\', None) => {}
                _ if quote == Some(c) => quote = None,
                _ => mark.push(c),
            }
            self.out.push(c);
            self.next();
        }
        let (is_quoted, command) = (self.out[start..] != mark, self.this_command());
        self.pending.push(HereDocument { mark, is_quoted, strips_tabs, place: start..self.out.len(), command });
        Ok(())
    }

    fn here_documents(&mut self) -> Result<(), String> {
        for document in std::mem::take(&mut self.pending) {
            let (mut body, mut last) = (Vec::new(), String::new());
            while !self.rest.is_empty() && last.is_empty() {
                let line: Vec<_> = self.until('\n').iter().chain(self.next()).cloned().collect();
                let text = spell(&line);
                let bare = if document.strips_tabs { text.trim_start_matches('\t') } else { &text };
                if bare.trim_end_matches('\n') == document.mark { last = text } else { body.extend(line) }
            }
            if has_variable(&body) {
                self.note_evaluator(&document.command);
                self.here_text(&document, &body)?;
            } else {
                self.out += &spell(&body);
            }
            self.out += &last;
        }
        Ok(())
    }

    /// A quoted here-document expands nothing. So it loses its quotes, and all else in it is escaped.
    fn here_text(&mut self, document: &HereDocument, body: &[Unit]) -> Result<(), String> {
        if !document.is_quoted {
            let mut inner = Scanner::new(body, self.depth);
            while inner.expanding()? {}
            self.out += &inner.out;
            return Ok(());
        }
        let HereDocument { mark, place, .. } = document;
        if quote(mark) != *mark {
            return Err(format!("has a reference in a here-document whose mark, `{mark}`, is not a plain word"));
        }
        // Padded, so that the places of the line's other marks hold.
        self.out.replace_range(place.clone(), &format!("{mark:0$}", place.len()));
        for unit in body {
            if matches!(unit, Unit::Char('\\' | '$' | '`')) {
                self.out.push('\\');
            }
            self.out += &spell(std::slice::from_ref(unit));
        }
        Ok(())
    }
}
