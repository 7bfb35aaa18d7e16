//! What the IP layer says about the way to a peer.

use std::net::{IpAddr, Ipv6Addr, SocketAddr, SocketAddrV6, UdpSocket};

use crate::sys::netlink;

const ROCE_V2_UDP_PORT: u16 = 4791;

#[derive(Clone, Debug, PartialEq)]
pub struct Interface {
    pub name: String,
    pub index: u32,
    pub address: IpAddr,
    pub prefix_bits: u8,
}

impl Interface {
    pub fn is_on_link(&self, peer: IpAddr) -> bool {
        let mapped_bits = if peer.is_ipv4() { 96 } else { 0 };
        self.address.is_ipv4() == peer.is_ipv4()
            && common_bits(as_gid(self.address), as_gid(peer))
                >= mapped_bits + u32::from(self.prefix_bits)
    }
}

pub fn as_gid(address: IpAddr) -> Ipv6Addr {
    match address {
        IpAddr::V4(address) => address.to_ipv6_mapped(),
        IpAddr::V6(address) => address,
    }
}

pub fn common_bits(one: Ipv6Addr, other: Ipv6Addr) -> u32 {
    (one.to_bits() ^ other.to_bits()).leading_zeros()
}

/// One for each address in this network namespace.
pub fn interfaces() -> Vec<Interface> {
    let mut interfaces = Vec::new();
    for netdev in netlink::route::netdevs().unwrap_or_default() {
        for (address, prefix_bits) in netdev.addresses {
            interfaces.push(Interface {
                name: netdev.name.clone(),
                index: netdev.index,
                address,
                prefix_bits,
            });
        }
    }
    interfaces
}

/// The interface that owns a local address.
pub fn interface_of(address: IpAddr) -> Option<Interface> {
    interfaces()
        .into_iter()
        .find(|interface| interface.address == address)
}

/// `address` as a socket address. A link-local one is scoped to the interface that owns `local`.
pub fn scoped(address: IpAddr, port: u16, local: IpAddr) -> SocketAddr {
    match address {
        IpAddr::V6(address) if address.is_unicast_link_local() => SocketAddrV6::new(
            address,
            port,
            0,
            interface_of(local).map_or(0, |interface| interface.index),
        )
        .into(),
        _ => (address, port).into(),
    }
}

/// Where the routing table sends packets for a peer from.
#[derive(Clone, Debug, PartialEq)]
pub struct Route {
    pub to: IpAddr,
    pub source: IpAddr,
    pub netdev: Option<String>,
}

impl Route {
    /// Asks the kernel, without sending a packet.
    pub fn to(peer: SocketAddr) -> Option<Self> {
        let any: IpAddr = if peer.is_ipv4() {
            [0; 4].into()
        } else {
            Ipv6Addr::UNSPECIFIED.into()
        };
        let socket = UdpSocket::bind((any, 0)).ok()?;
        socket.connect(peer).ok()?;
        Some(Self::from(socket.local_addr().ok()?.ip(), peer.ip()))
    }

    /// The route of a connection that is bound to `source`.
    pub fn from(source: IpAddr, to: IpAddr) -> Self {
        let source = source.to_canonical();
        Self {
            to: to.to_canonical(),
            source,
            netdev: interface_of(source).map(|interface| interface.name),
        }
    }

    /// The route to a peer's GID. The control connection's route is used in its place if the GID is
    /// no routable address. It is also preferred if it starts in the GID's subnet, because with two
    /// rails in one subnet the routing table knows only the first.
    pub fn to_gid(gid: Ipv6Addr, control: Option<Self>) -> Option<Self> {
        let peer = gid.to_canonical();
        let on_link = |route: &Self| {
            interface_of(route.source).is_some_and(|interface| interface.is_on_link(peer))
        };
        if gid.is_unicast_link_local() || control.as_ref().is_some_and(on_link) {
            return control;
        }
        Self::to((peer, ROCE_V2_UDP_PORT).into()).or(control)
    }
}
