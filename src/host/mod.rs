//! What this host has: ports, routes, cores and counters.

pub mod cores;
pub mod counter_names;
pub mod counters;
pub mod facts;
pub mod inventory;
mod netdevs;
pub mod partners;
pub mod pcie;
pub mod route;
pub mod select;
pub mod ways;
