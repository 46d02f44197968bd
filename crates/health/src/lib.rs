//! The rules of host-health: what is wrong with a host, why, and what would safely fix it.
//!
//! This crate never reaches a host, reads a clock or stores anything. A rule asks for facts, which are the output of
//! the read-only shell functions in `collectors/`. While a fact is missing, [`Evaluation::next`] gives a script that
//! collects it. The caller runs that on the host, hands its output to [`Evaluation::learn`], and asks again. A healthy
//! host takes one script; looking into trouble takes a few more.
//!
//! Each file of `checks/` is one check. `service/` and `cleanup/` hold what the checks of services and disks share.

/// A regular expression that is compiled once, when it is first used.
macro_rules! pattern {
    ($source:expr) => {{
        static PATTERN: std::sync::LazyLock<regex::Regex> =
            std::sync::LazyLock::new(|| regex::Regex::new($source).expect("the pattern is valid"));
        &*PATTERN
    }};
}

/// Unwraps a `Result<Allowed<T>>`, and passes on both a missing fact and an obstacle.
macro_rules! allowed {
    ($result:expr) => {
        match $result? {
            Ok(value) => value,
            Err(obstacle) => return Ok(Err(obstacle)),
        }
    };
}

mod check;
mod checks;
mod cleanup;
mod evaluation;
mod facts;
mod fix;
mod forecast;
mod host;
mod logs;
mod mounts;
mod processes;
mod rights;
mod service;
mod settings;
mod survey;
mod words;

pub use evaluation::{Evaluation, Next};
pub use facts::Script;
pub use forecast::hours_until_full;
