//! Seeded histories of the service's own transactions, checked against promises 1 to 5 after each step.
//!
//! `LOOPBOT_STEPS` asks for more steps, and `LOOPBOT_SEED` names the first seed. See docs/internals/proof.md.

mod chats;
mod driver;
mod files;
mod fuse;
mod hosts;
mod oracle;
mod people;
mod stored;
mod world;

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

use loopbot_store::Moment;

use self::fuse::Crashes;
use self::world::{History, World};

/// Of one history, before it is left to come to rest.
const LENGTH: u64 = 300;

/// How often each kind of thing has happened.
type Tally = BTreeMap<String, u64>;

fn setting(name: &str) -> Option<u64> {
    Some(std::env::var(name).ok()?.parse().unwrap_or_else(|_| panic!("{name} must be a whole number")))
}

fn live(seed: u64, steps: u64, crashes: Crashes) -> History {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().expect("a runtime");
    runtime.block_on(async { World::new(seed, crashes).await.live(steps).await })
}

/// Shares out the numbers below `count`, and adds up what came of each. The first failure stops them all.
fn on_every_core(count: u64, history: impl Fn(u64) -> History + Sync) -> Tally {
    struct StopTheOthers<'a>(&'a AtomicU64, u64);
    impl Drop for StopTheOthers<'_> {
        fn drop(&mut self) {
            self.0.store(self.1, Ordering::Relaxed);
        }
    }

    let next = AtomicU64::new(0);
    let work = || {
        let _stop = StopTheOthers(&next, count);
        let numbers = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
        numbers.take_while(|number| *number < count).map(|number| history(number).tally).collect::<Vec<_>>()
    };
    let mut sum = Tally::new();
    std::thread::scope(|scope| {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        for thread in (0..cores).map(|_| scope.spawn(work)).collect::<Vec<_>>() {
            for (what, times) in thread.join().expect("every history passes").into_iter().flatten() {
                *sum.entry(what).or_default() += times;
            }
        }
    });
    sum
}

#[test]
fn random_histories_keep_the_promises() {
    let first = setting("LOOPBOT_SEED").unwrap_or(0);
    let steps = setting("LOOPBOT_STEPS").unwrap_or(6 * LENGTH);
    let began = Instant::now();
    let histories = steps.div_ceil(LENGTH);
    let tally = on_every_core(histories, |number| live(first + number, LENGTH, Crashes::AtRandom));
    println!("{histories} histories from seed {first}, in {:.0?}", began.elapsed());
    tally.iter().for_each(|(what, times)| println!("{times:>9} {what}"));

    // A simulation in which nothing happens would pass too. One history alone need not hold everything.
    let needed = ["commands started", "crashes before a commit", "crashes after a commit", "inputs delivered again"];
    let needed = needed.into_iter().chain(["votes taken: approve", "votes refused", "edits of the config"]);
    let needed = needed.chain(["runs begun: fix", "runs begun: health", "runs begun: release"]);
    let needed = needed.chain(["later hosts of a rollout begun", "plans begun in a window", "freezes"]);
    for what in needed.filter(|_| histories > 1) {
        assert!(tally.contains_key(what), "there were no {what}");
    }
}

#[test]
#[ignore = "takes minutes"]
fn one_history_keeps_them_when_crashed_on_each_side_of_each_commit() {
    let steps = setting("LOOPBOT_STEPS").unwrap_or(u64::MAX).min(100);
    let seed = setting("LOOPBOT_SEED").unwrap_or(0);
    let commits = live(seed, steps, Crashes::Never).commits;
    let tally = on_every_core(2 * commits, |number| {
        live(
            seed,
            steps,
            Crashes::At(1 + number / 2, if number.is_multiple_of(2) { Moment::Before } else { Moment::After }),
        )
    });
    println!("{steps} steps of seed {seed}, crashed before and after each of their {commits} commits");
    assert_eq!([tally["crashes before a commit"], tally["crashes after a commit"]], [commits; 2]);
}

#[test]
fn a_seed_always_gives_the_same_history() {
    let events = |seed| live(seed, 50, Crashes::AtRandom).events;
    let first = events(1);
    assert_eq!(first, events(1));
    assert_ne!(first, events(2));
}
