use std::path::{Path, PathBuf};

use super::desk::{Desk, Ended};

/// The report's text, and the scratch host's folder.
fn results(kind: &Ended) -> (String, PathBuf) {
    let report =
        Path::new(kind.stdout.lines().find_map(|line| line.strip_prefix("Report: ")).expect("a report's path"));
    (
        std::fs::read_to_string(report).expect("a report"),
        report.ancestors().nth(4).expect("a scratch folder").to_owned(),
    )
}

fn log_size(scratch: &Path) -> u64 {
    scratch.join("logs/app.log").metadata().expect("the log").len()
}

#[test]
fn the_demo_fixes_what_is_approved_and_nothing_else() {
    let desk = Desk::empty();
    let kind = desk.answer("demo", "push-back keep it simple\napprove\napprove\n").exits(0);
    let kind = kind
        .with("Rules cannot read your notes")
        .with("What changed: 1 command dropped; what is lost.")
        .with("goal met");
    let (report, scratch) = results(&kind);
    assert!(report.contains("keep it simple") && report.contains("Start webapp"));
    assert_eq!(log_size(&scratch), 0);
    assert!(!scratch.join("logs/app.log.gz").exists(), "the plan that was pushed back did not run");
    assert!(!desk.path("data").exists());
}

#[test]
fn the_demo_changes_nothing_without_an_approval() {
    for (answers, words) in
        [("", "run unfinished"), ("yes\n\n", "That is not an answer"), ("reject\nreject no\n", "(plan rejected)")]
    {
        let desk = Desk::empty();
        let (_, scratch) = results(&desk.answer("demo", answers).exits(1).with(words));
        assert!(log_size(&scratch) > 2_000_000 && !scratch.join("run/webapp.pid").exists());
    }
}
