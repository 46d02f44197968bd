//! Each file `fixtures/CHECK/NAME.txt` holds what a host printed, and what that check must make of it.
//!
//! A fixture has three parts, with a line of `---` between them: a TOML header, the expected findings and plans, and the
//! facts. The header says in a comment where the facts come from, and may set `[vars]`. The fixtures in `fixtures/all`
//! are given to every check together.
//!
//! - `UPDATE_FIXTURES=1 cargo test -p loopbot-health fixtures` rewrites what is expected.
//! - `RECORD=CHECK/NAME RECORD_SHELL='ssh HOST sh' cargo test -p loopbot-health records` takes the facts from a host,
//!   for a file that has at least its header. It only looks, and runs none of the plans.

use std::cell::RefCell;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use loopbot_health::{Evaluation, Script};
use serde::Deserialize;

use crate::session::{Recording, Session, input, read_recording, run_in};

const SEPARATOR: &str = "---\n";

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Header {
    #[serde(default)]
    vars: serde_json::Map<String, serde_json::Value>,
}

pub struct Fixture {
    /// `CHECK/NAME`.
    name: String,
    header: String,
    expected: String,
    pub facts: Recording,
}

fn folder() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures")
}

fn names_in(folder: &Path) -> Vec<String> {
    let entries = fs::read_dir(folder).unwrap_or_else(|error| panic!("{}: {error}", folder.display()));
    let mut names: Vec<_> =
        entries.map(|entry| entry.expect("an entry").file_name().to_string_lossy().into_owned()).collect();
    names.sort();
    names
}

impl Fixture {
    pub fn named(name: &str) -> Self {
        let text =
            fs::read_to_string(folder().join(format!("{name}.txt"))).unwrap_or_else(|error| panic!("{name}: {error}"));
        let mut parts = text
            .splitn(3, &format!("\n{SEPARATOR}"))
            .map(|part| part.trim_end_matches('\n').to_owned() + "\n")
            .collect::<Vec<_>>()
            .into_iter();
        let mut part = || parts.next().unwrap_or_default();
        Self { name: name.to_owned(), header: part(), expected: part(), facts: read_recording(&part()) }
    }

    pub fn all() -> Vec<Self> {
        let in_check = |check: String| {
            let names = names_in(&folder().join(&check));
            names.into_iter().map(move |file| Self::named(&format!("{check}/{}", file.trim_end_matches(".txt"))))
        };
        names_in(&folder()).into_iter().flat_map(in_check).collect()
    }

    /// Changes what the host is taken to have printed.
    pub fn with(mut self, old: &str, new: &str) -> Self {
        assert!(self.facts.values().any(|printed| printed.contains(old)), "{} has no {old:?}", self.name);
        self.facts.values_mut().for_each(|printed| *printed = printed.replace(old, new));
        self
    }

    /// Gives a probe another answer: its output, and its exit status.
    pub fn answering(mut self, call: &str, output: &str, status: u8) -> Self {
        let lines: String = output.lines().map(|line| format!(" {line}\n")).collect();
        self.facts.insert(call.to_owned(), format!("$ {call}\n{lines}= {status}\n"));
        self
    }

    pub fn session_on<'a>(&'a self, host: impl FnMut(&Script) -> String + 'a) -> Session<'a> {
        let header: Header = toml::from_str(&self.header).unwrap_or_else(|error| panic!("{}: {error}", self.name));
        let check = self.name.split('/').next().filter(|check| *check != "all");
        Session { input: input(header.vars.into()), check, host: Box::new(host), scripts: 0 }
    }

    pub fn session(&self) -> Session<'_> {
        let answer = |call: &str| {
            self.facts.get(call).unwrap_or_else(|| panic!("{} has no answer to `{call}`; record it again", self.name))
        };
        self.session_on(move |script| script.calls().map(answer).cloned().collect())
    }

    fn save(&self, expected: &str, facts: &Recording) {
        let parts = [&self.header, expected, &facts.values().cloned().collect::<String>()];
        fs::write(folder().join(format!("{}.txt", self.name)), parts.join(SEPARATOR))
            .expect("a fixture that can be written");
    }
}

#[test]
fn each_check_makes_of_its_fixtures_what_they_expect() {
    let mut wrong = Vec::new();
    for fixture in Fixture::all() {
        let report = fixture.session().report();
        if report != fixture.expected && env::var_os("UPDATE_FIXTURES").is_some() {
            fixture.save(&report, &fixture.facts);
        } else if report != fixture.expected {
            wrong.push(format!("{} expects\n{}\nand gives\n{report}", fixture.name, fixture.expected));
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[test]
fn each_check_has_a_fixture_in_which_it_finds_something() {
    let all = Fixture::all();
    for check in Evaluation::check_names() {
        let finds =
            |fixture: &Fixture| fixture.name.starts_with(&format!("{check}/")) && fixture.expected.contains(" · ");
        assert!(all.iter().any(finds), "the check {check} has no such fixture");
    }
}

/// Without `RECORD`, this records from another fixture, to show that recording keeps what a check needs.
#[test]
fn the_recorder_records_all_that_a_check_asks_for() {
    let name = env::var("RECORD").ok();
    let fixture = Fixture::named(name.as_deref().unwrap_or("reboot/due"));
    let recorded = RefCell::new(Recording::new());
    let report = fixture
        .session_on(|script| {
            let printed = match &name {
                Some(_) => {
                    let mut shell = Command::new("sh");
                    shell.arg("-c").arg(env::var("RECORD_SHELL").expect("RECORD_SHELL is set"));
                    read_recording(&run_in(shell, &script.text()))
                }
                None => fixture.facts.clone(),
            };
            // A host changes, so the first answer to each probe is the one that is kept and used.
            let mut recorded = recorded.borrow_mut();
            script
                .calls()
                .map(|call| recorded.entry(call.to_owned()).or_insert_with(|| printed[call].clone()).clone())
                .collect()
        })
        .report();
    let replayed = Fixture { facts: recorded.take(), ..fixture };
    assert_eq!(replayed.session().report(), report);
    if name.is_some() {
        replayed.save(&report, &replayed.facts);
        println!("{report}");
    }
}
