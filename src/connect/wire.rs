//! One QP with its two areas and its way to the peer.

use serde::{Deserialize, Serialize};

use crate::spec::Verb;
use crate::verbs::{AddressHandle, Area, Qp, Remote};

/// What the peer must know about one QP.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Keys {
    pub qp: u32,
    pub psn: u32,
    pub address: u64,
    pub key: u32,
}

pub struct Wire {
    pub qp: Qp,
    pub outgoing: Area,
    pub incoming: Area,
    /// The verb that the peer may aim at `incoming`.
    pub(super) exposed_to: Option<Verb>,
    pub peer: Keys,
    /// On UD, the way to the peer and its Q_Key.
    pub(super) datagrams: Option<(AddressHandle, u32)>,
}

impl Wire {
    pub(super) fn new(qp: Qp, outgoing: Area, incoming: Area, exposed_to: Option<Verb>) -> Self {
        Self { qp, outgoing, incoming, exposed_to, peer: Keys::default(), datagrams: None }
    }

    pub fn keys(&self) -> Keys {
        Keys { qp: self.qp.number(), psn: self.qp.psn, address: self.incoming.address(), key: self.incoming.remote_key }
    }

    pub fn remote(&self) -> Remote<'_> {
        match &self.datagrams {
            Some((handle, qkey)) => Remote::Datagram { handle, qp: self.peer.qp, qkey: *qkey },
            None => Remote::Memory { address: self.peer.address, key: self.peer.key },
        }
    }
}
