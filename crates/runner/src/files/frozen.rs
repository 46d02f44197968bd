//! A gate's artifacts: reading them for its card, and putting them back once they are approved.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::Path;

use loopbot_model::{Artifact, text};

use crate::RunFolder;
use crate::files::folder::within;
use crate::secrets::mask::Secrets;

/// Reads a gate's artifacts for its card. An error is worded to follow "Step x failed: ".
pub(crate) fn freeze(
    folder: &RunFolder,
    names: &[String],
    working_dir: Option<&Path>,
    secrets: &Secrets,
) -> Result<Vec<Artifact>, String> {
    let mut artifacts = Vec::new();
    for name in names {
        let found = within(&folder.work(), name).map_err(cannot_read).and_then(|path| read(&path));
        let text = found.map_err(|why| format!("its artifact `{name}` {why}"))?;
        // A file that is in `working_dir` instead is refused. The card would say that it is absent, and the next step
        // would use it unseen.
        let astray = working_dir.filter(|_| text.is_none()).map(|dir| dir.join(name).try_exists()).transpose();
        if astray.map_err(|error| format!("its `working_dir` {}", cannot_read(error)))? == Some(true) {
            return Err(format!(
                "its artifact `{name}` is in `working_dir`; write it to \"$LOOP_RUN_DIR/{name}\", and read it there"
            ));
        }
        if let Some(line) = text.as_ref().and_then(|text| line_with_a_secret(text, secrets)) {
            return Err(format!("its artifact `{name}` holds a secret on line {line}, so it cannot be shown as it is"));
        }
        artifacts.push(Artifact { name: name.clone(), text });
    }
    match artifacts.iter().flat_map(|each| &each.text).map(String::len).sum::<usize>() {
        ..=Artifact::MOST_BYTES => Ok(artifacts),
        _ => Err(format!("its artifacts together {}", too_long("are"))),
    }
}

/// Returns the number of the first line that holds a secret.
fn line_with_a_secret(text: &str, secrets: &Secrets) -> Option<usize> {
    let shown = secrets.redact_code(text);
    text.split_inclusive('\n').zip(shown.split_inclusive('\n')).position(|(line, shown)| line != shown).map(|at| at + 1)
}

pub(crate) fn restore(folder: &RunFolder, artifacts: &[Artifact]) -> Result<(), String> {
    for Artifact { name, text } in artifacts {
        let put_back = within(&folder.work(), name).and_then(|path| match text {
            _ if read(&path).as_ref() == Ok(text) => Ok(()),
            Some(text) => {
                let mut draft = folder.draft(0o700)?;
                draft.file.write_all(text.as_bytes()).and_then(|()| draft.file.sync_all())?;
                draft.put(&path)
            }
            None => fs::remove_file(&path),
        });
        put_back.map_err(|error| format!("its artifact `{name}` has changed, and cannot be put back: {error}"))?;
    }
    Ok(())
}

/// Reads a text file, or returns `None` if it is absent. An error is worded to follow the file's name.
fn read(path: &Path) -> Result<Option<String>, String> {
    match fs::symlink_metadata(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        // What a link leads to could change after the approval.
        Ok(found) if !found.is_file() => return Err("is not a plain file; copy what it stands for".into()),
        found => found.map_err(cannot_read)?,
    };
    // UTF-16 takes up to twice the room.
    let mut bytes = Vec::new();
    let most = 2 * Artifact::MOST_BYTES + 2;
    let length = File::open(path).and_then(|file| file.take(most as u64 + 1).read_to_end(&mut bytes));
    if length.map_err(cannot_read)? > most {
        return Err(too_long("is"));
    }
    text::decode(&bytes).map(Some).map_err(|why| format!("{why}, and only text can be shown"))
}

fn cannot_read(error: io::Error) -> String {
    format!("cannot be read: {error}")
}

fn too_long(verb: &str) -> String {
    format!(
        "{verb} over {} bytes, and all of it would have to be shown; show a part or a summary",
        Artifact::MOST_BYTES
    )
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::World;

    fn frozen(world: &World, files: &[(&str, &[u8])], names: &[&str]) -> Result<Vec<Artifact>, String> {
        world.folder.make_work().unwrap();
        files.iter().for_each(|(name, bytes)| fs::write(world.folder.work().join(name), bytes).unwrap());
        let names: Vec<_> = names.iter().map(|name| (*name).to_owned()).collect();
        freeze(&world.folder, &names, Some(world.dir.path()), &Secrets::new(&["hunter2".into()]))
    }

    #[test]
    fn what_changes_while_people_decide_is_put_back() {
        let world = World::new();
        let path = |name| world.folder.work().join(name);
        let shown =
            frozen(&world, &[("a", b"one\n"), ("b", b"two\r\n"), ("c", b"3")], &["a", "b", "c", "absent"]).unwrap();
        assert_eq!(shown[3].text, None);
        fs::write(path("a"), "other").unwrap();
        fs::remove_file(path("c")).unwrap();
        fs::write(path("absent"), "new").unwrap();
        restore(&world.folder, &shown).unwrap();
        let now = ["a", "b", "c", "absent"].map(|name| fs::read_to_string(path(name)).ok());
        assert_eq!(now, [Some("one\n".into()), Some("two\r\n".into()), Some("3".into()), None]);
    }

    #[test]
    fn what_cannot_be_shown_whole_is_refused() {
        let world = World::new();
        let half = vec![b'x'; Artifact::MOST_BYTES / 2 + 1];
        assert!(frozen(&world, &[("a", &half), ("b", &half)], &["a", "b"]).unwrap_err().contains("together are over"));
        assert!(frozen(&world, &[("a", b"\x89PNG")], &["a"]).unwrap_err().contains("only text"));
        assert!(frozen(&world, &[("a", b"pass: hunter2")], &["a"]).unwrap_err().contains("holds a secret"));
        fs::write(world.dir.path().join("astray"), "").unwrap();
        assert!(frozen(&world, &[], &["astray"]).unwrap_err().contains("is in `working_dir`"));
        std::os::unix::fs::symlink("b", world.folder.work().join("link")).unwrap();
        assert!(frozen(&world, &[], &["link"]).unwrap_err().contains("not a plain file"));
    }
}
