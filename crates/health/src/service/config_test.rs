//! Asks a program whether its config is sound, before anyone is asked to start it.

use crate::facts::Status;
use crate::fix::Condition;
use crate::host::{Host, Result};
use crate::rights::{self, User};
use crate::{logs, words};

pub enum ConfigTest {
    /// The program has no such test.
    None,
    /// The ssh user may not run the test, or it gave no answer.
    NotAllowed,
    /// The test passed, and a precheck can repeat it.
    Passed(Condition),
    /// The test failed, and this sentence quotes its complaint.
    Failed(String),
}

/// Returns the config test for a service: the user to run it as, its command, and which of the service's own start
/// options it needs too. The program always comes from this fixed list and never from a unit, because a unit could name
/// any user's file.
fn test_for(service: &str) -> Option<(&'static str, Vec<String>, &'static [&'static str])> {
    let plain = |command: &str, options: &'static [&'static str]| {
        Some(("root", command.split(' ').map(str::to_owned).collect(), options))
    };
    if let Some(cluster) = pattern!(r"^postgresql@([0-9.]+)-([A-Za-z0-9_]+)$").captures(service) {
        let version = &cluster[1];
        let name = &cluster[2];
        let command = format!("/usr/lib/postgresql/{version}/bin/postgres -C port -D /etc/postgresql/{version}/{name}");
        return plain(&command, &[]).map(|(_, command, options)| ("postgres", command, options));
    }
    if let Some(php) = pattern!(r"^php([0-9.]*)-fpm$").captures(service) {
        return plain(&format!("php-fpm{} -t", &php[1]), &[]);
    }
    match service {
        "nginx" => plain("nginx -t", &["-c", "-p"]),
        "apache2" => plain("apache2ctl configtest", &[]),
        "httpd" => plain("httpd -t", &["-f"]),
        "haproxy" => plain("haproxy -c -f /etc/haproxy/haproxy.cfg", &[]),
        "named" | "bind9" => plain("named-checkconf", &[]),
        "unbound" => plain("unbound-checkconf", &[]),
        "dnsmasq" => plain("dnsmasq --test", &[]),
        "rsyslog" => plain("rsyslogd -N1", &[]),
        _ => None,
    }
}

/// `unit` is the service's systemd unit, if it has one.
pub fn run(host: &Host, service: &str, unit: Option<&super::units::Unit>) -> Result<ConfigTest> {
    let Some((user, mut command, options)) = test_for(service) else { return Ok(ConfigTest::None) };
    if let Some(unit) = unit {
        // Root must not load a config that an ordinary user's service keeps.
        if !matches!(unit.get("User"), "" | "root") && unit.get("User") != user {
            return Ok(ConfigTest::None);
        }
        if !options.is_empty() {
            let own =
                host.ask("start_options", &[unit.id()])?.text.lines().filter_map(|line| line.trim().split_once(' '));
            let own = own.filter(|(option, path)| options.contains(option) && words::is_showable(path));
            command.extend(own.flat_map(|(option, path)| [option.to_owned(), path.to_owned()]));
        }
    }
    let command: Vec<_> = command.iter().map(String::as_str).collect();
    let answer = host.ask("test_config", &[&[user], &command[..]].concat())?;
    let user = if user == "root" { User::Root } else { User::Other(user.into()) };
    Ok(match answer.status {
        Status::Passed => match rights::command(host, &user, &command)? {
            Ok(shell) => ConfigTest::Passed(Condition::new("its config passes its own test", shell)),
            Err(_) => ConfigTest::NotAllowed,
        },
        Status::Failed(_) => {
            let mut complaints = logs::error_lines(answer.text.lines());
            complaints.extend(answer.text.lines().next_back().filter(|_| complaints.is_empty()));
            ConfigTest::Failed(match complaints.is_empty() {
                true => "Its config fails its own test.".into(),
                false => logs::says("Its config fails its own test, which", &complaints),
            })
        }
        Status::NotAllowed | Status::TimedOut | Status::Missing => ConfigTest::NotAllowed,
    })
}
