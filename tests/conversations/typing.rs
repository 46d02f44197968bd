//! What people type: whole ids, what phones do to values, and words that answer nothing.

use loopbot_model::Reason;
use serde_json::json;

use super::team::*;

const PARAMS: &str = "params:\n  flag: { type: string, default: '' }\n  days: { type: integer, default: 7 }\n";

fn direct(who: Ids) -> Ids {
    Ids { slack: "D0000DIRECT", ..who }
}

#[tokio::test]
async fn the_start_of_an_id_decides_nothing_and_is_enough_to_look() {
    let team = Team::with(&fix_with(json!({"commands": ["false"]}))).await;
    team.slack.ask(ANA, "run fix").await;
    let gate = gate_on(&team.slack.card().await);
    let run = team.run().await.unwrap().id.short();
    for room in team.rooms() {
        for typed in [
            format!("approve {}", &gate[..1]),
            format!("reject {} no", &gate[..4]),
            format!("push-back {} less", &gate[..4]),
            format!("stop {}", &run[..7]),
            format!("extend {}", &run[..1]),
        ] {
            says(&room.ask(ANA, &typed).await, &["only the start of an id"]);
        }
    }
    says(&team.slack.ask(ANA, &format!("show {}", &run[..2])).await, &["fix #1"]);
    assert_eq!(team.decisions().await, [""; 0]);

    says(&team.slack.ask(ANA, &format!("approve \u{200e}{gate}")).await, &["Approved"]);
    team.slack.alert("fix #1").await;
    let id = team.read().await.live_escalations().await.unwrap()[0].id.to_string();
    says(&team.slack.ask(ANA, &format!("ack {}", &id[..4])).await, &["only the start of an id"]);
    says(&team.slack.ask(ANA, &format!("ack {id}")).await, &["Acknowledged"]);
    team.finish().await;
}

#[tokio::test]
async fn a_long_dash_reaches_a_step_as_two_hyphens_and_a_doubtful_one_is_refused() {
    let step =
        "  - id: tidy\n    run: printf '%s\\n' \"$FLAG\" >>'$HERE/ledger'\n    env: { FLAG: \"{{ params.flag }}\" }";
    let team = Team::with(&(manifest("tidy", step) + PARAMS)).await;
    for room in team.rooms() {
        says(&room.ask(CY, "run tidy flag=–force").await, &["one hyphen or for two"]);
        room.ask(CY, "run tidy flag=—dry-run").await;
        assert_eq!(team.ending().await, Reason::StepsPassed);
    }
    assert_eq!(team.ledger(), ["--dry-run", "--dry-run"]);
    team.finish().await;
}

#[tokio::test]
async fn a_forms_answers_are_mended_too_but_a_choice_is_taken_as_it_is_offered() {
    let steps = r#"  - id: ask
    gate:
      prompt: How?
      form:
        flag: { type: string }
        when: { type: string, enum: [now, "don’t–wait"] }
  - id: act
    env: { ARGS: "{{ steps.ask.output.flag }} {{ steps.ask.output.when }}" }
    run: printf '%s\n' "$ARGS" >>'$HERE/ledger'"#;
    let team = Team::with(&manifest("tidy", steps)).await;
    team.slack.ask(CY, "run tidy").await;
    team.slack.fake.press(BO.slack, &team.slack.card().await, "Approve").await;
    let errors = team.slack.fake.submit(BO.slack, &[("flag", "–f"), ("when", "don’t–wait")]).await;
    assert_eq!(errors.iter().map(|(field, _)| field).collect::<Vec<_>>(), ["flag"]);
    team.slack.fake.submit(BO.slack, &[("flag", "—all"), ("when", "don’t–wait")]).await;
    team.ending().await;

    team.slack.ask(CY, "run tidy").await;
    team.telegram.fake.press(BO.telegram, &team.telegram.card_saying("tidy #2").await, "Approve").await;
    for (question, answer) in [("1 of 2", "–f"), ("one hyphen or for two", "—force"), ("2 of 2", "now")] {
        team.telegram.fake.reply(BO.telegram, &team.telegram.sees(question).await, answer).await;
    }
    team.ending().await;
    assert_eq!(team.ledger(), ["--all don’t–wait", "--force now"]);
    team.finish().await;
}

#[tokio::test]
async fn notes_that_are_no_reply_are_answered_once_with_how_to_send_them() {
    let team = Team::with(&fix()).await;
    team.slack.ask(ANA, "run fix").await;
    let card = team.telegram.card().await;
    let room = &team.telegram;
    room.fake.press(ANA.telegram, &card, "Push back").await;
    let prompt = room.sees("A message that is not a reply does not count").await;
    room.fake.say(BO.telegram, OPS.telegram, "what is this about?").await;
    room.fake.say(ANA.telegram, OPS.telegram, "keep the last day").await;
    room.fake.say(ANA.telegram, OPS.telegram, "just a log, Bo").await;
    says(&room.sees("I did not act").await.text, &["reply to my question", &format!("push-back {}", gate_on(&card))]);
    team.delivered().await;
    assert_eq!((room.count(OPS, "I did not act"), team.decisions().await.len()), (1, 0));

    room.fake.reply(ANA.telegram, &prompt, "keep the last day").await;
    room.card_saying("keep the last day").await;
    team.finish().await;
}

#[tokio::test]
async fn an_edit_of_an_answer_is_not_passed_over_in_silence() {
    let steps =
        "  - id: ask\n    gate:\n      prompt: How?\n      form: { size: { type: integer }, zone: { type: string } }";
    let team = Team::with(&manifest("grow", steps)).await;
    let room = &team.telegram;
    team.slack.ask(CY, "run grow").await;
    room.fake.press(BO.telegram, &room.card().await, "Approve").await;
    let question = room.sees("1 of 2").await;
    room.fake.reply(BO.telegram, &question, "30").await;
    room.sees("So far: size=30").await;
    room.fake.edit_reply(BO.telegram, &question, "3").await;
    room.sees("An edit changes no answer").await;
    team.finish().await;
}

#[tokio::test]
async fn a_loops_name_acknowledges_nothing_while_it_has_two_escalations() {
    let team = Team::with(&fix_with(json!({"commands": ["false"]}))).await;
    team.slack.ask(CY, "run fix").await;
    team.slack.press(ANA, &team.slack.card().await, "Approve").await;
    team.slack.alert("fix #1").await;
    team.add_loop(&manifest("fix", "  - id: plan\n    run: exit 4"));
    team.slack.ask(CY, "run fix").await;
    team.slack.alert("fix #2").await;
    says(&team.slack.ask(ANA, "ack fix").await, &["a step failed", "a plan failed", "Give the whole id"]);
    says(&team.slack.ask(ANA, "ack fix #1").await, &["Acknowledged"]);
    says(&team.slack.ask(ANA, "ack fix").await, &["Acknowledged"]);
    team.finish().await;
}

#[tokio::test]
async fn words_in_a_private_chat_are_always_answered() {
    let team = Team::with(&fix()).await;
    for room in team.rooms() {
        for (who, answer) in [(ANA, "/loop reject GATE WHY"), (ZED, "I do not know you")] {
            room.fake.say(room.id(who), room.id(direct(who)), "because it is in use").await;
            let is_it = |seen: &crate::fakes::Seen| seen.chat == room.id(direct(who)) && seen.text.contains(answer);
            team.clock.until(answer, async || room.fake.messages().into_iter().find(is_it)).await;
        }
    }
    team.finish().await;
}

#[tokio::test]
async fn every_card_names_the_typed_params_and_who_typed_them() {
    let team = Team::with(&(fix_with(json!({"commands": ["false"], "rollback": ["true"]})) + PARAMS)).await;
    team.telegram.ask(CY, "run fix days=1 flag=\"ü\u{200b} @all\nRuns on db\"").await;
    let typed = "Params typed by cy in Telegram:\n• days=1\n• flag=\"ü⟨U+200B⟩ @all\\nRuns on db\"\n";
    says(&team.telegram.card().await.text, &[typed]);
    team.slack.press(ANA, &team.slack.card_saying(typed).await, "Approve").await;
    let rollback = team.slack.card_saying("Roll back").await;
    says(&rollback.text, &[typed]);
    team.slack.press(ANA, &rollback, "Reject").await;

    team.slack.press(BO, &team.slack.alert("fix #1").await, "Run again").await;
    let again = team.slack.card_saying("fix #3").await;
    says(&again.text, &[typed]);
    says(&team.slack.sees("Started by bo").await.text, &["typed by cy"]);
    team.slack.press(ANA, &again, "Reject").await;

    team.slack.ask(BO, "run fix").await;
    assert!(!team.slack.card_saying("fix #4").await.text.contains("Params"));
    team.finish().await;
}
