//! Estimating the memory of buffers and queues before any is allocated. The kernel does not refuse pinned memory
//! that it lacks: it kills a process, and the run would leave no report.

use parking_lot::{Mutex, MutexGuard};

use super::posting::wanted_inline_bytes;
use super::queues::send_depth;
use super::worker_resources::WorkerSpec;
use crate::model::error::{Result, bail};
use crate::model::spec::{Bytes, LocalOptions, Memory};
use crate::sys::usage::{self, cgroup};

const CQE_BYTES: u64 = 64;
/// A ring takes whole pages.
const SMALLEST_RING_BYTES: u64 = 4096;
/// The state that the kernel, the provider and the engine keep for a QP, beside its rings.
const QP_STATE_BYTES: u64 = 8 << 10;
/// Endpoints below this size are too small to matter to each other's estimates.
const LARGE_BYTES: u64 = 64 << 20;

/// Large endpoints of one process allocate in turn, as the two of `--loopback` would otherwise both count on the
/// same free memory.
static TURN: Mutex<()> = Mutex::new(());

/// Fails if the workers would not fit in this host or cgroup. The result is to be kept until they are allocated.
pub(super) fn reserve(
    local: &LocalOptions,
    specs: &[WorkerSpec],
) -> Result<Option<MutexGuard<'static, ()>>> {
    let queue_bytes: u64 = specs.iter().map(queue_bytes).sum();
    let buffer_bytes: u64 = match local.memory {
        Memory::Host => specs.iter().map(|spec| spec.layout.bytes()).sum(),
        // These come from pools of their own, which refuse what they lack.
        Memory::HugePages | Memory::File { .. } | Memory::Cuda { .. } => 0,
    };
    let needed_bytes = buffer_bytes + queue_bytes;
    let turn = if needed_bytes >= LARGE_BYTES {
        TURN.try_lock_for(local.timeout)
    } else {
        None
    };
    let need = format!(
        "the test needs {} of buffers and about {} of queues",
        Bytes(buffer_bytes),
        Bytes(queue_bytes)
    );
    if let Some(free_bytes) = usage::meminfo("MemAvailable")
        && needed_bytes > free_bytes
    {
        bail!(
            Resource,
            "{need}, and this host has {} free; lower -q, -s, -t or -r",
            Bytes(free_bytes)
        );
    }
    if let Some(room) = cgroup::memory_room()
        && needed_bytes > room.free_bytes
    {
        bail!(
            Resource,
            "{need}, and the cgroup's memory limit of {} leaves {} free; raise it, or lower -q, -s, -t or -r",
            Bytes(room.limit_bytes),
            Bytes(room.free_bytes)
        );
    }
    Ok(turn)
}

/// The memory of one worker's QPs, SRQ and CQs.
fn queue_bytes(spec: &WorkerSpec) -> u64 {
    let plan = &spec.plan;
    let rings = spec.context.provider().rings;
    let qps = spec.layout.qps;
    let ring_bytes = |depth: u32, wqe_bytes: u32| {
        let slots = u64::from(depth + rings.spare_slots).next_power_of_two();
        let bytes = slots * u64::from(wqe_bytes.next_power_of_two());
        bytes.max(SMALLEST_RING_BYTES)
    };
    let cq_bytes = |queues: u64, depth: u32| {
        let entries = queues * u64::from(depth) + u64::from(rings.spare_slots);
        entries.next_power_of_two() * CQE_BYTES
    };

    let mut bytes = qps * QP_STATE_BYTES;
    if plan.sends(spec.role) {
        let wqe_bytes = rings.send_wqe_bytes + wanted_inline_bytes(plan, &spec.local.memory);
        bytes += qps * ring_bytes(send_depth(spec), wqe_bytes);
        bytes += cq_bytes(qps, plan.tx_depth);
    } else {
        bytes += qps * ring_bytes(1, rings.send_wqe_bytes);
    }
    if plan.receives(spec.role) {
        let queues = if plan.srq { 1 } else { qps };
        bytes += queues * ring_bytes(plan.rx_depth, rings.recv_wqe_bytes);
        bytes += cq_bytes(queues, plan.rx_depth);
    } else {
        bytes += qps * ring_bytes(1, rings.recv_wqe_bytes);
    }
    bytes
}
