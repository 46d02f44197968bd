//! An earlier release stored passwords as they were printed. They are redacted on their way out.

use super::failing_closed::change_the_store;
use crate::conversations::team::*;

#[tokio::test]
async fn a_message_that_was_queued_with_a_password_is_posted_without_it() {
    let mut team = Team::new().await;
    team.add_loop(&manifest("backup", "  - id: dump\n    run: echo DB_PASSWORD=swordfish; exit 3"));
    team.serve().await;
    team.slack.fake.set_down(true);
    team.telegram.ask(ANA, "run backup").await;
    team.telegram.alert("a step failed").await;
    team.stop().await;
    change_the_store(&team, "UPDATE outbox SET body = REPLACE(body, '[secret]', 'swordfish') WHERE platform = 'slack'")
        .await;
    assert!(team.rows("outbox WHERE body LIKE '%swordfish%'").await > 0);

    team.slack.fake.set_down(false);
    team.serve().await;
    says(&team.slack.alert("a step failed").await.text, &["DB_PASSWORD=[secret]"]);
    team.finish().await;
}
