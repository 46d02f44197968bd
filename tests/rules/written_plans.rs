//! `plan` steps, and a plan's `env`.

use loopbot_model::*;

use super::autonomy::trim;
use super::props::*;
use super::stage::Stage;

const GATED: &str = "{ id: review, gate: { plan: plan } }, { id: execute, apply: review }";

fn fixing(round: &str) -> String {
    let inspect = "run: ./inspect, each_host: true, output: findings";
    let repeat = format!("{{ until: findings.open | length == 0, steps: [{round}, {{ id: reinspect, {inspect} }}] }}");
    format!("steps: [{{ id: inspect, {inspect} }}, {{ id: fix, repeat: {repeat} }}]")
}

/// One plan, gate and apply for each kind of finding.
fn one_for_each_kind() -> String {
    let chain = |key: &str| {
        format!(
            "{{ id: {key}, if: findings.next.key == '{key}', host: '{{{{ findings.next.host }}}}', \
               plan: {{ title: Fix, risk: low, commands: 'fix {{{{ findings.next.key }}}}' }} }}, \
             {{ id: review-{key}, gate: {{ plan: {key} }} }}, {{ id: execute-{key}, apply: review-{key} }}"
        )
    };
    fixing(&[chain("disk"), chain("nginx")].join(", "))
}

#[test]
fn a_typed_value_is_one_word_of_the_command_and_nothing_runs_to_plan_it() {
    let plan = "{ title: 'Note {{ params.text }}', risk: low, commands: 'echo {{ params.text }}' }";
    let mut s = Stage::empty();
    let yaml =
        format!("params: {{ text: {{ type: string }} }}\nsteps: [{{ id: plan, host: web1, plan: {plan} }}, {GATED}]");
    s.start_with(&yaml, &[("text", "a; $(id)")]).unwrap();
    assert_eq!((s.running().len(), s.gate().title()), (0, "Note a; $(id)"));
    assert_eq!(s.approve("bo").commands, ["web1$ echo 'a; $(id)'"]);
}

#[test]
fn each_kind_of_finding_can_have_a_plan_step_of_its_own() {
    let mut s = Stage::new(&one_for_each_kind());
    s.report("inspect", &[disk()], &[nginx()]).approve("bo").pass_commands().report("reinspect", &[], &[nginx()]);
    s.approve("bo").pass_commands().report("reinspect", &[], &[]);
    assert_eq!(s.commands, ["web1$ fix disk", "web2$ fix nginx"]);
    assert_eq!(s.state(), "verified-complete goal_met");
}

#[test]
fn a_finding_that_no_plan_step_is_for_has_no_plan_and_nothing_after_the_gates_runs() {
    let mut s = Stage::new(&one_for_each_kind());
    s.report("inspect", &[finding("clock", Severity::Medium, "The clock is off")], &[]);
    assert_eq!((s.state(), s.running().len()), ("completed findings_open".into(), 0));
    assert_says(s.detail(), "no plan: None of the loop's plans is for this.");
}

#[test]
fn a_rejection_of_one_plan_step_holds_back_what_follows_the_others() {
    let mut s = Stage::new(&one_for_each_kind());
    assert_eq!(s.report("inspect", &[disk()], &[]).reject("bo").state(), "blocked-needs-human rejected");
}

#[test]
fn of_a_list_each_host_gets_the_first_plan_that_fits() {
    let plans = "[{ if: host.vars.percent is not defined, no_plan: It has no limit. }, \
                 { title: Trim, risk: low, commands: 'trim {{ host.vars.percent }} {{ steps.look.hosts[host.name].stdout }}' }]";
    let look = "{ id: look, run: x, each_host: true }";
    let mut s = Stage::new(&format!("steps: [{look}, {{ id: plan, each_host: true, plan: {plans} }}, {GATED}]"));
    s.finish("look@web1", printed("/var/log")).finish("look@web2", printed("/srv"));
    assert_says(s.card(), "Left out: web2. It has no limit.");
    assert_eq!(s.approve("bo").commands, ["web1$ trim 80 /var/log"]);
}

#[test]
fn in_a_repeat_a_plan_for_each_host_is_only_for_those_that_have_the_finding() {
    let yaml = fixing(&format!(
        "{{ id: plan, each_host: true, plan: {{ title: Start, risk: low, commands: start }} }}, {GATED}"
    ));
    assert_eq!(
        Stage::new(&yaml).report("inspect", &[], &[nginx()]).approve("bo").pass_commands().commands,
        ["web2$ start"]
    );
}

#[test]
fn with_no_finding_to_work_on_there_is_no_plan() {
    let inspect = "{ id: inspect, run: x, each_host: true, output: findings }";
    let plan = "{ id: plan, host: '{{ findings.next.host }}', plan: { title: Start, risk: low, commands: start } }";
    let mut s = Stage::new(&format!("steps: [{inspect}, {plan}, {GATED}]"));
    assert_eq!(s.report("inspect", &[], &[]).state(), "completed steps_passed");
}

#[test]
fn the_output_of_a_step_that_was_skipped_is_no_empty_word() {
    let plan = "{ title: Clear, risk: low, commands: 'rm -r /var/{{ steps.look.stdout | trim }}' }";
    let look = "{ id: look, if: 'false', run: ./look }";
    let s = Stage::new(&format!("steps: [{look}, {{ id: plan, host: web1, plan: {plan} }}, {GATED}]"));
    assert_says(s.detail(), "step look was skipped and printed nothing");
}

#[test]
fn a_plan_that_holds_a_password_is_refused() {
    let plan = "{ title: Dump, risk: low, env: { PGPASSWORD: hunter2hunter2 }, commands: pg_dump }";
    let s = Stage::new(&format!("steps: [{{ id: plan, host: web1, plan: {plan} }}, {GATED}]"));
    assert_says(s.detail(), "its plan holds a secret");
    assert!(!s.detail().contains("hunter2"));
}

#[test]
fn a_round_that_begins_with_its_inspection_looks_again_before_it_judges_a_fix() {
    let inspect = "{ id: inspect, run: x, each_host: true, output: findings }";
    let plan = "{ id: plan, host: '{{ findings.next.host }}', plan: { title: Start, risk: low, commands: start } }";
    let yaml = format!(
        "steps: [{{ id: fix, repeat: {{ until: findings.open | length == 0, steps: [{inspect}, {plan}, {GATED}] }} }}]"
    );
    for (afterwards, state) in
        [(vec![], "verified-complete goal_met"), (vec![disk()], "blocked-needs-human nothing_left_to_try")]
    {
        let mut s = Stage::new(&yaml);
        s.report("inspect", &[disk()], &[]).approve("bo").pass_commands().report("inspect", &afterwards, &[]);
        assert_eq!((s.state(), s.commands.len()), (state.into(), 1));
    }
}

fn with_env(plan: Plan) -> Plan {
    Plan { env: [("KUBECONFIG".into(), "/etc/kube/prod".into())].into(), ..plan }
}

#[test]
fn a_plans_env_is_shown_approved_and_given_to_its_commands_and_its_rollback() {
    let bare = Plan { rollback: vec!["undo".into()], ..plan("web1", &["scale"]) };
    let mut s = Stage::offering(FIX, with_env(bare.clone()));
    assert_says(s.card(), "With these environment variables:\n    KUBECONFIG=/etc/kube/prod");
    assert_ne!(s.gate().sha256, Stage::offering(FIX, bare).gate().sha256);
    let given = |s: &Stage, job| {
        if let Work::Command(work) = &s.job(job).work { work.env["KUBECONFIG"].clone() } else { panic!() }
    };
    assert_eq!(given(s.approve("bo"), "web1$ scale"), "/etc/kube/prod");
    assert_eq!(given(s.fail("web1$ scale", "").on(2).approve("bo"), "web1$ undo"), "/etc/kube/prod");
}

#[test]
fn a_plans_env_cannot_set_the_bots_own_variables() {
    let s = Stage::offering(FIX, Plan { env: [("LOOP_HOST".into(), "db1".into())].into(), ..plan("web1", &["x"]) });
    assert_says(s.detail(), "its plan's `env` sets `LOOP_HOST`");
}

#[test]
fn a_variable_that_is_not_on_the_allow_list_needs_a_person() {
    let mut s = Stage::at(Autonomy::Autonomous);
    assert!(s.plans(with_env(trim())).commands.is_empty());
    assert_says(s.card(), "“KUBECONFIG=/etc/kube/prod” is not on the allow list");
}
