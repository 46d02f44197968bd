//! The current config. The file is read again for every input, so a right that is taken away is gone at once.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use loopbot_model::Config;
use loopbot_service::ConfigSource;

use super::{ConfigFile, Error, read_text};

/// A changed file must stay the same for this long, so that an editor can finish writing. Half a file can be valid and
/// yet name fewer people.
const SETTLING: Duration = Duration::from_millis(25);

pub(super) struct LiveConfig {
    at_start: ConfigFile,
    state: Mutex<State>,
}

struct State {
    /// What the file held when it was last checked, or why it could not be read.
    seen: Result<String, String>,
    last_good: Arc<Config>,
    mistake: Option<String>,
}

impl LiveConfig {
    pub fn new(config: ConfigFile) -> Self {
        let state =
            State { seen: Ok(config.text.clone()), last_good: Arc::new(config.settings.clone()), mistake: None };
        Self { at_start: config, state: Mutex::new(state) }
    }

    fn read(&self) -> Result<String, String> {
        let file = &self.at_start.file;
        read_text(file).map_err(|error| Error::Unreadable { file: file.clone(), error }.to_string())
    }

    fn judge(&self, text: String) -> Result<Config, String> {
        let file = &self.at_start.file;
        if text.trim().is_empty() {
            return Err(format!("{} is empty.", file.display()));
        }
        let mut config = ConfigFile::parse(file, text).map_err(|error| error.to_string())?;
        tracing::info!("the config has changed");
        config.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
        if config.fixed != self.at_start.fixed {
            tracing::warn!(
                "a change of paths, `database`, `[slack]`, `[telegram]`, `[temporal]` or `[http]` takes a restart; the rest applies now"
            );
        }
        for channel in config.settings.channels.values_mut() {
            channel.retain(|platform, _| self.at_start.fixed.platforms.contains_key(platform));
        }
        let Config { platforms, slack_over_http, has_temporal, data_dir, .. } = self.at_start.settings.clone();
        Ok(Config { platforms, slack_over_http, has_temporal, data_dir, ..config.settings })
    }
}

impl ConfigSource for LiveConfig {
    fn current(&self) -> (Arc<Config>, Option<String>) {
        let mut state = self.state.lock().unwrap_or_else(PoisonError::into_inner);
        let on_disk = self.read();
        let has_settled = || {
            std::thread::sleep(SETTLING);
            self.read() == on_disk
        };
        if on_disk != state.seen && has_settled() {
            state.seen = on_disk.clone();
            match on_disk.and_then(|text| self.judge(text)) {
                Ok(settings) => (state.last_good, state.mistake) = (Arc::new(settings), None),
                Err(mistake) => {
                    tracing::error!(
                        mistake,
                        "the config cannot be read, so its last good version applies and nothing is approved"
                    );
                    state.last_good = Arc::new(Config { is_stale: true, ..Config::clone(&state.last_good) });
                    state.mistake = Some(mistake);
                }
            }
        }
        (state.last_good.clone(), state.mistake.clone())
    }
}
