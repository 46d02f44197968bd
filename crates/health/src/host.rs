//! A host as the rules see it: the facts collected so far, its settings, and its earlier findings.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::time::Duration;

use chrono::DateTime;
use loopbot_model::{BuiltinInput, Finding, Measurement, PastFinding};

use crate::facts::{Answer, Facts, Probe};
use crate::settings::Settings;

/// An open finding closes only once its value falls to this share of the limit, so a value at the limit does not flap.
const CLEARS_AT: f64 = 0.97;
/// Trouble that is back within this time of its fix was not cured by that fix.
const RELAPSE: Duration = Duration::from_secs(3600);
/// A fix is dated by the end of its plan, and a service that it started may have died up to this much earlier.
const LENGTH_OF_A_PLAN: Duration = Duration::from_secs(15);

/// Why a rule has no answer.
#[derive(Debug)]
pub enum Unknown {
    /// The rule has asked for a fact that is yet to be collected.
    Pending,
    /// A fact that the rule needs could not be collected. The reason is a clause that can follow "because".
    Failed(String),
}

pub type Result<T> = std::result::Result<T, Unknown>;

/// Collects results, and evaluates all of them first, so that every fact that they need comes in one session.
pub fn all<T>(results: impl IntoIterator<Item = Result<T>>) -> Result<Vec<T>> {
    let results: Vec<_> = results.into_iter().collect();
    results.into_iter().collect()
}

pub struct Host<'a> {
    pub settings: &'a Settings,
    input: &'a BuiltinInput,
    facts: &'a Facts,
    wanted: RefCell<BTreeSet<Probe>>,
    skipped: RefCell<Vec<String>>,
    measured: RefCell<Vec<Measurement>>,
}

/// What kind of host it is, and who the bot is there.
pub struct About<'a> {
    /// Seconds since 1970, by the host's own clock.
    pub time: i64,
    pub uptime: i64,
    pub uid: u32,
    pub user: &'a str,
    /// The group that the ssh user has to itself.
    pub own_gid: Option<u32>,
    pub syslog_gid: Option<u32>,
    pub has_systemd: bool,
    pub is_container: bool,
    pub has_gnu_tools: bool,
    /// Whether an approved command will find the programs of /usr/sbin.
    pub has_sbin_in_path: bool,
}

impl<'a> Host<'a> {
    pub fn new(settings: &'a Settings, input: &'a BuiltinInput, facts: &'a Facts) -> Self {
        Self {
            settings,
            input,
            facts,
            wanted: RefCell::default(),
            skipped: RefCell::default(),
            measured: RefCell::default(),
        }
    }

    /// The probes that were asked for and have no answer yet.
    pub fn into_wanted(self) -> BTreeSet<Probe> {
        self.wanted.into_inner()
    }

    pub fn answer(&self, probe: Probe) -> Result<&'a Answer> {
        self.facts.get(&probe).ok_or_else(|| {
            self.wanted.borrow_mut().insert(probe);
            Unknown::Pending
        })
    }

    /// What a collector's function printed, however it ended.
    pub fn ask(&self, function: &str, arguments: &[&str]) -> Result<&'a Answer> {
        self.answer(Probe::new(function, arguments))
    }

    /// What a collector's function printed, if it passed.
    pub fn read(&self, function: &str, arguments: &[&str]) -> Result<&'a Answer> {
        let answer = self.ask(function, arguments)?;
        if answer.passed() { Ok(answer) } else { Err(Unknown::Failed(answer.trouble())) }
    }

    pub fn about(&self) -> Result<About<'a>> {
        let answer = self.read("about_host", &[])?;
        let unreadable = || Unknown::Failed("the host did not give its time and the user's id".into());
        Ok(About {
            time: answer.number("time").ok_or_else(unreadable)?,
            uptime: answer.number("uptime").unwrap_or_default(),
            uid: answer.number("uid").ok_or_else(unreadable)?,
            user: answer.field("user").unwrap_or("the ssh user"),
            own_gid: answer.number("own_gid"),
            syslog_gid: answer.number("syslog_gid"),
            has_systemd: answer.has_line("systemd=yes"),
            is_container: answer.has_line("container=yes"),
            has_gnu_tools: answer.has_line("gnu_tools=yes"),
            has_sbin_in_path: answer.has_line("sbin_in_path=yes"),
        })
    }

    /// Formats a time as "at 03:12 UTC", or as "on 29 Dec at 03:12 UTC" if it was not today.
    pub fn when(&self, time: i64) -> Result<String> {
        let local = |time| DateTime::from_timestamp(time, 0).unwrap_or_default().with_timezone(&self.input.timezone);
        let is_today = local(time).date_naive() == local(self.about()?.time).date_naive();
        Ok(local(time).format(if is_today { "at %H:%M %Z" } else { "on %-d %b at %H:%M %Z" }).to_string())
    }

    /// Formats a time as a date, such as "29 Dec 2026".
    pub fn day(&self, time: i64) -> String {
        let time = DateTime::from_timestamp(time, 0).unwrap_or_default();
        time.with_timezone(&self.input.timezone).format("%-d %b %Y").to_string()
    }

    pub fn ignores(&self, key: &str) -> bool {
        self.settings.ignore.is_match(key)
    }

    pub fn push_backs(&self) -> usize {
        self.input.push_backs as usize
    }

    fn past(&self, key: &str) -> Option<&'a PastFinding> {
        self.input.history.iter().find(|past| past.finding.key == key)
    }

    pub fn open_findings(&self) -> impl Iterator<Item = &'a Finding> {
        self.input.history.iter().filter(|past| past.open_for.is_some()).map(|past| &past.finding)
    }

    /// Returns the open finding with this key, as the last inspection reported it. A check that cannot tell whether the
    /// trouble is over reports it again.
    pub fn still_open(&self, key: &str) -> Option<Finding> {
        self.open_findings().find(|finding| finding.key == key).cloned()
    }

    /// Marks as skipped each open finding of this kind whose target (the part of its key after the colon) was not
    /// inspected. Such a finding is closed as no longer checked, and is not called resolved.
    pub fn skip_unless(&self, kind: &str, was_looked_at: impl Fn(&str) -> bool) {
        let is_skipped = |key: &&String| {
            let (own_kind, target) = key.split_once(':').unwrap_or((key, ""));
            own_kind == kind && !was_looked_at(target)
        };
        let faults = self.open_findings().filter(|open| !open.unchecked);
        self.skipped.borrow_mut().extend(faults.map(|open| &open.key).filter(is_skipped).cloned());
    }

    pub fn take_skipped(&self) -> Vec<String> {
        self.skipped.take()
    }

    /// Notes a value for trends and charts.
    pub fn measure(&self, key: &str, value: f64, unit: &str, limit: f64) {
        let mut measured = self.measured.borrow_mut();
        let is_wanted = !self.ignores(key) && measured.len() < Measurement::MOST && key.chars().count() <= 200;
        measured.extend(Measurement::new(key, value, unit, limit).filter(|_| is_wanted));
    }

    pub fn take_measured(&self) -> Vec<Measurement> {
        self.measured.take()
    }

    /// Returns the hours until a percentage that is measured under this key reaches 100, if it is growing steadily.
    pub fn hours_until_full(&self, key: &str, now: f64) -> Option<f64> {
        let trend = self.input.trends.iter().find(|trend| trend.key == key)?;
        crate::forecast::hours_until_full(&trend.points, now, self.past(key).and_then(|past| past.since_fix))
    }

    /// Whether a value is high enough to report. While its finding is open, the value must fall a little below the
    /// limit to clear. After a fix, it need only be within the limit.
    pub fn is_over(&self, key: &str, value: f64, limit: f64) -> bool {
        let is_open_and_unfixed = |past: &PastFinding| {
            past.open_for.is_some_and(|open_for| past.since_fix.is_none_or(|since_fix| since_fix > open_for))
        };
        value > if self.past(key).is_some_and(is_open_and_unfixed) { clear_level(limit) } else { limit }
    }

    /// Returns when this trouble was last fixed, by the host's clock, if it came back soon after that fix or never went
    /// away. `began` is when it came back, if the host has recorded that.
    pub fn failed_fix(&self, key: &str, began: Option<i64>) -> Result<Option<i64>> {
        let Some((past, since_fix)) = self.past(key).and_then(|past| Some((past, past.since_fix?))) else {
            return Ok(None);
        };
        let now = self.about()?.time;
        let is_relapse = match began.map(|began| Duration::from_secs(now.saturating_sub(began).max(0).unsigned_abs())) {
            Some(age) => age <= since_fix + LENGTH_OF_A_PLAN && since_fix.saturating_sub(age) <= RELAPSE,
            None => since_fix.saturating_sub(past.open_for.unwrap_or_default()) <= RELAPSE,
        };
        Ok(is_relapse.then(|| now.saturating_sub_unsigned(since_fix.as_secs())))
    }
}

/// The value at which an open finding closes.
pub fn clear_level(limit: f64) -> f64 {
    limit * CLEARS_AT
}

/// Returns a sentence that states a limit in percent. If the value is within the limit, the sentence explains why the
/// finding is still open.
pub fn limit_in_words(percent: u64, limit: u64) -> String {
    match percent > limit {
        true => format!("The limit is {limit}%."),
        false => {
            format!("It has been over the limit of {limit}%, and clears at {}%.", clear_level(limit as f64).floor())
        }
    }
}
