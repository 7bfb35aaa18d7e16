//! Pairing a client's ports with a server's, for `-d all`. It reads nothing from the host.

use std::cmp::Reverse;

use super::route::as_gid;
use super::ways::{Merit, Way};
use crate::model::port::{Family, Port, family};
use crate::model::rail::Rail;

/// How likely two ports are to be on one network. The fields are in order of weight.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Likelihood {
    /// Ports of one InfiniBand subnet have the same subnet manager.
    shares_subnet_manager: bool,
    shares_ip_subnet: bool,
    /// The hosts of a fleet are cabled alike, and where all rails share a subnet only the names tell them apart.
    has_same_name: bool,
    best_way: Option<Merit>,
}

/// For each of the client's rails, the index of its partner among the server's `ports`, or why it has none.
/// `ways_to` gives the kernel's ways from those ports to a rail.
pub fn partners(
    ports: &[Port],
    clients: &[Rail],
    ways_to: impl Fn(&Rail) -> Vec<Way>,
) -> Vec<Result<usize, String>> {
    let mut chosen = Vec::new();
    let mut pairs = Vec::new();
    for (client_index, client) in clients.iter().enumerate() {
        let ways = ways_to(client);
        let possible_before = pairs.len();
        for (port_index, port) in ports.iter().enumerate() {
            if let Some(likelihood) = likelihood(port, client, &ways, ports) {
                pairs.push((Reverse(likelihood), client_index, port_index));
            }
        }
        chosen.push(Err(why_none(ports, client, pairs.len() > possible_before)));
    }
    pairs.sort();
    for (_, client_index, port_index) in pairs {
        if chosen[client_index].is_err() && !chosen.contains(&Ok(port_index)) {
            chosen[client_index] = Ok(port_index);
        }
    }
    chosen
}

/// None if no packet could pass between the two.
fn likelihood(port: &Port, client: &Rail, ways: &[Way], all_ports: &[Port]) -> Option<Likelihood> {
    let own_ways = || ways.iter().filter(|way| way.starts_at(port));
    let best_way = own_ways().map(|way| way.merit(ways, None)).max();
    let lacks_route = best_way.is_none() && needs_route(client, all_ports);
    if port.network() != client.port.network() || lacks_route {
        return None;
    }
    Some(Likelihood {
        shares_subnet_manager: port.sm_lid == client.port.sm_lid,
        shares_ip_subnet: own_ways().any(Way::stays_in_subnet),
        has_same_name: port.device == client.port.device && port.number == client.port.number,
        best_way,
    })
}

/// Routes say nothing about InfiniBand, about a link-local address, or about one of this host's own.
fn needs_route(client: &Rail, own_ports: &[Port]) -> bool {
    let Some(address) = client.address else {
        return false;
    };
    (client.port.is_roce() || client.port.iwarp)
        && family(as_gid(address)) != Family::LinkLocal
        && !own_ports.iter().any(|port| port.owns(address))
}

fn why_none(ports: &[Port], client: &Rail, has_possible_partner: bool) -> String {
    let network = client.port.network();
    let has_kind = ports.iter().any(|port| port.network() == network);
    match client.address {
        _ if has_possible_partner => {
            "each port of the server's that could reach it has another partner".into()
        }
        Some(address) if has_kind => format!("no port of the server's has a route to {address}"),
        _ => format!("the server offers no {network} port"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::port::Gid;
    use crate::model::report::{GidType, LinkLayer};

    fn infiniband(device: &str, sm_lid: u16) -> Port {
        Port {
            device: device.into(),
            sm_lid,
            ..Port::default()
        }
    }

    fn roce(device: &str, address: &str) -> Port {
        Port {
            device: device.into(),
            link_layer: LinkLayer::Ethernet,
            gids: vec![Gid {
                index: 3,
                value: as_gid(address.parse().unwrap()),
                kind: GidType::RoceV2,
                netdev: Some(device.into()),
            }],
            ..Port::default()
        }
    }

    fn rail(port: Port) -> Rail {
        Rail {
            address: port.gids.first().map(|gid| gid.value.to_canonical()),
            port,
            ..Rail::default()
        }
    }

    /// Each port has a route to its own /24, and no other.
    fn paired(ports: &[Port], clients: &[Port]) -> Vec<Result<usize, String>> {
        let ways_to = |client: &Rail| {
            let way = |port: &Port| {
                let source = port.gids.first()?.value;
                let to = client.address?;
                (source.to_bits() >> 8 == as_gid(to).to_bits() >> 8).then(|| Way {
                    to,
                    source: source.to_canonical(),
                    netdev: port.device.clone(),
                    prefix_bits: 24,
                    has_gateway: false,
                    is_preferred: true,
                })
            };
            ports.iter().filter_map(way).collect()
        };
        let clients: Vec<Rail> = clients.iter().cloned().map(rail).collect();
        partners(ports, &clients, ways_to)
    }

    #[test]
    fn subnets_outweigh_names_and_names_decide_within_a_subnet() {
        let server = [roce("a", "192.0.2.2"), roce("b", "198.51.100.2")];
        let crossed = [roce("a", "198.51.100.1"), roce("b", "192.0.2.1")];
        assert_eq!(paired(&server, &crossed), [Ok(1), Ok(0)]);

        let server = [roce("a", "192.0.2.2"), roce("b", "192.0.2.4")];
        assert_eq!(paired(&server, &[roce("b", "192.0.2.3")]), [Ok(1)]);

        let server = [infiniband("a", 1), infiniband("b", 9), infiniband("c", 1)];
        let client = [infiniband("a", 9), infiniband("c", 1), infiniband("d", 1)];
        assert_eq!(paired(&server, &client), [Ok(1), Ok(2), Ok(0)]);
    }

    #[test]
    fn a_port_without_a_partner_is_told_why() {
        let client = [
            roce("x", "192.0.2.3"),
            roce("a", "192.0.2.1"),
            roce("y", "203.0.113.1"),
            infiniband("z", 1),
        ];
        let expected = [
            Err("each port of the server's that could reach it has another partner".into()),
            Ok(0),
            Err("no port of the server's has a route to 203.0.113.1".into()),
            Err("the server offers no InfiniBand port".into()),
        ];
        assert_eq!(paired(&[roce("a", "192.0.2.2")], &client), expected);
    }
}
