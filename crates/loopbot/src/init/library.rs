//! The loops that the binary carries.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, bail};
use include_dir::{Dir, include_dir};
use loopbot_model::text;

use super::Placed;
use super::starter::write_new;

pub static FILES: Dir = include_dir!("$CARGO_MANIFEST_DIR/../../manifests");

/// The editor schema, which the first line of each manifest points to.
pub const SCHEMA: &str = "loop.schema.json";
/// The loop that `init` copies by default. It changes nothing outside its run's folder.
pub const FIRST: &str = "hello";

pub struct Entry {
    pub name: &'static str,
    about: &'static str,
    /// The programs that the loop's scripts run on the bot's machine, besides the usual tools.
    pub programs: &'static [&'static str],
    /// Whether the loop needs an agent, because it has no rules to fall back on.
    pub needs_agent: bool,
    /// The params to suggest for the loop's first run.
    pub params: &'static str,
    pub hint: &'static str,
}

const PLAIN: Entry = Entry { name: "", about: "", programs: &[], needs_agent: false, params: "", hint: "" };

const ENTRIES: &[Entry] = &[
    Entry {
        name: "alert-runbooks",
        about: "An alert gets the fix that a table lists for its name",
        hint: "Have Alertmanager post to /hooks/alert-runbooks, and add your own alerts to the table in its loop.yaml.",
        ..PLAIN
    },
    Entry {
        name: "alert-triage",
        about: "An Alertmanager storm becomes a few grouped findings",
        programs: &["curl", "jq"],
        hint: "Set `url` in its loop.yaml to Alertmanager's address. To do without the webhook, remove that line.",
        ..PLAIN
    },
    Entry {
        name: "alerts",
        about: "Each alert from Alertmanager or Grafana becomes a finding",
        hint: "Have the sender post to /hooks/alerts, with the token as a bearer token.",
        ..PLAIN
    },
    Entry {
        name: "backlog-triage",
        about: "Each item of a Markdown backlog gets a verdict, a few a run",
        programs: &["jq"],
        hint: "Set `file` in its loop.yaml, unless the backlog is BACKLOG.md beside the config. It is only read.",
        ..PLAIN
    },
    Entry {
        name: "backup-verify",
        about: "The newest backup is recent, and really restores",
        programs: &["jq"],
        hint: "Set `backups` in its loop.yaml, with a folder or a glob for each series of backups.",
        ..PLAIN
    },
    Entry {
        name: "cert-expiry",
        about: "TLS endpoints and files, with renewal behind a gate",
        programs: &["jq", "openssl"],
        params: "certs=example.com",
        hint: "The param `certs` lists endpoints and files. For renewals, give the host a command as its var `renew_cert`.",
        ..PLAIN
    },
    Entry {
        name: "commit-digest",
        about: "A weekday summary of a repository's commits",
        programs: &["git", "jq"],
        hint: "Set `repo` in its loop.yaml, unless the config is in the repository.",
        ..PLAIN
    },
    Entry {
        name: "fix-tests",
        about: "An agent edits a worktree until the tests pass, and a gate shows the diff",
        programs: &["git", "jq"],
        needs_agent: true,
        params: "agent=default",
        hint: "Set `repo` in its loop.yaml, unless the config is at the top of the repository. test.sh has the test command.",
    },
    Entry {
        name: FIRST,
        about: "One card, for a plan that is harmless to approve",
        hint: "It shows one card, for a plan that only writes a file in the run's own folder.",
        ..PLAIN
    },
    Entry {
        name: "host-health",
        about: "Services, disks, memory and upkeep, with fixes behind a gate",
        hint: "It checks each host in the config's group `fleet`, and changes nothing unasked.",
        ..PLAIN
    },
    Entry {
        name: "one-off",
        about: "A typed command runs on many hosts, once a second person approves",
        params: "command=uptime",
        hint: "Anyone in `[people]` can propose any command for the group `fleet`. Someone else must approve it.",
        ..PLAIN
    },
    Entry {
        name: "patch",
        about: "Security updates and reboots, one host at a time",
        hint: "It plans for each Debian or Ubuntu host in the config's group `fleet`, and installs nothing unasked.",
        ..PLAIN
    },
    Entry {
        name: "release-notes",
        about: "Draft, push back with notes, and publish as a tag",
        programs: &["git", "jq"],
        params: "version=v1.0.0",
        hint: "Set `repo` in its loop.yaml, unless the config is in the repository. `version` is the tag to make.",
        ..PLAIN
    },
    Entry {
        name: "rolling-restart",
        about: "One approval restarts a service on many hosts, in waves",
        params: "service=nginx",
        hint: "It plans for each host in the config's group `fleet` that runs the service, and restarts nothing unasked.",
        ..PLAIN
    },
];

pub fn listing() -> String {
    let lines = ENTRIES.iter().map(|entry| format!("\n  {:<17}{}", entry.name, entry.about));
    format!("The library:{}", lines.collect::<String>())
}

/// Returns the named entries in the order given, without duplicates.
pub fn choose(names: &[&str]) -> Result<Vec<&'static Entry>> {
    let mut chosen: Vec<&Entry> = Vec::new();
    for name in names {
        let Some(entry) = ENTRIES.iter().find(|entry| entry.name == *name) else {
            let meant = text::closest(name, ENTRIES.iter().map(|entry| entry.name));
            let meant = meant.map(|meant| format!(" Did you mean `{meant}`?")).unwrap_or_default();
            bail!("the library has no loop `{}`.{meant} Nothing was written.", text::one_line(name, 80));
        };
        if chosen.iter().all(|earlier| earlier.name != entry.name) {
            chosen.push(entry);
        }
    }
    Ok(chosen)
}

impl Entry {
    /// Copies the loop into `manifests`. An existing loop of this name is kept, whether it is a file or a folder.
    pub fn copy_to(&self, manifests: &Path) -> Result<Placed> {
        fs::create_dir_all(manifests)?;
        let found = loopbot_manifest::find(manifests).map_err(|problem| anyhow::anyhow!("{problem}"))?;
        if let Some(found) = found.into_iter().find(|found| found.name.as_str() == self.name) {
            return Ok(Placed { path: found.path, written: false });
        }
        write_new(&manifests.join(SCHEMA), carried(SCHEMA)?)?;
        let Some(folder) = FILES.get_dir(self.name) else {
            let file = format!("{}.yaml", self.name);
            let path = manifests.join(&file);
            let tests = format!("{}.{}", self.name, loopbot_manifest::TESTS);
            write_new(&manifests.join(&tests), carried(&tests)?)?;
            return Ok(Placed { written: write_new(&path, carried(&file)?)?, path });
        };
        // The loop is staged in a hidden folder, which a running service skips, so that it never sees half a loop.
        let staging = tempfile::Builder::new().prefix(".init-").tempdir_in(manifests)?;
        let staged = staging.path().join(self.name);
        let target = manifests.join(self.name);
        fs::create_dir(&staged)?;
        folder.extract(staging.path())?;
        // The rename replaces an empty folder, but nothing else.
        match fs::rename(staged, &target) {
            Err(_) if target.symlink_metadata().is_ok() => {
                bail!("{} is in the way, and has no loop.yaml. Move it aside.", target.display())
            }
            renamed => renamed?,
        }
        Ok(Placed { path: target.join("loop.yaml"), written: true })
    }
}

fn carried(file: &str) -> Result<&'static [u8]> {
    Ok(FILES.get_file(file).with_context(|| format!("this build does not carry {file}"))?.contents())
}
