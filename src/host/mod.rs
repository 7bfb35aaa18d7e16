//! What this host has: ports, routes, cores and counters.

pub mod counter_names;
pub mod counters;
mod ethtool;
pub mod facts;
pub mod inventory;
mod port;
pub mod sysfs;

pub use port::*;
