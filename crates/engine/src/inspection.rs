//! What an inspection does to a loop's findings.

use std::collections::{BTreeMap, BTreeSet};

use loopbot_model::{
    After, Effect, Ending, Event, Exit, Finding, FindingId, Findings, HostName, NoPlan, On, OpenFinding, Output,
    OutputKind, Progress, Ran, Reach, Reason, Severity, Sighting, Step, StepId, StepResult, Task, Trigger, Webhook,
    text,
};

use crate::alerts::read_alerts;
use crate::machine::Machine;
use crate::task::trouble;

/// What one inspection has said, over all of its machines.
#[derive(Default)]
struct Report {
    seen: BTreeMap<FindingId, (u32, Finding)>,
    /// The machines that answered, and whether each gave its complete set. `None` is the bot's own.
    answered: BTreeMap<Option<HostName>, bool>,
}

impl Report {
    /// Of two findings with one id, the worse is kept.
    fn add(&mut self, source: &str, position: u32, finding: Finding) {
        let id = FindingId { source: source.to_owned(), host: finding.host.clone(), key: finding.key.clone() };
        if self.seen.get(&id).is_none_or(|(_, earlier)| earlier.severity < finding.severity) {
            self.seen.insert(id, (position, finding));
        }
    }
}

pub(crate) fn blind_spot(key: &str, title: &str, host: Option<&HostName>, why: &str) -> Finding {
    let (key, title, detail) = (key.to_owned(), title.to_owned(), Some(why.to_owned()));
    Finding { key, severity: Severity::High, title, detail, host: host.cloned(), rank: -1 }
}

impl Machine<'_> {
    /// A host speaks for itself alone, and a model for none but the loop's.
    pub fn vet_findings(&self, step: &Step, found: &mut Findings, ran_on: Option<&HostName>) -> Result<(), String> {
        if found.findings.len() > Findings::MOST {
            let (count, most) = (found.findings.len(), Findings::MOST);
            return Err(format!("it reports {count} findings, and the limit is {most}; report groups of them"));
        }
        for finding in &mut found.findings {
            match (ran_on, &finding.host) {
                (Some(here), None) => finding.host = Some(here.clone()),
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

    pub fn did_not_answer(&self, host: Option<&HostName>, ran: &Ran) -> bool {
        let is_remote = host.is_some_and(|host| matches!(self.reach(host), Ok(Reach::Ssh(_))));
        // An agent that timed out says nothing of its host, and its step gives that as its problem.
        is_remote
            && ran.problem.is_none()
            && matches!(ran.exit, Exit::Unreachable(_) | Exit::Unknown(_) | Exit::TimedOut)
    }

    pub fn inspected(&mut self, step: &Step, task: &Task, results: &[(Option<&HostName>, &Ran)]) {
        let mut report = Report::default();
        for (host, ran) in results {
            // An earlier answer no longer vouches for a host. `record` puts back those that answer in full.
            for checked in [&mut self.run.checked, &mut self.shared.state.checked] {
                checked.retain(|other, _| host.is_some_and(|host| host != other));
            }
            match &ran.output {
                Some(Output::Findings(found)) if ran.passed() => {
                    (0..).zip(&found.findings).for_each(|(at, each)| report.add(&task.source, at, each.clone()));
                    report.answered.insert(host.cloned(), !found.partial);
                }
                _ if self.did_not_answer(*host, ran) => {
                    let why = if let Exit::Unreachable(why) = &ran.exit { why.clone() } else { trouble(ran) };
                    report.add(&task.source, 0, blind_spot(Finding::UNREACHABLE, "Does not answer", *host, &why));
                }
                // The run goes on, and must not take silence for health.
                _ if self.may_fail(step) == Ok(true)
                    || self.shared.state.is_in_maintenance(*host, self.context.now) =>
                {
                    let said = ran.tail.lines().last().filter(|_| ran.problem.is_none());
                    let why =
                        trouble(ran) + &said.map(|said| format!(": {}", text::one_line(said, 200))).unwrap_or_default();
                    report.add(&task.source, 0, blind_spot(Finding::UNCHECKED, "Could not check", *host, &why));
                }
                _ => {}
            }
        }
        if !(report.seen.is_empty() && report.answered.is_empty()) {
            let is_missing =
                |machine: &Self, open: &OpenFinding, report: &Report| machine.is_missing(open, task, report);
            self.record(Some(&step.id), &task.source, report, is_missing);
        }
    }

    /// A host may stop answering while an earlier card waits. That is a finding too, and the other hosts still matter.
    pub fn lost_host_while_planning(&mut self, step: &Step, task: &Task, host: &HostName, ran: &Ran) -> bool {
        let (Exit::Unreachable(why) | Exit::Unknown(why)) = &ran.exit else { return false };
        let plans = task.output == Some(OutputKind::Plan) && matches!(self.reach(host), Ok(Reach::Ssh(_)));
        let Some(source) = self.claimed(&step.id).filter(|_| plans).map(|id| id.source.clone()) else { return false };
        let mut report = Report::default();
        report.add(&source, 0, blind_spot(Finding::UNREACHABLE, "Does not answer", Some(host), why));
        self.run.checked.remove(host);
        self.shared.state.checked.remove(host);
        self.record(Some(&step.id), &source, report, |_, _, _| false);
        let no_plan = format!("{host} does not answer: {why}");
        self.no_plan(&step.id, &no_plan, None);
        let result = StepResult { output: Some(Output::NoPlan(NoPlan { no_plan })), ..StepResult::default() };
        self.conclude(&step.id, Progress::Done, result);
        true
    }

    /// For an inspection that failed before it could start.
    pub fn could_not_inspect(&mut self, step: &Step, task: &Task, why: &str) {
        if step.inspects() {
            self.inspected(step, task, &[(None, &Ran::silent(Exit::NotStarted(why.to_owned())))]);
        }
    }

    /// A webhook's alerts are a partial inspection that also says what has gone.
    pub fn take_alerts(&mut self) {
        let is_first =
            self.run.trigger == Trigger::Webhook && self.run.inspected_at.is_none() && self.manifest.takes_alerts();
        let Some(body) = self.run.body.as_deref().filter(|_| is_first) else { return };
        let alerts = match read_alerts(body, &self.run.hosts) {
            Ok(alerts) => alerts,
            Err(why) => {
                return self.close(Ending::new(
                    Reason::StepFailed,
                    format!("The webhook's body is no list of alerts: {why}."),
                ));
            }
        };
        let (mut report, mut gone) = (Report::default(), BTreeSet::new());
        for (at, alert) in (0..).zip(alerts) {
            if alert.is_firing {
                report.add(Webhook::SOURCE, at, alert.finding);
            } else {
                gone.insert(alert.finding.key);
            }
        }
        self.record(None, Webhook::SOURCE, report, |_, open, _| {
            open.source == Webhook::SOURCE && gone.contains(&open.finding.key)
        });
    }

    /// `is_missing` says whether the report shows that a finding has gone.
    fn record(
        &mut self,
        step: Option<&StepId>,
        source: &str,
        mut report: Report,
        is_missing: impl Fn(&Self, &OpenFinding, &Report) -> bool,
    ) {
        let (now, run) = (self.context.now, self.run.id);
        let before: Vec<_> = self.open_findings().into_iter().map(|open| (open.id(), open.finding.clone())).collect();
        let usual = !self.manifest.inspects_unusually(&self.run.params);
        let seen: BTreeSet<_> = report.seen.keys().cloned().collect();
        let alerts = self.manifest.takes_alerts().then(|| Webhook::SOURCE.to_owned());
        let sources: BTreeSet<_> = self.inspections().map(|task| task.source.clone()).chain(alerts).collect();

        let mut resolved = std::mem::take(&mut self.shared.resolved);
        for gone in resolved
            .iter_mut()
            .filter(|gone| gone.life.told.is_some() && gone.last_run != run && is_missing(self, gone, &report))
        {
            (gone.life.absences, gone.last_run) = (gone.life.absences + 1, run);
        }
        self.shared.resolved = resolved;
        for mut open in std::mem::take(&mut self.shared.findings) {
            let id = open.id();
            if let Some((position, finding)) = report.seen.remove(&id) {
                open.seen += u32::from(open.last_run != run);
                (open.position, open.finding, open.last_seen, open.last_run) = (position, finding, now, run);
                self.run.cleared.remove(&id);
            } else if !sources.contains(&open.source) || is_missing(self, &open, &report) {
                if usual || open.finding.is_blind_spot() {
                    let event = Event::FindingCleared(id);
                    self.effects.extend(open.claimed_by.map(|run| Effect::Signal { run, event }));
                    self.bury(open);
                    continue;
                }
                self.run.cleared.insert(id);
            }
            self.shared.findings.push(open);
        }
        for (id, (position, finding)) in report.seen {
            self.run.cleared.remove(&id);
            let open = self.born(id, position, finding);
            self.shared.findings.push(open);
        }

        self.run.inspected_at = Some(now);
        let is_complete = |host: &&HostName| {
            report.answered.get(&Some((*host).clone())).or(report.answered.get(&None)) == Some(&true)
        };
        let checked: Vec<_> = self.run.hosts.iter().filter(is_complete).map(|host| (host.clone(), now)).collect();
        self.shared.state.checked.extend(checked.iter().cloned());
        self.run.checked.extend(checked);
        let is_same = self.open_findings().into_iter().map(|open| (open.id(), open.finding.clone())).eq(before);
        step.filter(|_| !is_same).into_iter().for_each(|step| self.note_change(step));
        self.update_sightings();
        self.note_what_plans_did(source, &report.answered);
        if usual {
            self.watch(|watch| watch.weigh_plans(&seen));
        }
        self.tell_changes();
    }

    /// Whether the inspection would have printed this finding, were it still there.
    fn is_missing(&self, open: &OpenFinding, task: &Task, report: &Report) -> bool {
        if open.source != task.source {
            return false;
        }
        let host = &open.finding.host;
        let own_answer = report.answered.get(host);
        let has_left = task.on == On::EachHost && host.as_ref().is_none_or(|host| !self.run.hosts.contains(host));
        (own_answer.is_some() && open.finding.is_blind_spot())
            || own_answer.or(report.answered.get(&None)).copied().unwrap_or(has_left)
    }

    pub fn inspections(&self) -> impl Iterator<Item = &Task> {
        self.manifest.all_steps().into_iter().filter(|step| step.inspects()).filter_map(Step::as_task)
    }

    pub fn update_sightings(&mut self) {
        let mut earlier: BTreeMap<_, _> = self.run.findings.drain(..).map(|each| (each.id.clone(), each)).collect();
        let sight = |open: &OpenFinding| {
            let (tried, is_news) = earlier.remove(&open.id()).map(|old| (old.tried, old.is_news)).unwrap_or_default();
            Sighting {
                id: open.id(),
                finding: open.finding.clone(),
                open: true,
                snoozed: self.is_snoozed(open),
                is_news,
                tried,
            }
        };
        let open: Vec<_> = self.open_findings().into_iter().map(sight).collect();
        self.run.findings =
            open.into_iter().chain(earlier.into_values().map(|gone| Sighting { open: false, ..gone })).collect();
    }

    /// The first look at a finding after its plan is the "after" of that plan.
    fn note_what_plans_did(&mut self, source: &str, answered: &BTreeMap<Option<HostName>, bool>) {
        let looked =
            |id: &FindingId| id.source == source && (answered.contains_key(&id.host) || answered.contains_key(&None));
        let waiting = self.run.gates.iter().filter(|gate| gate.result().is_some() && gate.after.is_none());
        let waiting: Vec<_> =
            waiting.filter_map(|gate| Some((gate.id.clone(), gate.evidence.as_ref()?.id.clone()))).collect();
        for (gate, id) in waiting.into_iter().filter(|(_, id)| looked(id)) {
            let still = self.open_finding(&id).map(|open| After::StillOpen(open.finding.clone()));
            self.shared.state.fixes.retain(|fix| fix.gate != gate || still.is_none());
            self.change_gate(&gate, |gate| gate.after = Some(still.unwrap_or(After::Resolved)));
        }
    }
}
