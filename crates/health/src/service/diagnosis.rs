//! Why a service is down, and whether that still stands in the way of a start.

use super::config_test::{self, ConfigTest};
use super::journal;
use super::obstacle::{self, Obstacle};
use super::state::{self, Down};
use super::units::{Unit, Units};
use crate::facts::{Answer, Status};
use crate::fix::Condition;
use crate::host::{Host, Result};
use crate::{logs, words};

#[derive(Default)]
pub struct Diagnosis {
    /// Sentences that give the causes, with the most telling one first.
    causes: Vec<String>,
    /// Sentences that say what could not be inspected.
    caveats: Vec<String>,
    /// Whether a start is bound to fail as things stand.
    pub blocks_a_start: bool,
    /// What a precheck must find unchanged, besides the service's state.
    pub only_if: Vec<Condition>,
    /// systemd has given up on the unit, or may have, and will refuse to start it until it is reset.
    pub may_be_at_start_limit: bool,
}

impl Diagnosis {
    /// The causes, then what the caller has to add, and then the caveats.
    pub fn in_words(&self, remark: &str) -> String {
        words::sentences([&words::sentences(&self.causes), remark, &words::sentences(&self.caveats)])
    }

    fn block(&mut self, cause: String) {
        self.causes.push(cause);
        self.blocks_a_start = true;
    }

    /// Diagnoses a service by its config test alone, which is all that can be done if it has no journal.
    pub fn of_config(host: &Host, service: &str, unit: Option<&Unit>) -> Result<Self> {
        let mut diagnosis = Self::default();
        match config_test::run(host, service, unit)? {
            ConfigTest::None => {}
            ConfigTest::NotAllowed => diagnosis.caveats.push("Its config could not be tested without sudo.".into()),
            ConfigTest::Passed(condition) => diagnosis.only_if.push(condition),
            ConfigTest::Failed(complaint) => diagnosis.block(complaint),
        }
        Ok(diagnosis)
    }

    pub fn of_unit(host: &Host, units: &Units, unit: &Unit, down: Down) -> Result<Self> {
        let is_unloadable = matches!(unit.get("LoadState"), "bad-setting" | "error");
        let has_an_error = is_unloadable
            || !matches!(down, Down::Stopped | Down::NeverStarted | Down::LackedADependency | Down::Masked);
        let log = has_an_error.then(|| host.ask("unit_log", &[unit.id()])).transpose();
        let mut diagnosis = Self::of_config(host, unit.name(), Some(unit))?;
        let log = log?;
        // On Debian 12, a unit that has hit the limit can still give its last exit as its result.
        diagnosis.may_be_at_start_limit = unit.get("ActiveState") == "failed"
            && (unit.get("Result") == "start-limit-hit"
                || unit.number("NRestarts") > 0
                || log.is_none_or(|log| !log.passed() || log.text.contains("repeated too quickly")));

        let is_needed = |other: &&Unit| other.list("RequiredBy").any(|id| id == unit.id());
        if let Some(needed) = units.all.iter().filter(is_needed).find(|other| other.get("ActiveState") == "failed") {
            diagnosis.block(format!("It needs {}, which has failed.", words::name(needed.name())));
        }
        match log {
            Some(log) if is_unloadable => {
                let complaints = log.text.lines().filter_map(|line| Some(line.split_once(" systemd[1]: ")?.1));
                let complaints: Vec<_> =
                    complaints.filter(|line| line.starts_with('/') || line.contains("Refusing")).collect();
                diagnosis.block(format!("systemd cannot load {}.", words::name(unit.get("FragmentPath"))));
                diagnosis.causes.push(logs::says("It", &complaints[complaints.len().saturating_sub(2)..]));
            }
            Some(log) if !diagnosis.blocks_a_start => diagnosis.read_journal(host, units, unit, down, log)?,
            _ => {}
        }
        Ok(diagnosis)
    }

    fn read_journal(&mut self, host: &Host, units: &Units, unit: &Unit, down: Down, log: &Answer) -> Result<()> {
        match log.status {
            Status::Passed => {}
            Status::NotAllowed => {
                let user = host.about()?.user;
                self.caveats.push(format!("Its journal could not be read; add {user} to the group systemd-journal."));
            }
            _ => self.caveats.push(format!("Its journal could not be read, because {}.", log.trouble())),
        }
        let lines = journal::last_run(&log.text, state::was_killed(unit));
        let errors = logs::error_lines(lines.iter().map(|line| line.text));
        let last_line = lines.last().filter(|_| errors.is_empty() && !state::was_killed(unit) && down != Down::Exited);
        self.causes.push(match last_line {
            Some(last) => logs::says("The last line of its journal", &[last.text]),
            None => logs::says("Its journal", &errors),
        });
        // An error that ended a long run may have been temporary, but an error that stopped one start will stop the
        // next too.
        if matches!(down, Down::FailedToStart | Down::CrashLoop | Down::Restarting)
            && let Some(at) = errors.last().and_then(|error| lines.iter().rposition(|line| line.text.trim() == *error))
        {
            // A program may complain of an optional file, go on, and then fail for another reason.
            let is_last_error = logs::error_lines(lines[at + 1..].iter().map(|line| line.text)).is_empty();
            match obstacle::of(host, units, unit, &lines[at], is_last_error)? {
                Some(Obstacle::Stands(sentence)) => self.block(sentence),
                Some(Obstacle::MayBeGone(sentence)) => self.causes.push(sentence),
                None => {}
            }
        }
        self.causes.push(state::ending_in_words(unit));
        Ok(())
    }
}
