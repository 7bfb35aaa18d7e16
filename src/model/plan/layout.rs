//! Where messages lie in a worker's buffer.

use super::{Settings, Slots};
use crate::model::spec::{Metric, Role, Verb};

pub const CACHE_LINE: u32 = 64;
/// What a UD receive holds before its payload.
pub const GRH_BYTES: u32 = 40;
/// Small messages step through this much. Stock perftest offers at least as much.
const CYCLE_BYTES: u32 = 4096;
/// The most slots that those bytes hold.
pub const MAX_CYCLED_SLOTS: u32 = CYCLE_BYTES / CACHE_LINE;
/// Regions start on a multiple of the largest page size in use.
const REGION_ALIGNMENT: u64 = 64 << 10;
/// A queue entry without its inline data, and a completion. Neither is larger on mlx5 or Soft-RoCE.
const WQE_BYTES: u32 = 192;
const CQE_BYTES: u32 = 128;
const USUAL_INLINE_BYTES: u32 = 256;
/// A QP's own state, its regions, and the rounding of its queues to pages.
const QP_BYTES: u64 = 16 << 10;
/// A worker's stack, histogram and copies of the plan, and the rounding of its buffer to a huge page.
const WORKER_BYTES: u64 = 4 << 20;
/// The intervals and quantiles of one result. A rail's counters take a quarter as much.
const RESULT_BYTES: u64 = 1 << 20;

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

impl Settings {
    /// Bytes before each received payload, which keeps it on a cache line behind a GRH.
    pub fn payload_offset(&self) -> u32 {
        if self.transport.receives_grh() {
            CACHE_LINE
        } else {
            0
        }
    }

    pub fn slots(&self, size_bytes: u32) -> Slots {
        let step = |size: u32| size.next_multiple_of(CACHE_LINE) + self.payload_offset();
        if self.metric == Metric::Latency {
            Slots::ONE
        } else if self.verify {
            // No slot is used again before it has been checked, whatever size an earlier round had.
            let depth = if self.two_sided() {
                self.rx_depth.max(self.tx_depth)
            } else {
                self.tx_depth
            };
            Slots {
                count: (depth + 1).next_power_of_two(),
                step: step(self.largest_size()),
            }
        } else {
            Slots {
                count: 1 << (CYCLE_BYTES / step(size_bytes)).max(1).ilog2(),
                step: step(size_bytes),
            }
        }
    }

    /// The buffer of a worker with `qps` QPs. Each area has at least `least_bytes`.
    pub fn layout(&self, role: Role, qps: u32, least_bytes: usize) -> Layout {
        let largest = self.largest_size();
        let area = |bytes_at: &dyn Fn(u32) -> u32| {
            let extents = self
                .sizes_bytes
                .iter()
                .map(|&size| self.slots(size).extent(bytes_at(size)));
            extents
                .fold(least_bytes, usize::max)
                .next_multiple_of(CACHE_LINE as usize) as u64
        };
        // A receive may outlast its round, so each has room for the largest message.
        let incoming = area(&|size| {
            if self.verb == Verb::Send {
                largest + self.payload_offset()
            } else {
                size
            }
        });
        Layout {
            qps: qps.into(),
            outgoing_bytes: if self.sends(role) {
                area(&|size| size)
            } else {
                0
            },
            incoming_bytes: if self.sends(role.other()) {
                incoming
            } else {
                0
            },
        }
    }

    /// A bound on what `role` allocates. It saturates, since a peer may have chosen the numbers.
    pub fn memory_bytes(&self, role: Role) -> u64 {
        let [qps, threads, rails] = [self.qps, self.threads, self.rails].map(u64::from);
        // Both ends' accounts are kept for each size, and for each repeat of the size in hand.
        let results = self.sizes_bytes.len() as u64 + u64::from(self.repeat);
        let result_bytes = RESULT_BYTES + rails * RESULT_BYTES / 4 + threads * 256 + qps * 64;
        let probe_bytes = if self.latency_under_load {
            self.probe_settings().memory_bytes(role)
        } else {
            0
        };
        let others = threads * self.worker_bytes(role) + results * result_bytes + probe_bytes;
        qps.saturating_mul(self.qp_bytes(role))
            .saturating_add(others)
    }

    fn qp_bytes(&self, role: Role) -> u64 {
        let layout = self.layout(role, 1, CYCLE_BYTES as usize);
        // Providers round both a queue's depth and its entries up to a power of two.
        let queue = |exists: bool, depth: u32, entry: u32| {
            u64::from(exists)
                * u64::from(depth.next_power_of_two())
                * u64::from(entry.next_power_of_two() + CQE_BYTES)
        };
        let sends = queue(
            self.sends(role),
            self.tx_depth,
            WQE_BYTES + self.inline_bytes.unwrap_or(USUAL_INLINE_BYTES),
        );
        let receives = queue(self.receives(role), self.rx_depth, WQE_BYTES)
            / u64::from(self.qps_per_receive_queue());
        layout.outgoing_bytes + layout.incoming_bytes + sends + receives + QP_BYTES
    }

    fn qps_per_receive_queue(&self) -> u32 {
        if self.srq { self.qps / self.threads } else { 1 }
    }

    fn worker_bytes(&self, role: Role) -> u64 {
        let slots = self
            .sizes_bytes
            .iter()
            .map(|&size| self.slots(size).count)
            .max()
            .unwrap_or(1);
        let requests = |exists: bool, depth: u32| {
            u64::from(exists) * u64::from(slots + depth + self.poll_batch)
        };
        let requests = requests(self.sends(role), self.tx_depth)
            + requests(self.receives(role), self.rx_depth);
        // A filler and a checker each work on two copies of a message.
        let scratch = if self.verify {
            4 * u64::from(self.largest_size())
        } else {
            0
        };
        WORKER_BYTES + requests * u64::from(WQE_BYTES) * 2 + scratch
    }
}
