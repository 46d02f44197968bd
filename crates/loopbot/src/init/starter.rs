//! The starter config, and the link that creates a Slack app.

use std::fs;
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

const CONFIG: &str = include_str!("starter.toml");
const SLACK_APP: &str = include_str!("../../../../deploy/slack-app-manifest.yaml");

/// Writes the starter config, and returns false if a config was there already.
pub fn write(file: &Path, user: &str) -> io::Result<bool> {
    write_new(file, config_for(user).as_bytes())
}

fn config_for(user: &str) -> String {
    // A login such as `CORP\ana` is not a valid name for a person in the config.
    let is_a_name = user.starts_with(|c: char| c.is_ascii_alphanumeric())
        && user.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c));
    let config = CONFIG.replace("[people.you]", &format!("[people.{}]", if is_a_name { user } else { "you" }));
    config.replace("\"LOGIN\"", &toml::Value::from(user).to_string())
}

/// Writes all of a file or none of it, and gives `false` if one is there already.
pub fn write_new(file: &Path, content: &[u8]) -> io::Result<bool> {
    // This is checked first, because an existing config may be in a read-only folder.
    if file.symlink_metadata().is_ok() {
        return Ok(false);
    }
    let folder = file.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    fs::create_dir_all(folder)?;
    let mut staged = tempfile::Builder::new().permissions(fs::Permissions::from_mode(0o644)).tempfile_in(folder)?;
    staged.write_all(content)?;
    match staged.persist_noclobber(file) {
        Ok(_) => Ok(true),
        Err(failed) if failed.error.kind() == io::ErrorKind::AlreadyExists => Ok(false),
        Err(failed) => Err(failed.error),
    }
}

/// Returns a link that opens Slack's Create New App page with the manifest filled in.
pub fn slack_app_url() -> String {
    let lines = SLACK_APP.lines().filter(|line| !line.trim_start().starts_with('#'));
    let yaml: Vec<_> = lines.map(|line| line.split_once(" # ").map_or(line, |(kept, _)| kept)).collect();
    let encoded: String = url::form_urlencoded::byte_serialize(yaml.join("\n").as_bytes()).collect();
    // Only a form decoder reads `+` as a space, whereas every decoder understands `%20`.
    format!("https://api.slack.com/apps?new_app=1&manifest_yaml={}", encoded.replace('+', "%20"))
}

#[cfg(test)]
mod tests {
    #[test]
    fn any_login_makes_a_valid_config() {
        for (login, name) in [("ana", "ana"), ("1000", "1000"), ("ana.b", "you"), ("CORP\\ana \"a\"", "you")] {
            let config: toml::Table = super::config_for(login).parse().unwrap();
            assert_eq!(config["people"][name]["os_user"].as_str(), Some(login));
        }
    }
}
