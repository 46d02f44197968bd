//! Tokens come from the environment, or from files that it names.

use std::env;
use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use loopbot_model::Platform;
use secrecy::{ExposeSecret, SecretString};

use super::ConfigFile;

/// A shorter value cannot be a token, and masking it would garble ordinary text.
const SHORTEST: usize = 8;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Token {
    pub variable: &'static str,
    platform: Platform,
    pub what: &'static str,
}

impl Token {
    pub const SLACK_BOT: Self =
        Self { variable: "SLACK_BOT_TOKEN", platform: Platform::Slack, what: "the bot token (xoxb-...)" };
    pub const SLACK_APP: Self =
        Self { variable: "SLACK_APP_TOKEN", platform: Platform::Slack, what: "the app-level token (xapp-...)" };
    pub const SLACK_SIGNING: Self =
        Self { variable: "SLACK_SIGNING_SECRET", platform: Platform::Slack, what: "the app's signing secret" };
    pub const TELEGRAM: Self =
        Self { variable: "TELEGRAM_BOT_TOKEN", platform: Platform::Telegram, what: "the token from @BotFather" };
    const ALL: [Self; 4] = [Self::SLACK_BOT, Self::SLACK_APP, Self::SLACK_SIGNING, Self::TELEGRAM];

    pub fn is_needed(self, config: &ConfigFile) -> bool {
        let of_the_other_mode = if config.fixed.calls.from_slack { Self::SLACK_APP } else { Self::SLACK_SIGNING };
        config.fixed.platforms.contains_key(&self.platform) && self != of_the_other_mode
    }

    pub fn read(self) -> Result<Option<SecretString>> {
        read(self.variable, self.what, SHORTEST)
    }

    pub fn require(self) -> Result<SecretString> {
        let Self { variable, platform, what } = self;
        self.read()?.with_context(|| {
            format!("the config has `[{platform}]`, so set {variable} (or {variable}_FILE) to {what}.")
        })
    }

    /// Names every token that is missing, not only the first.
    pub fn all_present(config: &ConfigFile) -> Result<()> {
        let needed = Self::ALL.into_iter().filter(|token| token.is_needed(config));
        let missing: Vec<_> = needed.filter_map(|token| token.require().err()).map(|why| format!("{why:#}")).collect();
        if missing.is_empty() { Ok(()) } else { bail!(missing.join("\n")) }
    }

    /// A warning for each token whose platform is off.
    pub fn unused(config: &ConfigFile) -> impl Iterator<Item = String> {
        let is_off = |token: &Self| !config.fixed.platforms.contains_key(&token.platform);
        let unused = Self::ALL.into_iter().filter(is_off).filter(|token| !matches!(token.read(), Ok(None)));
        unused.map(|Self { variable, platform, .. }| {
            format!("{variable} is set but not used; add a line `[{platform}]` to the config")
        })
    }

    /// Returns the values to mask: the chat tokens, and the variables named in `keys`. A token that cannot be read is
    /// skipped here, and reported by the code that needs it.
    pub(super) fn all_values(keys: &[&str]) -> Vec<SecretString> {
        let names = Self::ALL.into_iter().map(|token| token.variable).chain(keys.iter().copied());
        let mut values: Vec<_> = names.filter_map(|name| read(name, "a token", SHORTEST).ok().flatten()).collect();
        values.sort_by_key(|value| std::cmp::Reverse(value.expose_secret().len()));
        values
    }
}

/// Reads a token, such as a webhook's token or an agent's key.
pub(super) fn by_name(variable: &str) -> Result<Option<SecretString>, String> {
    read(variable, "the token alone", 1).map_err(|why| format!("{why:#}"))
}

/// Reads a step's secret. Unlike a token, it keeps its whitespace, apart from line breaks at the end.
pub(super) fn secret(variable: &str) -> Result<Option<SecretString>, String> {
    let text = text_of(variable).map_err(|why| format!("{why:#}"))?;
    Ok(text.map(|text| text.trim_end_matches(['\r', '\n']).into()))
}

/// Returns every file that may hold a token. It goes by the `_FILE` suffix, because manifests can name any variable.
pub(super) fn files() -> impl Iterator<Item = PathBuf> {
    let holds_one = |name: &str| name.ends_with("_FILE") && !name.contains("CERT");
    env::vars_os()
        .filter(move |(name, path)| holds_one(&name.to_string_lossy()) && !path.is_empty())
        .map(|(_, path)| path.into())
}

fn text_of(name: &str) -> Result<Option<String>> {
    let of_file = format!("{name}_FILE");
    let set = |name: &str| env::var_os(name).filter(|value| !value.is_empty());
    let text = match (set(name), set(&of_file)) {
        (None, None) => return Ok(None),
        (Some(_), Some(_)) => bail!("both {name} and {of_file} are set. Unset one."),
        (Some(value), None) => value.to_string_lossy().into_owned(),
        // The path stays out of the message, in case it is the token itself.
        (None, Some(file)) => {
            std::fs::read_to_string(file).with_context(|| format!("cannot read the file that {of_file} names"))?
        }
    };
    Ok(Some(text.trim_start_matches('\u{feff}').to_owned()))
}

fn read(name: &str, what: &str, shortest: usize) -> Result<Option<SecretString>> {
    let Some(text) = text_of(name)? else { return Ok(None) };
    let token = text.trim();
    if token.len() < shortest || !token.chars().all(|c| c.is_ascii_graphic() && !"\"'".contains(c)) {
        bail!("{name} does not look like a token. It must hold {what}, with no quotes or spaces.");
    }
    Ok(Some(token.into()))
}
