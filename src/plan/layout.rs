//! Where messages lie in a worker's buffer.

use super::Plan;
use crate::spec::{Metric, Role, Transport, Verb};
use crate::verbs::Slots;

pub const CACHE_LINE: u32 = 64;
/// What a UD receive holds before its payload.
pub const GRH_BYTES: u32 = 40;
/// Small messages step through this much. Stock perftest offers at least as much.
const CYCLE_BYTES: u32 = 4096;
/// Regions start on a multiple of the largest page size in use.
const REGION_ALIGNMENT: u64 = 64 << 10;

/// A buffer is each QP's outgoing area, then each QP's incoming area. Only the second kind is offered to the peer.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Layout {
    pub qps: u64,
    pub outgoing_bytes: u64,
    pub incoming_bytes: u64,
}

impl Layout {
    pub fn incoming_start(&self) -> u64 {
        (self.qps * self.outgoing_bytes).next_multiple_of(REGION_ALIGNMENT)
    }

    pub fn bytes(&self) -> u64 {
        (self.incoming_start() + self.qps * self.incoming_bytes).next_multiple_of(REGION_ALIGNMENT)
    }
}

impl Plan {
    /// Bytes before each received payload, which keeps it on a cache line behind a GRH.
    pub fn payload_offset(&self) -> u32 {
        if self.transport == Transport::Ud { CACHE_LINE } else { 0 }
    }

    pub fn slots(&self, size_bytes: u32) -> Slots {
        let step = |size: u32| size.next_multiple_of(CACHE_LINE) + self.payload_offset();
        if self.metric == Metric::Latency {
            Slots::ONE
        } else if self.verify {
            // No slot is used again before it has been checked, whatever size an earlier round had.
            let depth = if self.two_sided() { self.rx_depth.max(self.tx_depth) } else { self.tx_depth };
            Slots { count: (depth + 1).next_power_of_two(), step: step(self.largest_size()) }
        } else {
            Slots { count: 1 << (CYCLE_BYTES / step(size_bytes)).max(1).ilog2(), step: step(size_bytes) }
        }
    }

    /// The buffer of a worker with `qps` QPs. Each area has at least `least_bytes`.
    pub fn layout(&self, role: Role, qps: u32, least_bytes: usize) -> Layout {
        let largest = self.largest_size();
        let area = |bytes_at: &dyn Fn(u32) -> u32| {
            let extents = self.sizes_bytes.iter().map(|&size| self.slots(size).extent(bytes_at(size)));
            extents.fold(least_bytes, usize::max).next_multiple_of(CACHE_LINE as usize) as u64
        };
        // A receive may outlast its round, so each has room for the largest message.
        let incoming = area(&|size| if self.verb == Verb::Send { largest + self.payload_offset() } else { size });
        Layout {
            qps: qps.into(),
            outgoing_bytes: if self.sends(role) { area(&|size| size) } else { 0 },
            incoming_bytes: if self.sends(role.other()) { incoming } else { 0 },
        }
    }

    /// What `role` allocates: its buffers, and an estimate for its queues. Saturates, since a peer chose the numbers.
    pub fn memory_bytes(&self, role: Role) -> u64 {
        const BYTES_PER_QUEUE_ENTRY: u64 = 256;
        let layout = self.layout(role, 1, CYCLE_BYTES as usize);
        let entries = u64::from(self.sends(role)) * u64::from(self.tx_depth)
            + u64::from(self.receives(role)) * u64::from(self.rx_depth);
        (layout.outgoing_bytes + layout.incoming_bytes + entries * BYTES_PER_QUEUE_ENTRY)
            .saturating_mul(self.qps.into())
    }
}
