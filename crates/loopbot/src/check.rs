//! `loopbot check`: every mistake that can be found before a run.

use std::path::{Path, PathBuf};

use anyhow::Result;
use loopbot_manifest::{Found, Problem};
use loopbot_model::{Directory, text};
use serde_json::{Value, json};

use crate::config::{self, Config};
use crate::terminal::Screen;

#[derive(Default)]
struct Verdict {
    /// In the order found. What is said of the config comes first.
    problems: Vec<Problem>,
    /// The loops that can run, each with its file.
    good: Vec<(String, PathBuf)>,
}

/// Whether there is no error.
pub fn check(config: Option<&Path>, files: &[PathBuf], json: bool) -> Result<bool> {
    let mut verdict = Verdict::default();
    let has_config = files.is_empty() || config.is_some() || Path::new(config::DEFAULT_FILE).exists();
    let config = match has_config.then(|| Config::find(config)).transpose() {
        Ok(config) => config,
        Err(config::Error::Mistakes(mistakes)) => {
            verdict.problems.extend(mistakes);
            None
        }
        Err(other) => return Err(other.into()),
    };
    verdict.problems.extend(config.iter().flat_map(|config| config.warnings.clone()));
    let directory = config.as_ref().map(|config| &config.directory);
    for file in files {
        verdict.manifest(file, None, directory);
    }
    match config.as_ref().filter(|_| files.is_empty()).map(|config| loopbot_manifest::find(&config.fixed.manifests)) {
        Some(Ok(all)) => all.iter().for_each(|found| verdict.manifest(&found.path, Some(found), directory)),
        Some(Err(problem)) => verdict.problems.push(problem),
        None => {}
    }

    let screen = Screen::Stdout;
    match json {
        true => screen.json(&verdict.json())?,
        false => screen.text(&verdict.in_words(screen.has_colour(), has_config))?,
    }
    Ok(verdict.errors() == 0)
}

impl Verdict {
    /// `found` is set for a loop in the config's folder, which runs only under the name of its file.
    fn manifest(&mut self, path: &Path, found: Option<&Found>, directory: Option<&Directory>) {
        let loaded = match found {
            Some(found) => found.load(directory),
            None => loopbot_manifest::load(path, directory),
        };
        match loaded {
            Ok(checked) => {
                self.problems.extend(checked.warnings);
                self.good.push((checked.snapshot.manifest.name.to_string(), path.to_owned()));
            }
            Err(problems) => self.problems.extend(problems),
        }
    }

    fn errors(&self) -> usize {
        self.problems.iter().filter(|problem| problem.is_error()).count()
    }

    fn in_words(&self, colour: bool, has_config: bool) -> String {
        let mut lines: Vec<_> = self.problems.iter().map(|problem| problem.render(colour) + "\n").collect();
        lines.extend(self.good.iter().map(|(name, path)| format!("ok: {name} ({})", path.display())));
        let warnings = text::count(self.problems.len() - self.errors(), "warning");
        lines.push(match (self.errors(), self.problems.len()) {
            (0, _) if self.good.is_empty() => "The config has no errors, and there are no loops yet.".into(),
            (0, 0) => "No mistakes.".into(),
            (0, _) => format!("No errors, {warnings}."),
            (errors, _) => format!("{}, {warnings}.", text::count(errors, "error")),
        });
        lines.extend((!has_config).then(|| "With no config, hosts, people and channels were not checked.".into()));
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
            "loops": self.good.iter().map(|(name, _)| name.as_str()).collect::<Value>(),
            "problems": self.problems.iter().map(problem).collect::<Value>(),
        })
    }
}
