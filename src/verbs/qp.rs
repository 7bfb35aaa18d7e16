//! Creating queue pairs and shared receive queues.

use std::io;
use std::net::Ipv6Addr;
use std::ptr::{NonNull, null_mut};
use std::sync::Arc;

use super::{Cq, Domain, Opcode, created, succeeded};
use crate::spec::Transport;
use crate::sys::{self, Zeroed, extended};

pub struct Srq {
    pub(super) raw: NonNull<sys::ibv_srq>,
    _domain: Arc<Domain>,
}

// SAFETY: an SRQ belongs to one lane, which one thread uses at a time.
unsafe impl Send for Srq {}
// SAFETY: as above; the sharing is only for ownership.
unsafe impl Sync for Srq {}

impl Srq {
    pub fn new(domain: &Arc<Domain>, depth: u32) -> io::Result<Arc<Self>> {
        let attr = sys::ibv_srq_attr { max_wr: depth, max_sge: 1, srq_limit: 0 };
        let mut wanted = sys::ibv_srq_init_attr { attr, ..Zeroed::zeroed() };
        // SAFETY: the attributes outlive the call.
        let raw = created(unsafe { sys::ibv_create_srq(domain.for_queues(), &mut wanted) })?;
        Ok(Arc::new(Self { raw, _domain: domain.clone() }))
    }
}

impl Drop for Srq {
    fn drop(&mut self) {
        // SAFETY: its QPs hold an `Arc` to it, so they are gone.
        unsafe { sys::ibv_destroy_srq(self.raw.as_ptr()) };
    }
}

#[derive(Clone)]
pub struct QpRequest {
    pub domain: Arc<Domain>,
    pub transport: Transport,
    pub send_cq: Arc<Cq>,
    pub recv_cq: Arc<Cq>,
    pub srq: Option<Arc<Srq>>,
    pub send_depth: u32,
    pub recv_depth: u32,
    pub inline_bytes: u32,
    /// Post this opcode through `ibv_wr_*`.
    pub extended: Option<Opcode>,
}

impl QpRequest {
    /// One request each way, on one CQ.
    pub fn smallest(domain: &Arc<Domain>, transport: Transport, cq: Arc<Cq>) -> Self {
        let (domain, send_cq, recv_cq) = (domain.clone(), cq.clone(), cq);
        Self {
            domain,
            transport,
            send_cq,
            recv_cq,
            srq: None,
            send_depth: 1,
            recv_depth: 1,
            inline_bytes: 0,
            extended: None,
        }
    }
}

pub struct Qp {
    pub(super) raw: NonNull<sys::ibv_qp>,
    /// What it was made from and with.
    pub request: QpRequest,
    /// The first sequence number that it sends, when connected by hand.
    pub psn: u32,
    group: Option<(Ipv6Addr, u16)>,
}

// SAFETY: a QP may move between threads, and is not `Sync`.
unsafe impl Send for Qp {}

impl Qp {
    pub fn new(request: QpRequest) -> io::Result<Self> {
        let mut wanted = sys::ibv_qp_init_attr_ex {
            send_cq: request.send_cq.raw.as_ptr(),
            recv_cq: request.recv_cq.raw.as_ptr(),
            srq: request.srq.as_ref().map_or(null_mut(), |srq| srq.raw.as_ptr()),
            cap: sys::ibv_qp_cap {
                max_send_wr: request.send_depth,
                max_recv_wr: if request.srq.is_some() { 0 } else { request.recv_depth },
                max_send_sge: 1,
                max_recv_sge: request.srq.is_none().into(),
                max_inline_data: request.inline_bytes,
            },
            qp_type: match request.transport {
                Transport::Rc => sys::ibv_qp_type::IBV_QPT_RC,
                Transport::Uc => sys::ibv_qp_type::IBV_QPT_UC,
                Transport::Ud => sys::ibv_qp_type::IBV_QPT_UD,
            },
            pd: request.domain.for_queues(),
            ..Zeroed::zeroed()
        };
        let context = request.domain.context.raw.as_ptr();
        // SAFETY: the attributes outlive the calls, and the extended ones begin with the plain ones.
        let raw = created(unsafe {
            match request.extended {
                None => sys::ibv_create_qp(wanted.pd, (&raw mut wanted).cast()),
                Some(opcode) => {
                    use sys::ibv_qp_init_attr_mask as Mask;
                    wanted.comp_mask = (Mask::IBV_QP_INIT_ATTR_PD | Mask::IBV_QP_INIT_ATTR_SEND_OPS_FLAGS).0;
                    wanted.send_ops_flags = 1 << opcode.to_raw();
                    extended!(context, create_qp_ex).ok_or(io::ErrorKind::Unsupported)?(context, &mut wanted)
                }
            }
        })?;
        let qp = Self { raw, request, psn: fastrand::u32(..1 << 24), group: None };
        // SAFETY: the QP was made by an extended context, as this call needs.
        if qp.request.extended.is_some() && unsafe { sys::ibv_qp_to_qp_ex(raw.as_ptr()) }.is_null() {
            return Err(io::ErrorKind::Unsupported.into());
        }
        if wanted.cap.max_inline_data < qp.request.inline_bytes {
            return Err(io::ErrorKind::InvalidInput.into());
        }
        Ok(qp)
    }

    /// Makes a QP with as much of `ibv_wr_*` and of the inline size as the device grants.
    /// Its `request` tells what that was. Verbs have no query for either.
    pub fn negotiate(request: QpRequest) -> io::Result<Self> {
        let attempt = |extended, inline_bytes| Self::new(QpRequest { extended, inline_bytes, ..request.clone() });
        let either = |inline_bytes| attempt(request.extended, inline_bytes).or_else(|_| attempt(None, inline_bytes));
        if let Ok(qp) = either(request.inline_bytes) {
            return Ok(qp);
        }
        let (mut best, mut refused) = (either(0)?, request.inline_bytes);
        while best.request.inline_bytes + 1 < refused {
            let middle = best.request.inline_bytes.midpoint(refused);
            match either(middle) {
                Ok(qp) => best = qp,
                Err(_) => refused = middle,
            }
        }
        Ok(best)
    }

    pub fn number(&self) -> u32 {
        // SAFETY: the QP is alive.
        unsafe { self.raw.as_ref() }.qp_num
    }

    /// Receives what is sent to a multicast group, until the QP is destroyed.
    pub fn attach(&mut self, group: Ipv6Addr, lid: u16) -> io::Result<()> {
        // SAFETY: the GID outlives the call.
        succeeded(unsafe { sys::ibv_attach_mcast(self.raw.as_ptr(), &sys::ibv_gid { raw: group.octets() }, lid) })?;
        self.group = Some((group, lid));
        Ok(())
    }
}

impl Drop for Qp {
    fn drop(&mut self) {
        // SAFETY: created once. A QP that is still attached cannot be destroyed.
        unsafe {
            if let Some((group, lid)) = self.group {
                sys::ibv_detach_mcast(self.raw.as_ptr(), &sys::ibv_gid { raw: group.octets() }, lid);
            }
            sys::ibv_destroy_qp(self.raw.as_ptr());
        }
    }
}
