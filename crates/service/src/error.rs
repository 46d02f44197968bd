//! What can go wrong in the service. A refusal is an answer to a person, and every other error is a fault.

use std::path::{Path, PathBuf};

use loopbot_model::Refusal;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error(transparent)]
    Store(loopbot_store::Error),
    #[error("cannot use {}: {error}", path.display())]
    File { path: PathBuf, error: std::io::Error },
    #[error("other users can read {}, and that cannot be changed ({error}). Give it to the bot's user.", path.display())]
    NotPrivate { path: PathBuf, error: std::io::Error },
    #[error(transparent)]
    BadToken(#[from] loopbot_chat::BadToken),
    #[error("another `loopbot serve` is already using {}. Stop it, or give this one its own `data_dir`.", .0.display())]
    AlreadyServing(PathBuf),
    #[error("an older `loopbot serve` is using {}. Restart it with this version first.", .0.display())]
    OlderService(PathBuf),
    #[error("{} has been copied to PostgreSQL, and must not be used again. Set `database` in the config.", .0.display())]
    Moved(PathBuf),
    #[error("the database is empty, and {} is not. Run `loopbot copy-store`, or move that file aside.", .0.display())]
    NotCopied(PathBuf),
    #[error(
        "the store is gone: {what}, but {} shows that there was a store. A new one would have none of its pauses, host \
         locks, gates or audit log. Put it back, or restore a backup. To start afresh on purpose, run `touch {}`.",
        trace.display(),
        consent.display()
    )]
    StoreGone { what: String, trace: PathBuf, consent: PathBuf },
    #[error("nothing was copied, as the audit log is not whole: {0}")]
    AuditBroken(loopbot_model::AuditFault),
    #[error("nothing was copied, as a waiting run's files may hold a secret ({0}). Give this the service's variables.")]
    SecretUnknown(String),
    #[error("Temporal {0}")]
    Temporal(String),
    #[error("cannot listen on {address}: {error}. Change `listen` under `[http]`, or stop what uses it.")]
    Port { address: String, error: std::io::Error },
    #[error("the scheduler cannot start: {0}")]
    Scheduler(#[from] tokio_cron_scheduler::JobSchedulerError),
}

impl From<loopbot_store::Error> for Error {
    fn from(error: loopbot_store::Error) -> Self {
        match error {
            // Cards, gate ids and escalations outlast their runs, so anyone can come across a run that has been
            // removed.
            loopbot_store::Error::RunGone(_) => Refusal::RunGone.into(),
            other => Self::Store(other),
        }
    }
}

impl Error {
    /// Whether the error is only that one row cannot be read, which need not stop work on the others.
    pub(crate) fn is_in_one_row(&self) -> bool {
        matches!(self, Self::Store(loopbot_store::Error::Damaged(_) | loopbot_store::Error::Newer))
    }
}

pub type Result<T> = std::result::Result<T, Error>;

pub(crate) fn file_error(path: &Path) -> impl FnOnce(std::io::Error) -> Error + use<> {
    let path = path.to_owned();
    move |error| Error::File { path, error }
}
