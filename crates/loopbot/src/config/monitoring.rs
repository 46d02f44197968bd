//! The keys for Sentry, LangSmith and an OTLP collector.

use loopbot_model::{Monitoring, Sink, Telemetry, web_address};
use toml::Spanned;
use url::Url;

use super::keys::warn_if_unencrypted;
use super::table::Table;

/// Reads all the monitoring keys except those under `[defaults]`.
pub(super) fn services(top: &mut Table) -> Telemetry {
    let mut telemetry = Telemetry { built: loopbot_service::BUILT.iter().copied().collect(), ..Telemetry::default() };
    if let Some(mut table) = top.table("sentry") {
        telemetry.sentry_api = api_url(&mut table, "https://sentry.example.com");
        telemetry.sentry_organization = table.take("organization", "\"my-team\"").map(Spanned::into_inner);
        table.finish();
    }
    if let Some(mut table) = top.table("langsmith") {
        telemetry.langsmith_api = api_url(&mut table, "https://eu.api.smith.langchain.com");
        if let Some(id) = table.take::<String>("workspace_id", "\"0b9d6c1e-52f4-4a37-9c58-7e1d3a2f6b40\"") {
            telemetry.langsmith_workspace = id.get_ref().parse().ok();
            if telemetry.langsmith_workspace.is_none() {
                table.error(id.span(), "`workspace_id` is not a UUID", "Copy the id from the workspace's settings.");
            }
        }
        table.finish();
    }
    if let Some(mut table) = top.table("otlp") {
        if !table.has("url") {
            table.error(
                table.span,
                "`[otlp]` needs a `url`",
                "Give it the collector's address, or remove the section.",
            );
        }
        telemetry.collector = address(&mut table, "url", "http://127.0.0.1:4318/v1/traces").map(Spanned::into_inner);
        let unbuilt = telemetry.collector.as_ref().and_then(|url| telemetry.unbuilt(Sink::Collector, url.as_str()));
        unbuilt.into_iter().for_each(|(message, help)| table.warning(table.span, message, help));
        table.finish();
    }
    telemetry
}

pub(super) fn defaults(table: &mut Table, telemetry: &Telemetry) -> Monitoring {
    let mut value = |sink: Sink, example| {
        let written = table.take::<String>(sink.key(), example)?;
        if let Some((message, help)) = sink.mistake_in(written.get_ref()) {
            table.error(written.span(), message, help);
        } else if let Some((message, help)) = telemetry.unbuilt(sink, written.get_ref()) {
            table.warning(written.span(), message, help);
        }
        Some(written.into_inner())
    };
    Monitoring {
        sentry_dsn: value(Sink::Sentry, "\"https://KEY@HOST/NUMBER\""),
        langsmith_project: value(Sink::LangSmith, "\"ops\""),
    }
}

fn api_url(table: &mut Table, example: &str) -> Option<Url> {
    let url = address(table, "api_url", example)?;
    warn_if_unencrypted(table, url.get_ref(), url.span());
    Some(url.into_inner())
}

fn address(table: &mut Table, key: &'static str, example: &str) -> Option<Spanned<Url>> {
    let written = table.take::<String>(key, &format!("\"{example}\""))?;
    let url = web_address(written.get_ref());
    if url.is_none() {
        table.error(written.span(), format!("`{key}` is not a web address"), format!("Write one like `{example}`."));
    }
    url.map(|url| Spanned::new(written.span(), url))
}
