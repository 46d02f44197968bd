//! `[pagers.NAME]`.

use std::collections::BTreeMap;

use loopbot_model::expr::Template;
use loopbot_model::{EscalationStatus, Pager, PagerKind, text};
use loopbot_service::PAGE_FIELDS;
use serde_json::Value;
use toml::Spanned;

use super::keys::warn_if_unencrypted;
use super::table::Table;
use super::watching::address;

const KINDS: [&str; 3] = ["pagerduty", "ntfy", "webhook"];

pub(super) fn read(mut table: Table) -> Option<Pager> {
    let written = table.take::<String>("kind", "\"pagerduty\"");
    let Some(kind) = written.as_ref().map(|kind| kind.get_ref().as_str()).filter(|kind| KINDS.contains(kind)) else {
        let span = written.map_or(table.span, |kind| kind.span().into());
        table.error(span, "a pager needs a `kind`", format!("Choose from: {}.", KINDS.join(", ")));
        return None;
    };
    let (needed, address_key, usual) = match kind {
        "pagerduty" => ("key_env", "api_url", "https://events.pagerduty.com"),
        "ntfy" => ("topic", "api_url", "https://ntfy.sh"),
        _ => ("url", "url", ""),
    };
    if !table.has(needed) {
        table.error(
            table.span,
            format!("this pager needs `{needed}`"),
            "docs/guide/on-call.md has an example of each kind.",
        );
    }
    let key_env = super::agents::variable(&mut table, "key_env", "PAGERDUTY_KEY");
    let url = address(&mut table, address_key).or_else(|| usual.parse().ok());
    if let Some(url) = url.as_ref().filter(|_| key_env.is_some()) {
        warn_if_unencrypted(&table, url, table.span);
    }
    let kind = match kind {
        "pagerduty" => Some(PagerKind::PagerDuty),
        "ntfy" => table.take("topic", "\"ops\"").map(|topic| PagerKind::Ntfy { topic: Spanned::into_inner(topic) }),
        _ => Some(webhook(&mut table, key_env.is_some())),
    };
    table.finish();
    Some(Pager { url: url?, key_env, kind: kind? })
}

fn webhook(table: &mut Table, has_a_key: bool) -> PagerKind {
    let headers = table.take::<BTreeMap<String, String>>("headers", "{ Authorization = \"Bearer {{ key }}\" }");
    let body = table.take::<Value>("body", "{ message = \"{{ summary }}\" }");
    let statuses = table.take::<Vec<EscalationStatus>>("statuses", "[\"firing\"]").map(Spanned::into_inner);
    // The line is never quoted, because someone may have written a key in it.
    let check = |key: &str, span: std::ops::Range<usize>, source: &str| {
        let template = Template::parse(source);
        let read = template.iter().flat_map(|template| template.references().0);
        let unknown =
            read.into_iter().find(|name| !(PAGE_FIELDS.contains(&name.as_str()) || name == "key" && has_a_key));
        let help = format!("It can read {}, and `key` if `key_env` is set.", text::list(PAGE_FIELDS, usize::MAX));
        match (&template, unknown) {
            (Err(why), _) => table.unquoted_error(key, span, &format!("is not a template: {why}"), &help),
            (_, Some(name)) => table.unquoted_error(key, span, &format!("reads `{name}`, which does not exist"), &help),
            _ => {}
        }
        template.ok()
    };
    let headers = headers.iter().flat_map(|all| {
        all.get_ref().iter().filter_map(|(name, value)| Some((name.clone(), check("headers", all.span(), value)?)))
    });
    let headers = headers.collect();
    let body = body.and_then(|written| {
        let span = written.span();
        let mut body = match written.into_inner() {
            Value::String(json) => serde_json::from_str(&json)
                .map_err(|why| {
                    let help = "Put each `{{ }}` inside a JSON string, or write the body as a TOML table.";
                    table.unquoted_error("body", span.clone(), &format!("is not JSON: {why}"), help)
                })
                .ok()?,
            table => table,
        };
        loopbot_service::strings_in(&mut body).into_iter().for_each(|source| _ = check("body", span.clone(), source));
        Some(body)
    });
    PagerKind::Webhook {
        headers,
        body,
        statuses: statuses.unwrap_or(EscalationStatus::ALL.to_vec()).into_iter().collect(),
    }
}
