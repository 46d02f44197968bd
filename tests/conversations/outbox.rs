//! Messages get through on a bad day, and the trouble is never silent.

use std::time::Duration;

use loopbot_model::{Reason, time};
use loopbot_service::Clock;

use super::team::*;
use crate::fakes::Seen;

/// Posts some outputs, and then asks.
fn chatty(posts: usize) -> String {
    let steps: String =
        (0..posts).map(|n| format!("  - id: say{n}\n    run: echo line {n}\n    post: true\n")).collect();
    manifest("chatty", &format!("{steps}  - id: review\n    gate: {{ prompt: Go on }}"))
}

fn lines(posts: &[Seen]) -> Vec<&str> {
    posts.iter().filter_map(|seen| seen.text.split_once("\nline ")).map(|(_, number)| number.trim()).collect()
}

#[tokio::test]
async fn of_a_backlog_the_card_goes_first_and_the_rest_in_order() {
    let mut team = Team::with(&chatty(3)).await;
    team.telegram.fake.set_down(true);
    team.slack.ask(ANA, "run chatty").await;
    team.slack.card().await;
    // Every fifth failure gives another letter a turn, so the outage ends between attempts.
    team.stop().await;
    team.telegram.fake.set_down(false);
    team.clock.advance(Duration::from_secs(60));
    team.serve().await;

    team.delivered().await;
    let posts = team.telegram.posts(OPS);
    assert_eq!(posts[0].buttons[0], "Approve");
    assert_eq!(lines(&posts), ["0", "1", "2"]);
    team.finish().await;
}

#[tokio::test]
async fn an_outage_of_one_platform_neither_delays_nor_repeats_the_other() {
    for here in 0..2 {
        let team = Team::with(&fix()).await;
        let up = &team.rooms()[here];
        let down = &team.rooms()[1 - here];
        down.fake.set_down(true);
        up.ask(ANA, "run fix").await;
        let card = up.card().await;
        let backlog = format!("not yet delivered to {}", down.platform.title());
        team.clock.until(&backlog, async || up.ask(ANA, "status").await.contains(&backlog).then_some(())).await;

        down.fake.set_down(false);
        down.press(ANA, &down.card().await, "Approve").await;
        up.edited(&card, "Done").await;
        team.delivered().await;
        assert_eq!(up.posts(OPS).iter().filter(|seen| !seen.is_file && seen.text.contains("Runs on")).count(), 1);
        assert!(!up.ask(ANA, "status").await.contains(&backlog));
        team.finish().await;
    }
}

#[tokio::test]
async fn a_card_that_was_decided_meanwhile_is_not_sent() {
    let team = Team::with(&fix()).await;
    team.telegram.fake.set_down(true);
    team.slack.ask(ANA, "run fix").await;
    team.slack.press(ANA, &team.slack.card().await, "Reject").await;
    let attempts = team.telegram.fake.posts_attempted();
    team.clock.until("a retry", async || (team.telegram.fake.posts_attempted() > attempts).then_some(())).await;
    team.telegram.fake.set_down(false);

    team.delivered().await;
    let posts = team.telegram.posts(OPS);
    assert_eq!(posts.len(), 1, "{posts:?}");
    says(&posts[0].text, &["fix #1 · rejected"]);
    team.finish().await;
}

#[tokio::test]
async fn a_card_that_nobody_has_seen_waits_through_a_crash_and_cannot_be_approved() {
    let mut team = Team::with(&fix()).await;
    team.rooms().iter().for_each(|room| room.fake.set_down(true));
    team.slack.ask(ANA, "run fix").await;
    let approve = format!("approve {}", team.open_gate().await);
    says(&team.slack.ask(ANA, &approve).await, &["has not been posted in full"]);

    team.crash().await;
    team.rooms().iter().for_each(|room| room.fake.set_down(false));
    team.serve().await;
    team.slack.card().await;
    says(&team.slack.ask(ANA, &approve).await, &["Approved gate"]);
    team.finish().await;
}

#[tokio::test]
async fn a_retry_delay_is_obeyed_also_across_a_restart() {
    for here in 0..2 {
        let mut team = Team::with(&fix()).await;
        let slow = &team.rooms()[here];
        let other = &team.rooms()[1 - here];
        slow.fake.throttle_next_post(1800);
        other.ask(ANA, "run fix").await;
        other.card().await;
        team.clock.until("an attempt", async || (slow.fake.posts_attempted() > 0).then_some(())).await;
        team.stop().await;
        team.clock.advance(Duration::from_secs(1200));
        team.serve().await;
        other.ask(ANA, "status").await;
        assert_eq!(slow.fake.posts_attempted(), 1);

        team.clock.advance(Duration::from_secs(600));
        slow.card().await;
        team.finish().await;
    }
}

#[tokio::test]
async fn a_flood_is_paced_and_nothing_of_it_is_lost() {
    let team = Team::with(&chatty(12)).await;
    let began = team.clock.now();
    team.slack.ask(ANA, "run chatty").await;
    team.open_gate().await;
    let all_are_out = async || {
        // A Telegram group takes 8 at once, and then one each 5 s.
        let posted = team.telegram.posts(OPS).len() as u64;
        assert!(posted <= 8 + time::between(began, team.clock.now()).as_secs() / 5, "{posted} came too soon");
        (posted == 14).then_some(())
    };
    team.clock.until("twelve outputs, a status and a card", all_are_out).await;

    team.delivered().await;
    for room in team.rooms() {
        assert_eq!(lines(&room.posts(OPS)), (0..12).map(|n| n.to_string()).collect::<Vec<_>>());
    }
    team.finish().await;
}

#[tokio::test]
async fn the_stray_copy_of_a_card_whose_reply_was_lost_works_and_loses_its_buttons() {
    for here in 0..2 {
        let team = Team::with(&chatty(0)).await;
        let room = &team.rooms()[here];
        let other = &team.rooms()[1 - here];
        room.fake.lose_next_reply();
        other.ask(ANA, "run chatty").await;
        team.delivered().await;
        let copies: Vec<_> = room.posts(OPS).into_iter().filter(|seen| !seen.buttons.is_empty()).collect();
        assert_eq!(copies.len(), 2);

        says(&room.press(ANA, &copies[0], "Approve").await, &["Approved gate"]);
        says(&room.press(BO, &copies[1], "Reject").await, &["is closed"]);
        for copy in &copies {
            assert_eq!(room.edited(copy, "Approved by ana").await.buttons, [""; 0]);
        }
        team.finish().await;
    }
}

#[tokio::test]
async fn a_channel_that_refuses_the_bot_is_escalated_with_the_platforms_code_and_recovers() {
    for (here, code) in ["not_in_channel", "bot was kicked"].into_iter().enumerate() {
        let team = Team::with(&fix()).await;
        let room = &team.rooms()[here];
        let other = &team.rooms()[1 - here];
        room.fake.refuse(room.id(OPS), true);
        other.ask(ANA, "run fix").await;
        let alert = room.alert(&format!("cannot post to ops in {}", room.platform.title())).await;
        says(&alert.text, &[code]);
        let attempts = room.fake.posts_attempted();
        team.clock.until("a retry", async || (room.fake.posts_attempted() > attempts).then_some(())).await;

        room.fake.refuse(room.id(OPS), false);
        team.clock.advance(Duration::from_secs(15));
        room.card().await;
        assert_eq!(room.edited(&alert, "Working again").await.buttons, [""; 0]);
        room.alert("loopbot has recovered").await;
        assert_eq!(room.count(ALERTS, "· cannot post"), 1, "one escalation stands for all the refusals");
        team.finish().await;
    }
}

#[tokio::test]
async fn correcting_a_channels_id_delivers_what_waited() {
    let team = Team::with(&fix()).await;
    team.edit_config(OPS.slack, "C00000WRONG");
    team.slack.fake.refuse("C00000WRONG", true);
    team.slack.ask(ANA, "run fix").await;
    let alert = team.slack.alert("not_in_channel").await;

    team.edit_config("C00000WRONG", OPS.slack);
    team.slack.card().await;
    team.slack.edited(&alert, "Working again").await;
    team.finish().await;
}

const SUPERGROUP: Ids = Ids { telegram: "-1009001", ..OPS };

#[tokio::test]
async fn a_group_that_becomes_a_supergroup_is_followed_for_good() {
    let mut team = Team::with(&longer_fix()).await;
    team.telegram.fake.migrate(OPS.telegram, SUPERGROUP.telegram);
    team.slack.ask(ANA, "run fix").await;
    let card = team.telegram.find(SUPERGROUP, "the card", |seen| !seen.buttons.is_empty()).await;
    team.delivered().await;
    team.stop().await;
    team.serve().await;

    team.telegram.press(ANA, &card, "Approve").await;
    assert_eq!(team.ending().await, Reason::PlanVerified);
    team.delivered().await;
    let posts = team.telegram.posts(SUPERGROUP);
    let advice = "Set telegram = -1009001 under [channels.ops]";
    assert_eq!(posts.iter().filter(|seen| seen.text.contains(advice)).count(), 1);
    assert!(posts.iter().any(|seen| seen.is_file) && team.telegram.posts(ALERTS).is_empty());
    team.finish().await;
}

#[tokio::test]
async fn everything_goes_to_the_channels_forum_topic() {
    let team = Team::with(&longer_fix()).await;
    team.edit_config("telegram = -1002000000001", "telegram = -1002000000001\ntelegram_topic = 42");
    team.slack.ask(ANA, "run fix").await;
    team.telegram.push_back(ANA, &team.telegram.card().await, "again").await;
    team.telegram.press(ANA, &team.telegram.card_saying("pushed back").await, "Approve").await;
    team.ending().await;
    team.delivered().await;

    let topics: Vec<_> = team.telegram.posts(OPS).iter().map(|seen| seen.topic).collect();
    assert_eq!(topics, [Some(42); 5], "a status, two cards, a prompt and a report");
    team.finish().await;
}
