//! A scratch host in a folder, with two real problems: a log folder over its limit, and a service that is down.

use std::fs;
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use include_dir::{Dir, include_dir};

use crate::config::DEFAULT_FILE;

static HOST_HEALTH: Dir = include_dir!("$CARGO_MANIFEST_DIR/../../manifests/host-health");

const LOG_LINES: u32 = 36_000;

/// Fills an empty folder, and returns the path of its config. The demo's web service lives as long as this process.
pub fn fill(folder: &Path) -> io::Result<PathBuf> {
    let [logs, bin, run, manifest] = ["logs", "bin", "run", "manifests/host-health"].map(|name| folder.join(name));
    [&logs, &bin, &run, &manifest].into_iter().try_for_each(fs::create_dir_all)?;
    HOST_HEALTH.extract(&manifest)?;

    let line = |n: u32| {
        format!(
            "{:02}:{:02}:{:02} WARN cache is cold, so /items/{} was read from the database again\n",
            n / 3600,
            n / 60 % 60,
            n % 60,
            n % 97
        )
    };
    fs::write(logs.join("app.log"), (0..LOG_LINES).map(line).collect::<String>())?;
    let service = bin.join("webapp");
    fs::write(&service, include_str!("webapp.sh"))?;
    fs::set_permissions(&service, fs::Permissions::from_mode(0o700))?;
    fs::write(run.join("demo.pid"), std::process::id().to_string())?;

    let quoted = |text: &str| toml::Value::from(text).to_string();
    let user = quoted(&crate::terminal::os_user());
    let logs = quoted(&logs.to_string_lossy());
    let service = quoted(&service.to_string_lossy());
    let config = format!(
        "[people.you]\nos_user = {user}\n\n\
         [defaults]\napprovers = [\"you\"]\n\n\
         [hosts.scratch]\nlocal = true\ngroups = [\"fleet\"]\n\n\
         [hosts.scratch.vars]\nlog_dirs = [{logs}]\nlog_dir_mb = 1\nservices = [{service}]\n\
         # Nothing else on this machine counts.\n\
         discover = false\nmounts = []\nmemory_percent = 100\nload_per_core = 1000\n"
    );
    fs::write(folder.join(DEFAULT_FILE), config)?;
    Ok(folder.join(DEFAULT_FILE))
}
