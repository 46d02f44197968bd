//! Any commit may be the last thing that a process does, or the first that it does not.

use std::sync::{Arc, Mutex};

use fastrand::Rng;
use loopbot_store::{Commit, CommitHook, Moment};
use tokio::sync::watch;

#[derive(Debug, Clone, Copy)]
pub enum Crashes {
    Never,
    AtRandom,
    /// Once, at this commit, counted from 1.
    At(u64, Moment),
}

pub struct Fuse {
    state: Mutex<State>,
    blown: watch::Sender<Option<Moment>>,
}

struct State {
    crashes: Crashes,
    rng: Rng,
    /// At random, it blows once in this many chances.
    odds: u32,
    commits: u64,
}

impl Fuse {
    pub fn new(crashes: Crashes, mut rng: Rng) -> Arc<Self> {
        // Some histories must be calm enough to get far.
        let odds = [30, 100, 300, 1000][rng.usize(..4)];
        Arc::new(Self { state: Mutex::new(State { crashes, rng, odds, commits: 0 }), blown: watch::Sender::new(None) })
    }

    pub fn hook(self: &Arc<Self>) -> CommitHook {
        let fuse = self.clone();
        Arc::new(move |commit| if fuse.blows(commit) { Box::pin(std::future::pending()) } else { Box::pin(async {}) })
    }

    fn blows(&self, Commit { moment, .. }: Commit) -> bool {
        let state = &mut *self.state.lock().expect("no panic");
        state.commits += u64::from(moment == Moment::Before);
        let blows = match state.crashes {
            Crashes::Never => false,
            Crashes::AtRandom => state.rng.u32(..state.odds) == 0,
            Crashes::At(commit, side) => (commit, side) == (state.commits, moment),
        };
        self.blown.send_replace(blows.then_some(moment));
        blows
    }

    /// An error says on which side of a commit the process died.
    pub async fn guard<T>(&self, work: impl Future<Output = T>) -> Result<T, Moment> {
        self.blown.send_replace(None);
        let mut blown = self.blown.subscribe();
        tokio::select! {
            biased;
            done = work => Ok(done),
            moment = blown.wait_for(Option::is_some) => Err(moment.expect("a sender").expect("a moment")),
        }
    }

    /// Gives the number of commits so far.
    pub fn remove(&self) -> u64 {
        let mut state = self.state.lock().expect("no panic");
        state.crashes = Crashes::Never;
        state.commits
    }
}
