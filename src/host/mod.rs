//! What this host has: ports, routes, cores and counters.

pub mod cores;
pub mod counter_names;
pub mod counters;
mod ethtool;
pub mod facts;
pub mod inventory;
mod port;
pub mod route;
pub mod select;
pub mod sysfs;
pub mod usage;

pub use port::*;
