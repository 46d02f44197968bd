//! Descriptions that several crates show to people: contracts, overviews, refusals and diagnoses.

mod contract;
mod diagnosis;
mod overview;
mod refusal;

pub use diagnosis::*;
pub use overview::*;
pub use refusal::*;
