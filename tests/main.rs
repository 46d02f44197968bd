//! The one integration-test binary.

mod conversations;
mod fakes;
mod faults;
mod layers;
mod rules;
mod scale;
mod simulation;
mod terminal;
