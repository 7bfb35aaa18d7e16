//! Generated pairs of hosts. The oracle is the cabling that they were generated from, which the choice never sees.

use std::net::Ipv4Addr;

use super::*;
use crate::host::select::{Hint, select};
use crate::model::port::{Gid, PortState};
use crate::model::report::{GidType, LinkLayer};
use crate::model::spec::RailName;
use crate::sys::netlink::route::Hop;

const LAN: u32 = 1;
const FIRST_VRF: u32 = 100;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Table {
    Main,
    From(IpAddr),
    Vrf(u32),
}

#[derive(Debug, Default)]
struct Host {
    ports: Vec<Port>,
    netdevs: Vec<Netdev>,
    routes: Vec<(Table, Ipv4Addr, Entry)>,
    /// The network that each netdev is plugged into.
    cabling: Vec<(String, u8)>,
}

impl Host {
    /// Network N is 10.N.0.0/16. If N is odd it is routed, and each host has a /24 of it.
    fn generate(random: &mut fastrand::Rng, number: u8) -> Self {
        let mut host = Self::default();
        let mut networks: Vec<u8> = (0..8).collect();
        random.shuffle(&mut networks);
        for port in 0..random.usize(1..4) {
            host.ports.push(Port {
                device: format!("mlx5_{port}"),
                state: PortState::Active,
                link_layer: LinkLayer::Ethernet,
                ..Port::default()
            });
            // A second netdev on the port is a VLAN.
            for _ in 0..random.usize(1..3) {
                host.plug(random, port, networks.pop().unwrap(), number);
            }
        }
        // The default route leaves by the LAN, by a port, or by both.
        let on_port = Hop {
            netdev_index: LAN + 1,
            has_gateway: true,
        };
        let on_lan = Hop {
            netdev_index: LAN,
            ..on_port
        };
        let hops = [vec![on_lan], vec![on_port], vec![on_lan, on_port]];
        let hops = random.choice(hops).unwrap();
        host.add_route(Table::Main, Ipv4Addr::UNSPECIFIED, 0, hops);
        host
    }

    fn plug(&mut self, random: &mut fastrand::Rng, port: usize, network: u8, number: u8) {
        let is_routed = network % 2 == 1;
        let address = Ipv4Addr::new(10, network, number, 1);
        let index = LAN + 1 + self.cabling.len() as u32;
        let name = format!("net{index}");
        let vrf = FIRST_VRF + index;
        let tables = [Table::Main, Table::From(address.into()), Table::Vrf(vrf)];
        let table = random.choice(tables).unwrap();
        self.netdevs.push(Netdev {
            index: vrf,
            kind: Some("vrf".into()),
            ..Netdev::default()
        });
        self.netdevs.push(Netdev {
            index,
            name: name.clone(),
            master: (table == Table::Vrf(vrf)).then_some(vrf),
            addresses: vec![(address.into(), if is_routed { 24 } else { 16 })],
            ..Netdev::default()
        });
        let hop = Hop {
            netdev_index: index,
            has_gateway: is_routed,
        };
        self.add_route(table, address, 16, vec![hop]);
        let gids = &mut self.ports[port].gids;
        for kind in [GidType::RoceV1, GidType::RoceV2] {
            gids.push(Gid {
                index: gids.len() as u8,
                value: address.to_ipv6_mapped(),
                kind,
                netdev: Some(name.clone()),
            });
        }
        self.cabling.push((name, network));
    }

    fn add_route(&mut self, table: Table, prefix: Ipv4Addr, prefix_bits: u8, hops: Vec<Hop>) {
        let entry = Entry { prefix_bits, hops };
        self.routes.push((table, prefix, entry));
    }

    /// As the kernel does it: the first table with a match gives its longest prefix.
    fn lookup(&self, from: IpAddr, to: IpAddr, bound: Option<u32>) -> Option<Entry> {
        let netdev = self.netdevs.iter().find(|one| Some(one.index) == bound);
        let vrf = netdev.map(|netdev| netdev.master.unwrap_or(netdev.index));
        let must_leave_by = bound.filter(|&index| index < FIRST_VRF);
        let tables = [Table::Vrf(vrf.unwrap_or(0)), Table::From(from), Table::Main];
        tables.into_iter().find_map(|wanted| {
            let matches = self.routes.iter().filter(|(table, prefix, entry)| {
                let shared = common_bits(prefix.to_ipv6_mapped(), as_gid(to)) - 96;
                *table == wanted
                    && shared >= entry.prefix_bits.into()
                    && must_leave_by.is_none_or(|index| entry.hop_by(index).is_some())
            });
            let entries = matches.map(|(.., entry)| entry.clone());
            entries.max_by_key(|entry| entry.prefix_bits)
        })
    }

    fn choose(&self, device: Option<&str>, peer: Option<&Rail>) -> Rail {
        let routing = Routing {
            netdevs: &self.netdevs,
            lookup: &|from, to, bound| self.lookup(from, to, bound),
        };
        let ways = peer.map_or_else(Vec::new, |peer| routing.ways_to_rail(&self.ports, peer));
        let name = RailName {
            device: device.map(Into::into),
            ..RailName::default()
        };
        let hint = Hint {
            peer,
            ways: &ways,
            ..Hint::default()
        };
        select(&self.ports, &name, hint).unwrap()
    }

    fn network_of(&self, rail: &Rail) -> u8 {
        let netdev = rail.gid.as_ref().unwrap().netdev.as_ref().unwrap();
        let plugged = self.cabling.iter().find(|(name, _)| name == netdev);
        plugged.unwrap().1
    }

    fn is_on(&self, network: u8) -> bool {
        self.cabling.iter().any(|&(_, own)| own == network)
    }
}

fn pairs() -> impl Iterator<Item = (u64, Host, Host)> {
    (0..1000).map(|seed| {
        let mut random = fastrand::Rng::with_seed(seed);
        let client = Host::generate(&mut random, 1);
        (seed, client, Host::generate(&mut random, 2))
    })
}

#[test]
fn an_unnamed_end_takes_the_gid_on_the_network_of_the_named_one() {
    let mut checked = 0;
    for (seed, client, server) in pairs() {
        for (netdev, network) in &client.cabling {
            let offer = client.choose(Some(netdev), None);
            assert_eq!(client.network_of(&offer), *network, "seed {seed}");
            assert!(offer.alternatives.is_empty(), "seed {seed}");
            if server.is_on(*network) {
                let answer = server.choose(None, Some(&offer));
                assert_eq!(server.network_of(&answer), *network, "seed {seed}");
                assert_eq!(answer.gid.unwrap().kind, GidType::RoceV2, "seed {seed}");
                checked += 1;
            }
        }
    }
    assert!(checked > 500, "{checked}");
}

#[test]
fn two_unnamed_ends_take_a_subnet_that_they_share() {
    let mut checked = 0;
    for (seed, client, server) in pairs() {
        let is_shared = |network: u8| client.is_on(network) && server.is_on(network);
        if !(0..8).step_by(2).any(is_shared) {
            continue;
        }
        let answer = server.choose(None, Some(&client.choose(None, None)));
        let settled = client.choose(None, Some(&answer));
        let network = client.network_of(&settled);
        assert_eq!(network, server.network_of(&answer), "seed {seed}");
        assert_eq!(network % 2, 0, "seed {seed}");
        checked += 1;
    }
    assert!(checked > 300, "{checked}");
}

#[test]
fn a_named_device_is_kept_wherever_the_routes_lead() {
    for (seed, client, server) in pairs() {
        let offer = client.choose(None, None);
        for port in &server.ports {
            let answer = server.choose(Some(&port.device), Some(&offer));
            assert_eq!(answer.port.device, port.device, "seed {seed}");
        }
    }
}
