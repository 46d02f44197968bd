//! A press counts once, and is acknowledged only when it is stored.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use loopbot_model::Reason;
use loopbot_store::Moment;
use tokio_util::sync::CancellationToken;

use super::team::*;

/// Once armed, it holds every commit of a run's at one moment, until it is released.
#[derive(Default)]
struct Trap {
    armed: AtomicBool,
    sprung: CancellationToken,
    released: CancellationToken,
}

impl Trap {
    /// A team whose card is out, and whose next commit will be held.
    async fn at_a_card(moment: Moment) -> (Team, Arc<Self>) {
        let mut team = Team::new().await;
        let trap = Arc::<Self>::default();
        team.add_loop(&fix());
        let shared = trap.clone();
        team.launch(
            team.clients(),
            Some(Arc::new(move |commit| Box::pin(shared.clone().hold(commit.moves_a_run && commit.moment == moment)))),
        );
        team.connected().await;
        team.slack.ask(ANA, "run fix").await;
        team.open_gate().await;
        team.delivered().await;
        trap.armed.store(true, Ordering::SeqCst);
        (team, trap)
    }

    async fn hold(self: Arc<Self>, is_the_moment: bool) {
        if is_the_moment && self.armed.load(Ordering::SeqCst) {
            self.sprung.cancel();
            self.released.cancelled().await;
        }
    }

    async fn springs_on(&self, input: impl Future<Output = ()>) {
        // Long enough for an acknowledgement that must not come.
        let held = async {
            self.sprung.cancelled().await;
            tokio::time::sleep(Duration::from_millis(300)).await;
        };
        tokio::select! {
            () = input => panic!("it was acknowledged before its commit had returned"),
            () = held => {}
        }
    }
}

#[tokio::test]
async fn a_press_is_neither_acknowledged_nor_acted_on_until_it_is_stored() {
    for here in 0..2 {
        let (team, trap) = Trap::at_a_card(Moment::Before).await;
        let room = &team.rooms()[here];
        let card = room.card().await;
        let mut press = std::pin::pin!(room.fake.press(room.id(ANA), &card, "Approve"));
        trap.springs_on(&mut press).await;
        assert!(team.decisions().await.is_empty() && team.ledger().is_empty());

        trap.released.cancel();
        press.await;
        assert_eq!(team.decisions().await.len(), 1);
        team.finish().await;
    }
}

#[tokio::test]
async fn telegram_sends_a_press_again_that_a_crash_kept_from_the_store() {
    let (mut team, trap) = Trap::at_a_card(Moment::Before).await;
    trap.springs_on(team.telegram.fake.press(ANA.telegram, &team.telegram.card().await, "Approve")).await;
    team.crash().await;
    assert_eq!(team.decisions().await, [""; 0]);

    team.serve().await;
    assert_eq!(team.ending().await, Reason::PlanVerified);
    assert_eq!(team.ledger(), ["fixed"]);
    team.finish().await;
}

#[tokio::test]
async fn a_stored_command_that_telegram_sends_again_counts_once() {
    let (mut team, trap) = Trap::at_a_card(Moment::After).await;
    team.add_loop(&manifest("ask", "  - id: review\n    gate: { prompt: Go on }\noverlap: allow"));
    trap.springs_on(team.telegram.fake.command(ANA.telegram, OPS.telegram, "run ask")).await;
    team.crash().await;

    team.serve().await;
    team.telegram.sees("Started ask #1").await;
    let runs = team.telegram.ask(ANA, "runs ask").await;
    assert_eq!(runs.lines().count(), 1, "{runs}");
    team.finish().await;
}

#[tokio::test]
async fn a_second_press_is_told_who_came_first() {
    let team = Team::with(&fix()).await;
    team.slack.ask(ANA, "run fix").await;
    let card = team.slack.card().await;
    team.slack.press(ANA, &card, "Approve").await;
    for (who, label) in [(ANA, "Approve"), (BO, "Approve"), (BO, "Reject"), (BO, "Push back")] {
        says(&team.slack.press(who, &card, label).await, &["is closed", "Approved by ana in Slack"]);
    }
    team.ending().await;
    assert_eq!((team.ledger().len(), team.decisions().await.len(), team.refusals().await.len()), (1, 1, 4));
    team.finish().await;
}

#[tokio::test]
async fn presses_at_the_same_moment_make_one_decision() {
    let team = Team::with(&fix()).await;
    let mut approvals = 0;
    for (number, labels) in (1..).zip([["Approve", "Approve"], ["Approve", "Reject"], ["Reject", "Approve"]]) {
        team.slack.ask(CY, "run fix").await;
        let name = format!("fix #{number}");
        let in_slack = team.slack.card_saying(&name).await;
        let in_telegram = team.telegram.card_saying(&name).await;
        let answers = tokio::join!(
            team.slack.press(ANA, &in_slack, labels[0]),
            team.slack.press(BO, &in_slack, labels[0]),
            team.telegram.press(ANA, &in_telegram, labels[1]),
            team.telegram.press(BO, &in_telegram, labels[1]),
        );
        let taken: Vec<_> = <[String; 4]>::from(answers).into_iter().filter(|each| !each.contains("closed")).collect();
        assert_eq!((taken.len(), team.decisions().await.len()), (1, number), "{taken:?}");

        let was_approved = taken[0].starts_with("Approved");
        assert_eq!(team.ending().await, if was_approved { Reason::PlanVerified } else { Reason::Rejected });
        approvals += usize::from(was_approved);
        assert_eq!(team.ledger().len(), approvals);
    }
    team.finish().await;
}

#[tokio::test]
async fn a_press_counts_after_the_links_were_cut() {
    let team = Team::with(&fix().replace("expires: 4h", "quorum: 2")).await;
    team.slack.ask(CY, "run fix").await;
    for (room, who) in team.rooms().into_iter().zip([ANA, BO]) {
        let card = room.card().await;
        room.fake.drop_link();
        room.press(who, &card, "Approve").await;
    }
    assert_eq!(team.ending().await, Reason::PlanVerified);
    team.finish().await;
}
