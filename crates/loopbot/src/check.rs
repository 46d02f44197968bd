//! `loopbot check`: every mistake that can be found before a run.

use std::path::{Path, PathBuf};

use anyhow::Result;
use chrono::{DateTime, Timelike, Utc};
use chrono_tz::Tz;
use loopbot_manifest::{Found, Problem};
use loopbot_model::{Config, Schedule, text};
use serde_json::{Value, json};

use crate::config::{self, ConfigFile};
use crate::init;
use crate::terminal::Screen;

#[derive(Default)]
struct Verdict {
    /// The problems in the order in which they were found, starting with those of the config.
    problems: Vec<Problem>,
    /// The loops that can run, each with its file.
    good: Vec<Good>,
}

struct Good {
    name: String,
    path: PathBuf,
    contract: [(&'static str, String); 12],
    contract_as_json: Value,
    schedule: Option<(Schedule, Tz)>,
}

impl Good {
    fn next_times(&self) -> impl Iterator<Item = DateTime<Tz>> {
        let times = |(schedule, zone): &(Schedule, Tz)| {
            let zone = *zone;
            schedule.after(Utc::now(), zone).take(3).map(move |at| at.with_timezone(&zone))
        };
        self.schedule.iter().flat_map(times)
    }

    fn in_words(&self) -> String {
        let has_seconds = self.next_times().any(|at| at.second() != 0);
        let format = if has_seconds { "%a %Y-%m-%d %H:%M:%S %Z" } else { "%a %Y-%m-%d %H:%M %Z" };
        let next = text::list(self.next_times().map(|at| at.format(format).to_string()), 3);
        let when = self
            .schedule
            .iter()
            .map(|(schedule, zone)| format!("\n    {} ({zone})\n    Next: {next}", schedule.in_words()));
        let contract = self.contract.iter().map(|(field, answer)| format!("\n    {field:<13}{answer}"));
        format!("ok: {} ({}){}", self.name, self.path.display(), when.chain(contract).collect::<String>())
    }
}

/// Checks the config and the manifests, prints the result, and returns true if there is no error.
pub fn check(config: Option<&Path>, files: &[PathBuf], json: bool) -> Result<bool> {
    let mut verdict = Verdict::default();
    let has_config =
        files.is_empty() || config.is_some() || Path::new(config::DEFAULT_FILE).try_exists().unwrap_or(true);
    let config = match has_config.then(|| ConfigFile::find(config)).transpose() {
        Ok(config) => config,
        Err(config::Error::Mistakes(mistakes)) => {
            verdict.problems.extend(mistakes);
            None
        }
        Err(other) => return Err(other.into()),
    };
    verdict.problems.extend(config.iter().flat_map(|config| config.warnings.clone()));
    let settings = config.as_ref().map(|config| &config.settings);
    for file in files {
        verdict.manifest(file, None, settings);
    }
    if let Some(config) = &config {
        match loopbot_manifest::find(&config.fixed.manifests) {
            Ok(mut installed) => {
                if files.is_empty() {
                    installed.iter().for_each(|found| verdict.manifest(&found.path, Some(found), settings));
                } else {
                    installed.retain(|found| files.iter().any(|file| is_loop_at(found, file)));
                }
                verdict.problems.extend(init::upgrade_warnings(config, &installed));
            }
            Err(problem) if files.is_empty() => verdict.problems.push(problem),
            // Files that are named can be checked before there is a manifests folder.
            Err(_) => {}
        }
    }

    let screen = Screen::Stdout;
    match json {
        true => screen.json(&verdict.json())?,
        false => screen.text(&verdict.in_words(screen.has_colour(), has_config))?,
    }
    Ok(verdict.errors() == 0)
}

/// Whether `path` is this loop's manifest or its folder.
fn is_loop_at(found: &Found, path: &Path) -> bool {
    let manifest = if path.is_dir() { path.join(found.path.file_name().unwrap_or_default()) } else { path.to_owned() };
    matches!((manifest.canonicalize(), found.path.canonicalize()), (Ok(named), Ok(installed)) if named == installed)
}

impl Verdict {
    /// `found` is set for a loop in the config's folder, which runs only under the name of its file.
    fn manifest(&mut self, path: &Path, found: Option<&Found>, settings: Option<&Config>) {
        let loaded = match found {
            Some(found) => found.load(settings),
            None => loopbot_manifest::load(path, settings),
        };
        match loaded {
            Ok(checked) => {
                self.problems.extend(checked.warnings);
                let manifest = checked.snapshot.manifest;
                let zone = manifest.timezone.or(settings.map(|settings| settings.timezone)).unwrap_or_default();
                let contract = manifest.contract(settings);
                let contract_as_json = manifest.contract_as_json(settings);
                let name = manifest.name.to_string();
                let schedule = manifest.schedule.map(|schedule| (schedule, zone));
                self.good.push(Good { name, path: path.to_owned(), contract, contract_as_json, schedule });
            }
            Err(problems) => self.problems.extend(problems),
        }
    }

    fn errors(&self) -> usize {
        self.problems.iter().filter(|problem| problem.is_error()).count()
    }

    fn in_words(&self, colour: bool, has_config: bool) -> String {
        let mut lines: Vec<_> = self.problems.iter().map(|problem| problem.render(colour) + "\n").collect();
        lines.extend(self.good.iter().map(Good::in_words));
        let warnings = text::count(self.problems.len() - self.errors(), "warning");
        lines.push(match (self.errors(), self.problems.len()) {
            (0, _) if self.good.is_empty() => "The config has no errors, and there are no loops yet.".into(),
            (0, 0) => "No mistakes.".into(),
            (0, _) => format!("No errors, {warnings}."),
            (errors, _) => format!("{}, {warnings}.", text::count(errors, "error")),
        });
        lines.extend(
            (!has_config).then(|| "With no config, hosts, people, channels and agents were not checked.".into()),
        );
        lines.join("\n")
    }

    fn json(&self) -> Value {
        let problem = |problem: &Problem| {
            json!({
                "severity": if problem.is_error() { "error" } else { "warning" }, "file": problem.file.to_string_lossy(),
                "line": problem.line, "column": problem.column, "message": problem.message, "help": problem.help,
            })
        };
        json!({
            "ok": self.errors() == 0,
            "loops": self.good.iter().map(|good| good.name.as_str()).collect::<Value>(),
            "next_runs": self.good.iter().map(|good| (good.name.clone(), json!(good.next_times().collect::<Vec<_>>()))).collect::<Value>(),
            "contracts": self.good.iter().map(|good| (good.name.clone(), good.contract_as_json.clone())).collect::<Value>(),
            "problems": self.problems.iter().map(problem).collect::<Value>(),
        })
    }
}
