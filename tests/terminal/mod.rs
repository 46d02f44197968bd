//! The built binary, as someone at a terminal meets it.

mod config;
mod demo;
mod desk;
mod importing;
mod running;
mod serving;
