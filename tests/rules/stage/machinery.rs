//! What the service does with an event and its effects.

use super::*;

impl Stage {
    pub fn send(&mut self, event: Event) -> Result<Receipt, Refusal> {
        let receipt = self.decide(self.run().id, &event);
        self.drain();
        receipt
    }

    pub(super) fn active(&self) -> Vec<(RunName, RunState)> {
        let in_the_way = |run: &&Run| run.loop_name == self.subject && run.ended_at.is_none() && run.parent.is_none();
        self.runs.iter().map(|(run, _)| run).filter(in_the_way).map(|run| (run.name(), run.state())).collect()
    }

    pub(super) fn timers(&self) -> impl Iterator<Item = (Timestamp, Timer)> {
        let of_runs = self
            .runs
            .iter()
            .filter_map(|(run, manifest)| Some((loopbot_engine::wake_at(run, manifest)?, Timer::Run(run.id))));
        let of_loops =
            self.loops.iter().filter_map(|(name, each)| Some((each.state.wake_at()?, Timer::Schedule(name.clone()))));
        let of_escalations = self.escalations.iter().filter_map(|each| {
            Some((
                policy::escalation_timer(each, &self.config)?,
                Timer::Escalation(each.loop_name.clone()?, each.id.clone()),
            ))
        });
        of_runs.chain(of_loops).chain(of_escalations)
    }

    pub(super) fn fire(&mut self, timer: Timer) {
        let subject = self.subject.clone();
        match timer {
            Timer::Run(run) => {
                self.inbox.push_back((run, Event::Wake));
                self.drain();
            }
            Timer::Schedule(name) => {
                self.subject = name;
                let active = self.active();
                if let Ok(LoopReceipt::Fired(loopbot_engine::Fired { run: Some(due), .. })) =
                    self.tell(LoopEvent::Due { active })
                {
                    self.begin(RunRequest::new(Trigger::Schedule { due })).expect("a due run starts");
                }
            }
            Timer::Escalation(name, id) => {
                self.subject = name;
                self.note(LoopEvent::EscalationDue(id));
            }
        }
        self.subject = subject;
    }

    pub(super) fn add(&mut self, mut run: Run, manifest: Loop) {
        run.number =
            self.runs.iter().rfind(|(other, _)| other.loop_name == run.loop_name).map_or(0, |(last, _)| last.number)
                + 1;
        self.inbox.push_back((run.id, Event::Wake));
        self.runs.push((run, manifest));
    }

    pub(super) fn drain(&mut self) {
        loop {
            let (run, event) = if let Some(signal) = self.inbox.pop_front() {
                signal
            } else if let Some((job, result)) = self.results.pop_front() {
                self.jobs.retain(|other| other.id != job);
                (job.run, Event::Finished { job, result })
            } else if self.may_start && self.context().free_slots > 0 && !self.queue.is_empty() {
                (self.queue.remove(0), Event::Wake)
            } else {
                break;
            };
            self.decide(run, &event).expect("only people are refused");
        }
        for (run, manifest) in &self.runs {
            let has_job = self.jobs.iter().any(|job| job.id.run == run.id);
            match run.ended_at {
                Some(_) => assert!(!has_job, "{} has ended and left a job running", run.name()),
                None => {
                    assert!(
                        has_job || run.queued || loopbot_engine::wake_at(run, manifest).is_some(),
                        "stuck for ever: {run:#?}"
                    )
                }
            }
        }
    }

    /// Each decision starts from the stored row, so every test also restarts the bot between any two events.
    pub(super) fn decide(&mut self, id: RunId, event: &Event) -> Result<Receipt, Refusal> {
        self.draws += 1;
        let at = self.runs.iter().position(|(run, _)| run.id == id).expect("a known run");
        let (before, manifest) = &self.runs[at];
        let mut run: Run = serde_json::from_str(&serde_json::to_string(before).expect("JSON")).expect("a run");
        let mut shared_before = self.read_shared(&run.loop_name);
        if let Event::Reported { job, .. } = event {
            shared_before.costs = self.costs(self.config.start_of_day(self.now), Some(*job));
        }
        shared_before.active = self.active();
        let mut shared = shared_before.clone();
        let outcome = loopbot_engine::decide(&mut run, manifest, &mut shared, event, self.context())
            .inspect_err(|_| assert_eq!((&run, &shared), (before, &shared_before), "a refusal changed something"))?;
        for gate in run.cards().filter(|gate| before.gate(&gate.id) != Some(gate)) {
            assert!(outcome.effects.contains(&Effect::ShowCard(gate.id.clone())), "a card is out of date: {gate:#?}");
        }
        let name = run.loop_name.clone();
        self.queue.retain(|other| *other != id || run.queued);
        self.queue.extend((run.queued && !self.queue.contains(&id)).then_some(id));
        self.save_shared(&name, shared);
        self.runs[at].0 = run;
        outcome.effects.into_iter().for_each(|effect| self.carry_out(&name, Some(at), effect));
        Ok(outcome.receipt)
    }

    pub(super) fn read_shared(&self, name: &LoopName) -> SharedState {
        let is_recent = |over: Over| time::between(over.at, self.now) <= Escalation::PROBATION;
        let own = self.escalations.iter().filter(|each| each.loop_name.as_ref() == Some(name));
        let escalations = own.filter(|each| each.over.is_none_or(is_recent) || each.pending_pages().next().is_some());
        let shared = self.loops.get(name).cloned().unwrap_or_default();
        SharedState { escalations: escalations.cloned().collect(), hosts: self.claims.clone(), ..shared }
    }

    pub(super) fn save_shared(
        &mut self,
        name: &LoopName,
        SharedState { findings, resolved, state, hosts, freezes, .. }: SharedState,
    ) {
        let state = serde_json::from_str(&serde_json::to_string(&state).expect("JSON")).expect("a state");
        self.loops.insert(name.clone(), SharedState { findings, resolved, state, freezes, ..SharedState::default() });
        self.claims = hosts;
    }

    /// A second post under one key is an edit.
    pub(super) fn post(&mut self, key: String, message: Message) {
        self.posts.extend(self.posted.insert(key).then_some(message));
    }

    pub(super) fn post_escalation(&mut self, escalation: Escalation) {
        let id = &escalation.id;
        let zone = self.config.timezone;
        for (hop, _) in escalation.reached.iter().enumerate().filter(|(_, to)| !matches!(to, Reached::Webhook(_))) {
            if escalation.status() == EscalationStatus::Firing {
                self.post(format!("escalation {id} {hop}"), cards::escalation(&escalation, zone));
            } else if let Some(over) = escalation.over.filter(|over| over.how == Closure::Recovered) {
                self.post(format!("recovery {id} {hop}"), cards::recovery(&escalation, over, zone));
            }
        }
        match self.escalations.iter_mut().find(|other| other.id == *id) {
            Some(earlier) => *earlier = escalation,
            None => self.escalations.push(escalation),
        }
    }

    /// `at` is the place of the run that asks for it, if one does.
    pub(super) fn carry_out(&mut self, name: &LoopName, at: Option<usize>, effect: Effect) {
        let view = || {
            let (run, manifest) = &self.runs[at.expect("this effect needs a run")];
            RunView { run, manifest, config: &self.config }
        };
        match effect {
            Effect::Start { job, .. } => self.launch(*job),
            Effect::Cancel(id) if self.results.iter().any(|(job, _)| *job == id) => {}
            Effect::Cancel(id) => self.results.push_back((id, JobResult::Ran(Box::new(Ran::silent(Exit::Cancelled))))),
            Effect::Signal { run, event } => self.inbox.push_back((run, event)),
            Effect::Spawn { run, snapshot } => self.add(*run, snapshot.manifest),
            Effect::Broadcast(event) => {
                let active = self.runs.iter().filter(|(run, _)| run.loop_name == *name && run.ended_at.is_none());
                self.inbox.extend(active.map(|(run, _)| (run.id, event.clone())));
            }
            Effect::ShowCard(id) => {
                let gate = view().run.gate(&id).expect("a gate");
                if gate.is_news() {
                    self.post(format!("card {id}"), cards::card(view(), gate));
                }
            }
            Effect::Remind(id) => {
                let gate = view().run.gate(&id).expect("a gate");
                self.post(format!("reminder {id} {}", gate.reminders), cards::reminder(view(), gate));
            }
            Effect::Tell(notice) => {
                self.posts.push(cards::notice(view(), &notice));
                self.notices.push(notice);
            }
            Effect::Announce(news) => self.posts.push(cards::news(Some(name), &news, self.reader())),
            Effect::Escalate(escalation) => self.post_escalation(*escalation),
            Effect::SendReport | Effect::SendFindings => self.reports += 1,
            Effect::Charge(each) => _ = self.charges.insert(each.job, (name.clone(), *each)),
            Effect::RemoveWorktree => self.removed_worktrees += 1,
            Effect::PauseNewLoops(_) | Effect::DropWebhookEvents | Effect::Record(_) | Effect::Measured { .. } => {}
            Effect::Audit(entry) => self.audit.push(entry),
        }
    }

    pub(super) fn launch(&mut self, job: Job) {
        assert!(self.may_start, "{} started in a process that may start nothing", label(&job));
        match &job.work {
            Work::Resolve { target } => {
                let found = self.addresses.get(target).cloned().unwrap_or_else(|| Ok(format!("ops@{target}:22")));
                let found = found.map(|resolved| Destination::Ssh { target: target.clone(), resolved });
                self.results.push_back((job.id, JobResult::Resolved(found)));
            }
            Work::Freeze { names, .. } => {
                let read = |name: &String| Artifact { name: name.clone(), text: self.files.get(name).cloned() };
                self.results.push_back((job.id, JobResult::Files(Ok(names.iter().map(read).collect()))));
            }
            Work::Restore { artifacts } => {
                self.files.extend(artifacts.iter().filter_map(|each| Some((each.name.clone(), each.text.clone()?))));
                self.results.push_back((job.id, JobResult::Files(Ok(Vec::new()))));
            }
            Work::Command(_) => {
                let recorded = self.runs.iter().flat_map(|(run, _)| &run.gates).flat_map(Gate::executions);
                assert_eq!(
                    recorded.filter(|each| each.job == job.id).count(),
                    1,
                    "it must be recorded before it starts"
                );
                self.commands.push(label(&job));
            }
            Work::Step(_) | Work::Agent(_) => {}
        }
        self.jobs.push(job);
    }
}
