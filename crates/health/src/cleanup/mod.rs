//! Plans that free space or inodes, with the least harm that is enough.
//!
//! Each source knows one kind of thing that may go, and proposes an action that frees up to a given amount. The first
//! plan uses the least harmful sources that together clear the finding, and each push-back goes one source further.

mod actor;
mod caches;
mod data;
mod files;
mod goal;
mod logs;
mod old_files;
mod selection;
mod sessions;
mod temporary;

use std::cell::RefCell;
use std::cmp::Reverse;

use loopbot_model::Risk;

pub use self::files::{DeletedFile, OpenFiles, Search};
use self::files::{File, Listing};
pub use self::goal::{Gauge, Goal};
use self::logs::Log;
use crate::fix::{Condition, Fix, Proposal};
use crate::host::{Host, Result};
use crate::rights::Allowed;
use crate::survey::Measure;
use crate::words;

/// More reasons than this do not fit on a phone.
const MOST_OBSTACLES: usize = 3;

/// One way to free some of what is needed.
#[derive(Clone)]
struct Action {
    rule: &'static str,
    title: String,
    /// A sentence that describes what the action touches.
    evidence: String,
    frees: u64,
    loses: Option<String>,
    only_if: Vec<Condition>,
    commands: Vec<String>,
}

/// What an action works on. A plan has at most one action for each subject.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Subject {
    PackageCache,
    RotatedLogs,
    CoreDumps,
    Tmp,
    VarTmp,
    Sessions,
    LiveLogs,
    DeletedLog,
    Journal,
}

/// Proposes an action that frees up to this much, if it has one.
type Source = fn(&Cleanup, u64) -> Result<Option<Action>>;

/// The sources, ordered from the least harmful to the most.
const SOURCES: [(Subject, Source); 11] = [
    (Subject::PackageCache, caches::package_cache),
    (Subject::RotatedLogs, logs::compress_rotated),
    (Subject::CoreDumps, old_files::core_dumps),
    (Subject::Tmp, |cleanup, amount| temporary::old_files(cleanup, "/tmp", amount)),
    (Subject::VarTmp, |cleanup, amount| temporary::old_files(cleanup, "/var/tmp", amount)),
    (Subject::Sessions, sessions::old_sessions),
    (Subject::LiveLogs, logs::compress_live),
    (Subject::RotatedLogs, old_files::rotated_logs),
    (Subject::DeletedLog, logs::empty_deleted),
    (Subject::Journal, caches::journal),
    (Subject::LiveLogs, logs::empty_live),
];

/// What the sources work from.
struct Cleanup<'a> {
    host: &'a Host<'a>,
    goal: &'a Goal,
    listing: &'a Listing<'a>,
    open: &'a OpenFiles<'a>,
    /// The configured log folders, with symbolic links resolved.
    log_dirs: Vec<&'a str>,
    logs: Vec<Log<'a>>,
    /// The reasons why actions were not offered. People are shown them if there is no plan.
    obstacles: RefCell<Vec<String>>,
}

impl Cleanup<'_> {
    fn note(&self, obstacle: String) {
        let mut obstacles = self.obstacles.borrow_mut();
        if !obstacles.contains(&obstacle) {
            obstacles.push(obstacle);
        }
    }

    /// Returns the value if it is allowed. Otherwise it records the obstacle and returns `None`.
    fn allowed_or_note<T>(&self, allowed: Allowed<T>) -> Option<T> {
        allowed.map_err(|obstacle| self.note(obstacle)).ok()
    }

    /// Returns the time that many days ago, in seconds since 1970. It is rounded down to the hour, so that a card shows
    /// a plain time.
    fn days_ago(&self, days: i64) -> Result<i64> {
        Ok(self.host.about()?.time.saturating_sub(days * 86_400) / 3600 * 3600)
    }

    /// What removing this file frees.
    fn amount_of(&self, file: &File) -> u64 {
        if self.goal.measure == Measure::Inodes { 1 } else { file.kb }
    }

    /// The source's action, if it frees enough to be worth a line on a card.
    fn action(&self, (subject, source): (Subject, Source), amount: u64) -> Result<Option<Action>> {
        let is_a_log = matches!(subject, Subject::RotatedLogs | Subject::LiveLogs);
        if amount == 0 || !(is_a_log || self.goal.is_whole_filesystem()) {
            return Ok(None);
        }
        Ok(source(self, amount)?.filter(|action| action.frees > 0 && action.frees >= self.goal.needed() / 20))
    }

    /// Returns the action of the source at `last` alone, if that frees enough. Otherwise it combines as many of the
    /// sources up to `last` as it takes.
    fn actions_up_to(&self, last: usize) -> Result<Vec<Action>> {
        let needed = self.goal.needed();
        let wanted = self.goal.wanted();
        match self.action(SOURCES[last], wanted)? {
            None => return Ok(Vec::new()),
            Some(alone) if alone.frees >= needed => return Ok(vec![alone]),
            Some(_) => {}
        }
        let mut actions: Vec<Action> = Vec::new();
        for (position, source) in SOURCES[..=last].iter().enumerate() {
            let is_replaced =
                SOURCES[position + 1..=last].iter().any(|later| later.0 == source.0 && self.offers(*later));
            if !is_replaced && total(&actions) < needed {
                actions.extend(self.action(*source, wanted.saturating_sub(total(&actions)))?);
            }
        }
        Ok(actions)
    }

    /// Whether the source has an action. Every source up to the last has been asked before this is called, so no fact
    /// can still be missing.
    fn offers(&self, source: (Subject, Source)) -> bool {
        matches!(self.action(source, self.goal.wanted()), Ok(Some(_)))
    }

    fn fix(&self, cause: &str, actions: Vec<Action>) -> Fix {
        let frees = total(&actions);
        let goal = self.goal;
        let titles =
            actions.iter().enumerate().map(|(position, action)| match (position, action.title.split_at_checked(1)) {
                (1.., Some((first, rest))) => first.to_lowercase() + rest,
                _ => action.title.clone(),
            });
        let effect = goal.effect_in_words(frees);
        let evidence = actions.iter().map(|action| action.evidence.as_str());
        let pins = actions.iter().flat_map(|action| action.only_if.clone());
        Fix {
            rule: actions.iter().map(|action| action.rule).collect::<Vec<_>>().join("+"),
            title: words::and(titles),
            why: format!("{cause}\n{}", words::sentences(evidence.chain([effect.as_str()]))),
            risk: Risk::Low,
            loses: actions.iter().filter_map(|action| action.loses.clone()).collect(),
            only_if: [goal.is_still_over()].into_iter().chain(pins).collect(),
            commands: actions.iter().flat_map(|action| action.commands.clone()).collect(),
            passes_if: goal.is_met_by(frees),
        }
    }
}

fn total(actions: &[Action]) -> u64 {
    actions.iter().fold(0, |sum, action| sum.saturating_add(action.frees))
}

/// Proposes fixes that meet the goal. `cause` says what takes the space, and each proposal's text begins with it.
pub fn plan(host: &Host, goal: &Goal, cause: &str) -> Result<Proposal> {
    let log_dirs = crate::host::all(host.settings.log_dirs.iter().map(|folder| host.ask("resolve_path", &[folder])));
    let listing = Listing::of(host, goal)?;
    let log_dirs: Vec<_> = log_dirs?.into_iter().filter(|path| path.passed()).map(|path| path.text.as_str()).collect();
    // If every file belongs to the ssh user, sudo is not used to see which of them are open.
    let own_uid = host.about()?.uid;
    let is_all_own = !goal.is_whole_filesystem() && listing.files.iter().all(|file| file.uid == own_uid);
    let open = OpenFiles::of(host, if is_all_own { Search::AsOwnUser } else { Search::AsRoot })?;
    let obstacles = RefCell::default();
    let mut cleanup = Cleanup { host, goal, listing: &listing, open: &open, log_dirs, logs: Vec::new(), obstacles };
    cleanup.logs = logs::among(&cleanup)?;

    let (mut enough, mut partial): (Vec<Vec<Action>>, Vec<Vec<Action>>) = Default::default();
    let commands = |actions: &[Action]| actions.iter().flat_map(|action| action.commands.clone()).collect::<Vec<_>>();
    for last in 0..SOURCES.len() {
        let actions = cleanup.actions_up_to(last)?;
        if actions.is_empty() || enough.iter().chain(&partial).any(|other| commands(other) == commands(&actions)) {
            continue;
        }
        if total(&actions) >= goal.needed() {
            enough.push(actions);
        } else if total(&actions) >= goal.needed() / 10 {
            partial.push(actions);
        }
        if enough.len() > host.push_backs() {
            break;
        }
    }
    // Of the plans that fall short, one that gets within the limit is as good as any larger one.
    partial.sort_by_key(|actions| Reverse(total(actions).min(goal.over_the_limit().max(1))));
    let fixes: Vec<_> = enough.into_iter().chain(partial).map(|actions| cleanup.fix(cause, actions)).collect();
    if !fixes.is_empty() {
        return Ok(Proposal::Fixes(fixes));
    }
    let needed = goal.measure.in_words(goal.needed());
    let verdict = format!(
        "No rule can safely free the {needed} needed: rules remove only logs, caches, core dumps and old temporary files."
    );
    let obstacles = cleanup.obstacles.take().into_iter().take(MOST_OBSTACLES);
    Ok(Proposal::none(
        [cause.to_owned(), verdict].into_iter().chain(obstacles).chain(listing.caveat.map(str::to_owned)),
    ))
}
