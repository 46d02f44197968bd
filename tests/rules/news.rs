//! New trouble is never folded into old trouble, and the end of one is not the end of another.

use loopbot_model::*;

use super::props::*;
use super::stage::Stage;

const EACH: &str = "schedule: '0 * * * *'\nintake: none\nsteps: [{ id: dump, run: ./dump, each_host: true }]";

fn standings(s: &Stage) -> Vec<EscalationStatus> {
    s.escalations.iter().map(Escalation::status).collect()
}

/// The next scheduled run finds this, and has no plan for any of it.
fn stuck<'s>(s: &'s mut Stage, web1: &[Finding], web2: &[Finding]) -> &'s mut Stage {
    s.next_run().report("inspect", web1, web2);
    while let Some(planner) = s.running().pop() {
        s.finish(&planner, no_plan("No rule."));
    }
    s.posts.retain(|post| post.first_line().starts_with(['🚨', '✅']));
    s
}

#[test]
fn a_second_host_rings_for_itself_and_each_recovers_by_itself() {
    let mut s = Stage::watching(&hourly(HEALTH));
    stuck(&mut s, &[nginx_worse()], &[]).hears(&["nothing left to try: web1 · nginx is not running"]);
    stuck(&mut s, &[nginx_worse()], &[nginx_worse()]).hears(&["nothing left to try: web2 · nginx is not running"]);
    stuck(&mut s, &[nginx_worse()], &[nginx_worse()]).hears(&[]);
    stuck(&mut s, &[], &[nginx_worse()]).hears(&["has recovered · was: nothing left to try: web1"]);
    assert_eq!(standings(&s), [EscalationStatus::Resolved, EscalationStatus::Firing]);
}

#[test]
fn trouble_that_begins_together_is_one_escalation_and_a_part_that_returns_is_news() {
    let mut s = Stage::watching(&hourly(HEALTH));
    stuck(&mut s, &[disk(), nginx_worse()], &[disk()]).hears(&["try: web1, web2 · /var/log is 93% full (and 1 more)"]);
    stuck(&mut s, &[disk()], &[disk()]).hears(&[]);
    stuck(&mut s, &[disk(), nginx_worse()], &[disk()]).hears(&["try: web1 · nginx is not running"]);
}

#[test]
fn a_step_that_fails_on_another_host_is_news() {
    let mut s = Stage::watching(EACH);
    s.next_run().fail("dump@web1", "").pass("dump@web2").hears(&["a step failed: web1 · dump exited with 1"]);
    s.next_run()
        .pass("dump@web1")
        .fail("dump@web2", "")
        .hears(&["a step failed: web2", "recovered · was: a step failed: web1"]);
}

#[test]
fn a_step_that_passes_on_another_host_is_no_recovery() {
    let steps = "steps: [{ id: ship, run: x, host: '{{ trigger.body }}' }]";
    let mut s = Stage::watching(&format!("webhook: {{ token_env: TOKEN }}\nintake: none\n{steps}"));
    s.hook("web1".into()).fail("ship@web1", "").so_far().acknowledge("ana").unwrap();
    s.hook("web2".into()).pass("ship@web2").hears(&[]).hook("web1".into()).pass("ship@web1").hears(&["recovered"]);
}

#[test]
fn a_step_that_was_passed_over_has_not_recovered_and_ends_on_a_persons_word() {
    let mut s = Stage::watching(&BACKUP.replace("./dump", "./dump, if: run.number == 1"));
    s.next_run().fail("dump", "").so_far().wait("2d").hears(&[]);
    assert_eq!(standings(&s), [EscalationStatus::Firing]);
    s.acknowledge("ana").unwrap();
    assert_eq!(s.next_run().hears(&[]).escalation().over.map(|over| over.how), Some(Closure::Handled));
}

#[test]
fn a_fix_on_one_host_is_no_recovery_for_another() {
    let round = FIX.replace("\n  -", "\n        -").replace("steps:", "");
    let yaml = format!("steps:\n  - id: each\n    repeat:\n      until: round >= 2\n      steps:{round}");
    let mut s = Stage::offering(&yaml, plan("web1", &["restart"]));
    s.approve("bo").fail("web1$ restart", "").finish("plan", planned(plan("web2", &["restart"])));
    assert_eq!(s.approve("bo").pass_commands().state(), "verified-complete goal_met");
    assert_eq!(standings(&s), [EscalationStatus::Firing]);

    s.start(&yaml).finish("plan", planned(plan("web1", &["restart"]))).approve("bo").pass_commands();
    s.finish("plan", planned(plan("web2", &["restart"]))).approve("bo").pass_commands();
    assert_eq!(standings(&s), [EscalationStatus::Resolved]);
}

#[test]
fn a_page_for_a_host_that_is_no_longer_checked_ends_only_on_a_persons_word() {
    let mut s = Stage::watching(&hourly(HEALTH));
    stuck(&mut s, &[disk()], &[]).so_far().config.hosts.remove("web1");
    s.next_run().finish("inspect@web2", found(&[])).hears(&["No longer checked"]);
    assert_eq!(standings(&s), [EscalationStatus::Firing]);
    s.acknowledge("ana").unwrap();
    assert_eq!(s.hears(&[]).escalation().over.map(|over| over.how), Some(Closure::Handled));
}

fn group(members: &[&str]) -> Finding {
    Finding { members: members.iter().map(|member| member.to_string()).collect(), ..disk() }
}

#[test]
fn a_new_member_of_a_group_is_news_and_ends_the_groups_snooze() {
    let mut s = Stage::watching(LOOK);
    s.next_finds(&[group(&["a", "b"])]).so_far().next_finds(&[group(&["a"])]).hears(&[]);
    s.snooze(s.this("disk"), "7d").next_finds(&[group(&["a", "c"])]).hears(&["Now also c: HIGH"]);
    assert!(!s.last_post().silent);
    s.next_finds(&[group(&["a", "c"])]).hears(&[]);
}

#[test]
fn a_new_member_is_escalated_by_its_name() {
    let mut s = Stage::watching(&hourly(HEALTH));
    stuck(&mut s, &[group(&["a"])], &[]).so_far();
    stuck(&mut s, &[group(&["a", "b"])], &[]).hears(&["nothing left to try: web1 · /var/log is 93% full (now also b)"]);
    stuck(&mut s, &[group(&["a"])], &[]).hears(&[]);
    stuck(&mut s, &[group(&["a", "b"])], &[]).hears(&["(now also b)"]);
}

#[test]
fn a_partial_answer_that_lacks_a_member_does_not_make_it_new() {
    let mut s = Stage::watching(LOOK);
    s.next_finds(&[group(&["a", "b"])]).so_far().next_run().finish("inspect@web1", found_so_far(&[group(&["a"])]));
    s.finish("inspect@web2", found(&[])).next_finds(&[group(&["a", "b"])]).hears(&[]);
}

#[test]
fn a_finding_with_no_plan_rings_once_it_gets_worse() {
    let mut s = Stage::watching(&hourly(HEALTH));
    stuck(&mut s, &[nginx()], &[]).hears(&[]);
    s.next_finds(&[nginx_worse()]).finish("plan@web1", no_plan("No rule."));
    s.hears(&["Worse", "No plan for HIGH", "nothing left to try: web1 · nginx"]);
    s.next_finds(&[nginx()]).finish("plan@web1", no_plan("No rule."));
    s.next_finds(&[nginx_worse()]).finish("plan@web1", no_plan("No rule.")).hears(&[]);
}

#[test]
fn high_trouble_with_no_plan_is_escalated_while_another_card_waits() {
    let mut s = Stage::watching(&hourly(HEALTH));
    s.next_run().report("inspect", &[disk()], &[nginx()]).finish("plan@web1", no_plan("No rule.")).so_far();
    s.propose("web2", "start").hears(&["nginx", "nothing left to try: web1 · /var/log"]);
    s.approve("bo").pass_commands().report("reinspect", &[disk()], &[]).hears(&[]);
    assert_eq!((s.escalations.len(), s.escalation().count), (1, 1));
}

#[test]
fn one_host_that_recovers_does_not_end_the_page_for_one_that_has_only_left() {
    let mut s = Stage::watching(&hourly(HEALTH));
    stuck(&mut s, &[disk()], &[disk()]).config.hosts.remove("web2");
    s.next_run().finish("inspect@web1", found(&[disk()])).finish("plan@web1", no_plan("No rule."));
    assert_eq!(standings(s.next_run().finish("inspect@web1", found(&[]))), [EscalationStatus::Firing]);
}

#[test]
fn a_failure_with_typed_params_is_its_own_trouble() {
    let yaml = "params: { db: { type: string, default: all } }\nsteps: [{ id: sync, run: x }]";
    let mut s = Stage::empty();
    for db in ["orders", "users"] {
        s.start_with(yaml, &[("db", db)]).unwrap();
        s.fail("sync", "").hears(&["a step failed"]);
    }
    s.start(yaml).pass("sync").hears(&[]).start_with(yaml, &[("db", "orders")]).unwrap();
    assert_eq!(standings(s.pass("sync")), [EscalationStatus::Resolved, EscalationStatus::Firing]);
}

#[test]
fn a_fault_that_shows_once_its_check_can_run_is_news() {
    let mut s = Stage::watching(LOOK);
    s.next_finds(&[Finding { unchecked: true, title: "Could not check nginx".into(), ..nginx() }]).so_far();
    s.next_finds(&[nginx()]).hears(&["New: MEDIUM · web1 · nginx is not running"]);
}

#[test]
fn an_escalation_that_release_0_1_0_stored_still_covers_its_finding() {
    let mut s = Stage::watching(&hourly(HEALTH));
    stuck(&mut s, &[disk()], &[]).so_far();
    let mut stored = serde_json::json!(s.escalation());
    stored["trouble"]["about"] = serde_json::json!([s.shared().findings[0].id().tag()]);
    s.escalations[0] = serde_json::from_value(stored).unwrap();
    stuck(&mut s, &[disk()], &[]).hears(&[]);
    stuck(&mut s, &[], &[]).hears(&["recovered"]);
}

#[test]
fn a_pager_is_not_left_believing_that_trouble_is_over_when_it_rings_anew() {
    let chain = "escalate_to: [{ channel: alerts }, { webhook: 'https://pager.invalid/hook', after: 20m }]";
    let mut s = Stage::watching(&format!("{chain}{BACKUP}"));
    (0..2).for_each(|_| _ = s.next_run().fail("dump", "").next_run().pass("dump"));
    (0..3).for_each(|_| _ = s.next_run().fail("dump", ""));
    assert_eq!(standings(&s), [EscalationStatus::Resolved, EscalationStatus::Resolved, EscalationStatus::Firing]);
    assert_eq!(s.escalation().pending_pages().count(), 1);
}

#[test]
fn a_finding_is_one_trouble_whatever_was_typed_and_its_advice_says_how_to_check_it() {
    let mut s = Stage::watching(&hourly(HEALTH));
    s.start_with(&hourly(HEALTH), &[("percent", "50")]).unwrap();
    s.report("inspect", &[disk()], &[]).finish("plan@web1", no_plan("No rule."));
    assert_says(s.last_post(), "with the same params to check");
    assert_eq!(stuck(&mut s, &[disk()], &[]).escalations.len(), 1);
}
