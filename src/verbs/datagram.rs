//! A datagram outside any test, for peers that learn the sender's address from one.

use std::io;

use super::post::Datagram;
use super::{Qp, succeeded};
use crate::sys::{self, Zeroed};

impl Qp {
    /// Posts a signalled, empty datagram whose immediate data is this QP's number.
    pub fn send_own_number(&self, to: Datagram) -> io::Result<()> {
        if self.rings.is_some() {
            // The provider does not know how far the direct path has filled the send queue.
            return Err(io::ErrorKind::Unsupported.into());
        }
        let mut wr = sys::ibv_send_wr {
            opcode: sys::ibv_wr_opcode::IBV_WR_SEND_WITH_IMM,
            send_flags: sys::ibv_send_flags::IBV_SEND_SIGNALED.0,
            ..Zeroed::zeroed()
        };
        wr.imm_data_invalidated_rkey_union.imm_data = self.number().to_be();
        wr.wr.ud = to.to_raw();
        let _guard = self.spec().pd.guard_queues();
        // SAFETY: the provider copies the request, which points at no memory but the borrowed address handle.
        succeeded(unsafe {
            sys::ibv_post_send(self.raw.as_ptr(), &mut wr, &mut std::ptr::null_mut())
        })
    }
}
