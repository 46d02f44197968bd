//! What an agent's findings are worth, given what it really saw. "Could not check" is never "healthy".

use loopbot_model::{Attempt, Exit, Finding, JobId, Output, Ran};

use super::Asked;
use crate::findings::inspection::failed_check;
use crate::run::machine::RunMachine;

impl RunMachine<'_> {
    /// Adjusts a job's result according to the tool calls that the job has reported.
    pub fn with_tool_calls(&mut self, job: JobId, asked: Asked<'_>, attempt: &mut Attempt, mut ran: Ran) -> Ran {
        let Some(own) = self.run.agent_jobs.iter_mut().rfind(|each| each.job == job) else { return ran };
        if let Exit::Denied(why) = &ran.exit {
            own.denied = Some(why.clone());
        }
        if own.is_review {
            return ran;
        }
        let seen = &mut attempt.agent_progress.seen;
        seen.extend(own.tool_calls.iter().filter(|look| look.problem.is_none()).filter_map(|look| look.host.clone()));
        let Some(Output::Findings(found)) = &mut ran.output else { return ran };

        let hosts = self.run.hosts.iter().filter(|host| attempt.host.as_ref().is_none_or(|own| own == *host));
        let unseen: Vec<_> = hosts.filter(|host| !seen.contains(*host)).collect();
        let no_answer = |host: &&_| {
            let look = own.tool_calls.iter().rfind(|look| look.was_unreachable && look.host.as_ref() == Some(*host))?;
            Some(failed_check(Finding::UNREACHABLE, "Does not answer", Some(host), look.problem.as_deref()?))
        };
        let unreachable: Vec<_> = unseen.iter().filter_map(no_answer).collect();
        // An agent that judges data from an earlier step or a webhook need not inspect the hosts itself.
        let read = asked.agent.prompt.references();
        let is_told = read.touch("steps") || read.touch("trigger.body");
        found.partial |= !unreachable.is_empty() || (!unseen.is_empty() && !is_told);
        if unreachable.is_empty()
            && !own.tool_calls.is_empty()
            && own.tool_calls.iter().all(|look| look.problem.is_some())
        {
            ran.exit = Exit::NoAnswer("every one of its tool calls failed, so it has inspected nothing".into());
        }
        found.findings.extend(unreachable);
        ran
    }
}
