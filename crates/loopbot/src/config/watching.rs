//! The keys for a bot that runs unattended: its escalation chain, its digest, its dead-man ping and its HTTP port.

use std::time::Duration;

use loopbot_model::{
    Chain, Config, DeadMan, DigestSettings, DigestTime, Hop, PageAfter, Schedule, Target, text, time, web_address,
};
use url::Url;

use super::keys::channel_at;
use super::table::Table;

pub(super) fn chain(defaults: &mut Table, settings: &Config) -> Option<Chain> {
    let Some(hops) = defaults.list("escalate_to") else {
        return channel_at(defaults, "escalate_to", settings).map(|channel| vec![Hop::at_once(channel)]);
    };
    let mut chain: Chain = hops.into_iter().filter_map(|table| hop(table, settings)).collect();
    chain.sort_by_key(|hop| hop.after);
    Some(chain)
}

fn hop(mut table: Table, settings: &Config) -> Option<Hop> {
    if ["channel", "person", "role", "pager", "webhook"].iter().filter(|key| table.has(key)).count() != 1 {
        table.error(
            table.span,
            "a hop needs one of `channel`, `person`, `role`, `pager` and `webhook`",
            "Give each its own hop.",
        );
    }
    let channel = channel_at(&mut table, "channel", settings).map(Target::Channel);
    let person = table.take::<String>("person", "\"ana\"").map(|name| {
        // This is only a warning, so that removing someone leaves the config valid and takes their rights away at once.
        if !settings.people.contains_key(name.get_ref().as_str()) {
            let help = text::suggest(name.get_ref(), settings.people.keys());
            table.warning(name.span(), format!("there is no person `{}`", name.get_ref()), help);
        }
        Target::Person(name.into_inner().into())
    });
    let role = table.take::<String>("role", "\"primary\"").map(|name| {
        let known = settings.people_and_roles();
        if !known.contains(name.get_ref().as_str()) {
            table.warning(
                name.span(),
                format!("nobody has the role `{}`", name.get_ref()),
                text::suggest(name.get_ref(), known),
            );
        }
        Target::Role(name.into_inner())
    });
    let pager = table.take::<String>("pager", "\"main\"").map(|name| {
        if !settings.pagers.contains_key(name.get_ref()) {
            let help = format!(
                "{} A section `[pagers.NAME]` adds one.",
                text::suggest(name.get_ref(), settings.pagers.keys())
            );
            table.error(name.span(), format!("there is no pager `{}`", name.get_ref()), help);
        }
        Target::Pager(name.into_inner())
    });
    let webhook = address(&mut table, "webhook").map(Target::Webhook);
    let after = duration(&mut table, "after");
    table.finish();
    Some(Hop { to: channel.or(person).or(role).or(pager).or(webhook)?, after: after.unwrap_or_default() })
}

pub(super) fn page_after(defaults: &mut Table) -> Option<PageAfter> {
    let written = defaults.take::<toml::Value>("page_after", "\"15m\"")?;
    let words = written.get_ref().as_str().map_or_else(|| written.get_ref().to_string(), str::to_owned);
    let help = "Write it like `page_after = \"15m\"`, or `\"never\"`.";
    let wait = || time::parse_duration(&words).inspect_err(|why| defaults.error(written.span(), why, help)).ok();
    if words == "never" { Some(PageAfter::Never) } else { wait().map(PageAfter::Wait) }
}

pub(super) fn digest(mut table: Table, settings: &Config) -> DigestSettings {
    let when = table.take::<String>("schedule", "\"0 9 * * *\"").and_then(|written| match written.get_ref().as_str() {
        "off" => Some(DigestTime::Off),
        pattern => Schedule::parse(pattern)
            .inspect_err(|bad| table.error(written.span(), &bad.message, bad.help))
            .ok()
            .map(DigestTime::At),
    });
    let channel = channel_at(&mut table, "channel", settings);
    if channel.is_none() && settings.defaults.channel.is_none() && when != Some(DigestTime::Off) {
        table.warning(
            table.span,
            "the digest has no channel, so it only writes the triage files",
            "Give it a `channel`.",
        );
    }
    table.finish();
    DigestSettings { when: when.unwrap_or_default(), channel }
}

pub(super) fn dead_man(mut table: Table) -> Option<DeadMan> {
    if !table.has("url") {
        table.error(table.span, "`[pulse]` needs a `url`", "Give it the address to ping, or remove the section.");
    }
    let url = address(&mut table, "url");
    let every = duration(&mut table, "every");
    table.finish();
    Some(DeadMan { url: url?, every: every.unwrap_or(Duration::from_secs(60)) })
}

pub(super) fn listen(mut table: Table) -> Option<String> {
    if !table.has("listen") {
        table.error(
            table.span,
            "`[http]` needs `listen`",
            "Write `listen = \"127.0.0.1:8080\"`, or remove the section.",
        );
    }
    let address = table.take::<String>("listen", "\"127.0.0.1:8080\"");
    let has_port = |address: &str| {
        address.rsplit_once(':').is_some_and(|(host, port)| !host.is_empty() && port.parse::<u16>().is_ok())
    };
    if let Some(address) = address.as_ref().filter(|address| !has_port(address.get_ref())) {
        table.error(
            address.span(),
            "`listen` needs an address and a port",
            "Write one like `127.0.0.1:8080`, or `0.0.0.0:8080` for all.",
        );
    }
    table.finish();
    address.map(toml::Spanned::into_inner)
}

pub(super) fn address(table: &mut Table, key: &'static str) -> Option<Url> {
    let written = table.take::<String>(key, "\"https://example.com/path\"")?;
    let url = web_address(written.get_ref());
    if url.is_none() {
        table.bad_value(written.span(), &format!("`{key}` is not a web address"), "Start it with `https://`.");
    }
    url
}

fn duration(table: &mut Table, key: &'static str) -> Option<Duration> {
    let written = table.take::<toml::Value>(key, "\"10m\"")?;
    let words = written.get_ref().as_str().map_or_else(|| written.get_ref().to_string(), str::to_owned);
    time::parse_duration(&words)
        .inspect_err(|why| table.error(written.span(), why, format!("Write it like `{key} = \"10m\"`.")))
        .ok()
}
