//! Reading a gate's artifacts and filling in its form, in each chat.

use loopbot_model::Reason;

use super::team::*;
use crate::fakes::{SLACK_BOT_TOKEN, Seen};

/// Marks its answers.
fn release() -> String {
    let steps = r#"  - id: confirm
    gate:
      prompt: Publish 2.4?
      form:
        strategy: { type: string, enum: [canary, rolling], description: How to roll out }
        replicas: { type: integer, minimum: 1, default: 3 }
        notify: { type: boolean, default: true, description: Tell customers }
        ticket: { type: string, required: false, max_length: 40 }
  - id: publish
    env:
      ARGS: "{{ steps.confirm.output.strategy }} {{ steps.confirm.output.replicas }} {{ 'loud' if steps.confirm.output.notify else 'quiet' }} [{{ steps.confirm.output.ticket }}]"
    run: echo "$ARGS" >>'$HERE/ledger'"#;
    manifest("release", steps)
}

async fn asking(manifest: &str) -> (Team, Seen, Seen) {
    let team = Team::with(manifest).await;
    team.slack.ask(CY, "run release").await;
    let cards = (team.slack.card().await, team.telegram.card().await);
    (team, cards.0, cards.1)
}

/// Replies in Telegram, and gives what the bot says to that.
async fn reply(team: &Team, who: Ids, to: &Seen, text: &str) -> Seen {
    let before: Vec<_> = team.telegram.posts(OPS).into_iter().map(|seen| seen.id).collect();
    team.telegram.fake.reply(who.telegram, to, text).await;
    team.telegram.find(OPS, "an answer", |seen| seen.under.is_some() && !before.contains(&seen.id)).await
}

#[tokio::test]
async fn slack_asks_in_one_modal_and_names_each_wrong_field() {
    let (mut team, card, in_telegram) = asking(&release()).await;
    says(&team.slack.press(CY, &card, "Approve").await, &["Only approvers"]);
    team.slack.fake.press(BO.slack, &card, "Approve").await;
    insta::assert_snapshot!(team.slack.fake.modal(BO.slack).await.replace(&gate_on(&card), "GATE"), @r#"
    Gate GATE: Publish 2.4?
    How to roll out [static_select: canary, rolling]
    replicas (optional) [plain_text_input = 3] Give a whole number, at least 1. Leave it empty for 3.
    Tell customers (optional) [radio_buttons: Yes, No = Yes]
    ticket (optional) [plain_text_input] Give text, at most 40 long. Leave it empty for no answer.
    "#);

    let long = "x".repeat(41);
    let errors =
        team.slack.fake.submit(BO.slack, &[("strategy", "canary"), ("replicas", "0"), ("ticket", &long)]).await;
    assert_eq!(errors.iter().map(|(field, _)| field).collect::<Vec<_>>(), ["replicas", "ticket"]);
    says(&errors[0].1, &["at least 1"]);
    assert!(team.decisions().await.is_empty());

    team.crash().await;
    team.serve().await;
    let answers = [("strategy", "rolling"), ("notify", "No"), ("ticket", "<@U1> & $(id)")];
    assert_eq!(team.slack.fake.submit(BO.slack, &answers).await, []);
    assert_eq!(team.decisions().await, ["Approved by bo in Slack"], "it is stored before it is acknowledged");
    assert_eq!(team.ending().await, Reason::StepsPassed);
    assert_eq!(team.ledger(), ["rolling 3 quiet [<@U1> & $(id)]"]);
    let closed = team.telegram.edited(&in_telegram, "Approved by bo").await;
    says(&closed.text, &["• strategy: rolling\n• replicas: 3\n• notify: false\n• ticket: <@U1> & $(id)"]);
    team.finish().await;
}

#[tokio::test]
async fn a_modal_that_comes_too_late_says_who_was_first() {
    let (team, card, _) = asking(&release()).await;
    team.slack.fake.press(BO.slack, &card, "Approve").await;
    team.slack.press(ANA, &card, "Reject").await;
    let errors = team.slack.fake.submit(BO.slack, &[("strategy", "canary")]).await;
    says(&errors[0].1, &["is closed", "Rejected by ana"]);
    assert_eq!((team.ending().await, team.ledger().len()), (Reason::Rejected, 0));
    team.finish().await;
}

#[tokio::test]
async fn telegram_asks_one_question_at_a_time_and_a_crash_loses_no_answer() {
    let (mut team, _, card) = asking(&release()).await;
    says(&team.telegram.press(CY, &card, "Approve").await, &["Only approvers"]);
    team.telegram.fake.press(BO.telegram, &card, "Approve").await;
    let first = team.telegram.sees("1 of 4").await;
    says(&reply(&team, ANA, &first, "rolling").await.text, &["That question was for bo"]);
    let second = reply(&team, BO, &first, "Canary").await;
    let again = reply(&team, BO, &second, "lots").await;
    let third = reply(&team, BO, &again, "5").await;

    team.crash().await;
    team.serve().await;
    let last = reply(&team, BO, &third, "-").await;
    assert!(team.decisions().await.is_empty());
    let done = reply(&team, BO, &last, "/OPS 12").await;
    let said = [first, second, again, last, done].map(|seen| seen.text.replace(&gate_on(&card), "GATE"));
    insta::assert_snapshot!(said.join("\n-----\n"), @r#"
    Form answer from bo for gate GATE: strategy
    Publish 2.4?

    1 of 4 · How to roll out
    Give one of canary, rolling.

    @user102, reply to this message. A message that is not a reply does not count.
    -----
    Form answer from bo for gate GATE: replicas

    2 of 4 · replicas
    Give a whole number, at least 1. Send - for 3.
    So far: strategy=canary

    @user102, reply to this message, or to an earlier question to change its answer. A message that is not a reply does not count.
    -----
    Form answer from bo for gate GATE: replicas

    ⚠️ replicas must be a whole number, at least 1, not lots.
    2 of 4 · replicas
    Give a whole number, at least 1. Send - for 3.
    So far: strategy=canary

    @user102, reply to this message, or to an earlier question to change its answer. A message that is not a reply does not count.
    -----
    Form answer from bo for gate GATE: ticket

    4 of 4 · ticket
    Give text, at most 40 long. Send - for no answer.
    So far: strategy=canary, replicas=5, notify=true
    This answer approves the gate.

    @user102, reply to this message, or to an earlier question to change its answer. A message that is not a reply does not count.
    -----
    Approved gate GATE.
    "#);
    assert_eq!(team.ending().await, Reason::StepsPassed);
    assert_eq!(team.ledger(), ["canary 5 loud [/OPS 12]"]);
    team.finish().await;
}

#[tokio::test]
async fn pressing_again_goes_on_from_ones_own_answers() {
    let (team, _, card) = asking(&release()).await;
    team.telegram.fake.press(BO.telegram, &card, "Approve").await;
    reply(&team, BO, &team.telegram.sees("1 of 4").await, "canary").await;
    for (who, question) in [(ANA, "from ana"), (BO, "So far: strategy=canary")] {
        team.telegram.fake.press(who.telegram, &card, "Approve").await;
        let newest = team.telegram.posts(OPS).into_iter().rfind(|seen| seen.under.is_some()).expect("a question");
        assert_eq!(newest.under.as_ref(), Some(&card.id));
        says(&newest.text, &[question, if who.slack == ANA.slack { "1 of 4" } else { "2 of 4" }]);
    }
    team.finish().await;
}

#[tokio::test]
async fn with_no_required_field_approve_takes_the_defaults_and_another_button_asks() {
    let (team, card, _) = asking(&release().replace("rolling],", "rolling], default: rolling,")).await;
    assert_eq!(card.buttons, ["Approve", "Change answers", "Reject"]);
    team.slack.fake.press(BO.slack, &card, "Change answers").await;
    says(&team.slack.fake.modal(BO.slack).await, &["canary, rolling = rolling]"]);
    says(&team.slack.press(ANA, &card, "Approve").await, &["Approved gate"]);
    team.marked("rolling 3 loud []").await;
    team.finish().await;
}

#[tokio::test]
async fn typed_answers_take_quotes_and_every_wrong_one_is_named() {
    for here in 0..2 {
        let (team, card, _) = asking(&release()).await;
        let room = &team.rooms()[here];
        let gate = gate_on(&card);
        let refused = room.ask(BO, &format!("approve {gate} replicas=x notfy=no")).await;
        says(&refused, &["strategy is required", "replicas must be a whole number", "Did you mean notify?"]);
        says(&room.ask(BO, &format!("approve {gate} strategy=canary ticket=“it's OPS 1”")).await, &["Approved gate"]);
        team.marked("canary 3 loud [it's OPS 1]").await;
        team.finish().await;
    }
}

#[tokio::test]
async fn an_answer_that_holds_a_token_is_refused_and_neither_stored_nor_repeated() {
    let (team, card, in_telegram) = asking(&release()).await;
    team.telegram.fake.press(ANA.telegram, &in_telegram, "Approve").await;
    says(&reply(&team, ANA, &team.telegram.sees("1 of 4").await, SLACK_BOT_TOKEN).await.text, &["holds a secret"]);
    team.slack.fake.press(BO.slack, &card, "Approve").await;
    says(
        &team.slack.fake.submit(BO.slack, &[("strategy", "canary"), ("replicas", SLACK_BOT_TOKEN)]).await[0].1,
        &["holds a secret"],
    );
    let wrong = team.slack.fake.submit(BO.slack, &[("strategy", "canary"), ("ticket", SLACK_BOT_TOKEN)]).await;
    says(&wrong[0].1, &["holds a secret"]);
    assert_eq!(team.decisions().await, [""; 0]);
    team.finish().await;
}

#[tokio::test]
async fn artifacts_come_whole_before_the_buttons_and_a_push_back_says_which_changed() {
    let steps = r#"  - id: draft
    run: cp '$HERE/notes.md' . && echo 'a <b> *c*' >size.txt
  - id: confirm
    gate: { prompt: Publish 2.4?, artifacts: [notes.md, size.txt, absent.log], push_back: draft }"#;
    let mut team = Team::new().await;
    let item = |n| format!("- **Fix {n}**, by @someone: see [the report](https://example.com/{n}) <!channel>\n");
    team.write("notes.md", &format!("# Notes\n> Read @everyone\n\n{}", (0..200).map(item).collect::<String>()));
    team.add_loop(&manifest("release", steps));
    team.serve().await;
    team.slack.ask(CY, "run release").await;

    for room in team.rooms() {
        let card = room.card().await;
        let parts: Vec<_> = room.posts(OPS).into_iter().filter(|seen| seen.text.contains("Publish 2.4?")).collect();
        let with_buttons: Vec<_> = parts.iter().filter(|part| !part.buttons.is_empty()).map(|part| &part.id).collect();
        assert!(parts.len() > 1 && with_buttons == [&card.id] && parts[parts.len() - 1].id == card.id);
        assert!(parts.iter().all(|part| part.links.is_empty()));
        let shown: String = parts.iter().map(|part| format!("{}\n", part.text)).collect();
        says(&shown, &["📄 notes.md\n\nNotes\nRead @everyone\n", "a <b> *c*", "absent.log is missing"]);
        for n in 0..200 {
            says(&shown, &[&format!("• Fix {n}, by @someone: see the report (https://example.com/{n}) <!channel>")]);
        }
    }
    team.write("notes.md", "Shorter.");
    team.slack.push_back(BO, &team.slack.card().await, "Too long").await;
    says(&team.telegram.card_saying("Shorter.").await.text, &["What changed: notes.md."]);
    team.finish().await;
}
