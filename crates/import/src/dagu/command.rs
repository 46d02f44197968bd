//! Shell text, with its references turned into variables, and the `run` step that holds it.

use std::sync::LazyLock;

use regex::Regex;

use super::Translator;
use super::scope::{AMBIENT, Reference, Scope};
use super::value::{Value, Variables};
use crate::read::Field;
use crate::shell::{self, Found};
use crate::write::Map;

const AS_DATA: &str = "A value reaches a command as data, in a variable, whatever quotes surround its reference. It is \
    one word, and this shell does not read it as code.";

/// A shell command that is being built.
pub struct Command<'s, 'a> {
    scope: &'s Scope<'a>,
    variables: Variables,
    /// Lines of shell that run before the command's own code.
    pub setup: Vec<String>,
}

fn pattern(pattern: &str) -> Regex {
    Regex::new(pattern).expect("the pattern is valid")
}

/// Whether the code starts no program that could read a variable which the code does not name.
pub fn is_self_contained(code: &str) -> bool {
    static PLAIN: LazyLock<Regex> = LazyLock::new(|| {
        pattern(
            r"^\s*(set [-+]e|(echo|printf|cat|rm|test|\[|true|false|exit|touch|mkdir|sleep|cd|export)(\s.*)?|#.*|)$",
        )
    });
    !code.contains('`')
        && !code.contains("$(")
        && code.replace(">&", ">").split(['\n', ';', '|', '&']).all(|it| PLAIN.is_match(it))
}

fn has_word(code: &str, name: &str) -> bool {
    code.split(|c: char| !c.is_ascii_alphanumeric() && c != '_').any(|word| word == name)
}

impl<'s, 'a> Command<'s, 'a> {
    pub fn new(scope: &'s Scope<'a>) -> Self {
        Self { scope, variables: scope.variables.clone(), setup: Vec::new() }
    }

    /// A variable that holds `value`, and that `code` does not use for something else.
    pub fn variable(&mut self, wanted: &str, value: Value, code: &str) -> String {
        let is_set = |name: &str| {
            let loops = ["for", "read", "read -r"].iter().any(|verb| code.contains(&format!("{verb} {name}")));
            loops || code.contains(&format!("{name}="))
        };
        let last = wanted.rsplit('.').next().unwrap_or(wanted);
        let usual = if last == "artifacts_dir" { "DAG_RUN_ARTIFACTS_DIR" } else { last };
        let holds = |(name, known): &(&str, &Value)| **known == value && !is_set(name);
        let is_named = |(name, _): &(&str, &Value)| *name == usual || value.constant().is_none();
        let mut known = self.variables.iter().filter(holds).filter(is_named).map(|(name, _)| name).collect::<Vec<_>>();
        known.sort_by_key(|name| *name != usual);
        if let Some(name) = known.first() {
            return (*name).into();
        }
        let words = wanted.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
        let words: Vec<_> = words.filter(|word| !matches!(*word, "" | "steps" | "outputs" | "context")).collect();
        let mut name = words.join("_").replace("_output_", "_").to_uppercase();
        if name.is_empty() || name.starts_with(|c: char| c.is_ascii_digit()) || name.starts_with("LOOP_") {
            name.insert_str(0, "OF_");
        }
        while self.variables.get(&name).is_some_and(|known| *known != value) || has_word(code, &name) {
            name.push('_');
        }
        self.variables.set(&name, value);
        name
    }

    /// Turns the references in `code` into variables. `code` is the text of `at`, or was made from it.
    pub fn rewrite(&mut self, translator: &Translator<'a>, code: &str, at: Field) -> Option<String> {
        translator.note_unset(code, &self.scope.variables);
        let rewritten = shell::rewrite(code, |rest| self.find(translator, rest, code, at));
        let rewritten =
            rewritten.map_err(|why| at.refuse(format!("this command {why}"), "Correct its quoting.")).ok()?;
        if let Some(program) = rewritten.evaluator {
            let message = format!("`{program}` is given a value, and may read it as code");
            at.warn(
                message,
                "A param in it can be typed only as one plain word. Make sure that any other value can be trusted.",
            );
            let named = self.variables.iter().filter(|(name, _)| has_word(&rewritten.code, name));
            named.for_each(|(_, value)| at.notes.is_evaluated(value.template()));
        }
        Some(rewritten.code)
    }

    fn find(&mut self, translator: &Translator<'a>, rest: &str, code: &str, at: Field) -> Option<(usize, Found)> {
        if rest.starts_with(r"\\") {
            return Some((2, Found::Text(r"\\".into())));
        }
        if let Some(escaped) = rest.strip_prefix('\\').filter(|escaped| escaped.starts_with('$')) {
            // Whether the shell would drop the backslash depends on the quotes around it. A variable gives the same
            // text in any quotes.
            return Some(match Reference::starting(escaped).filter(Reference::is_dotted) {
                Some(Reference { written, .. }) => {
                    (1 + written.len(), Found::Variable(self.variable("literal", Value::text(written), code)))
                }
                None => (2, Found::Text(r"\$".into())),
            });
        }
        // An unbraced reference is replaced only if its value comes from outside the workflow. `$1` may belong to awk,
        // and a value that the workflow spells out itself may be meant to split into words.
        let is_from_outside = |name: &str| {
            let value = self.scope.variables.get(name).filter(|_| !name.starts_with(|c: char| c.is_ascii_digit()));
            value.is_some_and(|value| value.reads("params") || value.reads("steps") || value.reads("feedback"))
        };
        let reference = Reference::starting(rest).filter(|it| it.is_braced() || is_from_outside(it.name))?;
        if let Some(secret) = translator.secrets.get(reference.name.trim_start_matches("env.")) {
            return Some((reference.written.len(), Found::Variable(secret.clone())));
        }
        let name = match (translator.resolve(&reference, self.scope, at), reference.name.strip_prefix("env.")) {
            (Some(_), _) if self.scope.variables.get(reference.name).is_some() => reference.name.into(),
            (Some(value), _) => self.variable(reference.name, value, code),
            (None, Some(name)) if AMBIENT.contains(&name) => name.into(),
            (None, _) => return None,
        };
        if self.variables.get(&name).is_some_and(|value| !value.reads("run.")) {
            at.notes.differs(at.notes.narrow(at.span(), reference.written), AS_DATA);
        }
        Some((reference.written.len(), Found::Variable(name)))
    }

    /// A path, as one word for the shell.
    pub fn path(&mut self, translator: &Translator<'a>, at: Field) -> Option<String> {
        let text = at.words()?;
        let text = text.strip_prefix("~/").map_or(text.into(), |rest| format!("$HOME/{rest}"));
        let text = if text == "~" { "$HOME".into() } else { text };
        if text.contains('$') { self.rewrite(translator, &word(&text, false), at) } else { Some(shell::quote(&text)) }
    }

    /// Adds a `cd` to the workflow's folder if the manifest cannot name it, and then one to the step's folder.
    pub fn enter_folder(&mut self, translator: &Translator<'a>) -> Option<()> {
        for folder in
            translator.unnamed_folder.into_iter().chain(self.scope.step.and_then(|step| step.task.working_dir))
        {
            let path = self.path(translator, folder)?;
            self.setup.push(format!("cd {path} || exit"));
        }
        Some(())
    }

    /// Returns the step's `run`, its `secrets`, and an `env` with the variables that it needs beyond the loop's own.
    pub fn finish(self, translator: &Translator<'a>, code: &str) -> Map {
        translator.has_commands.set(true);
        let is_one_line = self.setup.is_empty() && !code.trim().contains('\n');
        let lines = self.setup.iter().map(String::as_str).chain([code.trim_end_matches('\n')]);
        let code = if is_one_line { code.trim().into() } else { lines.collect::<Vec<_>>().join("\n") + "\n" };
        let needs_all = !is_self_contained(&code);
        let is_needed = |(name, value): &(&str, &Value)| {
            translator.shared.get(name) != Some(value) && (needs_all || has_word(&code, name) || *name == "PATH")
        };
        let env =
            self.variables.iter().filter(is_needed).fold(Map::short(), |env, (name, it)| env.with(name, it.template()));
        let is_read = |name: &&String| self.variables.get(name).is_none() && (needs_all || has_word(&code, name));
        let secrets: Vec<_> = translator.secrets.iter().filter(is_read).collect();
        Map::new().with("run", &code).unless_empty("env", env).unless_empty("secrets", secrets)
    }
}

/// Puts `text` in double quotes, so that only its references expand. If `runs_commands` is set, its command
/// substitutions expand too.
pub fn word(text: &str, runs_commands: bool) -> String {
    let mut word = String::from('"');
    let mut rest = text;
    while let Some(c) = rest.chars().next() {
        let mut length = c.len_utf8();
        if let Some((whole, command)) = substitution(rest).filter(|_| runs_commands) {
            (word, length) = (word + &format!("$({command})"), whole);
        } else if let Some(reference) = Reference::starting(rest) {
            (word, length) = (word + &format!("${{{}}}", reference.name), reference.written.len());
        } else if rest.starts_with(r"\$") {
            (word, length) = (word + r"\$", 2);
        } else {
            word.extend(matches!(c, '\\' | '"' | '$' | '`').then_some('\\').into_iter().chain([c]));
        }
        rest = &rest[length..];
    }
    word + "\""
}

/// The length of the `` `command` `` or `$(command)` that starts a text, and its command.
pub fn substitution(text: &str) -> Option<(usize, &str)> {
    if let Some(rest) = text.strip_prefix('`') {
        return rest.split_once('`').map(|(command, _)| (command.len() + 2, command));
    }
    let rest = text.strip_prefix("$(")?;
    let mut depth = 1;
    let mut quote = None;
    let end = rest.find(|c| {
        match (c, quote) {
            ('\'' | '"', None) => quote = Some(c),
            ('(', None) => depth += 1,
            (')', None) => depth -= 1,
            _ if quote == Some(c) => quote = None,
            _ => {}
        }
        depth == 0
    })?;
    Some((end + 3, &rest[..end])).filter(|_| !rest.starts_with('('))
}
