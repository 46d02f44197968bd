//! `loopbot test`: plays each loop's cases, and shows what was expected beside what happened.

use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, bail};
use clap::{Arg, ArgMatches};
use loopbot_manifest::{Case, CommandOn, ExpectedEnding, Problem};
use loopbot_model::text;
use serde::Serialize;
use serde_json::json;

use super::play::{Happened, play};
use crate::config::ConfigFile;
use crate::terminal::Screen;

pub fn definition() -> clap::Command {
    let loops = Arg::new("loops").value_name("LOOP").num_args(0..);
    clap::Command::new("test")
        .about("Play the cases in a loop's tests.yaml, with no host, chat or model")
        .arg(loops.help("A loop's name, manifest or folder [default: every loop of the config]"))
}

#[derive(Serialize)]
struct Played {
    #[serde(rename = "loop")]
    loop_name: String,
    name: String,
    file: PathBuf,
    line: usize,
    differences: Vec<Difference>,
}

#[derive(Serialize)]
struct Difference {
    about: String,
    expected: String,
    happened: String,
}

pub fn perform(config: Option<&Path>, json: bool, given: &ArgMatches) -> Result<bool> {
    let named: Vec<&String> = given.get_many("loops").into_iter().flatten().collect();
    let (mut played, mut problems, mut untested) = (Vec::new(), Vec::new(), Vec::new());
    for path in manifests(config, &named)? {
        let file = loopbot_manifest::tests_of(&path);
        if file.symlink_metadata().is_ok() {
            play_file(&path, &file).map_or_else(|found| problems.extend(found), |cases| played.extend(cases));
        } else if named.is_empty() {
            untested.push(path);
        } else {
            bail!("{} has no tests. Write its cases in {}.", path.display(), file.display());
        }
    }
    if played.is_empty() && problems.is_empty() {
        bail!(
            "no loop has tests. Write them in tests.yaml in a loop's folder, or in NAME.tests.yaml beside NAME.yaml."
        );
    }
    let failed = played.iter().filter(|case| !case.differences.is_empty()).count();
    let is_ok = failed == 0 && problems.is_empty();
    let screen = Screen::Stdout;
    if json {
        let problems: Vec<_> = problems.iter().map(ToString::to_string).collect();
        screen.json(&json!({"ok": is_ok, "cases": played, "problems": problems, "untested": untested}))?;
        return Ok(is_ok);
    }
    let mut lines: Vec<_> = problems.iter().map(|problem| problem.render(screen.has_colour()) + "\n").collect();
    lines.extend(played.iter().map(|case| text::showable(&case.in_words())));
    lines.extend(untested.iter().map(|path| format!("no tests: {}", path.display())));
    let mistakes =
        Some(problems.len()).filter(|count| *count > 0).map(|count| format!(", {}", text::count(count, "mistake")));
    lines.push(format!("{} passed, {failed} failed{}.", played.len() - failed, mistakes.unwrap_or_default()));
    screen.text(&lines.join("\n"))?;
    Ok(is_ok)
}

/// Finds the manifest of each named loop, or of all. A path needs no config.
fn manifests(config: Option<&Path>, named: &[&String]) -> Result<Vec<PathBuf>> {
    let installed =
        || loopbot_manifest::find(&ConfigFile::find(config)?.fixed.manifests).map_err(|why| anyhow!("{why}"));
    if named.is_empty() {
        return Ok(installed()?.into_iter().map(|found| found.path).collect());
    }
    let manifest = |name: &&String| {
        let stem = Path::new(name).file_stem().unwrap_or_default().to_string_lossy();
        if name.contains('.') && (stem == "tests" || stem.ends_with(".tests")) {
            bail!("{name} holds a loop's tests. Give the name, the manifest or the folder of that loop.");
        } else if name.contains(['/', '.']) {
            return loopbot_manifest::manifest_at(Path::new(name)).map_err(|why| anyhow!("{why}"));
        }
        let all = installed()?;
        let suggestion = text::suggest(name, all.iter().map(|found| &found.name));
        let found = all.into_iter().find(|found| found.name.as_str() == *name);
        found.map(|found| found.path).ok_or_else(|| anyhow!("there is no loop `{name}`. {suggestion}"))
    };
    named.iter().map(manifest).collect()
}

fn play_file(manifest: &Path, file: &Path) -> Result<Vec<Played>, Vec<Problem>> {
    let manifest = loopbot_manifest::load(manifest, None)?.snapshot.manifest;
    let played = |case: Case| {
        let differences = match play(&manifest, &case) {
            Ok(happened) => differences(&case, &happened),
            Err(why) => vec![Difference { about: "ends".into(), expected: in_words(case.ends).into(), happened: why }],
        };
        Played {
            loop_name: manifest.name.to_string(),
            name: case.name,
            file: file.to_owned(),
            line: case.line,
            differences,
        }
    };
    Ok(loopbot_manifest::read_cases(file, &manifest)?.into_iter().map(played).collect())
}

fn in_words(ending: ExpectedEnding) -> &'static str {
    match ending {
        ExpectedEnding::State(state) => state.as_str(),
        ExpectedEnding::Reason(reason) => reason.as_str(),
    }
}

fn differences(case: &Case, Happened { ending, commands, messages, open_cards, unused }: &Happened) -> Vec<Difference> {
    let mut all = Vec::new();
    let mut differ = |about: &str, expected: String, happened: String| {
        all.push(Difference { about: about.into(), expected, happened })
    };
    let shown = |command: Option<&CommandOn>| match command {
        Some(CommandOn { host: Some(host), text }) => format!("{host}: {text}"),
        Some(CommandOn { text, .. }) => text.clone(),
        None => "no further command".into(),
    };
    for at in 0..case.commands.len().max(commands.len()) {
        let (expected, ran) = (case.commands.get(at), commands.get(at));
        let fits =
            |(one, ran): (&CommandOn, &CommandOn)| one.text == ran.text && (one.host.is_none() || one.host == ran.host);
        if !expected.zip(ran).is_some_and(fits) {
            differ(&format!("command {}", at + 1), shown(expected), shown(ran));
        }
    }
    let (state, reason) = (ending.reason.state(), ending.reason);
    if ![state.as_str(), reason.as_str()].contains(&in_words(case.ends)) {
        differ("ends", in_words(case.ends).into(), format!("{state} ({reason})\n{}", ending.detail));
    }
    let unsaid: Vec<_> = case
        .says
        .iter()
        .filter(|words| !messages.iter().chain(open_cards).any(|message| message.contains(*words)))
        .collect();
    if !unsaid.is_empty() {
        let said = if messages.is_empty() { "no message".into() } else { messages.join("\n\n") };
        differ("says", unsaid.into_iter().cloned().collect::<Vec<_>>().join("\n"), said);
    }
    if !unused.is_empty() {
        differ("reaches", unused.join(", "), "the run did not get there".into());
    }
    all
}

impl Played {
    fn in_words(&self) -> String {
        let Self { loop_name, name, file, line, differences } = self;
        if differences.is_empty() {
            return format!("ok      {loop_name}: {name}");
        }
        let indented = |text: &str| text.replace('\n', &format!("\n{:23}", ""));
        let each = differences.iter().map(|Difference { about, expected, happened }| {
            format!("\n  {about:<11}expected  {}\n{:13}happened  {}", indented(expected), "", indented(happened))
        });
        format!("FAILED  {loop_name}: {name} ({}:{line}){}", file.display(), each.collect::<String>())
    }
}
