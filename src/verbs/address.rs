//! Address vectors and address handles.

use std::io;
use std::net::Ipv6Addr;
use std::ptr::NonNull;
use std::sync::Arc;

use super::{Pd, created};
use crate::sys::{self, Zeroed};

/// How packets are addressed.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Address {
    pub port: u8,
    pub to_lid: u16,
    pub service_level: u8,
    /// The local GID's index and the peer's GID, when packets carry a GRH.
    pub gids: Option<(u8, Ipv6Addr)>,
    pub traffic_class: u8,
    pub flow_label: u32,
    /// Which of the port's LIDs to send from, and the path's rate, where a path record gave them.
    pub source_path_bits: u8,
    pub static_rate: u8,
}

impl Address {
    pub(super) fn to_raw(self) -> sys::ibv_ah_attr {
        let mut raw = sys::ibv_ah_attr {
            port_num: self.port,
            dlid: self.to_lid,
            sl: self.service_level,
            src_path_bits: self.source_path_bits,
            static_rate: self.static_rate,
            ..Zeroed::zeroed()
        };
        if let Some((sgid_index, to)) = self.gids {
            raw.is_global = 1;
            raw.grh = sys::ibv_global_route {
                dgid: sys::ibv_gid { raw: to.octets() },
                flow_label: self.flow_label,
                sgid_index,
                hop_limit: 64,
                traffic_class: self.traffic_class,
            };
        }
        raw
    }

    pub(super) fn from_raw(raw: &sys::ibv_ah_attr) -> Self {
        // SAFETY: a GID is sixteen bytes under either view.
        let to = Ipv6Addr::from(unsafe { raw.grh.dgid.raw });
        Self {
            port: raw.port_num,
            to_lid: raw.dlid,
            service_level: raw.sl,
            gids: (raw.is_global != 0).then_some((raw.grh.sgid_index, to)),
            traffic_class: raw.grh.traffic_class,
            flow_label: raw.grh.flow_label,
            source_path_bits: raw.src_path_bits,
            static_rate: raw.static_rate,
        }
    }
}

pub struct AddressHandle {
    pub(super) raw: NonNull<sys::ibv_ah>,
    pub address: Address,
    pub(super) pd: Arc<Pd>,
}

// SAFETY: an address handle is never changed after creation.
unsafe impl Send for AddressHandle {}

impl AddressHandle {
    pub fn new(pd: &Arc<Pd>, address: Address) -> io::Result<Self> {
        // SAFETY: the attributes outlive the call.
        let raw = created(unsafe { sys::ibv_create_ah(pd.raw.as_ptr(), &mut address.to_raw()) })?;
        Ok(Self {
            raw,
            address,
            pd: pd.clone(),
        })
    }
}

impl Drop for AddressHandle {
    fn drop(&mut self) {
        // SAFETY: it was created once, and the posters that borrowed it are gone.
        unsafe { sys::ibv_destroy_ah(self.raw.as_ptr()) };
    }
}
