//! Everything that the bot says, as plain text. Read a changed snapshot as someone half awake with a phone would.

use insta::assert_snapshot;
use loopbot_chat::cards::{self, Audience, Listed, Troubles};
use loopbot_model::message::{Block, Message};
use loopbot_model::*;

use super::props::*;
use super::stage::Stage;

/// Messages, each under a caption.
#[derive(Default)]
pub struct Page(pub String);

impl Page {
    pub fn add(&mut self, caption: &str, message: Message) {
        self.0 += &format!("=== {caption}\n{message}\n");
        for button in &message.buttons {
            let confirm = button.confirm.as_ref().map(|second| format!(" -> {} [{}]", second.question, second.label));
            self.0 += &format!("[{}]{}\n", button.label, confirm.unwrap_or_default());
        }
        self.0.push('\n');
    }

    fn card(&mut self, caption: &str, s: &Stage) {
        self.add(caption, s.card());
    }

    /// The end of a card, from its small print: what was asked stays the same.
    fn outcome(&mut self, caption: &str, s: &Stage) {
        let mut card = s.card();
        let small_print = card.blocks.iter().rposition(|block| matches!(block, Block::Note(_)));
        card.blocks.drain(..small_print.expect("small print"));
        self.add(caption, card);
    }

    fn status(&mut self, caption: &str, s: &Stage) {
        self.add(caption, cards::status(s.view()));
    }

    pub fn escalation(&mut self, caption: &str, s: &Stage) {
        self.add(caption, cards::escalation(s.escalation(), s.config.timezone));
    }
}

const TRUNCATE: &str = "web1$ truncate -s 0 /var/log/app.log";
const PRECHECK: &str = "web1$ test -s /var/log/app.log";

fn asking() -> Stage {
    let mut s = Stage::finding(&[disk()], &[nginx()]);
    s.wait("20s").finish("plan@web1", planned(truncate())).wait("2m");
    s
}

fn truncating() -> Stage {
    let mut s = asking();
    s.approve("bo").pass(PRECHECK);
    s
}

fn deploy() -> Plan {
    let commands = ["ln -sfn /srv/v2 /srv/live", "systemctl restart app"];
    Plan { title: "Switch to v2".into(), rollback: vec!["ln -sfn /srv/v1 /srv/live".into()], ..plan("web1", &commands) }
}

fn failed_deploy() -> Stage {
    let mut s = Stage::offering(FIX, deploy());
    s.approve("bo").pass("web1$ ln -sfn /srv/v2 /srv/live").fail("web1$ systemctl restart app", "Job for app failed.");
    s
}

#[test]
fn open_cards() {
    let mut page = Page::default();
    page.card("for a finding", &asking());
    let mut s = Stage::offering(&fix_with("quorum: 2, self_approval: false, approvers: [oncall, dev]"), deploy());
    s.try_approve("bo").unwrap();
    page.card("half way to a quorum", &s);
    let verify = Some("for try in 1 2 3; do\n  pgrep app && exit; sleep 1\ndone; false".into());
    let mut s = Stage::offering(
        &format!("hosts: [bot]{FIX}"),
        Plan { risk: Risk::High, verify, host: "bot".into(), ..deploy() },
    );
    s.try_approve("bo").unwrap();
    page.card("high risk, pressed once", &s);
    page.card("a question", &Stage::new("steps: [{ id: ask, gate: { prompt: 'Send the weekly mail?' } }]"));
    page.card(
        "a question of two lines",
        &Stage::new(r#"steps: [{ id: ask, gate: { prompt: "Send this?\nDear all, ..." } }]"#),
    );
    page.card("a suggestion", &Stage::offering(&format!("autonomy: suggest{FIX}"), truncate()));
    let gzip = Plan { title: "Compress app.log".into(), ..plan("web1", &["gzip /var/log/app.log"]) };
    page.card("after a push-back", asking().push_back("bo", "we need that log").finish("plan@web1", planned(gzip)));
    let mut s = Stage::offering(&fix_with("max_push_backs: 1"), deploy());
    page.card("unchanged, after the last push-back", s.push_back("bo", "try v3").finish("plan", planned(deploy())));
    page.card("asked again", truncating().rival("web1", "apt-get clean").wait("15m"));
    page.card("a rollback", failed_deploy().on(2));
    assert_snapshot!(page.0);
}

#[test]
fn decided_cards() {
    let mut page = Page::default();
    page.card("fixed", truncating().pass_commands().report("reinspect", &[], &[]));
    page.outcome("running", &truncating());
    let mut s = Stage::finding(&[disk()], &[]);
    s.propose("web1", "apt-get clean").approve("bo").pass_commands();
    page.outcome("not enough", s.report("reinspect", &[disk()], &[]));
    let mut s = asking();
    s.vote(Vote { note: Some("the auditors want it".into()), ..s.press("bo", Verdict::Reject) }).unwrap();
    page.outcome("rejected", &s);
    page.outcome("pushed back", asking().push_back("ana", "we need that log"));
    page.outcome("expired", asking().wait("4h"));
    page.outcome("withdrawn", asking().stop("cy"));
    page.outcome("stale", asking().approve("bo").fail(PRECHECK, ""));
    page.outcome("failed", truncating().fail(TRUNCATE, "truncate: Permission denied"));
    page.outcome("cut short", truncating().stop("cy").pass(TRUNCATE));
    page.outcome("unknown", truncating().crash("1m"));
    page.outcome("queued", truncating().rival("web1", "apt-get clean"));
    page.outcome("locked out", truncating().crash("1m").rival("web1", "apt-get clean"));
    let mut s = truncating();
    s.rival("web1", "apt-get clean").wait("15m");
    page.add("lapsed", cards::card(s.view(), &s.run().gates[0]));
    assert_snapshot!(page.0);
}

#[test]
fn statuses() {
    let mut page = Page::default();
    page.status("just started", &Stage::new(HEALTH));
    page.status("healthy", &Stage::finding(&[], &[]));
    page.status("waiting", &asking());
    page.status("fixed", truncating().pass_commands().report("reinspect", &[], &[]));
    page.status("stopping", truncating().stop("cy"));
    page.status("rejected, and no plan", asking().reject("bo").finish("plan@web2", no_plan("No rule fits.")));
    page.status("rejected", asking().reject("bo").propose("web2", "start nginx").reject("ana"));
    page.status("already asked", asking().start(HEALTH).report("inspect", &[disk()], &[]));
    page.status("cleared", asking().start(HEALTH).report("inspect", &[], &[]).on(1));
    let web2 = |ran| {
        let mut s = Stage::new(HEALTH);
        s.finish("inspect@web1", found(&[])).finish("inspect@web2", ran);
        s
    };
    page.status("unreachable", &web2(Ran::silent(refused())));
    page.status("an inspection failed", &web2(Ran::silent(Exit::Code(127))));
    page.status("an inspection was partial", &web2(found_so_far(&[])));
    let mut s = Stage::new("steps: [{ id: inspect, run: x, each_host: true, output: findings }]");
    let many: Vec<_> = (0..11).map(|n| finding(&format!("d{n}"), Severity::Low, &format!("/d{n} is full"))).collect();
    page.status("only looks, and finds much", s.report("inspect", &many, &[disk()]));
    page.status("locked out", truncating().crash("1m").rival("web1", "apt-get clean"));
    page.status("a rollback", failed_deploy().on(2));
    let mut s = Stage::empty();
    s.config.timezone = "Europe/Berlin".parse().unwrap();
    s.start_with(HEALTH, &[("percent", "50")]).unwrap();
    page.status("with params, in Berlin", s.report("inspect", &[disk()], &[]));
    page.add("at a terminal", cards::inspection(asking().view()));
    assert_snapshot!(page.0);
}

#[test]
fn show() {
    let mut page = Page::default();
    let mut s = truncating();
    s.pass_commands().report("reinspect", &[], &[nginx()]).propose("web2", "start nginx");
    page.add("in its second round", cards::show(s.view(), s.reader()));
    page.add("failed", cards::show(failed_deploy().view(), s.reader()));
    page.add("expired", cards::show(asking().wait("4h").view(), s.reader()));
    assert_snapshot!(page.0);
}

#[test]
fn escalations() {
    let mut page = Page::default();
    let backup = || Stage::new("name: backup\nsteps: [{ id: dump, run: x }]");
    page.escalation("a step failed", backup().fail("dump", "pg_dump: connection refused"));
    page.escalation("wall clock", backup().wait("20m"));
    page.escalation("a step was lost", backup().crash("1m"));
    page.escalation("expired", asking().wait("4h"));
    page.escalation("a plan failed", &failed_deploy());
    page.escalation("a plan failed in a round", truncating().fail(TRUNCATE, "truncate: Permission denied"));
    page.escalation("stale", Stage::offering(FIX, truncate()).approve("bo").fail(PRECHECK, ""));
    page.escalation("nothing left", Stage::finding(&[disk()], &[]).finish("plan@web1", no_plan("No rule fits.")));
    let mut s = truncating();
    page.escalation("a command was lost", s.crash("1m"));
    s.wait("9m").acknowledge("ana").unwrap();
    page.escalation("acknowledged", &s);
    for limit in ["budget: { rounds: 1 }", "brakes: { repetition: 1 }", "brakes: { idle: 1 }"] {
        let repeat = "{ until: steps.test.ok, steps: [{ id: test, run: x, allow_failure: true }] }";
        let mut s = Stage::new(&format!("{limit}\nsteps: [{{ id: mend, repeat: {repeat} }}]"));
        page.escalation(limit, s.fail("test", "2 tests failed"));
    }
    let platform = Platform::Slack;
    let channel = || ChannelName::from("ops");
    for cause in [
        Cause::ChannelRefuses { platform, channel: channel() },
        Cause::UploadRefused { platform, channel: channel() },
        Cause::Undelivered { platform },
        Cause::ConfigBroken,
        Cause::FilesUnreadable,
        Cause::HookRemoved,
        Cause::RowUnreadable,
    ] {
        let own = Escalation::new("k3f9x".into(), None, Trouble::new(cause, "(The error.)"), s.now);
        page.add(&own.trouble.cause.key(), cards::escalation(&own, s.config.timezone));
    }
    let mut over = Escalation::new("k3f9x".into(), None, Trouble::new(Cause::ConfigBroken, "(The error.)"), s.now);
    over.over = Some(Over { how: Closure::Recovered, at: s.now });
    page.add("recovered", cards::escalation(&over, s.config.timezone));
    assert_snapshot!(page.0);
}

#[test]
fn notices() {
    let mut page = Page::default();
    let mut s = asking();
    s.approve("bo").fail(PRECHECK, "").report("reinspect", &[], &[nginx()]);
    let run = s.finish("plan@web2", no_plan("nginx is masked, so someone stopped it on purpose.")).run().name();
    let posted = |whole| Notice::Output {
        step: "uptime".into(),
        host: Some("web1".into()),
        text: "up 3 days".into(),
        whole,
        attribution: None,
    };
    page.add("stale", cards::notice(s.view(), &s.notices[0]));
    page.add("no plan for a finding", cards::notice(s.view(), &s.notices[1]));
    page.add(
        "no plan",
        cards::notice(
            s.view(),
            &Notice::NoPlan { finding: None, why: "All is up to date.".into(), others: vec![], attribution: None },
        ),
    );
    page.add("posted", cards::notice(s.view(), &posted(true)));
    page.add("posted in part", cards::notice(s.view(), &posted(false)));
    let logs = [("inspect on web1".into(), "all well\n".into()), ("plan on web1".into(), String::new())];
    page.add("logs", cards::logs(&run, &logs, 5));
    page.add("no logs", cards::logs(&run, &[], 0));
    assert_snapshot!(page.0);
}

#[test]
fn lists() {
    let mut s = truncating();
    s.crash("1m").start(HEALTH).report("inspect", &[disk()], &[nginx()]).finish("plan@web1", planned(truncate()));
    let reader = s.reader();
    let runs = [s.run().summary(), s.runs[0].0.summary()];
    let idle = |name: &str, manifest| Listed {
        name: name.into(),
        manifest,
        active: vec![],
        last_ended: None,
        open_findings: 0,
        pause: None,
        goes_on: false,
        trust: Trust::default(),
        memory: String::new(),
        autonomy: Some(Autonomy::Draft),
    };
    let health = Listed {
        active: vec![runs[0].clone()],
        last_ended: Some(runs[1].clone()),
        open_findings: 2,
        ..idle("host-health", Ok(s.manifest().clone()))
    };
    let loops =
        [idle("backup", Err("line 4: unknown key `stpes`".into())), health, idle("tidy", Ok(load(FIX, &s.config)))];
    let own = vec!["Telegram has been unreachable since 03:01.".into()];
    let troubles = Troubles {
        escalations: s.escalations.clone(),
        locked: s.claims.clone(),
        freezes: Vec::new(),
        on_call: Vec::new(),
        own,
    };
    let findings: Vec<_> = s.shared().findings.iter().map(|open| ("host-health".into(), open.clone(), None)).collect();

    let mut page = Page::default();
    page.add("help", loopbot_chat::command::help(None));
    page.add("help snooze", loopbot_chat::command::help(Some(Verb::Snooze)));
    page.add("list", cards::loops(&loops, reader));
    page.add("status", cards::overview(&loops, &troubles, None, reader));
    page.add("status of one loop", cards::overview(&loops[1..2], &Troubles::default(), Some(&s.config), reader));
    page.add("runs", cards::runs(&runs, reader));
    page.add("runs, cut short", cards::runs(&runs, Audience { most: 1, ..reader }));
    page.add("pending", cards::pending(&[(s.run().name(), s.gate().clone())], reader));
    page.add("findings", cards::findings(&findings, reader));
    page.add("no loops", cards::overview(&[], &Troubles::default(), None, reader));
    page.add("no runs", cards::runs(&[], reader));
    page.add("nothing pending", cards::pending(&[], reader));
    page.add("no findings", cards::findings(&[], reader));
    assert_snapshot!(page.0);
}

#[test]
fn a_card_shows_every_command_whole_and_still_does_once_decided() {
    let commands: Vec<_> = (0..40).map(|n| format!("echo {n} `{}`", "x".repeat(1000))).collect();
    let mut s = Stage::offering(FIX, Plan { commands: commands.clone(), ..plan("web1", &[]) });
    let boxes = |card: Message| {
        card.blocks.iter().filter(|block| matches!(block, Block::Code(_))).map(Block::text).collect::<Vec<_>>()
    };
    assert_eq!(boxes(s.card()), commands);
    assert_eq!(boxes(s.approve("bo").card()), commands);
}

#[test]
fn text_from_a_host_cannot_move_the_cursor_or_reorder_a_line() {
    let evil = "a\x1b[2K\u{202e}\x07\nb";
    let sick = [Finding { title: evil.into(), ..disk() }];
    let mut s = Stage::finding(&sick, &[]);
    s.finish(
        "plan@web1",
        planned(Plan { title: evil.into(), why: Some(evil.into()), rule: Some(evil.into()), ..truncate() }),
    );
    s.approve("bo").pass(PRECHECK).fail(TRUNCATE, evil).report("reinspect", &sick, &[]);
    assert_eq!(s.card().first_line(), "HIGH · web1 · a\u{fffd}\u{fffd} b");
    for message in [s.card(), cards::show(s.view(), s.reader()), cards::escalation(s.escalation(), s.config.timezone)] {
        assert_eq!(text::first_hidden(&message.to_string()), None, "{message}");
    }
}
