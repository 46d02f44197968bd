//! Splits a task into attempts, and combines their results into one.

use loopbot_model::{
    AgentProgress, Attempt, AttemptState, Exit, ForEach, HostName, Item, Items, On, Output, Ran, Sha256, Step,
    StepResult, Task, text,
};

use crate::run::machine::RunMachine;

impl RunMachine<'_> {
    /// Builds one attempt for each host or item, or else a single attempt. With `takes_findings`, a step for each host
    /// runs only on the hosts that have the round's finding.
    pub fn attempts(&self, step: &Step, task: &Task, takes_findings: bool) -> Result<Vec<Attempt>, String> {
        let attempt = |host, item| Attempt {
            host,
            item,
            agent_progress: AgentProgress::default(),
            retries: 0,
            crashes: 0,
            inspection: None,
            answered_at: None,
            state: AttemptState::Ready,
        };
        let mut attempts: Vec<_> = match (&task.on, &task.for_each) {
            (On::EachHost, _) if self.run.hosts.is_empty() => {
                return Err(format!("the config has no host in `{}`", text::list(&self.manifest.hosts, 8)));
            }
            (On::EachHost, _) if takes_findings => {
                let open: Vec<_> = self.claims_of(&step.id).filter(|id| self.open_finding(id).is_some()).collect();
                let has_it = |host: &&HostName| open.iter().any(|id| id.host.as_ref().is_none_or(|own| own == *host));
                let all: Vec<_> =
                    self.run.hosts.iter().filter(has_it).map(|host| attempt(Some(host.clone()), None)).collect();
                Some(all).filter(|all| !all.is_empty()).ok_or("its finding is on none of the loop's hosts")?
            }
            (On::EachHost, _) => self.run.hosts.iter().map(|host| attempt(Some(host.clone()), None)).collect(),
            (_, Some(each)) => self.items(step, each)?.into_iter().map(|item| attempt(None, Some(item))).collect(),
            (_, None) => vec![attempt(None, None)],
        };
        for attempt in &mut attempts {
            if let On::Host(template) = &task.on {
                let name = template.render(&self.scope(&step.id, &template.references(), Some(attempt)));
                let host = HostName::from(name.map_err(|why| format!("its `host` cannot be filled in: {why}"))?.trim());
                // An alert need not name a host. A `plan` step then has no plan for it, and has not failed.
                if !(host.as_str().is_empty() && step.is_a_written_plan() && self.claimed(&step.id).is_some()) {
                    attempt.host = Some(self.reach(&host).map(|_| host)?);
                }
            }
        }
        Ok(attempts)
    }

    fn items(&self, step: &Step, each: &ForEach) -> Result<Vec<Item>, String> {
        let values = match &each.items {
            Items::Written(values) => values.clone(),
            Items::From(list) => list
                .list(&self.scope(&step.id, &list.references(), None))
                .map_err(|why| format!("its `for_each` ({}) cannot be filled in: {why}", list.source()))?,
        };
        if values.len() > ForEach::MOST_ITEMS {
            return Err(format!("its `for_each` has {} items, and the limit is {}", values.len(), ForEach::MOST_ITEMS));
        }
        Ok((1..).zip(values).map(|(number, value)| Item { number, value }).collect())
    }
}

pub(crate) fn result_of_all(task: &Task, ended: &[(&Attempt, &Ran)]) -> StepResult {
    let host = |attempt: &Attempt| attempt.host.clone().filter(|_| task.on != On::EachHost);
    let parts: Vec<_> =
        ended.iter().map(|(attempt, ran)| StepResult { host: host(attempt), ..result_of(ran) }).collect();
    let whole = StepResult {
        ok: parts.iter().all(|part| part.ok),
        exit_code: parts.iter().map(|part| part.exit_code).find(|code| *code != Some(0)).unwrap_or(Some(0)),
        stdout: parts.iter().map(|part| part.stdout.as_deref()).collect::<Option<Vec<_>>>().map(|each| each.join("\n")),
        fingerprint: Some(Sha256::of_parts(parts.iter().filter_map(|part| part.fingerprint).map(String::from))),
        ..StepResult::default()
    };
    match (&task.on, &task.for_each) {
        (On::EachHost, _) => {
            let hosts = ended.iter().filter_map(|(attempt, _)| attempt.host.clone());
            StepResult { hosts: hosts.zip(parts).collect(), ..whole }
        }
        (_, Some(_)) => StepResult { items: Some(parts), ..whole },
        (_, None) => parts.into_iter().next().unwrap_or(whole),
    }
}

fn result_of(ran: &Ran) -> StepResult {
    let patch = ran.diff.iter().map(|diff| diff.patch.clone());
    // `outputs` do not pass through stdout, so they are added to the fingerprint separately.
    let written = ran
        .output
        .iter()
        .filter_map(|output| if let Output::Json(json) = output { Some(json.to_string()) } else { None });
    StepResult {
        ok: ran.passed(),
        exit_code: if let Exit::Code(code) = ran.exit { Some(code) } else { None },
        stdout: if ran.exit.may_have_run() { ran.stdout.clone() } else { Some(String::new()) },
        output: ran.output.clone(),
        fingerprint: Some(Sha256::of_parts(
            [ran.stdout_sha256.to_string(), ran.exit.to_string()].into_iter().chain(patch).chain(written),
        )),
        attribution: ran.attribution.clone(),
        ..StepResult::default()
    }
}
