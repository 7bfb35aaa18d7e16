//! Posting through `ibv_wr_*`, where the provider writes each request straight into its queue.

use std::ops::Range;

use super::{Opcode, Route, Sends};
use crate::plan::Slots;
use crate::sys::{self, ibv_qp_ex};
use crate::verbs::Batch;

/// The provider's function, looked up once for a batch and not once for each request.
macro_rules! entry {
    ($qp:expr, $name:ident) => {
        match (*$qp).$name {
            Some(function) => function,
            None => return libc::EOPNOTSUPP,
        }
    };
}

impl Sends {
    #[inline(never)]
    pub(super) fn post_built(&mut self, queue: u32, batch: Batch) -> i32 {
        self.build_each(queue, Some(batch))
    }

    /// Posts the request that [`Self::prepare_one`] was given.
    #[inline(never)]
    pub(super) fn post_one_built(&mut self) -> i32 {
        self.build_each(0, None)
    }

    /// Without a batch, it posts the first slot with the id and flags that the QP holds.
    #[inline(always)]
    fn build_each(&mut self, queue: u32, batch: Option<Batch>) -> i32 {
        let Route { qp, remote, remote_key: key, .. } = self.routes[queue as usize];
        let qp = qp.cast::<ibv_qp_ex>();
        // SAFETY: an extended QP begins with its plain one, and was made with this opcode. `build` calls
        // each closure between a start and a completion.
        unsafe {
            let sys::atomic_t { compare_add, swap, .. } = self.requests[0].work.wr.atomic;
            macro_rules! build {
                ($name:ident, |$offset:pat_param| ($($argument:expr),*) $(, $then:expr)?) => {{
                    let begin = entry!(qp, $name);
                    self.build(queue, batch, move |$offset: u64| {
                        begin(qp $(, $argument)*);
                        $($then;)?
                    })
                }};
            }
            let address = move |qkey| sys::ibv_wr_set_ud_addr(qp, remote as *mut _, key, qkey);
            match (self.shape.opcode, self.qkey) {
                (Opcode::Send, None) => build!(wr_send, |_| ()),
                (Opcode::Send, Some(qkey)) => build!(wr_send, |_| (), address(qkey)),
                (Opcode::SendImmediate, qkey) => build!(wr_send_imm, |_| (0), qkey.map(address)),
                (Opcode::Write, _) => build!(wr_rdma_write, |at| (key, remote.wrapping_add(at))),
                (Opcode::WriteImmediate, _) => build!(wr_rdma_write_imm, |at| (key, remote.wrapping_add(at), 0)),
                (Opcode::Read, _) => build!(wr_rdma_read, |at| (key, remote.wrapping_add(at))),
                (Opcode::FetchAndAdd, _) => build!(wr_atomic_fetch_add, |at| (key, remote.wrapping_add(at), 1)),
                (Opcode::CompareAndSwap, _) => {
                    build!(wr_atomic_cmp_swp, |at| (key, remote.wrapping_add(at), compare_add, swap))
                }
            }
        }
    }

    /// `begin` opens a request for the slot at an offset. The payload is added here.
    #[inline(always)]
    fn build(&self, queue: u32, batch: Option<Batch>, begin: impl Fn(u64) + Copy) -> i32 {
        let (Route { qp, local, local_key, .. }, bytes) = (self.routes[queue as usize], self.shape.bytes);
        let qp = qp.cast::<ibv_qp_ex>();
        // SAFETY: as in `build_each`. The offsets lie in the area, as `new` checked.
        unsafe {
            if self.shape.inline {
                let copy = entry!(qp, wr_set_inline_data);
                self.enclose(queue, batch, move |offset| {
                    (begin(offset), copy(qp, (local + offset) as *mut _, bytes as usize)).1
                })
            } else {
                let point = entry!(qp, wr_set_sge);
                self.enclose(queue, batch, move |offset| (begin(offset), point(qp, local_key, local + offset, bytes)).1)
            }
        }
    }

    #[inline(always)]
    fn enclose(&self, queue: u32, batch: Option<Batch>, request: impl Fn(u64) + Copy) -> i32 {
        if let Some(batch) = batch {
            return self.build_lists(queue, batch, request);
        }
        let qp = self.routes[queue as usize].qp.cast::<ibv_qp_ex>();
        // SAFETY: as in `build_each`.
        unsafe {
            let (start, complete) = (entry!(qp, wr_start), entry!(qp, wr_complete));
            start(qp);
            request(0);
            complete(qp)
        }
    }

    #[inline(never)]
    fn build_lists(&self, queue: u32, batch: Batch, request: impl Fn(u64) + Copy) -> i32 {
        let (qp, slots, list) =
            (self.routes[queue as usize].qp.cast::<ibv_qp_ex>(), self.shape.slots, u64::from(self.shape.list));
        let (batch_end, mut list_end) = (batch.sequence + u64::from(batch.count), batch.sequence);
        // SAFETY: as in `build_each`. Each start is followed by its one completion before the batch ends.
        unsafe {
            let (start, complete) = (entry!(qp, wr_start), entry!(qp, wr_complete));
            self.each_run(queue, batch, |Range { start: mut next, end }, id, flags| {
                // Builders read these and never change them, so they hold for the whole run.
                ((*qp).wr_id, (*qp).wr_flags) = (id, flags);
                if list == 1 {
                    return each_slot(slots, next..end, move |offset| (start(qp), request(offset), complete(qp)).2);
                }
                while next < end {
                    if next == list_end {
                        list_end = batch_end.min(next + list);
                        start(qp);
                    }
                    let stop = end.min(list_end);
                    each_slot(slots, next..stop, move |offset| (request(offset), 0).1);
                    next = stop;
                    match if next == list_end { complete(qp) } else { 0 } {
                        0 => {}
                        errno => return errno,
                    }
                }
                0
            })
        }
    }
}

/// Calls `post` with each request's offset, until it fails. It stands alone so that its values stay in registers.
#[inline(never)]
fn each_slot(slots: Slots, sequences: Range<u64>, post: impl Fn(u64) -> i32) -> i32 {
    sequences.map(|sequence| post(slots.offset(sequence) as u64)).find(|&status| status != 0).unwrap_or(0)
}
