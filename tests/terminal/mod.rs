//! The built binary, as someone at a terminal meets it.

mod cks;
mod config;
mod demo;
pub mod desk;
mod forms;
mod importing;
mod init;
mod running;
mod secrets;
mod serving;
