//! Makes one call to a pager, in that pager's own format.

use std::time::Duration;

use loopbot_chat::cards;
use loopbot_model::expr::{Scope, Template};
use loopbot_model::{Config, Escalation, EscalationStatus, Pager, PagerKind, redact, text};
use reqwest::StatusCode;
use secrecy::ExposeSecret;
use serde_json::{Value, json};

use crate::base::setup::Setup;

const LONGEST_CALL: Duration = Duration::from_secs(10);

/// What a webhook's templates can read.
pub const PAGE_FIELDS: [&str; 10] =
    ["id", "status", "summary", "text", "loop", "run", "host", "cause", "count", "raised_at"];

/// Why a call did not count. It never includes the address or the key.
#[derive(Debug, thiserror::Error)]
pub enum PageError {
    /// The same call may work later.
    #[error("{0}")]
    Failed(String),
    /// The pager will never take this call.
    #[error("{0}")]
    Invalid(String),
}

pub fn strings_in(value: &mut Value) -> Vec<&mut String> {
    match value {
        Value::String(text) => vec![text],
        Value::Array(items) => items.iter_mut().flat_map(strings_in).collect(),
        Value::Object(fields) => fields.values_mut().flat_map(strings_in).collect(),
        _ => Vec::new(),
    }
}

pub(super) fn fields(escalation: &Escalation, config: &Config) -> Value {
    let trouble = &escalation.trouble;
    json!({
        "id": escalation.id, "status": escalation.status(), "loop": escalation.loop_name, "cause": trouble.cause.key(),
        "run": trouble.run.as_ref().map(|run| run.id), "count": escalation.count, "raised_at": escalation.raised_at,
        "host": trouble.about.iter().find_map(|concern| concern.host.as_ref()),
        "summary": redact(&escalation.summary()), "text": cards::escalation(escalation, config.timezone).to_string(),
    })
}

/// Cuts a text to a number of bytes, which is what pagers count.
fn clipped(text: &Value, bytes: usize) -> &str {
    let text = text.as_str().unwrap_or_default();
    &text[..text.floor_char_boundary(bytes)]
}

/// Tells a pager the escalation's present status.
pub async fn call_pager(
    pager: &Pager,
    escalation: &Escalation,
    config: &Config,
    setup: &Setup,
) -> Result<(), PageError> {
    let read = |name: &String| (setup.read_token)(name)?.ok_or_else(|| format!("{name} is not set"));
    let key = pager.key_env.as_ref().map(read).transpose().map_err(PageError::Failed)?;
    let key = key.as_ref().map(|key| key.expose_secret());
    let failed = |error: reqwest::Error| PageError::Failed(loopbot_http::root_cause(&error.without_url()));
    let client = loopbot_http::client_for(&pager.url).timeout(LONGEST_CALL).build().map_err(failed)?;
    let (status, mut fields) = (escalation.status(), fields(escalation, config));
    let request = match &pager.kind {
        PagerKind::PagerDuty => {
            let action = match status {
                EscalationStatus::Firing => "trigger",
                EscalationStatus::Acknowledged => "acknowledge",
                EscalationStatus::Resolved => "resolve",
            };
            // Ids are short, so the time keeps apart those of two bots that share a service.
            let dedup_key = format!("loopbot-{}-{}", escalation.id, escalation.raised_at.timestamp());
            let mut event = json!({"routing_key": key, "event_action": action, "dedup_key": dedup_key});
            if status == EscalationStatus::Firing {
                event["client"] = json!("loopbot");
                event["payload"] = json!({
                    "summary": clipped(&fields["summary"], 1024), "severity": "critical",
                    "source": fields["host"].as_str().unwrap_or("loopbot"), "custom_details": {"text": fields["text"]},
                });
            }
            let root = pager.url.as_str().trim_end_matches('/').trim_end_matches("/v2/enqueue");
            client.post(format!("{root}/v2/enqueue")).json(&event)
        }
        PagerKind::Ntfy { topic } => {
            let (prefix, priority) = match status {
                EscalationStatus::Firing => ("", 5),
                EscalationStatus::Acknowledged => ("Acknowledged: ", 2),
                EscalationStatus::Resolved => ("Over: ", 2),
            };
            let title = format!("{prefix}{}", clipped(&fields["summary"], 250));
            let message = json!({"topic": topic, "title": title, "message": clipped(&fields["text"], 3000), "priority": priority});
            key.iter().fold(client.post(pager.url.clone()).json(&message), |request, key| request.bearer_auth(key))
        }
        PagerKind::Webhook { statuses, .. } if !statuses.contains(&status) => return Ok(()),
        PagerKind::Webhook { headers, body, .. } => {
            let mut filled = body.clone().unwrap_or_else(|| fields.clone());
            fields["key"] = json!(key);
            let scope = Scope::new(&fields);
            let fill = |template: &Template| {
                let why = |why| PageError::Invalid(format!("a template cannot be filled in: {why}"));
                template.render_to_show(&scope).map_err(why)
            };
            // Each string is filled in after the JSON has been parsed, so no value can add to its structure.
            for text in strings_in(&mut filled).into_iter().filter(|_| body.is_some()) {
                *text = fill(&Template::parse(text).map_err(PageError::Invalid)?)?;
            }
            let mut request = client.post(pager.url.clone());
            for (name, value) in headers {
                request = request.header(name, text::one_line(&fill(value)?, 4000));
            }
            request.json(&filled)
        }
    };
    match request.send().await.map_err(failed)?.status() {
        status if status.is_success() => Ok(()),
        status @ StatusCode::BAD_REQUEST => Err(PageError::Invalid(format!("it answers {status}"))),
        status => Err(PageError::Failed(format!("it answers {status}"))),
    }
}
