//! Completion queues, polled through the plain or the extended interface.

use std::io;
use std::ops::Range;
use std::os::fd::BorrowedFd;
use std::ptr::{NonNull, null_mut};
use std::sync::Arc;

use super::{Context, created, succeeded};
use crate::sys::{self, Zeroed, extended};

pub struct CompletionChannel {
    raw: NonNull<sys::ibv_comp_channel>,
    _context: Arc<Context>,
}

// SAFETY: a channel is a descriptor that any thread may read.
unsafe impl Send for CompletionChannel {}
// SAFETY: as above.
unsafe impl Sync for CompletionChannel {}

impl CompletionChannel {
    pub fn new(context: &Arc<Context>) -> io::Result<Arc<Self>> {
        // SAFETY: the context is open.
        let raw = created(unsafe { sys::ibv_create_comp_channel(context.raw.as_ptr()) })?;
        let channel = Self { raw, _context: context.clone() };
        rustix::io::ioctl_fionbio(channel.fd(), true)?;
        Ok(Arc::new(channel))
    }

    pub fn fd(&self) -> BorrowedFd<'_> {
        // SAFETY: the descriptor lives as long as the channel.
        unsafe { BorrowedFd::borrow_raw(self.raw.as_ref().fd) }
    }

    /// Takes one waiting event, if there is one. Its CQ must then be armed again.
    pub fn take_event(&self) -> bool {
        let (mut cq, mut unused) = (null_mut(), null_mut());
        // SAFETY: the event's CQ is alive, since destroying it waits for this acknowledgement.
        unsafe {
            let taken = sys::ibv_get_cq_event(self.raw.as_ptr(), &mut cq, &mut unused) == 0;
            if taken {
                sys::ibv_ack_cq_events(cq, 1);
            }
            taken
        }
    }
}

impl Drop for CompletionChannel {
    fn drop(&mut self) {
        // SAFETY: its CQs hold an `Arc` to it, so they are gone.
        unsafe { sys::ibv_destroy_comp_channel(self.raw.as_ptr()) };
    }
}

#[derive(Clone, Default)]
pub struct CqRequest {
    pub entries: u32,
    pub channel: Option<Arc<CompletionChannel>>,
    pub vector: u32,
    /// Ask for a lock-free extended CQ, whose completions carry an id and a status only.
    pub extended: bool,
}

type PlainPoll = unsafe extern "C" fn(*mut sys::ibv_cq, i32, *mut sys::ibv_wc) -> i32;

pub struct Cq {
    pub(super) raw: NonNull<sys::ibv_cq>,
    /// None on an extended CQ.
    plain_poll: Option<PlainPoll>,
    context: Arc<Context>,
    _channel: Option<Arc<CompletionChannel>>,
}

// SAFETY: a CQ and its QPs belong to one lane or link, which one thread uses at a time.
unsafe impl Send for Cq {}
// SAFETY: as above; the sharing is only for ownership.
unsafe impl Sync for Cq {}

/// Room for the completions of one poll.
pub struct Completions(Box<[sys::ibv_wc]>);

impl Completions {
    pub fn new(most: u32) -> Self {
        Self((0..most.max(1)).map(|_| Zeroed::zeroed()).collect())
    }

    #[inline(always)]
    pub fn first(&self, count: usize) -> &[sys::ibv_wc] {
        &self.0[..count]
    }
}

impl Cq {
    pub fn new(context: &Arc<Context>, request: &CqRequest) -> io::Result<Arc<Self>> {
        let device = context.raw.as_ptr();
        let channel = request.channel.as_ref().map_or(null_mut(), |channel| channel.raw.as_ptr());
        let mut wanted = sys::ibv_cq_init_attr_ex {
            cqe: request.entries,
            channel,
            comp_vector: request.vector,
            comp_mask: sys::ibv_cq_init_attr_mask::IBV_CQ_INIT_ATTR_MASK_FLAGS.0,
            flags: sys::ibv_create_cq_attr_flags::IBV_CREATE_CQ_ATTR_SINGLE_THREADED.0,
            ..Zeroed::zeroed()
        };
        // SAFETY: the attributes outlive the calls, and an extended CQ begins with a plain one.
        let (raw, plain_poll) = unsafe {
            let create = extended!(device, create_cq_ex).filter(|_| request.extended);
            let granted = create.and_then(|create| {
                NonNull::new(create(device, &mut wanted)).or_else(|| {
                    (wanted.comp_mask, wanted.flags) = (0, 0);
                    NonNull::new(create(device, &mut wanted))
                })
            });
            match granted {
                Some(cq) => (cq.cast(), None),
                None => {
                    let cq =
                        sys::ibv_create_cq(device, request.entries as i32, null_mut(), channel, request.vector as i32);
                    (created(cq)?, (*device).ops.poll_cq)
                }
            }
        };
        Ok(Arc::new(Self { raw, plain_poll, context: context.clone(), _channel: request.channel.clone() }))
    }

    pub fn is_extended(&self) -> bool {
        self.plain_poll.is_none()
    }

    /// How many completions were taken, or a negative number if the CQ is broken.
    #[inline(always)]
    pub fn poll(&self, into: &mut Completions) -> i32 {
        match self.plain_poll {
            // SAFETY: the call writes at most the length given.
            Some(poll) => unsafe { poll(self.raw.as_ptr(), into.0.len() as i32, into.0.as_mut_ptr()) },
            None => self.poll_extended(&mut into.0),
        }
    }

    fn poll_extended(&self, into: &mut [sys::ibv_wc]) -> i32 {
        // Older rxe providers skip an entry when `ibv_end_poll` follows an empty `ibv_next_poll`.
        if self.context.is_rxe() { self.poll_one_by_one(into) } else { self.poll_once(into) }
    }

    #[inline(never)]
    fn poll_one_by_one(&self, into: &mut [sys::ibv_wc]) -> i32 {
        for (slot, taken) in into.chunks_mut(1).zip(0..) {
            match self.poll_once(slot) {
                0 => return taken,
                1 => {}
                broken => return broken,
            }
        }
        into.len() as i32
    }

    /// One start, as many completions as there are and `into` holds, and one end.
    #[inline(never)]
    fn poll_once(&self, into: &mut [sys::ibv_wc]) -> i32 {
        let (cq, Range { start, end }) = (self.raw.as_ptr().cast::<sys::ibv_cq_ex>(), into.as_mut_ptr_range());
        // SAFETY: the CQ is extended, and `into` is never empty. Fields are read between a successful start and its end.
        unsafe {
            let Some(next_poll) = (*cq).next_poll else { return -1 };
            match sys::ibv_start_poll(cq, &mut sys::ibv_poll_cq_attr { comp_mask: 0 }) {
                0 => {}
                libc::ENOENT => return 0,
                _ => return -1,
            }
            let mut slot = start;
            let ending = loop {
                ((*slot).wr_id, (*slot).status) = ((*cq).wr_id, (*cq).status);
                slot = slot.add(1);
                if (*cq).status != 0 || slot == end {
                    (*slot.sub(1)).vendor_err = if (*cq).status != 0 { sys::ibv_wc_read_vendor_err(cq) } else { 0 };
                    break libc::ENOENT;
                }
                match next_poll(cq) {
                    0 => {}
                    errno => break errno,
                }
            };
            sys::ibv_end_poll(cq);
            if ending == libc::ENOENT { slot.offset_from(start) as i32 } else { -1 }
        }
    }

    /// Asks for an event on the channel at the next completion.
    pub fn arm(&self) -> io::Result<()> {
        // SAFETY: the CQ is alive.
        succeeded(unsafe { sys::ibv_req_notify_cq(self.raw.as_ptr(), 0) })
    }
}

impl Drop for Cq {
    fn drop(&mut self) {
        // SAFETY: its QPs hold an `Arc` to it, so they are gone, and every event was acknowledged.
        unsafe { sys::ibv_destroy_cq(self.raw.as_ptr()) };
    }
}
