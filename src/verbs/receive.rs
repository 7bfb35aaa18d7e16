//! Posting to receive queues.

use std::mem::MaybeUninit;
use std::ptr::null_mut;

use super::batch::{post_in_lists, request_id};
use super::{Area, Batch, Post, Qp, Srq};
use crate::plan::Slots;
use crate::sys::{self, Zeroed};

/// A QP's receive queue or a shared one. The queue must outlive the [`Receives`] made from it.
#[derive(Clone, Copy)]
pub enum Inlet<'a> {
    Qp(&'a Qp),
    Shared(&'a Srq),
}

#[derive(Clone, Copy)]
enum Queue {
    Qp(*mut sys::ibv_qp),
    Shared(*mut sys::ibv_srq),
}

#[repr(C)]
struct Request {
    work: sys::ibv_recv_wr,
    data: sys::ibv_sge,
}

/// The receive queues of one worker, sharing one linked set of requests as sends do.
pub struct Receives {
    queues: Box<[(Queue, Area)]>,
    requests: Box<[Request]>,
    slots: Slots,
    list: usize,
}

// SAFETY: the pointers lead to its own requests and to queues that move with their lane.
unsafe impl Send for Receives {}

impl Receives {
    /// Each receive takes `bytes`; with none it takes only immediate data.
    /// A call posts at most `list`, and a batch holds at most `depth`.
    pub fn new<'a>(
        bytes: u32,
        slots: Slots,
        (list, depth): (u32, u32),
        inlets: impl IntoIterator<Item = (Inlet<'a>, Area)>,
    ) -> Self {
        let queues = inlets.into_iter().map(|(inlet, area)| {
            assert!(slots.extent(bytes) <= area.bytes);
            match inlet {
                Inlet::Qp(qp) => (Queue::Qp(qp.raw.as_ptr()), area),
                Inlet::Shared(srq) => (Queue::Shared(srq.raw.as_ptr()), area),
            }
        });
        let length = (slots.count + depth) as usize;
        let requests = (0..length).map(|_| Request { work: Zeroed::zeroed(), data: Zeroed::zeroed() }).collect();
        let mut receives = Self { queues: queues.collect(), requests, slots, list: list as usize };
        let first = receives.requests.as_mut_ptr();
        for index in 0..length {
            // SAFETY: both indexes lie in the array, which never moves.
            unsafe {
                let request = first.add(index);
                (*request).work.next = if index + 1 < length { request.add(1).cast() } else { null_mut() };
                ((*request).work.sg_list, (*request).work.num_sge) = (&raw mut (*request).data, (bytes > 0).into());
                (*request).data.length = bytes;
            }
        }
        receives.aim(0, 0, length);
        receives
    }

    #[inline(always)]
    fn aim(&mut self, queue: u32, start: usize, count: usize) {
        let (area, slots) = (self.queues[queue as usize].1, self.slots);
        for (request, sequence) in self.requests[start..start + count].iter_mut().zip(start as u64..) {
            request.work.wr_id = request_id(queue, 1);
            (request.data.addr, request.data.lkey) = (area.address + slots.offset(sequence) as u64, area.local_key);
        }
    }
}

impl Post for Receives {
    #[inline(always)]
    fn post(&mut self, queue: u32, batch: Batch) -> i32 {
        let (start, count) = (batch.sequence as usize & (self.slots.count as usize - 1), batch.count as usize);
        if self.queues.len() > 1 {
            self.aim(queue, start, count);
        }
        let chain = self.requests[start..=start + count].as_mut_ptr();
        let (inlet, mut refused) = (self.queues[queue as usize].0, MaybeUninit::uninit());
        // SAFETY: the slice above holds the linked requests and one more, and the queue is alive.
        unsafe {
            post_in_lists(
                chain,
                count,
                self.list,
                |request| &raw mut (*request).work.next,
                |first| match inlet {
                    Queue::Qp(qp) => sys::ibv_post_recv(qp, first.cast(), refused.as_mut_ptr()),
                    Queue::Shared(srq) => sys::ibv_post_srq_recv(srq, first.cast(), refused.as_mut_ptr()),
                },
            )
        }
    }
}
