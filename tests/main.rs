//! The one integration-test binary.

mod conversations;
mod fakes;
mod rules;
mod simulation;
mod terminal;
