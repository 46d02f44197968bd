//! How a host is reached: its destination, and what only `ssh_config` can say.

use loopbot_model::{Reach, text};

use super::Place;
use super::vars::{self, Scope, Unfit};

// If a setting is given under two names, the name that is listed first wins, as it does in Ansible.
const ADDRESS: &[&str] = &["ansible_ssh_host", "ansible_host"];
const USER: &[&str] = &["ansible_ssh_user", "ansible_user"];
const PORT: &[&str] = &["ansible_ssh_port", "ansible_port"];
const CONNECTION: &[&str] = &["ansible_connection"];
const KEY: &[&str] = &["ansible_ssh_private_key_file", "ansible_private_key_file"];
const ARGUMENTS: &[&str] = &["ansible_ssh_args", "ansible_ssh_common_args", "ansible_ssh_extra_args"];

pub(super) fn is_about_reaching(name: &str) -> bool {
    [ADDRESS, USER, PORT, CONNECTION, KEY, ARGUMENTS].iter().any(|names| names.contains(&name))
}

pub(super) struct Connection {
    pub reach: Reach,
    /// What a `Host` line of `ssh_config` must match.
    pub address: String,
    /// Lines for `ssh_config`, each with the place in the inventory that it comes from.
    pub settings: Vec<(String, Option<Place>)>,
}

pub(super) struct Mistake {
    pub place: Option<Place>,
    pub message: String,
    pub help: &'static str,
}

pub(super) fn way(scope: &Scope) -> Result<Connection, Mistake> {
    let connection = setting(scope, CONNECTION, "Leave out hosts that ssh does not reach.", |kind| {
        matches!(kind.rsplit('.').next(), Some("local" | "ssh" | "smart" | "paramiko" | "paramiko_ssh"))
    })?;
    if connection.is_some_and(|kind| kind.ends_with("local")) {
        return Ok(Connection { reach: Reach::Local, address: String::new(), settings: Vec::new() });
    }
    let is_a_word = |text: &str| {
        !text.is_empty()
            && !text.starts_with('-')
            && text.chars().all(|c| c.is_alphanumeric() || "._-:@%\\".contains(c))
    };
    let help = "Write a name or an address alone.";
    let address = setting(scope, ADDRESS, help, is_a_word)?.unwrap_or_else(|| scope.host.into());
    if !is_a_word(&address) {
        let message = format!("ssh cannot take `{address}` for an address");
        return Err(Mistake { place: None, message, help: "Give the host an `ansible_host`." });
    }
    let user = setting(scope, USER, "Write a login name.", is_a_word)?.map(|user| user + "@").unwrap_or_default();
    let port = setting(scope, PORT, "Write a number up to 65535.", |port| port.parse::<u16>().is_ok_and(|n| n > 0))?;
    let mut settings = settings(scope);
    let destination = match port {
        // Some versions of OpenSSH take no IPv6 address in a URL.
        Some(port) if address.contains(':') => {
            settings.insert(0, (format!("Port {port}"), PORT.iter().find_map(|name| scope.vars.get(*name)?.place)));
            format!("{user}{address}")
        }
        Some(port) => format!("ssh://{}{address}:{port}", in_a_url(&user)),
        None => format!("{user}{address}"),
    };
    Ok(Connection { reach: Reach::Ssh(destination), address, settings })
}

/// Escapes a user name for an `ssh://` URL. `user` ends with the `@` that separates it from the host, and any other `@`
/// is escaped.
fn in_a_url(user: &str) -> String {
    user.replace('%', "%25").replace(':', "%3A").replacen('@', "%40", user.matches('@').count().saturating_sub(1))
}

fn setting(
    scope: &Scope,
    names: &[&str],
    help: &'static str,
    is_valid: impl Fn(&str) -> bool,
) -> Result<Option<String>, Mistake> {
    let mut given = names.iter().filter_map(|name| scope.vars.get_key_value(*name));
    let Some((name, var)) = given.find(|(_, var)| !var.value.is_null()) else { return Ok(None) };
    let (what, help) = match scope.value(name, &var.value).map(|value| vars::text(&value)) {
        Ok(value) if is_valid(&value) => return Ok(Some(value)),
        Ok(value) => (format!("`{}`", text::one_line(&value, 60)), help),
        Err(Unfit::Secret) => ("a secret".into(), "Write it out, or name an alias from `ssh_config`."),
        Err(Unfit::Template) => ("a template that only Ansible can fill in".into(), "Write it out."),
    };
    Err(Mistake { place: var.place, message: format!("`{name}` cannot be {what}"), help })
}

fn settings(scope: &Scope) -> Vec<(String, Option<Place>)> {
    let mut all = Vec::new();
    let key = KEY.iter().find(|name| scope.vars.contains_key(**name));
    for (name, var) in key.into_iter().chain(ARGUMENTS).filter_map(|name| Some((name, scope.vars.get(*name)?))) {
        let lines = match scope.value(name, &var.value).map(|value| vars::text(&value)) {
            _ if var.value.is_null() => continue,
            Ok(path) if KEY.contains(name) => Some(vec![format!("IdentityFile \"{path}\"")]),
            Ok(arguments) => options(&arguments),
            Err(_) => None,
        };
        let lines = lines.unwrap_or_else(|| vec![format!("# and what `{name}` says")]);
        all.extend(lines.iter().map(|line| (text::one_line(line, 1000), var.place)));
    }
    all
}

/// Converts ssh's arguments to lines of `ssh_config`. Returns `None` if any argument cannot be converted.
fn options(arguments: &str) -> Option<Vec<String>> {
    let mut words = shlex::split(arguments)?.into_iter();
    let mut lines = Vec::new();
    while let Some(word) = words.next() {
        let (flag, joined) = word.split_at_checked(2)?;
        let mut value = || if joined.is_empty() { words.next() } else { Some(joined.to_owned()) };
        lines.push(match flag {
            "-o" => value()?,
            "-i" => format!("IdentityFile \"{}\"", value()?),
            "-J" => format!("ProxyJump {}", value()?),
            "-l" => format!("User {}", value()?),
            "-p" => format!("Port {}", value()?),
            "-C" if joined.is_empty() => "Compression yes".into(),
            _ => return None,
        });
    }
    Some(lines)
}
