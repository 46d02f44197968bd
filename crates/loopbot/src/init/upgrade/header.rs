//! What a manifest's text says about where it came from. The manifest need not be valid.

use std::path::Path;

use loopbot_manifest::{Problems, yaml};
use loopbot_model::text;

const REVISION_LABEL: &str = "library revision:";

/// A revision comment with something other than a whole number after its colon.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("`{0}` does not give a whole number")]
pub struct BadRevision(String);

impl BadRevision {
    pub const HELP: &str = "Write it like `# Library revision: 2`, on a line of its own.";
}

/// The number in the comment `# Library revision: N`, if the manifest has that comment.
pub fn stated_revision(manifest: &str) -> Result<Option<u32>, BadRevision> {
    for line in manifest.lines() {
        let Some(comment) = line.trim_start().strip_prefix('#') else { continue };
        if let Some(number) = comment.trim().to_lowercase().strip_prefix(REVISION_LABEL) {
            return number.trim().parse().map(Some).map_err(|_| BadRevision(text::one_line(line, 80)));
        }
    }
    Ok(None)
}

/// A manifest with no revision comment is at revision 1.
pub fn revision(manifest: &str) -> Result<u32, BadRevision> {
    Ok(stated_revision(manifest)?.unwrap_or(1))
}

/// Returns the manifest's objective, or `None` if it has none or is not YAML. Loading the loop reports either mistake.
pub fn objective(manifest: &str) -> Option<String> {
    let yaml::Value::Map(entries) = yaml::parse(&mut Problems::new(Path::new(""), manifest))?.value else {
        return None;
    };
    match entries.into_iter().find(|entry| entry.key == "objective")?.node.value {
        yaml::Value::Scalar(words, _) => Some(words.trim().to_owned()),
        _ => None,
    }
}
