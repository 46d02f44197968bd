//! `max_steps`: how many steps run at once.

use loopbot_model::Reason;

use super::team::*;

#[tokio::test]
async fn steps_beyond_the_limit_wait_their_turn_and_all_get_it() {
    let (mut team, names) = (Team::new().await, ["a", "b", "c", "d", "e"]);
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
