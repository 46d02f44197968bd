//! Which plans are offered, and how an approved one runs.

use loopbot_model::*;

use super::props::*;
use super::stage::Stage;

fn approved() -> Stage {
    let mut s = Stage::offering(FIX, full_plan());
    s.approve("bo");
    s
}

#[test]
fn nothing_runs_before_approval_and_then_one_command_at_a_time() {
    let mut s = Stage::offering(FIX, full_plan());
    assert_eq!(s.wait("1h").commands, NOTHING);
    assert_eq!(s.approve("bo").running(), ["web1$ before"]);
    assert_eq!(s.pass_commands().commands, ["web1$ before", "web1$ one", "web1$ two", "web1$ after"]);
    assert_eq!(s.state(), "verified-complete plan_verified");
    assert_eq!((s.reports, s.claims.len()), (1, 0));
}

#[test]
fn a_command_runs_byte_for_byte_at_the_approved_address_with_none_of_the_loops_env() {
    let text = "  echo '{{ 7 * 7 }}' \"$X\" <größe\ndone ";
    let mut s = Stage::offering(&format!("env: {{ X: y }}{FIX}"), plan("web1", &[text]));
    s.addresses.insert("web1.test".into(), Ok("root@elsewhere.test:22".into()));
    let Work::Command(command) = &s.approve("bo").job(&format!("web1$ {text}")).work else { panic!("not a command") };
    assert_eq!(command.destination.resolved(), Some("ops@web1.test:22"));
    assert_eq!(command.env.keys().collect::<Vec<_>>(), ["LOOP_HOST", "LOOP_NAME", "LOOP_RUN_ID"]);
    assert_eq!(command.timeout.as_secs(), 600);
}

#[test]
fn the_digest_covers_every_command_and_the_destination() {
    let digest = |plan, address: &str| {
        let mut s = Stage::new(FIX);
        s.addresses.insert("web1.test".into(), Ok(address.into()));
        s.finish("plan", planned(plan)).gate().sha256
    };
    let usual = digest(full_plan(), "a");
    assert_eq!(digest(full_plan(), "a"), usual);
    assert_ne!(digest(full_plan(), "b"), usual);
    for other in [
        Plan { commands: vec!["two".into(), "one".into()], ..full_plan() },
        Plan { commands: vec!["on".into(), "etwo".into()], ..full_plan() },
        Plan { commands: vec!["before".into(), "one".into(), "two".into()], precheck: None, ..full_plan() },
        Plan { verify: None, ..full_plan() },
        Plan { rollback: Vec::new(), ..full_plan() },
        Plan { risk: Risk::High, ..full_plan() },
        Plan { loses: Some(Vec::new()), ..full_plan() },
        Plan { precheck_in_words: Some("all is well".into()), ..full_plan() },
        Plan { verify_in_words: Some("all is well".into()), ..full_plan() },
    ] {
        assert_ne!(digest(other.clone(), "a"), usual, "{other:?}");
    }
}

#[test]
fn a_plan_that_loses_something_is_never_low_risk() {
    let risk = |loses: &[&str]| {
        let loses = Some(loses.iter().map(|loss| (*loss).to_owned()).collect());
        Stage::offering(FIX, Plan { loses, ..full_plan() }).gate().plan().unwrap().risk
    };
    assert_eq!((risk(&[]), risk(&["app.log"])), (Risk::Low, Risk::Medium));
}

#[test]
fn only_a_script_may_say_that_nothing_is_lost() {
    let loses = |yaml: &str, job| {
        let plan = planned(Plan { loses: Some(Vec::new()), ..full_plan() });
        Stage::new(yaml).finish(job, plan).gate().plan().unwrap().loses.clone()
    };
    assert_eq!((loses(FIX, "plan"), loses(&agent_fix("tries: 1"), "plan:default")), (Some(Vec::new()), None));
}

#[test]
fn a_stored_plan_that_no_longer_matches_its_digest_does_not_run() {
    let mut s = Stage::offering(FIX, full_plan());
    s.runs[0].0.gates[0].subject.offer.as_mut().unwrap().plan.commands[0] = "reboot".into();
    assert_says(s.approve("bo").detail(), "not the one that was approved");
    assert_eq!(s.commands, NOTHING);
}

#[test]
fn a_plan_is_stale_if_the_config_has_moved_or_dropped_its_host() {
    let edits: [fn(&mut Host); 2] = [|host| host.reach = Reach::Ssh("new.test".into()), |host| host.groups.clear()];
    for edit in edits {
        let mut s = Stage::offering(FIX, full_plan());
        edit(s.config.hosts.get_mut("web1").unwrap());
        assert_eq!(s.approve("bo").state(), "blocked-needs-human stale_plan");
        assert_eq!(s.commands, NOTHING);
    }
}

#[test]
fn a_plan_is_stale_if_ssh_now_leads_elsewhere() {
    let mut s = approved();
    assert_eq!(s.exit("web1$ before", Exit::Moved("ops@new.test:22".into())).state(), "blocked-needs-human stale_plan");
    assert_says(s.detail(), "ops@new.test:22");
}

#[test]
fn nobody_is_asked_about_a_host_that_ssh_cannot_place() {
    let mut s = Stage::new(FIX);
    s.addresses.insert("web1.test".into(), Err("bad option".into()));
    assert_says(s.finish("plan", planned(full_plan())).detail(), "ssh cannot say where web1 is: bad option");
    assert_eq!(s.run().gates.len(), 0);
}

#[test]
fn an_unfit_plan_fails_its_step_and_is_never_offered() {
    for (plan, why) in [
        (plan("db1", &["one"]), "`db1` is not one of this loop's `hosts`"),
        (plan("web1", &["ls\trm"]), "command holds the character U+0009"),
        (plan("web1", &["one", "ls\rrm"]), "U+000D"),
        (Plan { precheck: Some("a\u{200b}".into()), ..full_plan() }, "precheck holds the character U+200B"),
        (Plan { verify: Some("a\u{202e}".into()), ..full_plan() }, "verify holds the character U+202E"),
        (Plan { rollback: vec!["a\x1b[2K".into()], ..full_plan() }, "rollback holds the character U+001B"),
        (plan("web1", &[" "]), "an empty command"),
        (plan("web1", &[&"x".repeat(100_001)]), "over 100000 bytes"),
    ] {
        let s = Stage::offering(FIX, plan);
        assert_eq!((s.state(), s.run().gates.len()), ("failed-unrecoverable step_failed".into(), 0), "{why}");
        assert_says(s.detail(), why);
    }
}

#[test]
fn a_host_plans_for_itself_alone() {
    let mut s = Stage::finding(&[disk()], &[]);
    assert_says(s.finish("plan@web1", planned(plan("web2", &["one"]))).detail(), "may not plan for web2");
}

#[test]
fn a_plan_with_no_check_or_a_blank_one_is_not_called_verified() {
    for verify in [None, Some(" ".into())] {
        let mut s = Stage::offering(FIX, Plan { verify, ..full_plan() });
        assert_eq!(s.approve("bo").pass_commands().state(), "completed steps_passed");
    }
}

#[test]
fn no_plan_is_told_and_skips_the_gate() {
    let mut s = Stage::new(FIX);
    assert_eq!(s.finish("plan", no_plan("All is well.")).state(), "completed steps_passed");
    assert_eq!(
        s.notices,
        [Notice::NoPlan { finding: None, why: "All is well.".into(), others: vec![], attribution: None }]
    );
    assert_eq!(s.run().gates.len(), 0);
}

#[test]
fn a_failed_precheck_runs_nothing_and_offers_no_rollback() {
    let mut s = approved();
    assert_eq!(s.fail("web1$ before", "gone").state(), "blocked-needs-human stale_plan");
    assert_eq!((s.commands.len(), s.runs.len(), s.reports, s.claims.len()), (1, 1, 0, 0));
}

#[test]
fn a_plan_stops_at_its_first_failure() {
    let mut s = approved();
    assert_eq!(s.pass("web1$ before").fail("web1$ one", "denied").state(), "failed-unrecoverable apply_failed");
    assert_eq!(s.commands, ["web1$ before", "web1$ one"]);
    let ran = AlreadyRan { host: "web1".into(), command: "one".into(), exit: Some(Exit::Code(1)) };
    assert_eq!((&s.escalation().trouble.already_ran[..], s.escalation().trouble.tail.as_str()), (&[ran][..], "denied"));
}

#[test]
fn a_failed_verify_is_a_failed_plan() {
    let mut s = approved();
    s.pass("web1$ before").pass("web1$ one").pass("web1$ two").fail("web1$ after", "");
    assert_eq!(s.state(), "failed-unrecoverable apply_failed");
    assert_says(s.detail(), "the commands ran, but its check exited with 1");
}

#[test]
fn stop_takes_effect_between_commands() {
    let mut s = approved();
    assert_eq!(s.pass("web1$ before").stop("cy").running(), ["web1$ one"]);
    assert_eq!(s.pass("web1$ one").state(), "cancelled stopped");
    assert_eq!(s.gate().result(), Some(&Applied::Stopped("cy stopped the run, after 1 of 2 commands".into())));
    assert_eq!((s.commands.len(), s.reports, s.claims.len()), (2, 1, 0));
}

#[test]
fn the_budget_takes_effect_between_commands() {
    let mut s = approved();
    assert_eq!(s.pass("web1$ before").wait("25m").running(), ["web1$ one"]);
    assert_eq!(s.pass("web1$ one").state(), "budget-exhausted wall_clock");
    assert_eq!(s.commands, ["web1$ before", "web1$ one"]);
}

#[test]
fn a_failure_in_another_branch_lets_a_plan_finish() {
    let mut s = Stage::offering(&format!("{FIX}  - {{ id: other, run: x, needs: [] }}"), full_plan());
    s.approve("bo").fail("other", "").pass_commands();
    assert_eq!((s.gate().result(), s.state()), (Some(&Applied::Verified), "failed-unrecoverable step_failed".into()));
}

#[test]
fn the_decision_and_each_command_are_audited_in_order() {
    let mut s = Stage::offering(FIX, plan("web1", &["one"]));
    s.approve("bo").stop("cy").fail("web1$ one", "");
    let kinds: Vec<_> = s.audit.iter().map(Audit::kind).collect();
    assert_eq!(kinds, ["decision", "command_started", "stop_asked", "command_ended", "run_ended"]);
    let decision =
        Decision { verdict: Verdict::Approve, by: person("bo"), note: None, answers: Default::default(), at: s.now };
    assert_eq!(s.audit[0], Audit::Decision { gate: s.gate().id.clone(), plan_sha256: s.gate().sha256, decision });
    assert!(matches!(&s.audit[1], Audit::CommandStarted { text, role: Role::Command, .. } if text == "one"));
    assert!(matches!(&s.audit[3], Audit::CommandEnded { exit: Exit::Code(1), .. }));
}
