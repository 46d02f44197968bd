//! The HTML report of a run: one file, with no script and nothing to fetch. No model writes it, and all text is
//! escaped.
//!
//! This crate also renders the CKS files. It never knows where a file goes, and a report shows only what it is given.

pub mod cks;
mod timeline;
mod triage;

use std::collections::BTreeSet;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use chrono_tz::Tz;
use loopbot_model::{
    Finding, Gate, HostName, Loop, Reason, Run, RunFinding, RunState, Timestamp, Tried, redacted, redacted_line, text,
    time,
};
use maud::{DOCTYPE, Markup, PreEscaped, html};

pub use self::triage::triage;

const STYLE: &str = include_str!("style.css");

/// Lists a run's findings, one to a line and worst first. Each line starts with the id that `snooze` takes.
pub fn findings(run: &Run) -> String {
    let line = |RunFinding { id, finding, open, .. }: &RunFinding| {
        let detail = finding.detail.as_deref().map(|detail| format!(" — {}", redacted_line(detail, 300)));
        let gone = if *open { "" } else { "Gone: " };
        format!("{}  {gone}{}{}\n", id.tag(), finding.headline(), detail.unwrap_or_default())
    };
    run.findings.iter().map(line).collect()
}

/// Each of `charts` is a PNG, with words that say what it shows.
pub fn html(run: &Run, manifest: &Loop, charts: &[(String, Vec<u8>)], zone: Tz) -> String {
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'; img-src data:";
                title { (run.name()) ": " (outcome(run)) }
                style { (PreEscaped(STYLE)) }
            }
            body {
                (summary(run, manifest, zone))
                h2 { "Timeline" }
                @for gate in run.cards() { (timeline::card(run, gate, zone)) }
                @if !charts.is_empty() { h2 { "Measurements" } }
                @for (words, png) in charts { img alt=(words) src={ "data:image/png;base64," (STANDARD.encode(png)) }; }
                h2 { "Hosts at the end" }
                (hosts(run))
                footer { "Run " (run.id) ". Times are in " (zone) "." }
            }
        }
    };
    page.into_string()
}

fn outcome(run: &Run) -> String {
    run.ended().map_or("still running".into(), |ending| ending.reason.in_words_if(ending.is_judged))
}

fn summary(run: &Run, manifest: &Loop, zone: Tz) -> Markup {
    let tone = match run.state() {
        state if state.is_success() && run.reason() != Some(Reason::FindingsOpen) => "good",
        RunState::FailedUnrecoverable => "bad",
        _ => "warn",
    };
    let open = run.open_findings().count();
    let counts = [
        (run.hosts.len(), "host", "hosts"),
        (run.findings.len() - open, "finding gone", "findings gone"),
        (open, "still open", "still open"),
        (run.gates.iter().filter(|gate| gate.commands_run().next().is_some()).count(), "plan applied", "plans applied"),
    ];
    html! {
        header {
            span class={ "badge " (tone) } { (capitalised(&outcome(run))) }
            h1 { (run.name()) }
            @if let Some(ending) = run.ended() {
                p.prose { (redacted(&ending.detail)) }
            }
            p.faint {
                "Started " (run.trigger) ", " (run.started_at.with_timezone(&zone).format("%-d %b %Y, %H:%M"))
                @if let Some(ended) = run.ended_at { " · took " (time::in_words(time::between(run.started_at, ended))) }
                @if let Some(parent) = &run.parent { " · rolls back " (parent) }
                @for param in manifest.unusual_params(&run.params) { " · " (text::showable(&param)) }
                @if let Some(by) = run.typed_by.as_ref().filter(|_| !manifest.typed_params(&run.params).is_empty()) {
                    ", typed by " (by.name)
                }
            }
            @if !run.usage().is_nothing() { p.faint { "Models used " (run.usage()) "." } }
            div.counts {
                @for (count, one, many) in counts { div { b { (count) } span { (if count == 1 { one } else { many }) } } }
            }
        }
    }
}

fn hosts(run: &Run) -> Markup {
    let with_findings = run.findings.iter().map(|seen| seen.id.host.as_ref());
    let hosts: BTreeSet<Option<&HostName>> = run.hosts.iter().map(Some).chain(with_findings).collect();
    html! {
        @for host in hosts {
            @let findings: Vec<_> = run.findings.iter().filter(|each| each.id.host.as_ref() == host).collect();
            @let (tone, state) = host_state(run, host, &findings);
            section.host {
                h3 {
                    (host.map_or("No host".to_owned(), |host| text::showable(host.as_str())))
                    span class={ "badge " (tone) } { (state) }
                }
                @for seen in findings { (sighting_line(seen)) }
            }
        }
    }
}

/// A host is called healthy only if an inspection found it so after its last plan.
fn host_state(run: &Run, host: Option<&HostName>, findings: &[&RunFinding]) -> (&'static str, String) {
    let open: Vec<_> = findings.iter().filter(|seen| seen.open).collect();
    let here = run.gates.iter().filter(|gate| gate.plan().map(|plan| &plan.host) == host);
    let last_change = here.flat_map(Gate::commands_run).map(|execution| execution.started_at).max();
    match host.and_then(|host| run.checked.get(host)) {
        _ if open.iter().any(|seen| seen.finding.is_unchecked()) => ("bad", "could not check".into()),
        Some(at) if last_change.is_some_and(|change| change > *at) => ("warn", "not checked since its plan".into()),
        _ if !open.is_empty() => ("warn", format!("{} open", open.len())),
        Some(_) => ("good", "healthy".into()),
        None => ("plain", "not checked".into()),
    }
}

fn sighting_line(seen: &RunFinding) -> Markup {
    html! {
        @if seen.open {
            (finding(&seen.finding))
            @match &seen.tried {
                Some(Tried::NoPlan(why)) => p.prose.faint { "No plan: " (redacted(why)) },
                Some(Tried::Rejected) => p.faint { "Its plan was rejected." },
                _ => {},
            }
        } @else {
            p.faint { "Gone: " (redacted(&seen.finding.title)) }
        }
    }
}

fn finding(finding: &Finding) -> Markup {
    html! {
        p { span class={ "severity " (finding.severity) } { (finding.severity.upper_case()) } " " (redacted(&finding.title)) }
        @if let Some(detail) = &finding.detail { p.prose.faint { (redacted(detail)) } }
    }
}

fn clock(at: Timestamp, zone: Tz) -> String {
    at.with_timezone(&zone).format("%H:%M:%S").to_string()
}

fn capitalised(words: &str) -> String {
    let mut chars = words.chars();
    chars.next().into_iter().flat_map(char::to_uppercase).chain(chars).collect()
}
