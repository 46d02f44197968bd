//! A gate's artifacts.

use super::props::*;
use super::stage::Stage;

const NOTES: &str = "
steps:
  - { id: draft, run: x, env: { SAID: '{{ feedback.count }} {{ feedback.by }} {{ feedback.notes }}' } }
  - { id: confirm, gate: { prompt: Publish?, artifacts: [notes.md, absent], push_back: draft } }
  - { id: publish, run: x }
";

fn drafted(text: &str) -> Stage {
    let mut s = Stage::new(NOTES);
    s.files.insert("notes.md".into(), text.into());
    s.pass("draft");
    s
}

#[test]
fn an_approval_covers_them() {
    assert_eq!(drafted("one").gate().sha256, drafted("one").gate().sha256);
    assert_ne!(drafted("one").gate().sha256, drafted("two").gate().sha256);
}

#[test]
fn what_follows_gets_what_was_shown() {
    let mut s = drafted("one");
    s.files.insert("notes.md".into(), "two".into());
    assert_eq!(s.crash("1m").approve("ana").running(), ["publish"]);
    assert_eq!(s.files["notes.md"], "one");
}

#[test]
fn an_approval_at_a_terminal_leaves_the_files_to_the_service() {
    let mut s = drafted("one");
    s.may_start = false;
    assert_eq!(s.approve("ana").running(), NOTHING);
    s.may_start = true;
    assert_eq!(s.wait("0s").running(), ["publish"]);
}

#[test]
fn after_a_push_back_they_are_read_again() {
    let mut s = drafted("one");
    assert_eq!(s.push_back("bo", "Shorter.").env("draft", "SAID"), Some("1 bo Shorter."));
    s.files.insert("notes.md".into(), "1".into());
    let texts: Vec<_> = s.pass("draft").gate().subject.artifacts.iter().map(|each| each.text.as_deref()).collect();
    assert_eq!(texts, [Some("1"), None]);
}

#[test]
fn a_step_that_also_waits_for_another_still_gets_what_was_shown() {
    let mut s = Stage::new(&NOTES.replace(
        "  - { id: publish,",
        "  - { id: side, needs: [], run: x }\n  - { id: publish, needs: [side, confirm],",
    ));
    s.files.insert("notes.md".into(), "one".into());
    s.pass("draft").approve("ana").files.insert("notes.md".into(), "two".into());
    assert_eq!((s.pass("side").running(), s.files["notes.md"].as_str()), (vec!["publish".to_owned()], "one"));
}
