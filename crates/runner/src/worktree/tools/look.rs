//! The tools that only read.

use std::collections::BTreeSet;
use std::path::PathBuf;

use loopbot_model::text;

use super::path::TreePath;
use crate::worktree::{Tree, disk};

/// This leaves room under the size limit on a tool's result.
const PAGE_BYTES: usize = 12_000;
const MOST_IN_A_LINE: usize = 2000;
const MOST_IN_A_MATCH: usize = 300;
const MOST_SEARCHED_BYTES: usize = 256 * 1024 * 1024;

impl Tree {
    pub(super) async fn list(&self, under: TreePath, from: usize) -> Result<String, String> {
        let files = self.files(under).await?;
        Ok(page(
            files.iter().map(|file| text::clip(&text::showable(&file.to_string_lossy()), MOST_IN_A_LINE)),
            from,
            usize::MAX,
        ))
    }

    pub(super) async fn read(&self, file: TreePath, from: usize, lines: usize) -> Result<String, String> {
        // The whole file is masked first, because a page or a clipped line could cut a secret in two, and neither half
        // would be recognised.
        let text = self.secrets.redact_code(&self.in_root(move |root| file.read(root)).await?);
        let numbered = text.split_terminator('\n').zip(1_usize..);
        Ok(page(numbered.map(|(line, n)| format!("{n}\t{}", text::clip(line, MOST_IN_A_LINE))), from, lines))
    }

    pub(super) async fn search(&self, under: TreePath, wanted: String, from: usize) -> Result<String, String> {
        if wanted.is_empty() || wanted.contains('\n') {
            return Err("`text` must be part of one line.".into());
        }
        let files = self.files(under).await?;
        let secrets = self.secrets.clone();
        let search = self.in_root(move |root| {
            let exact = wanted.contains(char::is_uppercase);
            let holds = |text: &str| if exact { text.contains(&wanted) } else { text.to_lowercase().contains(&wanted) };
            let mut searched = 0;
            let mut skipped = 0;
            let texts = files.iter().map_while(|file| {
                let read = TreePath::new(&file.to_string_lossy()).and_then(|file| Ok((file.read(root)?, file))).ok();
                searched += read.as_ref().map_or(0, |(text, _)| text.len());
                skipped += usize::from(read.is_none());
                (searched <= MOST_SEARCHED_BYTES).then_some(read)
            });
            let matches = texts.flatten().filter(|(text, _)| holds(text)).flat_map(|(text, file)| {
                let text = secrets.redact_code(&text);
                let lines = text.lines().zip(1_usize..).filter(|(line, _)| holds(line));
                lines.map(|(line, n)| format!("{file}:{n}:{}", text::clip(line, MOST_IN_A_MATCH))).collect::<Vec<_>>()
            });
            let mut found = page(matches, from, usize::MAX);
            if skipped > 0 {
                found += &format!("[Not searched: {}, too large or not text.]\n", text::count(skipped, "file"));
            }
            if searched > MOST_SEARCHED_BYTES {
                found += "[Stopped early: there is too much to search. Give a `path`.]\n";
            }
            Ok(found)
        });
        search.await
    }

    async fn files(&self, under: TreePath) -> Result<BTreeSet<PathBuf>, String> {
        let listed = self.place.ls_files(self.place.git()).paths(&["--cached", "--others"]).await?;
        let present = self.in_root(move |root| {
            let mut files = BTreeSet::new();
            for file in listed.into_iter().filter(|file| file.starts_with(under.as_path())) {
                if disk::look(&root.join(&file)).map_err(|error| under.failed(&error))?.is_some() {
                    files.insert(file);
                }
            }
            if files.is_empty() && !under.as_path().as_os_str().is_empty() {
                return Err(format!("`{under}` has no files, or only ones that git ignores."));
            }
            Ok(files)
        });
        present.await
    }
}

/// Returns as many lines as fit, with a note on how to get the rest. `from` counts from 1.
fn page(lines: impl Iterator<Item = String>, from: usize, most: usize) -> String {
    let mut page = String::new();
    for (shown, line) in lines.skip(from - 1).enumerate() {
        if shown == most || page.len() + line.len() > PAGE_BYTES {
            return format!("{page}[There is more: call again with from = {}.]\n", from + shown);
        }
        page.extend([&line, "\n"]);
    }
    match (page.is_empty(), from) {
        (false, _) => page,
        (true, 1) => "[Nothing.]\n".into(),
        (true, _) => format!("[Nothing from {from} on.]\n"),
    }
}
