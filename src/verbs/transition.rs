//! Moving a QP from reset to ready-to-send, with exactly the attributes that its transport takes.

use std::io;

use super::mr::remote_access;
use super::{Address, Qp, succeeded};
use crate::model::spec::Verb;
use crate::sys::{self, Zeroed, ibv_qp_attr_mask as Mask, ibv_qp_state as State};

/// 10 µs: a sender that finds no receive tries again at once, so a starved receiver costs little.
const SHORTEST_RNR_TIMER: u8 = 1;
const RNR_RETRY_FOREVER: u8 = 7;

/// Everything that connects a QP to its peer.
#[derive(Clone, Copy, Debug, Default)]
pub struct Connection {
    pub address: Address,
    pub mtu_bytes: u32,
    pub peer_qp: u32,
    pub receive_psn: u32,
    pub send_psn: u32,
    pub reads_as_initiator: u8,
    pub reads_as_target: u8,
    pub timeout: u8,
    pub retry_count: u8,
}

/// Where a QP's packets go, and how large they may be.
#[derive(Clone, Copy)]
pub struct QpPath {
    pub address: Address,
    pub mtu_bytes: u32,
}

impl Qp {
    pub(super) fn modify(&self, mut attributes: sys::ibv_qp_attr, mask: Mask) -> io::Result<()> {
        // SAFETY: the attributes outlive the call.
        succeeded(unsafe { sys::ibv_modify_qp(self.raw.as_ptr(), &mut attributes, mask.0 as i32) })
    }

    /// Moves the QP to INIT, where it takes receives. The peer may use `peer_verb` and no other.
    pub fn initialize(
        &self,
        port: u8,
        pkey_index: u16,
        qkey: u32,
        peer_verb: Option<Verb>,
    ) -> io::Result<()> {
        let attributes = sys::ibv_qp_attr {
            qp_state: State::IBV_QPS_INIT,
            port_num: port,
            pkey_index,
            qkey,
            qp_access_flags: remote_access(peer_verb),
            ..Zeroed::zeroed()
        };
        let mut mask = Mask::IBV_QP_STATE | Mask::IBV_QP_PORT | Mask::IBV_QP_PKEY_INDEX;
        if self.spec().transport.is_connected() {
            mask |= Mask::IBV_QP_ACCESS_FLAGS;
        } else {
            mask |= Mask::IBV_QP_QKEY;
        }
        self.modify(attributes, mask)
    }

    /// Moves the QP from INIT through RTR to RTS.
    pub fn connect(&self, to: &Connection) -> io::Result<()> {
        let attributes = |qp_state| sys::ibv_qp_attr {
            qp_state,
            ah_attr: to.address.to_raw(),
            path_mtu: (to.mtu_bytes / 128).checked_ilog2().unwrap_or(0),
            dest_qp_num: to.peer_qp,
            rq_psn: to.receive_psn,
            sq_psn: to.send_psn,
            max_rd_atomic: to.reads_as_initiator,
            max_dest_rd_atomic: to.reads_as_target,
            min_rnr_timer: SHORTEST_RNR_TIMER,
            rnr_retry: RNR_RETRY_FOREVER,
            timeout: to.timeout,
            retry_cnt: to.retry_count,
            ..Zeroed::zeroed()
        };
        let mut rtr_mask = Mask::IBV_QP_STATE;
        let mut rts_mask = Mask::IBV_QP_STATE | Mask::IBV_QP_SQ_PSN;
        if self.spec().transport.is_connected() {
            rtr_mask |= Mask::IBV_QP_AV
                | Mask::IBV_QP_PATH_MTU
                | Mask::IBV_QP_DEST_QPN
                | Mask::IBV_QP_RQ_PSN;
        }
        if self.spec().transport.is_reliable() {
            rtr_mask |= Mask::IBV_QP_MAX_DEST_RD_ATOMIC | Mask::IBV_QP_MIN_RNR_TIMER;
            rts_mask |= Mask::IBV_QP_TIMEOUT | Mask::IBV_QP_RETRY_CNT | Mask::IBV_QP_RNR_RETRY;
            rts_mask |= Mask::IBV_QP_MAX_QP_RD_ATOMIC;
        }
        self.modify(attributes(State::IBV_QPS_RTR), rtr_mask)?;
        self.modify(attributes(State::IBV_QPS_RTS), rts_mask)?;
        if self.spec().transport.is_connected() {
            self.path.set(Some(QpPath {
                address: to.address,
                mtu_bytes: to.mtu_bytes,
            }));
        }
        Ok(())
    }

    /// The address and MTU that the driver accepted in [`Self::connect`]. None on UD, and on iWARP, where the kernel
    /// connects the QP.
    ///
    /// `ibv_query_qp` cannot tell this: bnxt_re may leave the port unset, irdma the address, and mana lacks the call.
    pub fn path(&self) -> Option<QpPath> {
        self.path.get()
    }
}
