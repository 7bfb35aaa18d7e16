//! One QP with its way to the peer.

use crate::model::qp_info::QpInfo;
use crate::model::spec::Verb;
use crate::verbs::post::{Datagram, Destination};
use crate::verbs::{AddressHandle, Qp};

pub struct QpState {
    pub qp: Qp,
    /// The verb that the peer may use on the QP's incoming memory.
    pub(super) exposed_to: Option<Verb>,
    pub peer: QpInfo,
    /// On UD, the way to the peer and its Q_Key.
    pub(super) datagrams: Option<(AddressHandle, u32)>,
}

impl QpState {
    pub(super) fn new(qp: Qp, exposed_to: Option<Verb>) -> Self {
        Self {
            qp,
            exposed_to,
            peer: QpInfo::default(),
            datagrams: None,
        }
    }

    /// Where the QP's outgoing memory starts in its buffer.
    pub fn outgoing_offset(&self) -> usize {
        self.qp.spec().outgoing.offset
    }

    /// Where the QP's incoming memory starts in its buffer.
    pub fn incoming_offset(&self) -> usize {
        self.qp.spec().incoming.offset
    }

    pub fn keys(&self) -> QpInfo {
        let incoming = &self.qp.spec().incoming;
        QpInfo {
            qp: self.qp.number(),
            psn: self.qp.psn,
            address: incoming.address(),
            key: incoming.rkey,
        }
    }

    pub fn destination(&self) -> Destination<'_> {
        let datagram = self.datagrams.as_ref().map(|(handle, qkey)| Datagram {
            handle,
            qpn: self.peer.qp,
            qkey: *qkey,
        });
        Destination {
            address: self.peer.address,
            rkey: self.peer.key,
            datagram,
        }
    }
}
