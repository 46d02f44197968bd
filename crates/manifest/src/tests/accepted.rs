//! What a sound manifest becomes.

use std::time::Duration;

use loopbot_model::{Autonomy, Brakes, Budget, GateStep, Hop, Intake, On, OutputKind, Retry, Step, Task};

use super::*;

pub(super) const EVERY_KEY: &str = include_str!("every-key.yaml");

fn step<'a>(manifest: &'a Loop, id: &str) -> &'a Step {
    manifest.step(&id.into()).unwrap()
}

fn shell<'a>(manifest: &'a Loop, id: &str) -> &'a Task {
    step(manifest, id).as_task().unwrap()
}

#[test]
fn every_key_reaches_the_loop() {
    let mut manifest = clean(EVERY_KEY);
    assert!(manifest.working_dir.take().unwrap().is_absolute());
    insta::assert_snapshot!(serde_json::to_string_pretty(&manifest).unwrap());
}

#[test]
fn the_short_forms_of_a_chain_and_an_intake_reach_the_loop() {
    let manifest = clean(&format!(
        "{HEAD}escalate_to: ops\nintake: {{ watermark: a }}\nsteps: [{{ id: a, run: x, output: json }}]"
    ));
    assert_eq!(manifest.escalate_to, Some(vec![Hop::at_once("ops".into())]));
    assert_eq!(manifest.intake, Some(Intake::Watermark { step: "a".into() }));
    assert!(shell(&manifest, "a").idempotent, "listing work is safe to do again");
    assert_eq!((manifest.grace.as_secs(), manifest.stall_after.as_secs()), (3600, 600));
}

#[test]
fn what_is_left_out_gets_its_default() {
    let manifest = clean(
        "version: 1\nname: x\nobjective: Done.\nhosts: web1\nsteps:
  - { id: a, run: x }
  - { id: b, run: x, output: plan }
  - { id: c, gate: { plan: b } }
  - { id: d, apply: c }
  - { id: e, run: x, needs: [], schema: { type: object } }",
    );
    assert_eq!(
        (manifest.autonomy, manifest.budget, manifest.brakes),
        (Autonomy::Suggest, Budget::default(), Brakes::default())
    );
    let needs: Vec<Vec<_>> =
        manifest.steps.iter().map(|step| step.needs.iter().map(|id| id.as_str()).collect()).collect();
    assert_eq!(needs, [vec![], vec!["a"], vec!["b"], vec!["c"], vec![]]);
    let a = shell(&manifest, "a");
    assert_eq!((&a.on, a.retry.clone(), a.idempotent, a.timeout), (&On::Bot, Retry::default(), false, None));
    assert!(shell(&manifest, "b").idempotent);
    assert_eq!(shell(&manifest, "e").output, Some(OutputKind::Json));
    let usual = GateStep { plan: Some("b".into()), push_back: Some("b".into()), ..GateStep::default() };
    assert_eq!(step(&manifest, "c").as_gate(), Some(&usual));
}

#[test]
fn push_back_is_not_offered_where_it_would_cross_an_apply_or_leave_the_repeat() {
    let manifest = clean(&format!(
        "{HEAD}steps:
  - {{ id: plan, run: x, output: plan }}
  - {{ id: first, gate: {{ plan: plan }} }}
  - {{ id: do, apply: first }}
  - {{ id: second, gate: {{ plan: plan }} }}
  - {{ id: again, apply: second }}
  - {{ id: r, repeat: {{ until: true, steps: [{{ id: inner, gate: {{ plan: plan }} }}, {{ id: z, apply: inner }}] }} }}"
    ));
    let targets = ["first", "second", "inner"].map(|id| step(&manifest, id).as_gate().unwrap().push_back.clone());
    assert_eq!(targets, [Some("plan".into()), None, None]);
}

#[test]
fn env_values_keep_their_spelling() {
    let manifest = clean(&format!(
        "{HEAD}env: {{ A: 1.10, B: 0755, C: true, D: no, E: '', F: 1e3 }}\nsteps: [{{ id: a, run: x }}]"
    ));
    let values: Vec<_> = manifest.env.values().map(|value| value.source()).collect();
    assert_eq!(values, ["1.10", "0755", "true", "no", "", "1e3"]);
}

#[test]
fn anchors_and_merge_keys_work_and_own_keys_win() {
    let manifest = clean(&format!(
        "{HEAD}steps:
  - &first {{ id: a, run: x, timeout: 5, env: &env {{ A: b }} }}
  - {{ id: b, <<: *first, timeout: 9 }}
  - {{ id: c, run: y, env: *env }}"
    ));
    assert_eq!(shell(&manifest, "b").timeout, Some(Duration::from_secs(9)));
    assert_eq!(shell(&manifest, "b").kind, shell(&manifest, "a").kind);
    assert_eq!(shell(&manifest, "c").env, shell(&manifest, "a").env);
}

#[test]
fn windows_files_and_json_read_the_same() {
    let text = EVERY_KEY.replace("working_dir: .\n", "");
    let clean = |text: &str| Loop { sha256: loopbot_model::Sha256::of(""), ..clean(text) };
    let manifest = clean(&text);
    assert_eq!(clean(&format!("\u{feff}---\n{text}---\n").replace('\n', "\r\n")), manifest);
    let json: serde_json::Value = serde_saphyr::from_str(&text).unwrap();
    assert_eq!(clean(&json.to_string()), manifest);
    assert_eq!(clean(&format!("{json:#}").replace("  ", "\t")), manifest);
}

#[test]
fn json_escapes_are_read() {
    let manifest = clean(r#"{"version":1,"name":"x","objective":"\ud83d\udd25 a\/b","steps":[{"id":"a","run":"x"}]}"#);
    assert_eq!(manifest.objective, "🔥 a/b");
}

#[test]
fn the_shipped_loop_is_clean() {
    let checked = load(&in_repository("manifests/host-health"), Some(&config()));
    assert_eq!(said(&problems(checked)), "");
}

#[test]
fn the_example_in_the_docs_is_clean() {
    let docs = fs::read_to_string(in_repository("docs/reference/manifests.md")).unwrap();
    let example = docs.split("```yaml\n").nth(1).unwrap().split("```").next().unwrap();
    let scratch = Scratch::new();
    scratch.write("disk/loop.yaml", example);
    for script in ["disk/inspect.sh", "disk/plan.sh"] {
        scratch.write(script, "true\n");
    }
    assert_eq!(said(&problems(scratch.load("disk"))), "");
}
