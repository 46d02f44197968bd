//! A gate's artifacts: read before it opens, and put back once it is approved, so what follows gets what was shown.

use loopbot_model::{Artifact, GateStep, JobId, Progress, Step, Work};

use crate::machine::Machine;

impl Machine<'_> {
    pub fn freeze(&mut self, step: &Step, gate: &GateStep) -> bool {
        self.start_on_files(step, Work::Freeze { names: gate.artifacts.clone() }, Progress::Freezing)
    }

    pub fn restore(&mut self, step: &Step) -> bool {
        let artifacts = self.run.gate_of(&step.id).map(|gate| gate.subject.artifacts.clone()).unwrap_or_default();
        self.start_on_files(step, Work::Restore { artifacts }, Progress::Restoring)
    }

    fn start_on_files(&mut self, step: &Step, work: Work, progress: fn(Option<JobId>) -> Progress) -> bool {
        if self.run.ending.is_some() || !self.may_start() {
            return false;
        }
        let job = self.start(&step.id, None, work, true);
        self.set(&step.id, progress(Some(job)));
        true
    }

    pub fn files_done(&mut self, job: JobId, done: &Result<Vec<Artifact>, String>) {
        let manifest = self.manifest;
        let is_its = |progress: &Progress| matches!(progress, Progress::Freezing(own) | Progress::Restoring(own) if *own == Some(job));
        let Some((id, progress)) = self.run.steps.iter().find(|(_, progress)| is_its(progress)) else { return };
        let Some((step, gate)) = manifest.step(id).and_then(|step| Some((step, step.as_gate()?))) else { return };
        let was_freezing = matches!(progress, Progress::Freezing(_));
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
