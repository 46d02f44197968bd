//! Web addresses that should answer on the host, and the services that run but do not answer there.

use loopbot_model::{Finding, Risk, Severity};

use crate::check::{Check, finding, target_of, unchecked};
use crate::facts::{Probe, Status, columns};
use crate::fix::{Condition, Fix, Proposal};
use crate::host::{Host, Result, all};
use crate::rights::Allowed;
use crate::service::diagnosis::Diagnosis;
use crate::service::scripts::{self, Script};
use crate::service::start::systemctl;
use crate::service::state::{self, State};
use crate::service::units::{Unit, Units};
use crate::settings::Settings;
use crate::words::{self, shell_word};

pub const CHECK: Check = Check {
    name: "urls",
    subject: "web addresses",
    unchecked_key: "urls",
    kinds: &["url"],
    probes,
    inspect,
    plan: Some(plan),
};

fn probes(settings: &Settings) -> Vec<Probe> {
    let asks = settings.urls.values().map(|url| Probe::new("ask_url", &[url]));
    asks.chain((!settings.urls.is_empty()).then(|| Units::probe(settings))).collect()
}

/// How a request failed on the second of its two tries.
#[derive(Clone, Copy)]
enum Failure<'a> {
    /// The server took too long, refused the connection or dropped it.
    Silent(&'static str),
    /// The name or the certificate is at fault, which no restart mends.
    Unreachable(&'static str),
    Status(&'a str),
}

struct Reply<'a> {
    client: &'a str,
    failure: Option<Failure<'a>>,
}

/// Requests the address from the host. The codes 401 and 403 count as healthy, because a server that asks for a
/// password is up.
fn ask<'a>(host: &Host<'a>, url: &str) -> Result<Allowed<Reply<'a>>> {
    let answer = host.ask("ask_url", &[url])?;
    let Some([client, exit, code]) = answer.text.lines().rev().find_map(columns).filter(|_| answer.passed()) else {
        let is_absent = answer.status == Status::Failed(127);
        return Ok(Err(if is_absent { "the host has neither curl nor wget".into() } else { answer.trouble() }));
    };
    let failure = match (client, exit) {
        _ if code.starts_with(['2', '3']) || matches!(code, "401" | "403") => None,
        _ if code != "000" => Some(Failure::Status(code)),
        ("curl", "28") | ("wget", "124") => Some(Failure::Silent("gave no answer within 5 s")),
        ("curl", "7") => Some(Failure::Silent("refused the connection")),
        ("curl", "52" | "55" | "56") => Some(Failure::Silent("closed the connection without an answer")),
        ("curl", "6") => Some(Failure::Unreachable("has a name that could not be resolved")),
        ("curl", "35" | "51" | "60") | ("wget", "5") => {
            Some(Failure::Unreachable("failed the check of its TLS certificate"))
        }
        ("curl", _) => Some(Failure::Unreachable("could not be asked")),
        _ => Some(Failure::Silent("gave no answer")),
    };
    Ok(Ok(Reply { client, failure }))
}

/// The service that an address belongs to.
enum Service<'a> {
    Unit(&'a Unit<'a>),
    Script(Script<'a>),
    /// The text completes "The service is ...".
    Down(String),
    NotFound,
}

fn service<'a>(host: &Host<'a>, units: &'a Units<'a>, name: &'a str) -> Result<Service<'a>> {
    let listed_script =
        host.settings.services.iter().find(|path| path.starts_with('/') && words::file_name(path) == name);
    if listed_script.is_none() && host.about()?.has_systemd {
        return Ok(match units.called(name).filter(|unit| unit.get("LoadState") != "not-found") {
            Some(unit) if unit.is_active() => Service::Unit(unit),
            Some(unit) => Service::Down(format!("{} ({})", unit.get("ActiveState"), unit.get("SubState"))),
            None => Service::NotFound,
        });
    }
    let script = Script(listed_script.map_or(name, String::as_str));
    Ok(match script.state(host)? {
        scripts::State::Up => Service::Script(script),
        scripts::State::Down { .. } => Service::Down("not running".into()),
        scripts::State::Unknown(_) => Service::NotFound,
    })
}

fn describe(host: &Host, name: &str, url: &str, failure: Failure, service: &Service) -> Result<Finding> {
    let (title, symptom) = match (failure, service) {
        (Failure::Silent(how), Service::Unit(_) | Service::Script(_)) => {
            (format!("{name} is running, but does not answer"), how.to_owned())
        }
        (Failure::Silent(how) | Failure::Unreachable(how), _) => (format!("{name} does not answer"), how.to_owned()),
        (Failure::Status(code), _) => {
            (format!("{name} answers with HTTP {code}"), format!("answered with HTTP {code}"))
        }
    };
    let cause = match service {
        Service::Unit(unit) if unit.number("MainPID") > 0 => {
            let pid = unit.get("MainPID");
            match host.ask("process_state", &[pid])?.text.as_str() {
                "T" | "t" => format!("Its process {pid} has been frozen by a signal or a debugger."),
                "D" => format!("Its process {pid} is waiting for a disk or a network mount."),
                _ => String::new(),
            }
        }
        Service::Down(state) => format!("The service {name} is {state}."),
        _ => String::new(),
    };
    let behind = match failure {
        Failure::Status("502" | "503" | "504") => "That usually means that a server behind it is down.",
        _ => "",
    };
    // A service with a known cause, such as a frozen process, is fixed first, because a proxy in front of it may be
    // silent only for that reason.
    let rank = i32::from(cause.is_empty());
    let detail = words::sentences([&cause, &format!("{url} {symptom}, twice in a row."), behind]);
    Ok(Finding { rank, ..finding(format!("url:{name}"), Severity::High, title, detail) })
}

fn inspect(host: &Host, findings: &mut Vec<Finding>) -> Result<()> {
    let units = Units::of(host)?;
    let each = host.settings.urls.iter().map(|(name, url)| {
        let key = format!("url:{name}");
        let failure = match ask(host, url)? {
            Ok(Reply { failure: None, .. }) => return Ok(None),
            Ok(Reply { failure: Some(failure), .. }) => failure,
            Err(why) => return Ok(Some(unchecked(key, url, &why))),
        };
        let service = service(host, &units, name)?;
        // If the `services` check already reports the unit as down, a second finding is not opened.
        let state = units
            .called(name)
            .filter(|_| host.settings.discover)
            .map(|unit| state::of(host, &units, unit, true))
            .transpose()?;
        let is_reported = matches!(state, Some(State::Down(_))) && !host.ignores(&format!("service:{name}"));
        if is_reported && host.still_open(&key).is_none() {
            return Ok(None);
        }
        describe(host, name, url, failure, &service).map(Some)
    });
    findings.extend(all(each)?.into_iter().flatten());
    Ok(())
}

fn plan(host: &Host, open: &Finding) -> Result<Proposal> {
    let Some((name, url)) = host.settings.urls.get_key_value(target_of(open)) else {
        return Ok(Proposal::none([format!("{} is not in this host's `urls`.", target_of(open))]));
    };
    let (client, failure) = match ask(host, url)? {
        Ok(Reply { client, failure: Some(failure) }) => (client, failure),
        Ok(_) => return Ok(Proposal::none([format!("{url} answers now.")])),
        Err(_) => return Ok(Proposal::none(open.detail.as_deref())),
    };
    let units = Units::of(host)?;
    let service = service(host, &units, name)?;
    let cause = describe(host, name, url, failure, &service)?.detail.unwrap_or_default();
    let none = |reason: &str| Ok(Proposal::none([&cause, reason]));
    if !matches!(failure, Failure::Silent(_)) {
        return none("No restart is offered, because the service is not hung.");
    }
    if let Some(fixed_at) = host.failed_fix(&open.key, None)? {
        return none(&format!(
            "It was restarted from a card {}, and that did not cure it, so the same restart is not offered again.",
            host.when(fixed_at)?
        ));
    }
    let (restart, is_same, diagnosis) = match service {
        Service::Down(_) => return none(""),
        Service::NotFound => return none(&format!("The host has no service called {name} to restart.")),
        Service::Unit(unit) => {
            let is_same = format!(
                "systemctl show -p MainPID {} | grep -qx MainPID={}",
                shell_word(unit.name()),
                unit.number("MainPID")
            );
            let is_same = Condition::new("nobody has restarted or stopped it since", is_same);
            (systemctl(host, "restart", unit.name()), is_same, Diagnosis::of_config(host, unit.name(), Some(unit))?)
        }
        Service::Script(script) => {
            let is_running = Condition::new("it is still running", script.status_command(host)?);
            (script.start_command(host), is_running, Diagnosis::of_config(host, script.0, None)?)
        }
    };
    if diagnosis.blocks_a_start {
        return none(&diagnosis.in_words("So it would not come back from a restart."));
    }
    let restart = match restart? {
        Ok(restart) => restart,
        Err(obstacle) => return none(&obstacle),
    };
    let answers = match client {
        "curl" => format!("curl -sg --noproxy '*' -m 5 -o /dev/null {}", shell_word(url)),
        _ => format!(
            "http_proxy= https_proxy= timeout 5 wget -S -O /dev/null {} 2>&1 | grep -q ' HTTP/'",
            shell_word(url)
        ),
    };
    let is_silent = Condition::new("it still does not answer", format!("! {answers}"));
    Ok(Proposal::one(Fix {
        rule: "service-restart".into(),
        title: format!("Restart {name}"),
        why: words::sentences([cause, diagnosis.in_words("")]),
        risk: Risk::Medium,
        loses: vec![format!("the requests that {name} is working on, and whatever it keeps only in memory")],
        only_if: [is_silent, is_same].into_iter().chain(diagnosis.only_if).collect(),
        commands: vec![restart],
        passes_if: Condition::new(
            format!("{url} answers again (it is asked up to 30 times)"),
            format!("for try in $(seq 30); do sleep 1; {answers} && exit; done"),
        ),
    }))
}
