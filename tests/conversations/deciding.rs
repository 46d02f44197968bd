//! Approve, Reject and Push back, and what the cards say afterwards.

use std::time::Duration;

use loopbot_model::{Audit, Reason};
use serde_json::json;

use super::team::*;

#[tokio::test]
async fn approving_in_one_chat_closes_the_card_in_both() {
    for here in 0..2 {
        let team = Team::with(&fix()).await;
        says(&team.slack.ask(CY, "run fix").await, &["Started fix #1", "ops, in Slack and Telegram"]);
        let rooms = team.rooms();
        let cards = [team.slack.card().await, team.telegram.card().await];
        assert_eq!(cards[here].buttons, ["Approve", "Reject", "Push back"]);
        assert_eq!(team.ledger(), [""; 0]);

        says(&rooms[here].press(ANA, &cards[here], "Approve").await, &["Approved gate"]);
        let decision = format!("Approved by ana in {}", rooms[here].platform.title());
        for (room, card) in rooms.iter().zip(&cards) {
            let closed = room.edited(card, "Done, and its check passed.").await;
            says(&closed.text, &[&decision, "echo fixed"]);
            assert_eq!((closed.buttons.len(), closed.under), (0, None));
        }
        assert_eq!(team.ending().await, Reason::PlanVerified);
        assert_eq!((team.ledger(), team.decisions().await), (vec!["fixed".to_owned()], vec![decision]));
        team.finish().await;
    }
}

#[tokio::test]
async fn a_run_has_one_status_in_each_chat_with_its_report_under_it() {
    let team = Team::with(&longer_fix()).await;
    team.slack.ask(ANA, "run fix").await;
    let waiting = "fix #1 · waiting for a decision";
    let statuses = [team.slack.sees(waiting).await, team.telegram.sees(waiting).await];
    team.slack.press(BO, &team.slack.card().await, "Approve").await;
    team.ending().await;
    team.delivered().await;

    for (room, status) in team.rooms().iter().zip(statuses) {
        room.edited(&status, "fix #1 · done and verified").await;
        let posts = room.posts(OPS);
        assert_eq!(posts.len(), 3, "a status, a card and a report");
        assert_eq!((posts[2].is_file, posts[2].under.as_ref()), (true, Some(&status.id)));
        says(&posts[2].text, &["Report of fix #1: done and verified", "<html", "Trim the log", "Approved by bo"]);
    }
    assert!(team.telegram.posts(OPS)[2].is_silent, "a report wakes nobody");
    team.finish().await;
}

#[tokio::test]
async fn a_fix_of_one_command_gets_no_attachment_unless_it_failed() {
    for (verify, attachments) in [("true", 0), ("false", 1)] {
        let team = Team::with(&fix_with(json!({"verify": verify}))).await;
        team.slack.ask(ANA, "run fix").await;
        team.slack.press(BO, &team.slack.card().await, "Approve").await;
        team.ending().await;
        team.delivered().await;
        assert_eq!(team.slack.posts(OPS).iter().filter(|seen| seen.is_file).count(), attachments);
        team.finish().await;
    }
}

#[tokio::test]
async fn the_audit_log_ties_each_command_to_its_approval() {
    let team = Team::with(&fix_with(json!({"precheck": "test -d /"}))).await;
    team.slack.ask(ANA, "run fix").await;
    team.slack.press(BO, &team.slack.card().await, "Approve").await;
    team.ending().await;

    let audit = team.audit().await;
    let gate = team.run().await.unwrap().gates[0].clone();
    let kinds: Vec<_> = audit.iter().map(Audit::kind).collect();
    let commands = ["command_started", "command_ended"].repeat(3);
    assert_eq!(kinds, [&["manifest_changed", "run_started", "decision"][..], &commands, &["run_ended"]].concat());
    assert!(matches!(&audit[2], Audit::Decision { plan_sha256, .. } if *plan_sha256 == gate.subject.sha256()));
    let started = audit.iter().filter_map(|row| match row {
        Audit::CommandStarted { gate: id, role, text, .. } if *id == gate.id => Some((*role, text.as_str())),
        _ => None,
    });
    assert!(started.eq(gate.plan().unwrap().sequence()));
    team.finish().await;
}

#[tokio::test]
async fn a_rejected_plan_never_runs_and_wakes_nobody() {
    let team = Team::with(&fix()).await;
    team.telegram.ask(ANA, "run fix").await;
    let in_slack = team.slack.card().await;
    says(&team.telegram.press(BO, &team.telegram.card().await, "Reject").await, &["Rejected gate"]);

    assert_eq!(team.slack.edited(&in_slack, "Rejected by bo in Telegram").await.buttons, [""; 0]);
    says(&team.slack.press(ANA, &in_slack, "Approve").await, &["is closed", "Rejected by bo in Telegram"]);
    assert_eq!(team.ending().await, Reason::Rejected);
    team.delivered().await;
    assert!(team.ledger().is_empty() && team.slack.posts(ALERTS).is_empty());
    assert!(!team.slack.posts(OPS).iter().any(|seen| seen.is_file), "nothing was applied, so there is no report");
    team.finish().await;
}

/// Its first plan marks `hard`. After a push-back it keeps the notes, and marks `gentle`.
fn fix_that_listens() -> String {
    let steps = r#"  - id: plan
    output: plan
    run: |
      way=hard
      if [ -n "${LOOP_FEEDBACK:-}" ]; then way=gentle; printf %s "$LOOP_FEEDBACK" >'$HERE/notes'; fi
      cat <<END
      {"title": "The $way way", "host": "web1", "risk": "low", "commands": ["echo $way >>'$HERE/ledger'"]}
      END
  - id: review
    gate: { plan: plan }
  - id: execute
    apply: review"#;
    manifest("fix", steps)
}

#[tokio::test]
async fn a_push_back_by_modal_or_by_reply_brings_a_new_card() {
    let notes = "don't; $(echo no) <b>keep</b> & `this`\nsecond line";
    for here in 0..2 {
        let team = Team::with(&fix_that_listens()).await;
        let room = &team.rooms()[here];
        room.ask(ANA, "run fix").await;
        let first = room.card().await;
        room.push_back(BO, &first, notes).await;

        let second = room.card_saying("The gentle way").await;
        says(&second.text, &["bo pushed back", notes, "What changed: 1 command added, 1 dropped"]);
        assert_eq!(std::fs::read_to_string(team.path("notes")).unwrap(), notes);
        assert_eq!(room.edited(&first, "Pushed back by bo").await.buttons, [""; 0]);
        let now_open = format!("The card now open is gate {}", gate_on(&second));
        says(&room.press(ANA, &first, "Approve").await, &["is closed", &now_open]);

        room.press(ANA, &second, "Approve").await;
        team.ending().await;
        assert_eq!(team.ledger(), ["gentle"]);
        team.finish().await;
    }
}

#[tokio::test]
async fn notes_count_only_from_who_was_asked_and_only_if_there_are_any() {
    let team = Team::with(&fix_that_listens()).await;
    team.slack.ask(ANA, "run fix").await;
    team.slack.fake.press(ANA.slack, &team.slack.card().await, "Push back").await;
    says(&team.slack.notes(ANA, "  ").await, &["needs notes"]);
    team.telegram.fake.press(ANA.telegram, &team.telegram.card().await, "Push back").await;
    says(&team.telegram.notes(BO, "gently").await, &["That question was for ana"]);
    assert_eq!(team.decisions().await, [""; 0]);
    team.finish().await;
}

#[tokio::test]
async fn a_modal_and_a_prompt_outlive_a_restart() {
    let mut team = Team::with(&fix_that_listens()).await;
    team.slack.ask(ANA, "run fix").await;
    for room in team.rooms() {
        room.fake.press(room.id(ANA), &room.card().await, "Push back").await;
    }
    team.stop().await;
    team.serve().await;
    team.telegram.fake.notes(ANA.telegram, "gently").await;
    says(&team.slack.notes(ANA, "slowly").await, &["is closed", "Pushed back by ana in Telegram"]);
    team.finish().await;
}

#[tokio::test]
async fn high_risk_takes_a_second_button_in_telegram_from_the_same_person() {
    let team = Team::with(&fix_with(json!({"risk": "high"}))).await;
    team.slack.ask(ANA, "run fix").await;
    let card = team.telegram.card().await;
    let confirm = "Confirm: approve on web1";
    assert_eq!(card.buttons, ["Approve", "Reject", "Push back"]);
    for _double_tap in 0..2 {
        says(&team.telegram.press(ANA, &card, "Approve").await, &["high risk", "press Confirm"]);
    }
    let card = team.telegram.edited(&card, "waiting for ana to confirm").await;
    says(&team.telegram.press(BO, &card, confirm).await, &["high risk"]);
    assert_eq!(team.decisions().await, [""; 0]);

    says(&team.telegram.press(ANA, &card, confirm).await, &["Approved gate"]);
    assert_eq!(team.ending().await, Reason::PlanVerified);
    team.finish().await;
}

#[tokio::test]
async fn high_risk_takes_slacks_dialog_or_the_word_confirm() {
    let team = Team::with(&fix_with(json!({"risk": "high"}))).await;
    team.slack.ask(ANA, "run fix").await;
    let gate = gate_on(&team.slack.card().await);
    says(&team.slack.ask(ANA, &format!("approve {gate}")).await, &[&format!("approve {gate} confirm")]);
    assert_eq!(team.decisions().await, [""; 0]);
    says(&team.slack.ask(ANA, &format!("approve {gate} confirm")).await, &["Approved gate"]);
    team.ending().await;

    team.slack.ask(ANA, "run fix").await;
    let card = team.slack.card_saying("fix #2").await;
    assert!(format!("{card:?}").contains("This plan is high risk. Run it on web1?"), "the button has no dialog");
    says(&team.slack.press(ANA, &card, "Approve").await, &["Approved gate"]);
    team.ending().await;
    assert_eq!(team.ledger(), ["fixed", "fixed"]);
    team.finish().await;
}

#[tokio::test]
async fn an_unanswered_gate_expires_and_never_approves() {
    let team = Team::with(&fix()).await;
    team.slack.ask(ANA, "run fix").await;
    let card = team.slack.card().await;
    team.clock.advance(Duration::from_secs(4 * 3600));

    assert_eq!(team.ending().await, Reason::GateExpired);
    assert_eq!(team.slack.edited(&card, "Expired before it was decided").await.buttons, [""; 0]);
    says(&team.telegram.alert("fix #1 · gate expired").await.text, &["No command of any plan has run", "run fix"]);
    says(&team.slack.press(ANA, &card, "Approve").await, &["It expired"]);
    assert_eq!(team.ledger(), [""; 0]);
    team.finish().await;
}
