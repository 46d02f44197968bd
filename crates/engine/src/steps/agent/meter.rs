//! Budgets and the brake on tool calls. An agent reports before each call, and goes on only if it is told to.

use loopbot_model::{
    AgentReport, Audit, Cap, Cost, Effect, Ending, JobId, Reason, Receipt, ToolCall, Usage, dollars, tokens_in_words,
};

use crate::run::machine::RunMachine;

impl RunMachine<'_> {
    pub fn reported(&mut self, job: JobId, report: &AgentReport) -> Receipt {
        let at = self.run.agent_jobs.iter().rposition(|each| each.job == job);
        let Some(at) = at.filter(|_| self.run.attempt_of(job).is_some()) else { return Receipt::Noted };
        match report {
            AgentReport::Meter { used, next } => self.meter(at, *used, *next),
            AgentReport::ToolCalled(look) => self.record_tool_call(at, look),
        }
        if self.run.ending.is_none() { Receipt::GoOn } else { Receipt::Noted }
    }

    fn meter(&mut self, at: usize, used: Usage, next: Option<Usage>) {
        self.run.agent_jobs[at].usage = used;
        if let Some(next) = next.filter(|_| self.run.ending.is_none()) {
            match self.over_budget(used, next) {
                Some(ending) => self.close(ending),
                None => self.run.agent_jobs[at].usage = used + next,
            }
        }
        self.effects.push(Effect::Charge(Box::new(self.run.agent_jobs[at].clone())));
    }

    /// Returns the ending, if the next call would pass a budget or a daily cap. The day's costs leave out the job that
    /// reports, whose own total is `used`.
    fn over_budget(&self, used: Usage, next: Usage) -> Option<Ending> {
        let today = |counts: &dyn Fn(&&Cost) -> bool| {
            self.shared.costs.iter().filter(counts).map(|cost| cost.usage).sum::<Usage>() + used
        };
        let budget = self.manifest.budget;
        let name = &self.run.loop_name;
        let until = " It lasts until midnight. To go on sooner, raise the daily cap first: Extend does not lift it.";
        let limits = [
            ("The run has", "its budget", self.run.usage(), budget.models.times(self.run.allowance()), ""),
            ("Today the loop has", "its daily cap", today(&|cost| cost.loop_name == *name), budget.daily, until),
            ("Today all loops have", "the bot's daily cap", today(&|_| true), self.context.config.daily_cap(), until),
        ];
        limits.into_iter().find_map(|(who, what, so_far, cap, then)| {
            let (reason, limit) = passed(so_far + next, cap)?;
            let used = if so_far.is_nothing() { "nothing yet".into() } else { so_far.to_string() };
            Some(Ending::new(reason, format!("{who} used {used}. One more call would pass {what} of {limit}.{then}")))
        })
    }

    fn record_tool_call(&mut self, at: usize, look: &ToolCall) {
        let consultation = &mut self.run.agent_jobs[at];
        consultation.tool_calls.push(look.clone());
        let job = consultation.job;
        let same = consultation.tool_calls.iter().rev().take_while(|each| each.sha256 == look.sha256).count();
        let detail =
            format!("In step {}, {} made the same call {same} times running.", consultation.step, consultation.agent);
        self.effects.push(Effect::Audit(Audit::ToolCalled { job, look: look.clone() }));
        if self.manifest.brakes.repetition.is_some_and(|most| same >= most.max(2) as usize) {
            self.close(Ending::new(Reason::Repetition, detail).with_tail(&look.call));
        }
    }
}

/// Returns the limit that this usage would pass, as a reason and in words.
fn passed(usage: Usage, cap: Cap) -> Option<(Reason, String)> {
    if usage.tokens.total() > cap.tokens {
        return Some((Reason::Tokens, tokens_in_words(cap.tokens)));
    }
    (usage.spend_usd() > cap.spend_usd).then(|| (Reason::Spend, dollars(cap.spend_usd)))
}
