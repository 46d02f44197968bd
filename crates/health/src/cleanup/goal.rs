//! How much a cleanup must free, and how the host can tell that it has.

use crate::fix::Condition;
use crate::host::clear_level;
use crate::survey::Measure;
use crate::words::{self, shell_word};

/// A plan aims for this share of the limit, so that the finding is not back within hours.
const AIMS_AT: f64 = 0.89;

/// How the amount in use is measured on the host.
pub enum Gauge {
    /// Measured with `df`, as a share of this capacity.
    Filesystem { capacity: u64 },
    /// Measured with `df`, by how much of this capacity is still available. A dataset's own percentage says nothing
    /// about its pool.
    Pool { capacity: u64 },
    /// Measured with `du`.
    Folder,
}

pub struct Goal {
    /// The mount point, or the log folder.
    pub path: String,
    /// The folders to search. All are on one filesystem or pool.
    pub folders: Vec<String>,
    /// The entries of `USUAL_PLACES` that lie on this filesystem. They usually hold logs, dumps and temporary files.
    pub usual_places: Vec<&'static str>,
    pub measure: Measure,
    pub gauge: Gauge,
    pub used: u64,
    /// The limit is a percentage for a filesystem or a pool, and is in kB for a folder.
    pub limit: u64,
    /// The kB that are available for a compressed copy.
    pub room: u64,
}

impl Goal {
    pub const USUAL_PLACES: [&str; 8] = [
        "/var/log",
        "/var/lib/systemd/coredump",
        "/var/crash",
        "/var/cache",
        "/var/lib/docker/containers",
        "/var/lib/php",
        "/var/tmp",
        "/tmp",
    ];

    pub fn is_whole_filesystem(&self) -> bool {
        !matches!(self.gauge, Gauge::Folder)
    }

    /// Converts a level in the unit of `limit` to an amount of kB or inodes.
    fn amount(&self, level: f64) -> u64 {
        match self.gauge {
            Gauge::Filesystem { capacity } | Gauge::Pool { capacity } => {
                (capacity as f64 * level.floor() / 100.0) as u64
            }
            Gauge::Folder => level as u64,
        }
    }

    pub fn over_the_limit(&self) -> u64 {
        self.used.saturating_sub(self.amount(self.limit as f64))
    }

    /// The amount that must be freed for the finding to close.
    pub fn needed(&self) -> u64 {
        self.used.saturating_sub(self.amount(clear_level(self.limit as f64)))
    }

    /// The amount that a plan tries to free, which leaves a margin below the limit.
    pub fn wanted(&self) -> u64 {
        self.used.saturating_sub(self.amount(self.limit as f64 * AIMS_AT))
    }

    /// "/var is at most 87% full", "/var uses about 87% of its inodes" or "/srv/log holds more than 990 MB".
    fn level_in_words(&self, qualifier: &str, level: u64) -> String {
        let path = &self.path;
        match (&self.gauge, self.measure) {
            (Gauge::Folder, _) => format!("{path} holds {qualifier} {}", words::size(level)),
            (_, Measure::Kilobytes) => format!("{path} is {qualifier} {level}% full"),
            (_, Measure::Inodes) => format!("{path} uses {qualifier} {level}% of its inodes"),
        }
    }

    fn df(&self, column: &str) -> String {
        let unit = if self.measure == Measure::Inodes { "i" } else { "k" };
        format!("$(df -P{unit} {} | awk 'NR==2 {{print {column}}}')", shell_word(&self.path))
    }

    /// Builds a shell test that the amount in use is above `amount` or, if `is_above` is false, that it is not.
    fn test_amount(&self, is_above: bool, amount: u64) -> String {
        let (operator, reversed) = if is_above { ("-gt", "-lt") } else { ("-le", "-ge") };
        match self.gauge {
            Gauge::Filesystem { .. } => format!("test {} {operator} {amount}", self.df("$3")),
            Gauge::Pool { capacity } => {
                format!("test {} {reversed} {}", self.df("$4"), capacity.saturating_sub(amount))
            }
            Gauge::Folder => format!("test $(du -skx {} | cut -f1) {operator} {amount}", shell_word(&self.path)),
        }
    }

    fn test_level(&self, is_above: bool, level: u64) -> String {
        match self.gauge {
            Gauge::Filesystem { .. } => {
                format!("test {} {} {level}", self.df("$5+0"), if is_above { "-gt" } else { "-le" })
            }
            Gauge::Pool { .. } | Gauge::Folder => self.test_amount(is_above, self.amount(level as f64)),
        }
    }

    pub fn is_still_over(&self) -> Condition {
        let level = clear_level(self.limit as f64) as u64;
        Condition::new(self.level_in_words("more than", level), self.test_level(true, level))
    }

    /// The condition that verifies a plan which promises to free this much. If that is too little to close the finding,
    /// the plan passes once it has freed half of what it promised.
    pub fn is_met_by(&self, frees: u64) -> Condition {
        // ZFS frees space in the background.
        let wait = if matches!(self.gauge, Gauge::Pool { .. }) { "sleep 15 && " } else { "" };
        if frees >= self.needed() {
            let words = self.level_in_words("at most", self.limit);
            return Condition::new(words, wait.to_owned() + &self.test_level(false, self.limit));
        }
        let words = format!("at least {} has been freed", self.measure.in_words(frees / 2));
        Condition::new(words, wait.to_owned() + &self.test_amount(false, self.used.saturating_sub(frees / 2)))
    }

    pub fn effect_in_words(&self, frees: u64) -> String {
        let left = self.used.saturating_sub(frees);
        let level = match self.gauge {
            Gauge::Filesystem { capacity } | Gauge::Pool { capacity } => words::percent(left, capacity).min(100),
            Gauge::Folder => left,
        };
        let shortfall = if frees < self.over_the_limit() { ", which is not enough" } else { "" };
        let after = self.level_in_words("about", level);
        format!("This frees about {}{shortfall}. Afterwards, {after}.", self.measure.in_words(frees))
    }
}
