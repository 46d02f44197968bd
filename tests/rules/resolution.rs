//! Only a newer inspection that really looked for a finding can say that it is over.

use loopbot_model::*;
use serde_json::json;

use super::props::*;
use super::stage::Stage;

fn with_params() -> String {
    format!(
        "env: {{ IGNORE: '{{{{ host.vars.ignore | default([]) }}}}' }}\nparams: {{ services: {{ type: list, default: [] }} }}\noverlap: allow{LOOK}"
    )
}

fn typed<'s>(s: &'s mut Stage, services: &str) -> &'s mut Stage {
    s.start_with(&with_params(), &[("services", services)]).expect("the run starts");
    s
}

fn skipping(keys: &[&str]) -> Ran {
    output(Output::Findings(Findings {
        skipped: keys.iter().map(|key| key.to_string()).collect(),
        ..Findings::default()
    }))
}

fn trend(s: &Stage) -> String {
    loopbot_chat::cards::health(&s.overview(), s.reader()).to_string().chars().filter(|c| "✓✗○!".contains(*c)).collect()
}

#[test]
fn a_finding_of_typed_params_is_resolved_by_those_params_alone() {
    let mut s = Stage::watching(&with_params());
    typed(&mut s, "nginx").report("inspect", &[nginx()], &[]);
    assert_eq!(s.next_finds(&[]).hears(&[]).state(), "completed findings_open");
    assert_eq!(typed(&mut s, "redis").report("inspect", &[], &[]).open_findings(), ["web1 nginx"]);
    assert_eq!(typed(&mut s, "nginx").report("inspect", &[], &[]).open_findings(), NOTHING);
}

#[test]
fn a_scheduled_run_leaves_the_card_of_a_typed_run_alone_and_plans_nothing_for_it() {
    let mut s = Stage::watching(&hourly(HEALTH));
    s.start_with(&hourly(HEALTH), &[("percent", "50")]).unwrap();
    s.report("inspect", &[disk()], &[]).propose("web1", "clean").so_far();
    assert_eq!(s.next_finds(&[]).hears(&[]).state(), "completed findings_open");
    assert_eq!(s.on(1).approve("bo").pass_commands().report("reinspect", &[], &[]).open_findings(), NOTHING);
}

#[test]
fn once_the_defaults_have_found_it_only_they_resolve_it() {
    let mut s = Stage::watching(&with_params());
    typed(&mut s, "nginx").report("inspect", &[nginx()], &[]).next_finds(&[nginx()]);
    assert_eq!(typed(&mut s, "nginx").report("inspect", &[], &[]).open_findings(), ["web1 nginx"]);
    s.next_finds(&[]).hears(&["Resolved"]);
}

#[test]
fn typed_params_that_work_do_not_show_that_the_defaults_do() {
    let yaml = with_params().replace("each_host", "allow_failure: true, each_host");
    let mut s = Stage::watching(&yaml);
    s.next_run().fail("inspect@web1", "").finish("inspect@web2", found(&[]));
    s.start_with(&yaml, &[("services", "nginx")]).unwrap();
    assert_eq!(s.report("inspect", &[], &[]).open_findings(), ["web1 unchecked"]);
    assert_eq!(s.next_finds(&[]).open_findings(), NOTHING);
}

#[test]
fn a_finding_of_typed_params_is_closed_after_a_week_and_not_as_resolved() {
    let yaml = with_params().replace("schedule: '0 * * * *'", "");
    let mut s = Stage::watching(&yaml);
    s.start_with(&yaml, &[("services", "nginx")]).unwrap();
    s.report("inspect", &[nginx()], &[]).wait("6d").hears(&[]).wait("1d").hears(&["No longer checked: MEDIUM · web1"]);
    assert_eq!(s.open_findings(), NOTHING);
}

#[test]
fn what_goes_when_a_default_or_a_var_changes_is_no_longer_checked() {
    let mut s = Stage::watching(&with_params().replace("default: []", "default: [nginx]"));
    s.next_finds(&[nginx(), disk()]).so_far().install(&with_params());
    s.next_finds(&[disk()]).hears(&["No longer checked: MEDIUM · web1 · nginx"]);
    s.config.hosts.get_mut("web1").unwrap().vars.insert("ignore".into(), json!(["disk"]));
    s.next_finds(&[]).hears(&["No longer checked: HIGH · web1 · /var/log"]);
    assert!(!s.last_post().silent);
    s.next_finds(&[disk()]).hears(&["New: HIGH"]);
    s.config.hosts.get_mut("web1").unwrap().vars.insert("owner".into(), json!("ana"));
    s.next_finds(&[]).hears(&["Resolved"]);
}

#[test]
fn a_step_that_moves_to_another_host_no_longer_checks_the_first() {
    let mut s = Stage::watching(&LOOK.replace("each_host: true", "host: web1"));
    s.next_run()
        .finish("inspect@web1", found(&[disk()]))
        .so_far()
        .install(&LOOK.replace("each_host: true", "host: web2"));
    s.next_run().finish("inspect@web2", found(&[])).hears(&["No longer checked: HIGH · web1"]);
}

#[test]
fn a_host_that_leaves_its_group_is_no_longer_checked_and_its_card_is_withdrawn() {
    let mut s = Stage::watching(&hourly(HEALTH));
    s.next_finds(&[disk()]).propose("web1", "clean").so_far();
    s.config.hosts.get_mut("web1").unwrap().groups = vec!["flet".into()];
    s.next_run().finish("inspect@web2", found(&[])).hears(&["No longer checked: HIGH · web1"]);
    assert_says(s.last_post(), "The host is no longer one of the loop's hosts. The trouble may still be there.");
    assert_eq!(s.on(1).state(), "cancelled no_longer_checked");
}

#[test]
fn so_is_one_that_a_step_on_the_bots_machine_reported_on() {
    let mut s = Stage::watching(&LOOK.replace("each_host: true,", ""));
    s.next_run().finish("inspect", found(&[Finding { host: Some("web1".into()), ..disk() }])).so_far();
    s.config.hosts.remove("web1");
    s.next_run().finish("inspect", found(&[])).hears(&["No longer checked"]);
}

#[test]
fn a_run_from_before_a_host_joined_says_nothing_of_it() {
    let mut s = Stage::watching(&hourly(HEALTH));
    s.next_finds(&[disk()]).propose("web1", "clean");
    s.config.hosts.get_mut("db1").unwrap().groups = vec!["fleet".into()];
    s.next_finds(&[disk()]).finish("inspect@db1", found(&[nginx()])).propose("db1", "start");
    assert_eq!(s.on(1).approve("bo").pass_commands().report("reinspect", &[], &[]).open_findings(), ["db1 nginx"]);
    assert_eq!(s.on(2).state(), "waiting");
}

#[test]
fn an_inspection_that_has_left_the_manifest_or_skips_a_key_resolves_nothing() {
    let mut s = Stage::watching(LOOK);
    s.next_finds(&[disk(), nginx()]).so_far();
    s.next_run().finish("inspect@web1", skipping(&["di*"])).finish("inspect@web2", found(&[]));
    s.hears(&["Resolved: MEDIUM", "No longer checked: HIGH"]).next_finds(&[nginx()]).so_far();
    s.install(&LOOK.replace("output:", "source: other, output:")).next_finds(&[]).hears(&["No longer checked"]);
}

#[test]
fn a_fix_whose_finding_is_then_skipped_has_not_been_seen_to_work() {
    let mut s = Stage::finding(&[disk()], &[]);
    s.propose("web1", "umount /var/log").approve("bo").pass_commands();
    s.finish("reinspect@web1", skipping(&["disk"])).finish("reinspect@web2", found(&[]));
    assert_eq!((&s.gate().after, s.shared().state.trust.proofs.len(), s.run().findings.len()), (&None, 0, 0));
}

#[test]
fn an_older_inspection_neither_reopens_nor_resolves() {
    let mut s = Stage::watching(&with_params());
    s.next_finds(&[disk()]).next_run().start(&with_params()).report("inspect", &[nginx()], &[]).so_far();
    assert_eq!(s.on(2).report("inspect", &[disk()], &[]).hears(&["Resolved"]).open_findings(), ["web1 nginx"]);
}

#[test]
fn an_inspection_from_before_a_fix_does_not_count_against_it() {
    let mut s = Stage::finding(&[disk()], &[]);
    s.propose("web1", "clean").start(HEALTH).on(1).approve("bo").pass_commands();
    s.on(2).report("inspect", &[disk()], &[]).on(1).report("reinspect", &[], &[]);
    assert_eq!((s.state().as_str(), s.shared().state.trust.proofs.len()), ("verified-complete goal_met", 1));
}

#[test]
fn what_the_others_found_is_posted_while_one_host_hangs() {
    let mut s = Stage::watching(LOOK);
    s.next_run().finish("inspect@web1", found(&[disk()])).wait("9s").hears(&[]).wait("1s").hears(&["New: HIGH · web1"]);
    s.wait("1m").finish("inspect@web2", found(&[nginx()])).hears(&["New: MEDIUM · web2"]);
    assert!(s.shared().findings.iter().all(|open| open.seen == 1));
}

#[test]
fn a_run_that_is_cut_short_keeps_what_it_found_and_names_the_host_that_hung() {
    let mut s = Stage::watching(&format!("budget: {{ wall_clock: 4s }}{LOOK}"));
    s.next_run().finish("inspect@web1", found(&[disk()])).wait("4s");
    s.hears(&[
        "New: HIGH · web2 · Could not check",
        "New: HIGH · web1",
        "(wall clock): web2 · step inspect was still running",
    ]);

    let mut s = Stage::new(LOOK);
    assert_eq!(s.finish("inspect@web1", found(&[disk()])).stop("ana").open_findings(), ["web1 disk"]);
}

#[test]
fn a_check_that_could_not_run_is_no_success() {
    let unchecked = Finding { unchecked: true, ..finding("clock", Severity::Low, "Could not check the clock") };
    let mut s = Stage::watching(LOOK);
    s.next_finds(&[]);
    for answer in [Ran::silent(refused()), found(&[unchecked]), found_so_far(&[])] {
        s.next_run().finish("inspect@web1", answer).finish("inspect@web2", found(&[]));
        assert_eq!(s.state(), "blocked-needs-human could_not_check");
        assert_says(s.detail(), "could not check everything on web1.");
    }
    assert_eq!(trend(s.next_finds(&[])), "✓✗✗✗✓");
}

#[test]
fn a_trend_shows_no_tick_for_a_run_that_ended_while_a_high_finding_was_open() {
    let mut s = Stage::watching(&hourly(&HEALTH.replace("findings.open | length == 0", "true")));
    assert_eq!(trend(s.next_finds(&[]).next_finds(&[disk()]).next_finds(&[disk()]).next_finds(&[])), "✓!!✓");
}

#[test]
fn what_one_webhook_body_found_is_not_resolved_by_another() {
    let steps = "webhook: { token_env: TOKEN }\nintake: none\nsteps:
  - { id: pick, run: x, env: { URL: '{{ trigger.body.url }}' } }
  - { id: inspect, run: x, output: findings, env: { URL: '{{ steps.pick.stdout }}' } }";
    let mut s = Stage::watching(steps);
    let mut asks = |body: serde_json::Value, answer: Findings| {
        s.hook(body).pass("pick").finish("inspect", output(Output::Findings(answer))).open_findings().len()
    };
    let down = || Findings { findings: vec![Finding::new("down", Severity::High, "Down")], ..Findings::default() };
    assert_eq!(asks(json!({"url": "a", "at": 1}), down()), 1);
    assert_eq!(asks(json!({"url": "b", "at": 2}), Findings::default()), 1);
    assert_eq!(asks(json!({"url": "a", "at": 3}), Findings::default()), 0);

    assert_eq!(asks(json!({"url": "a"}), down()), 1);
    assert_eq!(asks(json!({"url": "b"}), Findings { resolved: vec!["down".into()], ..Findings::default() }), 0);
}
