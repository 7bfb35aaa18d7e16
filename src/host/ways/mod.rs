//! The ways from this host's RDMA ports to a peer, as the kernel routes them.
//!
//! The route without a source address is not enough. Rules and VRFs give each address its own routes, and the
//! kernel sends a GID's packets only by that GID's netdev.

use std::net::IpAddr;

use super::route::{Route, as_gid, common_bits};
use crate::model::port::{Family, Port, family};
use crate::model::rail::{MAX_ALTERNATIVES, Rail};
use crate::sys::netlink::route::{Entry, Netdev};

/// A route that leaves by the netdev that holds its source address.
#[derive(Clone, Debug, PartialEq)]
pub struct Way {
    pub to: IpAddr,
    pub source: IpAddr,
    pub netdev: String,
    pub prefix_bits: u8,
    pub has_gateway: bool,
    /// Whether the kernel takes it even for a packet that is not bound to the netdev.
    pub is_preferred: bool,
}

/// How well a way suits the peer. The fields are in order of weight.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Merit {
    prefix_bits: u8,
    is_direct: bool,
    /// With two rails in one subnet, the control connection may have come by the second.
    is_usual_in_subnet: bool,
    is_preferred: bool,
    /// With a default route on each rail, only the numbering tells which is the peer's.
    bits_netdev_shares_with_peer: Option<u32>,
    is_usual: bool,
}

impl Way {
    pub fn stays_in_subnet(&self) -> bool {
        !self.has_gateway && self.prefix_bits > 0
    }

    pub fn starts_at(&self, port: &Port) -> bool {
        sources(port).contains(&(self.source, self.netdev.as_str()))
    }

    /// `usual` is the route that a socket would take.
    pub fn merit(&self, all: &[Way], usual: Option<&Route>) -> Merit {
        let is_usual = usual.is_some_and(|route| route.source == self.source);
        let on_netdev = all.iter().filter(|way| way.netdev == self.netdev);
        Merit {
            prefix_bits: self.prefix_bits,
            is_direct: !self.has_gateway,
            is_usual_in_subnet: is_usual && self.stays_in_subnet(),
            is_preferred: self.is_preferred,
            bits_netdev_shares_with_peer: on_netdev
                .map(|way| common_bits(as_gid(way.source), as_gid(way.to)))
                .max(),
            is_usual,
        }
    }

    pub fn route(&self) -> Route {
        Route {
            to: self.to,
            source: self.source,
            netdev: Some(self.netdev.clone()),
        }
    }
}

/// Of equally good ways it takes the first. `max_by_key` returns the last, hence the `rev`.
pub fn best<'a>(ways: &'a [Way], usual: Option<&Route>) -> Option<&'a Way> {
    ways.iter().rev().max_by_key(|way| way.merit(ways, usual))
}

/// Each address that a port can send from, with its netdev.
fn sources(port: &Port) -> Vec<(IpAddr, &str)> {
    let mut sources = Vec::new();
    if port.is_roce() {
        for gid in &port.gids {
            let netdev = gid.netdev.as_deref();
            sources.extend(netdev.map(|netdev| (gid.value.to_canonical(), netdev)));
        }
    } else {
        for carrier in &port.carriers {
            let addresses = carrier.addresses.iter();
            sources.extend(addresses.map(|&address| (address, carrier.name.as_str())));
        }
    }
    // RoCE v1 and v2 list an address once each.
    sources.dedup();
    sources
}

/// A network namespace's netdevs and routing tables.
pub struct Routing<'a> {
    pub netdevs: &'a [Netdev],
    /// Takes the source, the destination and the index of a netdev to leave by.
    pub lookup: &'a dyn Fn(IpAddr, IpAddr, Option<u32>) -> Option<Entry>,
}

impl Routing<'_> {
    /// The ways to the address that the user gave, which may be on a management network. A gateway that the
    /// kernel would not take by itself says nothing about where that address is.
    pub fn ways_to_host(&self, ports: &[Port], host: IpAddr) -> Vec<Way> {
        let mut ways = self.ways(ports, host);
        ways.retain(|way| way.is_preferred || way.stays_in_subnet());
        ways
    }

    /// The ways to the peer's rail. If none stays in a subnet, those that do to an alternative of the peer's come first.
    pub fn ways_to_rail(&self, ports: &[Port], peer: &Rail) -> Vec<Way> {
        let mut ports = ports.to_vec();
        ports.retain(|port| port.network() == peer.port.network());
        let address = match &peer.gid {
            Some(gid) if peer.port.is_roce() => Some(gid.value.to_canonical()),
            _ => peer.address,
        };
        let offered = address.map_or_else(Vec::new, |address| self.ways(&ports, address));
        if offered.iter().any(Way::stays_in_subnet) {
            return offered;
        }
        let mut cabled = Vec::new();
        for &alternative in peer.alternatives.iter().take(MAX_ALTERNATIVES) {
            cabled.extend(self.ways(&ports, alternative));
        }
        cabled.retain(Way::stays_in_subnet);
        if cabled.is_empty() { offered } else { cabled }
    }

    /// Routes say nothing about a link-local address, or about one of this host's own.
    fn ways(&self, ports: &[Port], to: IpAddr) -> Vec<Way> {
        let wanted_family = family(as_gid(to));
        let is_own = to.is_loopback() || self.netdevs.iter().any(|netdev| netdev.holds(to));
        if is_own || wanted_family == Family::LinkLocal {
            return Vec::new();
        }
        let mut ways = Vec::new();
        for port in ports {
            for (source, netdev) in sources(port) {
                if family(as_gid(source)) == wanted_family
                    && let Some(way) = self.way(source, netdev, to)
                    // InfiniBand's own packets do not pass an IP gateway.
                    && (way.stays_in_subnet() || !port.is_infiniband())
                {
                    ways.push(way);
                }
            }
        }
        ways
    }

    fn way(&self, source: IpAddr, name: &str, to: IpAddr) -> Option<Way> {
        let netdev = self.netdevs.iter().find(|netdev| netdev.name == name)?;
        let entry = (self.lookup)(source, to, Some(netdev.index))?;
        // IPv6 takes the netdev only as a wish, and may answer with another.
        let hop = entry.hop_by(netdev.index)?;
        let unbound = (self.lookup)(source, to, self.vrf_of(netdev));
        Some(Way {
            to,
            source,
            netdev: netdev.name.clone(),
            prefix_bits: entry.prefix_bits,
            has_gateway: hop.has_gateway,
            is_preferred: unbound.is_some_and(|entry| entry.hop_by(netdev.index).is_some()),
        })
    }

    fn vrf_of(&self, netdev: &Netdev) -> Option<u32> {
        let index = netdev.master?;
        let master = self.netdevs.iter().find(|other| other.index == index)?;
        master.is_a("vrf").then_some(index)
    }
}

#[cfg(test)]
mod tests;
