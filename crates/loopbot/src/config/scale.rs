//! The keys for more than one machine: `database`, `[temporal]` and `[queues]`.

use std::path::{Path, PathBuf};

use loopbot_manifest::Span;
use loopbot_model::{Config, QueueName, Reach, text, web_address};
use loopbot_remote::Settings;
use toml::Spanned;
use url::Url;

use super::StartupSettings;
use super::table::Table;

pub(super) fn database(top: &mut Table) -> Option<Url> {
    let written = top.take::<String>("database", "\"postgres://loopbot@db.internal/loopbot\"")?;
    let url = Url::parse(written.get_ref()).ok().filter(|url| ["postgres", "postgresql"].contains(&url.scheme()));
    if url.is_none() {
        let help = "Write one like `postgres://loopbot@db.internal/loopbot`, or leave it out to use SQLite.";
        top.unquoted_error("database", written.span(), "is not the address of a PostgreSQL database", help);
    }
    url
}

pub(super) fn temporal(mut table: Table, folder: &Path) -> Option<Settings> {
    const EXAMPLE: &str = "http://127.0.0.1:7233";
    if !loopbot_remote::IS_BUILT {
        table.error(table.span, "there can be no workers", format!("Remove this section: {}", loopbot_remote::UNBUILT));
    } else if !table.has("address") {
        table.error(table.span, "`[temporal]` has no `address`", format!("Add one like `address = \"{EXAMPLE}\"`."));
    }
    let address = table.take::<String>("address", &format!("\"{EXAMPLE}\"")).and_then(|written| {
        let url = web_address(written.get_ref());
        if url.is_none() {
            let help = format!("Write one like `{EXAMPLE}`, or with `https://` for TLS.");
            table.error(written.span(), "this is not an address", help);
        }
        url
    });
    let namespace = table.take::<String>("namespace", "\"default\"").map_or("default".into(), Spanned::into_inner);
    let [ca_file, cert_file, key_file] = ["ca_file", "cert_file", "key_file"].map(|key| {
        let written = table.take::<PathBuf>(key, "\"temporal.pem\"")?;
        let path = folder.join(written.get_ref());
        if address.as_ref().is_some_and(|address| address.scheme() != "https") {
            table.error(written.span(), format!("`{key}` is for TLS"), "Start `address` with `https://`.");
        } else if !path.exists() {
            table.error(
                written.span(),
                format!("there is no file `{}`", path.display()),
                "The path is relative to the config.",
            );
        }
        Some(path)
    });
    if cert_file.is_some() != key_file.is_some() {
        table.error(table.span, "a certificate and its key go together", "Give both `cert_file` and `key_file`.");
    }
    table.finish();
    Some(Settings { address: address?, namespace, ca_file, identity: cert_file.zip(key_file) })
}

/// Reads the `[queues.NAME]` sections. Call this after the hosts have been read.
pub(super) fn queues(top: &mut Table, fixed: &StartupSettings, settings: &mut Config) {
    settings.has_temporal = fixed.temporal.is_some();
    for mut table in top.tables("queues") {
        let hosts =
            table.take::<Vec<Spanned<String>>>("hosts", "[\"dc2\"]").map(Spanned::into_inner).unwrap_or_default();
        let Some(queue) = QueueName::read(&table.name) else {
            table.error(table.span, format!("`{}` cannot be a queue's name", table.name), QueueName::HELP);
            continue;
        };
        if !settings.has_temporal {
            table.error(
                table.span,
                "there is no Temporal server for this queue",
                "Add `[temporal]`, with its `address`.",
            );
        } else if hosts.is_empty() {
            table.error(
                table.span,
                format!("`{queue}` has no `hosts`"),
                "A queue that only loops name needs no section.",
            );
        }
        for name in &hosts {
            let named = settings.hosts_in(std::slice::from_ref(name.get_ref()));
            if named.is_empty() {
                let all = settings.hosts.iter();
                let known = all.flat_map(|(name, host)| host.groups.iter().map(String::as_str).chain([name.as_str()]));
                let message = format!("no host or group is called `{}`", name.get_ref());
                table.error(name.span(), message, text::suggest(name.get_ref(), known));
            }
            if let Some((host, other)) =
                named.iter().find_map(|host| Some((host, settings.queues_of_host(host).next()?)))
            {
                table.error(name.span(), format!("{host} already has the queue {other}"), "Give each host one queue.");
            }
        }
        settings.queues.insert(queue, hosts.into_iter().map(Spanned::into_inner).collect());
        table.finish();
    }
}

/// Warns of `local` hosts, which are a different machine to each replica. Call this after the queues have been read.
pub(super) fn local_hosts(top: &Table, fixed: &StartupSettings, settings: &mut Config, spans: Vec<(String, Span)>) {
    settings.machine = fixed.database.is_some().then(loopbot_service::machine_name);
    for (name, span) in spans.into_iter().filter(|_| fixed.database.is_some()) {
        let name = name.as_str().into();
        if settings.hosts.get(&name).is_some_and(|host| host.reach == Reach::Local)
            && settings.queues_of_host(&name).next().is_none()
        {
            let help = "Unless all replicas are on one machine, give it an `ssh` address. Its plans run only where they were made.";
            top.warning(span, format!("{name} is another machine to each replica"), help);
        }
    }
}
