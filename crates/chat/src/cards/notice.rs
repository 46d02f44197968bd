//! What a run says along the way, and what it printed.

use loopbot_model::message::Message;
use loopbot_model::{HostName, Notice, RunName, ToolCall, text};

use super::RunView;
use super::agents::signature;

/// This is a few screens of text. Longer output belongs in an artifact.
const MOST_POSTED_CHARS: usize = 12_000;
const MOST_OUTPUTS: usize = 10;

fn also_without_a_plan(hosts: &[HostName]) -> String {
    if hosts.is_empty() { String::new() } else { format!("There is no plan either for {}.", text::list(hosts, 12)) }
}

pub fn notice(view: RunView<'_>, notice: &Notice) -> Message {
    let mut message = Message::silently();
    let run = view.run.name();
    let logs = format!("logs {}", run.id.short());
    match notice {
        Notice::Changes { changes, can_plan } => return super::changes::changes(view, changes, *can_plan),
        Notice::Output { step, host, text, whole, attribution } => {
            let host = host.as_ref().map(|host| format!(" · {host}")).unwrap_or_default();
            let text = &loopbot_model::redact(&text::without_escapes(text));
            let shown = text::clip(text, MOST_POSTED_CHARS);
            message.silent = false;
            message.title(format!("{run} · {step}{host}")).line(&shown);
            if !whole {
                message.note(format!("That is only the end of a long output. At a terminal, loopbot {logs} has more."));
            } else if shown != *text {
                message
                    .note(format!("That is only the start of a long output. At a terminal, loopbot {logs} has more."));
            }
            signature(&mut message, attribution.as_ref());
        }
        Notice::Printed { step, outputs } => {
            message.silent = false;
            message.title(format!("{run} · {step} · what the commands printed"));
            super::some_of(&mut message, outputs, MOST_OUTPUTS, |message, (hosts, output)| {
                let count = if hosts.len() > 1 { format!("{} hosts, ", hosts.len()) } else { String::new() };
                let hosts = format!("{count}{}", text::list(hosts, 12));
                match output.is_empty() {
                    true => message.line(format!("{hosts}: no output")),
                    false => message
                        .line(format!("{hosts}:"))
                        .code(text::clip(output, MOST_POSTED_CHARS / outputs.len().min(MOST_OUTPUTS))),
                };
            });
            message
                .note(format!("These are the last lines of each command. At a terminal, loopbot {logs} has them all."));
        }
        Notice::NoPlan { finding: Some(finding), why, attribution, others } => {
            // This stays silent, because the escalation that follows a high finding notifies people.
            message.title(format!("No plan for {}", finding.headline())).line(why).line(also_without_a_plan(others));
            signature(&mut message, attribution.as_ref());
        }
        Notice::NoPlan { finding: None, why, attribution, others } => signature(
            message.title(format!("{run} · no plan")).line(why).line(also_without_a_plan(others)),
            attribution.as_ref(),
        ),
        Notice::Answer { text: Ok(text), attribution } => {
            message.silent = false;
            message.line(text::clip(&loopbot_model::redact(&text::without_escapes(text)), MOST_POSTED_CHARS));
            let calls = view.run.agent_jobs.iter().flat_map(|job| &job.tool_calls);
            let call = |look: &ToolCall| {
                format!("{}{}", text::one_line(&look.call, 100), if look.problem.is_some() { " (failed)" } else { "" })
            };
            match calls.map(call).collect::<Vec<_>>() {
                all if all.is_empty() => message.note("It looked at no host, and went by what the bot knows."),
                all => message.note(format!("It looked at: {}.", text::list(all, 8))),
            };
            signature(&mut message, attribution.as_ref());
        }
        Notice::Answer { text: Err(why), .. } => {
            let question = view.run.question.as_deref();
            let has_answered = question.is_some_and(|question| question.answer.is_some());
            message.silent = false;
            message.title(if has_answered {
                "The agent could not plan that fix"
            } else {
                "The agent could not answer"
            });
            message.line(text::clip(why, 1000));
            if let Some(evidence) = question.and_then(|question| question.evidence.clone()).filter(|_| !has_answered) {
                message.gap().line("This is what I know without it:").blocks.extend(evidence.blocks);
            }
        }
        Notice::Trouble { detail, tail } => {
            message.title(format!("⚠️ {run} goes on after some trouble")).line(text::clip(detail, 2000)).code(tail);
        }
    }
    message
}

/// Builds the answer to `logs`. `logs` has a heading and the end of the output for the newest of `total` jobs.
pub fn logs(run: &RunName, logs: &[(String, String)], total: usize) -> Message {
    let mut message = Message::default();
    message.title(format!("{run} · logs"));
    for (heading, output) in logs {
        match output.trim() {
            "" => message.line(format!("{heading}: no output")),
            _ => message.line(format!("{heading}:")).code(output.trim_end()),
        };
    }
    if total == 0 {
        message.line("Nothing has printed anything.");
    } else if logs.len() < total {
        let id = run.id.short();
        message.note(format!("The last {} of {total}. At a terminal, loopbot logs {id} has them all.", logs.len()));
    }
    message
}
