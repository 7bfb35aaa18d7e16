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

impl Qp {
    pub(super) fn modify(&self, mut attributes: sys::ibv_qp_attr, mask: Mask) -> io::Result<()> {
        // SAFETY: the attributes outlive the call.
        succeeded(unsafe { sys::ibv_modify_qp(self.raw.as_ptr(), &mut attributes, mask.0 as i32) })
    }

    /// Readies the QP for receives. The peer may aim `remote` at it, and nothing else.
    pub fn initialize(
        &self,
        port: u8,
        pkey_index: u16,
        qkey: u32,
        remote: Option<Verb>,
    ) -> io::Result<()> {
        let attributes = sys::ibv_qp_attr {
            qp_state: State::IBV_QPS_INIT,
            port_num: port,
            pkey_index,
            qkey,
            qp_access_flags: remote_access(remote),
            ..Zeroed::zeroed()
        };
        let own = if !self.spec().transport.is_connected() {
            Mask::IBV_QP_QKEY
        } else {
            Mask::IBV_QP_ACCESS_FLAGS
        };
        self.modify(
            attributes,
            Mask::IBV_QP_STATE | Mask::IBV_QP_PORT | Mask::IBV_QP_PKEY_INDEX | own,
        )
    }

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
        let (mut receiving, mut sending) =
            (Mask::IBV_QP_STATE, Mask::IBV_QP_STATE | Mask::IBV_QP_SQ_PSN);
        if self.spec().transport.is_connected() {
            receiving |= Mask::IBV_QP_AV
                | Mask::IBV_QP_PATH_MTU
                | Mask::IBV_QP_DEST_QPN
                | Mask::IBV_QP_RQ_PSN;
        }
        if self.spec().transport.is_reliable() {
            receiving |= Mask::IBV_QP_MAX_DEST_RD_ATOMIC | Mask::IBV_QP_MIN_RNR_TIMER;
            sending |= Mask::IBV_QP_TIMEOUT | Mask::IBV_QP_RETRY_CNT | Mask::IBV_QP_RNR_RETRY;
            sending |= Mask::IBV_QP_MAX_QP_RD_ATOMIC;
        }
        self.modify(attributes(State::IBV_QPS_RTR), receiving)?;
        self.modify(attributes(State::IBV_QPS_RTS), sending)
    }

    /// The address and MTU that the device holds for a connected QP.
    pub fn path(&self) -> io::Result<(Address, u32)> {
        let (mut attributes, mut unused) =
            (sys::ibv_qp_attr::zeroed(), sys::ibv_qp_init_attr::zeroed());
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
        Ok((
            Address {
                port: attributes.port_num,
                ..Address::from_raw(&attributes.ah_attr)
            },
            128 << attributes.path_mtu,
        ))
    }
}
