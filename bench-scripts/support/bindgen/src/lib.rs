//! Stands in for bindgen 0.59, which cannot parse the output of libclang 16 or newer.
pub use current::*;
