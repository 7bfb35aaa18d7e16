//! InfiniBand management: ports, paths and whole subnets.
//!
//! `wire` encodes packets and `client` exchanges them over `umad`. `node`, `walk`, `discover` and `counters` read the
//! fabric; `link` and `errors` judge what was read. `port`, `path` and `sweep` are the commands.

mod client;
mod counters;
mod discover;
mod errors;
#[cfg(any(test, feature = "fuzzing"))]
mod fuzz;
mod link;
mod local;
mod node;
pub mod path;
pub mod port;
mod records;
pub mod sweep;
mod target;
#[cfg(test)]
mod tests;
mod text;
mod umad;
mod walk;
mod wire;

pub use client::{Client, Options};
#[cfg(any(test, feature = "fuzzing"))]
pub use fuzz::fuzz;
pub use path::PathWatch;
pub use target::{Form, Target, key, lid, number};
