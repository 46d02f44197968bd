//! The list of hosts, and the page of one.

use loopbot_model::message::{Message, Span};
use loopbot_model::{
    Freeze, HostName, LoopName, OpenFinding, RunName, Series, Snooze, TimelineEntry, Timestamp, text, time,
};

use super::lists::finding_line;
use super::{Audience, some_of, timeline};

const SPARKLINE_WIDTH: usize = 12;
const MOST_FIXES: usize = 5;

#[derive(Debug, Clone)]
pub struct HostPage {
    pub name: HostName,
    pub groups: Vec<String>,
    /// When an inspection last got a complete answer from it.
    pub checked: Option<Timestamp>,
    /// The worst comes first.
    pub findings: Vec<(LoopName, OpenFinding, Option<Snooze>)>,
    /// The run whose unknown outcome locks it.
    pub locked_by: Option<RunName>,
    pub freeze: Option<Freeze>,
    /// These two are left empty in a list of hosts.
    pub series: Vec<Series>,
    pub fixes: Vec<TimelineEntry>,
}

/// A host that nothing has checked is never called healthy.
fn state(page: &HostPage, audience: Audience) -> String {
    let checked = page.checked.map(|at| format!("checked {}", audience.time(at)));
    match (page.findings.len(), checked) {
        (0, Some(checked)) => format!("no findings, {checked}"),
        (0, None) => "not checked".into(),
        (count, checked) => [text::count(count, "finding")].into_iter().chain(checked).collect::<Vec<_>>().join(", "),
    }
}

pub fn hosts(pages: &[HostPage], audience: Audience) -> Message {
    if pages.is_empty() {
        return Message::saying("The config has no hosts. Add a section `[hosts.NAME]` for each.");
    }
    let mut message = Message::default();
    let troubled = pages.iter().filter(|page| !page.findings.is_empty()).count();
    message.title(format!("{}, {troubled} with findings", text::count(pages.len(), "host")));
    some_of(&mut message, pages, audience.most, |message, page| {
        let worst = page.findings.first().map(|(_, open, _)| {
            format!(" · {} · {}", open.finding.severity.upper_case(), text::one_line(&open.finding.title, 100))
        });
        let marks = [page.locked_by.as_ref().map(|_| " · 🔒 locked"), page.freeze.as_ref().map(|_| " · 🧊 frozen")];
        let marks: String = marks.into_iter().flatten().collect();
        let line = format!("{} · {}{marks}", worst.unwrap_or_default(), state(page, audience));
        message.spans([Span::bold(&page.name), Span::plain(line)]);
    });
    message
}

pub fn host(page: &HostPage, audience: Audience) -> Message {
    let mut message = Message::default();
    message.title(format!("{} · {}", page.name, state(page, audience)));
    if let Some(run) = &page.locked_by {
        message
            .prose(format!("🔒 It is locked by an unknown outcome in {run}. Check it, then `ack {}`.", run.id.short()));
    }
    if let Some(freeze) = &page.freeze {
        message.line(format!("🧊 Until {}, approved commands are held back by {freeze}.", audience.time(freeze.until)));
    }
    some_of(&mut message, &page.findings, audience.most, |message, each| finding_line(message, each, audience));
    some_of(message.gap(), &page.series, audience.most, |message, series| measurement(message, series, audience));
    if page.fixes.is_empty() {
        message.gap().line("No plan has run on it in the last 30 days.");
    } else {
        let most = if audience.most == usize::MAX { usize::MAX } else { MOST_FIXES };
        timeline::entries(message.gap().title("Fixes"), &page.fixes, false, Audience { most, ..audience });
    }
    if !page.groups.is_empty() {
        message.note(format!("Groups: {}", text::list(&page.groups, 10)));
    }
    message
}

/// Adds a line such as `▁▂▃▅▇ disk:/var 84% (limit 90%), from 61% in 3 d`.
pub(super) fn measurement(message: &mut Message, series: &Series, audience: Audience) {
    let (Some((from, first)), Some((to, last))) = (series.points.first(), series.points.last()) else { return };
    let amount = |value: &f64| {
        // One decimal, or as many as it takes to show two digits.
        let scale = 10_f64.powf((1.0 - value.abs().log10().floor()).clamp(1.0, 12.0));
        format!("{}{}", (value * scale).round() / scale, text::one_line(&series.unit, 20))
    };
    let limit = series.limit.map(|limit| format!(" (limit {})", amount(&limit))).unwrap_or_default();
    let span = time::roughly(time::between(*from, *to));
    let change = if series.points.len() > 1 { format!(", from {} in {span}", amount(first)) } else { String::new() };
    // A value that has not been measured lately must not pass for the present one.
    let as_of =
        if (audience.now - *to).num_hours() >= 2 { format!(", as of {}", audience.time(*to)) } else { String::new() };
    let words = format!(" {} {}{limit}{change}{as_of}", text::one_line(&series.key, 80), amount(last));
    message.spans([Span::code(sparkline(series)), Span::plain(words)]);
}

/// Each bar is the highest value of an equal share of the time. A percentage is drawn from 0 to 100.
fn sparkline(Series { points, unit, .. }: &Series) -> String {
    const BARS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
    let (Some((from, _)), Some((to, _))) = (points.first(), points.last()) else { return String::new() };
    let values = || points.iter().map(|(_, value)| *value);
    let low = values().fold(0.0, f64::min);
    let high = values().fold(if unit == "%" { 100.0 } else { 0.0 }, f64::max);
    let place = |at: Timestamp| (at - *from).as_seconds_f64() / (*to - *from).as_seconds_f64() * SPARKLINE_WIDTH as f64;
    let column = |at: Timestamp| (place(at) as usize).min(SPARKLINE_WIDTH - 1);
    let peaks = points
        .chunk_by(|a, b| column(a.0) == column(b.0))
        .map(|all| all.iter().map(|(_, value)| *value).fold(low, f64::max));
    peaks.map(|peak| BARS[(((peak - low) / (high - low) * 8.0) as usize).min(7)]).collect()
}
