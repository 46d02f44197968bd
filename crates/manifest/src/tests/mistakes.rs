//! The table of mistakes, in `mistakes.txt`.

use super::*;

/// Each case must give exactly the problems that its comments mark, so a false follow-up error fails it too.
#[test]
fn each_mistake_is_reported_once_on_its_line() {
    let mut failures = String::new();
    for case in include_str!("mistakes.txt").split("\n=== ").skip(1) {
        let (title, body) = case.split_once('\n').unwrap();
        let text = if body.starts_with("version") { body.to_owned() } else { format!("{HEAD}{body}") };
        let mut expected = Vec::new();
        for (line, number) in text.lines().zip(1..) {
            expected.extend(line.split(" #").skip(1).map(|mark| (number, mark.starts_with('!'), mark[1..].trim())));
        }
        let found = problems(check(&text));
        let mut left: Vec<_> = found.iter().collect();
        let all_found = expected.iter().all(|(line, is_error, words)| {
            let fits =
                |it: &&Problem| it.line == Some(*line) && it.is_error() == *is_error && it.to_string().contains(words);
            left.iter().position(fits).map(|index| left.remove(index)).is_some()
        });
        if !all_found || !left.is_empty() || found.iter().any(|problem| problem.help.is_empty()) {
            failures += &format!("\n{title}: expected {expected:?}\n{}", said(&found));
        }
    }
    assert!(failures.is_empty(), "{failures}");
}

#[test]
fn a_config_with_no_approvers_is_an_error_only_where_someone_could_approve() {
    let scratch = Scratch::new();
    let nobody = Config { defaults: Defaults::default(), ..config() };
    let text = format!("{HEAD}steps: [{{ id: ask, gate: {{ prompt: Ship? }} }}]");
    let errors = load(&scratch.write("x.yaml", &text), Some(&nobody)).unwrap_err();
    assert!(said(&errors).contains("no approvers"));
    let suggested = load(&scratch.write("x.yaml", text.replace("draft", "suggest")), Some(&nobody)).unwrap();
    assert!(said(&suggested.warnings).contains("no approvers"));
}

#[test]
fn with_no_config_names_are_taken_on_trust() {
    let text =
        format!("{HEAD}channel: c\napprovers: [zed]\nsteps: [{{ id: ask, gate: {{ prompt: Ship?, quorum: 9 }} }}]");
    assert_eq!(load(&Scratch::new().write("x.yaml", text), None).unwrap().warnings, []);
}
