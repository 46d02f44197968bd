//! The daily digest, and the triage files.

use std::fs;

use super::team::*;

#[tokio::test]
async fn the_digest_ranks_what_is_open_links_to_its_cards_and_leaves_a_triage_file() {
    let mut team = Team::new().await;
    team.add_config("[digest]\nschedule = \"30 12 * * *\"\nchannel = \"ops\"");
    team.add_loop(&health());
    team.serve().await;
    team.fault("web2", "nginx", "high", "nginx is down");
    team.hours(1).await;
    team.slack.press(BO, &team.slack.card().await, "Approve").await;
    team.at_rest().await;
    team.fault("web1", "kernel", "low", "old kernel");
    team.fault("web1", "disk", "high", "disk is full");
    team.hours(1).await;
    team.go_to(utc("2026-06-01T12:30:00Z")).await;

    let gate = gate_on(&team.slack.card().await);
    for room in team.rooms() {
        let digest = room.sees("📋").await;
        let card = room.card().await;
        let lines: Vec<_> = digest.text.lines().collect();
        assert_eq!(lines[0], "📋 2 things need a person · 2 hosts checked");
        says(lines[1], &["HIGH · web1 · disk is full", &format!("gate {gate}")]);
        says(lines[2], &["LOW · web1 · old kernel"]);
        says(&digest.text, &["Fixed: Fix nginx on web2 (approved by bo)", "every run on time"]);
        let head = team.read().await.audit_head().await.unwrap();
        assert_eq!(lines.last(), Some(&&*format!("Audit log: {} rows, head {}", head.rows, head.hash)));
        assert_eq!(digest.links, [room.link_to(&card)]);

        room.ask(CY, "digest").await;
        let asked = room.fake.messages().into_iter().rfind(|seen| seen.text.contains("📋")).unwrap();
        assert!(asked.id != digest.id && asked.links == digest.links, "{asked:?}");
    }
    let triage = fs::read_to_string(team.path("data/.triage/health/2026-06-01.md")).unwrap();
    says(&triage, &["# Triage Report: health", "web1: disk is full", &format!("decide gate {gate}"), "old kernel"]);
    team.finish().await;
}

#[tokio::test]
async fn it_comes_once_a_day_in_local_time_even_with_no_findings_and_once_after_days_away() {
    let mut team = Team::new().await;
    team.add_config("timezone = \"Europe/Berlin\"");
    team.add_loop(&scan());
    team.serve().await;
    team.hours(20).await;
    assert!(team.slack.posts(OPS).is_empty());
    team.clock.advance_to(utc("2026-06-02T07:00:00Z"));
    tokio::join!(team.beat(), team.beat());
    team.at_rest().await;
    says(&team.slack.sees("📋").await.text, &["Nothing needs a person · 1 host checked", "No findings."]);
    team.crash().await;
    team.serve().await;
    team.hours(1).await;
    assert_eq!(team.slack.count(OPS, "📋"), 1);

    team.stop().await;
    team.clock.advance(3 * 24 * HOUR);
    team.serve().await;
    says(&team.slack.sees("71 scheduled runs missed").await.text, &["📋"]);
    team.at_rest().await;
    assert_eq!(team.slack.count(OPS, "📋"), 2);
    team.finish().await;
}

#[tokio::test]
async fn a_host_that_could_not_be_checked_is_named_and_keeps_its_findings() {
    let team = Team::with(&scan()).await;
    team.fault("web1", "disk", "low", "disk is filling");
    team.hours(1).await;
    team.write("blind", "");
    team.hours(1).await;
    says(&team.telegram.ask(CY, "digest").await, &["0 of 1 host checked; not checked: web1", "disk is filling"]);
    says(&fs::read_to_string(team.path("data/.triage/scan/2026-06-01.md")).unwrap(), &["Not checked: web1"]);
    team.finish().await;
}
