mod versions;

use std::path::Path;

use loopbot_manifest::Problem;

use crate::{Imported, MANIFEST, Options, Source};

const EVERYTHING: &str = include_str!("everything.yaml");

fn import(text: &str) -> Result<Imported, Vec<Problem>> {
    let neighbour = |name: &str| match name {
        "order.json" => Ok(r#"{"properties": {"sacks": {"type": "integer"}}}"#.to_owned()),
        _ => Err("it is not there".to_owned()),
    };
    let source = Source { path: Path::new("bake.yaml"), folder: Path::new("/srv/dags"), text, neighbour: &neighbour };
    crate::import(&source, &Options { name: "bake".into(), ..Options::default() })
}

/// Returns the errors that `loopbot check` finds in the imported manifest.
fn mistakes(imported: &Imported) -> Vec<Problem> {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join(MANIFEST), &imported.files[MANIFEST]).unwrap();
    loopbot_manifest::load(folder.path(), None).err().into_iter().flatten().filter(Problem::is_error).collect()
}

#[test]
fn every_key_reaches_a_manifest_that_passes_its_check() {
    let imported = import(EVERYTHING).unwrap();
    assert_eq!((mistakes(&imported), &imported.warnings), (Vec::new(), &Vec::new()));
    let files = imported.files.iter().map(|(name, text)| format!("== {name}\n{text}\n"));
    let differences = imported.differences.iter().map(|it| format!("{:?} {}\n", it.lines, it.text));
    let agents = imported.agents.iter().map(|agent| format!("{agent:?}\n"));
    insta::assert_snapshot!(files.chain(differences).chain(agents).collect::<String>());
}

#[test]
fn params_are_read_in_every_shape() {
    let sacks = "sacks: { type: string, default: \"2\" }";
    let typed = "sacks: { type: integer, default: 2 }";
    let shapes = [
        ("rye \"two sacks\"", "arg1: { type: string, default: rye }\n  arg2: { type: string, default: two sacks }"),
        (
            "sacks=2 note=\"it's#1\"",
            "sacks: { type: string, default: \"2\" }\n  note: { type: string, default: it's#1 }",
        ),
        ("[sacks=2]", sacks),
        ("{ sacks: 2 }", sacks),
        ("[{ sacks: 2 }]", sacks),
        ("[{ name: rye }]", "name: { type: string, default: rye }"),
        ("[{ name: sacks, type: integer, default: '2' }]", typed),
        ("[{ name: sacks, required: true }]", "sacks: { type: string }"),
        (
            "{ type: object, properties: { sacks: { maxLength: 2 } } }",
            "sacks: { type: string, max_length: 2, required: false }",
        ),
        ("{ schema: order.json, values: { sacks: 2 } }", typed),
    ];
    for (shape, written) in shapes {
        let imported = import(&format!("params: {shape}\nsteps: [{{ run: bake }}]")).unwrap();
        let manifest = &imported.files[MANIFEST];
        assert!(manifest.contains(&format!("params:\n  {written}\nenv:")), "{shape}\n{manifest}");
        assert_eq!(mistakes(&imported), []);
    }
}

#[test]
fn a_param_that_may_be_read_as_code_is_typed_only_as_a_plain_word() {
    let dagu = "params: path=/srv note=none\nenv: { AT: '${path}/x' }\nsteps: [{ run: 'ssh oven ls ${AT}' }, { run: 'echo ${note}' }]";
    let runbook = "name: n\ndescription: D.\ninput_params: [{ name: path }, { name: note }]\n\
                   steps: [{ id: a, type: script, depends_on: [], command: 'ssh oven ls {path}' }]";
    for text in [dagu, runbook] {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join(MANIFEST), &import(text).unwrap().files[MANIFEST]).unwrap();
        let params = loopbot_manifest::load(folder.path(), None).unwrap().snapshot.manifest.params;
        assert_eq!(params["note"].typed, loopbot_model::Typed::Anything);
        let loopbot_model::Typed::Matching(pattern) = &params["path"].typed else { panic!("{params:?}") };
        let values = ["/var/log/app-1", "/; reboot", "$(reboot)", "-oProxyCommand=reboot", "a\nreboot"];
        assert_eq!(
            values.map(|it| regex::Regex::new(pattern).unwrap().is_match(it)),
            [true, false, false, false, false]
        );
    }
}

#[test]
fn what_cannot_be_translated_is_refused_by_name_and_line() {
    let files = [
        "container: { image: alpine }\nsteps:\n  - run: bake\n    retry_polcy: { limit: 1 }\n    parallel: [a, b]",
        "steps:\n  - action: http.request\n    with: { url: x }\n  - call: other",
        "steps:\n  - id: a\n    run: bake\n    depends: b\n  - id: b\n    run: bake\n    depends: [a, c]",
        "type: chain\nsteps:\n  - id: a\n    run: bake\n  - id: a\n    run: bake\n    depends: a",
        "steps:\n  - id: a\n    action: human.task\n    timeout_sec: 5\n    with:\n      prompt: Go?\n      push_back: { rewind_to: a }\n      form: { properties: { n: { type: array } } }",
        "schedule: ['0 1 * * *', '5 2 * * *']\nsteps:\n  - run: bake ${context.trigger.actor}\n    stdout: { artifact: ../x }",
        "schedule: { start: '0 1 * * *', stop: '0 2 * * *' }\nparams: [{ name: n, required: true }]\nsteps: [bake]",
        "params: { schema: lost.json }\nenv: { LOOP_X: 1 }\nsteps:\n  - run: bake\n    preconditions: [{ condition: $X, expected: 're:(' }]",
        "params: n=1\nsteps:\n  - shell: python3\n    run: print(${params.n})\n  - run: echo '${params.n}",
        "handler_on:\n  exit: { action: harness.run, with: { prompt: Why? } }\nsteps:\n  - action: harness.run\n    with: { prompt: Why? }",
        "params: [{ name: n, pattern: '(?=a)' }]\nsteps:\n  - run: bake\n    output_schema: { required: 3 }",
        "version: 1\nobjective: Baked.\nsteps: []",
        "- hosts: all\n  tasks: []",
        "services: { web: { image: nginx } }",
        "# nothing yet",
    ];
    let said = |text: &&str| import(text).unwrap_err().iter().map(|problem| format!("{problem}\n")).collect::<String>();
    insta::assert_snapshot!(files.iter().map(said).collect::<Vec<_>>().join("\n"));
}

#[test]
fn a_reference_to_nothing_stays_as_it_is_and_warns() {
    let imported =
        import("steps:\n  - id: a\n    run: bake\n  - run: echo '${a.output} ${params.x}'\ntype: graph").unwrap();
    assert!(imported.files[MANIFEST].contains("run: echo '${a.output} ${params.x}'"));
    assert_eq!(imported.warnings.iter().map(|warning| warning.line).collect::<Vec<_>>(), [Some(4), Some(4)]);
}

#[test]
fn variables_that_double_each_other_are_refused_before_they_fill_the_memory() {
    let doubling: String = (1..60).map(|n| format!("  - V{n}: ${{V{0}}}${{V{0}}}\n", n - 1)).collect();
    let refusals = import(&format!("env:\n  - V0: x\n{doubling}steps: [bake]")).unwrap_err();
    assert!(refusals.iter().any(|refusal| refusal.message == "`env` grows to over 128 KiB"));
}

#[test]
fn a_file_that_is_cut_short_or_garbled_is_imported_or_refused_with_a_reason() {
    let lines: Vec<_> = EVERYTHING.lines().collect();
    let odd = ["", "[]", "{}", "-1", "99999999999999999999", "\"é${\"", "\"'$(`\"", "[[a]]", "{ a: b }", "${context.}"];
    let with = |at: usize, line: &str| [&lines[..at], &[line], &lines[at + 1..]].concat().join("\n");
    let cut = (0..EVERYTHING.len()).step_by(11).map(|end| EVERYTHING[..end].to_owned());
    let dropped = (0..lines.len()).map(|at| with(at, ""));
    let keys = lines.iter().enumerate().filter_map(|(at, line)| Some((at, line.split_once(':')?.0)));
    let garbled = keys.flat_map(|(at, key)| odd.map(|value| with(at, &format!("{key}: {value}"))));
    let mut imported = 0;
    for text in cut.chain(dropped).chain(garbled) {
        match import(&text) {
            Ok(_) => imported += 1,
            Err(problems) => {
                let is_a_reason = |it: &Problem| it.is_error() && it.message != "this file cannot be translated";
                assert!(problems.iter().any(is_a_reason), "{text}");
            }
        }
    }
    assert!(imported > 100, "only {imported} got as far as a manifest");
}
