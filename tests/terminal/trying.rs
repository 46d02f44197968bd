//! `loopbot test`, and `loopbot run --dry-run`.

use std::path::Path;

use serde_json::json;

use super::desk::Desk;

const MANIFESTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../manifests");
const HEAD: &str = "version: 1\nname: shop\nobjective: The shop answers.\nautonomy: draft\nhosts: [here]\n";
const FIX: &str = r#"
  - { id: inspect, each_host: true, output: findings, run: "echo '{\"findings\": [{\"key\": \"a b\", \"severity\": \"high\", \"title\": \"It is down\"}]}'" }
  - { id: plan, host: "{{ findings.next.host }}", plan: { title: Restart, risk: low, commands: "touch {{ findings.next.key }}", verify: "true" } }
  - { id: review, gate: { plan: plan } }
  - { id: execute, apply: review }
"#;

fn with_cases(cases: &str) -> Desk {
    let desk = Desk::new();
    desk.write("manifests/shop.yaml", &format!("{HEAD}steps:{FIX}"));
    desk.write("manifests/shop.tests.yaml", cases);
    desk
}

#[test]
fn every_loop_of_the_library_comes_with_tests_that_pass() {
    let desk = Desk::empty();
    let names: Vec<_> =
        loopbot_manifest::find(Path::new(MANIFESTS)).unwrap().into_iter().map(|found| found.name).collect();
    names.iter().for_each(|name| _ = desk.run(&format!("init --loop {name}")).exits(0));
    let played = desk.run("test").exits(0).stdout;
    assert!(names.iter().all(|name| played.contains(&format!("ok      {name}: "))), "{played}");
}

#[test]
fn a_case_that_fails_shows_what_was_expected_beside_what_happened() {
    let desk = with_cases(
        "- name: passes
  steps: &down { inspect: { prints: { findings: [{ key: shop, severity: high, title: It is down }] } } }
  answers: [approve]
  commands: [here: touch shop]
  ends: verified-complete
- { name: differs, steps: *down, answers: [approve, reject], commands: [touch app, reboot], ends: cancelled }
- { name: expects no command, steps: *down, answers: [approve], ends: verified-complete }
- { name: is not answered, steps: *down, ends: verified-complete }
- { name: gives no output, ends: completed }
- { name: gives a wrong output, steps: { inspect: { prints: { finding: [] } } }, ends: completed }
- { name: types a wrong param, params: { unit: x }, ends: completed }
",
    );
    let shown = desk.run("test shop").exits(1).stdout;
    insta::assert_snapshot!(shown.replace(&format!("{}/", desk.path("").display()).replace("//", "/"), ""));
    assert!(!desk.path("data").exists());
}

#[test]
fn a_mistake_in_a_case_names_its_line_and_its_fix() {
    let desk = with_cases(
        "- name: x\n  steps: { inspct: { prints: x } }\n  answers: [yes]\n  comands: []\n  ends: verified\n",
    );
    let shown = desk.run("test").exits(1).with("shop.tests.yaml:2").with("Did you mean `inspect`?");
    shown.with("`yes` is not an answer").with("Did you mean `commands`?").with("no run ends with `verified`");
}

#[test]
fn a_part_of_a_case_that_is_never_used_fails_it() {
    let down = "{ prints: { findings: [{ key: shop, severity: high, title: It is down }] } }";
    let case = |keys: &str| {
        with_cases(&format!(
            "- {{ name: x, answers: [approve], commands: [touch shop], ends: verified-complete, {keys} }}"
        ))
    };
    case(&format!("steps: {{ inspect: {down} }}")).run("test").exits(0);
    case(&format!("steps: {{ inspect: [{down}, {down}] }}")).run("test").exits(1).with("result 2 of step inspect");
    case(&format!("steps: {{ inspect: {down} }}, fails: [tuoch]")).run("test").exits(1).with("contains `tuoch`");
    case(&format!("steps: {{ inspect: {down} }}, fails: [hree: touch]")).run("test").exits(1).with("no host `hree`");
    with_cases("# later").run("test").exits(1).with("Write a list of cases");
}

#[test]
fn a_further_webhook_body_that_cannot_be_read_fails_its_case() {
    let desk = Desk::empty();
    desk.run("init --loop alert-runbooks").exits(0);
    std::fs::remove_file(desk.path("manifests/alert-runbooks/tests.yaml")).unwrap();
    desk.write(
        "manifests/alert-runbooks/tests.yml",
        "- { name: x, webhook: [{ alerts: [] }, { a: 1 }], ends: no-work-found }",
    );
    desk.run("test alert-runbooks").exits(1).with("a further webhook body has failed");
}

#[test]
fn a_dry_run_says_when_a_plan_needs_a_step_that_it_passes_over() {
    let desk = Desk::new();
    let plan = "{ id: plan, host: here, plan: { title: x, risk: low, commands: 'echo {{ steps.look.stdout }}' } }";
    let gated = "{ id: review, gate: { plan: plan } }, { id: execute, apply: review }";
    desk.write("manifests/shop.yaml", &format!("{HEAD}steps: [{{ id: look, run: echo a }}, {plan}, {gated}]"));
    desk.run("run shop --dry-run")
        .exits(1)
        .with("If look changes nothing, give it `idempotent: true`")
        .with("made 0 cards");
}

#[test]
fn having_no_tests_is_no_pass() {
    let desk = Desk::new();
    desk.write("manifests/shop.yaml", &format!("{HEAD}steps:{FIX}"));
    desk.run("test shop").exits(1).with("shop.tests.yaml");
    desk.run("test").exits(1).with("no loop has tests");
}

#[test]
fn a_dry_run_runs_only_what_looks_and_leaves_no_trace() {
    let desk = Desk::new();
    let mark = |id: &str, keys: &str| format!("\n  - {{ id: {id}, run: touch ~/{id}, {keys} }}");
    let [change, look] = [mark("change", "timeout: 5s"), mark("look", "idempotent: true")];
    let [behind, last] = [mark("behind", "idempotent: true"), mark("last", "finally: true")];
    desk.write("manifests/shop.yaml", &format!("{HEAD}steps:{change}{look}{FIX}{behind}{last}"));
    insta::assert_snapshot!(desk.run("run shop --dry-run").exits(0).stdout);
    let ran = ["change", "look", "behind", "last", "data"].map(|name| desk.path(name).exists());
    assert_eq!(ran, [false, true, false, false, false]);
    assert_eq!(desk.json("run shop --dry-run")["plans"][0]["commands"], json!(["touch 'a b'"]));
}

#[test]
fn a_dry_run_starts_from_what_the_store_knows_and_adds_nothing_to_it() {
    let desk = with_cases("");
    desk.answer("run shop", "reject\n");
    desk.run("snooze shop 1h").exits(0);
    let before = desk.run("audit").stdout;
    desk.run("run shop --dry-run").exits(0).with("1 finding open").with("made 0 cards");
    assert_eq!(desk.run("audit").stdout, before);
}

#[test]
fn a_dry_run_whose_step_fails_says_why() {
    let desk = Desk::new();
    desk.write(
        "manifests/shop.yaml",
        &format!("{HEAD}steps: [{{ id: inspect, output: findings, run: echo no jq >&2; exit 3 }}]"),
    );
    desk.run("run shop --dry-run").exits(1).with("Step inspect failed: it exited with 3").with("no jq");
}
