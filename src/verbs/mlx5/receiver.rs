//! Receiving on the direct path.
//!
//! The adapter does not change a receive WQE by using it. While each place in the ring keeps its slot,
//! posting receives again is therefore one store to the doorbell record.

use parking_lot::MutexGuard;

use super::cq_ring::{Cqe, CqeRun, Delivery, DirectPoller, Side};
use super::recv_ring::RecvRing;
use super::wqe::DataPointer;
use super::{claim, rings_of};
use crate::sys::ibv_wc_status::{IBV_WC_LOC_LEN_ERR, IBV_WC_LOC_PROT_ERR};
use crate::verbs::post::{
    Batch, PollError, PostError, Poster, Receiver, RecvTemplate, with_distinct_receive_queues,
};
use crate::verbs::{MrSlice, Qp};

struct RecvQueue<'a> {
    ring: MutexGuard<'a, RecvRing>,
    /// From this sequence number on, each receive finds its WQE in the ring already.
    resident_from: u64,
    first_slot: u64,
    lkey: u32,
    is_host_memory: bool,
}

pub struct DirectReceiver<'a> {
    queues: Box<[RecvQueue<'a>]>,
    template: RecvTemplate,
    /// Whether all the QPs take their receives from one SRQ.
    is_shared: bool,
    poller: DirectPoller<'a>,
}

impl<'a> Receiver<'a> for DirectReceiver<'a> {
    fn new(template: RecvTemplate, qps: &[&'a Qp]) -> Self {
        let poller = DirectPoller::new(qps, Side::Receive, template.poll_batch);
        let queue = |qp: &&'a Qp| match &qp.spec().srq {
            Some(srq) => {
                let ring = srq
                    .ring
                    .as_ref()
                    .expect("the SRQ was made for the direct path");
                RecvQueue::new(claim(ring), &srq.incoming, &template)
            }
            None => RecvQueue::new(claim(&rings_of(qp).recv), &qp.spec().incoming, &template),
        };
        let owners = with_distinct_receive_queues(qps);
        Self {
            queues: owners.iter().map(queue).collect(),
            template,
            is_shared: owners.len() < qps.len(),
            poller,
        }
    }
}

impl Poster for DirectReceiver<'_> {
    #[inline(always)]
    fn post(&mut self, queue: u32, batch: Batch) -> Result<(), PostError> {
        let queue = &mut self.queues[queue as usize];
        if queue.ring.posted < queue.resident_from {
            queue.write_wqes(&self.template, batch.count)?;
        }
        let mut left = batch.count;
        while left > 0 {
            let length = left.min(self.template.list);
            queue.ring.advance(length);
            left -= length;
        }
        Ok(())
    }

    #[inline(always)]
    fn poll<E: From<PollError>>(
        &mut self,
        mut retire: impl FnMut(u32, u32) -> Result<(), E>,
    ) -> Result<bool, E> {
        let Self {
            queues,
            template,
            is_shared,
            poller,
        } = self;
        poller.poll(
            Side::Receive,
            #[inline(always)]
            |qp_index, run| {
                let index = if *is_shared { 0 } else { qp_index };
                let count = queues[index as usize].take(run, template.bytes)?;
                retire(index, count)
            },
        )
    }
}

impl<'a> RecvQueue<'a> {
    fn new(ring: MutexGuard<'a, RecvRing>, incoming: &MrSlice, template: &RecvTemplate) -> Self {
        let mut queue = Self {
            ring,
            resident_from: u64::MAX,
            first_slot: template.first_slot(incoming),
            lkey: incoming.lkey,
            is_host_memory: incoming.is_host_memory(),
        };
        let ring_size = queue.ring.wqes.count();
        let keeps_its_slot = queue.ring.free_list.is_none() && ring_size >= template.slots.count;
        if keeps_its_slot {
            let first = queue.ring.posted;
            if queue.ring.completed == first {
                queue.write_ring(template, ring_size);
                queue.resident_from = first;
            } else {
                // Receives left from an earlier round belong to the adapter, and must stay as they are.
                // This round's WQEs are written as its first lap posts them.
                queue.resident_from = first + u64::from(ring_size);
            }
        }
        queue
    }

    /// Writes the WQEs of the next `count` receives.
    #[inline(never)]
    fn write_wqes(&mut self, template: &RecvTemplate, count: u32) -> Result<(), PostError> {
        let RecvRing {
            wqes,
            posted,
            free_list,
            ..
        } = *self.ring;
        let Some(mut free_list) = free_list else {
            self.write_ring(template, count);
            return Ok(());
        };
        for sequence in posted..posted + u64::from(count) {
            let address = self.first_slot + template.slots.offset(sequence) as u64;
            // SAFETY: the poster holds the guard, and the list is this SRQ's.
            unsafe {
                let Some(index) = free_list.pop(wqes) else {
                    return PostError::check(libc::ENOMEM);
                };
                wqes.write(index, address, template.bytes, self.lkey);
            }
        }
        self.ring.free_list = Some(free_list);
        Ok(())
    }

    /// The part of [`Self::write_wqes`] for a queue that is a ring.
    #[inline(always)]
    fn write_ring(&self, template: &RecvTemplate, count: u32) {
        let RecvRing { wqes, posted, .. } = *self.ring;
        for sequence in posted..posted + u64::from(count) {
            let address = self.first_slot + template.slots.offset(sequence) as u64;
            // SAFETY: the poster holds the guard, and the queue has no free list.
            unsafe { wqes.write(sequence as u16, address, template.bytes, self.lkey) };
        }
    }

    /// Consumes a run of this queue's CQEs, leaving each message in its slot. Returns their number.
    #[inline(always)]
    fn take(&mut self, run: CqeRun, room_bytes: u32) -> Result<u32, PollError> {
        let delivery = run.delivery();
        if delivery != Delivery::InBuffer {
            self.check_copy(run.first, room_bytes)?;
        }
        let ring = &mut *self.ring;
        let wqes = ring.wqes;
        let mut next_wqe = wqes.in_order_from(ring.completed);
        // SAFETY: `check_copy` has passed where there is anything to copy. The CQEs are this queue's,
        // and the poster holds the guard.
        let end = unsafe {
            match (&mut ring.free_list, delivery) {
                (None, Delivery::InBuffer) => run.take(|_| {}),
                (None, Delivery::InCqe32) => {
                    run.take(|cqe| copy_out(cqe, Delivery::InCqe32, next_wqe()))
                }
                (None, Delivery::InCqe64) => {
                    run.take(|cqe| copy_out(cqe, Delivery::InCqe64, next_wqe()))
                }
                (Some(free_list), _) => run.take(|cqe| {
                    let index = cqe.wqe_counter();
                    copy_out(cqe, delivery, wqes.pointer(index));
                    free_list.push(wqes, index);
                }),
            }
        };
        ring.completed += u64::from(end.length);
        Ok(end.length)
    }

    /// Makes the checks that the adapter would have made had it written the message to the buffer.
    #[inline(always)]
    fn check_copy(&self, cqe: Cqe, room_bytes: u32) -> Result<(), PollError> {
        let status = if room_bytes == 0 || cqe.byte_count() > room_bytes {
            IBV_WC_LOC_LEN_ERR
        } else if !self.is_host_memory {
            IBV_WC_LOC_PROT_ERR
        } else {
            return Ok(());
        };
        Err(PollError::Completion {
            status,
            vendor_error: 0,
        })
    }
}

/// Copies a message out of its CQE to the address in its WQE. It copies all 32 or 64 bytes, which costs
/// less than the exact length; `RecvTemplate::first_slot` saw that every slot has room for that.
///
/// # Safety
/// `to` is the scatter entry of the CQE's receive, and names host memory.
#[inline(always)]
unsafe fn copy_out(cqe: Cqe, delivery: Delivery, to: *const DataPointer) {
    // SAFETY: the caller's promise. The QP or SRQ keeps that memory alive.
    unsafe {
        let slot = (*to).address();
        match delivery {
            Delivery::InBuffer => {}
            Delivery::InCqe32 => cqe.data_32().copy_to_nonoverlapping(slot as *mut _, 1),
            Delivery::InCqe64 => cqe.data_64().copy_to_nonoverlapping(slot as *mut _, 1),
        }
    }
}
