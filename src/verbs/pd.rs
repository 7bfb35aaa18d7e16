//! Protection domains, and the rule that one thread at a time uses a domain's queues.

use std::io;
use std::ptr::NonNull;
use std::sync::{Arc, OnceLock};

use parking_lot::{ReentrantMutex, ReentrantMutexGuard};

use super::xrc::XrcDomain;
use super::{Context, created};
use crate::sys::{self, Zeroed, extended};

pub struct Pd {
    pub context: Arc<Context>,
    pub(super) raw: NonNull<sys::ibv_pd>,
    thread_domain: Option<ThreadDomain>,
    xrc_domain: OnceLock<XrcDomain>,
    queue_lock: ReentrantMutex<()>,
}

/// A thread domain, and the parent domain that joins it to the PD. Queues made in the parent take no
/// locks, and on mlx5 they get a doorbell register that no other domain uses.
#[derive(Clone, Copy)]
struct ThreadDomain {
    raw: NonNull<sys::ibv_td>,
    parent: NonNull<sys::ibv_pd>,
}

/// Proof that no other thread is using the QPs, CQs and SRQs of a PD.
///
/// Those queues are made without the provider's locks, so everything that posts to, polls or destroys
/// one holds a guard. A poster takes its guard once, for its whole life, and so the loops take no lock.
pub(super) type QueueGuard<'a> = ReentrantMutexGuard<'a, ()>;

// SAFETY: libibverbs lets any thread use a PD, and its queues are used only under a `QueueGuard`.
unsafe impl Send for Pd {}
// SAFETY: as above, also from several threads at once.
unsafe impl Sync for Pd {}

impl Pd {
    pub fn new(context: &Arc<Context>) -> io::Result<Arc<Self>> {
        Self::allocate(context).map(Arc::new)
    }

    /// Asks for a thread domain too. [`Self::has_thread_domain`] tells whether the device granted it.
    pub fn for_one_thread(context: &Arc<Context>) -> io::Result<Arc<Self>> {
        let mut pd = Self::allocate(context)?;
        pd.thread_domain = pd.allocate_thread_domain();
        Ok(Arc::new(pd))
    }

    fn allocate(context: &Arc<Context>) -> io::Result<Self> {
        // SAFETY: the context is open.
        let raw = created(unsafe { sys::ibv_alloc_pd(context.raw.as_ptr()) })?;
        Ok(Self {
            context: context.clone(),
            raw,
            thread_domain: None,
            xrc_domain: OnceLock::new(),
            queue_lock: ReentrantMutex::new(()),
        })
    }

    fn allocate_thread_domain(&self) -> Option<ThreadDomain> {
        let context = self.context.raw.as_ptr();
        // SAFETY: the attributes outlive the calls, and a thread domain without a parent is freed here.
        unsafe {
            let alloc_td = extended!(context, alloc_td)?;
            let dealloc_td = extended!(context, dealloc_td)?;
            let alloc_parent_domain = extended!(context, alloc_parent_domain)?;

            let raw = NonNull::new(alloc_td(
                context,
                &mut sys::ibv_td_init_attr { comp_mask: 0 },
            ))?;
            let mut attributes = sys::ibv_parent_domain_init_attr {
                pd: self.raw.as_ptr(),
                td: raw.as_ptr(),
                ..Zeroed::zeroed()
            };
            let Some(parent) = NonNull::new(alloc_parent_domain(context, &mut attributes)) else {
                dealloc_td(raw.as_ptr());
                return None;
            };
            Some(ThreadDomain { raw, parent })
        }
    }

    pub fn has_thread_domain(&self) -> bool {
        self.thread_domain.is_some()
    }

    /// The domain that QPs and SRQs are made in.
    pub(super) fn for_queues(&self) -> *mut sys::ibv_pd {
        match self.thread_domain {
            Some(thread_domain) => thread_domain.parent.as_ptr(),
            None => self.raw.as_ptr(),
        }
    }

    /// The domain of this PD's XRC SRQs and receiving QPs. It is opened when first needed.
    pub(super) fn xrc_domain(&self) -> io::Result<&XrcDomain> {
        if let Some(domain) = self.xrc_domain.get() {
            return Ok(domain);
        }
        let domain = XrcDomain::new(&self.context)?;
        Ok(self.xrc_domain.get_or_init(|| domain))
    }

    pub(super) fn guard_queues(&self) -> QueueGuard<'_> {
        self.queue_lock.lock()
    }
}

impl Drop for Pd {
    fn drop(&mut self) {
        // SAFETY: everything made in the domain holds an `Arc` to it. The parent goes before its parts.
        unsafe {
            if let Some(thread_domain) = self.thread_domain {
                sys::ibv_dealloc_pd(thread_domain.parent.as_ptr());
                if let Some(dealloc_td) = extended!(self.context.raw.as_ptr(), dealloc_td) {
                    dealloc_td(thread_domain.raw.as_ptr());
                }
            }
            sys::ibv_dealloc_pd(self.raw.as_ptr());
        }
    }
}
