//! Choosing the port and GID that carry a rail. It reads nothing from the host.
//! Whatever the user named is used, or else the answer is an error.

use std::net::{IpAddr, Ipv6Addr};

use super::route::{Route, as_gid, common_bits};
use super::ways::{self, Merit, Way};
use crate::model::error::{Result, bail, error};
use crate::model::port::{Carrier, Gid, Port, PortState};
use crate::model::port::{Family, family};
use crate::model::rail::{MAX_ALTERNATIVES, Rail};
use crate::model::report::GidType;
use crate::model::spec::RailName;

/// What is known about the other end.
#[derive(Clone, Copy, Default)]
pub struct Hint<'a> {
    /// The route that a socket takes. It decides where `ways` do not.
    pub route: Option<&'a Route>,
    pub ways: &'a [Way],
    /// The peer's own choice.
    pub peer: Option<&'a Rail>,
    /// Whether the GID must be of the route's IP version, as with rdma_cm.
    pub same_family: bool,
    pub prefer_ipv6: bool,
}

impl Port {
    pub(super) fn owns(&self, address: IpAddr) -> bool {
        self.addresses.contains(&address)
            || (self.is_roce() && self.gids.iter().any(|gid| gid.value == as_gid(address)))
    }

    /// The partition, VLAN or bond of this name on an InfiniBand or iWARP port.
    fn upper(&self, name: &str) -> Option<&Carrier> {
        self.carriers
            .iter()
            .skip(1)
            .find(|upper| upper.name == name)
    }

    pub fn is_partition(&self, name: &str) -> bool {
        self.is_infiniband() && self.upper(name).is_some_and(|upper| upper.is_child)
    }

    fn has_netdev(&self, name: &str) -> bool {
        self.netdev.as_deref() == Some(name)
            || self.upper(name).is_some()
            || self
                .gids
                .iter()
                .any(|gid| gid.netdev.as_deref() == Some(name))
    }
}

/// Such as `a, b`, or `none`.
pub fn listed<Item: std::fmt::Display>(items: impl IntoIterator<Item = Item>) -> String {
    let items: Vec<String> = items.into_iter().map(|item| item.to_string()).collect();
    if items.is_empty() {
        "none".into()
    } else {
        items.join(", ")
    }
}

fn overview<'a>(ports: impl IntoIterator<Item = &'a Port>) -> String {
    listed(ports.into_iter().map(|port| match &port.netdev {
        Some(netdev) => format!("{port} ({netdev}, {})", port.state),
        None => format!("{port} ({})", port.state),
    }))
}

pub fn select(ports: &[Port], name: &RailName, hint: Hint) -> Result<Rail> {
    let candidates = named_ports(ports, name)?;
    let (port, because) = select_port(&candidates, name, hint)?;
    if port.is_outside_namespace() {
        bail!(
            Path,
            "no GID of {port} belongs to this network namespace; give the container a netdev on it \
             (macvlan, ipvlan or a virtual function) with an address, or use the host's network"
        );
    }
    let netdev = name.device.as_deref().filter(|&name| name != port.device);
    let gid = match name.gid_index {
        Some(index) => Some(port.gids.iter().find(|gid| gid.index == index).ok_or_else(|| {
            error!(
                Path,
                "GID index {index} of {port} is empty. Usable GIDs: {}. Give one to -x, or leave -x out",
                listed(&port.gids)
            )
        })?),
        None if port.is_roce() => Some(best_gid(port, netdev, hint).ok_or_else(|| {
            error!(
                Path,
                "{port} has no GID; bring {} up and give it an address",
                port.netdev.as_deref().unwrap_or("its netdev")
            )
        })?),
        None => port.gids.first(),
    };
    if let (Some(netdev), Some(gid)) = (netdev, gid)
        && gid.netdev.as_deref().is_some_and(|owner| owner != netdev)
    {
        bail!(
            Path,
            "{gid} of {port} does not belong to {netdev}; leave out -x, or use -d {}",
            port.device
        );
    }
    let address = match gid {
        Some(gid) if port.is_roce() => Some(gid.value.to_canonical()),
        _ => best_address(port, netdev, hint)?,
    };
    let mut rail = Rail {
        port: port.clone(),
        gid: gid.cloned(),
        gid_named: name.gid_index.is_some(),
        address,
        because,
        alternatives: Vec::new(),
        optional: false,
    };
    let is_guess = name.device.is_none() && routed_port(&candidates, hint).is_none();
    if is_guess && hint.peer.is_none() {
        rail.alternatives = alternatives(&rail, &candidates);
    }
    Ok(rail)
}

/// The other addresses among `candidates` that are of the same kind as the rail's.
fn alternatives(rail: &Rail, candidates: &[&Port]) -> Vec<IpAddr> {
    let mut addresses = Vec::new();
    for port in candidates {
        if port.state != PortState::Active || port.network() != rail.port.network() {
            continue;
        }
        match &rail.gid {
            Some(own) if port.is_roce() => {
                let is_allowed =
                    |gid: &&Gid| gid.suits(own) && (!rail.gid_named || gid.index == own.index);
                let gids = port.gids.iter().filter(is_allowed);
                addresses.extend(gids.map(|gid| gid.value.to_canonical()));
            }
            _ => addresses.extend(&port.addresses),
        }
    }
    addresses.retain(|&address| {
        Some(address) != rail.address && family(as_gid(address)) != Family::LinkLocal
    });
    addresses.truncate(MAX_ALTERNATIVES);
    addresses
}

/// The ports that `-d` and `-i` allow. Fails if there is none.
fn named_ports<'a>(ports: &'a [Port], name: &RailName) -> Result<Vec<&'a Port>> {
    let mut candidates: Vec<&Port> = ports.iter().collect();
    if let Some(device) = &name.device {
        candidates.retain(|port| port.device == *device || port.has_netdev(device));
        if candidates.is_empty() {
            bail!(
                Path,
                "there is no RDMA device or netdev '{device}'. This host has: {}. Give one to -d",
                overview(ports)
            );
        }
    }
    if let Some(number) = name.port {
        let existing = overview(candidates.iter().copied());
        candidates.retain(|port| port.number == number);
        if candidates.is_empty() {
            bail!(
                Path,
                "there is no port {number}, only {existing}. Give one to -i, or leave -i out"
            );
        }
    }
    Ok(candidates)
}

/// The port that the best way to the peer starts at, or else the one with the source address of a socket's route.
fn routed_port<'a>(candidates: &[&'a Port], hint: Hint) -> Option<(&'a Port, Route)> {
    let port_of = |way: &Way| candidates.iter().find(|port| way.starts_at(port));
    let mut open = hint.ways.to_vec();
    open.retain(|way| port_of(way).is_some());
    if let Some(way) = ways::best(&open, hint.route) {
        return Some((port_of(way)?, way.route()));
    }
    let route = hint.route?;
    let port = candidates.iter().find(|port| port.owns(route.source))?;
    Some((port, route.clone()))
}

fn select_port<'a>(
    candidates: &[&'a Port],
    name: &RailName,
    hint: Hint,
) -> Result<(&'a Port, String)> {
    let mut candidates = candidates.to_vec();
    // Unless a device is named, the port that the route to the peer leaves from is the only choice.
    let mut followed_route = None;
    if name.device.is_none()
        && let Some((port, route)) = routed_port(&candidates, hint)
    {
        candidates = vec![port];
        followed_route = Some(route);
    }
    let port = first_active(&candidates, hint)?;
    let because = match (&name.device, followed_route, hint.route) {
        (Some(device), ..) if name.port.is_some() || candidates.len() == 1 => {
            format!("named by -d {device}")
        }
        (Some(device), ..) => format!("the first active port of -d {device}"),
        (None, Some(route), _) => {
            format!("the route to {} leaves from {}", route.to, route.source)
        }
        (None, None, Some(route)) => {
            format!(
                "the first active port, since the route to {} uses no RDMA device",
                route.to
            )
        }
        (None, None, None) => "the first active port".into(),
    };
    Ok((port, because))
}

/// Prefers a port with the peer's link layer, and then one that this namespace can use.
fn first_active<'a>(candidates: &[&'a Port], hint: Hint) -> Result<&'a Port> {
    let mut active = candidates.to_vec();
    active.retain(|port| port.state == PortState::Active);
    active.sort_by_key(|port| port.is_outside_namespace());
    if let Some(peer) = hint.peer
        && let Some(port) = active
            .iter()
            .find(|port| port.link_layer == peer.port.link_layer)
    {
        return Ok(port);
    }
    if let Some(port) = active.first() {
        return Ok(port);
    }
    let fix = match candidates[0].state {
        PortState::Down => "check the cable and that the link is up",
        _ => "no subnet manager has configured it; start one, such as opensm",
    };
    let ports = overview(candidates.iter().copied());
    bail!(
        Path,
        "no port is active: {ports}; {fix}. `rdmabench devices` lists all ports"
    )
}

/// How likely a local address is to reach the peer. The fields are in order of weight.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Closeness {
    is_of_wanted_family: bool,
    honours_ipv6_preference: bool,
    best_way: Option<Merit>,
    is_source_of_route: bool,
    is_routable: bool,
    bits_shared_with_peer: Option<u32>,
}

fn closeness(local: Ipv6Addr, netdev: Option<&str>, hint: Hint) -> Closeness {
    let starts_here =
        |way: &&Way| as_gid(way.source) == local && netdev.is_none_or(|name| name == way.netdev);
    let ways = hint.ways.iter().filter(starts_here);
    let route = hint.route.filter(|route| !route.to.is_loopback());
    let peers_choice = hint.peer.and_then(|peer| peer.address);
    let peer = peers_choice.or(route.map(|route| route.to)).map(as_gid);
    let insists_on_ipv6 = hint.prefer_ipv6 && !hint.same_family;
    let wanted_family = match peer {
        Some(peer) if !insists_on_ipv6 => family(peer),
        _ if hint.prefer_ipv6 => Family::Ipv6,
        _ => Family::Ipv4,
    };
    Closeness {
        is_of_wanted_family: family(local) == wanted_family,
        honours_ipv6_preference: !insists_on_ipv6 || family(local) != Family::Ipv4,
        best_way: ways.map(|way| way.merit(hint.ways, hint.route)).max(),
        is_source_of_route: route.is_some_and(|route| as_gid(route.source) == local),
        is_routable: family(local) != Family::LinkLocal,
        bits_shared_with_peer: peer.map(|peer| common_bits(local, peer)),
    }
}

/// The address of an InfiniBand or iWARP port, on the partition, VLAN or bond that `netdev` may name.
fn best_address(port: &Port, netdev: Option<&str>, hint: Hint) -> Result<Option<IpAddr>> {
    let addresses = match netdev.and_then(|name| port.upper(name)) {
        Some(upper) if upper.addresses.is_empty() => bail!(
            Path,
            "{} has no IP address; give it one, or use -d {}",
            upper.name,
            port.device
        ),
        Some(upper) => &upper.addresses,
        None => &port.addresses,
    };
    let last_first = addresses.iter().rev().copied();
    Ok(last_first.max_by_key(|&address| closeness(as_gid(address), None, hint)))
}

/// Of equally good GIDs it takes the first. `max_by_key` returns the last, hence the `rev`.
fn best_gid<'a>(port: &'a Port, netdev: Option<&str>, hint: Hint) -> Option<&'a Gid> {
    let peer_gid = hint.peer.and_then(|peer| peer.gid.as_ref());
    let usable = port
        .gids
        .iter()
        .rev()
        .filter(|gid| netdev.is_none() || gid.netdev.as_deref() == netdev);
    usable.max_by_key(|gid| {
        (
            peer_gid.is_some_and(|peer| gid.suits(peer)),
            gid.kind == GidType::RoceV2,
            closeness(gid.value, gid.netdev.as_deref(), hint),
        )
    })
}

impl Rail {
    /// If `route` leaves by another port, a sentence that says so and what to type.
    pub fn detour(&self, ports: &[Port], route: Option<&Route>) -> Option<String> {
        let route =
            route.filter(|route| !self.port.owns(route.source) && !route.to.is_loopback())?;
        // The kernel's route to one of its own addresses starts at that address.
        if route.source == route.to && ports.iter().any(|port| port.owns(route.to)) {
            return Some(format!(
                "{} is this host's own, and Linux drops what comes from such an address. Check that the two ports \
                 are on one network, and on both netdevs set the sysctls accept_local=1 and rp_filter=0",
                route.to
            ));
        }
        let way = format!(
            "the route to {} leaves by {}",
            route.to,
            route.netdev.as_deref().unwrap_or("another netdev")
        );
        let address_there = format!("the peer's address on the network of {}", self.port.device);
        Some(match ports.iter().find(|port| port.owns(route.source)) {
            Some(other) => format!(
                "{way}, which is {other}. Use -d {}, or {address_there}",
                other.device
            ),
            None => format!("{way}, which has no RDMA device. Use {address_there}"),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::report::LinkLayer;

    /// A ConnectX port's table: link-local and IPv4, each as RoCE v1 and v2.
    fn roce(device: &str, netdev: &str, address: &str) -> Port {
        let values = ["fe80::1".parse().unwrap(), as_gid(address.parse().unwrap())];
        let gids = (0..4).map(|index| Gid {
            index,
            value: values[usize::from(index / 2)],
            kind: [GidType::RoceV1, GidType::RoceV2][usize::from(index % 2)],
            netdev: Some(netdev.into()),
        });
        Port {
            device: device.into(),
            number: 1,
            state: PortState::Active,
            link_layer: LinkLayer::Ethernet,
            gids: gids.collect(),
            ..Port::default()
        }
    }

    fn host() -> Vec<Port> {
        vec![
            roce("mlx5_0", "eth0", "192.0.2.1"),
            roce("mlx5_1", "eth1", "198.51.100.1"),
        ]
    }

    fn named(device: Option<&str>, gid_index: Option<u8>) -> RailName {
        RailName {
            device: device.map(Into::into),
            port: None,
            gid_index,
        }
    }

    fn picked(choice: Rail) -> (String, u8) {
        (choice.port.device, choice.gid.unwrap().index)
    }

    #[test]
    fn the_route_picks_the_device_and_roce_v2_unless_a_device_is_named() {
        let route = Route {
            to: "198.51.100.2".parse().unwrap(),
            source: "198.51.100.1".parse().unwrap(),
            netdev: None,
        };
        let hint = Hint {
            route: Some(&route),
            ..Hint::default()
        };
        assert_eq!(
            picked(select(&host(), &named(None, None), hint).unwrap()),
            ("mlx5_1".into(), 3)
        );
        let other = select(&host(), &named(Some("eth0"), None), hint).unwrap();
        assert!(
            other
                .detour(&host(), Some(&route))
                .unwrap()
                .contains("Use -d mlx5_1")
        );
        assert_eq!(picked(other), ("mlx5_0".into(), 3));
    }

    #[test]
    fn an_unnamed_gid_follows_the_peers_version_and_family() {
        for index in 0..4 {
            let peer = select(&host(), &named(None, Some(index)), Hint::default()).unwrap();
            let own = select(
                &host(),
                &named(None, None),
                Hint {
                    peer: Some(&peer),
                    ..Hint::default()
                },
            )
            .unwrap();
            assert_eq!(own.gid.unwrap().index, index);
        }
    }

    #[test]
    fn gids_that_cannot_meet_name_the_indexes_that_would() {
        let [client, server] = [2, 3]
            .map(|index| select(&host(), &named(None, Some(index)), Hint::default()).unwrap());
        let message = Rail::check_pair(&client, &server).unwrap_err().message;
        assert!(
            message.ends_with("use -x 3 on the client, or -x 2 on the server"),
            "{message}"
        );
    }

    #[test]
    fn a_named_device_uses_its_first_active_port_and_never_another_device() {
        let mut ports = host();
        ports[0].state = PortState::Initialize;
        assert!(
            select(&ports, &named(Some("mlx5_0"), None), Hint::default())
                .unwrap_err()
                .message
                .contains("subnet manager")
        );
        ports.push(Port {
            number: 2,
            ..roce("mlx5_0", "eth2", "192.0.2.9")
        });
        assert_eq!(
            select(&ports, &named(Some("mlx5_0"), None), Hint::default())
                .unwrap()
                .port
                .number,
            2
        );
    }

    #[test]
    fn infiniband_needs_a_grh_only_between_subnets() {
        let end = |gid: &str| Rail {
            gid: Some(Gid {
                index: 0,
                value: gid.parse().unwrap(),
                kind: GidType::Infiniband,
                netdev: None,
            }),
            ..Rail::default()
        };
        assert!(!end("fe80::1").uses_grh(&end("fe80::2")));
        assert!(end("fe80::1").uses_grh(&end("fec0::2")));
    }
}
