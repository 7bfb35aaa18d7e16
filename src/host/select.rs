//! Choosing the port and GID that carry a rail. Pure: what is named is used, or the answer is an error.

use std::net::{IpAddr, Ipv6Addr};

use super::route::{Route, as_gid, common_bits};
use crate::model::error::{Result, bail, error};
use crate::model::port::{Family, family};
use crate::model::port::{Gid, Port, PortState};
use crate::model::rail::Rail;
use crate::model::report::GidType;
use crate::model::spec::RailName;

/// What is known about the other end.
#[derive(Clone, Copy, Default)]
pub struct Hint<'a> {
    pub route: Option<&'a Route>,
    /// The peer's own choice.
    pub peer: Option<&'a Rail>,
    /// Whether the GID must be of the route's IP version, as with rdma_cm.
    pub same_family: bool,
    pub prefer_ipv6: bool,
}

impl Port {
    fn owns(&self, address: IpAddr) -> bool {
        self.addresses.contains(&address)
            || (self.is_roce() && self.gids.iter().any(|gid| gid.value == as_gid(address)))
    }

    fn has_netdev(&self, name: &str) -> bool {
        self.netdev.as_deref() == Some(name)
            || self
                .gids
                .iter()
                .any(|gid| gid.netdev.as_deref() == Some(name))
    }
}

fn listed<Item: std::fmt::Display>(items: impl IntoIterator<Item = Item>) -> String {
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
    let (port, because) = select_port(ports, name, hint)?;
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
        _ => port
            .addresses
            .iter()
            .rev()
            .copied()
            .max_by_key(|&address| closeness(as_gid(address), hint)),
    };
    Ok(Rail {
        port: port.clone(),
        gid: gid.cloned(),
        gid_named: name.gid_index.is_some(),
        address,
        because,
    })
}

fn select_port<'a>(ports: &'a [Port], name: &RailName, hint: Hint) -> Result<(&'a Port, String)> {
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
    let routed = hint.route.filter(|_| name.device.is_none());
    let routed = routed.and_then(|route| {
        Some((
            *candidates.iter().find(|port| port.owns(route.source))?,
            route,
        ))
    });
    if let Some((port, _)) = routed {
        candidates = vec![port];
    }
    let like_peer = |port: &&&Port| {
        hint.peer
            .is_none_or(|peer| peer.port.link_layer == port.link_layer)
    };
    let mut active = candidates
        .iter()
        .filter(|port| port.state == PortState::Active);
    let Some(&port) = active.clone().find(like_peer).or(active.next()) else {
        let fix = match candidates[0].state {
            PortState::Down => "check the cable and that the link is up",
            _ => "no subnet manager has configured it; start one, such as opensm",
        };
        bail!(
            Path,
            "no port is active: {}; {fix}. `rdmabench devices` lists all ports",
            overview(candidates)
        );
    };
    let because = match (&name.device, routed, hint.route) {
        (Some(device), ..) if name.port.is_some() || candidates.len() == 1 => {
            format!("named by -d {device}")
        }
        (Some(device), ..) => format!("the first active port of -d {device}"),
        (None, Some((_, route)), _) => {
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

/// Ranks a local address by how likely it is to reach the peer.
fn closeness(local: Ipv6Addr, hint: Hint) -> impl Ord + use<> {
    let route = hint.route.filter(|route| !route.to.is_loopback());
    let peer = hint
        .peer
        .and_then(|peer| peer.address)
        .or(route.map(|route| route.to))
        .map(as_gid);
    let ipv6 = hint.prefer_ipv6 && !hint.same_family;
    let wanted = peer.filter(|_| !ipv6).map_or(
        if hint.prefer_ipv6 {
            Family::Ipv6
        } else {
            Family::Ipv4
        },
        family,
    );
    (
        family(local) == wanted,
        !ipv6 || family(local) != Family::Ipv4,
        route.is_some_and(|route| as_gid(route.source) == local),
        family(local) != Family::LinkLocal,
        peer.map(|peer| common_bits(local, peer)),
    )
}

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
            closeness(gid.value, hint),
        )
    })
}

impl Rail {
    /// If `route` leaves by another port, a sentence that says so and what to type.
    pub fn detour(&self, ports: &[Port], route: Option<&Route>) -> Option<String> {
        let route =
            route.filter(|route| !self.port.owns(route.source) && !route.to.is_loopback())?;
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
        let (state, link_layer) = (PortState::Active, LinkLayer::Ethernet);
        Port {
            device: device.into(),
            number: 1,
            state,
            link_layer,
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
