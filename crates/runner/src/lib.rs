//! Runs one job, on the bot's machine or over ssh, and says what came of it.
//!
//! It never knows why a job runs, who approved it, or what follows from its result.

mod agent;
mod doctor;
mod exec;
mod files;
mod output;
pub mod parsers;
mod runner;
mod secrets;
mod ssh;
#[cfg(test)]
mod testing;
mod worktree;

pub use agent::JobControl;
pub use doctor::HostDiagnosis;
pub use exec::environment::inside_a_step;
pub use files::folder::RunFolder;
pub use files::transfer::Packed;
pub use output::json::read_output;
pub use output::log::Log;
pub use runner::{Runner, Settings};
pub use secrets::mask::Secrets;

/// Does file work off the async threads.
async fn blocking<T: Send + 'static>(work: impl FnOnce() -> std::io::Result<T> + Send + 'static) -> std::io::Result<T> {
    tokio::task::spawn_blocking(work).await?
}
