//! How many steps run at once, how many findings are posted, and how many commands are taken.

use loopbot_model::Reason;

use super::team::*;

#[tokio::test]
async fn steps_beyond_the_limit_wait_their_turn_and_all_get_it() {
    let mut team = Team::new().await;
    let names = ["a", "b", "c", "d", "e"];
    team.add_config("max_steps = 2");
    names.iter().for_each(|name| team.add_loop(&hourly(name, &slow_command())));
    team.serve().await;
    team.clock.advance_to(team.next_full_hour());
    team.beat().await;
    team.clock.until("two steps", async || (team.ledger().len() >= 2).then_some(())).await;
    team.clock.let_pass(MINUTE / 4).await;
    assert_eq!(team.ledger(), ["began", "began"]);

    team.release();
    team.at_rest().await;
    let mut running = 0;
    for line in team.ledger() {
        running += if line == "began" { 1 } else { -1 };
        assert!(running <= 2, "{:?}", team.ledger());
    }
    for name in names {
        assert_eq!(team.runs(name).await[0].reason, Some(Reason::StepsPassed));
    }
    team.finish().await;
}

#[tokio::test]
async fn an_approved_command_does_not_wait_for_a_free_slot() {
    let team = Team::with(&fix()).await;
    team.add_config("max_steps = 1");
    team.add_loop(&manifest("slow", &format!("  - id: work\n    run: |\n      {}", slow_command())));
    team.slack.ask(ANA, "run fix").await;
    let card = team.slack.card().await;
    team.slack.ask(ANA, "run slow").await;
    team.marked("began").await;

    team.slack.press(ANA, &card, "Approve").await;
    team.marked("fixed").await;
    team.release();
    team.at_rest().await;
    assert_eq!(team.ledger(), ["began", "fixed", "finished"]);
    team.finish().await;
}

fn finding_this_many(count: usize) -> String {
    let one = r#"{\"key\": \"k%g\", \"severity\": \"high\", \"title\": \"Full\"}"#;
    hourly("many", &format!(r#"echo "{{\"findings\": [$(seq -s , -f "{one}" {count})]}}""#))
        .replace("    run:", "    output: findings\n    run:")
}

#[tokio::test]
async fn five_thousand_findings_make_one_message_and_a_file() {
    let team = Team::with(&finding_this_many(5000)).await;
    team.clock.advance_to(team.next_full_hour());
    team.beat().await;
    team.at_rest().await;
    team.delivered().await;
    for room in team.rooms() {
        let (files, messages): (Vec<_>, Vec<_>) = room.posts(OPS).into_iter().partition(|seen| seen.is_file);
        assert_eq!((files.len(), messages.iter().filter(|seen| seen.text.contains("and 4990 more")).count()), (1, 1));
        assert_eq!(files[0].text.matches("Full").count(), 5000);
        assert!(messages.len() <= 2, "with a digest at most: {messages:?}");
    }
    team.finish().await;
}

#[tokio::test]
async fn more_findings_than_the_limit_fail_their_step() {
    let team = Team::with(&finding_this_many(10_001)).await;
    team.slack.ask(ANA, "run many").await;
    team.at_rest().await;
    team.slack.alert("it reports 10001 findings, and the limit is 10000").await;
    team.finish().await;
}

#[tokio::test]
async fn a_flood_of_commands_is_refused_for_a_minute_and_holds_up_nothing_else() {
    let team = Team::with(&fix()).await;
    team.slack.ask(ANA, "run fix").await;
    let card = team.slack.card().await;
    for _ in 0..130 {
        team.slack.fake.command(BO.slack, OPS.slack, "help").await;
    }
    says(&team.slack.ask(BO, "run fix").await, &["the limit is 120 a minute"]);
    assert_eq!(team.refusals().await.len(), 1);

    says(&team.slack.ask(ANA, "list").await, &["fix"]);
    says(&team.slack.press(BO, &card, "Approve").await, &["Approved"]);
    team.marked("fixed").await;
    team.slack.ask(BO, "pause fix").await;
    team.slack.sees("paused by bo").await;
    team.clock.let_pass(MINUTE).await;
    says(&team.slack.ask(BO, "list").await, &["fix"]);
    team.finish().await;
}
