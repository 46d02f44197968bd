//! `loopbot import`: reads the file, has it translated, checks the result, and only then writes it.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::{Arg, ArgAction, ArgMatches, Command, value_parser};
use loopbot_import::{Files, Format, HOSTS, Imported, MANIFEST, Options, Source};
use loopbot_manifest::Problem;
use loopbot_model::text;

use self::report::Report;
use crate::config::{self, ConfigFile};

mod report;
mod surroundings;

const LARGEST_FILE: u64 = 4 << 20;

pub fn definition() -> Command {
    let option = |name: &'static str, value: &'static str, help: &'static str| {
        Arg::new(name).long(name).value_name(value).help(help)
    };
    let many = |name, value, help| option(name, value, help).action(ArgAction::Append);
    let until = |given: &str| match given.split_once('=') {
        Some((step, goal)) if !step.is_empty() && !goal.is_empty() => Ok((step.to_owned(), goal.to_owned())),
        _ => Err("write STEP=EXPR"),
    };
    let no_gates =
        Arg::new("no-gates").long("no-gates").action(ArgAction::SetTrue).conflicts_with_all(["gate", "apply"]);
    let file = Arg::new("file").value_name("FILE").required(true).value_parser(value_parser!(PathBuf));
    Command::new("import")
        .about("Turn an agent-runbook, a Dagu workflow or an Ansible inventory into loopbot's own")
        .arg(file.help("The file to import, or the folder of an inventory"))
        .arg(option("name", "NAME", "The loop's name [default: that of DIR, or else of FILE]"))
        .arg(option("out", "DIR", "Where to write [default: manifests/NAME]").value_parser(value_parser!(PathBuf)))
        .arg(option("agent", "NAME", "Send every agent step to this agent of the config"))
        .arg(many("hosts", "NAME", "A host or group that the loop may touch").value_delimiter(','))
        .arg(many("gate", "STEP", "A runbook's step that asks for approval"))
        .arg(many("apply", "STEP", "A runbook's step that executes what was approved"))
        .arg(no_gates.help("No step of this runbook is an approval"))
        .arg(many("until", "STEP=EXPR", "An expression to replace the goal of a runbook's loop").value_parser(until))
}

/// Imports the file, and returns true on success.
pub async fn perform(config: Option<&Path>, json: bool, given: &ArgMatches) -> Result<bool> {
    let config = match ConfigFile::find(config) {
        Ok(config) => Some(config),
        Err(config::Error::Missing) => None,
        Err(other) => return Err(other.into()),
    };
    let path: &PathBuf = given.get_one("file").context("name a file to import")?;
    let is_folder = path.is_dir();
    let text = if is_folder { Ok(String::new()) } else { read(path) };
    let text = text.map_err(|why| anyhow!("cannot import {}: {why}", path.display()))?;
    let absolute = std::path::absolute(path)?;
    let folder = surroundings::without_parent_steps(absolute.parent().filter(|_| !is_folder).unwrap_or(&absolute))?;
    let folder = folder.as_path();
    let out: Option<&PathBuf> = given.get_one("out");
    let mut options = options(given, || default_name(out.unwrap_or(&absolute)));
    options.surroundings = surroundings::of(folder, is_folder, config.as_ref())?;
    let source = Source { path, folder, text: &text, neighbour: &|name| read(&folder.join(name)) };
    let import = if is_folder { loopbot_import::import_folder } else { loopbot_import::import };
    let imported = match import(&source, &options) {
        Ok(imported) => imported,
        Err(problems) => return Ok(report::refusal(&problems, json).map(|()| false)?),
    };

    let mut report = Report::new(path, &imported);
    if imported.format == Format::Inventory {
        report.written = out.map(|out| write(out, &imported.files)).transpose()?.unwrap_or_default();
        report.hosts = imported.files.get(HOSTS).cloned();
    } else {
        let manifests = config.as_ref().map_or(Path::new("manifests"), |config| &config.fixed.manifests);
        let out = out.cloned().unwrap_or_else(|| manifests.join(&options.name));
        let checked = check(&imported, &options.name, &out, config.as_ref())?;
        let (warnings, lacking) = match checked {
            Ok(checked) => checked,
            Err(problems) => return Ok(report::refusal(&report::in_translation(path, problems), json).map(|()| false)?),
        };
        refuse_twin(&out)?;
        report.written = write(&out, &imported.files)?;
        report.add_loop(&options, warnings, &lacking, config.as_ref());
    }
    report.print(json)?;
    Ok(true)
}

fn options(given: &ArgMatches, default_name: impl FnOnce() -> String) -> Options {
    let many = |name| given.get_many::<String>(name).into_iter().flatten().cloned().collect();
    Options {
        name: given.get_one("name").cloned().unwrap_or_else(default_name),
        agent: given.get_one("agent").cloned(),
        hosts: many("hosts"),
        gates: many("gate"),
        applies: many("apply"),
        no_gates: given.get_flag("no-gates"),
        untils: given.get_many("until").into_iter().flatten().cloned().collect(),
        ..Options::default()
    }
}

fn default_name(path: &Path) -> String {
    let path = std::path::absolute(path).unwrap_or_else(|_| path.into());
    // Runbooks are all called `runbook.yaml`, each in a folder of its own.
    let name = path.file_stem().filter(|stem| *stem != "runbook").or_else(|| path.parent()?.file_name());
    let name = name.unwrap_or_default().to_string_lossy().to_lowercase();
    name.replace(|c: char| !c.is_ascii_alphanumeric() && c != '_', "-").trim_matches('-').into()
}

fn read(path: &Path) -> Result<String, String> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(LARGEST_FILE + 1).read_to_end(&mut bytes))
        .map_err(|why| why.to_string())?;
    if bytes.len() as u64 > LARGEST_FILE {
        return Err(format!("the file is larger than {} MiB", LARGEST_FILE >> 20));
    }
    text::decode(&bytes).map_err(|why| format!("the file {why}"))
}

/// `Ok` holds the loop's warnings, and the errors that arise only with this config. `Err` holds the loop's own errors.
type Checked = Result<(Vec<Problem>, Vec<Problem>), Vec<Problem>>;

/// Checks a copy of the imported loop in a scratch folder.
fn check(imported: &Imported, name: &str, out: &Path, config: Option<&ConfigFile>) -> Result<Checked> {
    let is_allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-' || c == '_';
    ensure!(
        (1..=64).contains(&name.len()) && name.chars().all(is_allowed) && !name.starts_with('-') && name != "all",
        "`{name}` cannot be the name of a loop. Give `--name` up to 64 lower-case letters, digits, `-` and `_`."
    );
    let scratch = tempfile::tempdir().context("cannot make a scratch folder")?;
    // The copy is named like the real folder, so that a folder name that differs from the loop's name is noticed.
    let copy = scratch.path().join(std::path::absolute(out)?.file_name().unwrap_or(name.as_ref()));
    write(&copy, &imported.files)?;
    let load = |settings| {
        let moved = |mut problems: Vec<Problem>| {
            problems.iter_mut().for_each(|problem| problem.file = out.join(MANIFEST));
            problems
        };
        loopbot_manifest::load(&copy, settings).map(|checked| moved(checked.warnings)).map_err(moved)
    };
    let lacking = config.and_then(|config| load(Some(&config.settings)).err()).unwrap_or_default();
    Ok(load(None).map(|warnings| (warnings, lacking.into_iter().filter(Problem::is_error).collect())))
}

/// Fails if a manifest of this name exists in another layout, since a second one would stop the first from running.
fn refuse_twin(out: &Path) -> Result<()> {
    let folder: PathBuf = out.components().collect();
    let twins = [folder.with_added_extension("yaml"), folder.with_added_extension("yml"), folder.join("loop.yml")];
    match twins.iter().find(|twin| twin.exists()) {
        Some(twin) => bail!("{} has that name, so nothing was written. Move it, or choose another.", twin.display()),
        None => Ok(()),
    }
}

/// Writes all of the files or none, and the manifest last, as a running bot may be watching.
fn write(out: &Path, files: &Files) -> Result<Vec<PathBuf>> {
    let mut files: Vec<_> = files.iter().collect();
    files.sort_by_key(|(name, _)| *name != MANIFEST);
    for (name, _) in &files {
        let is_inside = Path::new(name).components().all(|part| matches!(part, std::path::Component::Normal(_)));
        ensure!(is_inside, "`{name}` would be outside {}, so nothing was written", out.display());
        let path = out.join(name);
        let help = "Remove it, or choose another `--out`.";
        ensure!(path.symlink_metadata().is_err(), "{} exists, so nothing was written. {help}", path.display());
    }
    let mut written = Vec::new();
    for (name, text) in files.iter().rev() {
        let path = out.join(name);
        if let Err(error) = create(&path, text, &mut written) {
            let left: Vec<_> = written.iter().filter(|path| fs::remove_file(path).is_err()).collect();
            let left = left.iter().map(|path| format!(". Remove {}", path.display())).collect::<String>();
            bail!("cannot write {}: {error}{left}", path.display());
        }
    }
    written.reverse();
    Ok(written)
}

fn create(path: &Path, text: &str, created: &mut Vec<PathBuf>) -> io::Result<()> {
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    let mut file = File::create_new(path)?;
    created.push(path.into());
    file.write_all(text.as_bytes())
}
