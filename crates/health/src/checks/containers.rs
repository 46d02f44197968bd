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
    probes: |settings| {
        ENGINES.iter().filter(|_| settings.discover).map(|engine| Probe::new("containers", &[engine])).collect()
    },
    inspect,
    plan: Some(plan),
};

const ENGINES: [&str; 2] = ["docker", "podman"];
/// A container with no restart policy is treated as a job, and its failure is reported for this long.
const JOB_NEWS_SECONDS: i64 = 24 * 3600;
/// The exit codes that `docker stop` and Ctrl-C cause, through the signals INT, KILL and TERM.
const STOPPED_CODES: [u8; 3] = [130, 137, 143];
/// After this many restarts by its policy, a container that has only just come up is taken to be between two crashes.
const MANY_RESTARTS: u64 = 5;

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
    restarts: u64,
    ended: Option<i64>,
    /// Why the engine could not start it.
    start_error: String,
    /// The first word of its status, such as `Exited`.
    state: &'a str,
}

fn in_trouble<'a>(host: &Host<'a>, engine: &'static str) -> Result<Vec<Container<'a>>> {
    let answer = host.ask("containers", &[engine])?;
    let now = host.about()?.time;
    if !answer.passed() {
        return Err(Unknown::Failed(format!("{engine} did not list them: {}", answer.trouble())));
    }
    let read = |line: &'a str| {
        let (name, status) = line.split_once('|')?;
        let name = name.split(',').next().filter(|name| pattern!("^[A-Za-z0-9][A-Za-z0-9_.-]*$").is_match(name))?;
        let inspected = answer
            .after("inspected|")
            .find_map(|line| line.trim_start_matches('/').strip_prefix(name)?.strip_prefix('|'));
        let [policy, code, oom, restarts, ended, error] =
            inspected.and_then(|line| line.splitn(6, '|').collect::<Vec<_>>().try_into().ok()).unwrap_or([""; 6]);
        // The engine reports a container that has never run as having ended in the year 1.
        let ended = DateTime::parse_from_rfc3339(ended.trim_matches('"'))
            .ok()
            .map(|time| time.timestamp())
            .filter(|time| *time > 0);
        // The container may have started again between being listed and being inspected, so the exit code in its listed
        // status is preferred.
        let code = pattern!(r"^\w+ \((\d+)\)")
            .captures(status)
            .and_then(|found| found.get(1))
            .map_or(code, |found| found.as_str());
        let exit_code = code.parse().unwrap_or(0);
        let ran_out_of_memory = oom == "true";
        let restarts = restarts.parse().unwrap_or(0);
        let start_error: String = serde_json::from_str(error).unwrap_or_default();
        let has_failed =
            ran_out_of_memory || !start_error.is_empty() || (exit_code != 0 && !STOPPED_CODES.contains(&exit_code));
        let ended_within = |seconds| ended.is_some_and(|ended| now.saturating_sub(ended) < seconds);
        let state = status.split(' ').next()?;
        let has_ended = matches!(state, "Exited" | "Dead") || (state == "Created" && has_failed);
        let trouble = match (state, policy) {
            ("Up", _) if status.contains("(unhealthy)") => Trouble::Unhealthy,
            // Docker says "Restarting" only between two tries, and Podman says "Exited" then.
            ("Up", _) if restarts >= MANY_RESTARTS => Trouble::CrashLoop,
            ("Restarting", _) if exit_code != 0 => Trouble::CrashLoop,
            _ if !has_ended => return None,
            (_, "always" | "unless-stopped") if has_failed && restarts > 0 && ended_within(60) => Trouble::CrashLoop,
            (_, "always" | "unless-stopped") => Trouble::Down,
            (_, "on-failure") if has_failed => Trouble::Down,
            _ if has_failed && ended_within(JOB_NEWS_SECONDS) => Trouble::JobFailed,
            _ => return None,
        };
        Some(Container { engine, name, trouble, exit_code, ran_out_of_memory, restarts, ended, start_error, state })
    };
    Ok(answer.after("listed|").filter_map(read).collect())
}

impl Container<'_> {
    fn key(&self) -> String {
        format!("container:{}", self.name)
    }

    fn was_stopped(&self) -> bool {
        let has_failed = self.ran_out_of_memory || !self.start_error.is_empty();
        self.trouble == Trouble::Down && !has_failed && (self.exit_code == 0 || STOPPED_CODES.contains(&self.exit_code))
    }

    /// Returns a sentence that quotes the errors in the container's log, or an empty string.
    fn logged_errors(&self, host: &Host) -> Result<String> {
        if self.was_stopped() || !self.start_error.is_empty() {
            return Ok(String::new());
        }
        let log = host.ask("container_log", &[self.engine, self.name])?;
        Ok(logs::says("Its log", &logs::error_lines(log.text.lines().filter(|_| log.passed()))))
    }

    fn finding(&self, host: &Host) -> Result<Finding> {
        let name = self.name;
        let has_not_started = !self.start_error.is_empty();
        let when =
            self.ended.map(|time| host.when(time)).transpose()?.map(|when| format!(" {when}")).unwrap_or_default();
        let title = match self.trouble {
            Trouble::Unhealthy => format!("The container {name} is unhealthy"),
            Trouble::CrashLoop => format!("The container {name} keeps crashing"),
            _ if has_not_started => format!("The container {name} is not running: it failed to start"),
            Trouble::Down if self.was_stopped() => format!("The container {name} is not running: it was stopped{when}"),
            Trouble::Down => format!("The container {name} is not running: it crashed{when}"),
            Trouble::JobFailed => format!("The container {name} failed{when}"),
        };
        let ending = match self.trouble {
            Trouble::Unhealthy => "It runs, but fails its own health check.".into(),
            // The engine forgets how a container ended once that container runs again.
            _ if self.state == "Up" => "It came up again less than a minute ago.".into(),
            _ if has_not_started => format!("{} says {}.", self.engine, words::quoted(&self.start_error)),
            _ if self.ran_out_of_memory => "The kernel killed it for want of memory.".into(),
            _ if self.was_stopped() => "Its restart policy says that it should keep running.".into(),
            _ => format!("It exited with status {}.", self.exit_code),
        };
        let restarts = match self.restarts {
            count if count == 0 || self.was_stopped() || self.trouble == Trouble::Unhealthy => String::new(),
            1 => "Its policy has restarted it once.".into(),
            count => format!("Its policy has restarted it {} times.", words::number(count)),
        };
        let severity = if self.trouble == Trouble::JobFailed { Severity::Medium } else { Severity::High };
        Ok(finding(self.key(), severity, title, words::sentences([self.logged_errors(host)?, ending, restarts])))
    }
}

fn inspect(host: &Host, findings: &mut Vec<Finding>) -> Result<()> {
    let engines = ENGINES.map(|engine| in_trouble(host, engine));
    let judge = |container: &Container| {
        // Some containers do their work, exit, and are restarted by design. While a container is up, only its log can
        // tell that apart from a crash loop.
        let is_in_doubt = container.trouble == Trouble::CrashLoop
            && container.state == "Up"
            && container.logged_errors(host)?.is_empty();
        if is_in_doubt { Ok(host.still_open(&container.key())) } else { container.finding(host).map(Some) }
    };
    findings.extend(all(engines.iter().flatten().flatten().map(judge))?.into_iter().flatten());
    all(engines)?;
    // A container that was removed, or whose engine has stopped, has not been seen to recover.
    let listed = all(ENGINES.map(|engine| host.ask("containers", &[engine])))?;
    let names =
        || listed.iter().flat_map(|answer| answer.after("listed|")).filter_map(|line| line.split(['|', ',']).next());
    host.skip_unless("container", |name| names().any(|listed| listed == name));
    // A container that has just been restarted has yet to show that it is healthy.
    for engine in ENGINES {
        for line in host.ask("containers", &[engine])?.after("listed|").filter(|line| line.contains("starting)")) {
            let key = format!("container:{}", line.split(['|', ',']).next().unwrap_or_default());
            findings.extend(host.still_open(&key).filter(|_| findings.iter().all(|found| found.key != key)));
        }
    }
    Ok(())
}

fn plan(host: &Host, open: &Finding) -> Result<Proposal> {
    let mut containers = ENGINES.into_iter().filter_map(|engine| in_trouble(host, engine).ok()).flatten();
    let Some(container) = containers.find(|container| container.name == target_of(open)) else {
        return Ok(Proposal::none([format!(
            "The container {} was not seen to be in trouble now.",
            words::name(target_of(open))
        )]));
    };
    let engine = container.engine;
    let name = container.name;
    let cause = container.finding(host)?.detail.unwrap_or_default();
    let (verb, state, loses) = match container.trouble {
        Trouble::CrashLoop => {
            return Ok(Proposal::none([
                &cause,
                "It is restarted by its policy already, so another start would not help.",
            ]));
        }
        Trouble::JobFailed => {
            return Ok(Proposal::none([
                &cause,
                "It has no restart policy, so it may be a job, and is not run again from a card.",
            ]));
        }
        Trouble::Unhealthy => {
            ("restart", "(unhealthy)", vec![format!("whatever {name} is working on, or keeps only in memory")])
        }
        Trouble::Down => ("start", container.state, Vec::new()),
    };
    let began = container.ended.filter(|_| container.trouble == Trouble::Down);
    if let Some(fixed_at) = host.failed_fix(&open.key, began)?.filter(|_| !container.was_stopped()) {
        let when = host.when(fixed_at)?;
        return Ok(Proposal::none([
            cause,
            format!(
                "It was started from a card {when}, and did not stay well, so this is a crash loop. The same start is not offered again."
            ),
        ]));
    }
    let user = if engine == "docker" && host.ask("docker_is_open", &[])?.passed() { User::Own } else { User::Root };
    let status =
        rights::command(host, &user, &[engine, "ps", "-a", "-f", &format!("name=^{name}$"), "--format", "{{.Status}}"]);
    let (command, status) = match (rights::command(host, &user, &[engine, verb, name])?, status?) {
        (Ok(command), Ok(status)) => (command, status),
        (Err(obstacle), _) | (_, Err(obstacle)) => return Ok(Proposal::none([cause, obstacle])),
    };
    let doubt = if container.was_stopped() {
        "If it is meant to be off, reject this and remove it, or set its restart policy to `no`."
    } else {
        ""
    };
    let still = if verb == "start" { "is still down" } else { "is still unhealthy" };
    Ok(Proposal::one(Fix {
        rule: format!("container-{verb}"),
        title: format!("{} the container {name}", if verb == "start" { "Start" } else { "Restart" }),
        why: words::sentences([&cause, doubt]),
        risk: Risk::Medium,
        loses,
        only_if: vec![Condition::new(
            format!("{name} {still}"),
            format!("{status} | grep -qF {}", words::shell_word(state)),
        )],
        commands: vec![command],
        passes_if: Condition::new(
            format!("within 2 minutes, {name} is up, and healthy if it has a health check"),
            format!(
                "for try in $(seq 24); do sleep 5; {status} | grep -E '^Up' | grep -qvE 'unhealthy|starting' && exit; done"
            ),
        ),
    }))
}
