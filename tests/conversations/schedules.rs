//! Each due time is run once, skipped on purpose, or shown as missed.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use loopbot_model::Reason;
use loopbot_store::CommitHook;
use tokio_util::sync::CancellationToken;

use super::team::*;

fn tick() -> String {
    hourly("tick", &mark("tick"))
}

#[tokio::test]
async fn a_schedule_fires_once_for_each_time_and_says_nothing() {
    let mut team = Team::with(&tick()).await;
    team.go_to(utc("2026-06-01T10:50:00Z")).await;
    assert_eq!(team.ledger(), [""; 0]);
    team.hours(1).await;
    team.beat().await;
    team.stop().await;
    team.serve().await;
    team.hours(1).await;

    assert_eq!(team.times_run("tick").await, ["2026-06-01T11:00:00Z", "2026-06-01T12:00:00Z"].map(utc));
    assert_eq!(team.ledger(), ["tick", "tick"]);
    assert!(team.rooms().iter().all(|room| room.fake.messages().is_empty()));
    says(&team.telegram.ask(CY, "health tick").await, &["links work", "Last: ", "tick #2", "Next: 13:00"]);
    team.finish().await;
}

/// From the first commit of a start, to the one that ends the run that was due.
#[tokio::test]
async fn a_due_time_makes_one_run_at_whichever_commit_the_bot_crashes() {
    let mut team = Team::with(&scan()).await;
    for point in 1.. {
        team.stop().await;
        team.clock.advance_to(team.next_full_hour());
        // Each commit passes the hook twice: before, and after.
        let blown = CancellationToken::new();
        let passed = AtomicUsize::new(0);
        let fuse = blown.clone();
        let hook: CommitHook = Arc::new(move |_| match passed.fetch_add(1, Ordering::SeqCst) + 1 >= point {
            true => {
                fuse.cancel();
                Box::pin(std::future::pending())
            }
            false => Box::pin(async {}),
        });
        team.launch(Vec::new(), Some(hook));
        team.clock.until("the crash", async || blown.is_cancelled().then_some(())).await;
        team.crash().await;
        let had_ended = team.runs("scan").await.iter().filter(|run| run.reason.is_some()).count() == point;

        team.serve().await;
        team.at_rest().await;
        let endings: Vec<_> = team.runs("scan").await.iter().map(|run| run.reason).collect();
        assert_eq!(endings, vec![Some(Reason::StepsPassed); point]);
        if had_ended {
            assert!(point >= 6, "a take-over, a start and an end have two sides each");
            break;
        }
    }
    assert_eq!(team.state("scan").await.missed_in_all, 0);
    team.finish().await;
}

#[tokio::test]
async fn on_the_nights_when_the_clocks_change_a_fixed_time_fires_once_and_an_interval_keeps_its_pace() {
    // In October Berlin has 02:30 twice, and in March not at all.
    for (evening, fires_at) in
        [("2026-10-24T22:45:00Z", "2026-10-25T00:30:00Z"), ("2027-03-27T22:45:00Z", "2027-03-28T01:00:00Z")]
    {
        let mut team = Team::new().await;
        team.add_config("timezone = \"Europe/Berlin\"");
        team.add_loop(&tick());
        team.add_loop(&hourly("nightly", "true").replace("0 * * * *", "30 2 * * *"));
        team.clock.advance_to(utc(evening));
        team.serve().await;
        let first = team.next_full_hour();
        for half_hours in 0..9 {
            team.go_to(first + 30 * MINUTE * half_hours).await;
            if half_hours == 4 {
                team.crash().await;
                team.serve().await;
            }
        }
        assert_eq!(team.times_run("nightly").await, [utc(fires_at)]);
        assert_eq!(team.times_run("tick").await, [0, 1, 2, 3, 4].map(|hours| first + HOUR * hours));
        assert!(team.slack.posts(ALERTS).is_empty());
        team.finish().await;
    }
}

#[tokio::test]
async fn downtime_is_caught_up_once_and_reported_with_what_it_missed() {
    let mut team = Team::with(&tick()).await;
    team.hours(1).await;
    team.crash().await;
    team.clock.advance_to(utc("2026-06-01T16:20:30Z"));
    team.serve().await;
    team.at_rest().await;

    assert_eq!(team.times_run("tick").await, ["2026-06-01T11:00:00Z", "2026-06-01T16:00:00Z"].map(utc));
    for room in team.rooms() {
        let back = room.sees("loopbot is back").await;
        says(&back.text, &["away for 5 h ", "crashed", "tick missed 4 runs, and is catching up with one run"]);
        says(&room.alert("loopbot · missed its schedule").await.text, &["tick missed 4 runs"]);
        says(&room.ask(CY, "health tick").await, &["4 runs missed. The latest gap began at 12:00", "Next: 17:00"]);
    }
    team.hours(1).await;
    team.slack.alert("loopbot has recovered").await;
    says(&team.slack.ask(CY, "digest").await, &["4 scheduled runs missed"]);
    team.finish().await;
}

#[tokio::test]
async fn a_time_that_is_past_its_grace_is_missed_and_a_person_can_run_it() {
    let mut team = Team::with(&(tick() + "grace: 10m\n")).await;
    team.stop().await;
    team.clock.advance_to(utc("2026-06-01T11:30:00Z"));
    team.serve().await;
    says(&team.slack.sees("loopbot is back").await.text, &["had been stopped", "missed 1 run, and will not catch up"]);
    assert_eq!(team.runs("tick").await.len(), 0);

    team.slack.press(ANA, &team.slack.alert("too late to catch up").await, "Run again").await;
    team.marked("tick").await;
    team.finish().await;
}

#[tokio::test]
async fn a_time_that_comes_during_a_run_is_skipped_and_wakes_nobody() {
    let team = Team::with(&hourly("slow", &slow_command()).replace("0 * * * *", "0,5 * * * *")).await;
    for at in ["2026-06-01T11:04:00Z", "2026-06-01T11:05:00Z"] {
        team.clock.advance_to(utc(at));
        team.beat().await;
    }
    team.release();
    team.at_rest().await;
    assert_eq!(team.ledger(), ["began", "finished"]);
    says(&team.slack.ask(CY, "health").await, &["1 skipped"]);
    assert!(team.slack.posts(ALERTS).is_empty());
    team.finish().await;
}

#[tokio::test]
async fn a_stop_rule_pauses_the_loop_and_says_so() {
    let team = Team::with(&(tick() + "stop: { runs: 2 }\n")).await;
    team.hours(3).await;
    team.telegram.sees("tick is paused by its stop rule: it has made its 2 runs").await;
    assert_eq!(team.ledger().len(), 2);
    team.slack.ask(BO, "resume tick").await;
    team.hours(1).await;
    assert_eq!(team.ledger().len(), 3);
    team.finish().await;
}
