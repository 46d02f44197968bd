//! What only Slack does.

use loopbot_chat::{Answer, NotStored};
use loopbot_model::FieldError;
use loopbot_model::Platform::Slack;
use loopbot_model::message::Message;
use serde_json::json;

use super::{ANA, Link, OPS, Rig, a_moment, card, ops};
use crate::fakes::{FakeChat, slack, until};

#[tokio::test]
async fn what_is_not_stored_or_not_understood_is_not_acknowledged() {
    let rig = Rig::start(Slack).await;
    let shared = &rig.fake.shared;
    let seen = rig.post(&ops(), &card()).await;
    rig.will_answer(Err(NotStored("the disk is full".into())));
    slack::send(shared, "interactive", slack::press_payload(shared, ANA, &seen, "approve:k3f9x:ab")).await;
    slack::send(shared, "interactive", json!({ "type": "block_actions", "user": 7 })).await;
    slack::send(shared, "something_new", json!(null)).await;
    rig.fake.command(ANA, OPS, "list").await;
    assert_eq!((rig.inputs().len(), shared.lock().slack.acks.len()), (2, 0));
    rig.finish().await;
}

#[tokio::test]
async fn an_odd_press_from_another_workspace_arrives_as_an_outsiders() {
    let rig = Rig::start(Slack).await;
    let shared = &rig.fake.shared;
    let seen = rig.post(&ops(), &card()).await;
    let mut press = slack::press_payload(shared, ANA, &seen, "approve:k3f9x:ab");
    (press["team"], press["user"]["team_id"]) = (json!(null), json!("T0OTHER"));
    slack::send(shared, "interactive", press).await;
    assert_eq!(until("the press", || rig.inputs().pop()).await.from.id, "T0OTHER/101");
    rig.finish().await;
}

#[tokio::test]
async fn a_refresh_opens_the_next_socket_before_the_old_one_closes() {
    let rig = Rig::start(Slack).await;
    let shared = &rig.fake.shared;
    let seen = rig.post(&ops(), &card()).await;
    let old = shared.lock().slack.sockets.values().next().cloned().unwrap();
    old.send(json!({ "type": "disconnect", "reason": "warning" })).unwrap();
    until("a second socket", || (shared.lock().slack.sockets.len() == 2).then_some(())).await;
    a_moment().await;

    let payload = slack::press_payload(shared, ANA, &seen, "approve:k3f9x:ab");
    old.send(json!({ "envelope_id": "late", "type": "interactive", "payload": payload })).unwrap();
    until("an acknowledgement on the old socket", || shared.lock().slack.acks.remove("late")).await;
    drop((old, shared.lock().slack.sockets.pop_first()));
    rig.fake.press(ANA, &seen, "Approve").await;
    assert_eq!(rig.links(), [Ok(())], "there was no gap");
    rig.finish().await;
}

#[tokio::test]
async fn a_socket_that_answers_no_pings_is_replaced() {
    let rig = Rig::start(Slack).await;
    rig.fake.shared.lock().slack.sockets.values().next().unwrap().send(json!(null)).unwrap();
    until("the link to go down and come up", || (rig.links().len() == 3).then_some(())).await;
    assert!(rig.links()[1].as_ref().is_err_and(|why| why.contains("pings")));
    rig.fake.command(ANA, OPS, "list").await;
    rig.finish().await;
}

#[tokio::test]
async fn a_disabled_link_says_so_and_is_tried_again() {
    let rig = Rig::start(Slack).await;
    let socket = rig.fake.shared.lock().slack.sockets.values().next().cloned().unwrap();
    socket.send(json!({ "type": "disconnect", "reason": "link_disabled" })).unwrap();
    until("the link to go down and come up", || (rig.links().len() == 3).then_some(())).await;
    assert!(rig.links()[1].as_ref().is_err_and(|why| why.contains("Socket Mode")));
    rig.finish().await;
}

#[tokio::test]
async fn a_long_answer_arrives_whole_and_in_order() {
    let rig = Rig::start(Slack).await;
    let mut answer = Message::saying("Logs");
    for n in 0..8 {
        answer.code(format!("{n}{}", "x".repeat(8000)));
    }
    rig.will_answer(Ok(Answer::Done(answer)));
    rig.fake.command(ANA, OPS, "logs 1").await;
    rig.told("7x").await;
    assert!(rig.fake.messages().iter().enumerate().all(|(n, part)| part.text.contains(&format!("{n}x"))));
    rig.finish().await;
}

#[tokio::test]
async fn an_answer_too_large_for_a_frame_comes_another_way() {
    let rig = Rig::start(Slack).await;
    let plan = "古い記録を消す".repeat(1200);
    rig.will_answer(Ok(Answer::Done(Message::saying(&plan))));
    rig.fake.command(ANA, OPS, "show 1").await;
    rig.told(&plan).await;

    let wrong = (0..30).map(|n| FieldError { field: format!("field{n}"), why: "🔥".repeat(500) });
    rig.will_answer(Ok(Answer::InvalidAnswers(wrong.collect())));
    let view = json!({ "callback_id": "form", "private_metadata": r#"{"gate":"k3f9x","person":"ana"}"# });
    let form = json!({ "type": "view_submission", "user": { "id": ANA }, "view": view });
    let ack = slack::deliver(&rig.fake.shared, "interactive", form).await;
    assert_eq!(ack["payload"]["errors"].as_object().unwrap().len(), 30);
    assert_eq!(rig.links(), [Ok(())], "the socket stayed open");
    rig.finish().await;
}

#[tokio::test]
async fn a_private_answer_that_slack_finds_too_long_comes_in_smaller_parts() {
    let rig = Rig::start(Slack).await;
    let card = rig.post(&ops(), &card()).await;
    rig.fake.take_no_more_than(3000);
    rig.will_answer(Ok(Answer::Done(Message::saying("word ".repeat(1600) + "end"))));
    rig.fake.press(ANA, &card, "Approve").await;
    rig.told("end").await;
    assert_eq!(rig.fake.messages().iter().map(|seen| seen.text.matches("word").count()).sum::<usize>() / 100, 16);
    rig.finish().await;
}

#[tokio::test]
async fn on_enterprise_grid_a_press_counts_whichever_workspace_it_names() {
    let fake = FakeChat::start(Slack).await;
    fake.shared.lock().slack.org = Some("E0ORG");
    let rig = Rig::listen_to(fake, Link::Outgoing(Slack), Default::default()).await;
    let shared = &rig.fake.shared;
    let seen = rig.post(&ops(), &card()).await;
    let mut press = slack::press_payload(shared, ANA, &seen, "approve:k3f9x:ab");
    press["user"]["team_id"] = json!("T0SIBLING");
    slack::deliver(shared, "interactive", press).await;
    assert_eq!(rig.inputs()[0].from.id, ANA);
    rig.finish().await;
}

#[tokio::test]
async fn refused_notes_keep_the_modal_open() {
    for link in [Link::Outgoing(Slack), Link::Http(Slack)] {
        let rig = Rig::over(link).await;
        rig.will_ask_for_notes();
        rig.will_answer(Ok(Answer::Refused(Message::saying("Say what should change."))));
        rig.will_answer(Ok(Answer::Done(Message::saying("Pushed back."))));
        rig.fake.press(ANA, &rig.post(&ops(), &card()).await, "Push back").await;
        rig.fake.notes(ANA, " ").await;
        rig.told("Say what should change.").await;
        rig.fake.notes(ANA, "later").await;
        assert_eq!(rig.told("Pushed back.").await.chat, OPS);
        assert_ne!(rig.inputs()[1].key, rig.inputs()[2].key);
        rig.finish().await;
    }
}

#[tokio::test]
async fn with_no_modal_and_no_response_url_the_person_is_still_told_what_to_type() {
    let rig = Rig::start(Slack).await;
    rig.fake.shared.lock().slack.handles_expired = true;
    rig.will_ask_for_notes();
    rig.fake.press(ANA, &rig.post(&ops(), &card()).await, "Push back").await;
    rig.told("/loop push-back k3f9x NOTES").await;
    rig.finish().await;
}

#[tokio::test]
async fn the_home_tab_is_written_once_for_each_visit_to_it() {
    for link in [Link::Outgoing(Slack), Link::Http(Slack)] {
        let rig = Rig::over(link).await;
        let shared = &rig.fake.shared;
        let visit = slack::visit_payload(shared, ANA, "home");
        slack::deliver(shared, "events_api", visit.clone()).await;
        until("the page", || shared.lock().slack.homes.first().map(drop)).await;
        for ignored in [visit, slack::visit_payload(shared, ANA, "messages"), json!({ "event": 7 })] {
            slack::deliver(shared, "events_api", ignored).await;
        }
        assert_eq!(rig.fake.home("102").await.text, "The page of 102");
        assert_eq!(shared.lock().slack.homes.len(), 2);
        rig.finish().await;
    }
}
