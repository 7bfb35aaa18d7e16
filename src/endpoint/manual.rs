//! Connecting QPs by hand, from the two ends' ports and keys.

use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv6Addr, UdpSocket};

use socket2::{InterfaceIndexOrAddress, SockRef};

use super::Endpoint;
use super::cm::QpAttrs;
use crate::host::route;
use crate::model::error::{Error, Result, bail, error};
use crate::model::rail::Rail;
use crate::verbs::cm::Reads;
use crate::verbs::{Address, AddressHandle, Connection};

/// perftest's, so that one value serves every peer.
const QKEY: u32 = 0x1111_1111;
const MULTICAST_QP: u32 = 0xff_ffff;
const MULTICAST_LID: u16 = 0xc000;

pub(super) fn unreachable(rail: &Rail, peer: &Rail, cause: &io::Error) -> Error {
    match cause.kind() {
        ErrorKind::TimedOut | ErrorKind::NetworkUnreachable | ErrorKind::HostUnreachable => {
            error!(Path, "{rail} cannot reach the peer's {peer}: {cause}")
        }
        _ => {
            error!(
                Path,
                "{rail} cannot be connected to the peer's {peer}: {cause}; check -x, -S, -m and --pkey_index"
            )
        }
    }
}

impl Endpoint {
    /// The settings of the QP with this index.
    pub(super) fn attrs(&self, index: usize) -> QpAttrs {
        let (plan, labels) = (&self.plan, &self.plan.flow_labels);
        let reads = plan.outstanding_reads.unwrap_or(0) as u8;
        QpAttrs {
            reads: Reads {
                as_initiator: reads.min(self.reads_served_by_peer),
                as_target: reads,
            },
            tos: plan.tos,
            mtu_bytes: Some(plan.mtu_bytes),
            service_level: Some(plan.service_level).filter(|&level| level != 0),
            flow_label: (!labels.is_empty()).then(|| labels[index % labels.len()]),
            timeout: Some(plan.qp_timeout),
            retry_count: plan.retry_count,
        }
    }

    /// The way to the peer's port on a rail.
    pub(super) fn address(&self, rail: usize) -> Result<Address> {
        let (own, peer) = (&self.rails[rail], &self.peer_rails[rail]);
        let marked = self.plan.tos.is_some() || !self.plan.flow_labels.is_empty();
        let gids = match (&own.gid, &peer.gid) {
            _ if !own.uses_grh(peer) && !marked => None,
            (Some(own), Some(peer)) => {
                Some((own.index, self.plan.multicast_gid.unwrap_or(peer.value)))
            }
            _ => bail!(
                Path,
                "packets between {own} and the peer need a GRH, and one end has no GID; give both -x"
            ),
        };
        let to_lid = if self.plan.multicast_gid.is_some() {
            MULTICAST_LID
        } else {
            peer.port.lid
        };
        Ok(Address {
            port: own.port.number,
            to_lid: self.local.destination_lid.unwrap_or(to_lid),
            gids,
            ..Address::default()
        })
    }

    /// Needs the peer's keys.
    pub fn connect_by_hand(&mut self) -> Result<()> {
        let pkey_index = self.local.pkey_index.unwrap_or(self.plan.pkey_index);
        if let Some(rail) = self
            .rails
            .iter()
            .find(|rail| pkey_index >= rail.port.limits.pkeys.max(1))
        {
            bail!(
                Usage,
                "--pkey_index {pkey_index} is past the limit of {}, which has {} P_Keys",
                rail.port,
                rail.port.limits.pkeys
            );
        }
        let addresses = (0..self.rails.len())
            .map(|rail| self.address(rail))
            .collect::<Result<Vec<_>>>()?;
        let count = self.qps().count();
        let all_attrs: Vec<QpAttrs> = (0..count).map(|index| self.attrs(index)).collect();
        let (rails, peer_rails) = (self.rails.clone(), self.peer_rails.clone());
        for ((rail, wire), attrs) in self.qps().zip(all_attrs) {
            crate::sys::wait::check_signals()?;
            let connection = attrs.applied_to(Connection {
                address: addresses[rail],
                mtu_bytes: u32::MAX,
                peer_qp: wire.peer.qp,
                receive_psn: wire.peer.psn,
                send_psn: wire.qp.psn,
                reads_as_initiator: attrs.reads.as_initiator,
                reads_as_target: attrs.reads.as_target,
                ..Connection::default()
            });
            let mut connect = || {
                wire.qp
                    .initialize(connection.address.port, pkey_index, QKEY, wire.exposed_to)?;
                wire.qp.connect(&connection)?;
                if !wire.qp.spec().transport.is_connected() {
                    wire.datagrams = Some((
                        AddressHandle::new(&wire.qp.spec().pd, connection.address)?,
                        QKEY,
                    ));
                }
                Ok(())
            };
            connect().map_err(|cause| unreachable(&rails[rail], &peer_rails[rail], &cause))?;
        }
        self.plan
            .multicast_gid
            .map_or(Ok(()), |group| self.join(group))
    }

    fn join(&mut self, group: Ipv6Addr) -> Result<()> {
        let (rail, wire) = (&self.rails[0], &mut self.workers[0].qps[0]);
        let interface = rail.address.and_then(route::interface_of);
        let Some(interface) =
            interface.filter(|own| own.address.is_ipv4() == group.to_canonical().is_ipv4())
        else {
            bail!(
                Usage,
                "the group {} and {rail} differ in IP version; change -M or -x",
                group.to_canonical()
            );
        };
        if self.plan.sends(self.role) {
            wire.peer.qp = MULTICAST_QP;
            return Ok(());
        }
        // Verbs only steer the group's packets to the QP. A socket makes the netdev and the switches deliver them.
        let mut join = || {
            let socket = UdpSocket::bind(route::scoped(interface.address, 0, interface.address))?;
            match group.to_canonical() {
                IpAddr::V4(group) => SockRef::from(&socket)
                    .join_multicast_v4_n(&group, &InterfaceIndexOrAddress::Index(interface.index)),
                IpAddr::V6(group) => socket.join_multicast_v6(&group, interface.index),
            }?;
            wire.qp.attach(group, MULTICAST_LID).map(|()| socket)
        };
        let joined = join().map_err(|cause| {
            error!(
                Path,
                "{rail} cannot join the group {}: {cause}",
                group.to_canonical()
            )
        })?;
        self.membership = Some(joined);
        Ok(())
    }
}
