//! A run's worktree: which changes are allowed, what runs in a sandbox, and how a gate delivers a change.

use loopbot_model::{
    Checkout, Destination, Diff, GateStep, Hold, Offer, Plan, Progress, Reach, Risk, Step, StepWork, Worktree, text,
};

use crate::run::machine::RunMachine;

impl RunMachine<'_> {
    /// `draft` is a change that is newer than the run's own, and has yet to be accepted.
    pub fn checkout(&self, draft: Option<&Diff>) -> Option<Checkout> {
        let commit = draft.or(self.run.diff.as_ref()).map(|diff| diff.commit.clone());
        self.manifest.worktree.clone().map(|worktree| Checkout { worktree, commit })
    }

    /// An agent's `check` runs on the bot's machine, and only its exit counts.
    pub fn as_a_check(&self, work: StepWork, draft: Option<&Diff>) -> StepWork {
        let reach = Reach::Local;
        let checkout = self.checkout(draft);
        StepWork { reach, checkout, output: None, schema: None, artifact: None, watch_files: false, ..work }
    }

    pub fn check_diff(&self, diff: &Diff) -> Result<(), String> {
        let Some(worktree) = &self.manifest.worktree else { return Ok(()) };
        let outside: Vec<_> = diff.files.iter().filter(|file| !worktree.allows(file)).collect();
        if !outside.is_empty() {
            let files = text::list(outside, 5);
            let paths = text::list(&worktree.paths, 10);
            return Err(format!("its change touches {files}, outside the allowed paths ({paths})"));
        }
        if diff.files.len() > worktree.max_files as usize {
            let files = text::count(diff.files.len(), "file");
            return Err(format!("its change touches {files}, and the limit is {}", worktree.max_files));
        }
        Ok(())
    }

    pub fn offer_diff(&mut self, step: &Step, gate: &GateStep) {
        match self.manifest.worktree.as_ref().zip(self.run.diff.as_ref()) {
            Some((worktree, diff)) => match self.delivery(worktree, diff) {
                Ok(plan) => self.ask(
                    step,
                    gate,
                    Some(Offer { plan, destination: Destination::Local, queue: None, machine: None }),
                ),
                Err(why) => self.fail(step, format!("its repository's path cannot be put in a command: {why}"), ""),
            },
            None => {
                self.no_plans(&step.id, &[(None, "Nothing was changed in the repository.", None)]);
                self.skip(step, if gate.is_optional { Progress::Skipped } else { Progress::Held(Hold::NoPlan) });
            }
        }
    }

    /// Builds the plan that delivers a change. Its commands name the commit, so what arrives is what the card showed,
    /// whatever has become of the worktree.
    fn delivery(&self, worktree: &Worktree, diff: &Diff) -> Result<Plan, shlex::QuoteError> {
        let short: String = diff.commit.chars().take(7).collect();
        let branch = format!("loopbot/{}-{}-{short}", self.run.loop_name, self.run.number);
        let repo = worktree.repo.to_string_lossy();
        let from = diff.git_dir.to_string_lossy();
        let fetch =
            shlex::try_join(["git", "-C", &repo, "fetch", &from, &format!("{}:refs/heads/{branch}", diff.commit)]);
        let push = worktree.push.iter().map(|remote| {
            shlex::try_join(["git", "-C", &repo, "push", remote, &format!("{}:refs/heads/{branch}", diff.commit)])
        });
        let name = worktree.repo.file_name().unwrap_or_default().to_string_lossy();
        let title = format!("Change {}, on a new branch", text::count(diff.files.len(), "file"));
        let commands = [fetch].into_iter().chain(push).collect::<Result<_, _>>()?;
        Ok(Plan {
            why: self.run.answers.iter().rev().find_map(|answered| {
                let said = self.run.results.get(&answered.step)?.stdout.as_deref();
                said.filter(|_| self.manifest.step(&answered.step).is_some_and(Step::edits))
                    .map(|said| text::clip(said, 600))
            }),
            loses: Some(Vec::new()),
            // No host's name has a colon, so this takes no host's lock.
            ..Plan::new(title, format!("repo:{name}").into(), Risk::Low, commands)
        })
    }
}
