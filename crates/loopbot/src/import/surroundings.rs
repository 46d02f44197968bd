//! Lists the files around a source, for the importer, which reads no folder itself.

use std::os::unix::fs::PermissionsExt;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, ensure};
use loopbot_import::{Project, Surroundings};
use walkdir::WalkDir;

use crate::config::ConfigFile;

const VAR_FOLDERS: [&str; 2] = ["group_vars", "host_vars"];
/// How far above an inventory its project may be, as it is from `inventories/production/eu`.
const MOST_LEVELS_UP: usize = 3;
const MOST_FILES: usize = 50_000;

/// `folder` holds the source or, if `is_the_source` is set, is the source.
pub fn of(folder: &Path, is_the_source: bool, config: Option<&ConfigFile>) -> Result<Surroundings> {
    let files = if is_the_source { files_below(folder, "")? } else { entries(folder)? };
    let hosts = config.iter().flat_map(|config| config.settings.hosts.keys()).map(ToString::to_string).collect();
    Ok(Surroundings { hosts, files, projects: projects(folder)? })
}

/// Resolves a path that has `..` in it, so that its ancestors are the folders above it.
pub fn without_parent_steps(path: &Path) -> Result<PathBuf> {
    match path.components().any(|part| part == Component::ParentDir) {
        true => path.canonicalize().with_context(|| format!("cannot find {}", path.display())),
        false => Ok(path.components().collect()),
    }
}

/// Lists a folder's entries, with the files inside `group_vars` and `host_vars` in place of those two.
fn entries(folder: &Path) -> Result<Vec<String>> {
    let mut files = Vec::new();
    for entry in WalkDir::new(folder).min_depth(1).max_depth(1).sort_by_file_name() {
        let entry = entry.with_context(|| format!("cannot list {}", folder.display()))?;
        let name = entry.file_name().to_string_lossy().into_owned();
        if VAR_FOLDERS.contains(&name.as_str()) { files.extend(files_below(folder, &name)?) } else { files.push(name) }
    }
    Ok(files)
}

/// Lists the files below `folder/inner` that are not hidden, by their paths from `folder`.
fn files_below(folder: &Path, inner: &str) -> Result<Vec<String>> {
    let root = folder.join(inner);
    let is_hidden =
        |path: &Path| path != root && path.file_name().is_some_and(|it| it.as_encoded_bytes().starts_with(b"."));
    let mut files = Vec::new();
    let walk = WalkDir::new(&root).follow_links(true).sort_by_file_name();
    for entry in walk.into_iter().filter_entry(|entry| !is_hidden(entry.path())) {
        // An editor's lock is a hidden link that leads nowhere.
        if entry.as_ref().is_err_and(|error| error.path().is_some_and(is_hidden)) {
            continue;
        }
        let entry = entry.with_context(|| format!("cannot list {}", root.display()))?;
        if entry.file_type().is_file() {
            files.push(entry.path().strip_prefix(folder)?.to_string_lossy().into_owned());
        }
        ensure!(files.len() <= MOST_FILES, "{} holds more than {MOST_FILES} files", root.display());
    }
    Ok(files)
}

/// Looks for Ansible's files in the current folder, then in the source's and those above it, and last in the
/// `playbooks` folder of each.
fn projects(folder: &Path) -> Result<Vec<Project>> {
    let here = std::env::current_dir().context("cannot find the current folder")?;
    let mut folders = vec![here.clone()];
    for above in folder.ancestors().take(1 + MOST_LEVELS_UP) {
        folders.push(above.into());
        if above.join(".git").exists() {
            break;
        }
    }
    folders.extend(folders.clone().iter().map(|folder| folder.join("playbooks")));
    let mut projects: Vec<Project> = Vec::new();
    for folder in folders {
        // Files in a folder that anyone can write to, such as /tmp, count only if the user has chosen to work there.
        let is_private = folder.metadata().is_ok_and(|found| found.permissions().mode() & 0o002 == 0);
        if !(is_private || folder == here) || projects.iter().any(|known| known.folder == folder) {
            continue;
        }
        // Ansible does not read a config in such a folder even then.
        let has_config = is_private && folder.join("ansible.cfg").is_file();
        let mut files = Vec::from_iter(has_config.then(|| "ansible.cfg".to_owned()));
        for inner in VAR_FOLDERS.iter().filter(|inner| folder.join(inner).is_dir()) {
            files.extend(files_below(&folder, inner)?);
        }
        projects.extend((!files.is_empty()).then_some(Project { folder, files }));
    }
    Ok(projects)
}
