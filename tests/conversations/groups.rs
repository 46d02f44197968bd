//! Approvers who come from a Slack user group.

use loopbot_chat::command::Command;
use loopbot_model::{Account, Reason, Via};
use loopbot_service::{Request, Service};

use super::team::*;

const SRE: &str = "S0123";

/// The loop `fix`, for the role `sre`, which is the group's.
async fn team_with(members: &[Ids], gate: &str) -> Team {
    let mut team = Team::new().await;
    team.add_config("[roles.sre]\nslack_group = \"S0123\"\n");
    team.add_loop(&(fix().replace("expires: 4h", gate) + "approvers: [sre]\n"));
    set(&team, members);
    team.serve().await;
    has_been_read(&team).await;
    team
}

fn set(team: &Team, members: &[Ids]) {
    team.slack.fake.set_group(SRE, Ok(&members.iter().map(|each| each.slack).collect::<Vec<_>>()));
}

/// Waits until the bot takes Zed, who is not in `[people]`, for a member or for none.
async fn zed_is_a_member(team: &Team, is_one: bool) {
    let knows = async || (team.slack.fake.home(ZED.slack).await.text.contains(SRE) == is_one).then_some(());
    team.clock.until("the group to be read", knows).await;
}

async fn has_been_read(team: &Team) {
    zed_is_a_member(team, true).await;
}

#[tokio::test]
async fn a_member_is_one_vote_in_any_chat_and_only_while_a_member() {
    let team = team_with(&[BO, CY, ZED], "quorum: 2").await;
    team.slack.ask(ANA, "run fix").await;
    let in_slack = team.slack.card().await;
    let in_telegram = team.telegram.card().await;
    says(&team.slack.press(ANA, &in_slack, "Approve").await, &["Only approvers", "Ask bo, cy."]);
    let to_zed = team.slack.press(ZED, &in_slack, "Approve").await;
    says(&to_zed, &["in the user group S0123, but not in [people]", "slack = \"U0000000ZED\""]);
    says(&team.telegram.press(CY, &in_telegram, "Approve").await, &["needs 1 more"]);
    says(&team.slack.press(CY, &in_slack, "Approve").await, &["You have already approved"]);

    set(&team, &[ANA, BO]);
    team.clock.advance(MINUTE);
    zed_is_a_member(&team, false).await;
    says(&team.slack.press(BO, &in_slack, "Approve").await, &["needs 1 more"]);
    says(&team.slack.press(ANA, &in_slack, "Approve").await, &["Approved gate"]);
    assert_eq!(team.ending().await, Reason::PlanVerified);
    team.finish().await;
}

#[tokio::test]
async fn while_slack_cannot_say_rights_lapse_aloud_and_fall_to_nobody_else() {
    let team = team_with(&[CY, ZED], "expires: 4h").await;
    team.slack.ask(ANA, "run fix").await;
    let card = team.slack.card().await;
    team.slack.fake.set_group(SRE, Err("service_unavailable"));
    team.clock.advance(MINUTE);
    let warns = async || team.slack.ask(ANA, "status").await.contains("will lapse within 5 min").then_some(());
    team.clock.until("a warning", warns).await;
    team.slack.ask(ANA, "pause fix").await;
    says(&team.slack.ask(CY, "resume fix").await, &["esumed"]);

    team.clock.advance(5 * MINUTE);
    says(&team.slack.press(CY, &card, "Approve").await, &["S0123 gives no rights for now", "last 5 min"]);
    team.slack.ask(ANA, "pause fix").await;
    says(&team.slack.ask(ANA, "resume fix").await, &["Only approvers"]);
    says(&team.telegram.alert("user group cannot be read").await.text, &["S0123", "service_unavailable"]);

    set(&team, &[CY]);
    team.telegram.alert("has recovered").await;
    team.slack.ask(CY, "resume fix").await;
    says(&team.slack.press(CY, &card, "Approve").await, &["Approved gate"]);
    team.finish().await;
}

#[tokio::test]
async fn an_id_in_approvers_outlasts_an_edit_and_ends_when_slack_refuses_it() {
    let team = Team::with(&fix()).await;
    set(&team, &[CY, ZED]);
    team.deploys("fix", || team.add_loop(&fix().replace("expires: 4h", "approvers: [S0123]"))).await;
    has_been_read(&team).await;
    says(&team.slack.ask(ANA, "status fix").await, &["asks the user group S0123"]);
    team.slack.ask(ANA, "run fix").await;
    let card = team.slack.card().await;
    team.deploys("fix", || team.add_loop(&fix())).await;
    team.clock.advance(10 * MINUTE);
    has_been_read(&team).await;
    assert_eq!(team.slack.fake.home(CY.slack).await.links, [team.slack.link_to(&card)]);

    team.slack.fake.set_group(SRE, Err("missing_scope"));
    team.clock.advance(MINUTE);
    says(&team.slack.alert("user group cannot be read").await.text, &["Add the scope usergroups:read"]);
    says(&team.slack.press(CY, &card, "Approve").await, &["gives no rights"]);
    team.finish().await;
}

#[tokio::test]
async fn a_terminal_goes_by_what_the_service_last_stored_until_that_is_too_old() {
    let mut team = team_with(&[BO, CY, ZED], "quorum: 2").await;
    for name in ["bo", "cy"] {
        team.edit_config(&format!("[people.{name}]"), &format!("[people.{name}]\nos_user = \"{name}\""));
    }
    team.slack.ask(ANA, "run fix").await;
    let gate = team.open_gate().await;
    team.delivered().await;
    team.stop().await;

    let terminal = Service::open(team.setup()).await.unwrap();
    let approve = async |name: &str| {
        let command = Command::from_text(&format!("approve {gate}")).unwrap();
        terminal
            .commands
            .ask(&Account { via: Via::Cli, id: name.into() }, Request::Typed { command, printed: None })
            .await
    };
    says(&approve("bo").await.unwrap().message.to_string(), &["needs 1 more"]);
    team.clock.advance(5 * MINUTE);
    says(&approve("cy").await.unwrap_err().to_string(), &["gives no rights for now"]);
    terminal.base.store.close().await;
    team.finish().await;
}

#[tokio::test]
async fn a_group_that_has_become_empty_is_named() {
    let team = team_with(&[ZED], "expires: 4h").await;
    set(&team, &[]);
    team.clock.advance(MINUTE);
    let is_named = async || team.troubles().await.contains("S0123 is empty, so it gives no rights").then_some(());
    team.clock.until("the warning", is_named).await;
    team.finish().await;
}
