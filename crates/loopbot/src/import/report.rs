//! What `loopbot import` says.

use std::io::Result;
use std::path::{Path, PathBuf};

use loopbot_import::{AgentNeed, Difference, Imported, Options};
use loopbot_manifest::{Problem, Problems};
use loopbot_model::text;
use serde_json::{Value, json};

use crate::config::{ConfigFile, DEFAULT_FILE};
use crate::terminal::Screen;

const WIDTH: usize = 100;

pub struct Report<'a> {
    source: &'a Path,
    imported: &'a Imported,
    pub written: Vec<PathBuf>,
    /// The config tables that were made from an inventory.
    pub hosts: Option<String>,
    name: Option<String>,
    warnings: Vec<Problem>,
    /// What the config lacks.
    to_do: Vec<String>,
}

impl<'a> Report<'a> {
    pub fn new(source: &'a Path, imported: &'a Imported) -> Self {
        let warnings = imported.warnings.clone();
        Self { source, imported, written: Vec::new(), hosts: None, name: None, warnings, to_do: Vec::new() }
    }

    /// `lacking` is what `check` would say of the loop with this config.
    pub fn add_loop(
        &mut self,
        options: &Options,
        warnings: Vec<Problem>,
        lacking: &[Problem],
        config: Option<&ConfigFile>,
    ) {
        self.name = Some(options.name.clone());
        let absent: Vec<_> = self.imported.folders.iter().filter(|(path, _)| !path.is_dir()).collect();
        // A missing folder is reported at its line in the source file, which is more useful than its line in the
        // manifest.
        let is_told =
            |it: &Problem| absent.iter().any(|(path, _)| it.message.contains(&format!("`{}`", path.display())));
        self.warnings.extend(warnings.into_iter().filter(|warning| !is_told(warning)));
        self.warnings.extend(absent.iter().map(|(_, warning)| warning.clone()));
        if config.is_none() {
            let hosts = options.hosts.iter().map(|name| format!("Add the host or group `{name}` under `[hosts]`."));
            self.to_do.push(format!("Write a {DEFAULT_FILE}, with `approvers` if the loop has a gate."));
            self.to_do.extend(hosts);
        }
        let is_known = |name: &str| config.is_some_and(|config| config.settings.agents.contains_key(name));
        let agents: Vec<_> = self.imported.agents.iter().filter(|agent| !is_known(&agent.name)).collect();
        self.to_do.extend(agents.iter().copied().map(agent_table));
        for Problem { message, help, .. } in lacking {
            let mut sentence = format!("{message}. {help}");
            sentence.get_mut(..1).into_iter().for_each(str::make_ascii_uppercase);
            let is_told = agents.iter().any(|agent| message.contains(&format!("agent `{}`", agent.name)));
            if !is_told && !self.to_do.contains(&sentence) {
                self.to_do.push(sentence);
            }
        }
    }

    pub fn print(&self, json: bool) -> Result<()> {
        if json {
            return Screen::Stdout.json(&self.json());
        }
        for warning in &self.warnings {
            Screen::Stderr.text(&(warning.render(Screen::Stderr.has_colour()) + "\n"))?;
        }
        match &self.hosts {
            // Only the tables go to stdout, so that they can be appended to a config.
            Some(hosts) if self.written.is_empty() => {
                Screen::Stdout.text(hosts.trim_end())?;
                Screen::Stderr.text(&self.in_words())
            }
            _ => Screen::Stdout.text(&self.in_words()),
        }
    }

    fn in_words(&self) -> String {
        let mut lines = vec![format!("Imported {}, {}.", self.source.display(), self.imported.format.in_words())];
        lines.extend(self.written.iter().map(|path| format!("  wrote {}", path.display())));
        if !self.imported.differences.is_empty() {
            lines.push("\nWhat behaves differently:".into());
            lines.extend(self.imported.differences.iter().map(|difference| bullet(&with_lines(difference))));
        }
        if !self.to_do.is_empty() {
            lines.push("\nBefore it can run:".into());
            lines.extend(self.to_do.iter().map(|item| bullet(item)));
        }
        lines.push(match &self.name {
            Some(name) => format!("\nRead the manifest, then try `loopbot check` and `loopbot run {name}`."),
            None => format!("\nAdd the tables to {DEFAULT_FILE}."),
        });
        lines.join("\n")
    }

    fn json(&self) -> Value {
        let difference = |difference: &Difference| json!({ "lines": difference.lines, "text": difference.text });
        json!({
            "ok": true, "format": self.imported.format.name(), "name": self.name, "hosts": self.hosts,
            "files": self.written.iter().map(|path| path.to_string_lossy()).collect::<Value>(),
            "differences": self.imported.differences.iter().map(difference).collect::<Value>(),
            "to_do": self.to_do, "problems": self.warnings.iter().map(problem).collect::<Value>(),
        })
    }
}

fn agent_table(AgentNeed { name, kind, model }: &AgentNeed) -> String {
    let kind = kind.as_deref().unwrap_or("KIND");
    let model = model.as_deref().unwrap_or("MODEL");
    let last = if kind == "command" { "command = [\"PROGRAM\"]".into() } else { format!("model = {}", json!(model)) };
    format!("Add this agent to {DEFAULT_FILE}:\n[agents.{name}]\nkind = {}\n{last}", json!(kind))
}

fn with_lines(Difference { lines, text }: &Difference) -> String {
    let numbers = text::list(lines.iter().map(usize::to_string), 8);
    match lines.len() {
        0 => text.clone(),
        1 => format!("Line {numbers}: {text}"),
        _ => format!("Lines {numbers}: {text}"),
    }
}

fn bullet(text: &str) -> String {
    let mut lines = Vec::new();
    for paragraph in text.lines() {
        let mut line = String::new();
        for word in paragraph.split(' ') {
            if !line.is_empty() && line.len() + word.len() > WIDTH {
                lines.push(std::mem::take(&mut line));
            }
            line += &format!(" {word}");
        }
        lines.push(line);
    }
    format!("  -{}", lines.join("\n   "))
}

fn problem(problem: &Problem) -> Value {
    json!({
        "severity": if problem.is_error() { "error" } else { "warning" }, "file": problem.file.to_string_lossy(),
        "line": problem.line, "column": problem.column, "message": problem.message, "help": problem.help,
    })
}

/// Adds a first error which says that the others are in the translation, since they point into a file that was never
/// written.
pub fn in_translation(source: &Path, problems: Vec<Problem>) -> Vec<Problem> {
    let mut first = Problems::new(source, "");
    first.file_error("its translation would not pass `loopbot check`", "Change what the errors below come from.");
    first.in_line_order().into_iter().chain(problems.into_iter().filter(Problem::is_error)).collect()
}

pub fn refusal(problems: &[Problem], json: bool) -> Result<()> {
    if json {
        Screen::Stdout.json(&json!({ "ok": false, "problems": problems.iter().map(problem).collect::<Value>() }))?;
    }
    let rendered = problems.iter().map(|problem| problem.render(Screen::Stderr.has_colour()) + "\n\n");
    let errors = text::count(problems.iter().filter(|problem| problem.is_error()).count(), "error");
    Screen::Stderr.text(&format!("{}{errors}. Nothing was written.", rendered.collect::<String>()))
}
