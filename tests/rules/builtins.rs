//! What the engine tells a built-in step, and what people may type for its loop.

use std::time::Duration;

use loopbot_model::*;
use serde_json::json;

use super::props::*;
use super::stage::Stage;

const BUILT_IN: &str = "
schedule: '0 * * * *'
params:
  disk_percent: { type: integer, default: 90 }
  services: { type: list, default: [/opt/shop/ctl], typed: '^[a-z]+$' }
  log_dirs: { type: list, default: [], typed: false }
steps:
  - { id: inspect, builtin: inspect-host, each_host: true }
  - id: fix
    repeat:
      until: findings.open | length == 0
      steps:
        - { id: plan, builtin: plan-fix, host: '{{ findings.next.host }}' }
        - { id: review, gate: { plan: plan } }
        - { id: execute, apply: review }
        - { id: reinspect, builtin: inspect-host, each_host: true }
";

fn down() -> Finding {
    finding("service:shop", Severity::High, "shop is not running")
}

#[track_caller]
fn input(s: &Stage, job: &str) -> BuiltinInput {
    s.work(job).builtin_input.clone().expect("a built-in step")
}

#[test]
fn a_hosts_var_overrides_a_default_and_what_was_typed_is_kept_apart() {
    let mut s = Stage::empty();
    let vars = [("disk_percent".into(), json!(85)), ("password".into(), json!("hunter2"))];
    s.config.hosts.get_mut("web1").unwrap().vars = vars.into();
    s.start_with(BUILT_IN, &[("services", "nginx")]).unwrap();
    let web1 = input(&s, "inspect@web1");
    let web2 = input(&s, "inspect@web2");
    assert_eq!(json!(web1.configured), json!({"disk_percent": 85, "services": ["/opt/shop/ctl"], "log_dirs": []}));
    assert_eq!(web2.configured["disk_percent"], 90);
    assert_eq!(json!(web1.typed), json!({"services": ["nginx"]}));
}

#[test]
fn a_value_that_cannot_be_typed_starts_no_run() {
    for (param, refusal) in [
        (("services", "nginx,/srv/reset.sh"), "`/srv/reset.sh` cannot be typed for `services`"),
        (("log_dirs", "/srv/results"), "`log_dirs` cannot be typed"),
    ] {
        let mut s = Stage::empty();
        assert_says(s.start_with(BUILT_IN, &[param]).unwrap_err(), refusal);
        assert!(s.runs.is_empty());
    }
}

#[test]
fn a_run_with_a_typed_setting_resolves_nothing_for_the_loop() {
    let mut s = Stage::new(BUILT_IN);
    s.report("inspect", &[down()], &[]).finish("plan@web1", no_plan("Not mine."));
    s.start_with(BUILT_IN, &[("disk_percent", "99")]).unwrap();
    assert_eq!(s.report("inspect", &[], &[]).shared().findings.len(), 1);
}

#[test]
fn the_planner_is_told_its_finding_and_how_often_it_was_pushed_back() {
    let mut s = Stage::new(BUILT_IN);
    s.report("inspect", &[down()], &[]);
    assert_eq!(input(&s, "plan@web1").target.map(|target| target.key), Some(down().key));
    s.propose("web1", "start").push_back("ana", "Something else, please.");
    assert_eq!(input(&s, "plan@web1").push_backs, 1);
}

#[test]
fn later_runs_are_told_when_a_finding_was_last_fixed_even_once_it_has_gone_and_come_back() {
    let mut s = Stage::watching(BUILT_IN);
    s.next_finds(&[down()]).propose("web1", "start").approve("ana").pass_commands().report("reinspect", &[], &[]);
    let an_hour = Some(Duration::from_secs(3600));
    s.next_run();
    let past = input(&s, "inspect@web1").history.remove(0);
    assert_eq!((past.finding.key, past.open_for, past.since_fix), (down().key, None, an_hour));
    assert_eq!(input(&s, "inspect@web2").history, []);
    s.report("inspect", &[down()], &[]);
    let past = input(&s, "plan@web1").history.remove(0);
    assert_eq!((past.open_for, past.since_fix), (Some(Duration::ZERO), an_hour));
}

#[test]
fn a_plan_that_failed_counts_as_tried_and_a_rejected_one_does_not() {
    let since_fix = |answer: fn(&mut Stage)| {
        let mut s = Stage::watching(BUILT_IN);
        answer(s.next_finds(&[down()]).propose("web1", "start"));
        s.next_run();
        input(&s, "inspect@web1").history[0].since_fix
    };
    assert!(
        since_fix(|s| _ = s.approve("ana").fail("web1$ start", "no").report("reinspect", &[down()], &[])).is_some()
    );
    assert!(since_fix(|s| _ = s.reject("ana")).is_none());
}

#[test]
fn findings_with_no_plan_do_not_keep_a_later_one_from_its_fix() {
    let jobs: Vec<_> = (1..=5).map(|n| finding(&format!("service:job{n}"), Severity::High, "A job failed")).collect();
    let mut s = Stage::new(BUILT_IN);
    s.report("inspect", &jobs, &[finding("packages", Severity::Medium, "An upgrade was interrupted")]);
    jobs.iter().for_each(|_| _ = s.finish("plan@web1", no_plan("Only a person can tell.")));
    assert!(s.propose("web2", "finish").gate().is_open());
}
