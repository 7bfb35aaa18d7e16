//! A datagram outside any test, for peers that learn their way back from one.

use std::io;

use super::{Qp, Remote, succeeded};
use crate::sys::{self, Zeroed};

impl Qp {
    /// Posts a signalled, empty datagram whose immediate data is this QP's number.
    pub fn send_own_number(&self, to: Remote) -> io::Result<()> {
        let Remote::Datagram { handle, qp, qkey } = to else { return Err(io::ErrorKind::InvalidInput.into()) };
        let mut request = sys::ibv_send_wr {
            opcode: sys::ibv_wr_opcode::IBV_WR_SEND_WITH_IMM,
            send_flags: sys::ibv_send_flags::IBV_SEND_SIGNALED.0,
            ..Zeroed::zeroed()
        };
        request.imm_data_invalidated_rkey_union.imm_data = self.number().to_be();
        request.wr.ud = sys::ud_t { ah: handle.raw.as_ptr(), remote_qpn: qp, remote_qkey: qkey };
        // SAFETY: the provider copies the request, which points at no memory but the borrowed address handle.
        succeeded(unsafe { sys::ibv_post_send(self.raw.as_ptr(), &mut request, &mut std::ptr::null_mut()) })
    }
}
