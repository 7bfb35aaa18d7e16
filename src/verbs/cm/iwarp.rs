//! The requests outside a test's stream that iWARP's rules call for.

use std::io;

use crate::sys::{self, Zeroed};
use crate::verbs::{MrSlice, Qp, succeeded};

/// An empty write's key is never checked (RFC 5041), but some adapters refuse to send a key of zero.
const UNCHECKED_RKEY: u32 = 1;

impl Qp {
    /// Posts a signalled write of no bytes. It uses no receive, so the peer's program does not notice it.
    pub fn post_empty_write(&self) -> io::Result<()> {
        let mut wr = request(sys::ibv_wr_opcode::IBV_WR_RDMA_WRITE, true);
        wr.wr.rdma.rkey = UNCHECKED_RKEY;
        self.post_aside(wr, None)
    }

    pub fn post_empty_send(&self, signalled: bool) -> io::Result<()> {
        self.post_aside(request(sys::ibv_wr_opcode::IBV_WR_SEND, signalled), None)
    }

    /// Posts a signalled write of `source`. A poster that reaps it retires no request of its queue `queue`.
    pub fn post_write_aside(
        &self,
        queue: u32,
        source: &MrSlice,
        remote_address: u64,
        rkey: u32,
    ) -> io::Result<()> {
        let mut wr = request(sys::ibv_wr_opcode::IBV_WR_RDMA_WRITE, true);
        wr.wr_id = queue.into();
        wr.wr.rdma.remote_addr = remote_address;
        wr.wr.rdma.rkey = rkey;
        self.post_aside(wr, Some(source))
    }

    fn post_aside(&self, mut wr: sys::ibv_send_wr, source: Option<&MrSlice>) -> io::Result<()> {
        if self.rings.is_some() {
            // The provider does not know how far the direct path has filled the send queue.
            return Err(io::ErrorKind::Unsupported.into());
        }
        let mut sge = sys::ibv_sge {
            addr: 0,
            length: 0,
            lkey: 0,
        };
        if let Some(source) = source {
            sge.addr = source.address;
            sge.length = source.bytes as u32;
            sge.lkey = source.lkey;
            wr.num_sge = 1;
        }
        wr.sg_list = &raw mut sge;
        let _guard = self.spec().pd.guard_queues();
        // SAFETY: the provider copies the request. The adapter only reads the source, and checks its key.
        succeeded(unsafe {
            sys::ibv_post_send(self.raw.as_ptr(), &mut wr, &mut std::ptr::null_mut())
        })
    }
}

fn request(opcode: u32, signalled: bool) -> sys::ibv_send_wr {
    let mut wr = sys::ibv_send_wr::zeroed();
    wr.opcode = opcode;
    if signalled {
        wr.send_flags = sys::ibv_send_flags::IBV_SEND_SIGNALED.0;
    }
    wr
}
