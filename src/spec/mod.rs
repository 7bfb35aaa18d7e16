//! What was asked for, before any device has been consulted.

mod test;

pub use test::*;
