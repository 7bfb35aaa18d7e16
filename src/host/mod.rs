//! What this host has: ports, routes, cores and counters.

pub mod counters;
pub mod facts;
pub mod inventory;
mod port;

pub use port::*;
