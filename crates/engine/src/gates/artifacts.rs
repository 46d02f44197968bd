//! A gate's artifacts are read before it opens and put back once it is approved, so that later steps get what was
//! shown.

use loopbot_model::{Artifact, GateStep, JobId, Progress, Step, StepId, Work};

use crate::run::machine::RunMachine;

impl RunMachine<'_> {
    pub fn freeze(&mut self, step: &Step, gate: &GateStep) -> bool {
        let work = Work::Freeze { names: gate.artifacts.clone(), working_dir: self.manifest.working_dir.clone() };
        self.start_on_files(step, work, Progress::Freezing)
    }

    pub fn restore(&mut self, step: &Step) -> bool {
        let artifacts = self.run.gate_of(&step.id).map(|gate| gate.subject.artifacts.clone()).unwrap_or_default();
        self.start_on_files(step, Work::Restore { artifacts }, Progress::Restoring)
    }

    /// Puts approved artifacts back once more if this step also waited for other steps, which may have changed the
    /// files. Returns whether the step must wait for that.
    pub fn restores_first(&mut self, step: &Step) -> bool {
        let has_files = |need: &&StepId| {
            self.run.steps.get(*need) == Some(&Progress::Done)
                && self.run.gate_of(need).is_some_and(|gate| !gate.subject.artifacts.is_empty())
        };
        let gates: Vec<_> = step.needs.iter().filter(has_files).collect();
        if step.needs.len() < 2 || gates.is_empty() || self.run.restored_for.remove(&step.id) {
            return false;
        }
        self.run.restored_for.insert(step.id.clone());
        gates.into_iter().for_each(|gate| self.set(gate, Progress::Restoring(None)));
        true
    }

    fn start_on_files(&mut self, step: &Step, work: Work, progress: fn(Option<JobId>) -> Progress) -> bool {
        if self.run.ending.is_some() || !self.may_start() {
            return false;
        }
        let job = self.start(&step.id, None, work, true);
        self.set(&step.id, progress(Some(job)));
        true
    }

    pub fn files_done(&mut self, step: &Step, gate: &GateStep, done: &Result<Vec<Artifact>, String>) {
        let was_freezing = matches!(self.run.steps.get(&step.id), Some(Progress::Freezing(_)));
        self.set(&step.id, if was_freezing { Progress::Freezing(None) } else { Progress::Restoring(None) });
        match done {
            _ if self.run.ending.is_some() => {}
            Ok(artifacts) if was_freezing => {
                self.run.frozen.insert(step.id.clone(), artifacts.clone());
                self.prepare_question(step, gate);
            }
            Ok(_) => self.set(&step.id, Progress::Done),
            // At a shutdown the job may have been cancelled, so it is left for the next start.
            Err(why) if self.context.may_start => self.fail(step, why.clone(), ""),
            Err(_) => {}
        }
    }
}
