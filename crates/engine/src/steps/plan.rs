//! Which plans may be offered at all.

use loopbot_model::{HostName, Plan, Risk, text};

use crate::run::machine::RunMachine;

/// This is far more than anyone will read, and less than a shell takes as one argument.
const MOST_BYTES: usize = 100_000;

impl RunMachine<'_> {
    /// `planned_on` is the host that the planning step ran on, if it ran on one.
    pub fn check_plan(&self, plan: &mut Plan, planned_on: Option<&HostName>) -> Result<(), String> {
        // An empty `verify` would pass, and so call the run verified.
        for optional in [&mut plan.precheck, &mut plan.verify, &mut plan.why, &mut plan.finding, &mut plan.rule] {
            optional.take_if(|text| text.trim().is_empty());
        }
        plan.precheck_in_words.take_if(|words| words.trim().is_empty() || plan.precheck.is_none());
        plan.verify_in_words.take_if(|words| words.trim().is_empty() || plan.verify.is_none());
        // Only low-risk plans may run unasked, so a plan that loses something or reboots is never rated low.
        if !plan.losses().is_empty() || plan.reboot {
            plan.risk = plan.risk.max(Risk::Medium);
        }
        if plan.reboot && plan.verify.is_none() {
            return Err("its plan has `reboot` and no `verify`, which must tell when the host is back".into());
        }
        self.reach(&plan.host).map_err(|why| format!("its plan is for another host: {why}"))?;
        if let Some(here) = planned_on.filter(|here| **here != plan.host) {
            return Err(format!("it ran on {here}, so it may not plan for {}", plan.host));
        }
        let rollback = plan.rollback.iter().map(|text| ("rollback", text.as_str()));
        let commands: Vec<_> = plan.sequence().map(|(role, text)| (role.as_str(), text)).chain(rollback).collect();
        for (role, command) in &commands {
            if command.trim().is_empty() {
                return Err(format!("its plan has an empty {role}"));
            }
            if let Some(hidden) = text::first_hidden(command) {
                return Err(format!(
                    "its plan's {role} holds the character U+{:04X}, which a chat would not show as it is: {}",
                    u32::from(hidden),
                    text::clip(&command.escape_default().to_string(), 200),
                ));
            }
        }
        let optional = [&plan.why, &plan.rule, &plan.precheck_in_words, &plan.verify_in_words];
        let prose = optional.into_iter().flatten().chain([&plan.title]).chain(plan.losses()).map(String::len);
        match commands.iter().map(|(_, command)| command.len() + 20).chain(prose).sum::<usize>() {
            size if size > MOST_BYTES => {
                Err(format!("its plan is over {MOST_BYTES} bytes; split it into smaller ones"))
            }
            _ => Ok(()),
        }
    }
}
