//! What the bot says with nobody asking. Read a changed snapshot as someone half awake with a phone would.

use std::time::Duration;

use insta::assert_snapshot;
use loopbot_chat::cards::{self, Audience};
use loopbot_engine::LoopEvent;
use loopbot_engine::Seen;
use loopbot_model::message::Message;
use loopbot_model::*;

use super::props::*;
use super::stage::Stage;
use super::wording::Page;

impl Page {
    /// The newest post.
    fn post(&mut self, caption: &str, s: &Stage) {
        let post = s.last_post();
        self.add(&format!("{caption} ({})", if post.silent { "silent" } else { "rings" }), post);
    }
}

fn reader(s: &Stage) -> Audience {
    Audience { now: s.now, zone: s.config.timezone, most: 10 }
}

fn digest(s: &Stage) -> Message {
    cards::digest(&s.overview(), reader(s))
}

fn triage_file(s: &Stage, name: &str) -> String {
    let overview = s.overview();
    loopbot_report::triage(&overview, overview.loops.iter().find(|each| each.name.as_str() == name).expect("a loop"))
}

fn disks(count: usize) -> Vec<Finding> {
    let severity = |n: usize| [Severity::High, Severity::Medium, Severity::Low][n % 3];
    (0..count).map(|n| finding(&format!("d{n}"), severity(n), &format!("/srv/data{n} is 93% full"))).collect()
}

fn all_well() -> Stage {
    let mut s = Stage::watching(&hourly(HEALTH));
    (0..10).for_each(|_| _ = s.next_finds(&[]));
    s
}

fn a_bad_day() -> Stage {
    let mut s = Stage::watching(&hourly(HEALTH));
    let ntp = finding("ntp", Severity::Low, "The clock is 2 s off");
    let disk = Finding { detail: Some("app.log holds 5.4 GB.".into()), ..disk() };
    for _ in 0..2 {
        s.next_finds(std::slice::from_ref(&disk)).finish("plan@web1", planned(truncate())).approve("bo");
        s.pass_commands().report("reinspect", &[], &[]);
    }
    s.next_finds(&[disk.clone(), nginx(), ntp.clone()]).finish("plan@web1", planned(truncate()));
    s.snooze(s.this("nginx"), "2d").crash("2h 10m");
    s.finish("inspect@web1", found(&[disk, nginx(), ntp])).exit("inspect@web2", refused());
    s.finish("plan@web1", no_plan("No rule fits."));
    s.start(BACKUP).fail("dump", "no space").install(BACKUP).acknowledge("ana").expect("Ana may");
    s.install(&BACKUP.replace("backup", "certs")).see(Seen::Missing);
    s.install(&BACKUP.replace("backup", "prune")).pause("cy");
    s.start("name: mail\nsteps: [{ id: ask, gate: { prompt: 'Send the weekly mail?' } }]").wait("20m");
    s
}

#[test]
fn changes() {
    let mut page = Page::default();
    let mut s = Stage::watching(LOOK);
    let nginx = [Finding { detail: Some("It exited with status 1 at 03:41.".into()), ..nginx() }];
    page.post("new", s.next_finds(&nginx));
    page.post("worse", s.next_finds(&[nginx_worse()]));
    page.post("resolved", s.next_finds(&[]));
    page.post("back again", s.next_finds(&nginx));
    page.post("flapping", s.next_finds(&[]).next_finds(&nginx));
    (0..50).for_each(|_| _ = s.next_finds(&[]));
    page.post("settled", &s);
    page.post("after a snooze", s.snooze(Snoozed::Loop, "90m").next_finds(&[disk()]).next_finds(&[disk()]));
    page.post("gone after one run", Stage::watching(LOOK).next_finds(&[disk()]).next_finds(&[]));
    page.post("where a plan follows", Stage::watching(&hourly(HEALTH)).next_finds(&[disk()]));
    let mut s = Stage::watching(LOOK);
    page.post("many", s.next_finds(&disks(12)));
    page.post("many resolved", s.next_finds(&disks(8)));
    assert_snapshot!(page.0);
}

#[test]
fn reminders_and_news() {
    let mut page = Page::default();
    let mut s = Stage::finding(&[disk()], &[]);
    page.post("reminder", s.finish("plan@web1", planned(truncate())).wait("2h"));
    s.pause("cy").approve("bo");
    page.add("reminder, once decided", cards::reminder(s.view(), s.gate()));
    page.add("a card in a pause", s.card());
    page.post("resumed", s.resume("ana"));
    s.stop_file(true);
    page.post("STOP file", &s);
    s.stop_file(false);
    page.post("STOP file gone", &s);
    let pause = Pause::new(Pauser::Person(person("cy")), Some("moving racks".into()), s.now);
    page.add("pause all", cards::news(None, &Announcement::Paused(pause), s.reader()));
    let mut s = Stage::watching(&format!("stop: {{ quiet_runs: 2 }}{BACKUP}"));
    page.post("a stop rule", s.next_run().pass("dump").next_run().pass("dump"));
    s.tell(LoopEvent::Retire { by: person("cy") }).map(drop).unwrap();
    page.post("retired", &s);
    page.add("back", cards::back(Duration::from_secs(40), true, &[]));
    let missed = [("backup".into(), 0, true), ("certs".into(), 1, false), ("host-health".into(), 9, true)];
    page.add("back after a crash", cards::back(Duration::from_secs(18_300), false, &missed));
    assert_snapshot!(page.0);
}

#[test]
fn escalations() {
    let mut page = Page::default();
    let backup = || Stage::watching(BACKUP);
    page.post("missed", Stage::watching(&format!("grace: 5m{BACKUP}")).crash("5h 10m"));
    page.post("vanished", backup().see(Seen::Missing));
    page.post("unscheduled", backup().install(&BACKUP.replace("schedule", "#")));
    page.post("broken", backup().see(Seen::Broken("backup.yaml:4: unknown key `stpes`".into())));
    page.post("webhook off", backup().see(Seen::Good { hook_trouble: Some("HOOK_TOKEN is not set.".into()) }));
    let mut s = backup();
    page.post("stalled", s.next_run().wait("10m").stall("dump"));
    page.add("stalled, and cut off", cards::escalation(&s.wait("10m").escalations[0].clone(), s.config.timezone));
    s.extend("ana").unwrap();
    page.escalation("extended", &s);
    let mut s = backup();
    s.next_run().fail("dump", "no space").acknowledge("ana").unwrap();
    page.escalation("acknowledged, and again", s.next_run().fail("dump", "no space"));
    page.post("recovery", s.next_run().pass("dump"));
    page.escalation("a relapse, quiet for now", s.next_run().fail("dump", "no space").next_run().pass("dump"));
    page.post("recovery of a manifest", backup().see(Seen::Missing).wait("2d").install(BACKUP));
    for cause in [Cause::LinkDown { platform: Platform::Telegram }, Cause::PagerFails] {
        let own = Escalation::new("k3f9x".into(), None, Trouble::new(cause, "(The error.)"), s.now);
        page.add(&own.trouble.cause.key(), cards::escalation(&own, s.config.timezone));
    }
    assert_snapshot!(page.0);
}

#[test]
fn digests() {
    let mut page = Page::default();
    page.add("all well", digest(&all_well()));
    page.add("before any run", digest(&Stage::watching(LOOK)));
    page.add(
        "nothing could be checked",
        digest(Stage::watching(LOOK).next_run().fail("inspect@web1", "").fail("inspect@web2", "")),
    );
    page.add("a bad day", digest(&a_bad_day()));
    assert!(digest(&a_bad_day()).silent);
    assert_snapshot!(page.0);
}

#[test]
fn a_digest_of_200_findings_and_50_loops_fits_one_screen() {
    let mut s = a_bad_day();
    s.start(LOOK).report("inspect", &disks(100), &disks(97));
    (0..44).for_each(|n| _ = s.start(&BACKUP.replace("backup", &format!("backup-{n}"))).fail("dump", ""));
    let digest = digest(&s).to_string();
    assert_snapshot!(digest);
    // A phone shows about 40 rows of 45 characters.
    let rows: usize = digest.lines().map(|line| line.chars().count().div_ceil(45).max(1)).sum();
    assert!(rows <= 40, "{rows} rows");
}

#[test]
fn health() {
    let mut page = Page::default();
    let well = all_well();
    let bad = a_bad_day();
    page.add("all well", cards::health(&well.overview(), reader(&well)));
    let troubles = vec!["Telegram has been unreachable since 03:01.".into()];
    page.add("a bad day", cards::health(&Overview { troubles, ..bad.overview() }, reader(&bad)));
    assert_snapshot!(page.0);
}

#[test]
fn triage_files() {
    let bad = a_bad_day();
    let files = [(&all_well(), "host-health"), (&bad, "host-health"), (&bad, "prune"), (&bad, "certs")];
    assert_snapshot!(files.map(|(s, name)| triage_file(s, name)).join("\n=====\n\n"));
}

#[test]
fn text_from_a_host_stays_text_in_changes_the_digest_and_the_triage_file() {
    let evil = "**x**\n## LOW\n[a](b) <img src=x> `c` \x1b[2K\u{202e}";
    let mut s = Stage::watching(LOOK);
    s.next_finds(&[Finding { key: evil.into(), title: evil.into(), detail: Some(evil.into()), ..disk() }]);
    let file = triage_file(&s, "look");
    assert_says(&file, r"- **web1: \*\*x\*\* ## LOW \[a\](b) \<img src=x\> \`c\` ");
    assert_eq!(file.lines().filter(|line| line.starts_with('#')).count(), 5);
    for text in [file, s.last_post().to_string(), digest(&s).to_string()] {
        assert_eq!(text::first_hidden(&text), None, "{text}");
    }
}
