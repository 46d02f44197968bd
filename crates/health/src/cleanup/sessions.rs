//! Deleting old sessions. There can be millions, so they are counted on the host and never listed.

use super::actor::{self, Change};
use super::selection::Selection;
use super::{Action, Cleanup, data};
use crate::host::{Result, all};
use crate::rights::Allowed;
use crate::survey::Measure;
use crate::words;

const SESSION_DAYS: i64 = 7;

/// PHP keeps each session in a file called `sess_ID`, and renews the file's time whenever the session is used.
pub fn old_sessions(cleanup: &Cleanup, _amount: u64) -> Result<Option<Action>> {
    let holds_sessions = |folder: &&super::File| {
        let is_data = data::has_a_path_of_data(&format!("{}/sess_", folder.path), None);
        folder.is_folder && words::is_showable(folder.path) && !is_data
    };
    // A folder's own size grows with the number of files that it has held, and the largest come first.
    let folders = cleanup.listing.files.iter().filter(holds_sessions).take(3);
    let actions = all(folders.map(|folder| sessions_in(cleanup, folder.path, folder.uid)))?;
    Ok(actions.into_iter().filter_map(|action| cleanup.allowed_or_note(action)).max_by_key(|action| action.frees))
}

fn sessions_in(cleanup: &Cleanup, folder: &str, owner: u32) -> Result<Allowed<Action>> {
    let host = cleanup.host;
    let cutoff = cleanup.days_ago(SESSION_DAYS)?;
    let actor = allowed!(actor::choose(host, &format!("{folder}/sess_"), owner, Change::Replace));
    // PHP can spread its sessions over subfolders, which only GNU's find can enter safely.
    let depth: &[&str] = if host.about()?.has_gnu_tools { &["-xdev"] } else { &["-maxdepth", "1"] };
    let selection = Selection::new(&[folder], &[depth, &["-name", "sess_*"]].concat()).written_before(host, cutoff)?;
    let pinned = allowed!(selection.pin(host, &actor.reader, "the old sessions are the same as when this was planned"));
    let count = words::count(pinned.count, "session");
    Ok(Ok(Action {
        rule: "old-sessions",
        title: format!("Delete {}", words::count(pinned.count, "old session file")),
        evidence: format!("Only sessions that nobody has used for {SESSION_DAYS} days are deleted."),
        frees: if cleanup.goal.measure == Measure::Inodes { pinned.count } else { pinned.kb },
        loses: Some(format!("{count} in {folder}, whose users must sign in again")),
        only_if: vec![pinned.condition],
        commands: vec![allowed!(selection.deletion(host, &actor.user))],
    }))
}
