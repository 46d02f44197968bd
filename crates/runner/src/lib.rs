//! Runs one job, on the bot's machine or over ssh, and says what came of it.
//!
//! It never knows why a job runs, who approved it, or what follows from its result.

mod agent;
mod artifact;
mod builtin;
mod capture;
mod carry;
mod changes;
mod doctor;
mod environment;
mod folder;
mod frozen;
mod jitter;
mod keeper;
mod leftovers;
mod local;
mod log;
mod mask;
mod output;
mod outputs;
pub mod parsers;
mod process;
mod procfs;
mod runner;
mod secrets;
mod shell;
mod ssh;
mod step;
#[cfg(test)]
mod testing;
mod worktree;

pub use agent::Overseer;
pub use carry::Packed;
pub use doctor::HostDiagnosis;
pub use environment::inside_a_step;
pub use folder::RunFolder;
pub use log::Log;
pub use mask::Secrets;
pub use runner::{Runner, Settings};

/// Does file work off the async threads.
async fn blocking<T: Send + 'static>(work: impl FnOnce() -> std::io::Result<T> + Send + 'static) -> std::io::Result<T> {
    tokio::task::spawn_blocking(work).await?
}
