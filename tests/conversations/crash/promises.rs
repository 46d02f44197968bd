//! The promises, checked against what Ana saw and what the host's own ledger says.

use std::process::Command;

use loopbot_model::{Audit, Gate, Reason, Role};

use super::OnCall;
use crate::conversations::team::*;

pub async fn hold_at_any_moment(team: &Team, ana: &OnCall) {
    // The ledger first: whatever is in it must have been stored before.
    let ledger = team.ledger();
    let run = team.run().await;
    let audit = team.audit().await;
    assert!(run.is_some() || !ana.has_started_it, "an acknowledged command was lost");
    assert!(run.as_ref().is_none_or(|run| run.number == 1), "the loop was started twice");
    let gates = run.map(|run| run.gates).unwrap_or_default();
    let approved: Vec<&Gate> = gates.iter().filter(|gate| gate.approvals().next().is_some()).collect();
    for id in &ana.acknowledged {
        assert!(approved.iter().any(|gate| gate.id.as_str() == id), "an acknowledged press was lost");
    }

    let mut allowed = Vec::new();
    for gate in approved {
        let decided = audit.iter().filter_map(|row| match row {
            Audit::Decision { gate: id, plan_sha256, .. } if *id == gate.id => Some(*plan_sha256),
            _ => None,
        });
        assert_eq!(decided.collect::<Vec<_>>(), [gate.subject.sha256()], "one decision names the stored plan");
        let card = ana.pressed.iter().find(|card| gate_on(card) == gate.id.as_str()).expect("only a press approves");
        for (role, text) in gate.plan().expect("a plan").sequence() {
            says(&card.text, &[text]);
            allowed.push((role, text));
        }
    }
    let started = audit.iter().filter_map(|row| match row {
        Audit::CommandStarted { role, text, .. } => Some((*role, text.as_str())),
        _ => None,
    });
    let started: Vec<_> = started.collect();
    assert!(allowed.starts_with(&started), "started {started:#?}\nbut approved {allowed:#?}");
    assert!(ledger.len() <= started.len(), "ran {ledger:#?}\nbut recorded as started {started:#?}");
    for (ran, (role, text)) in ledger.iter().zip(started) {
        // The shell takes the quotes off a path. A check wraps its program in `test`, `!` or a pipe.
        let text = text.replace('\'', "");
        assert!(*ran == text || (role != Role::Command && text.contains(ran)), "ran {ledger:#?}\nnot {text}");
    }
}

pub async fn hold_at_the_end(team: &Team, ana: &OnCall) -> Reason {
    hold_at_any_moment(team, ana).await;
    let run = team.run().await.expect("a run");
    let reason = run.reason().expect("an ending");
    let started = run.gates.iter().flat_map(Gate::executions).count();
    let locks = team.read().await.host_claims().await.expect("host claims").len();
    match reason {
        Reason::GoalMet => {
            assert!(is_healthy(team), "it was called healthy, and is not");
            assert_eq!((run.gates.len(), team.ledger().len(), locks), (2, started, 0));
        }
        Reason::OutcomeUnknown => {
            assert!(team.ledger().len() + 1 >= started, "only the last command may not have run");
            assert_eq!(locks, 1, "the host stays locked");
        }
        other => panic!("the run ended with {other}: {:?}", run.ending),
    }
    for room in team.rooms() {
        let posts = room.posts(OPS);
        let alerts = room.posts(ALERTS);
        let headline = format!("host-health #1 · {}", reason.in_words());
        assert!(posts.iter().any(|seen| seen.text.contains(&headline)), "no {headline:?} in {}", room.platform);
        let buttons = ["Acknowledge", "Run again", "Pause"].map(String::from);
        let is_escalated =
            alerts.iter().any(|seen| seen.text.contains(&headline) && seen.buttons.starts_with(&buttons));
        assert_eq!((is_escalated, alerts.is_empty()), (reason != Reason::GoalMet, reason == Reason::GoalMet));
        let report = posts.iter().rfind(|seen| seen.is_file);
        assert_eq!(report.is_some(), run.applied_a_plan());
        assert_eq!(report.is_some_and(|report| report.text.contains(">healthy<")), reason == Reason::GoalMet);
        for card in &ana.pressed {
            let mut copies = posts.iter().filter(|seen| (&seen.chat, &seen.id) == (&card.chat, &card.id));
            assert!(copies.all(|seen| seen.buttons.is_empty()), "a card that was pressed keeps its buttons");
        }
    }
    reason
}

fn is_healthy(team: &Team) -> bool {
    let logs = std::fs::read_dir(team.path("logs")).expect("a log folder").flatten();
    let bytes: u64 = logs.map(|log| log.metadata().expect("a log").len()).sum();
    // As a step would ask, so that it stays out of the ledger.
    let status = Command::new(team.path("bin/webapp")).arg("status").env("LOOP_RUN_DIR", "-").status();
    bytes <= 1024 * 1024 && status.expect("the scratch service's script").success()
}
