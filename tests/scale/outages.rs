//! The database goes away, and comes back.

use std::time::Duration;

use futures::FutureExt;
use loopbot_model::Reason;
use tokio::time::timeout;

use super::fleet::{Fleet, in_time};
use super::relay::{Link, Relay};
use crate::faults::site::{mark, slow_command};
use crate::terminal::desk::Running;

async fn two_replicas_behind_a_relay(fleet: &Fleet) -> (Relay, [Running; 2]) {
    let relay = Relay::to(fleet.database.as_deref().expect("a database")).await;
    let keys = format!("database = '{}'", relay.url);
    (relay, [fleet.replica_with("a", &keys).await, fleet.replica_with("b", &keys).await])
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn meanwhile_nothing_is_acknowledged_and_afterwards_all_goes_on() {
    let fleet = Fleet::new().await;
    fleet.add_plan("slow", &[&slow_command(), &mark("second")]);
    fleet.add_plan("fix", &[&mark("fixed")]);
    let (relay, replicas) = two_replicas_behind_a_relay(&fleet).await;
    fleet.start("slow").await;
    fleet.slack.approve(&fleet.slack.card("slow").await).await;
    fleet.marked("began").await;
    fleet.start("fix").await;
    let in_slack = fleet.slack.card("fix").await;
    let in_telegram = fleet.telegram.card("fix").await;

    relay.set(Link::Cut);
    fleet.desk.write("go", "");
    let mut press = std::pin::pin!(fleet.telegram.approve(&in_telegram));
    // Longer than any lease.
    let either = futures::future::select(Box::pin(fleet.slack.approve(&in_slack)), &mut press).map(drop);
    assert!(timeout(Duration::from_secs(12), either).await.is_err());
    assert_eq!((fleet.ledger(), fleet.slack.fake.sockets()), (vec!["began".into(), "ended".into()], 0));
    assert!(replicas.iter().all(|replica| replica.log().contains("cannot renew this replica's lease")));

    relay.set(Link::Up);
    press.await;
    let all_verified =
        async || fleet.runs().await.iter().all(|run| run.reason() == Some(Reason::PlanVerified)).then_some(());
    in_time("both plans to pass", all_verified).await;
    in_time("both sockets", async || (fleet.slack.fake.sockets() == 2).then_some(())).await;
    assert_eq!(fleet.ledger().len(), 4);
    assert!(replicas.iter().all(|replica| !replica.log().contains("gone silent")), "neither has blamed the other");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn connections_that_go_silent_are_given_up() {
    let fleet = Fleet::new().await;
    fleet.add_plan("fix", &[&mark("fixed")]);
    let (relay, replicas) = two_replicas_behind_a_relay(&fleet).await;
    fleet.start("fix").await;
    let card = fleet.slack.card("fix").await;
    relay.set(Link::Forgotten);
    let is_back = |replica: &Running| replica.log().contains("has a lease again");
    in_time("both to recover", async || replicas.iter().all(is_back).then_some(())).await;
    fleet.slack.approve(&card).await;
    fleet.ends(Reason::PlanVerified).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_commit_whose_answer_is_lost_still_starts_its_command_once() {
    let fleet = Fleet::new().await;
    fleet.add_plan("fix", &[&mark("fixed")]);
    let (relay, [leader, _other]) = two_replicas_behind_a_relay(&fleet).await;
    fleet.start("fix").await;
    let card = fleet.telegram.card("fix").await;
    relay.lose_the_next_decisions_answer();
    fleet.telegram.approve(&card).await;
    fleet.ends(Reason::PlanVerified).await;
    assert_eq!(fleet.ledger(), ["fixed"]);
    assert!(leader.log().contains("a commit that the database did not confirm has happened"), "{}", leader.log());
}
