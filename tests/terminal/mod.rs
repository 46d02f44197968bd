//! The built binary, as someone at a terminal meets it.

mod cks;
mod config;
mod demo;
mod desk;
mod forms;
mod importing;
mod init;
mod monitoring;
mod running;
mod secrets;
mod serving;
