//! What only Telegram does.

use loopbot_chat::{Answer, Failure, InputKind, NotStored, Upload};
use loopbot_model::Address;
use loopbot_model::Platform::Telegram;
use loopbot_model::message::Message;
use serde_json::json;

use super::{ANA, OPS, Rig, card, ops};
use crate::fakes::{telegram, until};

#[tokio::test]
async fn an_update_that_is_not_stored_comes_again_and_keeps_its_place() {
    let rig = Rig::start(Telegram).await;
    let shared = &rig.fake.shared;
    for _ in 0..2 {
        rig.will_answer(Err(NotStored("the disk is full".into())));
    }
    telegram::send(shared, json!({ "message": telegram::typed(shared, ANA, OPS, None, "/loop first") }));
    rig.fake.command(ANA, OPS, "second").await;
    let inputs = rig.inputs();
    assert_eq!(inputs.iter().map(|input| input.key == inputs[0].key).collect::<Vec<_>>(), [true, true, true, false]);
    rig.finish().await;
}

#[tokio::test]
async fn odd_updates_block_nothing_and_a_press_on_a_lost_message_counts() {
    let rig = Rig::start(Telegram).await;
    let shared = &rig.fake.shared;
    for odd in [json!({ "something_new": 17 }), json!({ "message": { "chat": null } }), json!({ "callback_query": [] })]
    {
        telegram::send(shared, odd);
    }
    let stub = json!({ "message_id": 5, "date": 0, "chat": { "id": -1001, "type": "a new kind" } });
    let press = json!({ "id": "44", "from": { "id": 101 }, "message": stub, "data": "reject:k3f9x:ab" });
    telegram::deliver(shared, json!({ "callback_query": press })).await;
    assert!(matches!(rig.last_said(), InputKind::Press { action: Some(_), on: Some(_) }));
    assert_eq!(rig.inputs().len(), 1);
    rig.finish().await;
}

#[tokio::test]
async fn updates_arrive_after_their_ids_restart_lower() {
    let rig = Rig::start(Telegram).await;
    for last_id in [900_000, 5] {
        rig.fake.shared.lock().telegram.last_update_id = last_id;
        rig.fake.command(ANA, OPS, "list").await;
    }
    assert_eq!(rig.inputs().len(), 2);
    rig.finish().await;
}

#[tokio::test]
async fn a_card_its_prompt_and_a_file_stay_in_their_topic() {
    let rig = Rig::start(Telegram).await;
    let alerts = Address { topic: Some(12), ..ops() };
    let seen = rig.post(&alerts, &card()).await;
    rig.will_ask_for_notes();
    rig.fake.press(ANA, &seen, "Push back").await;
    rig.fake.notes(ANA, "later").await;
    assert!(matches!(rig.last_said(), InputKind::Notes { reply_to: Some(to), .. } if to.address == alerts));
    let file = Upload { name: "report.html".into(), caption: "Report".into(), bytes: b"ok".into() };
    rig.chat.upload(&alerts, &file, None).await.unwrap();

    let messages = rig.fake.messages();
    assert_eq!(messages.iter().map(|seen| seen.topic).collect::<Vec<_>>(), [Some(12); 3]);
    assert_eq!((&messages[1].under, &messages[1].call["reply_markup"]["selective"]), (&Some(seen.id), &json!(true)));
    assert_eq!(rig.post(&Address { topic: Some(1), ..ops() }, &card()).await.topic, None);
    rig.finish().await;
}

#[tokio::test]
async fn a_reply_is_sent_even_if_its_parent_is_gone() {
    let rig = Rig::start(Telegram).await;
    rig.chat.post(&ops(), &card(), Some("999")).await.unwrap();
    rig.finish().await;
}

#[tokio::test]
async fn success_is_a_toast_and_a_prompt_that_cannot_be_sent_is_an_alert() {
    let rig = Rig::start(Telegram).await;
    let seen = rig.post(&ops(), &card()).await;
    rig.will_answer(Ok(Answer::Done(Message::saying("Approved."))));
    rig.fake.press(ANA, &seen, "Approve").await;
    assert_eq!(rig.told("Approved.").await.call["show_alert"], false);

    rig.fake.refuse(OPS, true);
    rig.will_ask_for_notes();
    rig.fake.press(ANA, &seen, "Push back").await;
    assert_eq!(rig.told("/loop push-back k3f9x NOTES").await.call["show_alert"], true);
    rig.finish().await;
}

#[tokio::test]
async fn a_group_that_becomes_a_supergroup_is_followed() {
    let rig = Rig::start(Telegram).await;
    rig.fake.migrate(OPS, "-1002000000003");
    assert_eq!(rig.chat.post(&ops(), &card(), None).await, Err(Failure::Moved("-1002000000003".into())));

    let notice = json!({ "message_id": 9, "chat": { "id": -1001 }, "migrate_to_chat_id": -1_002_000_000_003_i64 });
    telegram::deliver(&rig.fake.shared, json!({ "message": notice })).await;
    assert_eq!(*rig.script.moves.lock().unwrap(), [(OPS.into(), "-1002000000003".into())]);
    rig.finish().await;
}

#[tokio::test]
async fn a_conflict_names_its_cause_and_its_fix() {
    let rig = Rig::start(Telegram).await;
    for (description, advice) in [
        (
            "Conflict: terminated by other getUpdates request; make sure that only one bot instance is running",
            "another program",
        ),
        ("Conflict: can't use getUpdates method while webhook is active; use deleteWebhook", "/deleteWebhook"),
    ] {
        rig.fake.shared.lock().telegram.conflict = Some(description);
        rig.fake.drop_link();
        rig.link_is_down(advice).await;
    }
    rig.fake.shared.lock().telegram.conflict = None;
    rig.link_is_up().await;
    rig.finish().await;
}

#[tokio::test]
async fn an_answer_too_long_for_a_toast_comes_whole_in_the_private_chat() {
    let rig = Rig::start(Telegram).await;
    let why = "No. ".repeat(60) + "Ask ana.";
    rig.will_answer(Ok(Answer::Refused(Message::saying(&why))));
    rig.fake.press(ANA, &rig.post(&ops(), &card()).await, "Approve").await;
    until("the whole answer", || rig.fake.messages().into_iter().find(|seen| seen.chat == ANA && seen.text == why))
        .await;
    rig.finish().await;
}
