//! The one integration-test binary.

mod conversations;
mod fakes;
mod rules;
mod terminal;
