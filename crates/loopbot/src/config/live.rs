//! Today's config. It is read again for every input, so a right that is taken away is gone at once.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use loopbot_model::Directory;
use loopbot_service::DirectorySource;

use super::{Config, Error, read_text};

/// Long enough for an editor to finish writing. Half a file can be valid, and name fewer people.
const SETTLING: Duration = Duration::from_millis(25);

pub(super) struct Live {
    at_start: Config,
    state: Mutex<State>,
}

struct State {
    /// What the file held when it was last judged, or why it could not be read.
    seen: Result<String, String>,
    last_good: Arc<Directory>,
    mistake: Option<String>,
}

impl Live {
    pub fn new(config: Config) -> Self {
        let state =
            State { seen: Ok(config.text.clone()), last_good: Arc::new(config.directory.clone()), mistake: None };
        Self { at_start: config, state: Mutex::new(state) }
    }

    fn read(&self) -> Result<String, String> {
        let file = &self.at_start.file;
        read_text(file).map_err(|error| Error::Unreadable { file: file.clone(), error }.to_string())
    }

    fn judge(&self, text: String) -> Result<Directory, String> {
        let file = &self.at_start.file;
        if text.trim().is_empty() {
            return Err(format!("{} is empty.", file.display()));
        }
        let mut config = Config::parse(file, text).map_err(|error| error.to_string())?;
        tracing::info!("the config has changed");
        config.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
        if config.fixed != self.at_start.fixed {
            tracing::warn!(
                "a change of paths, `database`, `[slack]`, `[telegram]`, `[temporal]` or `[http]` takes a restart; the rest applies now"
            );
        }
        for channel in config.directory.channels.values_mut() {
            channel.retain(|platform, _| self.at_start.fixed.platforms.contains_key(platform));
        }
        let Directory { platforms, slack_over_http, has_temporal, data_dir, .. } = self.at_start.directory.clone();
        Ok(Directory { platforms, slack_over_http, has_temporal, data_dir, ..config.directory })
    }
}

impl DirectorySource for Live {
    fn current(&self) -> (Arc<Directory>, Option<String>) {
        let mut state = self.state.lock().unwrap_or_else(PoisonError::into_inner);
        let on_disk = self.read();
        let has_settled = || {
            std::thread::sleep(SETTLING);
            self.read() == on_disk
        };
        if on_disk != state.seen && has_settled() {
            state.seen = on_disk.clone();
            match on_disk.and_then(|text| self.judge(text)) {
                Ok(directory) => (state.last_good, state.mistake) = (Arc::new(directory), None),
                Err(mistake) => {
                    tracing::error!(
                        mistake,
                        "the config cannot be read, so its last good version applies and nothing is approved"
                    );
                    state.last_good = Arc::new(Directory { is_stale: true, ..Directory::clone(&state.last_good) });
                    state.mistake = Some(mistake);
                }
            }
        }
        (state.last_good.clone(), state.mistake.clone())
    }
}
