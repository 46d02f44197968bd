//! What a built-in step is told about its host: the settings, and what earlier runs have found and tried.

use loopbot_model::{Attempt, Builtin, BuiltinInput, OpenFinding, Params, PastFinding, Step, Task, time};

use crate::run::machine::RunMachine;

impl RunMachine<'_> {
    pub fn builtin_input(
        &self,
        builtin: Builtin,
        (step, task): (&Step, &Task),
        attempt: &Attempt,
    ) -> Result<BuiltinInput, String> {
        let host = attempt.host.clone().ok_or("a built-in step needs a host")?;
        let config = self.context.config;
        let now = self.context.now;
        let target = if builtin == Builtin::PlanFix { self.next_finding_on(&step.id, Some(&host)) } else { None };
        if let Some(other) = target.filter(|target| target.finding.host.as_ref() != Some(&host)) {
            return Err(format!(
                "it runs on {host}, and the finding `{}` is not that host's",
                loopbot_model::redacted(&other.finding.key)
            ));
        }

        let defaults = self.manifest.params.iter().filter_map(|(name, param)| Some((name, param.default.as_ref()?)));
        let vars = config.hosts.get(&host).into_iter().flat_map(|host| &host.vars);
        let typed_names = self.manifest.typed_params(&self.run.params);
        let typed = self.run.params.iter().filter(|(name, _)| typed_names.iter().any(|(typed, _)| typed == *name));

        let source = target.map_or(&task.source, |target| &target.source);
        let is_about_it = |known: &&OpenFinding| known.finding.host.as_ref() == Some(&host) && known.source == *source;
        let past = |known: &OpenFinding| PastFinding {
            finding: known.finding.clone(),
            open_for: known.history.resolved_at.is_none().then(|| time::between(known.first_seen, now)),
            since_fix: known.history.last_fix_at.map(|at| time::between(at, now)),
        };
        let fixed = self.shared.resolved.iter().filter(|gone| gone.history.last_fix_at.is_some());
        let history = self
            .open_findings_where(|open| is_about_it(&open))
            .into_iter()
            .chain(fixed.filter(is_about_it))
            .map(past)
            .collect();
        Ok(BuiltinInput {
            timezone: config.timezone_of(self.manifest),
            configured: settings(defaults.chain(vars)),
            typed: settings(typed),
            history,
            trends: Vec::new(),
            target: target.map(|target| target.finding.clone()),
            push_backs: self.feedback_for(step).map_or(0, |feedback| feedback.count),
            host,
        })
    }
}

/// Keeps the values that built-in steps read. If two have the same name, the later one wins.
fn settings<'a>(values: impl Iterator<Item = (&'a String, &'a serde_json::Value)>) -> Params {
    let known = values.filter(|(name, _)| Builtin::SETTINGS.contains(&name.as_str()));
    known.map(|(name, value)| (name.clone(), value.clone())).collect()
}
