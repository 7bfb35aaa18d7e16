//! XRC domains, and the two things that are made in one: SRQs and receiving QPs.

use std::io;
use std::ptr::NonNull;
use std::sync::Arc;

use super::{Context, Cq, Pd, created, succeeded};
use crate::sys::{self, Zeroed, extended};

/// A receiving QP may deliver to any SRQ of its domain, and to no other.
pub(super) struct XrcDomain {
    raw: NonNull<sys::ibv_xrcd>,
    context: Arc<Context>,
}

impl XrcDomain {
    /// A domain that is tied to no file, so that no other process can open it.
    pub fn new(context: &Arc<Context>) -> io::Result<Self> {
        use sys::ibv_xrcd_init_attr_mask as Mask;
        let mut attributes = sys::ibv_xrcd_init_attr {
            comp_mask: (Mask::IBV_XRCD_INIT_ATTR_FD | Mask::IBV_XRCD_INIT_ATTR_OFLAGS).0,
            fd: -1,
            oflags: libc::O_CREAT,
        };
        // SAFETY: the context is open, and the attributes outlive the call.
        let raw = created(unsafe {
            let open_xrcd =
                extended!(context.raw.as_ptr(), open_xrcd).ok_or(io::ErrorKind::Unsupported)?;
            open_xrcd(context.raw.as_ptr(), &mut attributes)
        })?;
        Ok(Self {
            raw,
            context: context.clone(),
        })
    }

    /// An XRC SRQ has a CQ of its own, since the QPs that deliver to it have none.
    pub fn create_srq(
        &self,
        pd: &Pd,
        cq: &Cq,
        attr: sys::ibv_srq_attr,
    ) -> io::Result<NonNull<sys::ibv_srq>> {
        use sys::ibv_srq_init_attr_mask as Mask;
        let mask = Mask::IBV_SRQ_INIT_ATTR_TYPE
            | Mask::IBV_SRQ_INIT_ATTR_PD
            | Mask::IBV_SRQ_INIT_ATTR_XRCD
            | Mask::IBV_SRQ_INIT_ATTR_CQ;
        let mut attributes = sys::ibv_srq_init_attr_ex {
            attr,
            comp_mask: mask.0,
            srq_type: sys::ibv_srq_type::IBV_SRQT_XRC,
            pd: pd.for_queues(),
            xrcd: self.raw.as_ptr(),
            cq: cq.raw.as_ptr(),
            ..Zeroed::zeroed()
        };
        let context = self.context.raw.as_ptr();
        // SAFETY: the attributes outlive the call, and all that they name is alive.
        created(unsafe {
            let create_srq_ex =
                extended!(context, create_srq_ex).ok_or(io::ErrorKind::Unsupported)?;
            create_srq_ex(context, &mut attributes)
        })
    }

    /// The number by which a sender names an SRQ of this domain.
    ///
    /// # Safety
    /// The SRQ is alive.
    pub unsafe fn srq_number(&self, srq: NonNull<sys::ibv_srq>) -> io::Result<u32> {
        let mut number = 0;
        // SAFETY: the caller's promise, and the context is open.
        succeeded(unsafe {
            let get_srq_num = extended!(self.context.raw.as_ptr(), get_srq_num)
                .ok_or(io::ErrorKind::Unsupported)?;
            get_srq_num(srq.as_ptr(), &mut number)
        })?;
        Ok(number)
    }

    /// A receiving QP has no queue, CQ or PD. Each message names the SRQ that supplies them.
    pub fn create_target(&self) -> io::Result<NonNull<sys::ibv_qp>> {
        let mut attributes = sys::ibv_qp_init_attr_ex {
            qp_type: sys::ibv_qp_type::IBV_QPT_XRC_RECV,
            comp_mask: sys::ibv_qp_init_attr_mask::IBV_QP_INIT_ATTR_XRCD.0,
            xrcd: self.raw.as_ptr(),
            ..Zeroed::zeroed()
        };
        super::qp::create_extended(&self.context, &mut attributes)
    }
}

impl Drop for XrcDomain {
    fn drop(&mut self) {
        // SAFETY: its SRQs and QPs keep alive the PD that owns it, so they are gone.
        unsafe {
            if let Some(close_xrcd) = extended!(self.context.raw.as_ptr(), close_xrcd) {
                close_xrcd(self.raw.as_ptr());
            }
        }
    }
}
