//! Reading CQEs where the adapter wrote them.
//!
//! The last byte of a CQE holds its opcode and an owner bit, which the adapter flips on each lap of the
//! ring. A CQE is new when that bit matches the lap that we are on.

use std::io;

use parking_lot::MutexGuard;

use super::{claim, dv};
use crate::sys::barrier;
use crate::sys::ibv_wc_status::*;
use crate::verbs::pd::QueueGuard;
use crate::verbs::post::{PollError, distinct_cqs, guard_all};
use crate::verbs::{Cq, Qp};

const CQE_BYTES: usize = 64;

// The low bits of a CQE's last byte.
const OWNER: u8 = 1;
const DATA_IN_THIS_HALF: u8 = 1 << 2;
const DATA_IN_OTHER_HALF: u8 = 1 << 3;

// The opcodes in its high four bits.
const REQUEST: u8 = 0;
const RECEIVED_WRITE_IMMEDIATE: u8 = 1;
const RECEIVED_SEND_IMMEDIATE: u8 = 3;
const REQUEST_FAILED: u8 = 13;
const RECEIVE_FAILED: u8 = 14;
/// The provider marks every entry with this when it makes the CQ.
const NEVER_WRITTEN: u8 = 15;

/// `mlx5_cqe64`, with the two fields that `mlx5_err_cqe` adds. Numbers are big-endian.
#[repr(C)]
struct RawCqe {
    data_or_headers: [u8; 44],
    byte_count: u32,
    timestamp: [u8; 6],
    vendor_syndrome: u8,
    syndrome: u8,
    opcode_and_qpn: u32,
    wqe_counter: u16,
    signature: u8,
    opcode_and_owner: u8,
}

const _: () = assert!(size_of::<RawCqe>() == CQE_BYTES);

/// A CQE that the adapter has handed over, in a ring that is alive.
#[derive(Clone, Copy)]
pub(super) struct Cqe(*const RawCqe);

/// Reads a field of a CQE. The adapter writes CQEs unseen by the compiler, so every read is volatile.
macro_rules! field {
    ($cqe:expr, $name:ident) => {{
        let cqe: *const RawCqe = $cqe;
        // SAFETY: the CQE lies in a ring that its poller keeps alive.
        unsafe { (&raw const (*cqe).$name).read_volatile() }
    }};
}

impl Cqe {
    /// The index of the WQE that has completed.
    #[inline(always)]
    pub fn wqe_counter(self) -> u16 {
        u16::from_be(field!(self.0, wqe_counter))
    }

    pub fn byte_count(self) -> u32 {
        u32::from_be(field!(self.0, byte_count))
    }

    /// Where a message lies that came inside its CQE, for each of the two ways.
    #[inline(always)]
    pub fn data_32(self) -> *const [u8; 32] {
        self.0.cast()
    }

    #[inline(always)]
    pub fn data_64(self) -> *const [u8; 64] {
        self.0.wrapping_sub(1).cast()
    }

    /// The status that the provider's `mlx5_handle_error_cqe` would give.
    #[cold]
    fn failure(self) -> PollError {
        let status = match field!(self.0, syndrome) {
            0x01 => IBV_WC_LOC_LEN_ERR,
            0x02 => IBV_WC_LOC_QP_OP_ERR,
            0x04 => IBV_WC_LOC_PROT_ERR,
            0x05 => IBV_WC_WR_FLUSH_ERR,
            0x06 => IBV_WC_MW_BIND_ERR,
            0x10 => IBV_WC_BAD_RESP_ERR,
            0x11 => IBV_WC_LOC_ACCESS_ERR,
            0x12 => IBV_WC_REM_INV_REQ_ERR,
            0x13 => IBV_WC_REM_ACCESS_ERR,
            0x14 => IBV_WC_REM_OP_ERR,
            0x15 => IBV_WC_RETRY_EXC_ERR,
            0x16 => IBV_WC_RNR_RETRY_EXC_ERR,
            0x22 => IBV_WC_REM_ABORT_ERR,
            _ => IBV_WC_GENERAL_ERR,
        };
        PollError::Completion {
            status,
            vendor_error: field!(self.0, vendor_syndrome).into(),
        }
    }
}

/// Where a received message is. The adapter saves a PCIe write by putting a small one inside its CQE.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Delivery {
    InBuffer,
    /// In the first 32 bytes of the CQE.
    InCqe32,
    /// In the first half of a 128-byte CQE.
    InCqe64,
}

/// The kind of queue whose completions a CQ holds.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Side {
    Send,
    Receive,
}

impl Side {
    /// Whether a CQE with this last byte reports a success on such a queue.
    #[inline(always)]
    fn succeeded(self, opcode_and_owner: u8) -> bool {
        match self {
            // Read responses come inside a CQE only on a QP that signals all requests, which ours never do.
            Self::Send => opcode_and_owner & !OWNER == REQUEST << 4,
            Self::Receive => (RECEIVED_WRITE_IMMEDIATE..=RECEIVED_SEND_IMMEDIATE)
                .contains(&(opcode_and_owner >> 4)),
        }
    }
}

pub(in crate::verbs) struct CqRing {
    /// The first entry's fields. In a 128-byte entry they fill the second half.
    first: *const u8,
    stride: usize,
    count: u32,
    /// The entries read so far. The bit above its position in the ring is the lap's owner bit.
    consumed: u32,
    record: *mut u32,
}

// SAFETY: the ring's memory belongs to the CQ that owns this, and is used only under its `QueueGuard`.
unsafe impl Send for CqRing {}

impl CqRing {
    pub fn of(cq: &Cq) -> io::Result<Self> {
        let layout = dv::cq_layout(cq)?;
        let stride = layout.stride as usize;
        if ![CQE_BYTES, 2 * CQE_BYTES].contains(&stride) || !layout.count.is_power_of_two() {
            return Err(io::Error::other(
                "the provider's CQ has a layout that the direct path does not know",
            ));
        }
        let first = layout.buffer.wrapping_add(stride - CQE_BYTES);
        Ok(Self {
            first,
            stride,
            count: layout.count,
            consumed: 0,
            record: layout.doorbell_record,
        })
    }

    /// The run that starts at the next CQE, if the adapter has written that. It has at most `limit` CQEs.
    #[inline(always)]
    fn next_run(&mut self, limit: u32) -> Option<CqeRun<'_>> {
        let position = self.consumed & (self.count - 1);
        let cqe = self
            .first
            .wrapping_add(position as usize * self.stride)
            .cast();
        let opcode_and_owner = field!(cqe, opcode_and_owner);
        let lap_owner = u8::from(self.consumed & self.count != 0);
        if opcode_and_owner & OWNER != lap_owner || opcode_and_owner >> 4 == NEVER_WRITTEN {
            return None;
        }
        // The rest of a CQE may be read only after its owner bit.
        barrier::from_device();
        let limit = limit.min(self.count - position);
        Some(CqeRun {
            ring: self,
            first: Cqe(cqe),
            opcode_and_owner,
            opcode_and_qpn: field!(cqe, opcode_and_qpn),
            limit,
        })
    }

    /// Gives the entries read so far back to the adapter.
    #[inline(always)]
    fn release(&mut self) {
        // Every read of those entries must be over before the adapter may overwrite them.
        barrier::from_device();
        // SAFETY: the record lives as long as the CQ.
        unsafe {
            self.record
                .write_volatile((self.consumed & 0xff_ffff).to_be())
        };
    }
}

/// Neighbouring CQEs of one QP and one kind. Only the first is decoded; the others are compared with it.
pub(super) struct CqeRun<'a> {
    ring: &'a mut CqRing,
    pub first: Cqe,
    opcode_and_owner: u8,
    opcode_and_qpn: u32,
    /// It ends here at the latest, which is never past the ring's end.
    limit: u32,
}

/// The last CQE of a run, and the run's length.
pub(super) struct RunEnd {
    last: Cqe,
    pub length: u32,
}

impl RunEnd {
    #[inline(always)]
    pub fn wqe_counter(&self) -> u16 {
        self.last.wqe_counter()
    }
}

impl CqeRun<'_> {
    #[inline(always)]
    pub fn delivery(&self) -> Delivery {
        if self.opcode_and_owner & DATA_IN_THIS_HALF != 0 {
            Delivery::InCqe32
        } else if self.opcode_and_owner & DATA_IN_OTHER_HALF != 0 {
            Delivery::InCqe64
        } else {
            Delivery::InBuffer
        }
    }

    /// Consumes the run, showing `visit` each of its CQEs.
    #[inline(always)]
    pub fn take(self, mut visit: impl FnMut(Cqe)) -> RunEnd {
        let stride = self.ring.stride;
        let mut next = self.first.0;
        let end = next.wrapping_byte_add(self.limit as usize * stride);
        loop {
            visit(Cqe(next));
            next = next.wrapping_byte_add(stride);
            // An equal last byte means the same lap's owner bit, and the same opcode.
            if next == end || field!(next, opcode_and_owner) != self.opcode_and_owner {
                break;
            }
            barrier::from_device();
            if field!(next, opcode_and_qpn) != self.opcode_and_qpn {
                break;
            }
        }
        let length = ((next.addr() - self.first.0.addr()) >> stride.trailing_zeros()) as u32;
        self.ring.consumed = self.ring.consumed.wrapping_add(length);
        RunEnd {
            last: Cqe(next.wrapping_byte_sub(stride)),
            length,
        }
    }
}

/// Polls the CQs of one poster, and finds the QP that each run of CQEs belongs to.
pub(super) struct DirectPoller<'a> {
    rings: Box<[MutexGuard<'a, CqRing>]>,
    qp_index: QpIndex,
    poll_batch: u32,
    /// It also covers the posts of the poster that owns this poller.
    _guard: QueueGuard<'a>,
}

impl<'a> DirectPoller<'a> {
    pub fn new(qps: &[&'a Qp], side: Side, poll_batch: u32) -> Self {
        let guard = guard_all(qps);
        let cqs = distinct_cqs(qps, |spec| {
            if side == Side::Send {
                &spec.send_cq
            } else {
                &spec.recv_cq
            }
        });
        let ring_of = |cq: &'a Cq| claim(cq.ring().expect("the CQ was made for the direct path"));
        let number_of = |qp: &&Qp| match side {
            Side::Send => qp.number(),
            Side::Receive => qp.receiving_number(),
        };
        Self {
            rings: cqs.into_iter().map(ring_of).collect(),
            qp_index: QpIndex::new(qps.iter().map(number_of)),
            poll_batch: poll_batch.max(1),
            _guard: guard,
        }
    }

    /// Calls `consume` with each run of successes and its QP's index, for it to [`CqeRun::take`].
    #[inline(always)]
    pub fn poll<E: From<PollError>>(
        &mut self,
        side: Side,
        mut consume: impl FnMut(u32, CqeRun) -> Result<(), E>,
    ) -> Result<bool, E> {
        let mut any = false;
        for ring in &mut self.rings {
            let ring = &mut **ring;
            let before = ring.consumed;
            let mut taken = 0;
            while taken < self.poll_batch {
                let Some(run) = ring.next_run(self.poll_batch - taken) else {
                    break;
                };
                if !side.succeeded(run.opcode_and_owner) {
                    let has_failed =
                        matches!(run.opcode_and_owner >> 4, REQUEST_FAILED | RECEIVE_FAILED);
                    return Err(if has_failed {
                        run.first.failure()
                    } else {
                        PollError::BrokenCq
                    }
                    .into());
                }
                let qpn = u32::from_be(run.opcode_and_qpn) & 0xff_ffff;
                consume(self.qp_index.find(qpn).ok_or(PollError::BrokenCq)?, run)?;
                taken = ring.consumed.wrapping_sub(before);
            }
            if taken > 0 {
                ring.release();
                any = true;
            }
        }
        Ok(any)
    }
}

/// A hash table from QP numbers to indexes. Adapters deal numbers nearly in order, so their low bits
/// are hash enough.
struct QpIndex(Box<[Option<(u32, u32)>]>);

impl QpIndex {
    fn new(qpns: impl ExactSizeIterator<Item = u32>) -> Self {
        // Half of the table stays empty, so that every search ends.
        let mut table = vec![None; (2 * qpns.len()).next_power_of_two()];
        let mask = table.len() - 1;
        for (qpn, index) in qpns.zip(0..) {
            let mut place = qpn as usize & mask;
            while table[place].is_some() {
                place = (place + 1) & mask;
            }
            table[place] = Some((qpn, index));
        }
        Self(table.into())
    }

    #[inline(always)]
    fn find(&self, wanted: u32) -> Option<u32> {
        let mask = self.0.len() - 1;
        let mut place = wanted as usize;
        loop {
            let (qpn, index) = self.0[place & mask]?;
            if qpn == wanted {
                return Some(index);
            }
            place += 1;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn qp_numbers_that_collide_are_all_found_and_a_stranger_is_not() {
        let qpns = [0x107, 0x207, 0x108, 0xff_ff07];
        let index = QpIndex::new(qpns.into_iter());
        assert_eq!(qpns.map(|qpn| index.find(qpn)), [0, 1, 2, 3].map(Some));
        assert_eq!(index.find(0x307), None);
    }
}
