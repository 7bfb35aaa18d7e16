//! What was asked for, before any device has been consulted.

mod gpu;
mod local;
mod test;
mod units;

pub use gpu::*;
pub use local::*;
pub use test::*;
pub use units::*;
