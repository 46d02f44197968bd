//! The rules of a run, on the pure engine, with a clock that the test moves.
