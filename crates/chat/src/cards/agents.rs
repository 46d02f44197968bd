//! What a run's agents did: who answered, what they looked at, and what that used.

use std::collections::BTreeSet;

use loopbot_model::message::Message;
use loopbot_model::{Attribution, Run, text};

use super::some_of;

const MOST_WARNINGS: usize = 3;

pub(super) fn warnings(message: &mut Message, attribution: Option<&Attribution>) {
    attribution
        .into_iter()
        .flat_map(Attribution::warnings)
        .for_each(|warning| _ = message.line(format!("⚠️ {warning}")));
}

/// Adds who answered, and any warnings, to a notice that holds an agent's answer.
pub(super) fn signature(message: &mut Message, attribution: Option<&Attribution>) {
    warnings(message, attribution);
    attribution
        .filter(|attribution| attribution.author.is_a_model())
        .into_iter()
        .for_each(|attribution| _ = message.note(format!("Answered by {attribution}")));
}

/// Adds who answered, and any warnings, to a run's summary.
pub(super) fn who_answered(message: &mut Message, run: &Run) {
    let authors: BTreeSet<_> = run.answers.iter().map(|answered| answered.attribution.to_string()).collect();
    let warnings: BTreeSet<_> = run.answers.iter().flat_map(|answered| answered.attribution.warnings()).collect();
    // A script that was the first choice is nothing to remark on.
    if !run.agent_jobs.is_empty() && !authors.is_empty() {
        message.line(format!("Answered by {}.", Vec::from_iter(authors).join("; ")));
    }
    some_of(message, &Vec::from_iter(warnings), MOST_WARNINGS, |message, warning| {
        _ = message.line(format!("⚠️ {warning}"))
    });
}

/// Adds the models' usage and the agents' tool calls, for `show`. `most` is how many calls there is room for.
pub(super) fn looked_at(message: &mut Message, run: &Run, most: usize) {
    if run.agent_jobs.is_empty() {
        return;
    }
    message.gap().line(if run.usage().is_nothing() {
        "Models used nothing.".into()
    } else {
        format!("Models used {}.", run.usage())
    });
    let mut room = most;
    for each in run.agent_jobs.iter().filter(|each| !each.tool_calls.is_empty()) {
        if room > 0 {
            let purpose = if each.is_review { "to review step" } else { "for step" };
            message.line(format!("What {} looked at {purpose} {}:", each.agent, each.step));
        }
        let line = |look: &loopbot_model::ToolCall| match &look.problem {
            Some(why) => format!("{}\n  ✗ {}", look.call, text::one_line(why, 160)),
            None => look.call.clone(),
        };
        message.code(each.tool_calls.iter().take(room).map(line).collect::<Vec<_>>().join("\n"));
        room = room.saturating_sub(each.tool_calls.len());
    }
    match run.agent_jobs.iter().map(|each| each.tool_calls.len()).sum::<usize>() {
        0 => _ = message.line("No agent looked at anything."),
        all if all > most => {
            _ = message.line(format!("and {} more. At a terminal, loopbot show has them all.", all - most))
        }
        _ => {}
    }
}
