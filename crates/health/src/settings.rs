//! What to check on one host, from the loop's params, the host's vars and what a person typed.

use std::collections::BTreeMap;

use globset::{Glob, GlobSet, GlobSetBuilder};
use loopbot_model::{BuiltinInput, as_typed, redact, text};
use serde_json::Value;

use crate::words::is_showable;

#[derive(Debug, Clone)]
pub struct Settings {
    /// Whether to look for trouble beyond what the other settings name.
    pub discover: bool,
    pub mounts: Mounts,
    /// The mounts that a plan may clean. They come from the manifest and the config, whatever was typed.
    pub cleanable: Mounts,
    /// Each entry is the name of a service, or the absolute path of a control script.
    pub services: Vec<String>,
    pub log_dirs: Vec<String>,
    /// The addresses to request, keyed by the name of the service that should answer.
    pub urls: BTreeMap<String, String>,
    pub disk_percent: u64,
    pub log_dir_mb: u64,
    pub memory_percent: u64,
    pub load_per_core: f64,
    pub ignore: GlobSet,
}

#[derive(Debug, Clone)]
pub struct Mounts {
    /// Whether every local filesystem is covered, besides those that are listed.
    pub auto: bool,
    pub listed: Vec<String>,
}

impl Mounts {
    fn read(value: Option<&Value>) -> Result<Self, String> {
        let is_valid = |item: &str| item == "auto" || item.starts_with('/');
        let items =
            value.map_or(Ok(vec!["auto".into()]), |_| list("mounts", value, is_valid, "`auto` and absolute paths"))?;
        let (auto, listed): (Vec<_>, _) = items.into_iter().partition(|item| item == "auto");
        Ok(Self { auto: !auto.is_empty(), listed })
    }

    pub fn is_empty(&self) -> bool {
        !self.auto && self.listed.is_empty()
    }
}

impl Settings {
    /// A typed value wins over a configured one. An error names the setting and what it takes.
    pub fn read(BuiltinInput { configured, typed, .. }: &BuiltinInput) -> Result<Self, String> {
        let value = |name: &str| typed.get(name).or(configured.get(name));
        refuse_typed_paths(typed)?;
        let is_service = |item: &str| item.starts_with('/') || is_service_name(item);
        let is_folder = |item: &str| item.starts_with('/') && !item.trim_matches('/').is_empty();
        let whole = |name: &str, default: u64, most: u64| {
            let wanted = format!("a whole number from 1 to {most}");
            scalar(name, value(name), default, |number| (1..=most).contains(number), &wanted)
        };
        let is_load = |load: &f64| *load > 0.0 && load.is_finite();
        Ok(Self {
            discover: scalar("discover", value("discover"), true, |_| true, "true or false")?,
            mounts: Mounts::read(value("mounts"))?,
            cleanable: Mounts::read(configured.get("mounts"))?,
            services: list("services", value("services"), is_service, "names of services and absolute paths")?,
            log_dirs: list("log_dirs", value("log_dirs"), is_folder, "absolute paths below /")?,
            urls: urls(value("urls"))?,
            disk_percent: whole("disk_percent", 90, 100)?,
            log_dir_mb: whole("log_dir_mb", 1024, 999_999_999)?,
            memory_percent: whole("memory_percent", 90, 100)?,
            load_per_core: scalar("load_per_core", value("load_per_core"), 2.0, is_load, "a number above 0")?,
            ignore: patterns(&list("ignore", value("ignore"), |_| true, "finding keys")?)?,
        })
    }

    /// The listed services that are not scripts.
    pub fn service_names(&self) -> impl Iterator<Item = &str> {
        self.services.iter().map(String::as_str).filter(|service| !service.starts_with('/'))
    }
}

/// Refuses typed values that could name a path or an address, or hide a finding. The shipped manifest already refuses
/// them, and this enforces the rule for a manifest that does not.
fn refuse_typed_paths(typed: &loopbot_model::Params) -> Result<(), String> {
    let is_barred = |name: &str, value: &Value| match name {
        "log_dirs" | "urls" | "ignore" => true,
        "services" => as_typed(value).contains('/'),
        _ => false,
    };
    match typed.iter().find(|(name, value)| is_barred(name, value)) {
        Some((name, _)) => Err(format!("this value of `{name}` cannot be typed; set it in the manifest or the config")),
        None => Ok(()),
    }
}

pub fn is_service_name(name: &str) -> bool {
    pattern!(r"^[A-Za-z0-9_][A-Za-z0-9_.@:+\\-]*$").is_match(name)
}

fn refusal(name: &str, wanted: &str, given: &str) -> String {
    format!("`{name}` takes {wanted}, not `{}`", text::one_line(given, 80))
}

/// A number in quotes counts as that number.
fn scalar<T: std::str::FromStr>(
    name: &str,
    value: Option<&Value>,
    default: T,
    is_valid: impl Fn(&T) -> bool,
    wanted: &str,
) -> Result<T, String> {
    let Some(value) = value else { return Ok(default) };
    let given = if value.is_array() { value.to_string() } else { as_typed(value) };
    given.trim().parse().ok().filter(is_valid).ok_or_else(|| refusal(name, wanted, &given))
}

/// Text counts as a list with one item a line.
fn list(
    name: &str,
    value: Option<&Value>,
    is_valid: impl Fn(&str) -> bool,
    wanted: &str,
) -> Result<Vec<String>, String> {
    let items: Vec<Value> = match value {
        None => Vec::new(),
        Some(Value::Array(items)) => items.clone(),
        Some(Value::String(lines)) => lines.lines().filter(|line| !line.is_empty()).map(Value::from).collect(),
        Some(other) => return Err(refusal(name, &format!("a list of {wanted}"), &other.to_string())),
    };
    let mut all = Vec::new();
    for item in items {
        let valid = item.as_str().filter(|item| is_valid(item) && is_showable(item));
        let valid = valid.ok_or_else(|| refusal(name, wanted, &crate::words::name(&as_typed(&item))))?.to_owned();
        if !all.contains(&valid) {
            all.push(valid);
        }
    }
    Ok(all)
}

fn urls(value: Option<&Value>) -> Result<BTreeMap<String, String>, String> {
    let example = r#"as in `urls = { shop = "http://127.0.0.1:8000/" }`"#;
    let Some(value) = value else { return Ok(BTreeMap::new()) };
    let table =
        value.as_object().ok_or_else(|| format!("`urls` takes a table of services and addresses, {example}"))?;
    let entry = |(name, url): (&String, &Value)| {
        let shown = text::one_line(name, 60);
        let is_web = |url: &&str| url.contains("://") && !url.contains(' ') && is_showable(url);
        let parsed = url.as_str().filter(is_web).and_then(|written| Some((written, url::Url::parse(written).ok()?)));
        match parsed.filter(|(_, url)| matches!(url.scheme(), "http" | "https")) {
            _ if !is_service_name(name) => Err(format!("`{shown}` in `urls` is not the name of a service, {example}")),
            None => Err(format!("`urls.{shown}` is not an http:// or https:// address, {example}")),
            // The address holds a secret, so the error does not repeat it.
            Some((written, url)) if !url.username().is_empty() || redact(written) != written => Err(format!(
                "`urls.{shown}` holds a password or a token, which chat would show; use an address that needs none, \
                 as an answer of 401 or 403 counts as healthy"
            )),
            Some((written, _)) => Ok((name.clone(), written.to_owned())),
        }
    };
    table.iter().map(entry).collect()
}

fn patterns(keys: &[String]) -> Result<GlobSet, String> {
    let mut set = GlobSetBuilder::new();
    for key in keys {
        // Only `*` is special, so that a key can be copied from a finding as it is.
        let glob = key.split('*').map(|part| globset::escape(part).replace('\\', r"\\")).collect::<Vec<_>>().join("*");
        set.add(Glob::new(&glob).map_err(|error| format!("`ignore` cannot read `{key}`: {}", error.kind()))?);
    }
    set.build().map_err(|error| format!("`ignore` cannot be read: {error}"))
}
