//! Whether a systemd unit is in trouble, and of which kind.

use super::units::{Unit, Units};
use crate::host::{Host, Result};

/// A service that has been restarted this often, and has not stayed up for [`STEADY_SECONDS`], is in a crash loop.
const CRASH_LOOP_RESTARTS: u64 = 3;
const STEADY_SECONDS: i64 = 600;
/// A service that ends this soon has failed to start, rather than crashed.
const STARTUP_MICROSECONDS: u64 = 10_000_000;
/// The values of `ExecMainCode`.
const EXITED: u64 = 1;
const KILLED: u64 = 2;
const DUMPED: u64 = 3;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum State {
    /// The unit runs, or is inactive as it should be.
    Healthy,
    /// The unit is starting or stopping, or is a job that is running now.
    Changing,
    /// The host's settings list the unit, but systemd has no such unit.
    Unknown,
    Down(Down),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Down {
    /// The host's settings list the unit, but someone has masked it.
    Masked,
    /// The host's settings list the unit, but systemd has no record of a run. systemd forgets a disabled unit as soon
    /// as it stops.
    NeverStarted,
    /// The unit was due to start, but a unit that it needs failed.
    LackedADependency,
    Stopped,
    /// A daemon has ended with no error, and systemd did not ask it to.
    Exited,
    Crashed,
    FailedToStart,
    /// systemd is about to start it again.
    Restarting,
    CrashLoop,
    /// A unit that is not meant to keep running has failed: a timer's job, a one-off command, a socket.
    JobFailed,
}

/// `is_listed` says that the host's settings name the unit as one that must run.
pub fn of(host: &Host, units: &Units, unit: &Unit, is_listed: bool) -> Result<State> {
    let restarts = unit.number("NRestarts");
    Ok(match (unit.get("ActiveState"), unit.get("SubState")) {
        _ if unit.is_active() && restarts >= CRASH_LOOP_RESTARTS && keeps_failing(host, unit)? => {
            State::Down(Down::CrashLoop)
        }
        _ if unit.is_active() => State::Healthy,
        // `Restart=always` also serves to run a job again after a pause.
        ("activating", sub) if sub.starts_with("auto-restart") && unit.get("Result") == "success" => State::Healthy,
        ("activating", sub) if sub.starts_with("auto-restart") => {
            State::Down(if restarts >= CRASH_LOOP_RESTARTS { Down::CrashLoop } else { Down::Restarting })
        }
        ("activating", _) if restarts >= CRASH_LOOP_RESTARTS && keeps_failing(host, unit)? => {
            State::Down(Down::CrashLoop)
        }
        ("failed" | "inactive", _) => not_running(host, units, unit, is_listed)?,
        _ => State::Changing,
    })
}

/// The count of restarts never goes down, so the journal must show that they are recent.
fn keeps_failing(host: &Host, unit: &Unit) -> Result<bool> {
    let now = host.about()?.time;
    if unit.time("InactiveExitTimestamp").is_some_and(|started| now.saturating_sub(started) > STEADY_SECONDS) {
        return Ok(false);
    }
    let answer = host.ask("recent_failures", &[unit.id()])?;
    Ok(answer
        .text
        .parse::<u64>()
        .ok()
        .filter(|_| answer.passed())
        .is_none_or(|failures| failures >= CRASH_LOOP_RESTARTS))
}

fn not_running(host: &Host, units: &Units, unit: &Unit, is_listed: bool) -> Result<State> {
    let has_failed = unit.get("ActiveState") == "failed";
    match unit.get("LoadState") {
        "not-found" if is_listed => return Ok(State::Unknown),
        "masked" if is_listed => return Ok(State::Down(Down::Masked)),
        "not-found" | "masked" => return Ok(State::Healthy),
        _ => {}
    }
    let is_triggered = units.any_active(unit, "TriggeredBy");
    let is_wanted = units.any_active(unit, "WantedBy") || units.any_active(unit, "RequiredBy");
    let is_one_off = unit.get("Type") == "oneshot" && unit.get("RemainAfterExit").is_empty();
    if has_failed {
        let is_switched_off = unit.get("UnitFileState") == "disabled" && !is_triggered && !is_wanted;
        let has_a_schedule = unit.list("TriggeredBy").any(|id| id.ends_with(".timer") || id.ends_with(".path"));
        let is_a_job = is_one_off
            || has_a_schedule
            || !unit.id().ends_with(".service")
            || (!is_listed && (unit.get("Type") == "oneshot" || !(is_wanted || is_triggered || is_enabled(unit))));
        return Ok(match () {
            () if is_switched_off && !is_listed => State::Healthy,
            () if is_a_job => State::Down(Down::JobFailed),
            () => State::Down(how_it_ended(unit)),
        });
    }

    let has_unmet_condition = unit.get("Result") == "exec-condition"
        || (unit.get("ConditionResult").is_empty() && unit.number("ConditionTimestampMonotonic") > 0);
    if is_one_off || is_triggered || has_unmet_condition {
        return Ok(State::Healthy);
    }
    let has_run = unit.number("InactiveExitTimestampMonotonic") > 0;
    if is_listed {
        return Ok(State::Down(if has_run { how_it_ended(unit) } else { Down::NeverStarted }));
    }
    let is_replaced = units.any_active(unit, "Conflicts") || units.any_active(unit, "ConflictedBy");
    let is_expected = ((is_enabled(unit) && is_wanted) || units.is_member_of_an_active_unit(unit))
        && unit.get("StopWhenUnneeded").is_empty()
        && !is_replaced
        && (unit.id().ends_with(".service") || !unit.get("RemainAfterElapse").is_empty());
    Ok(match how_it_ended(unit) {
        _ if !is_expected => State::Healthy,
        _ if !has_run && host.ask("lacked_a_dependency", &[unit.id()])?.passed() => {
            State::Down(Down::LackedADependency)
        }
        _ if !has_run => State::Healthy,
        // Only a pid file says that a unit is a daemon, which is not meant to end by itself.
        Down::Exited if unit.get("PIDFile").is_empty() => State::Healthy,
        down => State::Down(down),
    })
}

/// A unit that was made from an init script is `generated`.
pub fn is_enabled(unit: &Unit) -> bool {
    matches!(unit.get("UnitFileState"), "enabled" | "enabled-runtime" | "generated")
}

fn how_it_ended(unit: &Unit) -> Down {
    let [started, became_active, left_active, process_ended] = [
        "InactiveExitTimestampMonotonic",
        "ActiveEnterTimestampMonotonic",
        "ActiveExitTimestampMonotonic",
        "ExecMainExitTimestampMonotonic",
    ]
    .map(|property| unit.number(property));
    let was_active = became_active >= started && became_active > 0;
    // When systemd stops a unit, the unit leaves the active state before its process ends. When the process ends by
    // itself, the order is reversed.
    let was_asked = left_active < process_ended || process_ended < started || !unit.get("RemainAfterExit").is_empty();
    let is_clean = unit.get("Result") == "success" && unit.number("ExecMainStatus") == 0;
    let is_early = process_ended.saturating_sub(started) < STARTUP_MICROSECONDS;
    let was_ended_by_systemd = matches!(unit.get("Result"), "watchdog" | "oom-kill");
    match unit.number("ExecMainCode") {
        _ if matches!(unit.get("Result"), "resources" | "protocol") => Down::FailedToStart,
        _ if !was_active && (!is_clean || unit.get("Type") != "forking") => Down::FailedToStart,
        _ if was_active && was_asked && !was_ended_by_systemd && (is_clean || left_active < process_ended) => {
            Down::Stopped
        }
        KILLED | DUMPED => Down::Crashed,
        _ if is_clean => Down::Exited,
        EXITED if unit.number("ExecMainStatus") == 0 => Down::Exited,
        // Other types of unit become active only once their program has said that it is ready.
        EXITED if is_early && matches!(unit.get("Type"), "simple" | "exec" | "idle") => Down::FailedToStart,
        _ => Down::Crashed,
    }
}

/// Whether a signal ended the unit's main process.
pub fn was_killed(unit: &Unit) -> bool {
    matches!(unit.number("ExecMainCode"), KILLED | DUMPED)
}

/// How the unit's process ended, as a sentence. It is empty if systemd has nothing to add to "failed".
pub fn ending_in_words(unit: &Unit) -> String {
    let status = unit.number("ExecMainStatus");
    let signal = match status {
        1 => "HUP".into(),
        2 => "INT".into(),
        4 => "ILL".into(),
        6 => "ABRT".into(),
        7 => "BUS".into(),
        9 => "KILL".into(),
        11 => "SEGV".into(),
        15 => "TERM".into(),
        other => other.to_string(),
    };
    match (unit.get("Result"), unit.number("ExecMainCode")) {
        ("oom-kill", _) => "The kernel killed it for want of memory.".into(),
        ("timeout", _) => "It took longer than systemd allows.".into(),
        ("watchdog", _) => "It stopped answering systemd's watchdog.".into(),
        (_, KILLED) => format!("It was killed by the signal {signal}."),
        (_, DUMPED) => format!("It died of the signal {signal}, and left a core dump."),
        (_, EXITED) if status != 0 => format!("It exited with status {status}."),
        ("success" | "exit-code" | "resources" | "", _) => String::new(),
        (result, _) => format!("systemd gives the result as {result}."),
    }
}
