//! A whole run of the shipped host-health loop, crashed on both sides of each of its commits, and then resumed.

mod fuse;
mod promises;
mod witness;

use std::fs;
use std::time::Duration;

use loopbot_model::{Reason, RunState};
use loopbot_store::Moment;

use self::fuse::{Fuse, Kind, Point};
use super::team::*;
use crate::fakes::Seen;

/// For each kind and moment. Most of a run's time goes in the `sleep 2` that checks its service.
const AT_ONCE: usize = 3;
/// The rest of the bot lives on this long, so that whatever does not wait for the commit has time to show itself.
const LAST_GASP: Duration = Duration::from_millis(150);

#[test]
fn host_health_keeps_its_promises_when_crashed_at_every_commit() {
    if !witness::is_watching() {
        return witness::run_this_test_watched();
    }
    std::thread::scope(|scope| {
        for kind in [Kind::Run, Kind::Delivery] {
            for moment in [Moment::Before, Moment::After] {
                scope.spawn(move || sweep(kind, moment));
            }
        }
    });
}

/// Crashes at ever later commits, until a run gets to its end without reaching its point.
fn sweep(kind: Kind, moment: Moment) {
    let from = |first| {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().expect("a runtime");
        let points = (first..).step_by(AT_ONCE).map(|number| Point { kind, moment, number });
        let endings = points.map_while(|point| {
            let _failure = NameOnPanic(point);
            runtime.block_on(crash_at(point))
        });
        endings.collect::<Vec<_>>()
    };
    let endings: Vec<_> = std::thread::scope(|scope| {
        let threads: Vec<_> = (1..=AT_ONCE).map(|first| scope.spawn(move || from(first))).collect();
        threads.into_iter().flat_map(|thread| thread.join().expect("the promises hold")).collect()
    });
    let unknown = endings.iter().filter(|reason| **reason == Reason::OutcomeUnknown).count();
    println!("{kind:?}, {moment:?}: {} crashes, {unknown} with an unknown outcome", endings.len());
    match kind {
        // The plans have seven lines, or six without gzip. Only a crash that cuts one off may need a person.
        Kind::Run => assert!(endings.len() >= 15 && (6..=7).contains(&unknown), "{endings:?}"),
        Kind::Delivery => assert!(endings.len() >= 10, "{endings:?}"),
    }
}

struct NameOnPanic(Point);

impl Drop for NameOnPanic {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("That was with a crash at {:?}.", self.0);
        }
    }
}

/// How the run ended, or `None` if it had no such commit.
async fn crash_at(point: Point) -> Option<Reason> {
    let mut team = on_the_scratch_host().await;
    let fuse = Fuse::at(point);
    let mut ana = OnCall::default();
    team.launch(team.clients().into_iter().map(|chat| fuse.watch(chat)).collect(), Some(fuse.hook()));
    let last_gasp = async {
        fuse.blown.cancelled().await;
        tokio::time::sleep(LAST_GASP).await;
    };
    team.connected().await;
    tokio::select! {
        () = ana.sees_it_through(&team) => {}
        () = last_gasp => {}
    }
    team.crash().await;
    promises::hold_at_any_moment(&team, &ana).await;

    let has_crashed = fuse.blown.is_cancelled();
    if has_crashed {
        team.serve().await;
        ana.sees_it_through(&team).await;
    }
    let reason = promises::hold_at_the_end(&team, &ana).await;
    assert!(has_crashed || reason == Reason::GoalMet);

    // This ends the scratch service. A command that the crash cut off has run on, and may have more to note.
    fs::remove_file(team.path("run/demo.pid")).expect("the scratch service's lifeline");
    while witness::is_in_use(&team.path("data").canonicalize().expect("a data folder")) {
        tokio::time::sleep(Duration::from_millis(250)).await;
    }
    promises::hold_at_any_moment(&team, &ana).await;
    team.finish().await;
    has_crashed.then_some(reason)
}

async fn on_the_scratch_host() -> Team {
    let team = Team::new().await;
    let demo = loopbot::demo::scratch::fill(&team.path("")).and_then(fs::read_to_string).expect("a scratch host");
    team.configure(&demo[demo.find("[hosts.").expect("a host in the demo's config")..]);
    witness::watch_the_service(&team);
    team
}

/// Someone who starts the loop and approves each card, and tries again whatever was not acknowledged.
#[derive(Default)]
struct OnCall {
    has_started_it: bool,
    pressed: Vec<Seen>,
    /// The gates of the presses that were acknowledged.
    acknowledged: Vec<String>,
}

impl OnCall {
    async fn sees_it_through(&mut self, team: &Team) {
        if team.run().await.is_none() {
            team.slack.fake.command(ANA.slack, OPS.slack, "run host-health").await;
            self.has_started_it = true;
        }
        let mut done = 0;
        loop {
            let at_rest = async || {
                let state = team.read().await.runs(None, 1).await.expect("runs").pop()?.state;
                if state == RunState::Running { None } else { team.run().await.filter(|run| run.state() == state) }
            };
            let run = team.clock.until("a gate, or the end", at_rest).await;
            let Some(gate) = run.open_gates().next() else { return team.delivered().await };
            // One fix from each chat.
            let room = if run.gates.len() == 1 { &team.slack } else { &team.telegram };
            // Telegram may yet deliver a press from before the crash, and then the card closes or is never sent.
            let is_its = |seen: &Seen| !seen.buttons.is_empty() && gate_on(seen) == gate.id.as_str();
            let card = async || match room.posts(OPS).into_iter().find(is_its) {
                None if team.run().await?.gate(&gate.id)?.is_open() => None,
                card => Some(card),
            };
            if let Some(card) = team.clock.until("a card", card).await {
                self.pressed.push(card.clone());
                room.fake.press(room.id(ANA), &card, "Approve").await;
                self.acknowledged.push(gate.id.to_string());
            }
            done += 1;
            assert!(done <= 2, "she is asked a third time");
        }
    }
}
