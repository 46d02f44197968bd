//! Here-documents.

use super::scan::Scanner;
use super::{Unit, has_variable, quote, spell};

pub struct HereDocument {
    mark: String,
    is_quoted: bool,
    strips_tabs: bool,
    /// The position of the document's delimiter in the output.
    place: std::ops::Range<usize>,
    command: String,
}

impl Scanner<'_> {
    pub fn here_mark(&mut self) -> Result<(), String> {
        let strips_tabs = self.copy("-");
        while self.copy(" ") || self.copy("\t") {}
        let start = self.out.len();
        let mut mark = String::new();
        let mut quote = None;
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
        let is_quoted = self.out[start..] != mark;
        let command = self.this_command();
        self.pending.push(HereDocument { mark, is_quoted, strips_tabs, place: start..self.out.len(), command });
        Ok(())
    }

    pub fn here_documents(&mut self) -> Result<(), String> {
        for document in std::mem::take(&mut self.pending) {
            let mut body = Vec::new();
            let mut last = String::new();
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

    /// Writes a here-document that contains a variable. A quoted here-document expands nothing, so its delimiter is
    /// unquoted and everything else in it is escaped.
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
        // The delimiter is padded to its old length, so that the positions of the line's other delimiters stay valid.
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
