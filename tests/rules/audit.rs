//! The audit log's lines, whose shape is public.

use loopbot_model::*;

use super::props::person;

#[test]
fn every_kind_of_row_is_flat_and_reads_back_as_it_was() {
    let (at, sha256): (Timestamp, _) = ("2026-06-01T10:05:00.25Z".parse().unwrap(), Sha256::from([0xab; 32]));
    let run = RunId::from_seed(&sha256);
    let by = || person("ana");
    let job = JobId { run, serial: 4 };
    let gate = || GateId::from("k3f9x");
    let name = || LoopName::from("trim");
    let started = |trigger| {
        let params = [("percent".into(), 90.into())].into();
        Audit::RunStarted { loop_name: name(), number: 7, version: sha256, trigger, params }
    };
    let command = |destination| {
        let host = "web1".into();
        let role = Role::Command;
        let text = "echo \"a\"\n\\b".into();
        Audit::CommandStarted { env: Default::default(), gate: gate(), job, host, destination, queue: None, role, text }
    };
    let ended = |exit| Audit::CommandEnded { gate: gate(), job, exit };
    let paused = |by| Audit::Paused { loop_name: name(), pause: Pause::new(by, None, at) };
    let snoozed = |of| Audit::Snoozed { loop_name: name(), snooze: Snooze { of, until: at, by: by(), why: None } };
    let decision =
        Decision { verdict: Verdict::Reject, by: by(), note: Some("not now".into()), answers: [].into(), at };
    let account = Account { via: Via::Telegram, id: "999".into() };
    let call = "read_file path=/etc/motd".into();
    let rows = [
        Audit::ManifestChanged { loop_name: name(), version: sha256, previous: None },
        Audit::ManifestRemoved { loop_name: name(), previous: sha256 },
        started(Trigger::Person(by())),
        started(Trigger::Schedule { due: at }),
        started(Trigger::Webhook),
        Audit::Decision { gate: gate(), plan_sha256: sha256, decision },
        Audit::Refusal { account, person: None, attempt: "approve k3f9x".into(), why: "I do not know you.".into() },
        command(Destination::Local),
        command(Destination::Ssh { target: "web1".into(), resolved: "ops@web1:22".into() }),
        ended(Exit::Code(0)),
        ended(Exit::TimedOut),
        ended(Exit::Unknown("the link broke".into())),
        Audit::ToolCalled { job, look: ToolCall { call, sha256, problem: None, host: None, was_unreachable: false } },
        Audit::StopAsked { by: by() },
        Audit::Extended { by: by() },
        Audit::RunEnded { reason: Reason::Stopped },
        Audit::Acknowledged { escalation: "b2b2b".into(), by: by(), unlocked: vec!["web1".into()] },
        paused(Pauser::Person(by())),
        paused(Pauser::StopFile),
        Audit::Resumed { loop_name: name(), by: Some(by()) },
        Audit::Resumed { loop_name: name(), by: None },
        Audit::Retired { loop_name: name(), by: by() },
        snoozed(Snoozed::Loop),
        snoozed(Snoozed::Host("web1".into())),
        snoozed(Snoozed::Finding(FindingId { source: "look".into(), host: None, key: "disk".into() }, Severity::High)),
        Audit::Missed { loop_name: name(), missed: Missed { since: at, count: 3, noted_at: at } },
        Audit::Promoted { loop_name: name(), to: Autonomy::Apply, by: by(), evidence: vec![gate()] },
        Audit::Demoted { loop_name: name(), from: Autonomy::Apply, why: "A plan failed.".into() },
        Audit::Restored { backup_at: at },
    ];
    let mut head = AuditHead::default();
    let mut all = String::new();
    for row in rows {
        let line = head.append(Some(run), &row, at).unwrap();
        assert_eq!(serde_json::from_str::<Audit>(&line).unwrap(), row);
        assert!(
            include_str!("../../docs/operations/audit.md").contains(&format!("`{}`", row.kind())),
            "{}",
            row.kind()
        );
        all += &(line + "\n");
    }
    all += &head.closing_line().unwrap();
    // After the first line, which is shown whole, each has only what is its own.
    let (first, rest) = all.split_once('\n').unwrap();
    let common = regex::Regex::new(r#""seq":\d+,"at":"[^"]+","run":"[^"]+",|,"prev":"\w+","hash":"\w+""#).unwrap();
    insta::assert_snapshot!(format!("{first}\n{}", common.replace_all(rest, "").replace(&sha256.to_string(), "SHA")));
}
