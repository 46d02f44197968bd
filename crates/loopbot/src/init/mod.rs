//! `loopbot init`: a loop from the library, a config if there is none, and what is left to do.

mod advice;
mod library;
mod starter;
mod upgrade;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use clap::{Arg, ArgAction, ArgMatches, Command};
use loopbot_manifest::Found;
use loopbot_model::text;
use serde::Serialize;

use self::advice::Machine;
use self::library::Entry;
pub use self::upgrade::warnings as upgrade_warnings;
use crate::config::{ConfigFile, DEFAULT_FILE};
use crate::terminal::{Screen, os_user};

#[derive(Serialize)]
struct Done {
    config: Placed,
    loops: Vec<Installed>,
    next: Vec<String>,
    slack_app_url: String,
}

#[derive(Serialize)]
struct Placed {
    path: PathBuf,
    /// This is false if the file was there already, and has been left as it is.
    written: bool,
}

#[derive(Serialize)]
struct Installed {
    name: &'static str,
    #[serde(flatten)]
    placed: Placed,
    /// What the loop needs that the config or the machine does not have.
    lacks: Vec<String>,
    run: String,
    hint: &'static str,
}

pub fn definition() -> Command {
    let name = Arg::new("loop").long("loop").value_name("NAME").action(ArgAction::Append);
    let upgrade = Arg::new("upgrade").long("upgrade").action(ArgAction::SetTrue);
    Command::new("init")
        .about("Copy loops out of the library, and write a starter config if there is none")
        .arg(name.help(format!("A loop to copy; may be repeated [default: {}]", library::FIRST)))
        .arg(upgrade.help("Update every copied loop, or those of --loop. Edited files are kept, and shown as a diff"))
        .after_help(library::listing())
}

/// Returns true on success. It is not a failure if the config lacks something: the loop is still copied, and the output
/// says what is missing.
pub async fn perform(config: Option<&Path>, json: bool, given: &ArgMatches) -> Result<bool> {
    let names: Vec<&str> = given.get_many::<String>("loop").into_iter().flatten().map(String::as_str).collect();
    let entries = library::choose(if names.is_empty() { &[library::FIRST] } else { &names });
    if entries.is_err() {
        Screen::Stderr.text(&format!("{}\n", library::listing()))?;
    }
    let entries = entries?;
    if given.get_flag("upgrade") {
        return upgrade::perform(&ConfigFile::find(config)?, &names, json);
    }

    let file = config.unwrap_or(Path::new(DEFAULT_FILE));
    let user = os_user();
    let written = starter::write(file, &user).with_context(|| format!("cannot write {}", file.display()))?;
    let config =
        ConfigFile::find(Some(file)).map_err(|why| anyhow!("{why}\nNo loop was copied. Mend the config first."))?;
    let loopbot = loopbot_command(file)?;
    let machine = Machine { user: &user, has_variable, has_program };
    let install = |entry: &Entry| -> Result<Installed> {
        let folder = &config.fixed.manifests;
        let placed =
            entry.copy_to(folder).with_context(|| format!("cannot copy {} to {}", entry.name, folder.display()))?;
        let loaded = loopbot_manifest::load(&placed.path, Some(&config.settings));
        let mut lacks = advice::lacks(entry, &loaded, &config, &machine);
        let found = Found { name: entry.name.into(), path: placed.path.clone() };
        lacks.extend(upgrade::warnings(&config, &[found]).iter().map(ToString::to_string));
        Ok(Installed {
            name: entry.name,
            lacks,
            placed,
            run: format!("{loopbot} run {} {}", entry.name, entry.params).trim_end().to_owned(),
            hint: entry.hint,
        })
    };
    let loops = entries.into_iter().map(install).collect::<Result<Vec<_>>>()?;
    let runs = loops.iter().map(|each| each.run.clone());
    let done = Done {
        config: Placed { path: file.to_owned(), written },
        next: [format!("{loopbot} check")].into_iter().chain(runs).collect(),
        loops,
        slack_app_url: starter::slack_app_url(),
    };
    match json {
        true => Screen::Stdout.json(&serde_json::to_value(done)?)?,
        false => Screen::Stdout.text(&text::showable(&done.in_words(names.is_empty())))?,
    }
    Ok(true)
}

/// The start of a command line that uses this config.
fn loopbot_command(config: &Path) -> Result<String> {
    Ok(match config == Path::new(DEFAULT_FILE) {
        true => "loopbot".to_owned(),
        false => format!("loopbot --config {}", shlex::try_quote(&config.to_string_lossy())?),
    })
}

fn has_variable(name: &str) -> bool {
    [name, &format!("{name}_FILE")].into_iter().any(|name| std::env::var_os(name).is_some_and(|set| !set.is_empty()))
}

fn has_program(name: &str) -> bool {
    std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default()).any(|folder| folder.join(name).is_file())
}

impl Placed {
    fn in_words(&self) -> String {
        match self.written {
            true => format!("Wrote {}", self.path.display()),
            false => format!("Kept {}, which was there already", self.path.display()),
        }
    }
}

impl Done {
    fn in_words(&self, is_first_visit: bool) -> String {
        let mut lines = vec![self.config.in_words()];
        lines.extend(self.loops.iter().map(|each| each.placed.in_words()));
        for each in &self.loops {
            lines.push(format!("\n{}: {}", each.name, each.hint));
            lines.extend(each.lacks.iter().map(|lack| format!("  To do: {lack}")));
        }
        lines.push("\nNext:".into());
        lines.extend(self.next.iter().map(|command| format!("    {command}")));
        lines.push(match is_first_visit {
            true => format!(
                "\nFor cards in Slack, create the app with this link. Then fill in the config's chat lines, \
                 and start `loopbot serve`.\n{}\n\n`loopbot init --help` lists more loops.",
                self.slack_app_url
            ),
            false => "\nSchedules, webhooks and chat need `loopbot serve`. It runs a loop with its params' defaults, \
                      so put your values in the manifest."
                .into(),
        });
        lines.join("\n")
    }
}
