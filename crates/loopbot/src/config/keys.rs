//! Every key of the config, and what each may hold.

use std::cell::RefCell;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use chrono_tz::{TZ_VARIANTS, Tz};
use loopbot_manifest::Problems;
use loopbot_model::{
    Account, Address, Channel, ChannelName, Config, Defaults, GroupId, Host, Person, Platform, Reach, Via, text,
};
use serde::Deserialize;
use toml::Spanned;
use url::Url;

use super::table::Table;
use super::vars::{self, GroupVars};
use super::{HttpDelivery, StartupSettings, agents, monitoring, roles, scale, watching};

/// Reads the whole config, with paths relative to `folder`. The result is complete only if no error was added to
/// `problems`.
pub(super) fn read(folder: &Path, problems: &mut Problems) -> Option<(StartupSettings, Config)> {
    let text = problems.text();
    let found = RefCell::new(problems.clone());
    let read = Table::parse(&text, &found).map(|mut top| {
        let fixed = fixed(&mut top, folder);
        let settings = settings(&mut top, &fixed, folder);
        top.finish();
        (fixed, settings)
    });
    *problems = found.into_inner();
    read
}

fn fixed(top: &mut Table, folder: &Path) -> StartupSettings {
    let mut path = |key, default: &str| {
        folder.join(top.take::<PathBuf>(key, &format!("\"{default}\"")).map_or(default.into(), Spanned::into_inner))
    };
    let data_dir = path("data_dir", "data");
    let manifests = path("manifests", "manifests");
    let ssh_config = top.take::<PathBuf>("ssh_config", "\"ssh_config\"").map(|written| {
        let path = folder.join(written.get_ref());
        if !path.exists() {
            let help =
                "The path is relative to the config, and `~` is not expanded. Without this key, ssh uses your own.";
            top.error(written.span(), format!("there is no file `{}`", path.display()), help);
        }
        path
    });
    let mut calls = HttpDelivery::default();
    let has_port = top.has("http");
    let database = scale::database(top);
    let platforms = Platform::ALL.iter().filter_map(|each| {
        let mut table = top.table(each.as_str())?;
        if database.is_some() && table.has("webhook_url") {
            let help = "Remove `webhook_url`. One replica polls, and another takes over if it stops.";
            table.error(table.span, "replicas cannot share Telegram's webhook", help);
        }
        calls.read(&mut table, *each, has_port);
        Some((*each, api_url(table, *each)?))
    });
    StartupSettings {
        data_dir,
        manifests,
        ssh_config,
        platforms: platforms.collect(),
        database,
        temporal: top.table("temporal").and_then(|table| scale::temporal(table, folder)),
        calls,
        listen: top.table("http").and_then(watching::listen),
    }
}

fn api_url(mut table: Table, platform: Platform) -> Option<Url> {
    let usual = match platform {
        Platform::Slack => "https://slack.com/api",
        Platform::Telegram => "https://api.telegram.org",
    };
    let written = table.take::<Url>("api_url", &format!("\"{usual}\""));
    if let Some((url, span)) = written.as_ref().map(|url| (url.get_ref(), url.span())) {
        match url.scheme() {
            "https" | "http" => warn_if_unencrypted(&table, url, span),
            _ => table.error(span, "`api_url` must start with `https://`", format!("Leave it out to use {usual}.")),
        }
    }
    table.finish();
    written.map(Spanned::into_inner).or_else(|| usual.parse().ok())
}

pub(super) fn warn_if_unencrypted(table: &Table, url: &Url, span: impl Into<loopbot_manifest::Span>) {
    if url.scheme() == "http" && !url.host_str().is_some_and(loopbot_http::is_loopback) {
        table.warning(span, "the token would cross the network unencrypted", "Use `https://`.");
    }
}

fn settings(top: &mut Table, fixed: &StartupSettings, folder: &Path) -> Config {
    // If the current folder cannot be found, `ConfigFile::setup` reports that.
    let data_dir = std::path::absolute(&fixed.data_dir).unwrap_or_else(|_| fixed.data_dir.clone());
    let mut settings = Config { timezone: timezone(top).unwrap_or_default(), data_dir, ..Config::default() };
    for table in top.tables("channels") {
        settings.channels.insert(name(&table).into(), channel(table, fixed));
    }
    for table in top.tables("windows") {
        let window = super::windows::read(table, settings.timezone);
        settings.windows.insert(window.name.clone(), window);
    }
    for table in top.tables("people") {
        let name = name(&table);
        let person = person(table, &settings);
        settings.people.insert(name.into(), person);
    }
    top.tables("roles").into_iter().for_each(|table| roles::read(table, fixed, folder, &mut settings));
    let pagers = top.tables("pagers").into_iter().filter_map(|table| Some((name(&table), super::pagers::read(table)?)));
    settings.pagers = pagers.collect();
    settings.platforms = fixed.platforms.keys().copied().collect();
    settings.slack_over_http = fixed.calls.from_slack;
    let group_vars = GroupVars::read(top);
    let mut spans = Vec::new();
    for table in top.tables("hosts") {
        spans.push((table.name.clone(), table.span));
        settings.hosts.insert(name(&table).into(), host(table, &group_vars));
    }
    group_vars.warn_of_unused(top, &settings);
    scale::queues(top, fixed, &mut settings);
    scale::local_hosts(top, fixed, &mut settings, spans);
    settings.telemetry = monitoring::services(top);
    if let Some(mut table) = top.table("defaults") {
        settings.telemetry.defaults = monitoring::defaults(&mut table, &settings.telemetry);
        settings.defaults = defaults(table, &settings);
    }
    settings.digest = top.table("digest").map(|table| watching::digest(table, &settings)).unwrap_or_default();
    settings.dead_man = top.table("pulse").and_then(watching::dead_man);
    settings.retention = top.table("retention").map(super::retention::read).unwrap_or_default();
    settings.max_steps = top.take::<NonZeroUsize>("max_steps", "64").map(|most| most.into_inner().get());
    let agents = top.tables("agents").into_iter().filter_map(|table| agents::agent(table, folder));
    settings.agents = agents.map(|agent| (agent.name.clone(), agent)).collect();
    settings.ask = top.table("ask").and_then(|table| super::ask::read(table, &settings));
    settings.daily = top.table("budget").map(agents::daily_cap);
    settings.sandbox = top.table("sandbox").map(|table| agents::sandbox(table, folder)).unwrap_or_default();
    settings.evidence = top.table("autonomy").and_then(agents::evidence);
    settings
}

pub(super) fn timezone(top: &mut Table) -> Option<Tz> {
    let written = top.take::<String>("timezone", "\"Europe/Berlin\"")?;
    let name = written.get_ref();
    let zone = written.get_ref().parse().ok();
    if zone.is_none() {
        let meant = text::closest(name, TZ_VARIANTS.iter().map(|zone| zone.name()));
        let help = meant.map_or("Write one like `Europe/Berlin`.".into(), |meant| format!("Did you mean `{meant}`?"));
        top.error(written.span(), format!("there is no time zone `{name}`"), help);
    }
    zone
}

/// Returns the section's name, and reports it unless it is simple enough to type and to use in a file name.
pub(super) fn name(table: &Table) -> String {
    let name = &table.name;
    if !name.starts_with(char::is_alphanumeric) || !name.chars().all(|c| c.is_alphanumeric() || "._-".contains(c)) {
        let help = "Use letters, digits, `.`, `_` and `-`, and start with a letter or a digit.";
        table.error(table.span, format!("`{name}` cannot be a name"), help);
    }
    name.clone()
}

fn names(table: &mut Table, key: &'static str, example: &str) -> Vec<String> {
    table.take(key, &format!("[\"{example}\"]")).map(Spanned::into_inner).unwrap_or_default()
}

fn slack_id(table: &mut Table, example: &str, found_in: &str) -> Option<Spanned<String>> {
    let id = table.take::<String>("slack", &format!("\"{example}\""))?;
    let is_id = |c: char| c.is_ascii_uppercase() || c.is_ascii_digit() || "/_".contains(c);
    if id.get_ref().is_empty() || !id.get_ref().chars().all(is_id) {
        table.error(id.span(), "`slack` takes an id, not a name", format!("It looks like `{example}`. {found_in}"));
    }
    Some(id)
}

fn telegram_id(table: &mut Table, example: &str) -> Option<Spanned<String>> {
    #[derive(Deserialize)]
    #[serde(untagged)]
    enum Written {
        Number(i64),
        Quoted(String),
    }
    let written = table.take::<Written>("telegram", example)?;
    let id = match written.get_ref() {
        Written::Number(id) => Ok(*id),
        Written::Quoted(id) => id.trim().parse(),
    };
    if id.is_err() {
        let help = format!("It looks like `{example}`. The bot gives both ids when someone unknown types `/loop`.");
        table.error(written.span(), "`telegram` takes a number, not a name", help);
    }
    id.ok().map(|id| Spanned::new(written.span(), id.to_string()))
}

fn channel(mut table: Table, fixed: &StartupSettings) -> Channel {
    if !table.has("slack") && !table.has("telegram") {
        table.error(
            table.span,
            format!("`{}` is on no platform", table.name),
            "Give it a `slack` id, a `telegram` id, or both.",
        );
    }
    let has_telegram = table.has("telegram");
    let slack = slack_id(&mut table, "C0123456789", "It is at the bottom of the channel's details.");
    let telegram = telegram_id(&mut table, "-1001234567890");
    let topic = table.take::<i32>("telegram_topic", "42");
    if let Some(topic) = topic.as_ref().filter(|_| !has_telegram) {
        table.error(topic.span(), "a topic needs its group", "Add `telegram`, with the group's id.");
    }
    let mut channel = Channel::new();
    for (platform, id, topic) in
        [(Platform::Slack, slack, None), (Platform::Telegram, telegram, topic.map(Spanned::into_inner))]
    {
        match id {
            Some(id) if fixed.platforms.contains_key(&platform) => {
                _ = channel.insert(platform, Address { chat: id.into_inner(), topic })
            }
            Some(id) => {
                let help = format!("Add a line `[{platform}]` to switch it on.");
                table.warning(id.span(), format!("nothing is posted here, as {} is off", platform.title()), help);
            }
            None => {}
        }
    }
    table.finish();
    channel
}

fn person(mut table: Table, earlier: &Config) -> Person {
    let ids = [
        (Via::Slack, slack_id(&mut table, "U0123456789", "The bot gives it when they type `/loop`.")),
        (Via::Telegram, telegram_id(&mut table, "123456789")),
        (Via::Cli, table.take("os_user", "\"ana\"")),
    ];
    let mut accounts = Vec::new();
    for (via, id) in ids.into_iter().filter_map(|(via, id)| Some((via, id?))) {
        let span = id.span();
        let account = Account { via, id: id.into_inner() };
        if via == Via::Telegram && account.id.starts_with('-') {
            table.error(span.clone(), "this is a group's id", "A person's id has no minus.");
        }
        if let Some(other) = earlier.identify(&account) {
            table.error(
                span,
                format!("this account also belongs to `{}`", other.name),
                "Give each account to one person.",
            );
        }
        accounts.push(account);
    }
    let roles = names(&mut table, "roles", "oncall");
    let aliases = names(&mut table, "aliases", "ana@example.com");
    for alias in &aliases {
        let has_it = |other: &Person| other.aliases.iter().any(|own| own.to_lowercase() == alias.to_lowercase());
        if let Some((other, _)) = earlier.people.iter().find(|(_, other)| has_it(other)) {
            let message = format!("`{other}` has the alias `{alias}` too, so a rota that names it puts both on call");
            table.warning(table.span, message, "Give each alias to one person, unless it names a team.");
        }
    }
    let is_read_only = table.take::<bool>("read_only", "true").is_some_and(Spanned::into_inner);
    table.finish();
    Person { accounts, roles, aliases, is_read_only }
}

fn host(mut table: Table, group_vars: &GroupVars) -> Host {
    let says_how = table.has("ssh") || table.has("local");
    let ssh = table.take::<String>("ssh", "\"web1\"");
    let local = table.take::<bool>("local", "true");
    let help = "Give it either `ssh = \"DESTINATION\"`, or `local = true` for the bot's own machine.";
    match (&ssh, local.map(Spanned::into_inner)) {
        (Some(ssh), Some(true)) => table.error(ssh.span(), format!("`{}` is both remote and local", table.name), help),
        (Some(ssh), _)
            if ssh.get_ref().is_empty()
                || ssh.get_ref().starts_with('-')
                || ssh.get_ref().contains(char::is_whitespace) =>
        {
            let help = "Write an alias, `user@host` or `ssh://user@host:port`. Options go in `ssh_config`.";
            table.error(ssh.span(), "this is not an ssh destination", help);
        }
        (None, local) if local == Some(false) || !says_how => {
            table.error(table.span, format!("there is no way to reach `{}`", table.name), help);
        }
        _ => {}
    }
    let groups = names(&mut table, "groups", "fleet");
    let own_vars = vars::take(&mut table);
    let vars = group_vars.for_host(&table, &groups, own_vars);
    table.finish();
    Host { reach: ssh.map_or(Reach::Local, |ssh| Reach::Ssh(ssh.into_inner())), groups, vars }
}

/// Reads a key that names a channel, and reports a channel that does not exist.
pub(super) fn channel_at(table: &mut Table, key: &'static str, settings: &Config) -> Option<ChannelName> {
    let name = table.take::<String>(key, "\"ops\"")?;
    if !settings.channels.contains_key(name.get_ref().as_str()) {
        let help = format!(
            "{} A section `[channels.NAME]` adds one.",
            text::suggest(name.get_ref(), settings.channels.keys())
        );
        table.error(name.span(), format!("there is no channel `{}`", name.get_ref()), help);
    }
    Some(name.into_inner().into())
}

fn defaults(mut table: Table, settings: &Config) -> Defaults {
    let channel = channel_at(&mut table, "channel", settings);
    let escalate_to = watching::chain(&mut table, settings);
    let approvers =
        table.take::<Vec<Spanned<String>>>("approvers", "[\"oncall\"]").map(Spanned::into_inner).unwrap_or_default();
    let page_after = watching::page_after(&mut table);
    let mut known = settings.people_and_roles();
    let is_group = |name: &&str| settings.platforms.contains(&Platform::Slack) && GroupId::read(name).is_some();
    known.extend(approvers.iter().map(|name| name.get_ref().as_str()).filter(is_group));
    // This is only a warning, so that removing the last person with a role leaves the config valid and takes their
    // rights away at once.
    for name in approvers.iter().filter(|name| !known.contains(name.get_ref().as_str())) {
        let message = format!("no person or role is called `{}`", name.get_ref());
        table.warning(name.span(), message, text::suggest(name.get_ref(), &known));
    }
    table.finish();
    Defaults { channel, escalate_to, page_after, approvers: approvers.into_iter().map(Spanned::into_inner).collect() }
}
