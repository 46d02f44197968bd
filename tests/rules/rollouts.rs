//! One approval changes many hosts, one first and the others in waves, and stops when it should.

use loopbot_engine::{RunRequest, policy};
use loopbot_model::*;

use super::props::*;
use super::stage::Stage;

/// A plan for each host. These keys go on its `apply`.
pub fn roll(apply: &str) -> String {
    FIX.replace("output: plan", "each_host: true, output: plan")
        .replace("apply: review", &format!("apply: review, {apply}"))
}

/// The fleet is web1 to web6.
pub fn fleet() -> Stage {
    let mut s = Stage::empty();
    for number in 3..=6 {
        let host =
            Host { reach: Reach::Ssh(format!("web{number}.test")), groups: vec!["fleet".into()], vars: [].into() };
        s.config.hosts.insert(format!("web{number}").into(), host);
    }
    s
}

pub fn restart(host: &str) -> Plan {
    Plan {
        title: "Restart nginx".into(),
        verify: Some("check".into()),
        rollback: vec!["undo".into()],
        ..plan(host, &["restart"])
    }
}

/// Has each host that is planning print what `answer` gives for it.
pub fn plan_each(s: &mut Stage, answer: impl Fn(&str) -> Ran) -> &mut Stage {
    for job in s.running() {
        s.finish(&job, answer(job.split_once('@').expect("a host").1));
    }
    s
}

fn offering(apply: &str) -> Stage {
    let mut s = fleet();
    plan_each(s.start(&roll(apply)), |host| planned(restart(host)));
    s
}

/// Passes every command that is running now, and the checks that follow them.
pub fn pass_wave(s: &mut Stage) -> &mut Stage {
    for job in s.running() {
        s.pass(&job).pass(&job.replace("restart", "check"));
    }
    s
}

fn changed(s: &Stage) -> Vec<&str> {
    s.commands.iter().filter_map(|command| command.strip_suffix("$ restart")).collect()
}

#[test]
fn one_host_goes_first_and_each_wave_waits_for_the_last() {
    let mut s = offering("post: false");
    s.hears(&["tidy · 6 hosts · Restart nginx"]);
    assert_eq!(s.approve("ana").running(), ["web1$ restart"]);
    assert_eq!(s.pass("web1$ restart").running(), ["web1$ check"]);
    assert_eq!(s.pass("web1$ check").running(), ["web2$ restart", "web3$ restart"]);
    assert_eq!(s.pass("web2$ restart").pass("web2$ check").running(), ["web3$ restart"]);
    assert_eq!(pass_wave(&mut s).running(), ["web4$ restart", "web5$ restart"]);
    assert_eq!(pass_wave(pass_wave(&mut s)).state(), "verified-complete plan_verified");
    assert_eq!((changed(&s).len(), s.claims.len()), (6, 0));
}

#[test]
fn the_card_shows_each_distinct_plan_once_and_then_its_progress() {
    let mut s = fleet();
    plan_each(s.start(&roll("soak: 30s")), |host| match host {
        "web5" => planned(Plan { commands: vec!["restart --force".into()], ..restart(host) }),
        "web6" => no_plan("It has no nginx."),
        _ => planned(restart(host)),
    });
    let open = s.card();
    pass_wave(s.approve("ana")).wait("30s").pass("web1$ check");
    let going = s.card();
    s.fail("web2$ restart", "Job for nginx failed.")
        .pass("web3$ restart")
        .pass("web3$ check")
        .wait("30s")
        .pass("web3$ check");
    let escalation = s.posts.iter().find(|post| post.first_line().starts_with('🚨')).unwrap();
    insta::assert_snapshot!([&open, &going, &s.card(), escalation].map(ToString::to_string).join("\n===\n"));
    assert_eq!(going.buttons[0].label, "Stop");
}

#[test]
fn the_digest_covers_every_host_command_wave_and_limit() {
    let mut other_command = fleet();
    let answer = |host: &str| planned(if host == "web6" { plan(host, &["reboot"]) } else { restart(host) });
    plan_each(other_command.start(&roll("post: false")), answer);
    let stages = ["post: false", "waves: [1, 5]", "max_failures: 1", "soak: 1m"].map(offering);
    let digests: std::collections::BTreeSet<_> =
        stages.iter().chain([&other_command]).map(|s| s.gate().sha256).collect();
    assert_eq!(digests.len(), 5);

    // Neither a host's plan nor its own digest can be changed behind the card.
    let mut s = offering("post: false");
    let part = &mut s.runs[0].0.gates[1];
    part.subject.offer.as_mut().unwrap().plan.commands[0] = "reboot".into();
    part.sha256 = part.subject.sha256();
    assert_eq!(s.approve("ana").running(), ["web2$ restart"]);
}

#[test]
fn a_failure_lets_its_wave_finish_and_starts_no_other() {
    let mut s = offering("post: false");
    pass_wave(s.approve("ana")).fail("web2$ restart", "");
    assert_eq!(pass_wave(&mut s).state(), "failed-unrecoverable apply_failed");
    assert_eq!(changed(&s), ["web1", "web2", "web3"]);
    assert_eq!(policy::hosts_to_run_again(s.run(), s.manifest()).unwrap(), ["web4", "web5", "web6"]);
    assert_eq!(s.on(2).approve("bo").running(), ["web2$ undo"]);
}

#[test]
fn failures_count_over_all_waves_and_their_rollbacks_share_a_card() {
    let mut s = offering("max_failures: 1");
    assert_eq!(s.approve("ana").fail("web1$ restart", "").running(), ["web2$ restart"], "no host has passed yet");
    pass_wave(&mut s).fail("web3$ restart", "");
    assert_eq!((pass_wave(&mut s).state(), changed(&s).len()), ("failed-unrecoverable apply_failed".into(), 4));
    assert_eq!(s.on(2).approve("bo").fail("web1$ undo", "").running(), ["web3$ undo"]);
}

#[test]
fn a_failure_that_is_allowed_is_still_escalated() {
    let mut s = offering("max_failures: 1, waves: [1, 100%]");
    pass_wave(s.approve("ana")).fail("web2$ restart", "");
    assert_eq!((pass_wave(&mut s).state(), changed(&s).len()), ("failed-unrecoverable apply_failed".into(), 6));
}

#[test]
fn a_stale_host_is_skipped_and_the_next_goes_first_in_its_place() {
    let mut s = fleet();
    let answer = |host: &str| planned(Plan { precheck: (host == "web1").then(|| "before".into()), ..restart(host) });
    plan_each(s.start(&roll("waves: [1, 100%]")), answer).approve("ana").so_far();
    assert_eq!(s.fail("web1$ before", "").running(), ["web2$ restart"]);
    assert_eq!(pass_wave(pass_wave(&mut s)).state(), "completed steps_passed");
    assert_says(s.hears(&["goes on after some trouble"]).card(), "Skipped: web1. Stale");
}

#[test]
fn a_crash_repeats_nothing_and_locks_each_host_that_was_cut_off() {
    let mut s = offering("max_failures: 5");
    pass_wave(s.approve("ana")).crash("1m");
    assert_eq!((s.state(), changed(&s).len()), ("blocked-needs-human outcome_unknown".into(), 3));
    assert_eq!(s.escalation().trouble.locked, ["web2", "web3"].map(HostName::from));
}

#[test]
fn stop_starts_no_further_host() {
    let mut s = offering("post: false");
    pass_wave(s.approve("ana")).stop("cy").pass("web2$ restart").pass("web3$ restart");
    assert_eq!((s.state(), changed(&s).len(), s.claims.len()), ("cancelled stopped".into(), 3, 0));
    assert_says(s.card(), "Not touched, 3 hosts: web4, web5");
}

#[test]
fn after_a_short_pause_it_goes_on_and_after_a_long_one_the_rest_is_asked_about_again() {
    let mut s = offering("post: false");
    assert_eq!(pass_wave(s.approve("ana").pause("cy")).wait("5m").running(), NOTHING);
    assert_eq!(s.resume("bo").running(), ["web2$ restart", "web3$ restart"]);
    pass_wave(s.pause("cy")).so_far().wait("16m").hears(&["tidy · 3 hosts · Restart nginx"]);
    assert_eq!(s.resume("bo").running(), NOTHING);
    assert_eq!(s.approve("ana").running(), ["web4$ restart"]);
}

#[test]
fn a_host_that_falls_over_during_the_soak_has_failed() {
    let mut s = offering("soak: 2m");
    assert_eq!(pass_wave(s.approve("ana")).wait("1m").crash("1s").running(), NOTHING);
    assert_eq!(s.wait("1m").fail("web1$ check", "").state(), "failed-unrecoverable apply_failed");
    assert_says(s.detail(), "after the soak");
}

#[test]
fn two_names_of_one_machine_take_turns() {
    let mut s = Stage::empty();
    plan_each(s.start(&format!("hosts: [web1, www]{}", roll("waves: 100%"))), |host| planned(restart(host)));
    assert_eq!(s.approve("ana").running(), ["web1$ restart"]);
    assert_eq!(pass_wave(&mut s).running(), ["www$ restart"]);
}

#[test]
fn equal_outputs_are_posted_once() {
    let mut s = offering("post: true, waves: 100%");
    for job in s.approve("ana").running() {
        s.finish(&job, printed(if job.starts_with("web4") { "1.24" } else { "1.26" }));
    }
    let posted = s.pass_commands().last_post().to_string();
    assert_eq!((posted.matches("1.26").count(), posted.contains("web4:\n    1.24")), (1, true), "{posted}");
}

#[test]
fn a_declared_reboot_is_waited_for_and_an_undeclared_one_is_unknown() {
    let rebooting = |reboot| {
        let mut s = Stage::offering(FIX, Plan { reboot, ..restart("web1") });
        s.approve("ana").exit("web1$ restart", Exit::Unknown("the link was lost".into()));
        s
    };
    assert_eq!(rebooting(false).state(), "blocked-needs-human outcome_unknown");
    let mut s = rebooting(true);
    s.wait("10s").exit("web1$ check", refused()).wait("10s").fail("web1$ check", "starting").wait("10s");
    assert_eq!((s.pass("web1$ check").state(), changed(&s).len()), ("verified-complete plan_verified".into(), 1));

    let mut s = rebooting(true);
    while s.run().ended_at.is_none() {
        s.wait("1m").exit("web1$ check", refused());
    }
    assert_says(s.detail(), "not back and healthy 15 min after its reboot");
}

/// host-health, with nginx down on these hosts.
fn nginx_down_on(hosts: &[&str]) -> Stage {
    let mut s = fleet();
    let yaml = hourly(&HEALTH.replace("host: '{{ findings.next.host }}'", "each_host: true"));
    s.start(&yaml);
    inspect(&mut s, hosts);
    s
}

fn inspect<'s>(s: &'s mut Stage, down: &[&str]) -> &'s mut Stage {
    plan_each(s, |host| found(&Vec::from_iter(down.contains(&host).then(nginx))))
}

#[test]
fn the_same_finding_on_several_hosts_is_one_card_and_one_round() {
    let mut s = nginx_down_on(&["web2", "web3", "web5"]);
    assert_eq!(s.running(), ["plan@web2", "plan@web3", "plan@web5"]);
    plan_each(&mut s, |host| planned(restart(host))).hears(&["MEDIUM · 3 hosts · nginx is not running"]);
    pass_wave(pass_wave(pass_wave(s.approve("ana"))));
    assert_eq!((inspect(&mut s, &[]).state(), s.run().rounds), ("verified-complete goal_met".into(), 1));
    assert_eq!(s.shared().state.trust.proofs.len(), 1, "one approval is one piece of evidence");
}

#[test]
fn another_fix_for_the_same_finding_gets_the_next_card() {
    let mut s = nginx_down_on(&["web2", "web3", "web5"]);
    plan_each(&mut s, |host| {
        planned(Plan { rule: Some(if host == "web3" { "unmask" } else { "start" }.into()), ..restart(host) })
    });
    assert_says(s.card(), "Left out: web3. It needs another fix");
    assert_eq!(s.reject("ana").running(), ["plan@web3"]);
}

#[test]
fn after_a_failure_the_hosts_that_were_not_touched_get_a_fresh_card() {
    let mut s = nginx_down_on(&["web2", "web3", "web5"]);
    plan_each(&mut s, |host| planned(restart(host))).approve("ana").fail("web2$ restart", "");
    assert_eq!(inspect(&mut s, &["web2", "web3", "web5"]).running(), ["plan@web3", "plan@web5"]);
}

#[test]
fn a_host_that_recovers_or_is_snoozed_meanwhile_is_skipped() {
    let mut s = nginx_down_on(&["web2", "web3", "web5"]);
    plan_each(&mut s, |host| planned(restart(host))).snooze(Snoozed::Host("web3".into()), "1d");
    let yaml = hourly(&HEALTH.replace("host: '{{ findings.next.host }}'", "each_host: true"));
    inspect(s.start(&yaml), &["web3", "web5"]);
    assert_eq!(s.on(1).approve("ana").running(), ["web5$ restart"]);
    assert_says(s.card(), "Skipped: web2. A later inspection no longer finds this");
}

#[test]
fn a_run_that_is_kept_to_some_hosts_leaves_the_others_findings_alone() {
    let mut s = Stage::watching(LOOK);
    s.next_run().report("inspect", &[disk()], &[nginx()]);
    let on = |hosts: &[&str]| RunRequest {
        kept_to: Some(hosts.iter().map(|host| (*host).to_owned()).collect()),
        ..RunRequest::new(Trigger::Person(person("ana")))
    };
    assert_says(s.begin(on(&["web1", "db1"])).unwrap_err(), "has no host or group `db1`");
    s.begin(on(&["web1"])).unwrap();
    assert_eq!(s.running(), ["inspect@web1"]);
    assert_eq!(s.finish("inspect@web1", found(&[])).open_findings(), ["web2 nginx"]);
}

#[test]
fn an_escalation_names_the_steps_that_ran_behind_a_gate() {
    let mut s =
        Stage::new("steps: [{ id: ask, gate: { prompt: 'Go?' } }, { id: deploy, run: x }, { id: smoke, run: y }]");
    let escalation = s.approve("ana").pass("deploy").fail("smoke", "").last_post().to_string();
    assert!(escalation.contains("Already ran after an approval: step deploy") && !escalation.contains("No command"));
}

#[test]
fn a_crash_of_the_bot_is_not_taken_for_a_reboot_of_the_host() {
    let mut s = Stage::offering(FIX, Plan { reboot: true, ..restart("web1") });
    assert_eq!(s.approve("ana").crash("1m").state(), "blocked-needs-human outcome_unknown");
}

#[test]
fn a_host_that_could_not_be_planned_for_is_no_success() {
    let ending = |answer: &dyn Fn(&str) -> Ran| {
        let mut s = fleet();
        plan_each(s.start(&roll("post: false").replace("each_host", "allow_failure: true, each_host")), answer).state()
    };
    assert_eq!(ending(&|_| no_plan("It is up to date.")), "no-work-found nothing_to_do");
    let one_fails = |host: &str| if host == "web2" { Ran::silent(Exit::Code(1)) } else { no_plan("It is up to date.") };
    assert_eq!(ending(&one_fails), "failed-unrecoverable step_failed");
}

#[test]
fn extend_asks_only_about_the_hosts_that_are_left() {
    let mut s = offering("timeout: 1h");
    pass_wave(s.approve("ana")).wait("21m").pass("web2$ restart").pass("web3$ restart");
    assert_eq!(s.state(), "budget-exhausted wall_clock");
    s.extend("ana").unwrap();
    assert_says(plan_each(&mut s, |host| planned(restart(host))).card(), "Left out: web1. This run has changed it");
}

#[test]
fn a_run_that_used_up_its_time_before_the_card_ends_when_that_is_approved() {
    let mut s = offering("timeout: 1h");
    s.runs[0].0.clock.spent = std::time::Duration::from_secs(3600);
    assert_eq!((s.approve("ana").state(), s.commands.len()), ("budget-exhausted wall_clock".into(), 0));
}

#[test]
fn a_second_card_does_not_forget_what_happened_under_the_first() {
    let mut s = offering("max_failures: 1, waves: [1, 4]");
    pass_wave(s.approve("ana")).fail("web2$ restart", "");
    pass_wave(s.pause("cy")).wait("16m").resume("bo");
    assert_eq!(pass_wave(s.on(1).approve("ana")).state(), "failed-unrecoverable apply_failed");
    assert_says(s.last_post(), "Changed, 4 hosts: web1, web3");
}
