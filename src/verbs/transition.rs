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
        self.modify(attributes(State::IBV_QPS_RTS), rts_mask)
    }

    /// The address and MTU that the device holds for a connected QP.
    pub fn path(&self) -> io::Result<QpPath> {
        let mut attributes = sys::ibv_qp_attr::zeroed();
        let mut unused = sys::ibv_qp_init_attr::zeroed();
        let mask = Mask::IBV_QP_AV | Mask::IBV_QP_PATH_MTU | Mask::IBV_QP_PORT;
        // SAFETY: the call fills both structs.
        succeeded(unsafe {
            sys::ibv_query_qp(
                self.raw.as_ptr(),
                &mut attributes,
                mask.0 as i32,
                &mut unused,
            )
        })?;
        let address = Address {
            port: attributes.port_num,
            ..Address::from_raw(&attributes.ah_attr)
        };
        Ok(QpPath {
            address,
            mtu_bytes: 128 << attributes.path_mtu,
        })
    }
}
