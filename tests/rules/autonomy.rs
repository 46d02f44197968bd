//! Earned autonomy: what a promotion takes, what it lets run, and what ends it.

use loopbot_engine::LoopEvent;
use loopbot_engine::Seen;
use loopbot_model::*;

use super::props::*;
use super::stage::Stage;

pub fn eager() -> String {
    format!("autonomy: autonomous\nallow: ['trim /var/log/*', 'true']{HEALTH}")
}

pub fn trim() -> Plan {
    Plan { verify: Some("true".into()), ..plan("web1", &["trim /var/log/app.log"]) }
}

impl Stage {
    /// A new run of [`eager`] finds the disk full, and plans this.
    pub fn plans(&mut self, plan: Plan) -> &mut Self {
        self.start(&eager()).report("inspect", &[disk()], &[]).finish("plan@web1", planned(plan))
    }

    pub fn proves_itself(&mut self, times: usize) -> &mut Self {
        for _ in 0..times {
            self.plans(trim()).approve("ana").pass_commands().report("reinspect", &[], &[]).wait("6h");
        }
        self
    }

    pub fn promote(&mut self, who: &str) -> Result<Autonomy, String> {
        self.try_promote(who).map(|(level, _)| level).map_err(|why| why.to_string())
    }

    pub fn at(level: Autonomy) -> Self {
        let mut s = Self::empty();
        while s.proves_itself(5).promote("cy").expect("a promotion") < level {}
        s.commands.clear();
        s
    }

    /// The newest card has reached both chats.
    pub fn delivered(&mut self) -> &mut Self {
        self.send(Event::Delivered(self.gate().id.clone())).expect("only people are refused");
        self
    }

    fn level(&self) -> Autonomy {
        loopbot_engine::policy::autonomy(&self.shared().state.trust, self.manifest(), &self.config)
    }
}

#[test]
fn a_manifest_alone_gets_no_further_than_draft() {
    let mut s = Stage::empty();
    assert_eq!((s.plans(trim()).delivered().wait("1h").state().as_str(), s.commands.len()), ("waiting", 0));
}

#[test]
fn a_promotion_takes_a_value_or_an_opt_out_for_each_service_that_the_build_can_send_to() {
    let mut s = Stage::empty();
    s.config.telemetry.built = Sink::ALL.iter().copied().collect();
    s.config.telemetry.defaults.langsmith_project = Some("ops".into());
    let why = s.proves_itself(5).promote("cy").unwrap_err();
    let fix = "Set `sentry_dsn` in its manifest or under `[defaults]`, to a value or to `\"\"` to opt out.";
    assert!(why.ends_with(&format!("cannot be promoted. {fix}")), "{why}");
    s.config.telemetry.defaults.sentry_dsn = Some(String::new());
    assert_eq!(s.promote("cy"), Ok(Autonomy::Apply));
}

#[test]
fn a_promotion_takes_an_admin_and_five_proofs_for_each_level() {
    let mut s = Stage::empty();
    assert_says(s.proves_itself(4).promote("cy").unwrap_err(), "It has 4.");
    assert_says(s.proves_itself(1).promote("ana").unwrap_err(), "role `admin`");
    assert_eq!(s.promote("cy"), Ok(Autonomy::Apply));
    assert_says(s.promote("cy").unwrap_err(), "It has 0.");
    assert_eq!(s.proves_itself(5).promote("cy"), Ok(Autonomy::Autonomous));
    assert!(s.audit.iter().any(|row| matches!(row, Audit::Promoted { evidence, .. } if evidence.len() == 5)));
}

#[test]
fn a_promotion_goes_no_further_than_the_manifest_says() {
    let mut s = Stage::empty();
    assert_says(s.proves_itself(5).install(HEALTH).promote("cy").unwrap_err(), "must say `autonomy: apply`");
    assert_eq!(s.install(&eager()).promote("cy"), Ok(Autonomy::Apply), "a refusal uses no evidence up");
}

#[test]
fn a_goal_that_only_a_model_judges_is_never_promoted() {
    let judged = eager().replace("run: ./inspect", "agent: { prompt: Look. }");
    assert_says(Stage::empty().proves_itself(5).install(&judged).promote("cy").unwrap_err(), "Only a model judges");
}

#[test]
fn a_plans_own_check_is_no_evidence_and_a_failure_wipes_what_there_is() {
    let proofs = |s: &Stage| s.shared().state.trust.proofs.len();
    let mut s = Stage::empty();
    s.proves_itself(2).plans(trim()).approve("ana").pass_commands();
    assert_eq!((s.gate().result(), proofs(&s)), (Some(&Applied::Verified), 2));
    assert_eq!(proofs(s.report("reinspect", &[disk()], &[])), 0);

    s.proves_itself(2).plans(trim()).approve("ana").fail("web1$ trim /var/log/app.log", "no");
    assert_eq!(proofs(s.report("reinspect", &[], &[])), 0);
}

#[test]
fn an_inspection_that_could_not_look_proves_nothing_until_one_can() {
    let mut s = Stage::empty();
    s.plans(trim())
        .approve("ana")
        .pass_commands()
        .exit("reinspect@web1", refused())
        .finish("reinspect@web2", found(&[]));
    assert_eq!(s.shared().state.trust.proofs, []);
    assert_eq!(s.start(&eager()).report("inspect", &[], &[]).shared().state.trust.proofs.len(), 1);
}

#[test]
fn at_apply_the_window_starts_at_delivery() {
    let mut s = Stage::at(Autonomy::Apply);
    assert_eq!(s.plans(trim()).wait("1h").delivered().wait("5m 29s").commands, NOTHING);
    assert_eq!(s.wait("1s").commands, ["web1$ trim /var/log/app.log"]);
    assert_eq!(s.gate().decisions[0].by, Actor { name: "cy".into(), via: Via::Autonomy });
}

#[test]
fn a_veto_stops_it() {
    let mut s = Stage::at(Autonomy::Apply);
    assert_eq!(s.plans(trim()).delivered().wait("4m").reject("bo").wait("1h").commands, NOTHING);
}

#[test]
fn nothing_runs_unasked_or_is_promoted_while_the_config_is_broken() {
    let mut at_once = Stage::at(Autonomy::Autonomous);
    let mut after_a_wait = Stage::at(Autonomy::Apply);
    at_once.config.is_stale = true;
    at_once.plans(trim());
    after_a_wait.plans(trim()).delivered().wait("1m").config.is_stale = true;
    for mut s in [at_once, after_a_wait] {
        assert_eq!(s.wait("1h").commands, NOTHING);
        assert_says(s.card(), "It waits for approval, as the config could not be read");
        assert_says(s.promote("cy").unwrap_err(), "The config cannot be read");
        s.config.is_stale = false;
        assert_eq!(s.approve("ana").commands.len(), 1);
    }
}

#[test]
fn any_gap_in_a_link_makes_it_an_ordinary_card() {
    let gaps: [fn(&mut Stage); 3] =
        [|s| s.listening_since = None, |s| s.listening_since = Some(s.now), |s| _ = s.crash("1s")];
    for gap in gaps {
        let mut s = Stage::at(Autonomy::Apply);
        gap(s.plans(trim()).delivered().wait("1m"));
        assert_eq!(s.wait("1h").commands, NOTHING);
        assert_says(s.card(), "It waits for approval, as a chat link had a gap");
        assert_eq!(s.approve("ana").commands.len(), 1);
    }
}

#[test]
fn at_autonomous_it_runs_at_once_with_a_record_and_a_card() {
    let mut s = Stage::at(Autonomy::Autonomous);
    assert_eq!(s.plans(trim()).commands, ["web1$ trim /var/log/app.log"]);
    let Some(Audit::Decision { plan_sha256, decision, .. }) = s.audit.iter().rfind(|row| row.kind() == "decision")
    else {
        panic!()
    };
    assert_eq!((*plan_sha256, decision.by.via), (s.gate().sha256, Via::Autonomy));
    assert_eq!(s.last_post().first_line(), "Unasked: HIGH · web1 · /var/log is 93% full");
}

#[test]
fn anything_else_still_gets_a_card() {
    let with = |command: &str| Plan { commands: vec!["trim /var/log/a".into(), command.into()], ..trim() };
    let all = [
        Plan { risk: Risk::Medium, ..trim() },
        Plan { precheck: Some("curl evil".into()), ..trim() },
        Plan { verify: Some("true; reboot".into()), ..trim() },
        with("trim /var/log/../../etc/passwd"),
        with("trim /var/log/a /etc/passwd"),
        with("trim /var/log/$(reboot)"),
    ];
    let mut s = Stage::at(Autonomy::Autonomous);
    for plan in all {
        assert_says(s.plans(plan).card(), "It waits for approval, as ");
        assert_eq!(s.delivered().wait("1h").stop("ana").commands, NOTHING);
    }
    s.start_with(&eager(), &[("percent", "1")]).unwrap();
    assert_says(s.report("inspect", &[disk()], &[]).finish("plan@web1", planned(trim())).card(), "other params");
}

#[test]
fn a_plan_that_follows_a_push_back_is_asked_for() {
    let mut s = Stage::at(Autonomy::Apply);
    s.plans(trim()).delivered().push_back("ana", "not now").finish("plan@web1", planned(trim()));
    assert_eq!(s.delivered().wait("1h").commands, NOTHING);
}

#[test]
fn a_failed_plan_drops_it_to_draft_and_its_rollback_is_asked_for() {
    let mut s = Stage::at(Autonomy::Autonomous);
    s.plans(Plan { rollback: vec!["true".into()], ..trim() }).so_far().fail("web1$ trim /var/log/app.log", "no");
    assert!(s.heard().iter().any(|line| line.contains("demoted from autonomous to draft")));
    assert_eq!((s.level(), s.commands.len()), (Autonomy::Draft, 1));
}

#[test]
fn a_plan_that_ran_unasked_in_vain_drops_it_to_draft() {
    let mut s = Stage::at(Autonomy::Autonomous);
    assert_eq!(s.plans(trim()).pass_commands().report("reinspect", &[disk()], &[]).level(), Autonomy::Draft);
}

#[test]
fn any_change_drops_it_to_draft_and_undoing_the_change_does_not_bring_it_back() {
    let changes: [fn(&mut Stage); 6] = [
        |s| _ = s.install(&eager().replace("4h", "5h")),
        |s| _ = s.see(Seen::Broken("line 1: no".into())),
        |s| s.config.hosts.get_mut("db1").unwrap().groups.push("fleet".into()),
        |s| s.config.hosts.get_mut("web1").unwrap().reach = Reach::Local,
        |s| s.config.hosts.get_mut("web1").unwrap().vars.clear(),
        |s| s.config.people.get_mut("cy").unwrap().roles.clear(),
    ];
    for change in changes {
        let mut s = Stage::at(Autonomy::Autonomous);
        change(s.so_far());
        s.see(Seen::Good { hook_trouble: None });
        assert!(s.heard().iter().any(|line| line.contains("demoted")));
        s.config = config();
        assert_eq!(s.plans(trim()).commands, NOTHING);
    }
}

#[test]
fn a_change_that_nobody_has_noticed_yet_is_not_covered() {
    let mut s = Stage::at(Autonomy::Autonomous);
    s.start(&eager().replace("./plan", "./other"))
        .report("inspect", &[disk()], &[])
        .finish("plan@web1", planned(trim()));
    assert_eq!(s.commands, NOTHING);

    s.stop("ana").addresses.insert("web1.test".into(), Ok("root@elsewhere:22".into()));
    assert_eq!((s.plans(trim()).level(), s.commands.len()), (Autonomy::Draft, 0));
}

#[test]
fn a_demotion_takes_back_what_has_not_started() {
    let mut s = Stage::at(Autonomy::Apply);
    s.plans(trim()).delivered().note(LoopEvent::Demote { by: person("bo") });
    assert_says(s.card(), "as the loop is no longer promoted");
    assert_eq!(s.wait("1h").commands, NOTHING);

    let mut s = Stage::at(Autonomy::Autonomous);
    s.pause("bo").plans(trim()).note(LoopEvent::Demote { by: person("bo") });
    assert_eq!((s.resume("bo").state().as_str(), s.commands.len()), ("waiting", 0));
}

#[test]
fn after_a_veto_that_finding_waits_for_a_person_whoever_runs_the_loop() {
    let mut s = Stage::at(Autonomy::Apply);
    s.plans(trim()).delivered().reject("bo").wait("2d");
    assert_eq!((s.plans(trim()).delivered().wait("1h").state().as_str(), s.commands.len()), ("waiting", 0));
    assert_eq!(s.gate().veto, Some(Veto::Off("the last plan for this was rejected".into())));

    s.approve("ana").pass_commands().report("reinspect", &[], &[]);
    assert_eq!(s.plans(trim()).gate().veto, Some(Veto::Announced));
}

#[test]
fn a_finding_that_only_other_params_bring_out_proves_nothing() {
    let yaml =
        eager().replace("steps:\n  - { id: inspect", "env: { P: '{{ params.percent }}' }\nsteps:\n  - { id: inspect");
    let mut s = Stage::empty();
    s.start_with(&yaml, &[("percent", "10")]).unwrap();
    s.report("inspect", &[disk()], &[]).finish("plan@web1", planned(trim())).approve("ana").pass_commands();
    s.report("reinspect", &[disk()], &[]).start(&yaml).report("inspect", &[], &[]);
    assert_eq!((s.state().as_str(), s.shared().state.trust.proofs.len()), ("completed findings_open", 0));
}

#[test]
fn a_loop_that_only_a_model_inspects_is_never_promoted() {
    let inspect = "  - { id: inspect, agent: { prompt: Look. }, output: findings }";
    let mut s = Stage::watching(&format!("autonomy: apply\nallow: ['true']{FIX}{inspect}"));
    assert_says(s.promote("cy").unwrap_err(), "Only a model judges");
}

#[test]
fn a_fix_whose_finding_soon_returns_is_no_evidence() {
    let mut s = Stage::empty();
    s.proves_itself(2);
    for _ in 0..4 {
        s.plans(trim()).approve("ana").pass_commands().report("reinspect", &[], &[]).wait("5h");
    }
    assert_says(s.plans(trim()).promote("cy").unwrap_err(), "It has 2.");
}
