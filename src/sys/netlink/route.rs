//! Route netlink, which is what `ip link`, `ip address`, `ip route get` and `ip rule` show.

use std::io;
use std::net::IpAddr;

use netlink_packet_core::{Emitable, NLM_F_DUMP, Parseable};
use netlink_packet_route::AddressFamily;
use netlink_packet_route::address::{AddressAttribute, AddressMessage};
use netlink_packet_route::link::{LinkHeader, LinkMessage};
use netlink_packet_route::route::{RouteAttribute, RouteFlags, RouteMessage, RouteType};
use netlink_packet_route::rule::RuleMessage;
use netlink_sys::protocols::NETLINK_ROUTE;

use super::{ask, attribute, number, text};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Netdev {
    pub index: u32,
    pub name: String,
    /// Such as `vlan`, `bond` or `vrf`. A physical netdev has none.
    pub kind: Option<String>,
    pub hardware_address: Vec<u8>,
    /// The index of the netdev that it was made on, if that is in this namespace.
    pub parent: Option<u32>,
    pub has_parent_elsewhere: bool,
    /// The index of its bond, bridge or VRF.
    pub master: Option<u32>,
    /// Each with the length of its prefix.
    pub addresses: Vec<(IpAddr, u8)>,
}

impl Netdev {
    pub fn is_a(&self, kind: &str) -> bool {
        self.kind.as_deref() == Some(kind)
    }

    pub fn holds(&self, address: IpAddr) -> bool {
        self.addresses.iter().any(|&(own, _)| own == address)
    }
}

/// The entry of a routing table that a lookup ends at.
#[derive(Clone, Debug, PartialEq)]
pub struct Entry {
    pub prefix_bits: u8,
    /// A multipath route has several.
    pub hops: Vec<Hop>,
}

impl Entry {
    pub fn hop_by(&self, netdev_index: u32) -> Option<&Hop> {
        self.hops
            .iter()
            .find(|hop| hop.netdev_index == netdev_index)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Hop {
    pub netdev_index: u32,
    pub has_gateway: bool,
}

pub fn netdevs() -> io::Result<Vec<Netdev>> {
    let links = dump(libc::RTM_GETLINK, &LinkMessage::default())?;
    let mut netdevs: Vec<Netdev> = links.iter().filter_map(|link| netdev(link)).collect();
    for body in dump(libc::RTM_GETADDR, &AddressMessage::default())? {
        let message = AddressMessage::parse(&body[..]).map_err(io::Error::other)?;
        let header = &message.header;
        let owner = netdevs.iter_mut().find(|owner| owner.index == header.index);
        if let (Some(owner), Some(address)) = (owner, own_address(&message)) {
            owner.addresses.push((address, header.prefix_len));
        }
    }
    Ok(netdevs)
}

/// A link's message holds much that differs by driver and kernel, so only these attributes are decoded.
fn netdev(link: &[u8]) -> Option<Netdev> {
    let header = LinkHeader::parse(link).ok()?;
    let attributes = link.get(header.buffer_len()..)?;
    let has_parent_elsewhere = attribute(attributes, libc::IFLA_LINK_NETNSID).is_some();
    let parent = match number(attributes, libc::IFLA_LINK) {
        Some(parent) if !has_parent_elsewhere && parent != header.index => Some(parent),
        _ => None,
    };
    let link_info = attribute(attributes, libc::IFLA_LINKINFO).unwrap_or_default();
    Some(Netdev {
        index: header.index,
        name: text(attributes, libc::IFLA_IFNAME)?,
        kind: text(&link_info, libc::IFLA_INFO_KIND),
        hardware_address: attribute(attributes, libc::IFLA_ADDRESS).unwrap_or_default(),
        parent,
        has_parent_elsewhere,
        master: number(attributes, libc::IFLA_MASTER),
        addresses: Vec::new(),
    })
}

/// Where an address was given a `peer`, `Address` is the far end's and `Local` is ours.
fn own_address(message: &AddressMessage) -> Option<IpAddr> {
    let mut own = None;
    for attribute in &message.attributes {
        match *attribute {
            AddressAttribute::Local(address) => return Some(address),
            AddressAttribute::Address(address) => own = Some(address),
            _ => {}
        }
    }
    own
}

/// As `ip route get fibmatch TO from FROM [oif NETDEV]`. None if no entry delivers the packet.
pub fn lookup(from: IpAddr, to: IpAddr, netdev_index: Option<u32>) -> Option<Entry> {
    let mut request = RouteMessage::default();
    let (family, bits) = match to {
        IpAddr::V4(_) => (AddressFamily::Inet, 32),
        IpAddr::V6(_) => (AddressFamily::Inet6, 128),
    };
    request.header.address_family = family;
    request.header.source_prefix_length = bits;
    request.header.destination_prefix_length = bits;
    request.attributes = vec![
        RouteAttribute::Source(from.into()),
        RouteAttribute::Destination(to.into()),
    ];
    request
        .attributes
        .extend(netdev_index.map(RouteAttribute::Oif));
    // Without this flag, IPv4 answers that any address is on the link of the netdev that was given.
    request.header.flags = RouteFlags::FibMatch;
    let entry = get_route(&request)?;

    let mut found = hops(&entry);
    if found.is_empty() {
        // The entry names only a nexthop object, which a plain lookup resolves.
        request.header.flags = RouteFlags::empty();
        found = hops(&get_route(&request)?);
    }
    let kind = entry.header.kind;
    matches!(kind, RouteType::Unicast | RouteType::Local).then_some(Entry {
        prefix_bits: entry.header.destination_prefix_length,
        hops: found,
    })
}

fn get_route(request: &RouteMessage) -> Option<RouteMessage> {
    let answers = ask(NETLINK_ROUTE, libc::RTM_GETROUTE, 0, request).ok()?;
    RouteMessage::parse(&answers.first()?[..]).ok()
}

fn hops(route: &RouteMessage) -> Vec<Hop> {
    let hop = |netdev_index, attributes: &[RouteAttribute]| Hop {
        netdev_index,
        has_gateway: attributes
            .iter()
            .any(|one| matches!(one, RouteAttribute::Gateway(_) | RouteAttribute::Via(_))),
    };
    let mut hops = Vec::new();
    for attribute in &route.attributes {
        match attribute {
            RouteAttribute::Oif(index) => hops.push(hop(*index, &route.attributes)),
            RouteAttribute::MultiPath(all) => {
                hops.extend(
                    all.iter()
                        .map(|next| hop(next.interface_index, &next.attributes)),
                );
            }
            _ => {}
        }
    }
    hops
}

pub fn ipv4_rules() -> io::Result<Vec<RuleMessage>> {
    let mut request = RuleMessage::default();
    request.header.family = AddressFamily::Inet;
    let rules = dump(libc::RTM_GETRULE, &request)?;
    rules
        .iter()
        .map(|rule| RuleMessage::parse(&rule[..]).map_err(io::Error::other))
        .collect()
}

fn dump(kind: u16, request: &impl Emitable) -> io::Result<Vec<Vec<u8>>> {
    ask(NETLINK_ROUTE, kind, NLM_F_DUMP, request)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_kernel_lists_the_loopback_netdev_and_routes_its_address_to_this_host() {
        let localhost = IpAddr::from([127, 0, 0, 1]);
        let all = netdevs().unwrap();
        let loopback = all.iter().find(|netdev| netdev.name == "lo").unwrap();
        assert!(loopback.addresses.contains(&(localhost, 8)));
        let entry = lookup(localhost, localhost, None).unwrap();
        assert_eq!(entry.hops[0].netdev_index, loopback.index);
    }
}
