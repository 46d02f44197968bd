//! A change to a repository: what may stand, what is sandboxed, and how it leaves.

use loopbot_model::*;

use super::props::*;
use super::stage::Stage;

pub const PATCH: &str = "
worktree: { repo: /srv/my app, paths: [src, 'docs/*.md'], max_files: 2 }
steps:
  - { id: setup, run: ./setup }
  - { id: edit, agent: { prompt: Fix it., access: write, check: make test } }
  - { id: review, gate: { prompt: Ship it? } }
  - { id: deliver, apply: review }
";

pub fn edited(commit: &str, files: &[&str]) -> Ran {
    let patch =
        files.iter().map(|file| format!("--- a/{file}\n+++ b/{file}\n@@ -1 +1 @@\n-\told\n+\t{commit}\n")).collect();
    let files = files.iter().map(ToString::to_string).collect();
    let diff = Diff { commit: commit.into(), git_dir: "/data/git".into(), files, patch };
    Ran { diff: Some(diff), ..printed("I fixed the bound.") }
}

fn editing() -> Stage {
    let mut s = Stage::new(PATCH);
    s.pass("setup");
    s
}

fn starts_from(s: &Stage) -> Option<&str> {
    s.asked("edit:default").checkout.as_ref()?.commit.as_deref()
}

#[test]
fn the_change_leaves_as_the_commit_that_the_card_showed() {
    let mut s = editing();
    s.finish("edit:default", edited("abc1234ff", &["src/a/b.c", "docs/a.md"])).pass("edit");
    assert_says(s.card(), "+    abc1234ff");
    assert_eq!((s.commands.len(), s.removed_worktrees), (0, 0));
    s.approve("ana").pass_commands();
    assert_eq!(
        s.commands,
        ["repo:my app$ git -C '/srv/my app' fetch /data/git abc1234ff:refs/heads/loopbot/tidy-1-abc1234"]
    );
    assert_eq!((s.state().as_str(), s.removed_worktrees), ("completed steps_passed", 1));
}

#[test]
fn the_approval_covers_the_diff() {
    let mut s = editing();
    s.finish("edit:default", edited("abc", &["src/a"])).pass("edit");
    s.runs[0].0.gates[0].subject.diff.as_mut().unwrap().patch += "+more\n";
    let vote = s.press("ana", Verdict::Approve);
    s.vote(vote).unwrap();
    assert_eq!((s.state().as_str(), s.commands.len()), ("blocked-needs-human stale_plan", 0));
}

#[test]
fn a_change_beyond_its_bounds_is_undone_and_goes_back() {
    let all = [
        (edited("x", &["src/a", ".ci/run"]), "touches .ci/run, outside the allowed paths (src, docs/*.md)"),
        (edited("x", &["srcs/a"]), "outside the allowed paths"),
        (edited("x", &["docs/deep/a.md"]), "outside the allowed paths"),
        (edited("x", &["src/a", "src/b", "src/c"]), "touches 3 files, and the limit is 2"),
    ];
    for (answer, why) in all {
        let mut s = editing();
        assert_says(&s.finish("edit:default", answer).asked("edit:default").prompt, why);
        assert_eq!(starts_from(&s), None);
    }
}

#[test]
fn edits_carry_over_a_failed_check_and_a_push_back() {
    let mut s = editing();
    assert_eq!(
        starts_from(s.finish("edit:default", edited("one", &["src/a"])).fail("edit", "1 test failed")),
        Some("one")
    );
    s.finish("edit:default", edited("two", &["src/a"])).pass("edit").push_back("ana", "add a test");
    assert_eq!(starts_from(&s), Some("two"));
    assert_says(s.finish("edit:default", edited("three", &["src/a"])).pass("edit").card(), "What changed: the diff.");
}

#[test]
fn from_the_first_edit_on_every_step_is_sandboxed_even_one_that_comes_before_it() {
    let mut s = Stage::new(&PATCH.replace("prompt: Ship it?", "prompt: Ship it?, push_back: setup"));
    assert_eq!(s.work("setup").sandbox, None);
    s.pass("setup").finish("edit:default", edited("one", &["src/a"]));
    assert_eq!(s.work("edit").sandbox, Some(Sandbox::default()));
    assert_eq!(s.pass("edit").push_back("ana", "again").work("setup").sandbox, Some(Sandbox::default()));
}

#[test]
fn no_change_is_said_and_asks_nobody() {
    let mut s = editing();
    s.finish("edit:default", printed("It was fine.")).pass("edit");
    assert_says(s.last_post(), "Nothing was changed in the repository.");
    assert_eq!((s.state().as_str(), s.run().gates.len()), ("completed steps_passed", 0));
}

#[test]
fn a_rejected_change_goes_nowhere() {
    let mut s = editing();
    s.finish("edit:default", edited("abc", &["src/a"])).pass("edit").reject("ana");
    assert_eq!((s.commands.len(), s.removed_worktrees), (0, 1));
}
