//! What holds only when a platform calls the bot.

use loopbot_chat::{InputKind, NotStored};
use loopbot_model::Platform::{Slack, Telegram};
use serde_json::{Value, json};

use super::{ANA, Link, OPS, Rig, card, ops};
use crate::fakes::calls::{self, Webhook, as_slack, now, signature, signed};
use crate::fakes::{SLACK_SIGNING_SECRET, WEBHOOK_URL, slack, telegram, until};

async fn a_press(rig: &Rig) -> String {
    let seen = rig.post(&ops(), &card()).await;
    calls::slack_body("interactive", &slack::press_payload(&rig.fake.shared, ANA, &seen, "approve:k3f9x:ab"))
}

#[tokio::test]
async fn slack_is_believed_only_with_a_fresh_signature_of_that_very_body() {
    let rig = Rig::over(Link::Http(Slack)).await;
    let shared = &rig.fake.shared;
    let body = a_press(&rig).await;
    let at = now();
    let good = |at| signature(SLACK_SIGNING_SECRET, at, &body);
    for (body, at, signature, why) in [
        (body.clone(), at, String::new(), "not signed"),
        (body.clone(), at, signature("another-secret", at, &body), "not signed"),
        (body.replace(ANA, "102"), at, good(at), "not signed"),
        (body.clone(), at, good(at - 1), "not signed"),
        (body.clone(), at - 310, good(at - 310), "5 minutes"),
        (body.clone(), at + 400, good(at + 400), "5 minutes"),
    ] {
        let (status, kind) = as_slack(shared, &body, at, &signature).await;
        assert!(status == 401 && kind.contains(why), "{status} {kind}");
    }
    assert_eq!((rig.inputs().len(), rig.links()), (0, vec![Ok(())]));

    for at in [at - 200, at] {
        assert_eq!(as_slack(shared, &body, at, &good(at)).await, (200, String::new()));
    }
    assert_eq!(rig.inputs()[0].key, rig.inputs()[1].key, "so the store takes it once");
    rig.finish().await;
}

#[tokio::test]
async fn slacks_probes_are_answered_and_are_no_inputs() {
    let rig = Rig::over(Link::Http(Slack)).await;
    let shared = &rig.fake.shared;
    let disguised = format!("ssl_check=1&{}", a_press(&rig).await);
    assert_eq!(as_slack(shared, &disguised, 0, "").await, (200, String::new()));
    let challenge = json!({ "type": "url_verification", "challenge": "c4a11" }).to_string();
    assert_eq!(as_slack(shared, &challenge, now(), "").await.0, 401);
    assert_eq!(signed(shared, &challenge).await, (200, r#"{"challenge":"c4a11"}"#.into()));
    assert_eq!(rig.inputs(), []);
    rig.finish().await;
}

#[tokio::test]
async fn slack_gets_no_200_for_what_was_not_stored() {
    let rig = Rig::over(Link::Http(Slack)).await;
    let shared = rig.fake.shared.clone();
    let press = a_press(&rig).await;
    rig.will_answer(Err(NotStored("the disk is full".into())));
    assert_eq!(signed(&shared, &press).await.0, 503);
    for odd in ["", "{", "payload=7", "payload=%7B", "text=list"] {
        assert_eq!(signed(&shared, odd).await.0, 400, "{odd}");
    }
    rig.finish().await;
    assert_eq!(signed(&shared, &press).await.0, 503, "once it has stopped");
}

async fn as_telegram(rig: &Rig, secret: &str, update: &Value) -> u16 {
    let request = calls::post(&rig.fake.shared, "/chat/telegram").header("x-telegram-bot-api-secret-token", secret);
    request.json(update).send().await.expect("a reply").status().as_u16()
}

fn webhook(rig: &Rig) -> Option<Webhook> {
    rig.fake.shared.lock().telegram.webhook.clone()
}

fn command(rig: &Rig, text: &str) -> Value {
    json!({ "message": telegram::typed(&rig.fake.shared, ANA, OPS, None, &format!("/loop {text}")) })
}

#[tokio::test]
async fn telegram_is_believed_only_with_the_secret_and_in_any_order() {
    let rig = Rig::over(Link::Http(Telegram)).await;
    let Webhook { url, secret } = webhook(&rig).unwrap();
    assert_eq!(url, WEBHOOK_URL);
    let [mut first, mut second] = ["first", "second"].map(|text| command(&rig, text));
    (first["update_id"], second["update_id"]) = (json!(1), json!(2));
    for wrong in ["", &secret[1..], &format!("{secret}0")] {
        assert_eq!(as_telegram(&rig, wrong, &first).await, 401);
    }
    assert_eq!(rig.inputs(), []);

    for update in [&second, &first, &json!({ "something_new": 17 }), &second] {
        assert_eq!(as_telegram(&rig, &secret, update).await, 200);
    }
    let [second, first, again] = &rig.inputs()[..] else { panic!("not three inputs") };
    assert!(matches!(&first.kind, InputKind::Command { text, .. } if text == "first"));
    assert!(second.key == again.key && second.key != first.key);
    rig.finish().await;
}

#[tokio::test]
async fn a_delivery_that_fails_comes_again_and_counts_as_a_gap() {
    let rig = Rig::over(Link::Http(Telegram)).await;
    rig.will_answer(Err(NotStored("the disk is full".into())));
    rig.fake.command(ANA, OPS, "list").await;
    assert_eq!(rig.inputs()[0].key, rig.inputs()[1].key);
    rig.link_is_down("do not get through to `webhook_url`. Its last error: Wrong response: 503").await;
    rig.link_is_up().await;
    rig.finish().await;
}

#[tokio::test]
async fn a_webhook_that_was_removed_is_set_again_but_anothers_is_left_alone() {
    let rig = Rig::over(Link::Http(Telegram)).await;
    rig.fake.shared.lock().telegram.webhook = None;
    rig.link_is_down("removed the bot's webhook").await;
    rig.link_is_up().await;

    let others = Webhook { url: "https://other.example/its-secret".into(), secret: "x".into() };
    rig.fake.shared.lock().telegram.webhook = Some(others.clone());
    assert!(!rig.link_is_down("has set its own webhook").await.contains("its-secret"));
    let fake = rig.fake.clone();
    let script = rig.script.clone();
    rig.finish().await;

    let rig = Rig::listen_to(fake, Link::Outgoing(Telegram), script).await;
    rig.link_is_down("/deleteWebhook").await;
    assert!(webhook(&rig) == Some(others));
    rig.finish().await;
}

#[tokio::test]
async fn going_back_to_polling_removes_its_own_webhook_and_loses_no_update() {
    let rig = Rig::over(Link::Http(Telegram)).await;
    let fake = rig.fake.clone();
    let script = rig.script.clone();
    let meanwhile = command(&rig, "list");
    rig.finish().await;
    telegram::send(&fake.shared, meanwhile);

    let rig = Rig::listen_to(fake, Link::Outgoing(Telegram), script).await;
    until("the update", || rig.inputs().pop()).await;
    assert!(webhook(&rig).is_none() && rig.links().iter().all(Result::is_ok));
    rig.finish().await;
}

#[tokio::test]
async fn a_webhook_whose_secret_was_replaced_is_set_again() {
    let rig = Rig::over(Link::Http(Telegram)).await;
    let stale = Webhook { secret: "from-an-earlier-start".into(), ..webhook(&rig).unwrap() };
    rig.fake.shared.lock().telegram.webhook = Some(stale.clone());
    tokio::spawn(crate::fakes::calls::from_telegram(rig.fake.shared.clone(), stale));
    telegram::send(&rig.fake.shared, command(&rig, "list"));
    rig.link_is_down("get 401").await;
    until("the update", || rig.inputs().pop()).await;
    rig.finish().await;
}
