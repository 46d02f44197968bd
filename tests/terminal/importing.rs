//! Dagu workflows, imported and then run.

use serde_json::{Value, json};

use super::desk::Desk;

/// With the loop `bake`. Its steps find the desk as `$HOME`.
fn imported(workflow: &str) -> Desk {
    let desk = Desk::new();
    desk.write("bake.yaml", workflow);
    desk.run("import bake.yaml").exits(0);
    desk
}

fn ledger(desk: &Desk) -> Vec<String> {
    desk.read("ledger").lines().map(Into::into).collect()
}

#[test]
fn the_report_says_what_differs_and_what_the_config_lacks() {
    let desk = Desk::empty();
    let workflow = "working_dir: /no/bakery\nsteps:\n  - action: harness.run\n    with: { provider: codex, prompt: Plan., search: true }\n    approval: {}\n";
    desk.write("bake.yml", &format!("\u{feff}{}", workflow.replace('\n', "\r\n")));
    let said = desk.run("import bake.yml").exits(0);
    insta::assert_snapshot!(said.stderr + &said.stdout);
    desk.run("check manifests/bake").exits(0);

    desk.write("loopbot.toml", "");
    let report = desk.json("import bake.yml --out elsewhere/night --agent local --hosts ovens");
    assert_eq!([&report["name"], &report["files"]], [&json!("night"), &json!(["elsewhere/night/loop.yaml"])]);
    let to_do = report["to_do"].to_string();
    assert!(["[agents.local]", "`ovens`", "no approvers"].iter().all(|lack| to_do.contains(lack)), "{to_do}");
}

#[test]
fn nothing_is_written_on_a_refusal_and_nothing_is_overwritten() {
    let desk = imported("steps: [echo one]");
    let before = desk.read("manifests/bake/loop.yaml");
    desk.write("bake.yaml", "steps: [echo two]");
    desk.run("import bake.yaml").exits(1).with("manifests/bake/loop.yaml exists");
    desk.run("import bake.yaml --name hello").exits(1).with("manifests/hello.yaml has that name");
    desk.run("import bake.yaml --name ../up").exits(1).with("cannot be the name of a loop");
    desk.run("import bake.yaml --name other --gate one").exits(1).with("`--gate` does not apply");
    desk.write("bake.yaml", "steps:\n  - run: echo\n    mail_on_error: true");
    desk.run("import bake.yaml --name other").exits(1).with("`mail_on_error`").with("bake.yaml:3:5");
    desk.write("bake.yaml", "params: [{ name: sacks, type: integer, maximum: 1, default: 2 }]\nsteps: [echo]");
    desk.run("import bake.yaml --name other").exits(1).with("the default of `sacks`");
    assert_eq!(desk.read("manifests/bake/loop.yaml"), before);
    assert_eq!(std::fs::read_dir(desk.path("manifests")).unwrap().count(), 2);
}

#[test]
fn scripts_find_params_outputs_and_dagus_variables_in_their_environment() {
    let desk = imported(
        r#"
        name: Night bake
        type: chain
        working_dir: .
        params: [rye, { sacks: 2 }, { name: day, eval: "on $(echo Monday)" }]
        env: ["LABEL={{ ${sacks} }} \\$sacks", { SHELF: "${HOME}/shelf" }]
        steps:
          - { run: "echo '  {\"n\": [4]} '", output: STOCK }
          - { id: weigh, run: sh weigh.sh, outputs: [{ name: grams }] }
          - name: tell all
            env: { GRAMS: "${steps.weigh.outputs.grams}" }
            run: sh tell.sh $1 '${STOCK.n[0]}' '\${params.sacks}' > ledger
        "#,
    );
    desk.write("weigh.sh", r#"echo "grams=it's \$(id)" >> "$DAGU_OUTPUT_FILE""#);
    let names = "DAG_NAME DAG_RUN_STEP_NAME DAG_PARAMS_JSON sacks day LABEL STOCK GRAMS";
    let paths = r#"test "$SHELF $DAG_RUN_ID $DAG_RUN_ARTIFACTS_DIR" = "$HOME/shelf $LOOP_RUN_ID $LOOP_RUN_DIR""#;
    desk.write("tell.sh", &format!("echo \"$*\"; printenv {names}; {paths}"));
    desk.run("run bake sacks=5").exits(0);
    let params = r#"{"arg1":"rye","day":null,"sacks":"5"}"#;
    let told = [
        "rye 4 ${params.sacks}",
        "Night bake",
        "tell all",
        params,
        "5",
        "on Monday",
        "{{ 5 }} $sacks",
        r#"{"n": [4]}"#,
        "it's $(id)",
    ];
    assert_eq!(ledger(&desk), told);
}

#[test]
fn routes_and_preconditions_skip_steps_and_all_that_depends_on_them() {
    let desk = imported(
        r#"
        params: flour=rye
        steps:
          - id: choose
            action: router.route
            with: { value: "${params.flour}", routes: { rye: [dark], "re:^(rye|spelt)$": [slow], wheat: [light] } }
          - { id: dark, run: echo dark >> ~/ledger, continue_on: skipped }
          - { id: slow, run: echo slow >> ~/ledger }
          - { id: light, run: echo light >> ~/ledger }
          - { id: slice, depends: light, run: echo slice >> ~/ledger }
          - { id: bag, depends: slice, run: echo bag >> ~/ledger }
          - { id: wash, depends: dark, run: echo wash >> ~/ledger }
          - { run: echo never >> ~/ledger, preconditions: ["true", "false"] }
          - run: echo lines >> ~/ledger
            preconditions:
              - { eval: "$(printf 'a\\nb.c\\n')", expected: b.c }
              - { condition: "${flour}-bread", expected: "re:^wheat", negate: true }
        "#,
    );
    for (flour, ran) in [("rye", "dark lines slow wash"), ("wheat", "bag light slice wash")] {
        desk.write("ledger", "");
        desk.run(&format!("run bake flour={flour}")).exits(0);
        let mut ledger = ledger(&desk);
        ledger.sort();
        assert_eq!(ledger.join(" "), ran);
    }
}

#[test]
fn a_repeat_runs_to_its_limit_past_every_brake_and_is_then_out_of_budget() {
    let desk = imported(
        r#"
        type: chain
        params: rounds=3
        steps:
          - run: echo ${context.step.repeat_index} >> ~/ledger
            repeat_policy: { repeat: until, condition: "test $(wc -l < ~/ledger) = ${rounds}", limit: 52 }
          - run: echo done >> ~/ledger
        "#,
    );
    desk.run("run bake").exits(0);
    assert_eq!(ledger(&desk), ["0", "1", "2", "done"]);
    desk.write("ledger", "");
    desk.run("run bake rounds=99").exits(1);
    assert_eq!((desk.ending(), ledger(&desk).len()), ("budget-exhausted rounds".into(), 52));
}

#[test]
fn a_step_repeats_on_its_exit_code_its_success_or_its_output() {
    let count = "echo >> ~/ledger; n=$(wc -l < ~/ledger); echo $n";
    let cases = [
        ("test $n = 3", "repeat: until", "verified-complete"),
        ("test $n = 3 || exit 7", "repeat: while, exit_code: [7], interval_sec: 1, backoff: 1.1", "verified-complete"),
        ("test $n = 3 && exit 1; exit 7", "repeat: while, exit_code: [7]", "failed-unrecoverable"),
        ("test $n != 3", "repeat: while", "failed-unrecoverable"),
        ("true", "repeat: while, condition: $N, expected: 're:[12]'", "verified-complete"),
        ("false", "repeat: until, condition: '${N}', expected: 3", "failed-unrecoverable"),
    ];
    for (last, policy, ending) in cases {
        let desk = imported(&format!(
            "steps:\n  - run: {count}; {last}\n    output: N\n    repeat_policy: {{ {policy}, limit: 5 }}"
        ));
        desk.run("run bake");
        assert_eq!((ledger(&desk).len(), desk.ending().split(' ').next()), (3, Some(ending)), "{policy}");
    }
}

#[test]
fn failures_are_retried_or_passed_over_as_told_and_handlers_hear_how_the_run_ended() {
    let desk = imported(
        r#"
        type: chain
        params: code=0 open=yes
        preconditions: [{ condition: "${open}", expected: "yes" }]
        handler_on:
          init: { run: echo init >> ~/ledger }
          success: { run: echo success >> ~/ledger }
          failure: { run: "echo failure${LAST} >> ~/ledger" }
          abort: { run: echo abort >> ~/ledger }
          exit: { run: echo $DAG_RUN_STATUS >> ~/ledger }
        steps:
          - run: |
              echo try$code >> ~/ledger
              (echo "oven $code"; exit $code)
              echo passed >> ~/ledger
            retry_policy: { limit: 1, interval_sec: 0, exit_code: [4] }
            continue_on: { exit_code: [3], output: ["re:^oven 5$"] }
          - { run: echo last, output: LAST }
        "#,
    );
    let runs = [
        ("code=0", 0, "init try0 passed success succeeded"),
        ("code=3", 0, "init try3 success partially_succeeded"),
        ("code=5", 0, "init try5 success partially_succeeded"),
        ("code=4", 1, "init try4 try4 failure failed"),
        ("open=no", 1, "abort aborted"),
    ];
    for (param, code, ran) in runs {
        desk.write("ledger", "");
        desk.run(&format!("run bake {param}")).exits(code);
        assert_eq!(ledger(&desk).join(" "), ran);
    }
}

#[test]
fn a_script_stops_at_a_failure_where_dagu_would_and_nowhere_else() {
    let code = "false; echo on >> ~/ledger";
    let cases = [
        ("", format!("run: '{code}'"), false),
        ("", format!("run: '{code}', stdout: log"), false),
        ("", format!("run: ['true', '{code}']"), false),
        ("shell: sh", format!("run: '{code}'"), false),
        ("shell: bash", format!("run: '{code}'"), false),
        ("", format!("run: '{code}', shell: sh"), true),
        ("", format!("run: '{code}', shell: sh, stdout: log"), true),
        ("", format!("run: '{code}', shell: bash"), true),
        ("", format!("run: ['true', '{code}'], shell: sh"), true),
        ("", format!("run: \"#!/bin/sh\\n{code}\", working_dir: ."), true),
        ("", format!("run: 'true', preconditions: ['{code}']"), true),
    ];
    for (top, step, goes_on) in cases {
        let desk = imported(&format!("{top}\nsteps: [{{ {step} }}]"));
        desk.write("ledger", "");
        desk.run("run bake").exits(i32::from(!goes_on));
        assert_eq!(ledger(&desk) == ["on"], goes_on, "{top} {step}");
    }
}

#[test]
fn a_runbooks_command_goes_on_after_a_failure_as_in_a_plain_shell() {
    let step = "{ id: mix, type: script, depends_on: [], command: 'false; echo on >> ~/ledger' }";
    let desk = imported(&format!("name: bake\ndescription: Baked.\nsteps: [{step}]"));
    desk.run("run bake").exits(0);
    assert_eq!(ledger(&desk), ["on"]);
}

#[test]
fn output_reaches_files_and_artifacts_even_from_a_step_that_fails() {
    let desk = imported(
        r#"
        type: chain
        working_dir: .
        steps:
          - { id: taste, run: "echo burnt; echo smoke >&2; false", continue_on: failed, stdout: { artifact: notes/taste.txt }, stderr: ledger }
          - { run: "echo crumb", stdout: ledger, output: CRUMB }
          - shell: bash
            working_dir: manifests
            run: |
              words=(${CRUMB} ${taste.exit_code} "${PWD##*/}")
              echo "${words[@]}" | cat - "$DAG_RUN_ARTIFACTS_DIR/notes/taste.txt" ${taste.stdout} >> ~/ledger
        "#,
    );
    desk.run("run bake").exits(0);
    assert_eq!(ledger(&desk), ["smoke", "crumb", "crumb 1 manifests", "burnt", "burnt"]);
}

#[test]
fn a_push_back_does_the_step_again_with_dagus_variables() {
    let desk = imported(
        r#"
        handler_on:
          wait: { run: echo "waiting for $DAG_WAITING_STEPS" >> ~/ledger }
        steps:
          - { id: mix, run: sh ~/mix.sh }
          - { id: taste, depends: mix, run: "true", approval: { prompt: Good?, input: [NOTE], rewind_to: mix } }
          - { depends: taste, run: echo sold >> ~/ledger }
        "#,
    );
    let script = r#"echo "[$DAG_PUSHBACK_ITERATION|$NOTE|$(cat "${DAG_PUSHBACK_PREVIOUS_STDOUT_FILE:-/dev/null}")]" >> ~/ledger
        printenv DAG_PUSHBACK > ~/push-back; echo "dough$DAG_PUSHBACK_ITERATION""#;
    desk.write("mix.sh", script);
    desk.answer("run bake", "push-back more \"salt\"\npush-back less\napprove\n").exits(0);
    let waits = "waiting for taste";
    assert_eq!(ledger(&desk), ["[||]", waits, "[1|more \"salt\"|dough]", waits, "[2|less|dough1]", waits, "sold"]);
    let told: Value = serde_json::from_str(&desk.read("push-back")).unwrap();
    assert_eq!(json!([told["iteration"], told["by"], told["inputs"]]), json!([2, "ana", {"NOTE": "less"}]));
    assert_eq!(told["history"][0]["inputs"]["NOTE"], "more \"salt\"");
}

#[test]
fn an_agent_gets_its_prompt_and_its_answer_reaches_a_command_as_data() {
    let desk = Desk::new();
    desk.configure(
        "[agents.local]\nkind = 'command'\ncommand = ['sh', '-c', 'cat >&2; echo \"{\\\"loaf\\\": \\\"a; b\\\"}\"']",
    );
    let workflow = r#"
        type: chain
        steps:
          - { id: plan, action: harness.run, with: { provider: codex, prompt: "Fill in {{ loaf }}." }, stdout: ~/ledger }
          - run: printf '%s|' ${plan.output.loaf} >> ~/ledger
        "#;
    desk.write("bake.yaml", workflow);
    desk.run("import bake.yaml --agent local").exits(0);
    desk.run("run bake").exits(0);
    assert_eq!(ledger(&desk), [r#"{"loaf": "a; b"}"#, "a; b|"]);
    desk.run("logs bake").with("Fill in {{ loaf }}.");
}

#[test]
fn a_workflow_with_no_type_stops_before_the_step_after_a_failure() {
    let desk = imported("steps:\n  - command: sleep 0.3; false\n  - command: echo binned >> ~/ledger");
    desk.write("ledger", "");
    desk.run("run bake").exits(1);
    assert_eq!(desk.read("ledger"), "");
}

#[test]
fn a_dagu_1_workflow_works_out_its_defaults_but_never_runs_a_typed_value() {
    let desk = imported(
        r#"
        timeoutSec: 60
        params: DAY=`echo Monday | tr M m` SHELF="${HOME}/`echo top`"
        env: { LABEL: "rye-`echo 2`" }
        steps:
          - command: sh -u
            script: |
              echo "${DAY}" "${LABEL}" >> ledger
              test "${SHELF}" = "$HOME/top"
        "#,
    );
    desk.run("run bake").exits(0);
    desk.run("run bake DAY=`id`").exits(0);
    assert_eq!(ledger(&desk), ["monday rye-2", "`id` rye-2"]);
}

#[test]
fn an_exec_gives_its_program_each_argument_as_one_word() {
    let desk = imported(
        r#"
        working_dir: .
        params: { loaf: "a; b" }
        env: { TIN: round tin }
        steps:
          - { action: exec, with: { command: printf, args: ['%s|', "${params.loaf}", $TIN, "it's $1 *", 2] }, stdout: ledger }
        "#,
    );
    desk.run("run bake").exits(0);
    assert_eq!(ledger(&desk), ["a; b|round tin|it's $1 *|2|"]);
}

/// Imports a runbook whose first step lists `loaves`, and whose other steps are `steps`. Its agent runs `model`, which
/// finds the prompt in `$prompt`.
fn with_loaves(loaves: &Value, steps: &str, model: &str) -> Desk {
    let desk = Desk::new();
    desk.write("model.sh", &format!("prompt=$(cat)\n{model}"));
    desk.configure(&format!("[agents.default]\nkind = 'command'\ncommand = ['sh', {:?}]", desk.path("model.sh")));
    desk.write("given.json", &json!({ "loaves": loaves }).to_string());
    desk.write("loaves.schema.json", r#"{"properties": {"loaves": {"type": "array"}}}"#);
    desk.write("weight.schema.json", r##"{"required": ["grams"], "properties": {"grams": {"$ref": "#/$defs/n"}}, "$defs": {"n": {"type": "integer"}}}"##);
    let list = "{ id: list, type: script, depends_on: [], command: cp given.json loaves.json, \
                output: [{ file: loaves.json, schema: loaves.schema.json }] }";
    desk.write("bake.yaml", &format!("name: bake\ndescription: Weighed.\nsteps:\n- {list}\n{steps}"));
    desk.run("import bake.yaml").exits(0);
    desk
}

const WEIGH: &str = "- id: weigh\n  depends_on: [list]\n  input: [{ from_step: list, schema: loaves.schema.json }]\n  \
                     output: [{ file: 'weight_{id}.json', schema: weight.schema.json }]\n";
const IN_PARALLEL: &str = "  parallel: { enabled: true, max_instances: 2, item_key: name }\n";
const TELL: &str = "- { id: tell, type: script, depends_on: [weigh], command: grep grams weight_*.json > ledger }\n";
const WEIGHTS: [&str; 2] = [r#"weight_rye.json:{"grams":3}"#, r#"weight_spelt.json:{"grams":5}"#];

fn weights(desk: &Desk) -> Vec<String> {
    ledger(desk).iter().map(|line| line.replace(' ', "")).collect()
}

#[test]
fn a_parallel_agent_writes_a_file_for_each_item_and_later_steps_get_them() {
    let label = "- id: label\n  type: agent\n  prompt: Label it.\n  depends_on: [weigh]\n  \
                 input: [{ from_step: weigh, schema: weight.schema.json }]\n  \
                 output: [{ file: 'labels/{id}.md', schema: weight.schema.json }]\n";
    let steps = format!("{WEIGH}{IN_PARALLEL}  type: agent\n  prompt: Weigh {{id}}.\n{TELL}{label}{IN_PARALLEL}");
    let model = r#"case $prompt in
        *rye*spelt*) exit 1 ;;
        *Label*'"grams":3'*rye*) echo 'A "light" one' ;;
        *Label*) echo Heavy ;;
        *rye*) echo '{"grams": 3}' ;;
        *) echo '{"grams": 5}' ;;
    esac"#;
    let desk = with_loaves(&json!([{ "name": "rye" }, { "name": "spelt" }]), &steps, model);
    desk.run("run bake").exits(0);
    assert_eq!(weights(&desk), WEIGHTS);
    assert_eq!([desk.read("labels/rye.md"), desk.read("labels/spelt.md")], ["A \"light\" one\n", "Heavy\n"]);
}

#[test]
fn an_agent_with_no_list_names_its_own_files_and_each_is_checked() {
    let steps = format!("{WEIGH}  prompt: Weigh them.\n{TELL}");
    let answers = [
        (r#"{"rye": {"grams": 3}, "spelt": {"grams": 5}}"#, &WEIGHTS[..]),
        (r#"{"rye": {"grams": "some"}}"#, &[]),
        (r#"{"x/../../rye": {"grams": 3}}"#, &[]),
    ];
    for (answer, written) in answers {
        let desk = with_loaves(&json!([]), &steps, &format!("echo '{answer}'"));
        desk.write("ledger", "");
        desk.run("run bake").exits(i32::from(written.is_empty()));
        assert_eq!(weights(&desk), written);
    }
}

#[test]
fn a_parallel_script_runs_for_each_item_whose_name_is_a_plain_word_of_its_own() {
    let command = r#"printf '{"grams":%d}' $(printf {id} | wc -c) > weight_{id}.json"#;
    let steps = format!("{WEIGH}{IN_PARALLEL}  type: script\n  command: |\n    {command}\n{TELL}");
    for (loaves, written) in
        [(json!(["rye", { "id": "spelt" }]), &WEIGHTS[..]), (json!(["../rye"]), &[]), (json!(["rye", "rye"]), &[])]
    {
        let desk = with_loaves(&loaves, &steps, "exit 1");
        desk.write("ledger", "");
        desk.run("run bake").exits(i32::from(written.is_empty()));
        assert_eq!(weights(&desk), written);
    }
}

#[test]
fn an_inventory_gets_the_vars_and_the_user_of_the_project_above_it() {
    let desk = Desk::empty();
    desk.write("ops/ansible.cfg", "[defaults]\nremote_user = baker\n");
    desk.write("ops/group_vars/ovens.yml", "ansible_port: 2200\n");
    desk.write("ops/inventory/hosts", "[ovens]\ndeck\n");
    desk.write("ops/inventory/more/hosts.yml", "ovens: { hosts: { rack: } }\n");
    let tables = |path: &str| desk.run(&format!("import {path}")).exits(0).stdout;
    assert!(tables("ops/inventory/hosts").contains("ssh://baker@deck:2200"));
    let both = tables("ops/inventory/more/..");
    assert!(both.contains("ssh://baker@deck:2200") && both.contains("ssh://baker@rack:2200"), "{both}");
}
