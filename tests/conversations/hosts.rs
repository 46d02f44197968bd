//! Looking back: `why`, `hosts`, `host`, `timeline` and charts.

use super::team::*;

/// The disk of web1 has filled, has been fixed, and is full again. Its clock has gone wrong in between.
async fn after_a_bad_morning() -> Team {
    let mut team = Team::new().await;
    team.edit_config("[defaults]", "[defaults]\npage_after = '2h'");
    team.add_loop(&health());
    team.serve().await;
    for (hour, percent) in [61.0, 78.0, 93.0, 55.0, 97.0].into_iter().enumerate() {
        team.measure("web1", percent);
        match hour {
            2 | 4 => team.fault("web1", "disk", "high", &format!("/ is {percent}% full")),
            3 => team.fault("web1", "kernel", "low", "old kernel"),
            _ => {}
        }
        team.hours(1).await;
        if hour == 2 {
            team.slack.press(BO, &team.slack.card().await, "Approve").await;
            team.at_rest().await;
        }
    }
    team
}

fn without_ids(text: &str) -> String {
    let after_gate = |(at, piece): (usize, &str)| match at {
        0 => piece.to_owned(),
        _ if piece.starts_with("or ") => format!("gate {piece}"),
        _ => format!("gate ID{}", &piece[5..]),
    };
    text.split("gate ").enumerate().map(after_gate).collect()
}

#[tokio::test]
async fn what_the_bot_says_of_it() {
    let team = after_a_bad_morning().await;
    team.go_to(utc("2026-06-01T15:09:45Z")).await;
    let card = team.slack.card().await;
    let mut all = vec![team.slack.press(CY, &card, "Why").await];
    for words in
        ["hosts", "host Web1", "timeline", "timeline web2 since 12:00", "findings web2", "host web3", "why nothing"]
    {
        all.push(format!("=== {words}\n{}", team.slack.ask(CY, words).await));
    }
    insta::assert_snapshot!(without_ids(&all.join("\n")));
    assert_eq!(team.slack.ask(CY, &format!("why {}", gate_on(&card))).await, all[0]);
    says(&team.slack.ask(CY, "runs web1").await, &["health #5"]);
    says(&team.slack.ask(CY, "status web1").await, &["web1 · 2 findings"]);
    team.finish().await;
}

#[tokio::test]
async fn a_finding_and_a_hosts_page_get_a_chart_and_telegram_answers_why_under_the_card() {
    let team = after_a_bad_morning().await;
    for room in team.rooms() {
        let charts: Vec<_> = room.posts(OPS).into_iter().filter(|seen| seen.is_file).collect();
        assert_eq!(charts.len(), 2, "one each time that the disk was found full");
        says(&charts[0].text, &["Chart of disk on web1", "PNG"]);
    }
    team.telegram.fake.command(CY.telegram, OPS.telegram, "host web1").await;
    team.telegram.find(OPS, "a chart", |seen| seen.is_file && seen.text.starts_with("Chart of web1")).await;
    let card = team.telegram.card().await;
    team.telegram.press(CY, &card, "Why").await;
    assert_eq!(team.telegram.sees("Tried before").await.under, Some(card.id));
    team.finish().await;
}
