//! What Sentry and LangSmith say, at the end of `health`.

use loopbot_model::message::Message;
use loopbot_model::{LoopName, MonitorCheck, MonitorStatus, Sink, text, tokens_in_words};

/// Adds what the monitoring services report. Loops with the same report from a service share a line.
pub fn add_monitoring(message: &mut Message, all: &[MonitorCheck]) {
    let mut lines: Vec<(Sink, String, Vec<&LoopName>)> = Vec::new();
    for MonitorCheck { loop_name, sink, word } in all {
        let Some(words) = in_words(word) else { continue };
        match lines.iter_mut().find(|(own, same, _)| own == sink && *same == words) {
            Some((.., names)) => names.push(loop_name),
            None => lines.push((*sink, words, vec![loop_name])),
        }
    }
    lines.sort_by_key(|(sink, ..)| *sink);
    for (nth, (sink, words, names)) in lines.into_iter().enumerate() {
        if nth == 0 {
            message.gap();
        }
        message.line(format!("{}, on {}: {words}", sink.title(), text::list(names, 5)));
    }
}

fn in_words(word: &MonitorStatus) -> Option<String> {
    Some(match word {
        MonitorStatus::OptedOut | MonitorStatus::NotSet => return None,
        MonitorStatus::NotChecked(why) => format!("not checked ({why})."),
        MonitorStatus::Issues { count: 0, .. } => "no unresolved issue in 14 days.".into(),
        MonitorStatus::Issues { count, has_more, latest } => {
            let latest = latest.as_ref().map(|title| format!(" The latest: {title}")).unwrap_or_default();
            let over = if *has_more { "over " } else { "" };
            format!("{over}{} in 14 days.{latest}", text::count(*count, "unresolved issue"))
        }
        MonitorStatus::Traces { count, failed, tokens } => {
            let traces = text::count(usize::try_from(*count).unwrap_or(usize::MAX), "trace");
            let more = [failed.map(|failed| format!("{failed} failed")), tokens.map(tokens_in_words)];
            let more: String = more.into_iter().flatten().map(|words| format!(", {words}")).collect();
            format!("{traces} in the last day{more}.")
        }
    })
}
