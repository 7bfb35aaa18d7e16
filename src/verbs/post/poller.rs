//! Polling through the provider, which hands back the `wr_id` that each request was posted with.

use super::{PollError, distinct_cqs, guard_all};
use crate::sys::ibv_wc;
use crate::sys::ibv_wc_status::IBV_WC_SUCCESS;
use crate::verbs::pd::QueueGuard;
use crate::verbs::{Cq, Qp, QpSpec, WcArray};

/// A request's `wr_id` holds its queue's index, and the number of requests that its completion retires.
#[inline(always)]
pub(super) fn wr_id(queue: u32, retires: u32) -> u64 {
    u64::from(queue) | u64::from(retires) << 32
}

#[inline(always)]
fn failure_of(wc: &ibv_wc) -> PollError {
    PollError::Completion {
        status: wc.status,
        vendor_error: wc.vendor_err,
    }
}

pub(super) struct Poller<'a> {
    cqs: Vec<&'a Cq>,
    wcs: WcArray,
    /// It also covers the posts of the poster that owns this poller.
    _guard: QueueGuard<'a>,
}

impl<'a> Poller<'a> {
    /// # Panics
    /// If the QPs belong to the direct path, whose posts the provider knows nothing of.
    pub fn new(qps: &[&'a Qp], cq_of: impl Fn(&'a QpSpec) -> &'a Cq, poll_batch: u32) -> Self {
        assert!(qps.iter().all(|qp| qp.rings.is_none()));
        Self {
            cqs: distinct_cqs(qps, cq_of),
            wcs: WcArray::new(poll_batch),
            _guard: guard_all(qps),
        }
    }

    /// Checks the status of every completion. Neighbours with one id are retired together.
    #[inline(always)]
    pub fn poll<E: From<PollError>>(
        &mut self,
        mut retire: impl FnMut(u32, u32) -> Result<(), E>,
    ) -> Result<bool, E> {
        let mut any = false;
        for cq in &self.cqs {
            // SAFETY: the poller holds the guard.
            let mut rest = unsafe { cq.poll_guarded(&mut self.wcs) }.ok_or(PollError::BrokenCq)?;
            while let [first, ..] = rest {
                let id = first.wr_id;
                let alike = rest
                    .iter()
                    .take_while(|wc| wc.wr_id == id && wc.status == IBV_WC_SUCCESS)
                    .count();
                if alike == 0 {
                    return Err(failure_of(first).into());
                }
                let queue = id as u32;
                let each_retires = (id >> 32) as u32;
                retire(queue, each_retires * alike as u32)?;
                rest = &rest[alike..];
                any = true;
            }
        }
        Ok(any)
    }

    /// As [`Self::poll`], for a caller that looks at each completion.
    pub fn poll_each<E: From<PollError>>(
        &mut self,
        mut take: impl FnMut(&ibv_wc) -> Result<(), E>,
    ) -> Result<(), E> {
        for cq in &self.cqs {
            for wc in cq.poll(&mut self.wcs).ok_or(PollError::BrokenCq)? {
                if wc.status != IBV_WC_SUCCESS {
                    return Err(failure_of(wc).into());
                }
                take(wc)?;
            }
        }
        Ok(())
    }
}
