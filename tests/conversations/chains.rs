//! `escalate_to` as a chain: a channel, then Bo directly, then a pager.

use loopbot_service::Clock;

use super::team::*;

/// A team whose hourly backup has just failed, and will until it is released.
async fn in_trouble(pager: &Endpoint) -> Team {
    let mut team = Team::new().await;
    let hops = format!(r#"{{ person = "bo", after = "10m" }}, {{ webhook = "{}", after = "20m" }}"#, pager.url);
    team.edit_config("escalate_to = \"alerts\"", &format!("escalate_to = [{{ channel = \"alerts\" }}, {hops}]"));
    team.add_loop(&hourly("backup", "test -e '$HERE/released'"));
    team.serve().await;
    team.hours(1).await;
    team
}

#[tokio::test]
async fn each_hop_comes_at_its_time_across_crashes_and_all_hear_of_the_recovery() {
    let pager = Endpoint::start().await;
    let mut team = in_trouble(&pager).await;
    team.slack.alert("backup #1 · a step failed").await;
    team.go_to(utc("2026-06-01T11:06:00Z")).await;
    assert!(team.slack.posts(BO).is_empty());
    team.crash().await;
    team.serve().await;

    team.go_to(utc("2026-06-01T11:15:00Z")).await;
    assert_eq!((team.rooms().map(|room| room.count(BO, "a step failed")), pager.calls().len()), ([1, 1], 0));
    team.crash().await;
    team.clock.advance(10 * MINUTE);
    team.serve().await;
    let page = pager.call(&team, 1).await;
    assert_eq!([&page["status"], &page["loop"], &page["cause"]], ["firing", "backup", "step_failed"]);

    team.hours(1).await;
    team.release();
    team.hours(1).await;
    let last = pager.call(&team, 2).await;
    assert_eq!((&last["id"], last["status"].as_str()), (&page["id"], Some("resolved")));
    for (room, to) in team.rooms().iter().flat_map(|room| [(room, ALERTS), (room, BO)]) {
        assert_eq!((room.posts(to).len(), room.count(to, "backup has recovered")), (2, 1));
    }
    team.finish().await;
}

#[tokio::test]
async fn an_acknowledgement_in_a_direct_message_stops_the_chain_and_shows_everywhere() {
    for here in 0..2 {
        let pager = Endpoint::start().await;
        let team = in_trouble(&pager).await;
        let room = &team.rooms()[here];
        team.go_on(11 * MINUTE).await;
        says(&room.press(BO, &room.posts(BO)[0], "Acknowledge").await, &["Acknowledged."]);
        team.hours(2).await;
        team.clock.let_pass(MINUTE / 4).await;
        for (room, to) in team.rooms().iter().flat_map(|room| [(room, ALERTS), (room, BO)]) {
            assert_eq!((room.posts(to).len(), room.count(to, "Acknowledged by bo")), (1, 1));
        }
        assert_eq!(pager.calls().len(), 0);
        team.finish().await;
    }
}

#[tokio::test]
async fn a_pager_that_fails_is_escalated_without_its_address_and_called_until_it_answers() {
    let pager = Endpoint::start().await;
    pager.answer(500);
    let team = in_trouble(&pager).await;
    team.go_on(21 * MINUTE).await;
    says(&team.slack.alert("a pager or a webhook fails").await.text, &["Hop 3", "500"]);

    pager.answer(200);
    team.clock.advance(5 * MINUTE);
    assert_eq!(pager.call(&team, 1).await["cause"], "step_failed");
    team.slack.alert("loopbot has recovered").await;
    team.slack.ask(ANA, "ack backup#1").await;
    assert_eq!(pager.call(&team, 2).await["status"], "acknowledged");
    assert!(!format!("{:?}", team.slack.fake.messages()).contains(Endpoint::SECRET));
    team.finish().await;
}

#[tokio::test]
async fn a_hop_that_is_put_off_in_the_config_comes_at_its_new_time() {
    let pager = Endpoint::start().await;
    let team = in_trouble(&pager).await;
    team.edit_config("\"10m\"", "\"18m\"");
    team.go_to(utc("2026-06-01T11:15:00Z")).await;
    assert!(team.slack.posts(BO).is_empty());
    let overdue = team.read().await.due_escalations(team.clock.now()).await.unwrap();
    assert_eq!(overdue.len(), 0, "its old timer would fire at every beat");
    team.go_on(10 * MINUTE).await;
    assert_eq!(team.slack.posts(BO).len(), 1);
    team.finish().await;
}

#[tokio::test]
async fn a_call_that_cannot_be_recorded_is_not_made_again() {
    let pager = Endpoint::start().await;
    let team = in_trouble(&pager).await;
    pager.answer(503);
    team.go_to(utc("2026-06-01T11:30:00Z")).await;
    let db = sqlx::AnyPool::connect(&format!("sqlite://{}", team.path("data/loopbot.db").display())).await.unwrap();
    let fill = "CREATE TRIGGER no_room BEFORE UPDATE ON escalations BEGIN SELECT RAISE(ABORT, 'no room'); END";
    sqlx::raw_sql(fill).execute(&db).await.unwrap();
    pager.answer(200);
    pager.call(&team, 1).await;
    team.clock.let_pass(MINUTE / 2).await;

    sqlx::raw_sql("DROP TRIGGER no_room").execute(&db).await.unwrap();
    db.close().await;
    team.clock.let_pass(MINUTE).await;
    assert_eq!(pager.calls().len(), 1);
    team.finish().await;
}
