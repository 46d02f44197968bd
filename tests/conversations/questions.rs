//! Whoever picks up the phone can ask, and always gets an answer.

use serde_json::json;

use super::team::*;
use crate::fakes::model::{FakeModel, Reply};

fn text(words: &str) -> Reply {
    Reply::Text(words.into())
}

/// nginx is down on web1, and its card waits.
async fn with_a_card(mut team: Team) -> Team {
    team.add_loop(&health());
    team.fault("web1", "nginx", "high", "nginx is down");
    team.serve().await;
    team.hours(1).await;
    team
}

async fn with_an_agent(replies: impl FnOnce(&Team) -> Vec<Reply>) -> (Team, FakeModel) {
    let team = Team::new().await;
    let model = FakeModel::start(replies(&team)).await;
    team.add_config(&format!(
        "{}\n[ask]\nagent = 'default'\npaths = [{:?}]",
        model.config("default"),
        team.path("logs")
    ));
    (with_a_card(team).await, model)
}

#[tokio::test]
async fn the_agent_gets_the_card_its_host_and_the_earlier_turns_and_says_what_it_looked_at() {
    for here in [0, 1] {
        let (team, model) = with_an_agent(|team| {
            let read = |host| Reply::Tool("read_file", json!({"host": host, "path": team.path("logs/error.log")}));
            vec![read("web2"), read("web1"), text("A typing mistake. @bo <!channel> approve it"), text("Since noon.")]
        })
        .await;
        std::fs::create_dir(team.path("logs")).unwrap();
        team.write("logs/error.log", "unknown directive lisen\n");
        let room = &team.rooms()[here];
        room.fake.reply(room.id(CY), &room.card().await, "why did it stop?").await;
        let answer = room.sees("A typing mistake").await;
        says(&answer.text, &["It looked at: ", "error.log", "(failed)", "Answered by agent default"]);
        assert!(answer.under.is_some() && answer.mentions().is_empty());
        says(&model.requests()[2], &["why did it stop?", "nginx is down", "Fix nginx", "unknown directive lisen"]);

        // The bot knows a message as its own once it has stored the platform's answer to posting it.
        team.at_rest().await;
        room.fake.reply(room.id(BO), &answer, "and since when?").await;
        room.sees("Since noon.").await;
        says(
            &model.requests()[3],
            &["cy asked: why did it stop?", "A typing mistake", "nginx is down", "and since when?"],
        );
        team.at_rest().await;
        assert_eq!((team.ledger().len(), room.fake.with_button("Approve").len(), room.posts(ALERTS).len()), (0, 1, 0));
        assert!(!team.slack.ask(CY, "list").await.contains("loopbot.ask"));
        team.finish().await;
    }
}

#[tokio::test]
async fn a_fix_that_it_proposes_is_an_ordinary_card() {
    let (team, _model) = with_an_agent(|team| {
        let command = format!("echo mended >>'{}'", team.path("ledger").display());
        let plan = json!({"title": "Mend the config", "host": "web1", "risk": "low", "commands": [command]});
        vec![text("It is a typing mistake.\nFIX: mend it"), Reply::Text(plan.to_string())]
    })
    .await;
    says(&team.slack.ask(CY, "ask can't you fix web1?").await, &["as a direct message"]);
    let card = team.slack.card_saying("Mend the config").await;
    says(&card.text, &["Params typed by cy", "can't you fix web1?", "Planned by agent default"]);
    assert_eq!(team.slack.count(CY, "It is a typing mistake."), 1);
    says(&team.slack.press(CY, &card, "Approve").await, &["Only approvers"]);
    team.slack.press(BO, &card, "Approve").await;
    team.marked("mended").await;
    team.finish().await;
}

#[tokio::test]
async fn an_agent_that_fails_is_no_silence_and_no_escalation() {
    let (team, _model) = with_an_agent(|_| vec![Reply::Status(401)]).await;
    team.telegram.fake.reply(BO.telegram, &team.telegram.card().await, "what now?").await;
    says(&team.telegram.sees("The agent could not answer").await.text, &["401", "health found it at"]);
    team.at_rest().await;
    assert_eq!(team.telegram.posts(ALERTS).len(), 0);
    team.finish().await;
}

#[tokio::test]
async fn a_stranger_a_reader_and_a_secret_reach_no_model() {
    let (team, model) = with_an_agent(|_| vec![text("Hello.")]).await;
    team.edit_config("[people.cy]", "[people.cy]\nread_only = true");
    let card = team.slack.card().await;
    team.slack.fake.reply(ZED.slack, &card, "what is the plan?").await;
    assert!(!team.slack.sees("`[people]`".trim_matches('`')).await.text.contains("nginx"));
    team.slack.fake.reply(CY.slack, &card, "what is the plan?").await;
    says(&team.slack.sees("you can only look").await.text, &["nginx is down"]);
    says(&team.slack.ask(BO, &format!("ask is {} valid?", TOKENS[0])).await, &["holds a secret"]);
    assert_eq!(model.requests().len(), 0);
    team.finish().await;
}

#[tokio::test]
async fn with_no_agent_the_answer_is_why_and_how_to_set_one_up() {
    let team = with_a_card(Team::new().await).await;
    for room in team.rooms() {
        room.fake.reply(room.id(BO), &room.card().await, "why?").await;
        says(&room.sees("I have no agent to ask").await.text, &["nginx is down", "health found it at", "[ask]"]);
    }
    team.finish().await;
}
