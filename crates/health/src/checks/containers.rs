//! Docker and Podman containers that have exited, keep restarting, or fail their health check.

use chrono::DateTime;
use loopbot_model::{Finding, Risk, Severity};

use crate::check::{Check, finding, target_of};
use crate::facts::Probe;
use crate::fix::{Condition, Fix, Proposal};
use crate::host::{Host, Result, Unknown, all};
use crate::rights::{self, User};
use crate::{logs, words};

pub const CHECK: Check = Check {
    name: "containers",
    subject: "containers",
    unchecked_key: "containers",
    kinds: &["container"],
    probes: |settings| ENGINES.iter().filter(|_| settings.discover).map(|engine| Probe::new("containers", &[engine])).collect(),
    inspect,
    plan: Some(plan),
};

const ENGINES: [&str; 2] = ["docker", "podman"];
/// A container with no restart policy is a job, and its failure is news for this long.
const JOB_NEWS_SECONDS: i64 = 24 * 3600;
/// What `docker stop` and Ctrl-C leave: the signals INT, KILL and TERM.
const STOPPED_CODES: [u8; 3] = [130, 137, 143];

#[derive(Clone, Copy, PartialEq, Eq)]
enum Trouble {
    Unhealthy,
    CrashLoop,
    /// Its restart policy says that it should keep running.
    Down,
    JobFailed,
}

struct Container<'a> {
    engine: &'static str,
    name: &'a str,
    trouble: Trouble,
    exit_code: u8,
    ran_out_of_memory: bool,
    ended: Option<i64>,
}

fn in_trouble<'a>(host: &Host<'a>, engine: &'static str) -> Result<Vec<Container<'a>>> {
    let (answer, now) = (host.ask("containers", &[engine])?, host.about()?.time);
    if !answer.passed() {
        return Err(Unknown::Failed(format!("{engine} did not list them: {}", answer.trouble())));
    }
    let read = |line: &'a str| {
        let [name, state, status] = line.splitn(3, '|').collect::<Vec<_>>().try_into().ok()?;
        let name = name.split(',').next().filter(|name| pattern!("^[A-Za-z0-9][A-Za-z0-9_.-]*$").is_match(name))?;
        let inspected = answer.after("inspected|").find_map(|line| line.trim_start_matches('/').strip_prefix(name)?.strip_prefix('|'));
        let [policy, code, oom, ended] = inspected.and_then(|line| line.split('|').collect::<Vec<_>>().try_into().ok()).unwrap_or([""; 4]);
        let ended = DateTime::parse_from_rfc3339(ended.trim_matches('"')).ok().map(|time| time.timestamp());
        let (exit_code, ran_out_of_memory) = (code.parse().unwrap_or(0), oom == "true");
        let has_failed = ran_out_of_memory || (exit_code != 0 && !STOPPED_CODES.contains(&exit_code));
        let is_news = ended.is_some_and(|ended| now.saturating_sub(ended) < JOB_NEWS_SECONDS);
        let trouble = match (state, policy) {
            ("running", _) if status.contains("(unhealthy)") => Trouble::Unhealthy,
            ("restarting", _) if has_failed => Trouble::CrashLoop,
            ("exited" | "dead" | "stopped", "always" | "unless-stopped") => Trouble::Down,
            ("exited" | "dead" | "stopped", "on-failure") if has_failed => Trouble::Down,
            ("exited" | "dead" | "stopped", _) if has_failed && is_news => Trouble::JobFailed,
            _ => return None,
        };
        Some(Container { engine, name, trouble, exit_code, ran_out_of_memory, ended })
    };
    Ok(answer.after("listed|").filter_map(read).collect())
}

impl Container<'_> {
    fn key(&self) -> String {
        format!("container:{}", self.name)
    }

    fn was_stopped(&self) -> bool {
        self.trouble == Trouble::Down && !self.ran_out_of_memory && (self.exit_code == 0 || STOPPED_CODES.contains(&self.exit_code))
    }

    fn finding(&self, host: &Host) -> Result<Finding> {
        let name = self.name;
        let when = self.ended.map(|time| host.when(time)).transpose()?.map(|when| format!(" {when}")).unwrap_or_default();
        let title = match self.trouble {
            Trouble::Unhealthy => format!("The container {name} is unhealthy"),
            Trouble::CrashLoop => format!("The container {name} keeps crashing"),
            Trouble::Down if self.was_stopped() => format!("The container {name} is not running: it was stopped{when}"),
            Trouble::Down => format!("The container {name} is not running: it crashed{when}"),
            Trouble::JobFailed => format!("The container {name} failed{when}"),
        };
        let ending = match self.trouble {
            Trouble::Unhealthy => "It runs, but fails its own health check.".into(),
            _ if self.ran_out_of_memory => "The kernel killed it for want of memory.".into(),
            _ if self.was_stopped() => "Its restart policy says that it should keep running.".into(),
            _ => format!("It exited with status {}.", self.exit_code),
        };
        let log = (!self.was_stopped()).then(|| host.ask("container_log", &[self.engine, name])).transpose()?;
        let errors = logs::says("Its log", &logs::error_lines(log.into_iter().flat_map(|log| log.text.lines())));
        let severity = if self.trouble == Trouble::JobFailed { Severity::Medium } else { Severity::High };
        Ok(finding(self.key(), severity, title, words::sentences([errors, ending])))
    }
}

fn inspect(host: &Host, findings: &mut Vec<Finding>) -> Result<()> {
    let engines = ENGINES.map(|engine| in_trouble(host, engine));
    findings.extend(all(engines.iter().flatten().flatten().map(|container| container.finding(host)))?);
    all(engines)?;
    // A container that has just been restarted has yet to show that it is healthy.
    for engine in ENGINES {
        let starting = host.ask("containers", &[engine])?.after("listed|").filter(|line| line.contains("starting)"));
        findings.extend(starting.filter_map(|line| host.still_open(&format!("container:{}", line.split(['|', ',']).next()?))));
    }
    Ok(())
}

fn plan(host: &Host, open: &Finding) -> Result<Proposal> {
    let mut containers = ENGINES.into_iter().filter_map(|engine| in_trouble(host, engine).ok()).flatten();
    let Some(container) = containers.find(|container| container.name == target_of(open)) else {
        return Ok(Proposal::none([format!("The container {} was not seen to be in trouble now.", words::name(target_of(open)))]));
    };
    let (engine, name, cause) = (container.engine, container.name, container.finding(host)?.detail.unwrap_or_default());
    let (verb, state, loses) = match container.trouble {
        Trouble::CrashLoop => return Ok(Proposal::none([&cause, "It is restarted by its policy already, so another start would not help."])),
        Trouble::JobFailed => return Ok(Proposal::none([&cause, "It has no restart policy, so it may be a job, and is not run again from a card."])),
        Trouble::Unhealthy => ("restart", "(unhealthy)", vec![format!("whatever {name} is working on, or keeps only in memory")]),
        Trouble::Down => ("start", "Exited", Vec::new()),
    };
    let began = container.ended.filter(|_| container.trouble == Trouble::Down);
    if let Some(fixed_at) = host.failed_fix(&open.key, began)?.filter(|_| !container.was_stopped()) {
        let when = host.when(fixed_at)?;
        return Ok(Proposal::none([cause, format!("It was started from a card {when}, and did not stay well, so this is a crash loop. The same start is not offered again.")]));
    }
    let user = if engine == "docker" && host.ask("docker_is_open", &[])?.passed() { User::Own } else { User::Root };
    let status = rights::command(host, &user, &[engine, "ps", "-a", "-f", &format!("name=^{name}$"), "--format", "{{.Status}}"]);
    let (command, status) = match (rights::command(host, &user, &[engine, verb, name])?, status?) {
        (Ok(command), Ok(status)) => (command, status),
        (Err(obstacle), _) | (_, Err(obstacle)) => return Ok(Proposal::none([cause, obstacle])),
    };
    let still = if verb == "start" { "has still exited" } else { "is still unhealthy" };
    Ok(Proposal::one(Fix {
        rule: format!("container-{verb}"),
        title: format!("{} the container {name}", if verb == "start" { "Start" } else { "Restart" }),
        why: cause,
        risk: Risk::Medium,
        loses,
        only_if: vec![Condition::new(format!("{name} {still}"), format!("{status} | grep -qF {}", words::shell_word(state)))],
        commands: vec![command],
        passes_if: Condition::new(
            format!("within 2 minutes, {name} is up, and healthy if it has a health check"),
            format!("for try in $(seq 24); do sleep 5; {status} | grep -E '^Up' | grep -qvE 'unhealthy|starting' && exit; done"),
        ),
    }))
}
