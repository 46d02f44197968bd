//! What jobs come to. No two plans share a line, so a line alone says which plan it is from.

use std::collections::BTreeSet;

use fastrand::Rng;
use loopbot_model::{
    Artifact, Destination, Exit, Finding, Findings, Job, JobResult, NoPlan, Output, OutputKind, Plan, Ran, Risk,
    Severity, Sha256, Work,
};

#[derive(Default)]
pub struct Hosts {
    /// Each as a host and a key.
    faults: BTreeSet<(String, String)>,
    /// Every plan that a planner has printed.
    pub plans: Vec<Plan>,
}

/// The plan that a line is from, and whether it is from its rollback.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Source {
    pub plan: usize,
    pub is_rollback: bool,
}

impl Source {
    pub fn of(line: &str) -> Option<Self> {
        let (verb, rest) = line.split_once(' ')?;
        Some(Self { plan: rest.split_once('.')?.0.parse().ok()?, is_rollback: verb == "undo" })
    }

    /// All that its approval lets run, in order.
    pub fn lines(self, plans: &[Plan]) -> Vec<&String> {
        let plan = &plans[self.plan];
        match self.is_rollback {
            true => plan.rollback.iter().collect(),
            false => plan.precheck.iter().chain(&plan.commands).chain(&plan.verify).collect(),
        }
    }
}

impl Hosts {
    pub fn result(&mut self, job: &Job, is_cancelled: bool, rng: &mut Rng) -> JobResult {
        let fails = rng.u8(..if matches!(job.work, Work::Command(_)) { 7 } else { 25 }) == 0;
        let why = || "bad luck".to_owned();
        let ran = |exit| JobResult::Ran(Box::new(Ran::silent(exit)));
        if fails {
            let either =
                [Exit::Code(1), Exit::Signal(9), Exit::TimedOut, Exit::NotStarted(why()), Exit::Unknown(why())];
            let mut exits = Vec::from(either);
            exits.extend(match &job.work {
                Work::Resolve { .. } => return JobResult::Resolved(Err(why())),
                Work::Freeze { .. } | Work::Restore { .. } => return JobResult::Files(Err(why())),
                Work::Agent(_) => [Exit::NoAnswer(why()), Exit::Denied(why())],
                Work::Step(_) => [Exit::Unreachable(why()), Exit::Code(0)],
                Work::Command(_) => [Exit::Unreachable(why()), Exit::Moved("ops@elsewhere:22".into())],
            });
            let exit = exits.swap_remove(rng.usize(..exits.len()));
            let problem = (exit == Exit::Code(0)).then(|| "its output is not JSON".to_owned());
            return JobResult::Ran(Box::new(Ran { problem, ..Ran::silent(exit) }));
        }
        let (kind, finding) = match &job.work {
            Work::Command(command) => {
                let plan = Source::of(&command.text).map(|source| &self.plans[source.plan]);
                if let Some(plan) = plan.filter(|plan| plan.commands.last() == Some(&command.text)) {
                    self.faults.remove(&(plan.host.to_string(), plan.finding.clone().unwrap_or_default()));
                }
                return ran(Exit::Code(0));
            }
            // It may have finished before the word reached it.
            _ if is_cancelled && rng.u8(..4) > 0 => return ran(Exit::Cancelled),
            Work::Resolve { target } => {
                let resolved = format!("ops@{target}-{}:22", rng.u8(..30) / 29);
                return JobResult::Resolved(Ok(Destination::Ssh { target: target.clone(), resolved }));
            }
            Work::Freeze { names, .. } => {
                let file =
                    |name: &String| Artifact { name: name.clone(), text: Some(format!("notes {}", rng.u8(..3))) };
                return JobResult::Files(Ok(names.iter().map(file).collect()));
            }
            Work::Restore { .. } => return JobResult::Files(Ok(Vec::new())),
            Work::Step(step) => (step.output, step.env.get("FINDING").cloned()),
            Work::Agent(agent) => (agent.output, None),
        };
        let host = job.host.as_ref().map_or(["web1", "web2"][rng.usize(..2)], |host| host.as_str());
        let output = kind.map(|kind| match kind {
            OutputKind::Findings => Output::Findings(self.inspect(host, rng)),
            _ if rng.u8(..15) == 0 => Output::NoPlan(NoPlan { no_plan: why() }),
            _ => Output::Plan(Box::new(self.plan(host, finding, rng))),
        });
        let stdout = serde_json::to_string(&output).expect("JSON");
        let stdout_sha256 = Sha256::of(&stdout);
        JobResult::Ran(Box::new(Ran { output, stdout: Some(stdout), stdout_sha256, ..Ran::silent(Exit::Code(0)) }))
    }

    fn inspect(&mut self, host: &str, rng: &mut Rng) -> Findings {
        let fault = (host.to_owned(), ["disk", "load", "service"][rng.usize(..3)].to_owned());
        match rng.u8(..10) {
            0..=3 => _ = self.faults.insert(fault),
            4 => _ = self.faults.remove(&fault),
            _ => {}
        }
        let finding = |(host, key): &(String, String)| Finding {
            host: Some(host.as_str().into()),
            ..Finding::new(key, Severity::Medium, format!("Its {key} is unwell"))
        };
        let findings = self.faults.iter().filter(|(other, _)| other == host).map(finding).collect();
        Findings { findings, partial: rng.u8(..20) == 0, ..Findings::default() }
    }

    fn plan(&mut self, host: &str, finding: Option<String>, rng: &mut Rng) -> Plan {
        let number = self.plans.len();
        let lines = |verb, count: u8| (1..=count).map(move |line| format!("{verb} {number}.{line}"));
        self.plans.push(Plan {
            env: Default::default(),
            title: format!("Plan {number}"),
            host: host.into(),
            risk: [Risk::Low, Risk::Low, Risk::Low, Risk::Medium, Risk::High][rng.usize(..5)],
            why: None,
            finding,
            rule: None,
            precheck: lines("check", rng.u8(..2)).next(),
            commands: lines("do", rng.u8(1..=2)).collect(),
            verify: lines("verify", rng.u8(..2)).next(),
            rollback: lines("undo", rng.u8(..3)).collect(),
            precheck_in_words: None,
            verify_in_words: None,
            loses: None,
            reboot: false,
        });
        self.plans[number].clone()
    }
}
