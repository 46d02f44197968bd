//! The built binary, as someone at a terminal meets it.

mod audit;
mod cks;
mod config;
mod demo;
pub mod desk;
mod doctor;
mod forms;
mod importing;
mod init;
mod monitoring;
mod params;
mod pty;
mod redaction;
mod running;
mod secrets;
mod serving;
mod store;
mod trying;
