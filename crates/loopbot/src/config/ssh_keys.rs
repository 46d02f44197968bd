//! Where ssh's keys are, so that agents and sandboxed steps can be kept from them.

use std::path::{Path, PathBuf};

/// Returns `~/.ssh` and each `IdentityFile` of the ssh config.
pub(super) fn places(ssh_config: Option<&Path>) -> Vec<PathBuf> {
    let own = std::env::home_dir().map(|home| home.join(".ssh"));
    let file = ssh_config.map(Path::to_owned).or(own.as_ref().map(|folder| folder.join("config")));
    // If the bot cannot read this file then neither can ssh, which reports the error itself.
    let config = file.and_then(|file| std::fs::read_to_string(file).ok()).unwrap_or_default();
    own.into_iter().chain(config.lines().filter_map(identity_file)).collect()
}

fn identity_file(line: &str) -> Option<PathBuf> {
    let (key, value) = line.trim().split_once([' ', '\t', '='])?;
    let path = value.trim_matches([' ', '\t', '=', '"']);
    // If the path has a placeholder such as `%h`, it may mean any file in that folder.
    let path = path.split_once(['%', '$']).map_or(Some(path), |(start, _)| Some(start.rsplit_once('/')?.0))?;
    let path = path.strip_prefix("~/").map_or(Some(path.into()), |rest| Some(std::env::home_dir()?.join(rest)))?;
    (key.eq_ignore_ascii_case("IdentityFile") && path.parent().is_some()).then_some(path)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_is_found_however_its_line_is_written() {
        let lines =
            ["  IdentityFile /opt/a", "identityfile = \"/opt/b c\"", "IdentityFile /opt/keys/id_%h", "User ops"];
        let found: Vec<_> = lines.into_iter().filter_map(identity_file).collect();
        assert_eq!(found, ["/opt/a", "/opt/b c", "/opt/keys"].map(PathBuf::from));
    }
}
