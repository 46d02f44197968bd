//! What the machines of an inspection have said. `resolution` applies that to the loop's findings.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use loopbot_model::expr::{References, Template};
use loopbot_model::{
    Attempt, AttemptState, Builtin, Code, CowList, Effect, Exit, Finding, FindingId, Findings, HostName, Inspection,
    Measurement, NoPlan, On, Output, OutputKind, Ran, Reach, Reason, Severity, Sha256, Step, Task, TaskKind, Timestamp,
    text, time,
};
use serde_json::{Value, json};

use crate::findings::resolution::Absence;
use crate::run::machine::RunMachine;
use crate::steps::task::trouble;

/// If no host has answered for this long, what the others have found is posted without waiting for the rest.
const PATIENCE: Duration = Duration::from_secs(10);

/// What one inspection has said, over all of its machines.
pub(crate) struct InspectionResult {
    pub source: String,
    pub seen: BTreeMap<FindingId, Reported>,
    /// Whether typed params or a webhook's body may have changed what was looked at. `record` fills this in.
    pub is_typed: bool,
    /// The machines that answered. The key `None` is the bot's own machine.
    pub answered: BTreeMap<Option<HostName>, HostAnswer>,
}

pub(crate) struct Reported {
    pub position: u32,
    pub finding: Finding,
    pub by: Inspection,
}

pub(crate) struct HostAnswer {
    pub by: Inspection,
    pub is_complete: bool,
    pub skipped: Vec<String>,
    pub resolved: Vec<String>,
}

impl InspectionResult {
    pub fn new(source: &str) -> Self {
        Self { source: source.to_owned(), seen: BTreeMap::new(), is_typed: false, answered: BTreeMap::new() }
    }

    /// Adds a finding. If two findings have the same id, the worse one is kept.
    pub fn add(&mut self, position: u32, finding: Finding, by: Inspection) {
        let id = FindingId { source: self.source.clone(), host: finding.host.clone(), key: finding.key.clone() };
        if self.seen.get(&id).is_none_or(|earlier| earlier.finding.severity < finding.severity) {
            self.seen.insert(id, Reported { position, finding, by });
        }
    }

    /// Returns the answer that covers a host: its own, or else that of a step on the bot's machine.
    pub fn answer_for(&self, host: &Option<HostName>) -> Option<&HostAnswer> {
        self.answered.get(host).or(self.answered.get(&None))
    }
}

pub(crate) fn failed_check(key: &str, title: &str, host: Option<&HostName>, why: &str) -> Finding {
    Finding { detail: Some(why.to_owned()), host: host.cloned(), rank: -1, ..Finding::new(key, Severity::High, title) }
}

/// When the answers that wait for a slow host are due to be recorded.
pub(crate) fn answers_due(attempts: &CowList<Attempt>) -> Option<Timestamp> {
    attempts.iter().filter_map(|attempt| attempt.answered_at).max().map(|latest| time::after(latest, PATIENCE))
}

/// Returns the reason for a refusal, if the hosts together report too many findings.
pub(crate) fn too_many(ended: &[(&Attempt, &Ran)]) -> Option<String> {
    let count = |ran: &Ran| if let Some(Output::Findings(found)) = &ran.output { found.findings.len() } else { 0 };
    (ended.iter().map(|(_, ran)| count(ran)).sum::<usize>() > Findings::MOST_IN_ALL)
        .then(|| format!("its hosts report more than {} findings in all; report groups of them", Findings::MOST_IN_ALL))
}

impl RunMachine<'_> {
    /// Checks a step's findings. A host may report only on itself, and a model only on the loop's hosts.
    pub fn check_findings(&self, step: &Step, found: &mut Findings, ran_on: Option<&HostName>) -> Result<(), String> {
        if found.findings.len() > Findings::MOST {
            let count = found.findings.len();
            let most = Findings::MOST;
            return Err(format!("it reports {count} findings, and the limit is {most}; report groups of them"));
        }
        let mut measured = BTreeMap::<_, usize>::new();
        found.measurements.iter().for_each(|each| *measured.entry(&each.host).or_default() += 1);
        if measured.values().any(|count| *count > Measurement::MOST) {
            return Err(format!("it has more than {} measurements for one host", Measurement::MOST));
        }
        let only_host = self.run.hosts.first().filter(|_| self.run.hosts.len() == 1);
        for each in found.measurements.iter_mut().filter(|_| ran_on.is_none()) {
            let no_host = || format!("its measurement `{}` needs a `host`", text::one_line(&each.key, 80));
            each.host = Some(each.host.as_ref().or(only_host).ok_or_else(no_host)?.clone());
        }
        let of_measurements = found.measurements.iter_mut().map(|each| &mut each.host);
        for named in found.findings.iter_mut().map(|finding| &mut finding.host).chain(of_measurements) {
            match (ran_on, &*named) {
                (Some(here), None) => *named = Some(here.clone()),
                (Some(here), Some(host)) if host != here => {
                    return Err(format!(
                        "it ran on {here}, so it may not report on `{}`",
                        text::one_line(host.as_str(), 80)
                    ));
                }
                (None, Some(host)) if step.as_agent().is_some() => _ = self.reach(host)?,
                _ => {}
            }
        }
        Ok(())
    }

    /// Hands an attempt's measurements to the store as soon as it has ended, so that a large fleet's are written one host
    /// at a time.
    pub fn keep_measurements(&mut self, task: &Task, attempt: &Attempt) {
        let AttemptState::Ended(ran) = &attempt.state else { return };
        let Some(Output::Findings(found)) = ran.output.as_ref().filter(|_| ran.passed()) else { return };
        let mut by_host = BTreeMap::<_, Vec<_>>::new();
        found.measurements.iter().for_each(|each| by_host.entry(each.host.clone()).or_default().push(each.clone()));
        let source = format!("{}/{}", self.run.loop_name, task.source);
        let effect = |(host, measurements): (Option<_>, _)| {
            Some(Effect::Measured { source: source.clone(), host: host?, measurements })
        };
        self.effects.extend(by_host.into_iter().filter_map(effect));
    }

    pub fn did_not_answer(&self, host: Option<&HostName>, ran: &Ran) -> bool {
        let is_remote = host.is_some_and(|host| matches!(self.reach(host), Ok(Reach::Ssh(_))));
        // An agent's timeout says nothing about its host. Such a result has a `problem`, and so does not count here.
        is_remote
            && ran.problem.is_none()
            && matches!(ran.exit, Exit::Unreachable(_) | Exit::Unknown(_) | Exit::TimedOut)
    }

    /// Starts an inspection of this machine. It reuses `latest`, the number of its step's last inspection, unless
    /// something else has taken a number since. That way a large fleet does not change the loop's state once for each
    /// host.
    pub fn begin_inspection(&mut self, host: Option<&HostName>, latest: Option<u64>) -> Inspection {
        let count = &mut self.shared.state.inspections;
        *count += u64::from(latest != Some(*count));
        let params = self.manifest.inspected_params(&self.run.params);
        let mut settings = vec![json!(params), json!(self.inspected_vars(host))];
        settings.extend(self.inspected_body().into_iter().cloned());
        Inspection { number: self.shared.state.inspections, settings: Sha256::of(json!(settings).to_string()) }
    }

    /// Whether typed params or a webhook's body may have changed what this run's inspections look at.
    pub fn inspects_unusually(&self) -> bool {
        self.manifest.inspects_unusually(&self.run.params) || !self.inspected_body().is_empty()
    }

    /// The parts of a webhook's body that reach an inspection, directly or through the steps that it reads.
    fn inspected_body(&self) -> Vec<&Value> {
        let Some(body) = self.run.body.as_deref() else { return Vec::new() };
        let (mut readers, mut others): (Vec<_>, Vec<_>) =
            self.manifest.all_steps().into_iter().partition(|step| step.inspects());
        let mut paths = BTreeSet::new();
        while let Some(reader) = readers.pop() {
            let reads: References =
                self.manifest.env.values().map(Template::references).chain([reader.reads()]).collect();
            readers.extend(others.extract_if(.., |other| reads.touch(&format!("steps.{}", other.id))));
            paths.extend(reads.0);
        }
        let part = |path: &String| match path.split('.').collect::<Vec<_>>()[..] {
            ["trigger"] => Some(body),
            ["trigger", "body", ref fields @ ..] => {
                Some(fields.iter().fold(body, |value, field| value.get(field).unwrap_or(value)))
            }
            _ => None,
        };
        paths.iter().filter_map(part).collect()
    }

    /// Returns those of a host's vars that an inspection reads.
    fn inspected_vars(&self, host: Option<&HostName>) -> BTreeMap<&String, &Value> {
        let host = host.and_then(|host| self.context.config.hosts.get(host)).filter(|host| !host.vars.is_empty());
        let Some(host) = host else { return BTreeMap::new() };
        let of_steps = self.manifest.all_steps().into_iter().filter(|step| step.inspects()).map(Step::reads);
        let reads: References = of_steps.chain(self.manifest.env.values().map(Template::references)).collect();
        let is_built_in = self.inspections().any(|task| matches!(task.kind, TaskKind::Shell(Code::Builtin(_))));
        let is_read = |name: &str| {
            reads.touch(&format!("host.vars.{name}")) || (is_built_in && Builtin::SETTINGS.contains(&name))
        };
        host.vars.iter().filter(|(name, _)| is_read(name)).collect()
    }

    /// Whether the manifest names every host on which this source is inspected, and this is none of them.
    pub fn is_out_of_reach(&self, source: &str, host: Option<&HostName>) -> bool {
        let is_elsewhere = |task: &Task| match &task.on {
            On::Host(name) => {
                !name.source().contains('{') && host.is_none_or(|host| host.as_str() != name.source().trim())
            }
            _ => false,
        };
        self.inspections().filter(|task| task.source == source).all(is_elsewhere)
    }

    /// Records the answers that have waited long enough, so that one hung host does not hide what the others have
    /// found.
    pub fn record_answers_if_due(&mut self, step: &Step, task: &Task, attempts: &mut CowList<Attempt>) {
        if answers_due(attempts).is_none_or(|due| due > self.context.now) {
            return;
        }
        let waiting = attempts.iter().filter(|attempt| attempt.answered_at.is_some());
        let ended: Vec<_> = waiting
            .filter_map(|each| if let AttemptState::Ended(ran) = &each.state { Some((each, &**ran)) } else { None })
            .collect();
        if too_many(&ended).is_none() {
            self.inspected(step, task, &ended);
        }
        attempts.iter_mut_where(|each| each.answered_at.is_some()).for_each(|each| each.answered_at = None);
    }

    pub fn inspected(&mut self, step: &Step, task: &Task, ended: &[(&Attempt, &Ran)]) {
        let mut report = InspectionResult::new(&task.source);
        let mut failed = BTreeSet::new();
        let mut behind = BTreeMap::<_, Vec<_>>::new();
        let is_out_of_time = self.run.ending.as_ref().is_some_and(|ending| ending.reason == Reason::WallClock);
        for (attempt, ran) in ended.iter().filter(|(_, ran)| is_out_of_time || ran.exit != Exit::Cancelled) {
            let host = attempt.host.as_ref();
            let by = attempt.inspection.unwrap_or_else(|| self.begin_inspection(host, None));
            self.forget_checks(host);
            if let Some(Output::Findings(found)) = ran.output.as_ref().filter(|_| ran.passed()) {
                (0..).zip(&found.findings).for_each(|(at, each)| report.add(at, each.clone(), by));
                let answer = HostAnswer { by, is_complete: true, skipped: Vec::new(), resolved: Vec::new() };
                let answer = report.answered.entry(host.cloned()).or_insert(answer);
                answer.is_complete &= !found.partial;
                answer.skipped.extend(found.skipped.iter().cloned());
                answer.resolved.extend(found.resolved.iter().cloned());
            } else {
                failed.insert(host.cloned());
                ran.jump_host.iter().for_each(|jump_host| behind.entry(jump_host).or_default().extend(host));
                self.failed_check_for(step, host, ran).into_iter().for_each(|finding| report.add(0, finding, by));
            }
        }
        behind.into_iter().for_each(|(jump_host, hosts)| self.join_hosts_behind(jump_host, hosts, &mut report));
        // Several items of a `for_each` may share a machine. Its answer is complete only if none of them failed.
        report.answered.iter_mut().for_each(|(host, answer)| answer.is_complete &= !failed.contains(host));
        self.record_report(step, task, report);
    }

    /// Records an inspection that failed before it could start.
    pub fn could_not_inspect(&mut self, step: &Step, task: &Task, why: &str) {
        if step.inspects() {
            let mut report = InspectionResult::new(&task.source);
            let by = self.begin_inspection(None, None);
            self.forget_checks(None);
            let ran = Ran::silent(Exit::NotStarted(why.to_owned()));
            self.failed_check_for(step, None, &ran).into_iter().for_each(|finding| report.add(0, finding, by));
            self.record_report(step, task, report);
        }
    }

    fn record_report(&mut self, step: &Step, task: &Task, report: InspectionResult) {
        if !(report.seen.is_empty() && report.answered.is_empty()) {
            let is_per_host = task.on == On::EachHost;
            self.record(Some(&step.id), report, |machine, open, report| machine.absence_of(open, report, is_per_host));
        }
    }

    /// Forgets that this machine was checked. `record` marks it as checked again if it answers in full.
    fn forget_checks(&mut self, host: Option<&HostName>) {
        for checked in [&mut self.run.checked, &mut self.shared.state.checked] {
            match host {
                Some(host) => _ = checked.remove(host),
                None => checked.clear(),
            }
        }
    }

    /// Returns the finding for a machine that gave no answer, or `None` if that fails the step instead.
    fn failed_check_for(&self, step: &Step, host: Option<&HostName>, ran: &Ran) -> Option<Finding> {
        if self.did_not_answer(host, ran) {
            let why = if let Exit::Unreachable(why) = &ran.exit { why.clone() } else { trouble(ran) };
            return Some(failed_check(Finding::UNREACHABLE, "Does not answer", host, &why));
        }
        let why = if ran.exit == Exit::Cancelled {
            host.map(|_| "it had not answered when the run's wall-clock budget ran out".to_owned())?
        } else if self.may_fail(step) == Ok(true) || self.shared.state.is_in_maintenance(host, self.context.now) {
            // The run goes on, so a finding must show that this machine was not checked.
            let said = ran.tail.lines().last().filter(|_| ran.problem.is_none());
            trouble(ran) + &said.map(|said| format!(": {}", text::one_line(said, 200))).unwrap_or_default()
        } else {
            return None;
        };
        Some(failed_check(Finding::UNCHECKED, "Could not check", host, &why))
    }

    /// Handles a host that does not answer the planning step, as can happen while an earlier card waits. That becomes a
    /// finding rather than a failure, because the other hosts still matter. Returns the host's answer of "no plan".
    pub fn lost_host_while_planning(&mut self, step: &Step, task: &Task, attempt: &Attempt, ran: &Ran) -> Option<Ran> {
        let (Exit::Unreachable(why) | Exit::Unknown(why)) = &ran.exit else { return None };
        let host = attempt.host.as_ref()?;
        let plans = task.output == Some(OutputKind::Plan) && matches!(self.reach(host), Ok(Reach::Ssh(_)));
        let mut report = InspectionResult::new(&self.claimed(&step.id).filter(|_| plans)?.source);
        let by = self.begin_inspection(Some(host), None);
        report.add(0, failed_check(Finding::UNREACHABLE, "Does not answer", Some(host), why), by);
        self.forget_checks(Some(host));
        self.record(Some(&step.id), report, |_, _, _| Absence::Unchanged);
        let output = Some(Output::NoPlan(NoPlan { no_plan: format!("{host} does not answer: {why}") }));
        Some(Ran { output, ..Ran::silent(Exit::Code(0)) })
    }

    pub fn inspections(&self) -> impl Iterator<Item = &Task> {
        self.manifest.all_steps().into_iter().filter(|step| step.inspects()).filter_map(Step::as_task)
    }
}
