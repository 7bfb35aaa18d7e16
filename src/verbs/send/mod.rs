//! Posting to send queues. This and the engine's pump are the whole sending data path.

mod builder;

use std::mem::MaybeUninit;
use std::ops::Range;
use std::ptr::null_mut;

use super::batch::{post_in_lists, request_id};
use super::{AddressHandle, Area, Batch, Post, Qp};
use crate::plan::Slots;
use crate::sys::{self, Zeroed, ibv_wr_opcode as Raw};

const SIGNALLED: u32 = sys::ibv_send_flags::IBV_SEND_SIGNALED.0;
const INLINE: u32 = sys::ibv_send_flags::IBV_SEND_INLINE.0;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Opcode {
    Send,
    SendImmediate,
    Write,
    WriteImmediate,
    Read,
    FetchAndAdd,
    CompareAndSwap,
}

impl Opcode {
    pub(super) fn to_raw(self) -> u32 {
        match self {
            Self::Send => Raw::IBV_WR_SEND,
            Self::SendImmediate => Raw::IBV_WR_SEND_WITH_IMM,
            Self::Write => Raw::IBV_WR_RDMA_WRITE,
            Self::WriteImmediate => Raw::IBV_WR_RDMA_WRITE_WITH_IMM,
            Self::Read => Raw::IBV_WR_RDMA_READ,
            Self::FetchAndAdd => Raw::IBV_WR_ATOMIC_FETCH_AND_ADD,
            Self::CompareAndSwap => Raw::IBV_WR_ATOMIC_CMP_AND_SWP,
        }
    }
}

/// What every request has in common.
#[derive(Clone, Copy)]
pub struct Shape {
    pub opcode: Opcode,
    pub bytes: u32,
    pub inline: bool,
    pub slots: Slots,
    pub moderation: u32,
    /// The most requests in one call.
    pub list: u32,
    /// The most requests in one batch.
    pub depth: u32,
}

pub enum Remote<'a> {
    /// For sends on a connected QP, any values do.
    Memory {
        address: u64,
        key: u32,
    },
    Datagram {
        handle: &'a AddressHandle,
        qp: u32,
        qkey: u32,
    },
}

/// One QP's ends. The QP, region and address handle must outlive it.
#[derive(Clone, Copy)]
pub struct Route {
    qp: *mut sys::ibv_qp,
    local: u64,
    /// The remote address, or the address handle.
    remote: u64,
    local_key: u32,
    /// The remote key, or the remote QP.
    remote_key: u32,
}

type PostSend = unsafe extern "C" fn(*mut sys::ibv_qp, *mut sys::ibv_send_wr, *mut *mut sys::ibv_send_wr) -> i32;

#[derive(Clone, Copy, PartialEq)]
enum Method {
    Chains,
    Singles,
    Builder,
}

/// A request beside its one scatter entry.
#[repr(C)]
struct Request {
    work: sys::ibv_send_wr,
    data: sys::ibv_sge,
}

/// The send queues of one worker. All share one set of requests, which therefore stays in cache.
pub struct Sends {
    routes: Box<[Route]>,
    /// Linked once. Entry `n` uses slot `n` modulo the slot count, so a chain can start at any slot.
    requests: Box<[Request]>,
    shape: Shape,
    method: Method,
    post_send: PostSend,
    flags: u32,
    /// The span of requests whose signals are set. In a steady stream it never moves.
    marked: (usize, usize),
    qkey: Option<u32>,
    /// Zero for datagrams, whose "remote address" is a handle and must not step.
    remote_stepping: u64,
}

// SAFETY: the pointers lead to its own requests and to queues that move with their lane.
unsafe impl Send for Sends {}

impl Sends {
    /// # Panics
    /// Without a QP, or if an area is too small for the slots.
    pub fn new<'a>(shape: Shape, ends: impl IntoIterator<Item = (&'a Qp, Area, Remote<'a>)>) -> Self {
        let (mut qkey, mut extended, mut routes) = (None, false, Vec::new());
        for (qp, area, remote) in ends {
            assert!(shape.slots.extent(shape.bytes) <= area.bytes);
            extended = qp.request.extended == Some(shape.opcode);
            let (remote, remote_key) = match remote {
                Remote::Memory { address, key } => (address, key),
                Remote::Datagram { handle, qp, qkey: key } => {
                    qkey = Some(key);
                    (handle.raw.as_ptr() as u64, qp)
                }
            };
            routes.push(Route {
                qp: qp.raw.as_ptr(),
                local: area.address,
                remote,
                local_key: area.local_key,
                remote_key,
            });
        }
        let method = match (extended, shape.list) {
            (true, _) => Method::Builder,
            (false, 1) => Method::Singles,
            (false, _) => Method::Chains,
        };
        let length = if method == Method::Chains { shape.slots.count + shape.depth } else { 1 };
        let mut sends = Self {
            // SAFETY: the QP is alive, and so is its context.
            post_send: unsafe { (*(*routes[0].qp).context).ops.post_send }.expect("every provider can send"),
            routes: routes.into(),
            requests: (0..length).map(|_| Request { work: Zeroed::zeroed(), data: Zeroed::zeroed() }).collect(),
            flags: if shape.inline { INLINE } else { 0 } | if shape.moderation == 1 { SIGNALLED } else { 0 },
            remote_stepping: if qkey.is_some() { 0 } else { u64::MAX },
            marked: (0, 0),
            shape,
            method,
            qkey,
        };
        sends.link();
        sends
    }

    fn link(&mut self) {
        let (first, length) = (self.requests.as_mut_ptr(), self.requests.len());
        for index in 0..length {
            // SAFETY: both indexes lie in the array, which never moves. The union's members are plain data.
            unsafe {
                let request = first.add(index);
                let work = &mut (*request).work;
                work.next = if index + 1 < length { request.add(1).cast() } else { null_mut() };
                (work.sg_list, work.num_sge) = (&raw mut (*request).data, 1);
                (work.opcode, work.send_flags) = (self.shape.opcode.to_raw(), self.flags);
                (*request).data.length = self.shape.bytes;
                if let Some(qkey) = self.qkey {
                    work.wr.ud.remote_qkey = qkey;
                } else if self.shape.opcode == Opcode::FetchAndAdd {
                    work.wr.atomic.compare_add = 1;
                }
            }
        }
        self.aim(0, 0, length);
    }

    /// Points `count` requests, from `start`, at a queue's memory.
    #[inline(always)]
    fn aim(&mut self, queue: u32, start: usize, count: usize) {
        let (route, id) = (self.routes[queue as usize], request_id(queue, self.shape.moderation));
        let (slots, stepping) = (self.shape.slots, self.remote_stepping);
        let atomic = matches!(self.shape.opcode, Opcode::FetchAndAdd | Opcode::CompareAndSwap);
        for (request, sequence) in self.requests[start..start + count].iter_mut().zip(start as u64..) {
            let offset = slots.offset(sequence) as u64;
            (request.data.addr, request.data.lkey) = (route.local + offset, route.local_key);
            request.work.wr_id = id;
            // A datagram's handle and QP lie where a write's address and key do.
            request.work.wr.rdma.remote_addr = route.remote.wrapping_add(offset & stepping);
            if atomic {
                request.work.wr.atomic.rkey = route.remote_key;
            } else {
                request.work.wr.rdma.rkey = route.remote_key;
            }
        }
    }

    #[inline(always)]
    fn post_chain(&mut self, queue: u32, batch: Batch) -> i32 {
        let start = batch.sequence as usize & (self.shape.slots.count as usize - 1);
        let end = start + batch.count as usize;
        if self.routes.len() > 1 {
            self.aim(queue, start, batch.count as usize);
        }
        let signals = (start + batch.first_signal as usize - 1, end);
        if self.marked != signals {
            self.move_marks(signals);
        }
        if batch.tail != 0 {
            self.post_with_tail(queue, start, end, batch.tail)
        } else {
            self.post_linked(queue, start, end)
        }
    }

    /// Signals every so many requests from the first index up to the second, and no others.
    #[inline(never)]
    fn move_marks(&mut self, to: (usize, usize)) {
        let every = self.shape.moderation as usize;
        let from = std::mem::replace(&mut self.marked, to);
        for ((mut index, end), flags) in [(from, self.flags), (to, self.flags | SIGNALLED)] {
            while every > 1 && index < end {
                self.requests[index].work.send_flags = flags;
                index += every;
            }
        }
    }

    #[inline(never)]
    fn post_with_tail(&mut self, queue: u32, start: usize, end: usize, retires: u32) -> i32 {
        let last = &mut self.requests[end - 1].work;
        let usual = (last.wr_id, last.send_flags);
        (last.wr_id, last.send_flags) = (request_id(queue, retires), self.flags | SIGNALLED);
        let status = self.post_linked(queue, start, end);
        let last = &mut self.requests[end - 1].work;
        (last.wr_id, last.send_flags) = usual;
        status
    }

    #[inline(always)]
    fn post_linked(&mut self, queue: u32, start: usize, end: usize) -> i32 {
        let (qp, post_send, mut refused) = (self.routes[queue as usize].qp, self.post_send, MaybeUninit::uninit());
        let (chain, list) = (self.requests[start..end + 1].as_mut_ptr(), self.shape.list as usize);
        // SAFETY: the slice above holds the linked requests and one more, and the QP is alive.
        unsafe {
            let link = |request: *mut Request| &raw mut (*request).work.next;
            post_in_lists(chain, end - start, list, link, |first| post_send(qp, first.cast(), refused.as_mut_ptr()))
        }
    }

    /// Steps one request's two addresses from call to call, which costs less than walking many requests.
    #[inline(never)]
    fn post_singles(&mut self, queue: u32, batch: Batch) -> i32 {
        if self.routes.len() > 1 {
            self.aim(queue, 0, 1);
        }
        let (route, request, slots) = (self.routes[queue as usize], self.requests.as_mut_ptr(), self.shape.slots);
        let step = if slots.count > 1 { slots.step.into() } else { 0 };
        self.each_run(queue, batch, |Range { mut start, end }, id, flags| {
            while start < end {
                let lap_end = if step == 0 { end } else { end.min((start | u64::from(slots.count - 1)) + 1) };
                let offset = slots.offset(start) as u64;
                // SAFETY: there is always one request, and within a lap the offsets lie in the areas, as `new` checked.
                let status = unsafe {
                    ((*request).work.wr_id, (*request).work.send_flags) = (id, flags);
                    (*request).data.addr = route.local + offset;
                    (*request).work.wr.rdma.remote_addr = route.remote.wrapping_add(offset & self.remote_stepping);
                    post_stepping(self.post_send, route.qp, request, lap_end - start, step, step & self.remote_stepping)
                };
                if status != 0 {
                    return status;
                }
                start = lap_end;
            }
            0
        })
    }

    /// Does ahead of a timed span all that can be done for a batch of one on the first queue.
    ///
    /// # Panics
    /// If lists are longer than one.
    #[inline(always)]
    pub fn prepare_one(&mut self, batch: Batch) {
        let retires = if batch.first_signal == 1 { self.shape.moderation } else { batch.tail };
        let (id, flags) = (request_id(0, retires), self.flags | if retires > 0 { SIGNALLED } else { 0 });
        match self.method {
            Method::Singles => (self.requests[0].work.wr_id, self.requests[0].work.send_flags) = (id, flags),
            // SAFETY: with this method the QP is an extended one.
            Method::Builder => unsafe {
                let qp = self.routes[0].qp.cast::<sys::ibv_qp_ex>();
                ((*qp).wr_id, (*qp).wr_flags) = (id, flags);
            },
            Method::Chains => panic!("a chain cannot be posted one request at a time"),
        }
    }

    /// Posts what [`Self::prepare_one`] was given, from the first slot.
    #[inline(always)]
    pub fn post_prepared(&mut self) -> i32 {
        if self.method == Method::Builder {
            return self.post_one_built();
        }
        let mut refused = MaybeUninit::uninit();
        // SAFETY: there is always one route and one request, and `prepare_one` saw that it is linked to no other.
        unsafe { (self.post_send)((*self.routes.as_ptr()).qp, self.requests.as_mut_ptr().cast(), refused.as_mut_ptr()) }
    }

    /// Splits a batch into runs with one id and one set of flags, so that no request tests for a signal.
    #[inline(always)]
    fn each_run(&self, queue: u32, batch: Batch, mut post: impl FnMut(Range<u64>, u64, u32) -> i32) -> i32 {
        let (every, end) = (self.shape.moderation, batch.sequence + u64::from(batch.count));
        if every == 1 {
            return post(batch.sequence..end, request_id(queue, 1), self.flags);
        }
        let (mut next, mut signal) = (batch.sequence, batch.sequence + u64::from(batch.first_signal));
        while next < end {
            let (stop, retires) = if signal <= end { (signal, every) } else { (end, batch.tail) };
            let quiet_end = stop - u64::from(retires != 0);
            let mut status = post(next..quiet_end, request_id(queue, 0), self.flags);
            if status == 0 {
                status = post(quiet_end..stop, request_id(queue, retires), self.flags | SIGNALLED);
            }
            if status != 0 {
                return status;
            }
            (next, signal) = (stop, stop + u64::from(every));
        }
        0
    }
}

/// Posts one request `count` times. It stands alone so that all that it needs stays in registers.
///
/// # Safety
/// The request is valid for the QP at each of the addresses that the steps lead to.
#[inline(never)]
unsafe fn post_stepping(
    post: PostSend,
    qp: *mut sys::ibv_qp,
    request: *mut Request,
    count: u64,
    step: u64,
    remote_step: u64,
) -> i32 {
    let mut refused = MaybeUninit::uninit();
    for _ in 0..count {
        // SAFETY: the caller's promise. The provider copies the request before it returns.
        unsafe {
            match post(qp, request.cast(), refused.as_mut_ptr()) {
                0 => {}
                errno => return errno,
            }
            (*request).data.addr += step;
            (*request).work.wr.rdma.remote_addr = (*request).work.wr.rdma.remote_addr.wrapping_add(remote_step);
        }
    }
    0
}

impl Post for Sends {
    #[inline(always)]
    fn post(&mut self, queue: u32, batch: Batch) -> i32 {
        match self.method {
            Method::Chains => self.post_chain(queue, batch),
            Method::Singles => self.post_singles(queue, batch),
            Method::Builder => self.post_built(queue, batch),
        }
    }

    fn set_operands(&mut self, compare: u64, swap: u64) {
        for request in &mut self.requests {
            (request.work.wr.atomic.compare_add, request.work.wr.atomic.swap) = (compare, swap);
        }
    }
}
