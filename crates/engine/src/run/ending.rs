//! Bringing a run to its end: in a named state, with a reason, and with nothing left running.

use std::collections::BTreeSet;

use loopbot_model::{
    Actor, AlreadyRan, Applied, Audit, Cause, ClaimKind, Concern, Effect, Ending, Execution, FinalSteps, Gate,
    GateState, Hold, Level, OpenFinding, OutputKind, Progress, Reason, RolloutSoFar, Step, StepId, Trouble, Webhook,
    downstream, text, time,
};

use crate::run::crash::leftovers;
use crate::run::machine::{RunMachine, strongest_hold};

impl RunMachine<'_> {
    /// A step has not done its job. That ends the run, unless the step is allowed to fail.
    pub fn give_up(&mut self, step: &Step, mut ending: Ending) {
        // The detail may quote a value that the step was given.
        ending.detail = loopbot_model::redact(&ending.detail);
        let may_fail = self.may_fail(step).inspect_err(|why| ending.detail += why);
        if may_fail == Ok(true) {
            self.set(&step.id, Progress::Done);
            self.keep_intake_after(step);
            // A plain check that is allowed to fail is not news. The failure of any other step would go unseen, so it
            // is posted.
            if step.as_task().is_none_or(|task| task.output.is_some() || task.post || task.agent().is_some()) {
                self.tell_trouble(ending.detail, &ending.tail);
            }
        } else {
            self.set(&step.id, Progress::Failed);
            // The first failure decides the ending, so the failure of a `finally` step is added to its detail.
            if let Some(first) = self.run.ending.as_mut().filter(|first| step.is_final && first.reason.is_escalated()) {
                first.detail += &format!(" {}", ending.detail);
            }
            self.close(ending);
        }
    }

    pub fn may_fail(&self, step: &Step) -> Result<bool, String> {
        let Some(when) = &step.allow_failure else { return Ok(false) };
        let holds = when.holds(&self.scope(&step.id, &when.references(), None));
        holds.map_err(|why| format!(" Its `allow_failure` cannot be decided: {why}."))
    }

    /// Decides the run's ending, so that no further step starts. Plans, and steps that cannot safely be cut off, get to
    /// finish.
    pub fn close(&mut self, ending: Ending) {
        let weight = |ending: &Ending| (ending.reason == Reason::OutcomeUnknown, ending.reason.is_escalated());
        let why = match ending.reason.is_escalated() {
            true => format!("Its run has ended: {}.", ending.reason.in_words()),
            false => ending.detail.clone(),
        };
        match &mut self.run.ending {
            Some(first) if first.reason == ending.reason => first.about.extend(ending.about),
            Some(first) if weight(first) >= weight(&ending) => {}
            first => *first = Some(ending),
        }
        self.withdraw(&why, |_| true);
    }

    pub fn stop(&mut self, by: &Actor) {
        self.effects.push(Effect::Audit(Audit::StopAsked { by: by.clone() }));
        self.run.final_steps = self.run.final_steps.map(|_| FinalSteps::Stopped);
        // A run that is stopped during its `finally` steps has not succeeded.
        self.run.ending.take_if(|ending| ending.reason.state().is_success());
        self.run.interrupt.get_or_insert_with(|| format!("{} stopped the run", by.name));
        self.close(Ending::new(Reason::Stopped, format!("Stopped by {} {}.", by.name, by.via.place())));
    }

    pub fn run_out_of_time(&mut self) {
        let budget = time::in_words(self.run.wall_clock_budget(self.manifest));
        let running = self.run.step_jobs().first().map(|(step, _)| format!(" Step {step} was still running."));
        let detail = format!("The run has used its wall-clock budget of {budget}.{}", running.unwrap_or_default());
        if self.run.interrupt.is_none() {
            self.run.interrupt = Some("the wall-clock budget ran out".into());
            self.close(Ending::new(Reason::WallClock, detail).about(self.busy_hosts()));
        }
    }

    /// Ends the run, if it has nothing more to do.
    pub fn settle(&mut self) {
        let settled = |step: &Step| self.run.steps.get(&step.id).is_some_and(Progress::is_settled);
        if self.run.ending.is_none() && self.manifest.main_steps().iter().all(settled) && !self.awaits_an_alert() {
            self.withdraw("Its run ended without applying it.", |_| true);
            self.run.ending = Some(self.verdict());
        }
        if self.run.ending.is_none() {
            return;
        }
        let cancelled: BTreeSet<_> = match (self.run.final_steps, &self.run.interrupt) {
            (Some(FinalSteps::Going), _) => BTreeSet::new(),
            (_, Some(_)) => {
                // A command cannot be cut off, but one that still waits for its worker can be called back.
                let steps = self.run.step_jobs().into_iter().map(|(_, job)| job);
                steps.chain(self.run.dispatched.iter().map(|each| each.job)).collect()
            }
            (_, None) => leftovers(self.run, self.manifest).into_iter().collect(),
        };
        for job in cancelled {
            // Only the process that runs the job can end it, and that may not be this one.
            self.may_start();
            self.effects.push(Effect::Cancel(job));
        }
        let is_applying = |gate: &Gate| gate.application.is_some() && gate.result().is_none();
        if self.run.has_jobs() || self.run.gates.iter().any(is_applying) || !self.final_steps() {
            return;
        }
        let Some(mut ending) = self.run.ending.clone() else { return };

        if ending.reason == Reason::WallClock {
            ending = ending.with_tail(&self.run.last_lines);
        }
        self.run.steps.retain(|_, progress| progress.is_settled());
        self.stop_awaiting_alerts();
        self.release_claims(|_| true);
        let own = self.shared.hosts.iter().filter(|claim| claim.run.id == self.run.id);
        for gate in own.map(|claim| claim.gate.clone()).collect::<Vec<_>>() {
            self.leave_host(&gate);
        }
        self.shared.freezes.held.remove(&self.run.id);
        self.effects.push(Effect::Audit(Audit::RunEnded { reason: ending.reason }));
        if !self.tell_the_asker(&ending) && ending.reason.is_escalated() && !self.is_caused_by_no_worker(&ending) {
            let about = if ending.about.is_empty() { self.concerns(ending.reason) } else { ending.about.clone() };
            self.escalate(Cause::Ended(ending.reason), ending.detail.clone(), &ending.tail, about);
        }
        if self.run.applied_a_plan() {
            self.effects.push(Effect::SendReport);
        }
        self.effects.extend(self.manifest.worktree.iter().map(|_| Effect::RemoveWorktree));
        let reason = ending.reason;
        (self.run.ending, self.run.ended_at) = (Some(ending), Some(self.context.now));
        (self.run.due, self.run.queued) = (false, false);
        self.withdraw_rollbacks_if_idle(reason);
        let run = self.run.clone();
        self.with_loop(|machine| machine.run_ended(&run, reason));
    }

    /// Returns the ending of a run that has reached its last step.
    fn verdict(&self) -> Ending {
        let steps = || self.manifest.steps.iter().filter_map(|step| Some((step, self.run.steps.get(&step.id)?)));
        if let Some(hold) = strongest_hold(steps().map(|(_, progress)| progress)).filter(|hold| *hold < Hold::NoPlan) {
            return self.held(hold);
        }
        if let Some(ending) = self.alerts_still_firing().or_else(|| self.hosts_without_an_answer()) {
            return ending;
        }
        if let Some(detail) = self.what_was_not_checked() {
            return Ending::new(Reason::CouldNotCheck, detail);
        }
        // For each repeat that ran: after how many rounds its goal held, if it did.
        let goals: Option<Vec<u32>> = steps()
            .filter_map(|(step, progress)| match progress {
                Progress::GoalMet(rounds) => Some(Some(*rounds)),
                Progress::Done if !step.body().is_empty() => Some(None),
                _ => None,
            })
            .collect();
        let plans: Vec<_> = self.run.gates.iter().filter_map(Gate::result).collect();
        // This count includes findings that a run with other params has found, and that this run did not look for.
        let on_its_hosts = || self.shared.findings.iter().filter(|open| self.is_on_its_hosts(open));
        let open = on_its_hosts().count();
        let looked_for_all = on_its_hosts().all(|open| self.is_in_view(open));
        let is_judged = self.manifest.verification().level == Level::Judgement;
        let only = self.run.kept_to.as_ref().map(|names| format!(" This run covered only {}.", text::list(names, 8)));
        let objective = format!("{}{}", self.manifest.objective, only.unwrap_or_default());
        let goal_holds = |reason| Ending { is_judged, ..Ending::new(reason, &objective) };
        match goals.as_deref() {
            Some(rounds) if rounds.iter().any(|count| *count > 0) => goal_holds(Reason::GoalMet),
            Some([_, ..]) if plans.is_empty() && looked_for_all => goal_holds(Reason::NothingToDo),
            Some(_) if !plans.is_empty() && plans.iter().all(|result| **result == Applied::Verified) => {
                Ending::new(Reason::PlanVerified, "Every plan passed its check.")
            }
            Some([]) if self.no_host_needs_a_plan() => Ending::new(Reason::NothingToDo, "No host needs a plan."),
            _ if open > 0 && self.manifest.has_findings() => Ending::new(
                Reason::FindingsOpen,
                format!("It ran to its end, with {} open.", text::count(open, "finding")),
            ),
            _ => Ending::new(Reason::StepsPassed, "It ran to its end."),
        }
    }

    /// Describes what the inspection could not check, if anything. Such a run has not succeeded.
    pub fn what_was_not_checked(&self) -> Option<String> {
        let is_unchecked = |open: &OpenFinding| open.source != Webhook::SOURCE && open.finding.is_unchecked();
        let unchecked = self.open_findings_where(is_unchecked).into_iter().filter(|_| self.run.inspected_at.is_some());
        let hosts: BTreeSet<_> = unchecked
            .flat_map(|open| open.finding.machines())
            .chain(self.run.partial.iter().map(|(_, host)| host.clone()))
            .collect();
        let place = Some(text::list(hosts.iter().flatten(), 8)).filter(|list| !list.is_empty());
        let place = place.map(|list| format!(" on {list}")).unwrap_or_default();
        (!hosts.is_empty()).then(|| format!("It ran to its end, but its inspection could not check everything{place}."))
    }

    /// The ending for steps that a gate has held back.
    pub fn held(&self, hold: Hold) -> Ending {
        match hold {
            Hold::Rejected => {
                let rejected = self.run.gates.iter().rfind(|gate| gate.state == GateState::Rejected);
                let decision = rejected.and_then(|gate| gate.decisions.last());
                let earlier = || "A plan for what is left was rejected in the last 24 hours.".into();
                Ending::new(Reason::Rejected, decision.map_or_else(earlier, |decision| format!("{decision}.")))
            }
            Hold::SuggestOnly => {
                Ending::new(Reason::SuggestOnly, "This loop only suggests. Set `autonomy: draft` to approve its plans.")
            }
            Hold::AlreadyAsked => Ending::new(Reason::AlreadyAsked, "Another run has asked about what is left."),
            Hold::Snoozed => Ending::new(Reason::Snoozed, "Nothing is planned for a finding while it is snoozed."),
            Hold::NoPlan | Hold::Skipped | Hold::OtherPlan => {
                Ending::new(Reason::NothingLeftToTry, "The goal does not hold, and there is no plan.")
            }
        }
    }

    pub fn escalate(&mut self, cause: Cause, detail: String, tail: &str, about: impl IntoIterator<Item = Concern>) {
        let ran = |gate: &Gate| {
            // The hosts of a rollout that passed are only named.
            let is_named = gate.in_rollout.is_some() && gate.result().is_some_and(Applied::passed);
            let Some(plan) = gate.plan().filter(|_| !is_named) else { return Vec::new() };
            let exit = |execution: &Execution| execution.ended.as_ref().map(|ended| ended.exit.clone());
            gate.commands_run()
                .map(|each| AlreadyRan { host: plan.host.clone(), command: each.text.clone(), exit: exit(each) })
                .collect()
        };
        let locked =
            self.shared.hosts.iter().filter(|claim| claim.run.id == self.run.id && claim.kind == ClaimKind::Unknown);
        let unlocks = cause == Cause::Ended(Reason::OutcomeUnknown);
        // These causes follow a person's approval or need a person's attention each time, so they are not lasting
        // trouble.
        let is_one_off = matches!(
            cause,
            Cause::PlanFailed | Cause::Ended(Reason::OutcomeUnknown | Reason::ApplyFailed | Reason::StalePlan)
        );
        let tally = self.run.newest_rollout().map(|card| self.run.tally(card));
        let trouble = Trouble {
            rollout: tally.map(|tally| RolloutSoFar {
                tally: [self.earlier_rollouts_in_words(), tally.in_words(12)].concat(),
                has_hosts_left: !tally.untouched.is_empty(),
            }),
            ran_behind_a_gate: self.steps_run_behind_a_gate(),
            params: self.manifest.unusual_params(&self.run.params),
            run: Some(self.run.name()),
            tail: tail.to_owned(),
            already_ran: self.run.gates.iter().flat_map(ran).collect(),
            locked: locked.filter(|_| unlocks).map(|claim| claim.host.clone()).collect(),
            about: about.into_iter().collect(),
            lasts: self.run.is_triggered() && !is_one_off,
            ..Trouble::new(cause, detail)
        };
        self.with_loop(|machine| {
            machine.raise(trouble);
            machine.review_pages();
        });
    }

    /// The steps that an approval has let start, and that may have changed something.
    fn steps_run_behind_a_gate(&self) -> Vec<StepId> {
        let approved = self.run.cards().filter(|gate| matches!(gate.state, GateState::Approved { .. }));
        let behind: BTreeSet<_> =
            approved.flat_map(|gate| downstream(self.manifest.siblings(&gate.step), &gate.step)).collect();
        let is_behind = |step: &&Step| {
            behind.contains(&step.id) || self.repeats_around(&step.id).iter().any(|id| behind.contains(*id))
        };
        let may_change =
            |step: &&Step| step.as_task().is_some_and(|task| task.output.is_none_or(|kind| kind == OutputKind::Json));
        let has_started = |step: &&Step| {
            self.run.step_jobs().iter().any(|(id, _)| **id == step.id)
                || self.run.results.get(&step.id).is_some_and(|result| result.fingerprint.is_some())
        };
        let steps = self.manifest.all_steps().into_iter().filter(is_behind).filter(may_change).filter(has_started);
        steps.map(|step| step.id.clone()).collect()
    }
}
