//! One built-in step on one host, from its first script to its answer.

use std::collections::BTreeSet;

use loopbot_model::{Builtin, BuiltinInput, Finding, Findings, text};
use serde_json::{Value, json};

use crate::check::{Check, unchecked};
use crate::checks::CHECKS;
use crate::facts::{Facts, Script};
use crate::fix::Proposal;
use crate::host::{Host, Result, Unknown};
use crate::settings::Settings;

/// The findings of one check are ordered among themselves by ranks below this.
const RANKS_PER_CHECK: i32 = 10;

#[derive(Clone)]
pub struct Evaluation {
    builtin: Builtin,
    input: BuiltinInput,
    settings: Settings,
    checks: &'static [Check],
    facts: Facts,
}

pub enum Next {
    /// Run this on the host, and pass its output to [`Evaluation::learn`].
    Collect(Script),
    /// What the step prints: a set of findings, a plan, or why there is no plan.
    Answer(Value),
}

impl Evaluation {
    /// Returns an error that names the setting, if a setting is invalid.
    pub fn new(builtin: Builtin, input: BuiltinInput) -> std::result::Result<Self, String> {
        Ok(Self { builtin, settings: Settings::read(&input)?, input, checks: CHECKS, facts: Facts::default() })
    }

    /// The names of all checks.
    pub fn check_names() -> impl Iterator<Item = &'static str> {
        CHECKS.iter().map(|check| check.name)
    }

    /// The same evaluation with one check alone, or `None` if no check has that name.
    pub fn only(self, name: &str) -> Option<Self> {
        Some(Self { checks: std::slice::from_ref(CHECKS.iter().find(|check| check.name == name)?), ..self })
    }

    pub fn learn(&mut self, script: &Script, printed: &str) {
        self.facts.learn(script, printed);
    }

    /// Runs the rules from the start, on all that is known so far.
    pub fn next(&self) -> std::result::Result<Next, String> {
        let host = Host::new(&self.settings, &self.input, &self.facts);
        let answer = match (self.builtin, &self.input.target) {
            (Builtin::InspectHost, _) => self.inspect(&host),
            (Builtin::PlanFix, Some(finding)) => self.plan(&host, finding),
            (Builtin::PlanFix, None) => return Err("there is no finding to plan for".into()),
        };
        let wanted = host.into_wanted();
        match answer {
            Some(answer) if wanted.is_empty() => Ok(Next::Answer(answer)),
            _ => Ok(Next::Collect(Script(wanted))),
        }
    }

    /// Asks for the checks' usual facts together, and says whether they are all there.
    fn has_first_facts<'c>(&self, host: &Host, checks: impl IntoIterator<Item = &'c Check>) -> bool {
        let probes = checks.into_iter().flat_map(|check| (check.probes)(&self.settings));
        let missing = probes.filter(|probe| host.answer(probe.clone()).is_err()).count();
        host.ask("about_host", &[]).is_ok() && missing == 0
    }

    /// Runs every check that is on. Returns `None` while the first facts are missing.
    fn inspect(&self, host: &Host) -> Option<Value> {
        if !self.has_first_facts(host, self.checks) {
            return None;
        }
        let mut findings = Vec::new();
        for (position, check) in (0..).zip(self.checks).filter(|(_, check)| !(check.probes)(&self.settings).is_empty())
        {
            let mut found = Vec::new();
            if let Err(Unknown::Failed(why)) = (check.inspect)(host, &mut found) {
                found.push(unchecked(check.unchecked_key, check.subject, &why));
                // A check that could not run has not seen its earlier findings clear, so they stay open.
                found.extend(host.open_findings().filter(|open| check.owns(&open.key)).cloned());
            }
            let rank = |own: i32| position * RANKS_PER_CHECK + own % RANKS_PER_CHECK;
            findings.extend(found.into_iter().map(|each| Finding { rank: rank(each.rank), host: None, ..each }));
        }
        let mut keys = BTreeSet::new();
        findings.retain(|finding| !host.ignores(&finding.key) && keys.insert(finding.key.clone()));
        let mut skipped = host.take_skipped();
        skipped.retain(|key| !keys.contains(key));
        Some(json!(Findings { findings, skipped, measurements: host.take_measured(), ..Findings::default() }))
    }

    /// Plans a fix for the finding. Returns `None` while facts are missing.
    fn plan(&self, host: &Host, finding: &Finding) -> Option<Value> {
        let detail = finding.detail.as_deref().unwrap_or(&finding.title);
        let check = self.checks.iter().find(|check| check.owns(&finding.key) || check.unchecked_key == finding.key);
        let proposal: Result<_> = match check.map(|check| (check, check.plan)) {
            Some((check, Some(plan))) if check.unchecked_key != finding.key => {
                self.has_first_facts(host, [check]).then(|| plan(host, finding))?
            }
            Some(_) => Ok(Proposal::none([detail])),
            None => Ok(Proposal::none([detail, &format!("No rule covers {}.", text::one_line(&finding.key, 100))])),
        };
        let proposal = match proposal {
            Ok(proposal) => proposal,
            Err(Unknown::Failed(why)) => {
                Proposal::none([detail, &format!("No fix could be worked out, because {why}.")])
            }
            Err(Unknown::Pending) => return None,
        };
        Some(proposal.into_output(&self.input.host, finding, host.push_backs()))
    }
}
