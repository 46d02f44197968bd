//! The built binary, as someone at a terminal meets it.
