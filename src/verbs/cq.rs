//! Completion channels and completion queues, and polling them through the provider.

use std::io;
use std::ops::Range;
use std::os::fd::BorrowedFd;
use std::ptr::{NonNull, null_mut};
use std::sync::Arc;

use parking_lot::Mutex;

use super::{Context, Pd, created, mlx5, succeeded};
use crate::model::provider;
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
        let channel = Self {
            raw,
            _context: context.clone(),
        };
        rustix::io::ioctl_fionbio(channel.fd(), true)?;
        Ok(Arc::new(channel))
    }

    pub fn fd(&self) -> BorrowedFd<'_> {
        // SAFETY: the descriptor lives as long as the channel.
        unsafe { BorrowedFd::borrow_raw(self.raw.as_ref().fd) }
    }

    /// Takes one waiting event, if there is one. Its CQ must then be armed again.
    pub fn take_event(&self) -> bool {
        let mut cq = null_mut();
        let mut cq_context = null_mut();
        // SAFETY: the event's CQ is alive, since destroying it waits for this acknowledgement.
        unsafe {
            let taken = sys::ibv_get_cq_event(self.raw.as_ptr(), &mut cq, &mut cq_context) == 0;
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

/// How a CQ is to be polled.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum CqKind {
    /// By `ibv_poll_cq`, which fills in the whole work completion.
    #[default]
    Plain,
    /// By `ibv_start_poll` and without locks, for the id and the status only. It is a plain one
    /// unless the provider's extended CQs are known to be sound and faster.
    Extended,
    /// By reading mlx5 CQEs in place.
    Direct,
}

#[derive(Clone, Default)]
pub struct CqSpec {
    pub entries: u32,
    pub channel: Option<Arc<CompletionChannel>>,
    pub vector: u32,
    pub kind: CqKind,
}

type PollCq = unsafe extern "C" fn(*mut sys::ibv_cq, i32, *mut sys::ibv_wc) -> i32;

enum Polling {
    Plain(PollCq),
    Extended,
    ExtendedOneAtATime,
    Direct(Mutex<mlx5::CqRing>),
}

pub struct Cq {
    pub(super) raw: NonNull<sys::ibv_cq>,
    polling: Polling,
    /// Verbs tie a CQ to no PD. Here it belongs to the PD of its QPs, whose `QueueGuard` covers it.
    pub(super) pd: Arc<Pd>,
    _channel: Option<Arc<CompletionChannel>>,
}

// SAFETY: the CQ is polled and armed only under its PD's `QueueGuard`.
unsafe impl Send for Cq {}
// SAFETY: as above.
unsafe impl Sync for Cq {}

/// Room for the work completions of one poll.
pub struct WcArray(Box<[sys::ibv_wc]>);

impl WcArray {
    pub fn new(length: u32) -> Self {
        Self((0..length.max(1)).map(|_| Zeroed::zeroed()).collect())
    }
}

impl Cq {
    pub fn new(pd: &Arc<Pd>, spec: &CqSpec) -> io::Result<Arc<Self>> {
        let best = pd.context.provider().polling;
        let extended = if spec.kind == CqKind::Extended && best != provider::Polling::Plain {
            create_extended(&pd.context, spec)
        } else {
            None
        };
        let (raw, polling) = match extended {
            Some(raw) if best == provider::Polling::ExtendedOneAtATime => {
                (raw, Polling::ExtendedOneAtATime)
            }
            Some(raw) => (raw, Polling::Extended),
            None => create_plain(&pd.context, spec)?,
        };
        let mut cq = Self {
            raw,
            polling,
            pd: pd.clone(),
            _channel: spec.channel.clone(),
        };
        if spec.kind == CqKind::Direct {
            cq.polling = Polling::Direct(Mutex::new(mlx5::CqRing::of(&cq)?));
        }
        Ok(Arc::new(cq))
    }

    pub fn is_extended(&self) -> bool {
        matches!(
            self.polling,
            Polling::Extended | Polling::ExtendedOneAtATime
        )
    }

    /// Present when the direct path polls it.
    pub(super) fn ring(&self) -> Option<&Mutex<mlx5::CqRing>> {
        match &self.polling {
            Polling::Direct(ring) => Some(ring),
            _ => None,
        }
    }

    /// Takes the completions that are waiting, or gives None if the CQ is broken.
    /// It takes a lock, so loops poll through a poster instead.
    pub fn poll<'a>(&self, into: &'a mut WcArray) -> Option<&'a [sys::ibv_wc]> {
        let _guard = self.pd.guard_queues();
        // SAFETY: the guard is held.
        unsafe { self.poll_guarded(into) }
    }

    /// # Safety
    /// The caller holds the PD's `QueueGuard`.
    #[inline(always)]
    pub(super) unsafe fn poll_guarded<'a>(
        &self,
        into: &'a mut WcArray,
    ) -> Option<&'a [sys::ibv_wc]> {
        let room = &mut into.0[..];
        // SAFETY: the caller holds the guard, and each call writes at most the entries given.
        let count = unsafe {
            match self.polling {
                Polling::Plain(poll_cq) => {
                    poll_cq(self.raw.as_ptr(), room.len() as i32, room.as_mut_ptr())
                }
                _ => self.poll_extended(room),
            }
        };
        // A negative count becomes too large for the array.
        room.get(..count as usize)
    }

    /// Returns the number of completions, or -1, as `ibv_poll_cq` does.
    ///
    /// # Safety
    /// The caller holds the PD's `QueueGuard`, and `room` is not empty.
    #[inline(always)]
    unsafe fn poll_extended(&self, room: &mut [sys::ibv_wc]) -> i32 {
        let cq = self.raw.as_ptr().cast();
        // SAFETY: the caller's promise. With these two ways of polling, the CQ is an extended one.
        unsafe {
            match self.polling {
                Polling::Extended => poll_batch(cq, room),
                Polling::ExtendedOneAtATime => poll_one_at_a_time(cq, room),
                Polling::Plain(_) | Polling::Direct(_) => -1,
            }
        }
    }

    /// Asks for an event on the channel at the next completion.
    pub fn arm(&self) -> io::Result<()> {
        let _guard = self.pd.guard_queues();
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

impl CqSpec {
    fn raw_channel(&self) -> *mut sys::ibv_comp_channel {
        self.channel
            .as_ref()
            .map_or(null_mut(), |channel| channel.raw.as_ptr())
    }
}

fn create_plain(context: &Context, spec: &CqSpec) -> io::Result<(NonNull<sys::ibv_cq>, Polling)> {
    let context = context.raw.as_ptr();
    // SAFETY: the context is open, and the channel, if any, is alive.
    unsafe {
        let poll_cq = (*context).ops.poll_cq.ok_or(io::ErrorKind::Unsupported)?;
        let raw = sys::ibv_create_cq(
            context,
            spec.entries as i32,
            null_mut(),
            spec.raw_channel(),
            spec.vector as i32,
        );
        Ok((created(raw)?, Polling::Plain(poll_cq)))
    }
}

fn create_extended(context: &Context, spec: &CqSpec) -> Option<NonNull<sys::ibv_cq>> {
    let context = context.raw.as_ptr();
    let mut attributes = sys::ibv_cq_init_attr_ex {
        cqe: spec.entries,
        channel: spec.raw_channel(),
        comp_vector: spec.vector,
        comp_mask: sys::ibv_cq_init_attr_mask::IBV_CQ_INIT_ATTR_MASK_FLAGS.0,
        flags: sys::ibv_create_cq_attr_flags::IBV_CREATE_CQ_ATTR_SINGLE_THREADED.0,
        ..Zeroed::zeroed()
    };
    // SAFETY: the attributes outlive the calls, and an extended CQ begins with a plain one.
    unsafe {
        let create_cq_ex = extended!(context, create_cq_ex)?;
        let mut raw = create_cq_ex(context, &mut attributes);
        if raw.is_null() {
            // Some providers have extended CQs but refuse to drop their lock.
            attributes.comp_mask = 0;
            attributes.flags = 0;
            raw = create_cq_ex(context, &mut attributes);
        }
        NonNull::new(raw.cast())
    }
}

/// # Safety
/// As for [`poll_batch`].
#[inline(never)]
unsafe fn poll_one_at_a_time(cq: *mut sys::ibv_cq_ex, room: &mut [sys::ibv_wc]) -> i32 {
    let mut taken = 0;
    for entry in room.chunks_mut(1) {
        // SAFETY: the caller's promise.
        match unsafe { poll_batch(cq, entry) } {
            0 => break,
            1 => taken += 1,
            broken => return broken,
        }
    }
    taken
}

/// Copies out ids and statuses between one `ibv_start_poll` and its `ibv_end_poll`. It stops at a failure.
///
/// # Safety
/// No other thread is using the CQ, and `room` is not empty.
#[inline(never)]
unsafe fn poll_batch(cq: *mut sys::ibv_cq_ex, room: &mut [sys::ibv_wc]) -> i32 {
    let Range { start, end } = room.as_mut_ptr_range();
    // SAFETY: `next` stays inside `room`, and fields are read between a successful start and its end.
    unsafe {
        let Some(next_poll) = (*cq).next_poll else {
            return -1;
        };
        match sys::ibv_start_poll(cq, &mut sys::ibv_poll_cq_attr { comp_mask: 0 }) {
            0 => {}
            libc::ENOENT => return 0,
            _ => return -1,
        }
        let mut next = start;
        let errno = loop {
            let wc = next;
            next = next.add(1);
            (*wc).wr_id = (*cq).wr_id;
            (*wc).status = (*cq).status;
            if (*cq).status != sys::ibv_wc_status::IBV_WC_SUCCESS {
                (*wc).vendor_err = sys::ibv_wc_read_vendor_err(cq);
                break libc::ENOENT;
            }
            if next == end {
                break libc::ENOENT;
            }
            match next_poll(cq) {
                0 => {}
                errno => break errno,
            }
        };
        sys::ibv_end_poll(cq);
        if errno == libc::ENOENT {
            next.offset_from(start) as i32
        } else {
            -1
        }
    }
}
