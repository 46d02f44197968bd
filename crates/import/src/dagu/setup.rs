//! What every step starts from: the workflow's variables and its folder.

use super::chain::Chain;
use super::params::{Computed, Param, Params};
use super::scope::Scope;
use super::value::{Value, result};
use super::version::Version;
use super::{Translator, gate, root};
use crate::Source;
use crate::read::{Field, Keys};
use crate::template::{self, member};
use crate::write::Yaml;

impl<'a> Translator<'a> {
    /// Sets the variables that every step has.
    pub fn set_up(&mut self, root: &Keys<'a>, params: &mut Params<'a>, scope: &mut Scope<'a>, chain: &mut Chain) {
        for item in root.get("consts").map(Field::one_or_many).unwrap_or_default() {
            for entry in item.entries().unwrap_or_default() {
                let value = self.fill(entry, scope).unwrap_or_default();
                self.consts.set(entry.key, value);
            }
        }
        let is_named = |name: &str| self.text.contains(name);
        let own = [
            ("DAG_NAME", Some(Value::text(&self.dag_name))),
            ("DAG_RUN_ID", Some(Value::of("run.id"))),
            ("DAG_RUN_WORK_DIR", Some(Value::of("run.dir"))),
            ("DAG_RUN_ARTIFACTS_DIR", Some(Value::of("run.dir"))),
            ("DAG_RUN_LOG_FILE", Some(Value::of("run.dir").then(Value::text("/run.log")))),
            ("DAG_PARAMS_JSON", (!params.is_empty() || is_named("DAG_PARAMS_JSON")).then(|| Value::of("params"))),
            ("WEBHOOK_PAYLOAD", is_named("WEBHOOK_PAYLOAD").then(|| Value::of("trigger.body | default('')"))),
        ];
        for (name, value) in own.into_iter().filter_map(|(name, value)| Some((name, value?))) {
            self.shared.set(name, value.clone());
            scope.variables.set(name, value);
        }
        for (param, _) in params.iter() {
            self.set_param(&param.name, Value::of(member("params", &param.name)), scope);
        }
        // An `eval` may read `env`, and `env` may read a param. So the params that `env` names are evaluated before it,
        // and the rest after it.
        let env = root.get("env");
        let written = env.and_then(Field::json).map(|env| env.to_string()).unwrap_or_default();
        let (early, late): (Vec<_>, Vec<_>) = params.iter_mut().partition(|(param, _)| written.contains(&param.name));
        early.into_iter().for_each(|(param, eval)| _ = self.evaluate(param, eval.as_ref(), scope, chain));
        self.set_env(env, scope, chain);
        late.into_iter().for_each(|(param, eval)| _ = self.evaluate(param, eval.as_ref(), scope, chain));
        let has_positional = params.iter().any(|(param, _)| param.is_positional);
        for (at, (Param { name, is_positional, .. }, _)) in params.iter().enumerate() {
            let value = self.params.get(name).cloned().unwrap_or_default();
            scope.variables.set(name, value.clone());
            if *is_positional {
                self.params.set(&(at + 1).to_string(), value);
                root.peek("params")
                    .inspect(|it| it.differs("Positional params are given by name, as in `arg1=VALUE`."));
            }
            if has_positional {
                self.arguments +=
                    &if *is_positional { format!(" \"${name}\"") } else { format!(" \"{name}=${name}\"") };
            }
        }

        let gates = (0..self.graph.steps.len()).filter(|at| self.graph.rewinds[*at].is_some());
        let forms: Vec<_> = gates.filter_map(|at| Some(&self.graph.steps[at].gate.as_ref()?.feedback)).collect();
        self.shares_push_back = forms.windows(2).all(|pair| Param::write_all(pair[0]) == Param::write_all(pair[1]));
        if let Some(fields) = forms.first().filter(|_| self.shares_push_back) {
            gate::set_push_back(fields, &mut scope.variables);
        }
        for (name, value) in scope.variables.iter().filter(|(_, value)| !value.reads("steps")) {
            self.shared.set(name, value.clone());
        }
        self.is_set_up = true;
    }

    fn set_param(&mut self, name: &str, value: Value, scope: &mut Scope<'a>) {
        self.params.set(name, value.clone());
        scope.variables.set(name, value);
    }

    /// Adds the step that computes a param. The param takes the value that was given, or else that step's result, or
    /// else its default.
    fn evaluate(
        &mut self,
        param: &mut Param,
        computed: Option<&Computed<'a>>,
        scope: &mut Scope<'a>,
        chain: &mut Chain,
    ) -> Option<()> {
        let (eval, difference) = match computed? {
            Computed::Eval(eval) => {
                (*eval, "What `eval` gives is not checked against the param's limits, and is not in `DAG_PARAMS_JSON`.")
            }
            Computed::Default(at, default) => (
                Field { key: "eval", part: Some(default), ..*at },
                "A step works out a default that holds a command or a variable, as Dagu 1 did. The result is not in \
                 `DAG_PARAMS_JSON`. A value that someone types is never run.",
            ),
        };
        let given = member("params", &param.name);
        let keys = match self.printer(eval, scope)? {
            Some(keys) => keys,
            None => self.echo(self.fill(eval, scope)?, scope),
        };
        let id = self.ids.fresh(&format!("eval_{}", param.name.to_lowercase()));
        let default = param.default.take().and_then(|default| match default {
            Yaml::Text(text) | Yaml::Bare(text) => {
                Some(format!(" if {}.ok else {}", result(&id), template::string(&text)))
            }
            _ => None,
        });
        chain.add_if(
            &id,
            Some(format!("{given} is none")),
            keys.maybe("allow_failure", default.as_ref().map(|_| true)),
        );
        let value =
            format!("{given} if {given} is not none else {}.stdout{}", result(&id), default.unwrap_or_default());
        self.set_param(&param.name, Value::of(value), scope);
        eval.differs(difference);
        Some(())
    }

    pub fn set_folder(&mut self, named: Option<Field<'a>>, source: &Source, scope: &Scope<'a>) {
        let Some(named) = named.filter(|named| named.words().is_some()) else {
            self.folder = (self.version == Version::One).then(|| root::absolute(source.folder, "."));
            return;
        };
        let is_fixed = self.printer(named, scope).is_some_and(|printer| printer.is_none());
        let value = is_fixed.then(|| self.fill(named, scope)).flatten();
        match value.as_ref().and_then(Value::constant).filter(|path| !path.starts_with('~')) {
            Some(path) => {
                let folder = root::absolute(source.folder, path);
                named.notes.needs_folder(named.span(), &folder);
                self.folder = Some(folder);
            }
            None => self.unnamed_folder = Some(named),
        }
    }

    /// Says where commands run in a workflow that has no `working_dir`, since Dagu's default has changed.
    pub fn tell_of_the_default_folder(&self, root: &Keys<'_>) {
        let words = match self.version {
            Version::One => "Commands run in the workflow's folder, as in Dagu 1. That is the loop's `working_dir`.",
            Version::Unknown => {
                "Commands run in each run's own folder, which starts empty. Dagu 1 ran them in the workflow's folder. \
                 If they have relative paths, set `working_dir`."
            }
            Version::Recent => return,
        };
        root.whole.notes.differs(None, words);
    }
}
