//! The life of a finding across runs: people hear of each turn once, and of nothing else.

use loopbot_model::*;

use super::props::*;
use super::stage::Stage;

#[test]
fn a_finding_is_new_then_quiet_then_worse_then_resolved_then_back() {
    let mut s = Stage::watching(LOOK);
    s.next_finds(&[]).hears(&[]);
    s.next_finds(&[nginx()]).hears(&["New: MEDIUM · web1 · nginx is not running"]);
    s.next_finds(&[Finding { title: "nginx is still down".into(), ..nginx() }]).hears(&[]);
    s.next_finds(&[nginx_worse()]).hears(&["Worse: HIGH"]);
    s.next_finds(&[nginx()]).next_finds(&[nginx_worse()]).hears(&[]);
    assert_eq!(s.shared().findings[0].seen, 5);
    s.next_finds(&[]).hears(&["Resolved"]).next_finds(&[]).hears(&[]);
    s.next_finds(&[nginx()]).hears(&["Back again: MEDIUM"]);
}

#[test]
fn what_a_person_has_just_seen_in_a_status_is_no_news() {
    let mut s = Stage::watching(LOOK);
    s.start(LOOK).report("inspect", &[disk()], &[]).next_finds(&[disk()]).hears(&[]);
    s.next_finds(&[]).hears(&["Resolved"]);
}

#[test]
fn a_finding_that_flaps_each_run_makes_four_posts_and_one_more_when_it_settles() {
    let mut s = Stage::watching(LOOK);
    (0..60).for_each(|_| _ = s.next_finds(&[disk()]).next_finds(&[]));
    s.hears(&["New", "Resolved", "Back again", "Flapping"]);
    (0..47).for_each(|_| _ = s.next_finds(&[]));
    s.hears(&[]).next_finds(&[]).hears(&["Resolved"]).next_finds(&[disk()]).hears(&["Back again"]);
}

#[test]
fn a_finding_that_comes_each_night_makes_five_posts_in_a_month() {
    let mut s = Stage::watching(&LOOK.replace("0 * * * *", "0 */4 * * *"));
    let night = [disk()];
    (0..30 * 6).for_each(|run| _ = s.next_finds(if run % 6 == 0 { &night } else { &[] }));
    s.hears(&["New", "Resolved", "Back again", "Resolved", "Flapping"]);
    assert_eq!(s.overview().repeat_offenders().len(), 1);
}

#[test]
fn a_flapping_finding_that_gets_worse_is_still_told() {
    let mut s = Stage::watching(LOOK);
    (0..4).for_each(|_| _ = s.next_finds(&[nginx()]).next_finds(&[]));
    s.so_far().next_finds(&[nginx_worse()]).hears(&["Worse"]);
}

#[test]
fn a_flapping_finding_gets_a_card_only_once_it_has_stayed() {
    let mut s = Stage::watching(&hourly(HEALTH));
    (0..2).for_each(|_| _ = s.next_finds(&[disk()]).propose("web1", "clean").next_finds(&[]));
    s.so_far().next_finds(&[disk()]).next_finds(&[disk()]).hears(&["Flapping"]);
    assert_eq!(s.next_finds(&[disk()]).running(), ["plan@web1"]);
}

#[test]
fn a_failed_or_unreachable_inspection_resolves_nothing() {
    let mut s = Stage::watching(LOOK);
    s.next_finds(&[disk()]).so_far();
    s.next_run().fail("inspect@web1", "").finish("inspect@web2", found(&[])).hears(&["a step failed"]);
    s.next_run().exit("inspect@web1", refused()).finish("inspect@web2", found(&[]));
    assert_eq!(s.open_findings(), ["web1 disk", "web1 unreachable"]);
    assert_eq!(s.overview().hosts().1, [&HostName::from("web1")]);
    s.hears(&["New: HIGH · web1 · Does not answer"]);
    s.next_finds(&[disk()]).hears(&["Resolved: HIGH · web1 · Does not answer", "look has recovered"]);
}

#[test]
fn a_few_changes_get_a_message_each_and_many_share_one() {
    let many: Vec<_> = (0..40).map(|n| finding(&format!("d{n}"), Severity::Low, "A disk is full")).collect();
    let mut s = Stage::watching(LOOK);
    s.next_finds(&many[..3]).hears(&["New", "New", "New"]);
    s.next_run().report("inspect", &many, &[disk()]).hears(&["38 findings"]);
    s.next_finds(&[]).hears(&["Resolved: 41 findings"]);
}

#[test]
fn a_high_finding_rings_unless_its_card_is_about_to() {
    assert!(!Stage::watching(LOOK).next_finds(&[disk()]).last_post().silent);
    assert!(Stage::watching(LOOK).next_finds(&[nginx()]).last_post().silent);
    assert!(Stage::watching(&hourly(HEALTH)).next_finds(&[disk()]).last_post().silent);
    let mut s = Stage::watching(&hourly(HEALTH));
    s.next_finds(&[nginx()]).propose("web1", "start").so_far().next_finds(&[nginx_worse()]).hears(&["Worse"]);
    assert!(!s.last_post().silent, "its card is already there");
}

#[test]
fn high_trouble_with_no_card_is_told_in_the_loops_channel_and_escalated() {
    let mut s = Stage::watching(&hourly(HEALTH));
    s.next_finds(&[nginx()]).finish("plan@web1", no_plan("No rule.")).so_far();
    s.next_run().finish("inspect@web1", found(&[nginx()])).exit("inspect@web2", refused());
    assert!(!s.hears(&["Does not answer"]).last_post().silent);
    s.finish("plan@web1", no_plan("No rule.")).hears(&["nothing left to try: web2 · Does not answer"]);
    s.next_finds(&[disk()]).so_far().finish("plan@web1", no_plan("No rule."));
    let notice = s.posts.iter().rfind(|post| post.first_line().starts_with("No plan for HIGH"));
    assert!(notice.unwrap().silent, "only its escalation rings");
}

#[test]
fn a_waiting_card_does_not_blind_the_loop_and_is_never_doubled() {
    let mut s = Stage::watching(&hourly(HEALTH));
    s.next_finds(&[disk()]).propose("web1", "clean").so_far();
    assert_eq!(s.next_finds(&[disk()]).hears(&[]).state(), "blocked-needs-human already_asked");
    assert_eq!(s.next_finds(&[disk(), nginx()]).env("plan@web1", "KEY"), Some("nginx"));
    s.propose("web1", "start").next_finds(&[nginx()]);
    assert_eq!([s.on(1).state(), s.on(3).state()], ["cancelled finding_cleared", "waiting"]);
}

#[test]
fn a_fix_is_told_by_its_card_alone() {
    let mut s = Stage::watching(&hourly(HEALTH));
    s.next_finds(&[disk()]).propose("web1", "clean").so_far().approve("bo").pass_commands();
    s.report("reinspect", &[], &[]).next_finds(&[]).hears(&[]);
    assert_eq!(s.overview().fixes()[0].approved_by, [PersonName::from("bo")]);
}

#[test]
fn that_there_is_no_plan_is_said_once() {
    let mut s = Stage::watching(&hourly(HEALTH));
    (0..10).for_each(|n| _ = s.next_finds(&[disk()]).finish("plan@web1", no_plan(&format!("{n} GB is left."))));
    s.hears(&["New", "No plan", "nothing left to try"]);
}

#[test]
fn a_suggestion_is_made_once() {
    let mut s = Stage::watching(&format!("autonomy: suggest\n{}", hourly(HEALTH)));
    s.next_finds(&[disk()]).propose("web1", "clean").so_far();
    (0..30).for_each(|_| _ = s.next_finds(&[disk()]));
    assert_eq!(s.hears(&[]).state(), "blocked-needs-human suggest_only");
    assert_eq!(s.install(&hourly(HEALTH)).next_finds(&[disk()]).running(), ["plan@web1"], "now it can be approved");

    let mut s = Stage::watching(&format!("autonomy: suggest\nintake: none\n{}", hourly(FIX)));
    (0..10).for_each(|_| _ = s.next_run().finish("plan", planned(truncate())));
    s.hears(&["Truncate app.log"]).next_run().finish("plan", planned(full_plan())).hears(&["Tidy up"]);
}

fn rejected() -> Stage {
    let mut s = Stage::watching(&hourly(HEALTH));
    s.next_finds(&[nginx()]).propose("web1", "start").reject("bo").so_far();
    s
}

#[test]
fn a_rejected_finding_is_left_alone_for_a_day() {
    let mut s = rejected();
    (0..23).for_each(|_| assert_eq!(s.next_finds(&[nginx()]).state(), "blocked-needs-human rejected"));
    assert_eq!(s.hears(&[]).next_finds(&[nginx()]).running(), ["plan@web1"]);
}

#[test]
fn a_rejected_finding_is_offered_if_it_gets_worse_or_a_person_asks() {
    assert_eq!(rejected().next_finds(&[nginx_worse()]).running(), ["plan@web1"]);
    assert_eq!(rejected().start(HEALTH).report("inspect", &[nginx()], &[]).running(), ["plan@web1"]);
    assert_eq!(rejected().next_finds(&[]).next_finds(&[nginx()]).running(), NOTHING, "a flap is not worse");
}

#[test]
fn a_card_that_has_expired_twice_is_offered_only_once_a_day() {
    let mut s = Stage::watching(&hourly(HEALTH));
    let mut offered_at = Vec::new();
    for hour in 0..64 {
        if !s.next_finds(&[disk()]).running().is_empty() {
            s.propose("web1", "clean");
            offered_at.push(hour);
        }
    }
    assert_eq!(offered_at, [0, 4, 32, 60]);
    assert_eq!((s.escalations.len(), s.escalation().count, s.posts.len()), (1, 3, 10));
}

#[test]
fn a_flapping_finding_that_stays_is_told_again() {
    let mut s = Stage::watching(LOOK);
    (0..5).for_each(|_| _ = s.next_finds(&[disk()]).next_finds(&[]));
    s.so_far().next_finds(&[disk()]).next_finds(&[disk()]).hears(&[]);
    s.next_finds(&[disk()]).hears(&["Back again: HIGH"]).next_finds(&[disk()]).hears(&[]);
}

#[test]
fn rejecting_a_card_does_not_cover_what_its_finding_has_become() {
    let mut s = Stage::watching(&format!("schedule: '0 * * * *'{HEALTH}"));
    s.next_finds(&[nginx()]).propose("web1", "start").next_finds(&[nginx_worse()]).on(1).reject("ana");
    assert_eq!(s.next_finds(&[nginx_worse()]).running(), ["plan@web1"]);
}

#[test]
fn a_schedule_does_not_post_the_same_output_twice_running() {
    let mut s = Stage::watching("schedule: '0 * * * *'\nintake: none\nsteps: [{ id: say, run: x, post: true }]");
    ["up", "up", "down", "up", "up"].iter().for_each(|word| _ = s.next_run().finish("say", printed(word)));
    s.hears(&["#1 · say", "#3 · say", "#4 · say"]);
}
