//! Tests through the public functions, on real files.

mod accepted;
mod agents;
mod files;
mod mistakes;
mod rendering;
mod robustness;
mod schema;

use std::fs;
use std::path::{Path, PathBuf};

use loopbot_model::{Agent, Config, Defaults, Host, Loop, Person, Provider, Reach};
use tempfile::TempDir;

use crate::{Checked, Problem, load};

const HEAD: &str = "version: 1\nname: x\nobjective: Done.\nautonomy: draft\nhosts: [fleet]\n";

/// Ana and Bo are on call; `web1` and `web-2` are the fleet, and `db` is not.
fn config() -> Config {
    let person = |name: &str| (name.into(), Person { roles: vec!["oncall".into()], ..Person::default() });
    let host = |name: &str, group: &str| {
        (name.into(), Host { reach: Reach::Local, groups: vec![group.into()], vars: Default::default() })
    };
    let agent = |name: &str| {
        let kind = Provider::Command;
        let command = vec!["cat".into()];
        (
            name.into(),
            Agent {
                name: name.into(),
                kind,
                model: None,
                base_url: None,
                api_key_env: None,
                command,
                price: None,
                api: None,
                extra_body: Default::default(),
            },
        )
    };
    Config {
        people: ["ana", "bo"].map(person).into(),
        hosts: [host("web1", "fleet"), host("web-2", "fleet"), host("db", "data")].into(),
        channels: ["ops", "alerts"].map(|name| (name.into(), Default::default())).into(),
        agents: ["default", "spare"].map(agent).into(),
        defaults: Defaults { approvers: vec!["oncall".into()], ..Defaults::default() },
        ..Config::default()
    }
}

struct Scratch(TempDir);

impl Scratch {
    fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn write(&self, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, content).unwrap();
        path
    }

    fn load(&self, name: &str) -> Result<Checked, Vec<Problem>> {
        load(&self.path(name), Some(&config()))
    }
}

fn check(text: impl AsRef<[u8]>) -> Result<Checked, Vec<Problem>> {
    let scratch = Scratch::new();
    scratch.write("x.yaml", text);
    scratch.load("x.yaml")
}

/// Returns the errors and the warnings.
fn problems(result: Result<Checked, Vec<Problem>>) -> Vec<Problem> {
    match result {
        Ok(checked) => checked.warnings,
        Err(problems) => {
            assert!(problems.iter().any(Problem::is_error), "refused with no error: {problems:?}");
            problems
        }
    }
}

/// Loads a manifest, and asserts that it has no errors or warnings.
fn clean(text: &str) -> Loop {
    let checked = check(text).unwrap_or_else(|problems| panic!("{}", said(&problems)));
    assert_eq!(said(&checked.warnings), "");
    checked.snapshot.manifest
}

fn said(problems: &[Problem]) -> String {
    problems.iter().map(|problem| format!("{problem}\n")).collect()
}

fn in_repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(path)
}
