//! The file in which Codex records a run as it goes.

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::path::PathBuf;

use serde_json::Value;
use walkdir::WalkDir;

#[derive(Default)]
pub(super) struct Session {
    pub folder: PathBuf,
    file: Option<BufReader<File>>,
    line: Vec<u8>,
}

impl Session {
    /// Returns the entries that have been completed since the last call.
    pub fn news(&mut self) -> io::Result<Vec<Value>> {
        if self.file.is_none() {
            // Errors are ignored, because the folder does not exist until Codex has started.
            let mut paths = WalkDir::new(&self.folder).into_iter().flatten().map(walkdir::DirEntry::into_path);
            let path = paths.find(|path| path.extension().is_some_and(|extension| extension == "jsonl"));
            self.file = path.map(File::open).transpose()?.map(BufReader::new);
        }
        let mut news = Vec::new();
        while let Some(file) = &mut self.file
            && file.read_until(b'\n', &mut self.line)? > 0
            && self.line.ends_with(b"\n")
        {
            news.extend(serde_json::from_slice::<Value>(&std::mem::take(&mut self.line)).ok());
        }
        Ok(news)
    }
}
