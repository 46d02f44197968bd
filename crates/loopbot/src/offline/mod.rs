//! Tries a loop with no store and no chat: `run --dry-run`, and `test`.

mod driver;
pub mod dry_run;
mod play;
pub mod test;
