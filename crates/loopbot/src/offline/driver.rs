//! Does in memory what the service does for one loop: hands events to the engine, and keeps what comes back.

use std::collections::VecDeque;

use loopbot_engine::{Context, RunRequest};
use loopbot_model::{
    Config, Effect, Event, Exit, Job, JobResult, Loop, Receipt, Refusal, Run, RunId, RunName, Sha256, SharedState,
    StopFile, Timestamp,
};

pub(super) struct Driver {
    pub config: Config,
    pub now: Timestamp,
    pub shared: SharedState,
    /// Every run in the order in which they began, each with its manifest. A rollback has one of its own.
    pub runs: Vec<(Run, Loop)>,
    /// The jobs that the engine has asked for, and that the caller has yet to take.
    pub jobs: VecDeque<Job>,
    /// The effects that would have reached a chat, each with the place of its run in `runs`.
    pub posts: Vec<(usize, Effect)>,
    seed: Sha256,
}

impl Driver {
    pub fn new(config: Config, shared: SharedState, now: Timestamp, seed: Sha256) -> Self {
        Self { config, now, shared, runs: Vec::new(), jobs: VecDeque::new(), posts: Vec::new(), seed }
    }

    fn draw(&mut self) -> Sha256 {
        self.seed = Sha256::of(self.seed.bytes());
        self.seed
    }

    /// Adds a run, which does nothing until its first `Wake`.
    pub fn begin(&mut self, manifest: &Loop, request: RunRequest) -> Result<RunId, Refusal> {
        let entropy = self.draw();
        let name = RunName { id: RunId::from_seed(&entropy), loop_name: manifest.name.clone(), number: 0 };
        let run = loopbot_engine::begin(manifest, name, request, &[], context(&self.config, self.now, entropy))?;
        Ok(self.add(run, manifest.clone()))
    }

    fn add(&mut self, mut run: Run, manifest: Loop) -> RunId {
        let id = run.id;
        run.number = self.runs.last().map_or(0, |(last, _)| last.number) + 1;
        self.runs.push((run, manifest));
        id
    }

    /// Handles an event, and then those that it leads to. Returns the receipt for the first.
    pub fn send(&mut self, run: RunId, event: Event) -> Result<Receipt, Refusal> {
        let mut first = None;
        let mut events = VecDeque::from([(run, event)]);
        while let Some((id, event)) = events.pop_front() {
            let entropy = self.draw();
            let Some(at) = self.runs.iter().position(|(run, _)| run.id == id) else { continue };
            let (run, manifest) = &mut self.runs[at];
            let context = context(&self.config, self.now, entropy);
            let outcome = loopbot_engine::decide(run, manifest, &mut self.shared, &event, context)?;
            first.get_or_insert(outcome.receipt);
            for effect in outcome.effects {
                match effect {
                    Effect::Start { job, .. } => self.jobs.push_back(*job),
                    Effect::Cancel(job) if self.jobs.iter().any(|waiting| waiting.id == job) => {
                        self.jobs.retain(|waiting| waiting.id != job);
                        events
                            .push_back((job.run, Event::Finished { job, result: JobResult::silent(Exit::Cancelled) }));
                    }
                    Effect::Signal { run, event } => events.push_back((run, event)),
                    Effect::Broadcast(event) => events.extend(self.runs.iter().map(|(run, _)| (run.id, event.clone()))),
                    Effect::Spawn { run, snapshot } => {
                        events.push_back((self.add(*run, snapshot.manifest), Event::Wake))
                    }
                    Effect::ShowCard(_) | Effect::Tell(_) | Effect::Escalate(_) => self.posts.push((at, effect)),
                    _ => {}
                }
            }
        }
        Ok(first.unwrap_or(Receipt::Noted))
    }

    /// Returns the run that next needs a `Wake`, and when.
    pub fn next_timer(&self) -> Option<(Timestamp, RunId)> {
        self.runs.iter().filter_map(|(run, manifest)| Some((loopbot_engine::wake_at(run, manifest)?, run.id))).min()
    }
}

fn context(config: &Config, now: Timestamp, entropy: Sha256) -> Context<'_> {
    let stop_file = Some(&StopFile::Absent);
    Context { now, config, entropy, may_start: true, free_slots: usize::MAX, listening_since: None, stop_file }
}
