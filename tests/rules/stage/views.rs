//! What there is to see.

use super::*;

impl Stage {
    pub fn run(&self) -> &Run {
        &self.runs[self.focus].0
    }

    pub fn manifest(&self) -> &Loop {
        &self.runs[self.focus].1
    }

    /// `waiting`, or `STATE REASON` once it has ended.
    pub fn state(&self) -> String {
        let run = self.run();
        run.reason().map_or(run.state().to_string(), |reason| format!("{} {reason}", run.state()))
    }

    #[track_caller]
    pub fn detail(&self) -> &str {
        &self.run().ended().expect("the run has ended").detail
    }

    pub fn running(&self) -> Vec<String> {
        self.jobs.iter().filter(|job| job.id.run == self.run().id).map(label).collect()
    }

    #[track_caller]
    pub fn job(&self, name: &str) -> &Job {
        let job = self.jobs.iter().find(|job| job.id.run == self.run().id && label(job) == name);
        let Some(job) = job else { panic!("no `{name}` in {:?}; the run: {:?}", self.running(), self.run().ending) };
        job
    }

    #[track_caller]
    pub fn work(&self, job: &str) -> &StepWork {
        let Work::Step(work) = &self.job(job).work else { panic!("`{job}` is not a step") };
        work
    }

    #[track_caller]
    pub fn env(&self, job: &str, name: &str) -> Option<&str> {
        self.work(job).env.get(name).map(String::as_str)
    }

    /// The newest.
    #[track_caller]
    pub fn gate(&self) -> &Gate {
        let Some(gate) = self.run().cards().next_back() else { panic!("no gate; the run: {:?}", self.run().ending) };
        gate
    }

    /// The newest.
    #[track_caller]
    pub fn escalation(&self) -> &Escalation {
        self.escalations.last().expect("an escalation")
    }

    /// The loop's open findings, as `HOST KEY`, sorted.
    pub fn open_findings(&self) -> Vec<String> {
        let name = |open: &OpenFinding| {
            format!("{} {}", open.finding.host.as_ref().map_or("-", HostName::as_str), open.finding.key)
        };
        let mut open: Vec<_> = self.shared().findings.iter().map(name).collect();
        open.sort();
        open
    }

    pub fn shared(&self) -> &SharedState {
        &self.loops[&self.subject]
    }

    /// The first line of each post since the last call.
    pub fn heard(&mut self) -> Vec<String> {
        let from = std::mem::replace(&mut self.heard, self.posts.len());
        self.posts[from..].iter().map(Message::first_line).collect()
    }

    /// Leaves what has been posted so far out of [`Stage::heard`].
    pub fn so_far(&mut self) -> &mut Self {
        self.heard = self.posts.len();
        self
    }

    /// Of the last 24 hours.
    pub fn overview(&self) -> Overview {
        let since = self.now - std::time::Duration::from_secs(24 * 3600);
        let health = |(name, shared): (&LoopName, &SharedState)| {
            let runs = || self.runs.iter().rev().map(|(run, _)| run).filter(|run| run.loop_name == *name);
            let inspects = Some(&self.last_good[name]).filter(|each| each.inspects() && !shared.state.is_retired());
            LoopHealth {
                name: name.clone(),
                state: shared.state.clone(),
                hosts: inspects.map(|manifest| self.config.hosts_in(&manifest.hosts)).unwrap_or_default(),
                runs: runs().take(8).map(Run::summary).collect(),
                endings: runs().filter(|run| run.ended_at >= Some(since)).filter_map(Run::reason).collect(),
                open: shared.findings.to_vec(),
                resolved: shared.resolved.to_vec(),
            }
        };
        let gates = self.runs.iter().flat_map(|(run, _)| run.open_gates().map(|gate| (run.name(), gate.clone())));
        Overview {
            now: self.now,
            since,
            loops: self.loops.iter().map(health).collect(),
            gates: gates.collect(),
            escalations: self.escalations.iter().rev().filter(|each| each.over.is_none()).cloned().collect(),
            troubles: Vec::new(),
            costs: self.costs(since, None),
            audit: Default::default(),
        }
    }

    pub fn reader(&self) -> cards::Audience {
        cards::Audience { now: self.now, zone: self.config.timezone, most: 10 }
    }

    pub fn view(&self) -> RunView<'_> {
        RunView { run: self.run(), manifest: self.manifest(), config: &self.config }
    }

    /// Of the newest gate.
    pub fn card(&self) -> Message {
        cards::card(self.view(), self.gate())
    }

    pub fn context(&self) -> Context<'_> {
        let entropy = Sha256::of(self.draws.to_be_bytes());
        let steps = self.jobs.iter().filter(|job| job.work.is_a_step()).count();
        let free_slots = self.config.most_steps().saturating_sub(steps);
        Context {
            now: self.now,
            config: &self.config,
            entropy,
            may_start: self.may_start,
            free_slots,
            listening_since: self.listening_since,
            stop_file: self.stop_file.as_ref(),
        }
    }
}
