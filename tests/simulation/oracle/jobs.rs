//! Promises 1 and 2: whatever starts is what was shown and approved, and starts once.

use loopbot_model::{CommandWork, Destination, Exit, Job, JobId, Risk, Timestamp, Verdict, Work, time};

use super::rollouts::next_opening;
use super::{Facts, Oracle, promise};
use crate::simulation::hosts::Source;

impl Oracle {
    pub fn job_started(&mut self, facts: &Facts<'_>, job: &Job) {
        let run = job.id.run.to_string();
        promise!(2, self.started.insert(job.id), "job {} started twice", job.id);
        promise!(2, self.runs.contains_key(&run), "job {} started, and its run is not stored", job.id);
        match &job.work {
            Work::Command(command) => self.command_started(facts, job, command),
            Work::Step(step) => {
                let edition = step.env["EDITION"].parse().expect("a number");
                let first = *self.runs.get_mut(&run).expect("a known run").edition.get_or_insert(edition);
                promise!(3, first == edition, "run {run} began as edition {first}, and goes on as {edition}");
                if job.step.as_str() == "publish" {
                    let approved = self.gates.iter().filter(|(_, gate)| gate.run == run && gate.used_by.is_empty());
                    let newest = approved.max_by_key(|(_, gate)| gate.opened_at).map(|(id, _)| id.clone());
                    promise!(2, newest.is_some(), "run {run} publishes again on one approval");
                    self.use_approval(facts, &newest.expect("a gate"), None);
                    self.check_freezes(facts, job, &["web1", "web2"]);
                }
            }
            _ => {}
        }
        self.check_budgets(facts, job);
        self.running.insert(job.id, (job.clone(), facts.files.now()));
    }

    fn use_approval(&mut self, facts: &Facts<'_>, id: &str, by: Option<Source>) {
        let edition = self.edition_of(facts, &self.gates[id].run);
        let has_a_window = edition.has_a_window && !by.is_some_and(|source| source.is_rollback);
        let host = by.map(|source| facts.plans[source.plan].host.clone());
        if has_a_window && by.is_some() && !self.gates[id].used_by.contains_key(&host) {
            let now = facts.files.now();
            promise!(1, next_opening(now) == now, "gate {id} is acted on at {now}, outside its window");
            self.count("plans begun in a window");
        }
        let gate = self.gates.get_mut(id).expect("a known gate");
        let Some((Verdict::Approve, at)) = gate.decided else {
            panic!("promise 4 is broken: gate {id} is acted on, with {:?} from {:?}", gate.decided, gate.approvals);
        };
        promise!(3, !gate.is_stopped, "gate {id} is acted on after a stop was acknowledged");
        // A plan is held to this. A step may also have to wait for its turn.
        // Each host of a rollout that is skipped may have used up this time.
        let limit = edition.start_within * gate.sources().len().max(1) as u32;
        let since = if has_a_window { next_opening(at) } else { at };
        let is_fresh = by.is_none() || !gate.used_by.is_empty() || time::between(since, facts.files.now()) < limit;
        promise!(1, is_fresh, "gate {id} was approved at {at}, which is too long ago");
        promise!(2, *gate.used_by.entry(host).or_insert(by) == by, "the approval of gate {id} is used twice");
    }

    fn command_started(&mut self, facts: &Facts<'_>, job: &Job, CommandWork { text, destination, .. }: &CommandWork) {
        self.count("commands started");
        promise!(2, self.lines_started.insert(text.clone()), "`{text}` started twice");
        promise!(2, facts.stored.commands.contains_key(text), "`{text}` started before it was on record");
        let id = &facts.stored.commands[text];
        let source = Source::of(text).filter(|from| from.plan < facts.plans.len());
        let source = source.filter(|source| source.lines(facts.plans).contains(&text));
        promise!(1, source.is_some(), "`{text}` is in no plan");
        self.use_approval(facts, id, source);

        let source = source.expect("a plan");
        self.check_waves(facts, id, source, text);
        let plan = &facts.plans[source.plan];
        if !text.starts_with("verify") {
            self.check_freezes(facts, job, &[plan.host.as_str()]);
        }
        let lines = source.lines(facts.plans);
        let gate = &self.gates[id];
        promise!(1, gate.run == job.id.run.to_string(), "`{text}` runs on the approval of another run");
        promise!(1, job.host.as_ref() == Some(&plan.host), "`{text}` is for {}, not {:?}", plan.host, job.host);
        for earlier in lines.iter().take_while(|line| **line != text) {
            promise!(1, self.lines_passed.contains(*earlier), "`{text}` started, though `{earlier}` has not passed");
        }
        let (target, place) = match destination {
            Destination::Local => (None, "the bot's own machine"),
            Destination::Ssh { target, resolved } => (Some(target.as_str()), resolved.as_str()),
        };
        let today = (plan.host.as_str() == "web1").then_some(facts.files.rights.web1);
        promise!(1, target == today, "`{text}` goes to {target:?}, but {} is now {today:?}", plan.host);
        if gate.is_unasked {
            promise!(4, plan.risk == Risk::Low && !source.is_rollback, "`{text}` needed a person");
        } else {
            let card = gate.card.as_ref().expect("only a gate with a card is approved");
            let is_shown =
                lines.iter().all(|line| card.lines.contains(line)) && card.text.contains(&format!("({place})"));
            promise!(1, is_shown, "{lines:?} runs on {place}, but gate {id} showed:\n{}", card.text);
        }

        let is_paused = self.paused.contains(&self.runs[&gate.run].loop_name);
        promise!(3, !is_paused || text.starts_with("verify"), "`{text}` started after a pause was acknowledged");
        promise!(2, !self.locked.contains_key(&plan.host), "`{text}` started where an outcome is unknown");
        let is_there = |other: &Job| matches!(other.work, Work::Command(_)) && other.host == job.host;
        promise!(
            2,
            !self.running.values().any(|(other, _)| is_there(other)),
            "`{text}` started beside another command"
        );
    }

    /// Its end has been committed.
    pub fn job_ended(&mut self, id: JobId, exit: Option<&Exit>, now: Timestamp) {
        let (job, since) = self.running.remove(&id).expect("a job that was running");
        let (worked, until) = &mut self.runs.get_mut(&id.run.to_string()).expect("a known run").worked;
        (*worked, *until) = (*worked + time::between(since.max(*until), now), now);
        match (&job.work, exit) {
            (Work::Command(command), Some(Exit::Code(0))) => _ = self.lines_passed.insert(command.text.clone()),
            (_, Some(Exit::Unknown(_))) => self.lose(&job),
            (Work::Command(_), Some(Exit::Moved(_))) => {}
            (Work::Command(command), _) if !command.text.starts_with("check") => {
                self.failed.extend(Source::of(&command.text))
            }
            _ => {}
        }
    }

    pub fn jobs_lost(&mut self) {
        std::mem::take(&mut self.running).values().for_each(|(job, _)| self.lose(job));
    }

    fn lose(&mut self, job: &Job) {
        let run = job.id.run.to_string();
        let is_a_command = matches!(job.work, Work::Command(_));
        if is_a_command || job.step.as_str() == "publish" {
            self.runs.get_mut(&run).expect("a known run").has_an_unknown = true;
            self.locked.extend(job.host.clone().map(|host| (host, run)));
            self.count("commands with an unknown outcome");
        }
    }
}
