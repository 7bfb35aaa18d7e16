//! InfiniBand management: ports, paths and whole subnets.
//!
//! `client` exchanges management datagrams (MADs) over `umad`. `read`, `walk`, `discover` and
//! `counters` use it to read the fabric into the types of `model::fabric`, which
//! `analysis::fabric` judges. `port`, `path` and `sweep` are the commands.

mod client;
mod counters;
mod discover;
#[cfg(any(test, feature = "fuzzing"))]
mod fuzz;
mod local;
pub mod node_names;
mod partition;
pub mod path;
mod planes;
pub mod port;
mod read;
pub mod records;
pub mod sweep;
mod target;
#[cfg(test)]
mod tests;
mod umad;
mod walk;

pub use client::{Client, ClientOptions};
#[cfg(any(test, feature = "fuzzing"))]
pub use fuzz::fuzz;
pub use path::PathWatch;
pub use target::{Target, TargetKind, key, lid, number};
