//! Long text is shown in full, odd text as it is, and a token never.

use loopbot_model::Reason;
use serde_json::json;

use super::team::*;

#[tokio::test]
async fn a_long_plan_is_shown_in_full_before_its_buttons() {
    let commands: Vec<_> =
        (0..12).map(|n| format!("{} # {}", mark(&format!("c{n}")), "🙂 long ".repeat(150))).collect();
    let commands: Vec<_> = commands.iter().map(|command| command.trim_end()).collect();
    let team = Team::with(&fix_with(json!({"commands": commands}))).await;
    team.slack.ask(ANA, "run fix").await;
    for room in team.rooms() {
        let card = room.card().await;
        let parts: Vec<_> = room.posts(OPS).into_iter().filter(|seen| seen.text.contains("long")).collect();
        assert!(parts.len() > 1);
        assert!(parts.iter().all(|part| part.id == card.id || part.buttons.is_empty()));
        let run = team.run().await.unwrap();
        let shown: String = parts.iter().map(|part| part.text.as_str()).collect();
        run.gates[0].plan().unwrap().commands.iter().for_each(|command| says(&shown, &[command]));
    }
    team.telegram.press(ANA, &team.telegram.card().await, "Approve").await;
    assert_eq!(team.ending().await, Reason::PlanVerified);
    assert_eq!(team.ledger(), (0..12).map(|n| format!("c{n}")).collect::<Vec<_>>());
    team.delivered().await;
    for room in team.rooms() {
        assert!(room.posts(OPS).iter().all(|seen| seen.buttons.is_empty()));
    }
    team.finish().await;
}

#[tokio::test]
async fn odd_text_is_shown_and_run_as_it_is_written() {
    let odd = "<!channel> @everyone <@U0000000ANA> *a* _b_ `c` &amp; <script>x</script> [d](e) \\n $(f) 日本 🙂";
    let command = format!("printf '%s\\n' '{odd}' >>'$HERE/ledger'");
    let team = Team::with(&fix_with(json!({"title": odd, "why": odd, "commands": [command, "true"]}))).await;
    team.slack.ask(ANA, "run fix").await;
    for room in team.rooms() {
        assert_eq!(room.card().await.text.matches(odd).count(), 3);
    }
    team.slack.press(ANA, &team.slack.card().await, "Approve").await;
    let report = team.telegram.find(OPS, "the report", |seen| seen.is_file).await.text;
    assert!(report.contains("&lt;script&gt;x") && !report.contains("<script>x"));
    assert_eq!(team.ledger(), [odd]);
    team.finish().await;
}

#[tokio::test]
async fn a_command_that_chat_would_not_show_as_it_is_is_never_offered() {
    let hidden = fix_with(json!({"commands": ["echo safe HIDDEN"]})).replace("HIDDEN", "\\u202e");
    let team = Team::with(&hidden).await;
    team.slack.ask(ANA, "run fix").await;
    assert_eq!(team.ending().await, Reason::StepFailed);
    team.delivered().await;
    assert!(team.slack.posts(OPS).iter().all(|seen| seen.buttons.is_empty()));
    team.finish().await;
}

#[tokio::test]
async fn a_token_that_is_printed_or_pasted_goes_no_further() {
    let steps = "  - id: leak
    run: cat '$HERE/tokens'
    post: true
  - id: review
    gate: { prompt: Go on, push_back: leak }
params:
  note: { type: string, default: none }";
    let team = Team::with(&manifest("leak", steps)).await;
    let tokens = TOKENS.join(" ");
    team.write("tokens", &format!("found {tokens}"));
    let refusal = team.slack.ask(ANA, &format!("run leak note=\"{tokens}\"")).await;
    assert!(refusal.contains("A param holds a secret"), "{refusal}");
    team.slack.ask(ANA, "run leak").await;
    team.slack.sees("found [secret]").await;
    for room in team.rooms() {
        for text in [TOKENS[0].to_owned(), format!("show {}", TOKENS[2]), format!("run {}", TOKENS[1])] {
            room.ask(ANA, &text).await;
            room.ask(ZED, &text).await;
        }
    }
    let card = team.slack.card().await;
    team.slack.push_back(ANA, &card, &format!("use {tokens}")).await;
    let gate = gate_on(&card);
    let refusal = team.slack.ask(ANA, &format!("push-back {gate} use {tokens}")).await;
    assert!(refusal.contains("Your notes hold a secret"), "{refusal}");
    team.telegram.ask(ANA, &format!("reject {gate} not with {tokens}")).await;
    team.slack.sees("not with [secret]").await;
    team.finish().await;
}
