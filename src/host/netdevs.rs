//! Joining a port to the netdevs of this network namespace. It reads nothing from the host.

use std::net::Ipv6Addr;

use crate::model::port::{Carrier, Gid, Port};
use crate::sys::netlink::route::Netdev;

/// An IPoIB hardware address is a QP number and then the port's GID.
const IPOIB_ADDRESS_BYTES: usize = 20;

/// What the kernel says about a port's netdevs, beside what verbs say.
#[derive(Default)]
pub struct Ties {
    /// The port's own netdev, if it is in this namespace.
    pub netdev: Option<String>,
    /// For each GID index that sysfs shows, the name that its netdev has in whichever namespace holds it.
    pub gid_netdevs: Vec<(u8, String)>,
}

/// The name for a GID's interface index. One that this namespace lacks is written as `ip link` does.
pub fn name_of(index: u32, netdevs: &[Netdev]) -> Option<String> {
    match netdevs.iter().find(|netdev| netdev.index == index) {
        Some(netdev) => Some(netdev.name.clone()),
        None if index == 0 => None,
        None => Some(format!("@if{index}")),
    }
}

/// Sets the port's netdev and addresses, and removes the GIDs of other namespaces.
pub fn join(port: &mut Port, ties: &Ties, netdevs: &[Netdev]) {
    let carriers = if port.is_roce() {
        let all = port.gids.clone();
        port.gids
            .retain(|gid| is_ours(gid, ties, netdevs) && !has_twin(gid, &all));
        let name = port.gids.iter().find_map(|gid| gid.netdev.as_ref());
        Vec::from_iter(named(name.or(ties.netdev.as_ref()), netdevs))
    } else {
        for gid in &mut port.gids {
            gid.netdev = None;
        }
        if port.iwarp {
            stacked_on(named(ties.netdev.as_ref(), netdevs), netdevs)
        } else {
            ipoib_netdevs(port, netdevs)
        }
    };
    port.netdev = carriers.first().map(|netdev| netdev.name.clone());
    let addresses = carriers.iter().flat_map(|netdev| &netdev.addresses);
    port.addresses = addresses.map(|&(address, _)| address).collect();
    port.carriers = carriers
        .iter()
        .map(|netdev| carrier(netdev, netdevs))
        .collect();
}

fn carrier(netdev: &Netdev, netdevs: &[Netdev]) -> Carrier {
    let mut slaves = netdevs
        .iter()
        .filter(|other| other.master == Some(netdev.index));
    Carrier {
        name: netdev.name.clone(),
        addresses: netdev
            .addresses
            .iter()
            .map(|&(address, _)| address)
            .collect(),
        is_child: netdev.parent.is_some() || slaves.any(|slave| slave.parent.is_some()),
    }
}

fn named<'a>(name: Option<&String>, netdevs: &'a [Netdev]) -> Option<&'a Netdev> {
    netdevs.iter().find(|netdev| Some(&netdev.name) == name)
}

/// A port's table holds the GIDs of every namespace, and each namespace numbers and names its
/// netdevs by itself. So the netdev that has a GID's index here must also have its name and address.
fn is_ours(gid: &Gid, ties: &Ties, netdevs: &[Netdev]) -> bool {
    if gid.netdev.is_none() {
        return true;
    }
    let Some(netdev) = named(gid.netdev.as_ref(), netdevs) else {
        return false;
    };
    let has_other_name = ties
        .gid_netdevs
        .iter()
        .any(|(index, name)| *index == gid.index && *name != netdev.name);
    let is_its_address = netdev.holds(gid.value.to_canonical());
    !has_other_name && (is_its_address || is_default_gid(gid.value, netdev))
}

/// The kernel makes a GID from the MAC address of a port's own netdev, even with IPv6 turned off.
/// An ipvlan has the MAC address of its parent, but not that GID.
fn is_default_gid(gid: Ipv6Addr, netdev: &Netdev) -> bool {
    let [.., a, b, c, _, _, d, e, f] = gid.octets();
    gid.is_unicast_link_local()
        && !netdev.has_parent_elsewhere
        && netdev.hardware_address == [a ^ 2, b, c, d, e, f]
}

/// Two namespaces can agree in index, name and address. Nothing then tells which GID is ours.
fn has_twin(gid: &Gid, all: &[Gid]) -> bool {
    let is_twin = |other: &Gid| {
        other.index != gid.index
            && (other.value, other.kind, &other.netdev) == (gid.value, gid.kind, &gid.netdev)
    };
    // Older kernels list the default GID a second time, for the link-local address.
    gid.netdev.is_some() && !gid.value.is_unicast_link_local() && all.iter().any(is_twin)
}

/// `bottom`, and then each netdev whose packets leave by it.
fn stacked_on<'a>(bottom: Option<&'a Netdev>, netdevs: &'a [Netdev]) -> Vec<&'a Netdev> {
    let Some(bottom) = bottom else {
        return Vec::new();
    };
    let mut stack = vec![bottom];
    for upper in netdevs {
        let is_child = upper.parent == Some(bottom.index)
            && ["vlan", "macvlan", "ipvlan"]
                .iter()
                .any(|kind| upper.is_a(kind));
        let is_bond = bottom.master == Some(upper.index) && upper.is_a("bond");
        if is_child || is_bond {
            stack.extend(stacked_on(Some(upper), netdevs));
        }
    }
    stack
}

/// The parent first, then its partitions' children, and a bond while this port is its active one.
fn ipoib_netdevs<'a>(port: &Port, netdevs: &'a [Netdev]) -> Vec<&'a Netdev> {
    let is_on_port = |netdev: &&Netdev| {
        let address = &netdev.hardware_address;
        let ends_with_guid = |gid: &Gid| address.ends_with(&gid.value.octets()[8..]);
        address.len() == IPOIB_ADDRESS_BYTES && port.gids.iter().any(ends_with_guid)
    };
    let mut found: Vec<&Netdev> = netdevs.iter().filter(is_on_port).collect();
    found.sort_by_key(|netdev| (netdev.is_a("bond"), netdev.parent.is_some()));
    found
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::host::route::as_gid;
    use crate::host::select::{Hint, select};
    use crate::model::port::PortState;
    use crate::model::report::{GidType, LinkLayer};
    use crate::model::spec::RailName;

    const MAC: [u8; 6] = [0x52, 0x54, 0, 0, 0, 1];
    const DEFAULT_GID: &str = "fe80::5054:ff:fe00:1";

    fn netdev(index: u32, name: &str, address: &str) -> Netdev {
        Netdev {
            index,
            name: name.into(),
            addresses: vec![(address.parse().unwrap(), 24)],
            ..Netdev::default()
        }
    }

    fn upper(kind: &str, parent: Option<u32>, netdev: Netdev) -> Netdev {
        Netdev {
            kind: Some(kind.into()),
            parent,
            ..netdev
        }
    }

    /// Each GID is an address, with its netdev's index and name in the namespace that holds it.
    fn joined(mut port: Port, gids: &[(&str, u32, &str)], netdevs: &[Netdev]) -> Port {
        let mut ties = Ties {
            netdev: port.netdev.take(),
            ..Ties::default()
        };
        for (&(address, netdev_index, name), index) in gids.iter().zip(0..) {
            ties.gid_netdevs.push((index, name.into()));
            port.gids.push(Gid {
                index,
                value: as_gid(address.parse().unwrap()),
                kind: GidType::RoceV2,
                netdev: name_of(netdev_index, netdevs),
            });
        }
        join(&mut port, &ties, netdevs);
        port
    }

    fn roce() -> Port {
        Port {
            link_layer: LinkLayer::Ethernet,
            ..Port::default()
        }
    }

    fn indexes(port: &Port) -> Vec<u8> {
        port.gids.iter().map(|gid| gid.index).collect()
    }

    fn addresses(port: &Port) -> Vec<String> {
        port.addresses.iter().map(ToString::to_string).collect()
    }

    #[test]
    fn a_pod_keeps_only_its_own_gid_whatever_collides() {
        let ipvlan = Netdev {
            hardware_address: MAC.into(),
            has_parent_elsewhere: true,
            ..netdev(2, "net1", "10.0.0.9")
        };
        let gids = [
            (DEFAULT_GID, 2, "net1"),
            ("10.0.0.1", 2, "net1"),
            ("10.0.0.9", 7, "net1"),
            ("10.0.0.9", 2, "net1"),
        ];
        let pod = [ipvlan];
        let port = joined(roce(), &gids, &pod);
        assert_eq!(indexes(&port), [3]);
        assert_eq!(port.netdev.as_deref(), Some("net1"));
        for foreign in [&gids[..3], &[("10.0.0.9", 2, "eth0")], &[gids[3], gids[3]]] {
            assert!(joined(roce(), foreign, &pod).is_outside_namespace());
        }
    }

    #[test]
    fn a_host_keeps_its_default_gid_without_ipv6_and_drops_its_pods_gids() {
        let eth0 = Netdev {
            hardware_address: MAC.into(),
            ..netdev(2, "eth0", "10.0.0.1")
        };
        let gids = [
            (DEFAULT_GID, 2, "eth0"),
            ("10.0.0.9", 2, "eth0"),
            ("10.0.0.1", 2, "eth0"),
        ];
        assert_eq!(indexes(&joined(roce(), &gids, &[eth0])), [0, 2]);
    }

    #[test]
    fn an_iwarp_port_has_the_addresses_of_what_is_stacked_on_it() {
        let slave = Netdev {
            master: Some(3),
            ..netdev(2, "eth0", "10.0.0.1")
        };
        let netdevs = [
            slave,
            upper("bond", None, netdev(3, "bond0", "10.0.1.1")),
            upper("vlan", Some(3), netdev(4, "bond0.7", "10.0.2.1")),
            upper("veth", Some(2), netdev(5, "far", "10.0.3.1")),
        ];
        let siw = Port {
            iwarp: true,
            netdev: Some("eth0".into()),
            ..roce()
        };
        let port = joined(siw, &[], &netdevs);
        assert_eq!(port.netdev.as_deref(), Some("eth0"));
        assert_eq!(addresses(&port), ["10.0.0.1", "10.0.1.1", "10.0.2.1"]);
    }

    #[test]
    fn an_infiniband_port_has_the_addresses_of_its_partitions_and_of_its_bond() {
        let on_port = |guid: u8, netdev| Netdev {
            hardware_address: [&[0; 19][..], &[guid]].concat(),
            ..netdev
        };
        let netdevs = [
            on_port(1, upper("bond", None, netdev(2, "b", "10.0.2.1"))),
            on_port(
                1,
                upper("ipoib", Some(4), netdev(3, "ib0.8001", "10.0.1.1")),
            ),
            on_port(1, netdev(4, "ib0", "10.0.0.1")),
            on_port(2, netdev(5, "ib1", "10.0.3.1")),
        ];
        let port = joined(Port::default(), &[("fe80::1", 0, "")], &netdevs);
        assert_eq!(port.netdev.as_deref(), Some("ib0"));
        assert_eq!(addresses(&port), ["10.0.0.1", "10.0.1.1", "10.0.2.1"]);

        let ports = [Port {
            state: PortState::Active,
            ..port
        }];
        for (netdev, address) in [
            ("ib0", "10.0.0.1"),
            ("ib0.8001", "10.0.1.1"),
            ("b", "10.0.2.1"),
        ] {
            let name = RailName {
                device: Some(netdev.into()),
                ..RailName::default()
            };
            let rail = select(&ports, &name, Hint::default()).unwrap();
            assert_eq!(rail.address, address.parse().ok());
            assert_eq!(rail.port.is_partition(netdev), netdev == "ib0.8001");
        }
    }
}
