//! Translates conditions and variables. Any that only a shell can evaluate gets a step of its own.

use super::Translator;
use super::chain::Chain;
use super::command::{Command, substitution, word};
use super::params;
use super::policy::Condition;
use super::scope::{AMBIENT, Reference, Scope};
use super::value::{Value, not, result};
use super::version::Version;
use crate::read::Field;
use crate::shell;
use crate::write::Map;

impl<'a> Translator<'a> {
    /// Returns the keys of a step that prints the value of `at`. The inner `Option` is `None` if the value needs no
    /// shell.
    pub fn printer(&self, at: Field<'a>, scope: &Scope<'a>) -> Option<Option<Map>> {
        let text = at.text()?;
        let is_bare = at.key == "eval" || at.key == "condition" || text.starts_with('`');
        let only = substitution(text.trim()).filter(|(length, _)| is_bare && *length == text.trim().len());
        let is_ambient = |reference: Reference| {
            let name = reference.name.trim_start_matches("env.");
            AMBIENT.contains(&name) && scope.variables.get(name).is_none()
        };
        let places =
            || text.match_indices(['$', '`']).filter(|(at, _)| !text[..*at].ends_with('\\')).map(|(at, _)| &text[at..]);
        let has_command = places().any(|rest| substitution(rest).is_some());
        // Dagu 1 ran a command in backquotes wherever it stood in a value.
        let runs_commands = has_command && (at.key == "eval" || (self.version == Version::One && text.contains('`')));
        if has_command && !runs_commands && only.is_none() {
            at.differs("A command inside a value stays text. Only one in `eval`, or in backquotes around the whole value, is run.");
        }
        let code = match only {
            Some((_, code)) => code.into(),
            None if runs_commands => format!("value={} && printf '%s\\n' \"$value\"", word(text, true)),
            None if places().filter_map(Reference::starting).any(is_ambient) => {
                format!("printf '%s\\n' {}", word(text, false))
            }
            None => return Some(None),
        };
        self.command(&code, at, scope).map(Some)
    }

    fn command(&self, code: &str, at: Field<'a>, scope: &Scope<'a>) -> Option<Map> {
        let mut command = Command::new(scope);
        // The workflow's folder may depend on the variable that this command computes, so it is entered only once all
        // variables are set.
        if self.is_set_up {
            command.enter_folder(self)?;
        }
        // Dagu gives `-e` only to a step's own code.
        let code = shell::without_errexit(command.rewrite(self, code, at)?);
        Some(command.finish(self, &code))
    }

    /// A step that prints a value.
    pub fn echo(&self, value: Value, scope: &Scope<'a>) -> Map {
        let mut command = Command::new(scope);
        let name = command.variable("value", value, "");
        command.finish(self, &format!("printf '%s\\n' \"${name}\""))
    }

    /// Sets the variables of an `env`, whether it is written as a mapping or as a list.
    pub fn set_env(&mut self, env: Option<Field<'a>>, scope: &mut Scope<'a>, chain: &mut Chain) {
        for item in env.map(Field::one_or_many).unwrap_or_default() {
            if !item.is_map() {
                self.set_pair(item, scope, chain);
                continue;
            }
            for entry in item.entries().unwrap_or_default() {
                self.set_variable(entry.key, entry, scope, chain);
            }
        }
    }

    /// Sets a variable that is written as `NAME=value`, which YAML reads as a single string.
    fn set_pair(&mut self, item: Field<'a>, scope: &mut Scope<'a>, chain: &mut Chain) -> Option<()> {
        let (name, value) = item.text()?.split_once('=').or_else(|| item.must_be("`NAME: value` or `NAME=value`"))?;
        self.set_variable(name, Field { part: Some(value), ..item }, scope, chain)
    }

    fn set_variable(&mut self, name: &str, at: Field<'a>, scope: &mut Scope<'a>, chain: &mut Chain) -> Option<()> {
        let name = params::variable(name, at)?;
        if self.passes_on_a_secret(name, at, &scope.variables) {
            return Some(());
        }
        let at = Field { key: "env", ..at };
        let value = match self.printer(at, scope)? {
            None => self.fill(at, scope)?,
            Some(keys) => {
                at.differs(format!("A step of its own works out `{name}`, with a shell."));
                let id = self.ids.fresh(&format!("set_{}", name.to_lowercase()));
                chain.add(&id, keys.comment(format!("Works out {name}.")));
                Value::of(format!("{}.stdout", result(&id)))
            }
        };
        scope.variables.set(name, value);
        Some(())
    }

    /// The expression for a condition. `id` names its step, if it needs one.
    pub fn test(
        &mut self,
        condition: &Condition<'a>,
        id: &str,
        scope: &Scope<'a>,
        chain: &mut Chain,
    ) -> Option<String> {
        let at = condition.subject;
        let mut check = |this: &mut Self, keys: Map| {
            let id = this.ids.fresh(id);
            chain.add(&id, keys.with("allow_failure", true));
            result(&id)
        };
        let holds = match &condition.expected {
            None => format!("{}.ok", check(self, self.command(at.text()?, at, scope)?)),
            Some(wanted) => match self.printer(at, scope)? {
                Some(keys) => {
                    let result = check(self, keys);
                    // A command that fails meets nothing, negated or not.
                    let matches = wanted.on_a_line_of(&format!("{result}.stdout"));
                    return Some(format!(
                        "{result}.ok and {}",
                        if condition.is_negated { not(&matches) } else { matches }
                    ));
                }
                None => {
                    let value = self.fill(at, scope)?;
                    if !at.text()?.contains('$') {
                        let help = "To compare what a command prints, write `eval: $(command)`.";
                        at.warn("with `expected`, this is compared as text, so its outcome never changes", help);
                    }
                    let echo = |value| format!("{}.stdout", check(self, self.echo(value, scope)));
                    wanted.on_a_line_of(&value.expression().ok_or(value).unwrap_or_else(echo))
                }
            },
        };
        Some(if condition.is_negated { not(&holds) } else { holds })
    }
}
