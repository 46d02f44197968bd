//! The links of an alert: its runbook, its graph and its dashboard.

use loopbot_model::message::{Message, Span};
use loopbot_model::{Finding, MASK, redact, text, web_address};

/// A link comes from outside, so its words are always its own address, beginning with the whole name of its server.
pub(super) fn add(message: &mut Message, finding: &Finding) {
    let noted = |names: &[&str]| names.iter().find_map(|name| finding.annotations.get(*name));
    let all = [
        ("Runbook", noted(&["runbook_url", "runbook"])),
        ("Graph", finding.url.as_ref()),
        ("Dashboard", noted(&["dashboard_url", "dashboard"])),
    ];
    for (label, written) in all {
        let written = written.filter(|written| !redact(written).contains(MASK));
        let Some(url) = written.and_then(|written| web_address(written)) else { continue };
        let server = &url[url::Position::BeforeHost..url::Position::AfterPort];
        let text = format!("{server}{}", text::one_line(url.path().trim_end_matches('/'), 60));
        message.spans([Span::plain(format!("{label}: ")), Span::Link { text, gate: None, url: Some(url.into()) }]);
    }
}
