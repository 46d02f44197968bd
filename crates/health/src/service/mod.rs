//! What the checks of services share: their state under each init system, why one is down, and how to start it.

mod config_test;
pub mod diagnosis;
mod journal;
mod obstacle;
pub mod scripts;
pub mod start;
pub mod state;
pub mod units;
