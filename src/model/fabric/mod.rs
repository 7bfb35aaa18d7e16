//! An InfiniBand fabric as plain data: management datagrams, nodes, ports and counters.

pub mod answer;
pub mod counters;
pub mod mad;
pub mod node;
