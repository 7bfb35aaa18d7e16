//! What posting to a send queue and to a receive queue have in common.

/// Consecutive requests for one queue.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Batch {
    /// The number of requests that the queue took before these.
    pub sequence: u64,
    pub count: u32,
    /// Counting from 1, the first request that moderation signals. It may lie past the batch.
    pub first_signal: u32,
    /// If not zero, the last request is signalled out of turn and retires this many.
    pub tail: u32,
}

/// A request's id: its queue, and how many requests its completion retires.
#[inline(always)]
pub(super) fn request_id(queue: u32, retires: u32) -> u64 {
    u64::from(queue) | u64::from(retires) << 32
}

pub trait Post {
    /// Posts the batch to the queue with this index. Returns zero or an errno.
    fn post(&mut self, queue: u32, batch: Batch) -> i32;

    /// Sets the operands of the compare-and-swap requests that follow.
    fn set_operands(&mut self, _compare: u64, _swap: u64) {}
}

/// Posts `count` linked requests, `list` to a call. The provider copies them, so each cut is mended at once.
///
/// # Safety
/// `first` starts an array of more than `count` requests, each linked to the next through `link`.
#[inline(always)]
pub(super) unsafe fn post_in_lists<Request, Work>(
    mut first: *mut Request,
    mut count: usize,
    list: usize,
    link: impl Fn(*mut Request) -> *mut *mut Work,
    mut post: impl FnMut(*mut Request) -> i32,
) -> i32 {
    loop {
        let length = count.min(list);
        // SAFETY: the caller's promise.
        unsafe {
            let (next, cut) = (first.add(length), link(first.add(length - 1)));
            *cut = std::ptr::null_mut();
            let status = post(first);
            *cut = next.cast();
            (first, count) = (next, count - length);
            if status != 0 || count == 0 {
                return status;
            }
        }
    }
}
