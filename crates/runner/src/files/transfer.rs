//! Packs what a job has changed in its run's folder, and unpacks that on another machine.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use loopbot_model::{FileTransfer, Files, Listing, RunId, Sha256, SnapshotFile, text};
use sha2::Digest;
use walkdir::WalkDir;

use crate::files::folder::{make_private, within};
use crate::secrets::mask::Secrets;
use crate::worktree::disk;
use crate::{RunFolder, Runner, blocking};

/// Only these folders are transferred. The rest of a run's folder holds its logs, and files that can be made again.
const FOLDERS: [&str; 2] = ["work/", "repo.git/"];
const MOST_FILES: usize = 2000;

#[derive(Debug, Default)]
pub struct Packed {
    pub files: Files,
    /// Notes about the files that were left behind, for the job's log.
    pub notes: Vec<String>,
}

impl Runner {
    pub async fn list_files(&self, run: RunId) -> io::Result<Listing> {
        let folder = RunFolder::new(&self.data_dir, run);
        blocking(move || list(folder.path())).await
    }

    /// Packs the files that differ from `before`. The smallest go first, until `most` bytes are packed.
    pub async fn pack(&self, run: RunId, before: Listing, most: u64) -> io::Result<Packed> {
        let folder = RunFolder::new(&self.data_dir, run);
        let secrets = self.secrets.clone();
        blocking(move || pack(folder.path(), &before, most, &secrets)).await
    }

    /// Writes the packed files into the run's folder. A file that the sender left behind is not touched.
    pub async fn unpack(&self, run: RunId, files: Files) -> io::Result<()> {
        let folder = RunFolder::new(&self.data_dir, run);
        let is_carried = |each: &FileTransfer| *each != FileTransfer::LeftBehind;
        // The worktree is older than the change that has arrived, so it is removed. The next job makes it again.
        if files.iter().any(|(name, each)| name.starts_with("repo.git/") && is_carried(each)) {
            self.remove_worktree(run).await?;
        }
        blocking(move || unpack(&folder, &files)).await
    }

    /// Unpacks the changes of a job that began with `before`. It skips the files that another job has since changed in
    /// a different way, and returns their names.
    pub async fn merge(&self, run: RunId, mut files: Files, before: Listing) -> io::Result<Vec<String>> {
        static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
        let folder = RunFolder::new(&self.data_dir, run);
        blocking(move || {
            let _alone = ONE_AT_A_TIME.lock().unwrap_or_else(PoisonError::into_inner);
            let now = list(folder.path())?;
            let clashes = |name: &String, each: &mut FileTransfer| {
                let wanted = if let FileTransfer::File(file) = each { Some(file.version()) } else { None };
                !name.ends_with('/') && ![before.get(name), wanted.as_ref()].contains(&now.get(name))
            };
            let clashing = files.extract_if(.., clashes).map(|(name, _)| name).collect();
            unpack(&folder, &files).map(|()| clashing)
        })
        .await
    }
}

/// Turns "not found" into `None`, since a parallel step may remove a file at any moment.
fn unless_gone<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        outcome => outcome.map(Some),
    }
}

fn is_executable(found: &fs::Metadata) -> bool {
    found.permissions().mode() & 0o100 != 0
}

fn list(root: &Path) -> io::Result<Listing> {
    let mut listing = Listing::new();
    for entry in FOLDERS.iter().flat_map(|top| WalkDir::new(root.join(top)).min_depth(1)) {
        let Some(entry) = unless_gone(entry.map_err(io::Error::from))? else { continue };
        let name = entry.path().strip_prefix(root).unwrap_or(entry.path()).to_string_lossy().into_owned();
        let nothing = SnapshotFile::version_of(Sha256::of(""), false);
        let listed = || match entry.file_type() {
            kind if kind.is_dir() => Ok(fs::read_dir(entry.path())?.next().is_none().then(|| (name + "/", nothing))),
            kind if kind.is_file() => {
                let mut file = File::open(entry.path())?;
                let mut hash = sha2::Sha256::new();
                io::copy(&mut file, &mut hash)?;
                let content = <[u8; 32]>::from(hash.finalize()).into();
                Ok(Some((name, SnapshotFile::version_of(content, is_executable(&file.metadata()?)))))
            }
            _ => Ok(Some((name, Sha256::of("not a plain file")))),
        };
        listing.extend(unless_gone(listed())?.flatten());
    }
    Ok(listing)
}

fn pack(root: &Path, before: &Listing, most: u64, secrets: &Secrets) -> io::Result<Packed> {
    let now = list(root)?;
    let mut room = most;
    let gone = before.keys().filter(|name| !now.contains_key(*name));
    let mut files: Files = gone.map(|name| (name.clone(), FileTransfer::Removed)).collect();
    let changed = now.iter().filter(|(name, version)| before.get(*name) != Some(version));
    let mut changed: Vec<_> = changed.map(|(name, _)| (name, root.join(name).symlink_metadata().ok())).collect();
    changed.sort_by_key(|(_, found)| found.as_ref().map_or(0, |found| found.len()));

    let too_much = format!("only {MOST_FILES} files and {} KiB can go along", most / 1024);
    let mut left = std::collections::BTreeMap::<&str, Vec<String>>::new();
    for (count, (name, found)) in changed.into_iter().enumerate() {
        let holds_a_secret = |text: &str| secrets.mask(text) != text;
        let read = match found {
            _ if holds_a_secret(name) => Err("a secret is in it"),
            _ if count >= MOST_FILES => Err(too_much.as_str()),
            _ if name.ends_with('/') => Ok(SnapshotFile { bytes: Vec::new(), executable: false }),
            Some(found) if found.is_file() && found.len() > room => Err(too_much.as_str()),
            Some(found) if found.is_file() => match unless_gone(fs::read(root.join(name)))? {
                Some(bytes) if holds_a_secret(&String::from_utf8_lossy(&bytes)) => Err("a secret is in it"),
                Some(bytes) => Ok(SnapshotFile { bytes, executable: is_executable(&found) }),
                None => continue,
            },
            _ => Err("it is not a plain file with a plain name"),
        };
        match read {
            Ok(file) => {
                room = room.saturating_sub((file.bytes.len() + name.len()) as u64);
                files.insert(name.clone(), FileTransfer::File(file));
            }
            Err(why) => {
                files.insert(
                    if count < MOST_FILES { secrets.mask(name) } else { FileTransfer::THE_REST.into() },
                    FileTransfer::LeftBehind,
                );
                left.entry(why).or_default().push(text::one_line(&secrets.mask(name), 80));
            }
        }
    }
    let note = |(why, names): (_, Vec<_>)| format!("a later job may not find {}, as {why}", text::list(names, 5));
    Ok(Packed { files, notes: left.into_iter().map(note).collect() })
}

fn place_of(name: &str, root: &Path) -> io::Result<PathBuf> {
    let path = within(root, name)?;
    let refuse = |why| Err(io::Error::new(ErrorKind::InvalidInput, format!("{name:?} {why}")));
    if !FOLDERS.iter().any(|top| name.len() > top.len() && name.starts_with(top)) {
        return refuse("is not one of a run's files");
    } else if path.ancestors().skip(1).take_while(|each| *each != root).any(Path::is_symlink) {
        return refuse("would be reached through a link");
    }
    Ok(path)
}

fn unpack(folder: &RunFolder, files: &Files) -> io::Result<()> {
    let place = |name: &str| place_of(name, folder.path());
    for (name, _) in files.iter().filter(|(_, each)| **each == FileTransfer::Removed) {
        let path = place(name)?;
        // A folder is kept if it has gained files in the meantime.
        match if name.ends_with('/') { fs::remove_dir(&path) } else { disk::remove(&path) } {
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::DirectoryNotEmpty) => {}
            removed => removed?,
        }
    }
    for (name, each) in files {
        let (FileTransfer::File(file), path) = (each, place(name)?) else { continue };
        if name.ends_with('/') {
            make_private(&path)?;
            continue;
        }
        if path.is_dir() {
            disk::remove(&path)?;
        }
        let mut draft = folder.draft(if file.executable { 0o700 } else { 0o600 })?;
        draft.file.write_all(&file.bytes)?;
        draft.put(&path)?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use loopbot_model::StepWork;

    use super::*;
    use crate::testing::{World, step};

    /// Runs the code in one world, and carries what it has changed to the other.
    async fn carry(code: StepWork, from: &World, to: &World, most: u64) -> Vec<String> {
        let before = from.runner.list_files(from.run).await.unwrap();
        assert!(from.run(code).await.passed());
        let Packed { files, notes } = from.runner.pack(from.run, before, most).await.unwrap();
        to.runner.unpack(to.run, files).await.unwrap();
        notes
    }

    #[tokio::test]
    async fn new_changed_and_removed_files_arrive_with_their_modes() {
        let here = World::new();
        let there = World::new();
        for code in ["mkdir -p a/b empty; echo 1 >a/b/c; echo 2 >old; echo 3 >x", "rm old; echo 4 >empty/f; chmod +x x"]
        {
            assert_eq!(carry(step(code), &here, &there, 1000).await, [""; 0]);
            assert_eq!(
                here.runner.list_files(here.run).await.unwrap(),
                there.runner.list_files(there.run).await.unwrap()
            );
        }
        assert_eq!(there.run(step("ls; cat a/b/c; test -x x")).await.tail, "a\nempty\nx\n1");
    }

    #[tokio::test]
    async fn a_secret_a_link_and_what_is_too_large_stay_behind_and_are_named() {
        let here = World::new();
        let there = World::new();
        let code = r#"echo "key=$PASSWORD" >login; ln -s /etc link; seq 1000 >large; echo 1 >small"#;
        let notes = carry(StepWork { secrets: vec!["PASSWORD".into()], ..step(code) }, &here, &there, 1024).await;
        assert_eq!(there.run(step("ls")).await.tail, "small");
        for words in
            ["work/login, as a secret", "work/link, as it is not a plain", "work/large, as only 2000 files and 1 KiB"]
        {
            assert!(notes.iter().any(|note| note.contains(words)), "{words} in {notes:?}");
        }
    }

    #[tokio::test]
    async fn a_change_does_not_overwrite_another_jobs() {
        let world = World::new();
        let file = |text: &str| FileTransfer::File(SnapshotFile { bytes: text.into(), executable: false });
        assert!(world.run(step("printf 1 >both; printf 1 >same")).await.passed());
        let files =
            [("work/both", "2"), ("work/same", "1"), ("work/own", "3")].map(|(name, text)| (name.into(), file(text)));
        assert_eq!(world.runner.merge(world.run, files.into(), Listing::new()).await.unwrap(), ["work/both"]);
        assert_eq!(world.run(step("cat both same own")).await.tail, "113");
    }

    #[tokio::test]
    async fn nothing_is_unpacked_outside_the_runs_own_files() {
        let world = World::new();
        assert!(world.run(step("ln -s .. out")).await.passed());
        for name in ["work/../../x", "/etc/x", "loop/step.sh", "work/", "logs/0001-step.log", "work/out/x"] {
            let refused = world.runner.unpack(world.run, [(name.into(), FileTransfer::Removed)].into()).await;
            assert_eq!(refused.unwrap_err().kind(), ErrorKind::InvalidInput, "{name}");
        }
    }
}
