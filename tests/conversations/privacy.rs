//! A Telegram group that the config does not name learns nothing.

use super::team::*;

const STRANGERS: Ids = Ids { slack: "C0STRANGERS", telegram: "-1002000000777" };

async fn with_a_log() -> Team {
    let team = Team::with(&manifest("payroll", "  - id: sum\n    run: echo salary 1234")).await;
    team.slack.ask(ANA, "run payroll").await;
    team.ending().await;
    team
}

#[tokio::test]
async fn a_command_in_another_group_is_answered_privately() {
    let team = with_a_log().await;
    let room = &team.telegram;
    let commands = ["logs payroll", "show payroll", "status", "list", "runs", "health", "run payrol", "pause payroll"];
    for typed in commands {
        room.fake.command(CY.telegram, STRANGERS.telegram, typed).await;
    }
    team.delivered().await;
    let public = room.posts(STRANGERS);
    let private = room.posts(CY);
    assert_eq!((public.len(), private.len()), (commands.len(), commands.len()));
    assert!(public.iter().all(|seen| seen.text.contains("privately") && !seen.text.contains("payroll")), "{public:?}");
    says(&public[6].text, &["That did not work", "telegram = -1002000000777"]);
    says(&private[0].text, &["salary 1234"]);

    room.fake.command(CY.telegram, STRANGERS.telegram, "help").await;
    room.find(STRANGERS, "the help", |seen| seen.text.contains("Start a loop")).await;
    team.finish().await;
}

#[tokio::test]
async fn a_private_chat_and_a_channel_that_has_moved_are_answered_in_place() {
    let team = with_a_log().await;
    let room = &team.telegram;
    let moved = Ids { telegram: "-1009001", ..OPS };
    room.fake.migrate(OPS.telegram, moved.telegram);
    team.slack.ask(ANA, "run payroll").await;
    room.find(moved, "word of the move", |seen| seen.text.contains("has a new id")).await;
    for chat in [CY, moved] {
        room.fake.command(CY.telegram, chat.telegram, "logs payroll#1").await;
        room.find(chat, "the log", |seen| seen.text.contains("salary 1234")).await;
    }
    assert_eq!(room.posts(CY).len(), 1);
    team.finish().await;
}
