//! A gate's form and artifacts: what counts as an answer, whose it is, and what the card says.

use loopbot_chat::cards;
use loopbot_model::*;
use serde_json::json;

use super::props::*;
use super::stage::Stage;

const RELEASE: &str = "
steps:
  - id: confirm
    gate:
      prompt: Publish?
      form:
        strategy: { type: string, enum: [canary, rolling], description: How to roll out }
        replicas: { type: integer, minimum: 1, default: 3 }
        ticket: { type: string, required: false }
  - id: publish
    run: ./publish
    env: { ARGS: '{{ steps.confirm.output.strategy }} {{ steps.confirm.output.replicas + 1 }} [{{ steps.confirm.output.ticket }}]' }
";

fn approve(s: &mut Stage, who: &str, answers: &[(&str, &str)]) -> Result<Receipt, Refusal> {
    let answers = answers.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect();
    s.vote(Vote { answers, ..s.press(who, Verdict::Approve) })
}

fn reply(s: &mut Stage, who: &str, field: &str, text: &str) -> Result<Receipt, Refusal> {
    let gate = s.gate().id.clone();
    s.send(Event::Answer(FieldAnswer { gate, by: person(who), field: field.into(), text: text.into() }))
}

#[track_caller]
fn reasons(refused: Result<Receipt, Refusal>) -> String {
    let Err(Refusal::InvalidAnswers { wrong, .. }) = refused else { panic!("{refused:?} names no field") };
    wrong.iter().map(|each| format!("{}: {}", each.field, each.why)).collect::<Vec<_>>().join("\n")
}

#[test]
fn answers_are_typed_and_reach_the_next_step_and_the_audit_log() {
    let mut s = Stage::new(RELEASE);
    assert_eq!(approve(&mut s, "bo", &[("Strategy", "Canary")]), Ok(Receipt::Decided));
    assert_eq!(s.env("publish", "ARGS"), Some("canary 4 []"));
    let Audit::Decision { decision, .. } = &s.audit[0] else { panic!("{:?}", s.audit) };
    assert_eq!(json!(decision.answers), json!({"strategy": "canary", "replicas": 3, "ticket": null}));
}

#[test]
fn every_wrong_field_is_named_and_nothing_is_approved() {
    let mut s = Stage::new(RELEASE);
    let long = "x".repeat(4001);
    let all = [
        reasons(approve(&mut s, "bo", &[("replicas", "0"), ("tiket", "1")])),
        reasons(approve(
            &mut s,
            "bo",
            &[("strategy", "canery"), ("replicas", "1"), ("replicas", "2"), ("ticket", &long)],
        )),
    ];
    insta::assert_snapshot!(all.join("\n\n"), @r#"
    strategy: `strategy` is required: one of canary, rolling.
    replicas: `replicas` must be a whole number, at least 1, not `0`.
    tiket: This gate has no field `tiket`. Did you mean `ticket`?

    strategy: `strategy` cannot be `canery`. Did you mean `canary`?
    replicas: `replicas` is given twice.
    ticket: `ticket` is too long. Keep it to 4000 characters.
    "#);
    assert!(s.gate().is_open() && s.gate().decisions.is_empty());
    s.reject("bo");
}

#[test]
fn a_gate_with_no_form_takes_no_answers() {
    let mut s = Stage::new("steps: [{ id: ask, gate: { prompt: Go? } }]");
    assert!(reasons(approve(&mut s, "bo", &[("size", "3")])).contains("no field `size`"));
}

#[test]
fn two_people_answer_side_by_side_and_the_first_to_finish_decides() {
    let mut s = Stage::new(RELEASE);
    for (who, field, text) in [
        ("ana", "strategy", "canary"),
        ("bo", "strategy", "rolling"),
        ("ana", "replicas", "9"),
        ("bo", "replicas", "-"),
    ] {
        assert_eq!(reply(&mut s, who, field, text), Ok(Receipt::Noted));
    }
    assert_eq!((s.running().len(), s.audit.len()), (0, 0));
    assert_eq!(reply(&mut s, "bo", "ticket", "OPS 7"), Ok(Receipt::Decided));
    assert_eq!(s.env("publish", "ARGS"), Some("rolling 4 [OPS 7]"));
    assert!(matches!(reply(&mut s, "ana", "ticket", "-"), Err(Refusal::Closed { .. })));
}

#[test]
fn a_wrong_reply_loses_no_earlier_one_and_an_earlier_one_can_be_changed() {
    let mut s = Stage::new(RELEASE);
    assert!(reasons(reply(&mut s, "bo", "strategy", "-")).contains("is required"));
    reply(&mut s, "bo", "strategy", "canary").unwrap();
    assert!(reasons(reply(&mut s, "bo", "replicas", "many")).contains("a whole number"));
    reply(&mut s, "bo", "replicas", "5").unwrap();
    assert!(reasons(reply(&mut s, "bo", "ticket", " ")).contains("no text"), "a sticker does not approve");
    reply(&mut s, "bo", "strategy", "rolling").unwrap();
    reply(&mut s, "bo", "ticket", "-").unwrap();
    assert_eq!(s.env("publish", "ARGS"), Some("rolling 6 []"));
}

#[test]
fn only_someone_whose_approval_would_count_may_answer() {
    let mut s = Stage::new(&RELEASE.replace("prompt: Publish?", "prompt: Publish?\n      self_approval: false"));
    assert!(matches!(reply(&mut s, "cy", "strategy", "canary"), Err(Refusal::NotAnApprover(_))));
    assert!(matches!(reply(&mut s, "ana", "strategy", "canary"), Err(Refusal::OwnRun(_))));
    s.jump("25h");
    assert!(matches!(reply(&mut s, "bo", "strategy", "canary"), Err(Refusal::Closed { .. })));
}

#[test]
fn an_approval_that_lapses_takes_its_answers_with_it() {
    let mut s = Stage::new(RELEASE);
    reply(&mut s, "ana", "strategy", "rolling").unwrap();
    s.pause("ana");
    approve(&mut s, "bo", &[("strategy", "canary"), ("replicas", "8")]).unwrap();
    s.wait("20m").resume("ana");

    assert!(s.gate().is_open() && s.gate().drafts.is_empty());
    assert!(s.card().to_string().contains("Its answers are not carried over."));
    assert!(s.run().results.values().all(|result| result.output.is_none()));
    assert!(reasons(approve(&mut s, "bo", &[])).contains("`strategy` is required"));
    approve(&mut s, "bo", &[("strategy", "rolling")]).unwrap();
    assert_eq!(s.env("publish", "ARGS"), Some("rolling 4 []"));
}

#[test]
fn a_card_shows_its_files_and_its_fields_and_then_the_answers() {
    let shown = |s: &Stage| {
        let file = |name: &str, text: Option<&str>| Artifact { name: name.into(), text: text.map(String::from) };
        let mut gate = s.gate().clone();
        gate.subject.artifacts = vec![
            file("notes.md", Some("# 2.4\n\n- **Dark** mode\n")),
            file("change.diff", Some("+\tdark = true\n")),
            file("risks.txt", Some("\n")),
            file("tests.log", None),
        ];
        let card = cards::card(s.view(), &gate);
        format!("{card}\n{}", card.buttons.iter().map(|button| format!("[{}]", button.label)).collect::<String>())
    };
    let mut s = Stage::new(RELEASE);
    insta::assert_snapshot!(shown(&s), @r#"
    tidy · Publish?

    📄 notes.md

    2.4
    • Dark mode
    End of notes.md

    📄 change.diff
        +    dark = true

    📄 risks.txt is empty.

    ⚠️ tests.log is missing: there was no such file.

    Approving asks for:
    • strategy (How to roll out): one of canary, rolling
    • replicas: 3, unless you change it
    • ticket: text, or nothing
    tidy #1 · gate qsh3z · expires Tue 03:00 UTC
    [Approve][Reject]
    "#);

    s = Stage::new(&RELEASE.replace("rolling],", "rolling], default: canary,"));
    assert!(shown(&s).ends_with("[Approve][Change answers][Reject]"));
    approve(&mut s, "bo", &[("ticket", "OPS 7")]).unwrap();
    insta::assert_snapshot!(s.card(), @r#"
    tidy · Publish?
    tidy #1 · gate qsh3z
    👍 Approved by bo in Telegram at 03:00 UTC.
    • strategy: canary
    • replicas: 3
    • ticket: OPS 7
    "#);
}
