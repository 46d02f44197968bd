//! The bot's own trouble. The other chat, `/healthz` and the dead-man ping all tell the same truth.

use super::team::*;

/// One that has been pinged once.
async fn with_a_dead_man() -> (Team, Endpoint) {
    let team = Team::with(&fix()).await;
    let switch = Endpoint::start().await;
    team.add_config(&format!("[pulse]\nurl = \"{}\"\nevery = \"5s\"", switch.url));
    switch.call(&team, 1).await;
    assert_eq!(team.healthz().await.0, 200);
    (team, switch)
}

async fn stays_unwell(team: &Team, switch: &Endpoint, why: &str) {
    team.clock.until(why, async || team.healthz().await.1.contains(why).then_some(())).await;
    // One may have been on its way.
    team.clock.let_pass(MINUTE / 6).await;
    let pings = switch.calls().len();
    for _ in 0..4 {
        team.clock.let_pass(MINUTE / 6).await;
        assert_eq!((team.healthz().await.0, switch.calls().len()), (503, pings));
    }
}

async fn gets_well(team: &Team, switch: &Endpoint) {
    team.clock.until("/healthz to say so", async || (team.healthz().await.0 == 200).then_some(())).await;
    switch.call(team, switch.calls().len() + 1).await;
}

#[tokio::test]
async fn a_link_that_stays_down_is_told_in_the_other_chat_and_stops_the_ping() {
    for here in 0..2 {
        let (team, switch) = with_a_dead_man().await;
        let down = &team.rooms()[here];
        let other = &team.rooms()[1 - here];
        let why = format!("link to {} is down", down.platform.title());
        down.fake.set_down(true);
        down.fake.drop_link();
        stays_unwell(&team, &switch, &why).await;
        let alert = other.alert(&why).await;
        says(&other.ask(CY, "health").await, &[&why]);

        down.fake.set_down(false);
        gets_well(&team, &switch).await;
        other.edited(&alert, "Working again").await;
        team.delivered().await;
        assert_eq!((other.posts(ALERTS).len(), down.count(ALERTS, "loopbot has recovered")), (2, 1));
        team.finish().await;
    }
}

#[tokio::test]
async fn a_link_that_drops_and_reconnects_wakes_nobody() {
    let team = Team::with(&fix()).await;
    team.rooms().iter().for_each(|room| room.fake.drop_link());
    team.connected().await;
    team.clock.let_pass(MINUTE).await;
    assert_eq!((team.healthz().await.0, team.slack.posts(ALERTS).len()), (200, 0));
    team.finish().await;
}

#[tokio::test]
async fn a_rival_that_polls_telegram_is_told_in_slack() {
    let (team, switch) = with_a_dead_man().await;
    team.telegram.fake.set_rival(true);
    stays_unwell(&team, &switch, "another program").await;
    says(&team.slack.alert("the link to Telegram is down").await.text, &["another program"]);

    team.telegram.fake.set_rival(false);
    gets_well(&team, &switch).await;
    team.slack.alert("loopbot has recovered").await;
    assert_eq!(team.slack.posts(ALERTS).len(), 2);
    team.finish().await;
}

#[tokio::test]
async fn a_store_that_takes_no_writes_stops_the_ping_until_it_does() {
    let (team, switch) = with_a_dead_man().await;
    team.jam("marks", true).await;
    stays_unwell(&team, &switch, "disk is full").await;
    // That the next attempt has not failed yet is no sign of health.
    let lock = team.write_lock().await;
    stays_unwell(&team, &switch, "The scheduler").await;

    drop(lock);
    team.jam("marks", false).await;
    gets_well(&team, &switch).await;
    team.finish().await;
}

#[tokio::test]
async fn a_ping_that_fails_is_shown_without_its_address() {
    let (team, switch) = with_a_dead_man().await;
    switch.answer(404);
    let shown = async || Some(team.slack.ask(CY, "health").await).filter(|text| text.contains("dead-man ping fails"));
    let health = team.clock.until("the failure", shown).await;
    assert!(health.contains("404") && !health.contains(Endpoint::SECRET), "{health}");
    assert_eq!(team.healthz().await.0, 200, "the bot itself works");
    team.finish().await;
}

#[tokio::test]
async fn a_ping_that_is_answered_with_ok_not_found_is_escalated_until_it_counts() {
    let (team, switch) = with_a_dead_man().await;
    switch.say("OK (not found)");
    for _ in 0..3 {
        switch.call(&team, switch.calls().len() + 1).await;
    }
    let alert = team.slack.alert("the dead-man ping fails").await;
    assert!(alert.text.contains("no such check") && !alert.text.contains(Endpoint::SECRET), "{}", alert.text);
    switch.say("OK");
    let is_over = async || (!team.slack.ask(CY, "health").await.contains("dead-man ping fails")).then_some(());
    team.clock.until("the trouble to end", is_over).await;
    team.finish().await;
}

#[tokio::test]
async fn a_refusal_that_was_acknowledged_is_not_raised_again() {
    let team = Team::with(&fix()).await;
    team.slack.fake.refuse(OPS.slack, true);
    team.telegram.ask(ANA, "run fix").await;
    let alert = team.slack.alert("cannot post to ops in Slack").await;
    team.slack.press(ANA, &alert, "Acknowledge").await;
    for _ in 0..3 {
        let attempts = team.slack.fake.posts_attempted();
        team.clock.advance(10 * MINUTE);
        team.clock.until("a retry", async || (team.slack.fake.posts_attempted() > attempts).then_some(())).await;
    }
    assert_eq!(team.healthz().await.0, 503);

    team.slack.fake.refuse(OPS.slack, false);
    team.slack.card().await;
    team.delivered().await;
    for room in team.rooms() {
        assert_eq!((room.count(ALERTS, "Acknowledged by ana"), room.posts(ALERTS).len()), (1, 2), "with its recovery");
    }
    team.finish().await;
}

#[tokio::test]
async fn an_alerts_channel_that_refuses_the_bot_is_told_in_ops() {
    for here in 0..2 {
        let team = Team::with(&hourly("backup", "exit 1")).await;
        let room = &team.rooms()[here];
        room.fake.refuse(room.id(ALERTS), true);
        team.clock.advance_to(team.next_full_hour());
        let told = room.sees(&format!("cannot post to alerts in {}", room.platform.title())).await;

        room.fake.refuse(room.id(ALERTS), false);
        room.alert("backup #1 · a step failed").await;
        room.edited(&told, "Working again").await;
        team.finish().await;
    }
}

#[tokio::test]
async fn a_refusal_recovers_even_if_the_message_that_was_refused_is_no_longer_wanted() {
    let team =
        Team::with(&(manifest("ask", "  - id: review\n    gate: { prompt: Go on }") + HOURLY + "intake: none\n")).await;
    team.slack.fake.refuse(OPS.slack, true);
    team.clock.advance_to(team.next_full_hour());
    let alert = team.slack.alert("cannot post to ops in Slack").await;
    team.telegram.press(ANA, &team.telegram.card().await, "Reject").await;
    team.at_rest().await;

    team.slack.fake.refuse(OPS.slack, false);
    team.hours(1).await;
    team.slack.card().await;
    team.slack.edited(&alert, "Working again").await;
    team.finish().await;
}
