//! What holds on either platform.

use std::time::Duration;

use loopbot_chat::{Answer, Failure, InputKind, Posted, Upload};
use loopbot_model::Platform;
use loopbot_model::message::{Confirm, Message};

use super::{ANA, Link, OPS, Rig, a_moment, action, card, ops};
use crate::fakes::{FakeChat, SLACK_APP_TOKEN, SLACK_BOT_TOKEN, adapter, until};

/// Runs each test with each argument.
macro_rules! on_each {
    ([$($name:ident: $argument:expr),+ $(,)?] $tests:tt) => { $(on_each!($name, $argument, $tests);)+ };
    ($name:ident, $argument:expr, [$($test:ident),+ $(,)?]) => {
        mod $name {
            use super::*;
            $(#[tokio::test] async fn $test() { super::$test($argument).await })+
        }
    };
}

on_each!([
    socket: Link::Outgoing(Platform::Slack),
    slack_over_http: Link::Http(Platform::Slack),
    polling: Link::Outgoing(Platform::Telegram),
    webhook: Link::Http(Platform::Telegram),
] [
    a_press_is_acknowledged_only_after_its_commit,
    stopping_finishes_the_input_in_hand,
    a_command_arrives_as_typed,
    a_refused_press_is_answered_privately,
    notes_arrive_even_after_a_restart,
    a_high_risk_press_says_how_it_was_confirmed,
    the_link_comes_back_after_an_outage,
    a_bot_that_starts_in_an_outage_keeps_trying,
]);

on_each!([slack: Platform::Slack, telegram: Platform::Telegram] [
    a_bad_token_is_named_but_not_shown,
    failures_say_what_to_do_next,
    a_long_plan_arrives_whole_and_pings_nobody,
    edits_replies_and_files_arrive,
]);

async fn a_press_is_acknowledged_only_after_its_commit(link: Link) {
    let rig = Rig::over(link).await;
    let seen = rig.post(&ops(), &card()).await;
    let busy = rig.script.database.lock().await;
    let fake = rig.fake.clone();
    let pressed = seen.clone();
    let press = tokio::spawn(async move { fake.press(ANA, &pressed, "Approve").await });
    until("the press to arrive", || rig.inputs().pop()).await;
    a_moment().await;
    assert!(!press.is_finished());
    assert_eq!(rig.fake.shared.lock().telegram.pending.len(), usize::from(link.platform() == Platform::Telegram));
    drop(busy);
    press.await.expect("an acknowledgement");
    let on = Some(Posted { chat: OPS.into(), id: seen.id });
    assert_eq!(rig.last_said(), InputKind::Press { action: Some(action("approve:k3f9x:ab")), on });
    rig.finish().await;
}

async fn stopping_finishes_the_input_in_hand(link: Link) {
    let rig = Rig::over(link).await;
    let busy = rig.script.database.lock().await;
    let stop_meanwhile = async {
        until("the command to arrive", || rig.inputs().pop()).await;
        rig.stop.cancel();
        a_moment().await;
        assert!(!rig.listening.is_finished());
        drop(busy);
    };
    tokio::join!(rig.fake.command(ANA, OPS, "list"), stop_meanwhile);
    rig.finish().await;
}

async fn a_command_arrives_as_typed(link: Link) {
    let rig = Rig::over(link).await;
    let typed = "run x note=“a <b> &amp; c”";
    for _ in 0..2 {
        rig.fake.command(ANA, OPS, typed).await;
    }
    let inputs = rig.inputs();
    assert!(matches!(&inputs[0].kind, InputKind::Command { text, .. } if text == typed));
    assert_eq!((inputs[0].from.via, inputs[0].from.id.as_str()), (link.platform().via(), ANA));
    assert_ne!(inputs[0].key, inputs[1].key);
    rig.finish().await;
}

async fn a_refused_press_is_answered_privately(link: Link) {
    let rig = Rig::over(link).await;
    let seen = rig.post(&ops(), &card()).await;
    rig.will_answer(Ok(Answer::Refused(Message::saying(format!("Too late. {}", "🔥".repeat(300))))));
    rig.fake.press(ANA, &seen, "Approve").await;
    rig.told("Too late.").await;
    assert_eq!(rig.fake.messages()[0].text, seen.text);
    rig.finish().await;
}

async fn notes_arrive_even_after_a_restart(link: Link) {
    let rig = Rig::over(link).await;
    rig.will_ask_for_notes();
    rig.fake.press(ANA, &rig.post(&ops(), &card()).await, "Push back").await;
    let fake = rig.fake.clone();
    rig.finish().await;

    let rig = Rig::listen_to(fake, link, Default::default()).await;
    rig.link_is_up().await;
    rig.fake.notes(ANA, "keep <7> days &amp; more").await;
    let InputKind::Notes { gate, asked, text, .. } = rig.last_said() else { panic!("no notes") };
    assert_eq!([gate.as_str(), asked.as_str(), &text], ["k3f9x", "ana", "keep <7> days &amp; more"]);
    rig.finish().await;
}

async fn a_high_risk_press_says_how_it_was_confirmed(link: Link) {
    let rig = Rig::over(link).await;
    let mut card = card();
    card.buttons[0].confirm = Some(Confirm { question: "<Sure?>".repeat(99), label: "Yes".into(), asked: true });
    let (label, data) = match link.platform() {
        Platform::Slack => ("Approve", "confirmed:k3f9x:ab"),
        Platform::Telegram => ("Yes", "confirm:k3f9x:ab"),
    };
    rig.fake.press(ANA, &rig.post(&ops(), &card).await, label).await;
    assert!(matches!(rig.last_said(), InputKind::Press { action: Some(sent), .. } if sent == action(data)));
    rig.finish().await;
}

async fn the_link_comes_back_after_an_outage(link: Link) {
    let rig = Rig::over(link).await;
    rig.fake.set_down(true);
    rig.fake.drop_link();
    assert_eq!(rig.link_is_down("502").await, "HTTP 502 Bad Gateway");
    rig.fake.set_down(false);
    rig.link_is_up().await;
    rig.fake.command(ANA, OPS, "list").await;
    assert!(rig.links().windows(2).all(|pair| pair[0] != pair[1]), "{:?}", rig.links());
    rig.finish().await;
}

async fn a_bot_that_starts_in_an_outage_keeps_trying(link: Link) {
    let fake = FakeChat::start(link.platform()).await;
    fake.set_down(true);
    fake.client().check_tokens().await.expect("an outage refuses nothing");
    let rig = Rig::listen_to(fake, link, Default::default()).await;
    rig.link_is_down("502").await;
    rig.fake.set_down(false);
    rig.link_is_up().await;
    rig.fake.command(ANA, OPS, "list").await;
    rig.finish().await;
}

async fn a_bad_token_is_named_but_not_shown(platform: Platform) {
    let fake = FakeChat::start(platform).await;
    fake.client().check_tokens().await.expect("the right tokens");
    let wrong = "1:wrong-secret";
    let cases = match platform {
        Platform::Slack => {
            vec![(wrong, SLACK_APP_TOKEN, "SLACK_BOT_TOKEN"), (SLACK_BOT_TOKEN, wrong, "SLACK_APP_TOKEN")]
        }
        Platform::Telegram => vec![(wrong, "", "TELEGRAM_BOT_TOKEN")],
    };
    for (token, app_token, name) in cases {
        let kind = adapter(platform, fake.api_url(), token, app_token).check_tokens().await.expect_err("a refusal").0;
        assert!(kind.contains(name) && kind.matches("_TOKEN").count() == 1 && !kind.contains("wrong-secret"), "{kind}");
    }
}

async fn failures_say_what_to_do_next(platform: Platform) {
    let fake = FakeChat::start(platform).await;
    let chat = fake.client();
    let post = async || chat.post(&ops(), &card(), None).await.expect_err("a failure");

    // The error page echoes the token.
    fake.set_down(true);
    assert_eq!(post().await, Failure::Unavailable("HTTP 502 Bad Gateway".into()));
    fake.set_down(false);

    fake.refuse(OPS, true);
    let code = if platform == Platform::Slack { "not_in_channel" } else { "bot was kicked" };
    assert!(matches!(post().await, Failure::Refused(why) if why.contains(code)));
    fake.refuse(OPS, false);

    fake.lose_next_reply();
    assert!(matches!(post().await, Failure::Unavailable(why) if !why.contains("-token")));
    assert_eq!(fake.messages().len(), 1);

    assert_eq!(chat.edit(&Posted { chat: OPS.into(), id: "999".into() }, &card()).await, Err(Failure::Gone));
    let too_long = chat.post(&ops(), &Message::saying("x".repeat(12_000)), None).await;
    assert!(matches!(too_long, Err(Failure::TooLong(_))));

    fake.throttle_next_post(7);
    assert_eq!(post().await, Failure::Throttled(Duration::from_secs(7)));
    assert_eq!(fake.posts_attempted(), 5, "each is one attempt");
}

async fn a_long_plan_arrives_whole_and_pings_nobody(platform: Platform) {
    let rig = Rig::start(platform).await;
    let mut plan = card();
    let odd = "<!channel> @everyone *a* <b>x</b> &amp; 🔥";
    let commands: Vec<_> = (0..120).map(|n| format!(": step-{n} '{}'", "<&>".repeat(30))).collect();
    for command in &commands {
        plan.line(odd).code(command);
    }
    for part in rig.chat.split(&plan, 0) {
        rig.post(&ops(), &part).await;
    }
    let parts = rig.fake.messages();
    let shown = parts.iter().map(|part| part.text.as_str()).collect::<Vec<_>>().join("\n");
    assert!(commands.iter().all(|command| shown.contains(command)));
    assert_eq!(shown.matches(odd).count(), commands.len());
    assert_eq!(parts.iter().position(|part| !part.buttons.is_empty()), Some(parts.len() - 1));
    rig.finish().await;
}

async fn edits_replies_and_files_arrive(platform: Platform) {
    let rig = Rig::start(platform).await;
    let posted = rig.chat.post(&ops(), &card(), None).await.expect("a post");
    for _ in 0..2 {
        rig.chat.edit(&posted, &Message::saying("Approved")).await.expect("an edit, even one that changes nothing");
    }
    rig.chat.post(&ops(), &Message::saying("Details"), Some(&posted.id)).await.expect("a reply");
    let file = Upload { name: "report.html".into(), caption: "For @ana & co".into(), bytes: b"<p>ok</p>".into() };
    rig.chat.upload(&ops(), &file, Some(&posted.id)).await.expect("an upload");

    let [edited, reply, file] = &rig.fake.messages()[..] else { panic!("not three messages") };
    assert_eq!((edited.text.as_str(), edited.buttons.len()), ("Approved", 0));
    assert_eq!((file.text.as_str(), file.is_file), ("For @ana & co\n<p>ok</p>", true));
    assert_eq!([&reply.under, &file.under], [&Some(posted.id); 2]);
    rig.finish().await;
}
