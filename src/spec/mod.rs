//! What was asked for, before any device has been consulted.

mod site;
mod test;
mod units;

pub use site::*;
pub use test::*;
pub use units::*;
