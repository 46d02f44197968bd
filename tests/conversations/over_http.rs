//! Both platforms calling the service's own port.

use loopbot_model::{Platform, Reason};
use reqwest::Method;

use super::team::*;

async fn status_of(team: &Team, path: &str, bytes: usize) -> u16 {
    let request = team.request(Method::POST, path).await.body("x".repeat(bytes));
    request.send().await.expect("a reply").status().as_u16()
}

#[tokio::test]
async fn a_gate_is_decided_over_http_and_polling_takes_over_afterwards() {
    let mut team = Team::new().await;
    team.add_loop(&fix().replace("expires: 4h", "quorum: 2"));
    team.serve_over_http(Platform::ALL).await;
    assert_eq!(team.healthz().await.0, 200);
    for path in ["/chat/slack", "/chat/telegram"] {
        assert_eq!([status_of(&team, path, 9).await, status_of(&team, path, 2 << 20).await], [401, 413]);
    }

    says(&team.slack.ask(CY, "run fix").await, &["Started fix #1"]);
    let in_slack = team.slack.card().await;
    let in_telegram = team.telegram.card().await;
    says(&team.slack.press(ANA, &in_slack, "Approve").await, &["needs 1 more"]);
    says(&team.telegram.press(BO, &in_telegram, "Approve").await, &["Approved gate"]);
    assert_eq!(team.ending().await, Reason::PlanVerified);

    team.stop().await;
    team.serve_over_http(&[Platform::Slack]).await;
    says(&team.telegram.ask(CY, "runs").await, &["fix #1"]);
    assert_eq!(status_of(&team, "/chat/telegram", 9).await, 404);
    team.finish().await;
}
