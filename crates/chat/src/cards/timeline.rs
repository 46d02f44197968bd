//! What was found, decided, run and acknowledged, in order.

use loopbot_model::message::Message;
use loopbot_model::{Applied, Happening, TimelineEntry, Timestamp, Verdict, text};

use super::Audience;

fn in_words(TimelineEntry { title, what, .. }: &TimelineEntry, audience: Audience) -> String {
    match what {
        Happening::Found { severity } => format!("Found, {}: {title}", severity.upper_case()),
        Happening::Worse { severity } => format!("Worse, now {}: {title}", severity.upper_case()),
        Happening::Resolved => format!("Resolved: {title}"),
        Happening::NoLongerChecked => format!("No longer checked: {title}"),
        Happening::Decided { gate, verdict, by, note } => {
            let did = match verdict {
                Verdict::Approve => "approved",
                Verdict::Reject => "rejected",
                Verdict::PushBack => "pushed back",
            };
            let note = note.as_deref().map(|note| format!(": {}", text::one_line(note, 200))).unwrap_or_default();
            format!("{by} {did} “{title}” (gate {gate}){note}")
        }
        Happening::Ran { result, approved_by, .. } => {
            let by = if approved_by.is_empty() { "a promotion".into() } else { text::list(approved_by, 5) };
            let how = match result {
                Applied::Verified => "It ran, and its check passed.".into(),
                Applied::Unverified => "It ran, and has no check.".into(),
                other => other.to_string(),
            };
            format!("“{title}”, approved by {by}. {how}")
        }
        Happening::Escalated => format!("Escalated: {title}"),
        Happening::Acknowledged { by } => format!("{by} acknowledged: {title}"),
        Happening::Snoozed { by, until } => format!("{by} snoozed until {}: {title}", audience.time(*until)),
    }
}

/// Adds the newest `audience.most` lines, oldest first. The same thing on several hosts at once is one line.
pub(super) fn entries(message: &mut Message, entries: &[TimelineEntry], names_hosts: bool, audience: Audience) {
    let is_the_same = |a: &TimelineEntry, b: &TimelineEntry| {
        (&a.loop_name, &a.title, &a.what) == (&b.loop_name, &b.title, &b.what) && (b.at - a.at).num_seconds() < 60
    };
    let lines: Vec<_> = entries.chunk_by(is_the_same).collect();
    let earlier = lines.len().saturating_sub(audience.most);
    if earlier > 0 {
        message.note(format!("{earlier} earlier ones are left out. At a terminal, loopbot timeline has them all."));
    }
    for alike in &lines[earlier..] {
        let hosts: std::collections::BTreeSet<_> = alike.iter().filter_map(|each| each.host.as_ref()).collect();
        let place = match &alike[0].loop_name {
            _ if !names_hosts => String::new(),
            _ if !hosts.is_empty() => format!("{} · ", text::list(hosts, 5)),
            name => format!("{} · ", name.as_ref().map_or("loopbot", |name| name.as_str())),
        };
        message.line(format!("{} · {place}{}", audience.time(alike[0].at), in_words(&alike[0], audience)));
    }
}

pub fn timeline(of: Option<&str>, since: Timestamp, all: &[TimelineEntry], audience: Audience) -> Message {
    let mut message = Message::default();
    let of = of.map(|name| format!(" of {name}")).unwrap_or_default();
    message.title(format!("Timeline{of} since {}", audience.time(since)));
    if all.is_empty() {
        message.prose("Nothing was found, decided or run. To look further back, add `since 7d`.");
    }
    entries(&mut message, all, true, audience);
    message
}
