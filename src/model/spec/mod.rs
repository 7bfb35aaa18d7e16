//! What was asked for, before any device has been consulted.

mod local;
mod test;
mod units;

pub use local::*;
pub use test::*;
pub use units::*;
