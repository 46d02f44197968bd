//! Replicas on PostgreSQL, and workers on Temporal. All are ignored by `cargo test`: `with-servers.sh` runs them.

#[cfg(feature = "temporal")]
mod chaos;
mod fleet;
mod moving;
mod outages;
mod relay;
mod replicas;
pub mod servers;
#[cfg(feature = "temporal")]
mod workers;
