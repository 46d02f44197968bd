//! A loop's triage file, in the layout that CKS tools read.

use loopbot_model::{LoopHealth, OpenFinding, Overview, Presence, Severity, Timestamp, redacted_line, text};

const SECTIONS: [(Severity, &str); 3] = [
    (Severity::High, "HIGH — Immediate Attention Required"),
    (Severity::Medium, "MEDIUM — Address Soon"),
    (Severity::Low, "LOW — Nice to Have"),
];

pub fn triage(overview: &Overview, each: &LoopHealth) -> String {
    let time = |at: Timestamp| at.format("%Y-%m-%d %H:%M UTC").to_string();
    let mut parts = vec![
        format!("# Triage Report: {}", each.name),
        format!(
            "**Date:** {}  \n**Runs covered:** {}  \n**Period:** {} to {}",
            overview.now.format("%Y-%m-%d"),
            each.endings.len(),
            time(overview.since),
            time(overview.now)
        ),
    ];
    let mut open: Vec<_> = each.open.iter().collect();
    open.sort_by(|a, b| a.order().cmp(&b.order()));
    for (severity, heading) in SECTIONS.into_iter().filter(|_| !open.is_empty()) {
        let items: Vec<_> = open
            .iter()
            .filter(|open| open.finding.severity == severity)
            .map(|open| item(overview, each, open))
            .collect();
        parts.extend([format!("## {heading}"), if items.is_empty() { "None.".into() } else { items.join("\n") }]);
    }

    let failed = each.endings.iter().filter(|reason| reason.is_failure()).count();
    let passed = each.endings.iter().filter(|reason| reason.state().is_success()).count();
    let unchecked =
        each.hosts.iter().filter(|host| each.state.checked.get(*host).is_none_or(|at| *at < overview.since));
    let unchecked = text::list(unchecked, 50);
    let missed = each.state.missed_since(overview.since);
    let next = match (&each.state.pause, each.state.next_fire()) {
        (Some(pause), _) => literal(&pause.to_string()),
        _ if each.state.presence == Presence::Missing => "none, as its manifest is missing".into(),
        (None, _) if each.has_stopped() => "none, as it has lost its schedule".into(),
        (None, next) => next.map_or("not scheduled".into(), time),
    };
    let health = [
        Some(format!("- Runs: {} ({passed} passed, {failed} failed)", each.endings.len())),
        (missed > 0).then(|| format!("- Missed: {missed}")),
        (!unchecked.is_empty()).then(|| format!("- Not checked: {}", literal(&unchecked))),
        Some(format!("- Next run: {next}")),
    ];
    if open.is_empty() {
        let caveat = match each.endings.len() {
            0 => " No run ended in this period.",
            _ if !unchecked.is_empty() => " Not every host was checked.",
            all if all == failed => " Every run failed.",
            _ => "",
        };
        parts.push(format!("No findings.{caveat}"));
    }
    parts.extend(["## Loop Health".into(), health.into_iter().flatten().collect::<Vec<_>>().join("\n")]);
    parts.join("\n\n") + "\n"
}

fn item(overview: &Overview, each: &LoopHealth, open: &OpenFinding) -> String {
    let finding = &open.finding;
    let host = finding.host.as_ref().map(|host| format!("{host}: ")).unwrap_or_default();
    let key = format!("Key: {}", finding.key);
    let detail = finding
        .detail
        .as_deref()
        .filter(|detail| !detail.trim().is_empty())
        .unwrap_or(&key)
        .trim_end_matches(['.', '\n']);
    let mut item = format!("- **{}** — {}.", literal(&format!("{host}{}", finding.title)), literal(detail));
    if finding.severity != Severity::Low {
        item += &format!(" *Seen in {}.*", text::count(open.seen as usize, "run"));
    }
    let action = match (each.state.snooze_of(open, overview.now), overview.gate_for((each, open))) {
        (Some(snooze), _) => {
            format!("none until {}; snoozed by {}", snooze.until.format("%Y-%m-%d %H:%M UTC"), snooze.by.name)
        }
        (None, Some(gate)) => format!("decide gate {}", gate.id),
        (None, None) => format!("fix it, or `snooze {}`", open.id().tag()),
    };
    if finding.severity == Severity::High {
        item += &format!(" Action: {action}.");
    } else if let Some(snooze) = each.state.snooze_of(open, overview.now) {
        item += &format!(" Snoozed by {}.", snooze.by.name);
    }
    item
}

/// Redacts text from outside, and escapes it into one line in which Markdown finds no markup.
pub(crate) fn literal(words: &str) -> String {
    let escaped = |c: char| r"\`*_[]<>&~|".contains(c).then_some('\\').into_iter().chain([c]);
    redacted_line(words, 500).chars().flat_map(escaped).collect()
}
