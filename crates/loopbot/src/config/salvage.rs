//! What can still be read of a config that has a mistake, so that a terminal can reject, stop and pause.

use std::collections::BTreeSet;
use std::path::Path;

use loopbot_manifest::Problems;
use loopbot_model::Directory;
use toml::de::DeTable;

use super::{Config, DEFAULT_FILE, keys, read_text};

impl Config {
    /// Without the sections that are not TOML, and the keys that are wrong. Nothing can be approved under it.
    ///
    /// `None` if the mistake is before the first section, since the keys there say which store is meant.
    pub fn salvage(named: Option<&Path>) -> Option<Self> {
        let file = named.unwrap_or(Path::new(DEFAULT_FILE));
        let text = read_text(file).ok()?;
        let (mut top, mut sections) = (String::new(), Vec::<String>::new());
        for line in text.split_inclusive('\n') {
            sections.extend(line.starts_with('[').then(String::new));
            *sections.last_mut().unwrap_or(&mut top) += line;
        }
        Self::parse(file, top.clone()).ok()?;
        let mut headers = BTreeSet::new();
        sections.retain(|section| {
            DeTable::parse(section).is_ok() && headers.insert(section.lines().next().map(String::from))
        });
        let readable = top + &sections.concat();
        let (fixed, directory) = keys::read(file.parent()?, &mut Problems::new(file, &readable))?;
        let directory = Directory { is_stale: true, ..directory };
        Some(Self { file: file.to_owned(), text, fixed, directory, warnings: Vec::new() })
    }
}
