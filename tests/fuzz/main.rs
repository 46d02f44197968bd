//! Feeds loopbot's parsers from libFuzzer. `run.sh` builds it, and names the parser in `FUZZ`.
//!
//! It never knows what is right, only what must hold for any input: no panic, no hang, and a reason for each refusal.

#![no_main]

use std::path::Path;
use std::sync::LazyLock;

use loopbot_chat::command::Command;
use loopbot_import::{Options, Source};
use loopbot_manifest::Problem;

static CHOSEN: LazyLock<String> = LazyLock::new(|| std::env::var("FUZZ").expect("FUZZ names a parser"));

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| match CHOSEN.as_str() {
    "commands" => command(&String::from_utf8_lossy(bytes)),
    "manifests" => manifest(bytes),
    "importers" => import(&String::from_utf8_lossy(bytes)),
    "answers" => loopbot_runner::parsers::read_in_every_way(bytes),
    other => panic!("there is no parser `{other}`"),
});

fn command(typed: &str) {
    let said = Command::from_text(typed).map_or_else(|usage| usage.0, |command| command.to_string());
    assert!(!said.is_empty());
}

fn manifest(bytes: &[u8]) {
    let file = Path::new("loops/x.yaml");
    std::fs::write(file, bytes).expect("run.sh makes the folder");
    match loopbot_manifest::load(file, None) {
        Ok(checked) => _ = checked.snapshot.manifest.contract(None),
        Err(problems) => has_a_reason(&problems),
    }
}

fn import(text: &str) {
    let neighbour = |_: &str| Ok(r#"{"type": "object"}"#.to_owned());
    let source = Source { path: Path::new("x.yaml"), folder: Path::new("/srv"), text, neighbour: &neighbour };
    for no_gates in [false, true] {
        if let Err(problems) =
            loopbot_import::import(&source, &Options { name: "x".into(), no_gates, ..Options::default() })
        {
            has_a_reason(&problems);
        }
    }
}

fn has_a_reason(problems: &[Problem]) {
    assert!(problems.iter().any(Problem::is_error));
    problems.iter().for_each(|problem| assert!(!problem.render(false).is_empty()));
}
