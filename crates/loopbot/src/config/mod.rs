//! `loopbot.toml`, and the tokens that are kept out of it.

mod agents;
mod ask;
mod keys;
mod links;
mod live;
mod monitoring;
mod pagers;
mod password;
mod retention;
mod roles;
mod salvage;
mod scale;
mod ssh_keys;
mod table;
mod tokens;
mod vars;
mod watching;
mod windows;

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use loopbot_manifest::{Problem, Problems};
use loopbot_model::{Config, Platform, Sink, text};
use loopbot_service::{Setup, SystemClock};
use secrecy::SecretString;
use url::Url;

pub use links::HttpDelivery;
pub use tokens::Token;

pub const DEFAULT_FILE: &str = "loopbot.toml";
const TEMPORAL_KEY: &str = "TEMPORAL_API_KEY";

#[derive(Debug, Clone)]
pub struct ConfigFile {
    pub file: PathBuf,
    /// The file's text as it was read, which is kept to detect changes.
    text: String,
    pub fixed: StartupSettings,
    pub settings: Config,
    pub warnings: Vec<Problem>,
}

/// The settings that only a restart can change.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct StartupSettings {
    pub data_dir: PathBuf,
    pub database: Option<Url>,
    pub temporal: Option<loopbot_remote::Settings>,
    pub manifests: PathBuf,
    pub ssh_config: Option<PathBuf>,
    /// The platforms that have a section in the config, each with the address of its API.
    pub platforms: BTreeMap<Platform, Url>,
    pub calls: HttpDelivery,
    pub listen: Option<String>,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "there is no {DEFAULT_FILE} in this folder. Write one with `loopbot init`, or name one with `--config` or LOOPBOT_CONFIG. \
         `loopbot demo` needs none."
    )]
    Missing,
    #[error("cannot read the config {}: {error}", file.display())]
    Unreadable { file: PathBuf, error: io::Error },
    #[error("{0}")]
    Unusable(String),
    /// These are shown without quoting the config's lines, because a line may hold a token.
    #[error("{}", errors_among(.0))]
    Mistakes(Vec<Problem>),
}

fn errors_among(problems: &[Problem]) -> String {
    problems.iter().filter(|problem| problem.is_error()).map(Problem::to_string).collect::<Vec<_>>().join("\n")
}

fn read_text(file: &Path) -> io::Result<String> {
    text::decode(&std::fs::read(file)?).map_err(|why| io::Error::other(format!("it {why}; save it as UTF-8")))
}

impl ConfigFile {
    /// Reads the named config, or else the one in the current folder.
    pub fn find(named: Option<&Path>) -> Result<Self, Error> {
        let file = named.unwrap_or(Path::new(DEFAULT_FILE));
        match read_text(file) {
            Ok(text) => Self::parse(file, text),
            Err(error) if named.is_none() && error.kind() == io::ErrorKind::NotFound => Err(Error::Missing),
            Err(error) => Err(Error::Unreadable { file: file.to_owned(), error }),
        }
    }

    fn parse(file: &Path, text: String) -> Result<Self, Error> {
        let mut problems = Problems::new(file, &text);
        let read = keys::read(file.parent().unwrap_or(Path::new("")), &mut problems);
        let problems = problems.in_line_order();
        match read.filter(|_| !problems.iter().any(Problem::is_error)) {
            Some((fixed, settings)) => Ok(Self { file: file.to_owned(), text, fixed, settings, warnings: problems }),
            None => Err(Error::Mistakes(problems)),
        }
    }

    /// Returns the database's address, including a password that is kept in the environment.
    pub fn database(&self) -> Result<Option<SecretString>, Error> {
        Ok(self.database_url()?.map(|url| url.as_str().into()))
    }

    fn database_url(&self) -> Result<Option<Url>, Error> {
        self.fixed.database.as_ref().map(password::added_to).transpose().map_err(Error::Unusable)
    }

    /// Builds the service's setup. Paths become absolute here, since steps run in other folders.
    pub fn setup(&self) -> Result<Setup, Error> {
        let absolute = |path: &PathBuf| {
            std::path::absolute(path).map_err(|error| Error::Unreadable { file: self.file.clone(), error })
        };
        let mut keys: Vec<_> = self.settings.agents.values().filter_map(|agent| agent.api_key_env.as_deref()).collect();
        keys.extend(Sink::ALL.iter().filter_map(|sink| sink.token()));
        keys.extend(self.settings.pagers.values().filter_map(|pager| pager.key_env.as_deref()));
        keys.push(TEMPORAL_KEY);
        let ssh = ssh_keys::places(self.fixed.ssh_config.as_deref());
        let tls = self.fixed.temporal.iter().filter_map(|temporal| Some(temporal.identity.clone()?.1));
        let private: Vec<_> = tokens::files().chain(ssh).chain(tls).chain([self.file.clone()]).collect();
        let queues = self.fixed.temporal.clone().map(|at| loopbot_remote::queues(at, tokens::by_name(TEMPORAL_KEY)?));
        let mut secrets = Token::all_values(&keys);
        secrets.extend(self.database_url()?.iter().flat_map(password::to_mask));
        secrets.extend(self.settings.secret_addresses().map(|url| url.as_str().into()));
        Ok(Setup {
            database: self.database()?,
            queues: queues.transpose().map_err(Error::Unusable)?,
            private: private.iter().map(absolute).collect::<Result<_, _>>()?,
            data_dir: absolute(&self.fixed.data_dir)?,
            manifests: self.fixed.manifests.clone(),
            ssh_config: self.fixed.ssh_config.as_ref().map(absolute).transpose()?,
            secrets,
            listen: self.fixed.listen.clone(),
            ids: Arc::new(loopbot_service::RandomIds),
            read_token: tokens::by_name,
            read_secret: tokens::secret,
            config: Arc::new(live::LiveConfig::new(self.clone())),
            clock: Arc::new(SystemClock),
        })
    }
}
