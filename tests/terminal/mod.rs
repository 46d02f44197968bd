//! The built binary, as someone at a terminal meets it.

mod cks;
mod config;
mod demo;
mod desk;
mod forms;
mod init;
mod monitoring;
mod running;
mod serving;
