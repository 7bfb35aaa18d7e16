//! One QP, with what it knows of its peer.

use std::io;

use crate::model::qp_info::QpInfo;
use crate::model::spec::Verb;
use crate::verbs::post::{Datagram, Destination};
use crate::verbs::{Address, AddressHandle, Qp};

pub struct QpState {
    pub qp: Qp,
    /// The verb that the peer may use on the QP's incoming memory.
    pub(super) peer_verb: Option<Verb>,
    pub peer: QpInfo,
    /// Present where each request names its destination.
    pub(super) datagram_path: Option<DatagramPath>,
}

pub(super) struct DatagramPath {
    pub handle: AddressHandle,
    pub qkey: u32,
}

impl QpState {
    pub(super) fn new(qp: Qp, peer_verb: Option<Verb>) -> Self {
        Self {
            qp,
            peer_verb,
            peer: QpInfo::default(),
            datagram_path: None,
        }
    }

    pub(super) fn is_datagram(&self) -> bool {
        !self.qp.spec().transport.is_connected()
    }

    pub(super) fn set_datagram_path(&mut self, address: Address, qkey: u32) -> io::Result<()> {
        let handle = AddressHandle::new(&self.qp.spec().pd, address)?;
        self.datagram_path = Some(DatagramPath { handle, qkey });
        Ok(())
    }

    /// Where the QP's outgoing memory starts in its buffer.
    pub fn outgoing_offset(&self) -> usize {
        self.qp.spec().outgoing.offset
    }

    /// Where the QP's incoming memory starts in its buffer.
    pub fn incoming_offset(&self) -> usize {
        self.qp.spec().incoming.offset
    }

    pub fn info(&self) -> QpInfo {
        let incoming = &self.qp.spec().incoming;
        QpInfo {
            qp: self.qp.number(),
            psn: self.qp.psn,
            address: incoming.address(),
            key: incoming.rkey,
            target_qp: self.qp.target_number(),
            srq: self.qp.srq_number(),
        }
    }

    pub fn destination(&self) -> Destination<'_> {
        let datagram = self.datagram_path.as_ref().map(|path| Datagram {
            handle: &path.handle,
            qpn: self.peer.receiving_qp(),
            qkey: path.qkey,
        });
        Destination {
            address: self.peer.address,
            rkey: self.peer.key,
            srq: self.peer.srq.unwrap_or(0),
            datagram,
        }
    }
}
