use std::fs;
use std::path::Path;

use super::prose::{self, Approval};
use crate::{Imported, MANIFEST, Options, Source, Surroundings, import};

const EVERY_KEY: &str = include_str!("every-key.yaml");
const HEAD: &str = "name: n\ndescription: D.\n";

fn neighbour(path: &str) -> Result<String, String> {
    Ok(match path {
        "any.json" => r#"{"type": "object"}"#,
        "list.json" => r#"{"properties": {"queues": {"type": "array"}}}"#,
        "plan.json" => r#"{"required": ["server", "command"], "properties": {"command": {"type": "string"}}}"#,
        "far.json" => r#"{"$ref": "any.json"}"#,
        "prompts/rank.md" => "\u{feff}Rank the queues of {relay}, as in {{ this }}.\r\n",
        _ => return Err("it does not exist".into()),
    }
    .into())
}

fn options(flags: &[(&str, &str)]) -> Options {
    let given = |flag| flags.iter().filter(move |(name, _)| *name == flag).map(|(_, value)| value.to_string());
    Options {
        name: "mail".into(),
        gates: given("gate").collect(),
        applies: given("apply").collect(),
        no_gates: given("no-gates").next().is_some(),
        untils: given("until").filter_map(|it| it.split_once('=').map(|(a, b)| (a.into(), b.into()))).collect(),
        surroundings: Surroundings {
            hosts: vec!["mx1".into(), "mx2".into()],
            files: vec!["bin".into()],
            ..Surroundings::default()
        },
        ..Options::default()
    }
}

fn imported(text: &str, flags: &[(&str, &str)]) -> Result<Imported, String> {
    let source =
        Source { path: Path::new("runbook.yaml"), folder: Path::new("/srv/mail"), text, neighbour: &neighbour };
    import(&source, &options(flags)).map_err(|problems| problems.iter().map(|it| format!("{it}\n")).collect())
}

/// What `loopbot check` finds wrong.
fn errors(imported: &Imported) -> String {
    let scratch = tempfile::tempdir().unwrap();
    for (name, text) in &imported.files {
        let path = scratch.path().join("mail").join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }
    let problems = loopbot_manifest::load(&scratch.path().join("mail"), None).err().unwrap_or_default();
    problems.iter().filter(|it| it.is_error()).map(|it| format!("{it}\n")).collect()
}

fn manifest(steps: &str, flags: &[(&str, &str)]) -> String {
    let imported = imported(&format!("{HEAD}{steps}"), flags).unwrap();
    assert_eq!(errors(&imported), "");
    imported.files[MANIFEST].clone()
}

const GATES: &[(&str, &str)] = &[("gate", "ask"), ("apply", "do"), ("gate", "publish_ok")];

#[test]
fn every_key_is_translated_or_spoken_of() {
    let imported = imported(EVERY_KEY, GATES).unwrap();
    assert_eq!(errors(&imported), "");
    let shown = imported.files.iter().filter(|(name, _)| !name.starts_with("schemas/") && *name != "put.sh");
    let files = shown.map(|(name, text)| format!("=== {name}\n{text}"));
    let differences = imported.differences.iter().map(|it| format!("{:?} {}\n", it.lines, it.text));
    let warnings = imported.warnings.iter().map(|it| format!("{it}\n"));
    insta::assert_snapshot!(files.chain(["===\n".into()]).chain(differences).chain(warnings).collect::<String>());
}

#[test]
fn a_file_saved_on_windows_gives_the_same_loop() {
    let windows = format!("\u{feff}{}", EVERY_KEY.replace('\n', "\r\n"));
    assert_eq!(imported(&windows, GATES).unwrap().files, imported(EVERY_KEY, GATES).unwrap().files);
}

#[test]
fn each_refusal_names_its_line_and_the_fix() {
    let ask = "- { id: ask, depends_on: [], prompt: Ask the operator. }";
    let cases: &[(&str, &[(&str, &str)])] = &[
        ("- { id: a, prompt: P }", &[]),
        ("- { id: a, depends_on: [a], prompt: P }", &[]),
        ("- { id: a, depends_on: [b], prompt: P }", &[]),
        ("- { id: a, depends_on: [], prompt: P }\n- { id: a, depends_on: [], prompt: P }", &[]),
        ("- { id: a, depends_on: [], command: ls }", &[]),
        ("- { id: a, depends_on: [], type: script, command: ls, prompt: P }", &[]),
        ("- { id: a, depends_on: [], type: scirpt, command: ls }", &[]),
        ("- { id: a, depends_on: [], prompt_file: gone.md }", &[]),
        ("- { id: a, depends_on: [], prompt: P, condition: ' ', parallel: { enabled: yes }, quality_check: {} }", &[]),
        ("- { id: a, depends_on: [], prompt: P, input: [{ from_step: b, schema: far.json }] }", &[]),
        ("- { id: a, depends_on: [], prompt: P, output: [{ file: ../a.json, schema: any.json }] }", &[]),
        ("- { id: a, depends_on: [], prompt: P, output: [{ file: /etc/a.json, schema: any.json }] }", &[]),
        ("- { id: a, depends_on: [], type: loop, goal: G, max_iterations: 0, body: [] }", &[]),
        ("- { id: a, depends_on: [], type: loop, goal: G, body: [] }", &[]),
        (ask, &[]),
        (ask, &[("gate", "aks")]),
        (ask, &[("apply", "ask")]),
        (ask, &[("gate", "ask"), ("until", "ask=true")]),
        (&format!("{ask}\n- {{ id: approve_too, depends_on: [ask], prompt: P }}"), &[("gate", "ask")]),
        (&format!("{ask}\n- {{ id: do, depends_on: [ask], prompt: P }}"), &[("gate", "ask"), ("apply", "do")]),
        (
            "- { id: ask, depends_on: [], prompt: Write the answer to yes.json }\n\
             - { id: do, depends_on: [ask], type: script, command: test -e yes.json }",
            &[("gate", "ask")],
        ),
    ];
    let said = |&(steps, flags): &(&str, _)| {
        format!("{steps}\n{}\n", imported(&format!("{HEAD}steps:\n{steps}\n"), flags).map(drop).unwrap_err())
    };
    insta::assert_snapshot!(cases.iter().map(said).collect::<String>());
}

#[test]
fn steps_run_one_by_one_unless_their_dependencies_are_the_same() {
    let step = |(id, needs)| format!("- {{ id: {id}, depends_on: {needs}, type: script, command: ls }}\n");
    let steps = [("end", "[x, y]"), ("a", "[]"), ("b", "[]"), ("x", "[b]"), ("y", "[b]")].map(step).concat();
    let manifest = manifest(&format!("steps:\n{steps}"), &[]);
    let order: Vec<_> =
        manifest.lines().map(str::trim).filter(|it| it.contains("id:") || it.contains("needs")).collect();
    assert_eq!(order, ["- id: a", "- id: b", "- id: x", "- id: y", "needs: [b]", "- id: end", "needs: [x, y]"]);
}

#[test]
fn any_word_is_a_params_type() {
    for (kind, description, written) in [
        ("integer", "Defaults to 3", "type: integer, default: 3"),
        ("Float", "Defaults to 0.5", "type: number, default: 0.5"),
        ("bool", "Defaults to true", "type: boolean, default: true"),
        ("array", "Defaults to 'a, b'", "type: list, default: [a, b]"),
        ("string[]", "Some", "type: list, required: false"),
        ("object", "Some", "type: string, required: false"),
    ] {
        let param = format!("{{ name: p, type: '{kind}', required: false, description: \"{description}\" }}");
        let manifest =
            manifest(&format!("input_params: [{param}]\nsteps: [{{ id: a, depends_on: [], prompt: P }}]"), &[]);
        assert!(manifest.contains(&format!("p: {{ {written}, ")), "{manifest}");
    }
}

#[test]
fn a_param_in_the_name_of_an_agents_file_is_filled_in_for_a_script() {
    let steps = "input_params: [{ name: relay, type: string }]\nsteps:\n\
                 - { id: a, depends_on: [], prompt: P, output: [{ file: 'of_{relay}.json', schema: any.json }] }\n\
                 - { id: b, depends_on: [a], type: script, command: mail }";
    let manifest = manifest(steps, &[]);
    assert!(manifest.contains("artifact: of_relay.json") && manifest.contains("PARAM_RELAY"), "{manifest}");
    assert!(!manifest.contains("for_each"), "{manifest}");
}

#[test]
fn a_file_for_each_item_is_refused_if_nothing_can_say_what_the_items_are() {
    for (keys, words) in [
        ("type: script, command: ls, output: [{ file: '{id}.json', schema: any.json }]", "has no list of items"),
        ("prompt: P, output: [{ file: '{site}/{id}.json', schema: any.json }]", "more than one `{name}`"),
        ("prompt: P, input: [{ file: '{id}.json', schema: any.json }]", "no earlier step writes the files"),
    ] {
        let said = imported(&format!("{HEAD}steps: [{{ id: a, depends_on: [], {keys} }}]"), &[]).map(drop).unwrap_err();
        assert!(said.contains(words), "{said}");
    }
}

#[test]
fn an_until_may_ask_whether_a_script_passed() {
    let steps = "steps:\n- { id: l, depends_on: [], type: loop, goal: G, max_iterations: 60, body: [\
                 { id: t, depends_on: [], type: script, command: make }] }";
    let manifest = manifest(steps, &[("until", "l=steps.t.ok")]);
    assert!(manifest.contains("allow_failure: true") && manifest.contains("rounds: 60 }"), "{manifest}");
    assert!(!manifest.contains("agent:"), "{manifest}");
}

#[test]
fn a_nested_step_reads_what_the_outer_loop_last_wrote() {
    let look = |id, needs| {
        format!(
            "{{ id: {id}, depends_on: {needs}, type: script, command: ls, output: [{{ file: s.json, schema: any.json }}] }}"
        )
    };
    let inner =
        "{ id: i, depends_on: [], type: loop, goal: G, body: [{ id: r, depends_on: [], prompt: Read s.json }] }";
    let outer =
        format!("{{ id: o, depends_on: [first], type: loop, goal: G, body: [{inner}, {}] }}", look("again", "[i]"));
    let manifest = manifest(&format!("steps: [{}, {outer}]", look("first", "[]")), &[]);
    assert!(
        manifest.contains("steps.again.output if steps.again is defined and steps.again.ok else steps.first.output")
    );
}

#[test]
fn a_prompt_that_asks_for_a_change_is_told_from_one_that_only_looks() {
    let changes = [
        "SSH to {host} and restart haproxy",
        "Use ssh to delete the old dumps.",
        "On {host} run `sudo systemctl restart cron`.",
        "If it does not answer, restart it.",
        "List the large logs, then truncate them. Do not change anything else.",
        "Steps:\n1. Look at the disk\n2. Clean up /var/tmp",
        "Please stop the worker service and report back.",
        "Run the commands listed in plan.json.",
        "Execute the plan. If told to skip, do NOT execute.",
        "Append the new key to /etc/keys.",
        "Do not touch the tests, but fix the\nsource until they pass.",
        "Bring the service back up.",
        "Restart haproxy on lb1. Change nothing else.",
        "Restart haproxy. Make no changes to its config.",
        "Delete the old dumps on db2. Do not touch anything on db1.",
        "Run certbot renew.",
        "Set vm.swappiness to 10.",
        "Turn off swap.",
        "Make sure cron is running, starting it if need be.",
    ];
    let looks = [
        "SSH to {host} and check whether nginx is running.",
        "Find out why it failed. Do not restart, stop or delete anything.",
        "Never:\n- restart the database\n- delete files",
        "Propose commands to stop the worker and delete its logs.",
        "Write a plan to free disk space and restart the service.",
        "Restart the service if needed. Do NOT execute anything: only write the commands.\nDo not execute anything.",
        "Report the uptime, restart count and mount points.",
        "Start by reading the service's log. Remove duplicates from the list.",
        "Fix the typos in the summary, and write it to notes.md.",
        "Run `df -h` and systemctl status nginx.",
        "Decide whether we should upgrade the kernel or patch the driver.",
        "Do not\nrestart nginx.",
        "Perform a health check of the server.",
    ];
    let missed: Vec<_> = changes.iter().filter(|prompt| prose::change(prompt).is_none()).collect();
    let mistaken: Vec<_> = looks.iter().filter_map(|prompt| prose::change(prompt)).collect();
    assert!(missed.is_empty() && mistaken.is_empty(), "{missed:#?} {mistaken:#?}");
}

#[test]
fn approvals_are_known_by_their_words() {
    let how = |id, text| prose::approval(id, text).map(|(how, _)| how);
    for text in [
        "Ask the user whether to go on.",
        "Wait for\nconfirmation.",
        "Get sign-off from the DBA.",
        "Do not proceed until the operator says yes.",
        "Pause here until a human has looked.",
        "The on-call must confirm.",
        "read -p 'Sure? ' answer",
    ] {
        assert_eq!(how("step", text), Some(Approval::IsAskedFor), "{text}");
    }
    assert_eq!(how("approve-plan", "Show it."), Some(Approval::IsAskedFor));
    assert_eq!(how("tell", "List the approved changes."), Some(Approval::IsMentioned));
    for text in [
        "Ask for permission before deleting anything.",
        "Show the list, and ask before continuing.",
        "Only continue if they say yes.",
        "Get the OK from whoever is on duty.",
        "Require confirmation before proceeding.",
        "Let the user decide whether to proceed.",
    ] {
        assert!(how("review", text).is_some(), "{text}");
    }
    for text in ["Confirm that nginx is up.", "Wait for the service to start.", "Check the file's permissions."] {
        assert_eq!(how("aggregate", text), None, "{text}");
    }
}

#[test]
fn only_a_plainly_stated_default_is_taken() {
    for (description, default) in [
        ("The list, defaults to etc/hosts.ini.", Some("etc/hosts.ini")),
        ("Percent (default: 90)", Some("90")),
        ("Default is 'two words' for now", Some("two words")),
        ("Defaults to the first host", None),
        ("Defaults to none", None),
        ("The default route", None),
    ] {
        assert_eq!(prose::stated_default(description), default, "{description}");
    }
}

#[test]
fn a_file_counts_as_written_only_if_it_is_the_target() {
    let prompt = "Create a summary of the errors in app.log. Save it as out/errors.md. Do not write to old.json.";
    assert_eq!(prose::files(prompt), [("app.log", false), ("out/errors.md", true), ("old.json", false)]);
}

#[test]
fn mutated_runbooks_never_panic() {
    let mut accepted = 0;
    for text in crate::inventory::tests::mutations(EVERY_KEY, 1500) {
        accepted += usize::from(imported(&text, GATES).is_ok());
        accepted += usize::from(imported(&text, &[("no-gates", ""), ("until", "drain=steps.look_again.ok")]).is_ok());
    }
    assert!(accepted > 300, "only {accepted} got past the reader");
}

#[test]
fn a_prompt_in_another_language_is_not_taken_to_be_no_approval() {
    let script = "{ id: tun, type: script, command: reboot, depends_on: [frage] }";
    let book = |prompt: &str| format!("{HEAD}steps: [{{ id: frage, prompt: '{prompt}', depends_on: [] }}, {script}]");
    for prompt in
        ["Frag den Betreiber, ob er einverstanden ist, bevor es weitergeht.", "オペレーターに確認してください。"]
    {
        assert!(imported(&book(prompt), &[]).unwrap_err().contains("`frage` is not in English"), "{prompt}");
        assert!(
            imported(&book(prompt), &[("gate", "frage")]).is_ok()
                && imported(&book(prompt), &[("no-gates", "")]).is_ok()
        );
    }
    assert!(imported(&book("Summarize uptime."), &[]).is_ok());
}
