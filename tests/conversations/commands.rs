//! Each typed verb, in each chat.

use loopbot_model::Reason;
use serde_json::json;

use super::team::*;

const GREET: &str = "  - id: greet
    run: echo \"hello, $WHO\"
    env: { WHO: \"{{ params.who }}\" }
    post: true
params:
  who: { type: string, default: world }
  times: { type: integer, default: 1 }";

#[tokio::test]
async fn help_list_and_status_say_what_there_is() {
    let team = Team::with(&manifest("greet", GREET)).await;
    team.add_loop(&manifest("broken", "  - id: one\n    rnu: date"));
    for room in team.rooms() {
        says(&room.ask(CY, "").await, &["Decide", "run host-health", "push-back k3f9x keep the logs"]);
        says(&room.ask(CY, "help approve").await, &["approve GATE", "Only an approver can use it."]);
        says(&room.ask(CY, "help aprove").await, &["approve"]);
        says(&room.ask(CY, "list").await, &["greet · draft · All is well.", "broken · ❌ cannot run"]);
        says(&room.ask(CY, "status greet").await, &["who=world", "Has not run yet."]);
        says(&room.ask(CY, "pending").await, &["Nothing is waiting"]);
        says(&room.ask(CY, "run broken").await, &["broken cannot run", "rnu"]);
    }
    team.finish().await;
}

#[tokio::test]
async fn run_takes_what_a_phone_sends_and_runs_show_and_logs_tell_what_came_of_it() {
    let team = Team::with(&manifest("greet", GREET)).await;
    for (number, room) in (1..).zip(team.rooms()) {
        let name = format!("greet #{number}");
        says(&room.ask(CY, "Run Greet who=“Tom & <Jerry>”").await, &[&format!("Started {name}")]);
        assert_eq!(team.ending().await, Reason::StepsPassed);
        says(&room.sees(&format!("{name} · greet")).await.text, &["hello, Tom & <Jerry>"]);

        let id = team.run().await.unwrap().id.short();
        says(room.ask(CY, "runs").await.lines().next().unwrap(), &[&name, "completed", &id]);
        for run in [&id, &name, "greet"] {
            says(&room.ask(CY, &format!("show {run}")).await, &[&name, "greet passed", "by cy"]);
        }
        says(&room.ask(CY, &format!("logs {id}")).await, &["hello, Tom & <Jerry>"]);
    }
    team.finish().await;
}

#[tokio::test]
async fn a_gate_can_be_decided_by_typing() {
    for here in 0..2 {
        let team = Team::with(&fix()).await;
        let room = &team.rooms()[here];
        room.ask(ANA, "run fix").await;
        let first = gate_on(&room.card().await);
        says(&room.ask(CY, "pending").await, &["1 gate waiting", &first, "Trim the log"]);
        says(&room.ask(ANA, "run fix").await, &["fix #1 is still waiting"]);
        says(&room.ask(CY, &format!("approve {first}")).await, &["Only approvers"]);

        says(&room.ask(ANA, &format!("push back {first} it's too soon")).await, &["Pushed back"]);
        let second = gate_on(&room.card_saying("Nothing changed").await);
        says(&room.ask(BO, &format!("reject {second} not today")).await, &["Rejected"]);
        says(&room.ask(CY, "show fix").await, &["it's too soon", "not today", "rejected"]);

        room.ask(ANA, "run fix").await;
        let third = gate_on(&room.card_saying("fix #2").await);
        says(&room.ask(ANA, &format!("Approve {}", third.to_uppercase())).await, &["Approved"]);
        assert_eq!((team.ending().await, team.ledger().len()), (Reason::PlanVerified, 1));
        team.finish().await;
    }
}

#[tokio::test]
async fn stop_withdraws_an_open_card() {
    let team = Team::with(&fix()).await;
    team.slack.ask(ANA, "run fix").await;
    let card = team.slack.card().await;
    says(&team.slack.ask(CY, "show \"fix #1\"").await, &["fix #1 · "]);
    says(&team.telegram.ask(CY, "stop fix").await, &["Stopped fix #1"]);

    assert_eq!(team.slack.edited(&card, "Withdrawn").await.buttons, [""; 0]);
    says(&team.slack.press(ANA, &card, "Approve").await, &["It was withdrawn"]);
    says(&team.slack.ask(CY, "stop fix").await, &["has already ended"]);
    assert_eq!((team.ending().await, team.ledger().len()), (Reason::Stopped, 0));
    team.finish().await;
}

#[tokio::test]
async fn stop_takes_effect_between_commands() {
    let team = Team::with(&fix_with(json!({"commands": [slow_command(), mark("second")]}))).await;
    team.slack.ask(ANA, "run fix").await;
    team.slack.press(ANA, &team.slack.card().await, "Approve").await;
    team.marked("began").await;
    says(&team.slack.ask(CY, "stop fix").await, &["The command in progress will finish"]);

    team.release();
    assert_eq!(team.ending().await, Reason::Stopped);
    assert_eq!(team.ledger(), ["began", "finished"]);
    team.finish().await;
}

#[tokio::test]
async fn findings_are_listed_worst_first_until_an_inspection_misses_them() {
    let steps = "  - id: inspect\n    run: cat '$HERE/found'\n    each_host: true\n    output: findings";
    let team = Team::with(&manifest("look", steps)).await;
    let found = [("load", "low", "Load is high"), ("disk", "high", "The disk is full")];
    let found = found.map(|(key, severity, title)| json!({"key": key, "severity": severity, "title": title}));
    team.write("found", &json!({"findings": found}).to_string());
    team.slack.ask(CY, "run look").await;
    assert_eq!(team.ending().await, Reason::FindingsOpen);
    let listed = team.telegram.ask(CY, "findings").await;
    says(listed.lines().nth(1).unwrap(), &["HIGH · web1 · The disk is full"]);
    says(&team.slack.sees("2 findings open").await.text, &["look #1", "Load is high"]);

    team.write("found", r#"{"findings": []}"#);
    team.slack.ask(CY, "run look").await;
    team.ending().await;
    says(&team.slack.ask(CY, "findings").await, &["No findings are open"]);
    team.finish().await;
}

#[tokio::test]
async fn a_mistake_is_answered_with_its_fix_and_never_guessed_at() {
    let team = Team::with(&fix()).await;
    team.add_loop(&manifest("greet", GREET));
    team.slack.ask(ANA, "run fix").await;
    let gate = team.open_gate().await;
    for room in team.rooms() {
        says(&room.ask(ANA, &format!("aprove {gate}")).await, &["Did you mean approve?"]);
        says(&room.ask(ANA, &format!("approve {gate}x")).await, &[&format!("Did you mean {gate}?")]);
        says(&room.ask(ANA, "approve").await, &["Write it as approve GATE"]);
        says(&room.ask(ANA, "run gret").await, &["There is no loop gret", "greet"]);
        says(&room.ask(ANA, "run greet times=many").await, &["times", "many"]);
        says(&room.ask(ANA, "show nothing").await, &["There is no run nothing"]);
    }
    assert_eq!(team.decisions().await, [""; 0]);
    assert_eq!(team.run().await.unwrap().name().to_string(), "fix #1");
    team.finish().await;
}
