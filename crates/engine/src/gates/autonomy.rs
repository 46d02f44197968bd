//! A promoted loop's gates. Whatever is in any doubt gets an ordinary card.
//!
//! | Level | On | Then |
//! |---|---|---|
//! | `autonomous` | the gate opens | approved |
//! | `apply` | the gate opens | `Veto::Announced` |
//! | `apply` | every chat has the card | `Veto::Delivered`, and the window starts |
//! | `apply` | the window ends | approved |
//! | `apply` | a gap in a chat link, a broken config, or a demotion | `Veto::Off`: an ordinary card |

use std::collections::BTreeSet;
use std::time::Duration;

use loopbot_model::{
    Actor, Autonomy, Decision, Gate, GateId, GateState, GateStep, Grant, Loop, Plan, Risk, Step, StepId, Timestamp,
    Verdict, Veto, Via, text, time,
};

use crate::policy;
use crate::run::machine::RunMachine;

/// A chat link that dies silently is noticed within this time. The bot waits this much longer, so that a veto in the
/// window's last second is not lost unnoticed.
const TO_NOTICE_A_DEAD_LINK: Duration = Duration::from_secs(30);

/// A broken config needs a person's approval, because the edit that broke it may have been meant to end the promotion.
const CONFIG_IS_BROKEN: &str = "the config could not be read";

pub(crate) fn runs_unasked_at(gate: &Gate, manifest: &Loop) -> Option<Timestamp> {
    let Some(Veto::Delivered(at)) = gate.veto.as_ref().filter(|_| gate.is_open()) else { return None };
    Some(time::after(*at, manifest.step(&gate.step)?.as_gate()?.veto_window + TO_NOTICE_A_DEAD_LINK))
}

fn topic(gate: &Gate) -> String {
    gate.evidence.as_ref().map_or_else(|| format!("step {}", gate.step), |evidence| evidence.id.tag().to_string())
}

impl RunMachine<'_> {
    /// Remembers a rejection until a person approves, whoever starts the next run and however much later.
    pub fn remember_veto(&mut self, gate: &Gate, state: &GateState) {
        let vetoed = &mut self.shared.state.trust.vetoed;
        for part in self.run.parts_of(gate) {
            match state {
                GateState::Rejected if part.plan().is_some() => _ = vetoed.insert(topic(part)),
                GateState::Approved { .. } => _ = vetoed.remove(&topic(part)),
                _ => {}
            }
        }
    }

    pub fn grant(&self) -> Option<&Grant> {
        policy::grant(&self.shared.state.trust, self.manifest, self.context.config)
    }

    /// Decides whether a gate that has just opened may be approved unasked.
    pub fn consider_autonomy(&mut self, step: &StepId, settings: &GateStep) {
        let Some(gate) = self.run.gate_of(step).filter(|gate| gate.is_open()).cloned() else { return };
        if !gate.has_plans() || self.run.parent.is_some() {
            return;
        }
        let run = self.run.clone();
        for offer in run.parts_of(&gate).filter_map(|part| part.subject.offer.as_ref()) {
            if let Some(address) = offer.destination.resolved() {
                self.with_loop(|machine| machine.see_address(&offer.plan.host, address));
            }
        }
        let Some(grant) = self.grant().cloned() else { return };
        match self.needs_a_person(&gate, settings, &grant) {
            Some(why) => self.change_gate(&gate.id, |gate| gate.veto = Some(Veto::Off(why))),
            None if grant.level == Autonomy::Autonomous => self.approve_unasked(&gate, &grant),
            None if self.context.config.slack_over_http => {
                let why = "Slack calls the bot over HTTP, where a lost veto would go unnoticed";
                self.change_gate(&gate.id, |gate| gate.veto = Some(Veto::Off(why.into())));
            }
            None => self.change_gate(&gate.id, |gate| gate.veto = Some(Veto::Announced)),
        }
    }

    fn needs_a_person(&self, gate: &Gate, settings: &GateStep, grant: &Grant) -> Option<String> {
        let plans = || self.run.parts_of(gate).filter_map(Gate::plan);
        let risk = plans().map(|plan| plan.risk).max().unwrap_or(Risk::High);
        let is_allowed = |command: &&str| self.manifest.allow.iter().any(|entry| policy::is_allowed(entry, command));
        let mut seen = BTreeSet::new();
        // A variable such as PATH can change what a command does, so each needs an entry too.
        let variables: Vec<_> = plans().flat_map(Plan::variables).collect();
        let commands = plans().flat_map(Plan::sequence).map(|(_, command)| command);
        let commands = commands.chain(variables.iter().map(String::as_str));
        let unlisted = commands.filter(|command| seen.insert(*command)).find(|command| !is_allowed(command));
        let was_vetoed = self.run.parts_of(gate).any(|part| self.shared.state.trust.vetoed.contains(&topic(part)));
        let is_own_run = self.run.trigger.person().is_some_and(|starter| starter.name == grant.by);
        let reasons = [
            self.context.config.is_stale.then(|| CONFIG_IS_BROKEN.to_owned()),
            gate.subject.diff.is_some().then(|| "it changes a repository".to_owned()),
            (risk != Risk::Low).then(|| format!("its risk is {risk}")),
            unlisted.map(|command| format!("“{}” is not on the allow list", text::one_line(command, 80))),
            was_vetoed.then(|| "the last plan for this was rejected".to_owned()),
            gate.replaces.is_some().then(|| "it has been asked before".to_owned()),
            (settings.quorum > 1 || (is_own_run && !settings.self_approval))
                .then(|| "it needs a second person".to_owned()),
            gate.attribution
                .as_ref()
                .filter(|attribution| attribution.is_in_doubt())
                .map(|_| "it has not passed its review".to_owned()),
            // Anyone who may run the loop could otherwise steer what it does unasked.
            (!self.manifest.unusual_params(&self.run.params).is_empty())
                .then(|| "this run has other params than usual".to_owned()),
        ];
        reasons.into_iter().flatten().next()
    }

    pub fn delivered(&mut self, id: &GateId) {
        let now = self.context.now;
        if self.run.gate(id).is_some_and(|gate| gate.is_open() && gate.veto == Some(Veto::Announced)) {
            self.change_gate(id, |gate| gate.veto = Some(Veto::Delivered(now)));
        }
    }

    /// Approves the gate if its veto window has passed. Returns whether it did.
    pub fn wait_for_a_veto(&mut self, step: &Step) -> bool {
        let Some(gate) = self.run.gate_of(&step.id).filter(|gate| gate.awaits_a_veto()).cloned() else { return false };
        let why = match self.grant().cloned() {
            None => "the loop is no longer promoted",
            Some(_) if self.context.config.is_stale => CONFIG_IS_BROKEN,
            // Only the process that runs steps knows whether the chat links have stayed up.
            Some(_) if !self.context.may_start => return false,
            Some(_) if self.context.listening_since.is_none_or(|since| since > gate.opened_at) => {
                "a chat link had a gap, so a veto may have been lost"
            }
            Some(grant) => {
                let is_due = runs_unasked_at(&gate, self.manifest).is_some_and(|at| at <= self.context.now);
                return is_due.then(|| self.approve_unasked(&gate, &grant)).is_some();
            }
        };
        self.change_gate(&gate.id, |gate| gate.veto = Some(Veto::Off(why.into())));
        false
    }

    fn approve_unasked(&mut self, gate: &Gate, grant: &Grant) {
        let by = Actor { name: grant.by.clone(), via: Via::Autonomy };
        let answers = Default::default();
        let at = self.context.now;
        self.record_decision(gate, Decision { verdict: Verdict::Approve, by, note: None, answers, at });
        self.approve(gate);
    }
}
