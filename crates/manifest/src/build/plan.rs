//! A `plan` step's entries.

use loopbot_model::expr::Template;
use loopbot_model::{PlanAnswer, PlanEntry, PlanTemplate};

use crate::keys;
use crate::read::At;

pub(super) fn entry(keys: &keys::Plan) -> Option<PlanEntry> {
    let all = |items: &[At<Template>]| items.iter().map(|item| item.value.clone()).collect();
    let answer = match keys.no_plan.value() {
        Some(why) => PlanAnswer::NoPlan(why.clone()),
        None => PlanAnswer::Plan(Box::new(PlanTemplate {
            title: keys.title.value()?.clone(),
            risk: *keys.risk.value()?,
            why: keys.why.value().cloned(),
            env: super::env(&keys.env),
            precheck: keys.precheck.value().cloned(),
            precheck_in_words: keys.precheck_in_words.value().cloned(),
            commands: all(keys.commands.items()),
            verify: keys.verify.value().cloned(),
            verify_in_words: keys.verify_in_words.value().cloned(),
            rollback: all(keys.rollback.items()),
            loses: keys.loses.value().map(|losses| all(&losses.0)),
            reboot: keys.reboot.value() == Some(&true),
        })),
    };
    Some(PlanEntry { condition: keys.condition.value().cloned(), answer })
}
