//! What agents' jobs do.

use super::*;
use crate::rules::props::PRICE;

impl Stage {
    #[track_caller]
    pub fn asked(&self, job: &str) -> &AgentWork {
        let Work::Agent(work) = &self.job(job).work else { panic!("`{job}` is not an agent's") };
        work
    }

    /// Whether the agent may go on.
    #[track_caller]
    pub fn reports(&mut self, job: &str, report: AgentReport) -> bool {
        let job = self.job(job).id;
        self.send(Event::Reported { job, report }) == Ok(Receipt::GoOn)
    }

    /// Its one call, if it is let make it, uses this many tokens. It expects a thousand.
    #[track_caller]
    pub fn calls(&mut self, job: &str, tokens: u64) -> bool {
        let next = Some(Usage::guessed(0, None, Some(PRICE)));
        self.reports(job, AgentReport::Meter { used: Usage::default(), next })
            && self.reports(job, AgentReport::Meter { used: Usage::counted(tokens, 0, Some(PRICE)), next: None })
    }

    #[track_caller]
    pub fn tool_calls(&mut self, job: &str, call: &str, problem: Option<&str>) -> bool {
        let host = call.split(' ').find_map(|word| word.strip_prefix("host=")).map(HostName::from);
        let was_unreachable = problem.is_some_and(|why| why.contains("did not answer"));
        let sha256 = Sha256::of(call);
        let problem = problem.map(Into::into);
        let look = ToolCall { call: call.into(), sha256, problem, host, was_unreachable };
        self.reports(job, AgentReport::ToolCalled(look))
    }

    pub(super) fn costs(&self, since: Timestamp, except: Option<JobId>) -> Vec<Cost> {
        let counted = self.charges.values().filter(|(_, each)| each.at >= since && Some(each.job) != except);
        let cost = |(name, each): &(LoopName, AgentJob)| Cost {
            loop_name: name.clone(),
            agent: each.agent.name().into(),
            usage: each.usage,
        };
        counted.map(cost).filter(|cost| !cost.usage.is_nothing()).collect()
    }
}
