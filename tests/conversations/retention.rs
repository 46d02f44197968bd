//! What goes with age, and what never does.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::time::Duration;

use loopbot_model::{Audit, RunId};

use super::team::*;

const DAY: Duration = Duration::from_secs(24 * 3600);

async fn fixed(team: &Team) -> RunId {
    team.slack.ask(CY, "run fix").await;
    let gate = team.open_gate().await;
    team.slack.press(BO, &team.slack.card_saying(&gate).await, "Approve").await;
    team.at_rest().await;
    team.run().await.expect("a run").id
}

async fn numbers(team: &Team, name: &str) -> Vec<u32> {
    team.runs(name).await.iter().map(|run| run.name.number).collect()
}

#[tokio::test]
async fn an_old_run_goes_with_all_its_files_and_its_decision_stays() {
    let team = Team::with(&fix()).await;
    team.slack.ask(CY, "run fix").await;
    let cards = [team.slack.card().await, team.telegram.card().await];
    team.slack.press(BO, &cards[0], "Approve").await;
    team.at_rest().await;
    let id = team.run().await.unwrap().id;
    let files = [format!("data/runs/{id}"), format!("data/.loops/fix/output/{id}.md")].map(|name| team.path(&name));
    team.clock.until("its page", async || files[1].exists().then_some(())).await;
    fs::write(files[0].join("work/artifact"), "kept").unwrap();
    fs::set_permissions(files[0].join("work"), fs::Permissions::from_mode(0o500)).unwrap();
    std::os::unix::fs::symlink(team.path("manifests"), files[0].join("link")).unwrap();
    team.deploys("fix", || team.add_loop(&fix().replace("Trim the log", "Trim it"))).await;
    fixed(&team).await;

    team.go_on(89 * DAY).await;
    team.sweep().await;
    assert_eq!((numbers(&team, "fix").await, team.rows("snapshots").await), (vec![2, 1], 2));
    let log = team.audit().await;
    team.go_on(2 * DAY).await;
    team.sweep().await;
    assert_eq!((numbers(&team, "fix").await, team.rows("snapshots").await), (vec![2], 1), "the newest stays");
    assert!(!files[0].exists() && !files[1].exists() && team.path("manifests/fix.yaml").exists());
    for rows in [format!("events WHERE run_id = '{id}'"), format!("outbox WHERE body LIKE '%{id}%'"), "remains".into()]
    {
        assert_eq!(team.rows(&rows).await, 0, "{rows}");
    }
    for table in ["decisions", "gates", "finishes"] {
        assert_eq!(team.rows(table).await, 2, "{table}");
    }
    assert_eq!(team.audit().await, log);

    for (room, card) in team.rooms().iter().zip(&cards) {
        for label in ["Approve", "Reject", "Push back"] {
            says(&room.press(ANA, card, label).await, &["no longer kept", "nothing was done"]);
        }
    }
    assert!(matches!(team.audit().await.last(), Some(Audit::Refusal { .. })));
    for verb in ["approve", "show"] {
        says(&team.slack.ask(ANA, &format!("{verb} {}", gate_on(&cards[0]))).await, &["no longer kept"]);
    }
    says(&team.slack.ask(CY, "run fix").await, &["fix #3"]);
    assert!(team.read().await.verify_audit(None).await.unwrap().is_ok());
    team.finish().await;
}

#[tokio::test]
async fn a_run_that_waits_or_locks_a_host_stays_however_old_it_is() {
    let mut team = Team::new().await;
    team.add_config("[retention]\nruns = \"2d\"");
    team.add_loop(&fix_with(serde_json::json!({"commands": [slow_command()]})));
    let ask = "  - id: ask\n    gate: { prompt: Go on?, expires: 30d }";
    team.add_loop(&(manifest("ask", ask) + "overlap: allow\n"));
    team.serve().await;
    team.slack.ask(CY, "run fix").await;
    team.slack.press(BO, &team.slack.card().await, "Approve").await;
    team.marked("began").await;
    team.crash().await;
    team.release();
    team.serve().await;
    let locked = team.slack.alert("outcome unknown").await;
    for name in ["ask", "ask", "fix"] {
        team.slack.ask(CY, &format!("run {name}")).await;
    }
    team.slack.ask(CY, "stop fix").await;
    team.at_rest().await;

    team.go_on(10 * DAY).await;
    team.sweep().await;
    assert_eq!([numbers(&team, "fix").await, numbers(&team, "ask").await], [[2, 1], [2, 1]]);
    says(&team.slack.press(BO, &locked, "Acknowledge").await, &["web1 is unlocked"]);
    team.at_rest().await;
    team.sweep().await;
    assert_eq!([numbers(&team, "fix").await, numbers(&team, "ask").await], [vec![2], vec![2, 1]]);
    team.finish().await;
}

#[tokio::test]
async fn history_goes_apart_from_what_is_still_open() {
    let mut team = Team::new().await;
    team.add_config("[retention]\nruns = \"forever\"\nhistory = \"31d\"");
    team.add_loop(&scan().replace(HOURLY, ""));
    ["dump", "load"].iter().for_each(|name| team.add_loop(&manifest(name, "  - id: work\n    run: exit 3")));
    team.serve().await;
    team.fault("web1", "disk", "low", "disk is filling");
    team.fault("web1", "load", "low", "load is high");
    for name in ["scan", "dump", "load"] {
        team.telegram.ask(CY, &format!("run {name}")).await;
        team.at_rest().await;
    }
    team.cure("web1", "disk");
    team.add_loop(&manifest("dump", "  - id: work\n    run: exit 0"));
    for typed in ["ack dump", "run dump", "run scan", "digest"] {
        team.telegram.ask(BO, typed).await;
        team.at_rest().await;
    }
    let db = database(&team.path("data/loopbot.db")).await;
    let charges = "WITH RECURSIVE n(i) AS (SELECT 1 UNION SELECT i + 1 FROM n WHERE i < 250)
                   INSERT INTO charges SELECT i, 'scan', 'default', (SELECT MAX(at) FROM inputs), 1, 0, 1, 0, 0 FROM n";
    sqlx::raw_sql(charges).execute(&db).await.unwrap();
    db.close().await;
    let old = [
        "inputs",
        "charges",
        "findings WHERE resolved_at IS NOT NULL",
        "escalations WHERE loop_name = 'dump'",
        "outbox WHERE letter_key LIKE 'reply:%'",
        "outbox WHERE letter_key LIKE 'escalation:%' AND body LIKE '%dump%'",
    ];
    let triage = team.path("data/.triage/scan/2026-06-01.md");

    for (days, are_kept) in [(0, true), (30, true), (3, false)] {
        team.go_on(days * DAY + MINUTE).await;
        team.sweep().await;
        for rows in old {
            assert_eq!(team.rows(rows).await > 0, are_kept, "{rows}, after {days} more days");
        }
        assert_eq!(triage.exists(), are_kept);
    }
    assert_eq!((team.rows("findings").await, team.rows("runs").await), (1, 5));
    let alert = team.slack.alert("load #1").await;
    team.slack.press(BO, &alert, "Acknowledge").await;
    team.slack.edited(&alert, "Acknowledged by bo").await;
    team.finish().await;
}

#[tokio::test]
async fn a_file_that_will_not_go_shows_in_health_and_is_tried_again() {
    let mut team = Team::with(&fix()).await;
    let ids = [fixed(&team).await, fixed(&team).await, fixed(&team).await];
    let page = |id| team.path(&format!("data/.loops/fix/output/{id}.md"));
    let pages = ids.map(page);
    team.clock.until("the pages", async || pages.iter().all(|page| page.exists()).then_some(())).await;
    team.stop().await;
    fs::remove_file(&pages[0]).and_then(|()| fs::create_dir(&pages[0])).unwrap();

    team.clock.advance(100 * DAY);
    team.serve().await;
    let complaint =
        async || Some(team.slack.ask(CY, "health").await).filter(|said| said.contains("Old data is not removed"));
    says(&team.clock.until("a complaint", complaint).await, &[&ids[0].to_string()]);
    assert!(!pages[1].exists(), "it does not hold up the others");
    fs::remove_dir(&pages[0]).unwrap();
    assert_eq!(team.rows("remains").await, 1);
    team.sweep().await;
    assert_eq!(team.rows("remains").await, 0);
    team.finish().await;
}
