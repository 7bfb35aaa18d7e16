//! Reads a port's counters.

use super::Port;
use crate::report::facts::CounterChanges;

pub struct Snapshot;

impl Snapshot {
    pub fn read(_port: &Port) -> Self {
        Self
    }

    pub fn since(&self, _earlier: &Self) -> CounterChanges {
        CounterChanges::default()
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Packets {
    pub sent: u64,
    pub received: u64,
}

/// The port's packet totals: cheap enough to read during a stall.
pub fn packets(_port: &Port) -> Option<Packets> {
    None
}
