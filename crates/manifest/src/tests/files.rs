//! Finding manifests, and the files of a snapshot.

use std::os::unix::fs::{PermissionsExt, symlink};

use super::*;
use crate::find;

fn with_script() -> String {
    format!("{HEAD}steps: [{{ id: a, script: ./bin/../a.sh }}]")
}

fn names(checked: &Checked) -> Vec<&str> {
    checked.snapshot.files.keys().map(String::as_str).collect()
}

#[test]
fn find_lists_loops_by_name_and_skips_the_rest() {
    let scratch = Scratch::new();
    for name in
        ["c.yml", "a.yaml", "a.yml", "b/loop.yaml", ".d.yaml", "#e.yaml", "a.yaml~", "f/x.yaml", "loop.schema.json"]
    {
        scratch.write(name, "not even read");
    }
    let found: Vec<_> = find(scratch.0.path()).unwrap().into_iter().map(|it| (it.name.to_string(), it.path)).collect();
    let expected = [("a", "a.yaml"), ("b", "b/loop.yaml"), ("c", "c.yml")];
    assert_eq!(found, expected.map(|(name, path)| (name.to_owned(), scratch.path(path))));
    assert!(find(&scratch.path("nowhere")).unwrap_err().message.contains("cannot list"));
}

#[test]
fn two_files_for_one_loop_are_both_refused() {
    let scratch = Scratch::new();
    for name in ["x.yaml", "x/loop.yml"] {
        scratch.write(name, format!("{HEAD}steps: [{{ id: a, run: x }}]"));
    }
    assert!(said(&scratch.load("x.yaml").unwrap_err()).contains("x/loop.yml is also a manifest for `x`"));
    assert!(said(&scratch.load("x").unwrap_err()).contains("x.yaml is also a manifest for `x`"));
}

#[test]
fn a_lone_manifest_takes_only_the_files_that_it_names() {
    let scratch = Scratch::new();
    scratch.write("x.yaml", with_script().replace(" }]", ", schema: s.yaml }]"));
    scratch.write("s.yaml", "type: object");
    scratch.write("other.yaml", "");
    fs::set_permissions(scratch.write("a.sh", "true\n"), fs::Permissions::from_mode(0o755)).unwrap();
    let checked = scratch.load("x.yaml").unwrap();
    assert_eq!(names(&checked), ["a.sh", "s.yaml", "x.yaml"]);
    assert!(checked.snapshot.files["a.sh"].executable && !checked.snapshot.files["x.yaml"].executable);
    let step = checked.snapshot.manifest.steps[0].as_task().unwrap();
    assert_eq!(step.kind, loopbot_model::TaskKind::Shell(loopbot_model::Code::File("a.sh".into())));
    assert_eq!(step.schema, Some(serde_json::json!({ "type": "object" })));
}

#[test]
fn a_folder_is_taken_whole_even_from_a_config_map() {
    let scratch = Scratch::new();
    scratch.write("x/..2026/loop.yaml", with_script());
    for name in ["x/..2026/a.sh", "x/..2026/lib/b.sh", "x/.git/HEAD"] {
        scratch.write(name, "true\n");
    }
    symlink("..2026", scratch.path("x/..data")).unwrap();
    for name in ["loop.yaml", "a.sh", "lib", ".#lock"] {
        symlink(format!("..data/{name}"), scratch.path("x").join(name)).unwrap();
    }
    assert_eq!(names(&scratch.load("x").unwrap()), ["a.sh", "lib/b.sh", "loop.yaml"]);
}

#[test]
fn a_folder_that_is_too_much_to_copy_is_one_error() {
    let only_error = |fill: &dyn Fn(&Scratch), words: &str| {
        let scratch = Scratch::new();
        scratch.write("x/loop.yaml", with_script());
        scratch.write("x/a.sh", "true\n");
        fill(&scratch);
        let errors = scratch.load("x").unwrap_err();
        assert!(errors.len() == 1 && errors[0].message.contains(words), "{}", said(&errors));
    };
    only_error(
        &|scratch| drop(scratch.write("x/0.bin", vec![0; 9 << 20])),
        "`0.bin` takes the loop's files over 8 MiB",
    );
    only_error(&|scratch| (0..1000).for_each(|n| drop(scratch.write(&format!("x/{n}"), ""))), "more than 1000 files");
    only_error(&|scratch| symlink(".", scratch.path("x/self")).unwrap(), "loop found");
}

#[test]
fn files_saved_on_windows_give_the_same_snapshot() {
    let snapshot = |save: fn(&str) -> Vec<u8>| {
        let scratch = Scratch::new();
        scratch.write("x/loop.yaml", save(&format!("{HEAD}steps:\n  - id: a\n    script: start\n")));
        scratch.write("x/start", save(". ./lib.sh\n./tool\n"));
        scratch.write("x/lib.sh", save("größe=1\n"));
        scratch.write("x/tool", save("#!/bin/sh\ntrue\n"));
        scratch.write("x/data.csv", "a\r\n");
        scratch.load("x").unwrap().snapshot
    };
    fn windows(text: &str) -> String {
        format!("\u{feff}{}", text.replace('\n', "\r\n"))
    }
    let clean = snapshot(|text| text.into());
    assert_eq!(clean.files["data.csv"].bytes, b"a\r\n");
    assert_eq!(snapshot(|text| windows(text).into()), clean);
    assert_eq!(snapshot(|text| windows(text).encode_utf16().flat_map(u16::to_le_bytes).collect()), clean);
    assert_eq!(snapshot(|text| windows(text).encode_utf16().flat_map(u16::to_be_bytes).collect()), clean);
}

#[test]
fn a_script_that_a_shell_would_misread_is_refused_with_the_cause() {
    let cases: [(&[u8], _); 2] = [(b"true\necho \xe4\n", "not UTF-8 on line 2"), (b"t\0r\0", "NUL byte")];
    for (script, cause) in cases {
        let scratch = Scratch::new();
        scratch.write("x.yaml", with_script());
        scratch.write("a.sh", script);
        assert!(said(&scratch.load("x.yaml").unwrap_err()).contains(cause), "{cause}");
    }
}

#[test]
fn mistakes_in_named_files_say_where() {
    let scratch = Scratch::new();
    scratch.write("x.yaml", format!("{HEAD}steps: [{{ id: a, script: inspcet.sh, schema: s.json }}]"));
    scratch.write("inspect.sh", "");
    scratch.write("s.json", "{\n\"type\": \"object\",\n\"type\": \"array\"}");
    let said = said(&scratch.load("x.yaml").unwrap_err());
    assert!(said.contains("Did you mean `inspect.sh`?") && said.contains("in `s.json`, line 3"), "{said}");
}

#[test]
fn a_manifest_that_cannot_be_read_says_why() {
    let scratch = Scratch::new();
    assert!(said(&scratch.load("x.yaml").unwrap_err()).contains("cannot read the manifest"));
    assert!(said(&scratch.load("").unwrap_err()).contains("has no loop.yaml"));
    assert!(said(&check("# soon\n").unwrap_err()).contains("empty"));
    assert!(said(&check(b"v\0e\0").unwrap_err()).contains("Save it as UTF-8"));
    assert!(said(&check("#".repeat(300_000)).unwrap_err()).contains("larger than 256 KiB"));
}
