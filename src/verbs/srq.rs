//! Shared receive queues.

use std::io;
use std::ptr::NonNull;
use std::sync::Arc;

use parking_lot::Mutex;

use super::{MrSlice, Pd, created, mlx5};
use crate::model::spec::PostingMethod;
use crate::sys::{self, Zeroed};

pub struct Srq {
    pub(super) raw: NonNull<sys::ibv_srq>,
    /// Where its receives land.
    pub(super) incoming: MrSlice,
    /// Present when the direct path posts to it.
    pub(super) ring: Option<Mutex<mlx5::RecvRing>>,
    pub(super) pd: Arc<Pd>,
}

// SAFETY: only a poster touches the queue, and a poster holds its PD's `QueueGuard`.
unsafe impl Send for Srq {}
// SAFETY: as above.
unsafe impl Sync for Srq {}

impl Srq {
    pub fn new(
        pd: &Arc<Pd>,
        depth: u32,
        incoming: MrSlice,
        method: PostingMethod,
    ) -> io::Result<Arc<Self>> {
        let attr = sys::ibv_srq_attr {
            max_wr: depth,
            max_sge: 1,
            srq_limit: 0,
        };
        let mut attributes = sys::ibv_srq_init_attr {
            attr,
            ..Zeroed::zeroed()
        };
        // SAFETY: the attributes outlive the call.
        let raw = created(unsafe { sys::ibv_create_srq(pd.for_queues(), &mut attributes) })?;
        let mut srq = Self {
            raw,
            incoming,
            ring: None,
            pd: pd.clone(),
        };
        if method == PostingMethod::Direct {
            srq.ring = Some(Mutex::new(mlx5::RecvRing::of_srq(&srq)?));
        }
        Ok(Arc::new(srq))
    }
}

impl Drop for Srq {
    fn drop(&mut self) {
        // SAFETY: its QPs hold an `Arc` to it, so they are gone.
        unsafe { sys::ibv_destroy_srq(self.raw.as_ptr()) };
    }
}
