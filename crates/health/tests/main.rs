//! The rules on recorded facts, and the collectors and plans on real files.

mod fixtures;
mod real_files;
mod rules;
mod session;
