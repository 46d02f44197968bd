//! What people see.

use super::*;

fn found(text: &str) -> Vec<Problem> {
    problems(check(text))
        .into_iter()
        .map(|mut problem| {
            problem.file = "x.yaml".into();
            problem
        })
        .collect()
}

fn rendered(text: &str) -> String {
    found(text).iter().map(|problem| problem.render(false)).collect::<Vec<_>>().join("\n\n")
}

#[test]
fn several_mistakes_in_one_pass() {
    let shown = rendered(&format!(
        "{HEAD}steps:
  - id: first
    run: |
      cd /tmp
      echo {{{{ params.note }}}}
    timeuot: 5s
  - id: second
    run: true
    if: \"'größe' != '' and steps.frist.ok\"
  - id: again
    repeat:
      steps:
        - id: execute
          apply: first
"
    ));
    insta::assert_snapshot!(shown);
}

#[test]
fn a_syntax_error_and_an_empty_file() {
    let shown = [rendered("name: größe\nschedule: */5 * * * *\n"), rendered("")].join("\n\n");
    insta::assert_snapshot!(shown);
}

#[test]
fn a_problem_also_fits_on_one_line_or_comes_in_colour() {
    let problem = found(&format!("{HEAD}steps:\n  - id: a\n    run: x\n    timeuot: 5s\n")).remove(0);
    assert_eq!(problem.to_string(), "x.yaml:9: a step has no key `timeuot`. Did you mean `timeout`?");
    assert_eq!(problem.column, Some(5));
    assert!(problem.render(true).contains('\x1b') && !problem.render(false).contains('\x1b'));
}
