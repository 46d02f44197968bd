//! The manifests folder changes while the bot serves.

use std::fs;
use std::time::Duration;

use loopbot_service::Service;

use super::team::*;

fn tick(word: &str) -> String {
    hourly("tick", &mark(word))
}

#[tokio::test]
async fn a_new_loop_is_scheduled_and_an_edit_of_its_script_applies_to_the_next_run() {
    let mut team = Team::new().await;
    team.serve().await;
    let script = |word| format!("#!/bin/sh\necho {word} >>'{}'\n", team.path("ledger").display());
    let add = || {
        fs::create_dir(team.path("manifests/tick")).unwrap();
        team.write("manifests/tick/work.sh", &script("first"));
        let steps = "  - id: work\n    script: work.sh";
        team.write("manifests/tick/loop.yaml", &(manifest("tick", steps) + HOURLY + "intake: none\n"));
    };
    team.deploys("tick", add).await;
    team.hours(1).await;
    team.deploys("tick", || team.write("manifests/tick/work.sh", &script("second"))).await;
    team.hours(1).await;
    assert_eq!(team.ledger(), ["first", "second"]);
    assert!(team.slack.fake.messages().is_empty());
    team.finish().await;
}

#[tokio::test]
async fn a_broken_edit_is_escalated_once_and_the_last_good_version_goes_on() {
    let mut team = Team::with(&tick("good")).await;
    team.add_loop(&tick("bad").replace("intake:", "intak:"));
    let alert = team.slack.alert("tick · its manifest has a mistake").await;
    says(&alert.text, &["tick.yaml", "intak", "Its last good version goes on"]);
    team.hours(1).await;
    team.stop().await;
    team.serve().await;
    team.hours(1).await;
    assert_eq!(team.ledger(), ["good", "good"]);
    assert_eq!(team.slack.posts(ALERTS).len(), 1);

    team.add_loop(&tick("mended"));
    team.telegram.alert("tick has recovered").await;
    team.hours(1).await;
    assert_eq!(team.ledger(), ["good", "good", "mended"]);
    team.finish().await;
}

#[tokio::test]
async fn a_loop_that_has_vanished_is_escalated_until_an_admin_retires_it() {
    let mut team = Team::with(&tick("tick")).await;
    team.remove("manifests/tick.yaml");
    let alert = team.telegram.alert("tick · its manifest has vanished").await;
    team.hours(1).await;
    says(&team.slack.ask(CY, "digest").await, &["1 thing needs a person", "its manifest is missing"]);

    says(&team.slack.ask(BO, "retire tick").await, &["role", "Ask ana"]);
    says(&team.slack.ask(ANA, "retire tick").await, &["tick is retired"]);
    assert_eq!(team.telegram.edited(&alert, "no longer applies").await.buttons, [""; 0]);
    team.stop().await;
    team.serve().await;
    team.hours(1).await;
    says(&team.slack.ask(CY, "digest").await, &["Nothing needs a person"]);
    assert_eq!((team.ledger().len(), team.telegram.posts(ALERTS).len()), (0, 1));
    team.finish().await;
}

#[tokio::test]
async fn a_loop_that_vanished_while_the_bot_was_away_does_not_catch_up_and_recovers_when_it_returns() {
    let mut team = Team::with(&tick("tick")).await;
    team.stop().await;
    team.remove("manifests/tick.yaml");
    team.clock.advance(2 * HOUR);
    team.serve().await;
    team.slack.alert("its manifest has vanished").await;

    team.add_loop(&tick("tick"));
    team.slack.alert("tick has recovered").await;
    says(&team.slack.ask(CY, "health tick").await, &["2 runs missed"]);
    team.hours(1).await;
    assert_eq!(team.ledger(), ["tick"]);
    team.finish().await;
}

#[tokio::test]
async fn a_loop_that_loses_its_schedule_is_escalated_unless_it_was_retired_first() {
    let team = Team::with(&tick("tick")).await;
    team.deploys("other", || team.add_loop(&hourly("other", "true"))).await;
    says(&team.slack.ask(ANA, "retire other").await, &["Its manifest can go now"]);
    team.deploys("other", || team.add_loop(&hourly("other", "true").replace(HOURLY, ""))).await;

    team.add_loop(&tick("tick").replace(HOURLY, ""));
    team.slack.alert("tick · has lost its schedule").await;
    team.hours(1).await;
    assert_eq!((team.run().await.is_none(), team.slack.posts(ALERTS).len()), (true, 1));
    team.finish().await;
}

#[tokio::test]
async fn a_deploy_that_swaps_the_folder_by_renaming_raises_nothing() {
    let mut team = Team::new().await;
    team.add_loop(&tick("old"));
    // Not serving, so that the test decides when it looks.
    let service = Service::open(team.setup()).await.unwrap();
    service.reloader.reload().await.unwrap();
    for (word, deferral) in [("newer", "first"), ("newest", "second")] {
        fs::rename(team.path("manifests"), team.path(deferral)).unwrap();
        assert_eq!(service.reloader.reload().await.unwrap(), 1, "one look is no proof that it has gone");
        fs::create_dir(team.path("manifests")).unwrap();
        team.add_loop(&tick(word));
        // Its files are too fresh to trust, but it is there.
        service.reloader.reload().await.unwrap();
    }
    tokio::time::sleep(Duration::from_millis(400)).await;
    service.reloader.reload().await.unwrap();
    service.base.store.close().await;

    team.serve().await;
    team.hours(1).await;
    assert_eq!(team.ledger(), ["newest"]);
    assert!(team.slack.fake.messages().is_empty(), "{:?}", team.slack.fake.messages());
    team.finish().await;
}
