//! Turning counts and clock readings into figures.

pub mod clock;
mod latency;
mod meter;

pub use latency::Recorder;
pub use meter::{Meter, Reading};
