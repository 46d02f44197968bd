//! The built binary on a bad day. Those that are ignored need more than `cargo test` does: see docs/internals/proof.md.

mod clock;
mod disk;
mod kills;
mod link;
pub mod site;
