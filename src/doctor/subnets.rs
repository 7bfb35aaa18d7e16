//! Adapters that share an IPv4 subnet. By default Linux answers ARP for any of its addresses on any of them,
//! so a peer's packets for one adapter arrive at another.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, Ipv4Addr};

use super::{Answer, Answers, Host, Scope};
use crate::host::route;
use crate::model::port::Port;
use crate::model::report::Finding;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Prefix {
    pub address: Ipv4Addr,
    pub bits: u8,
}

impl Prefix {
    fn network(self) -> Self {
        let mask = !u32::MAX.checked_shr(self.bits.into()).unwrap_or(0);
        Self {
            address: (self.address.to_bits() & mask).into(),
            ..self
        }
    }

    fn contains(self, address: Ipv4Addr) -> bool {
        Self { address, ..self }.network() == self.network()
    }
}

/// Every IPv4 address, with its netdev.
pub fn addresses() -> Vec<(String, Prefix)> {
    let entry = |interface: route::Interface| {
        let IpAddr::V4(address) = interface.address else {
            return None;
        };
        // An address can carry a label such as `eth0:1`.
        Some((
            interface.name.split(':').next()?.into(),
            Prefix {
                address,
                bits: interface.prefix_bits,
            },
        ))
    };
    route::interfaces().into_iter().filter_map(entry).collect()
}

/// The netdevs in one subnet, each with an address there.
type Members<'a> = BTreeMap<&'a str, Ipv4Addr>;

/// Ports outside the scope count too, when they share a subnet with one inside it.
pub fn checks(host: &Host, ports: &[Port], scope: &Scope) -> Answers {
    let chosen = netdevs(ports.iter().filter(|port| scope.has(port)));
    let all = netdevs(ports.iter());
    let mut subnets = BTreeMap::<_, Members>::new();
    for (netdev, prefix) in host
        .addresses
        .iter()
        .filter(|(netdev, _)| all.contains(netdev.as_str()))
    {
        // Netdevs in different VRFs do not answer for each other.
        let vrf = host
            .sysfs
            .follow(&format!("class/net/{netdev}/master"))
            .map(|master| master.name());
        subnets
            .entry((prefix.network(), vrf))
            .or_default()
            .insert(netdev, prefix.address);
    }
    subnets.retain(|_, members| {
        members.len() > 1 && members.keys().any(|netdev| chosen.contains(netdev))
    });
    if subnets.is_empty() && all.len() > 1 {
        return vec![(
            "subnets",
            Answer::Pass("no two adapters share an IPv4 subnet".into()),
        )];
    }
    subnets
        .iter()
        .map(|((subnet, _), members)| ("subnets", shared(host, *subnet, members)))
        .collect()
}

fn netdevs<'a>(ports: impl Iterator<Item = &'a Port>) -> BTreeSet<&'a str> {
    let of_port = |port: &'a Port| {
        port.gids
            .iter()
            .map(|gid| &gid.netdev)
            .chain([&port.netdev])
    };
    ports
        .flat_map(of_port)
        .filter_map(Option::as_deref)
        .collect()
}

fn shared(host: &Host, subnet: Prefix, members: &Members) -> Answer {
    let netdevs: Vec<_> = members.keys().copied().collect();
    let subnet = format!("{}/{}", subnet.address, subnet.bits);
    let sharing = format!("{} share {subnet}", netdevs.join(" and "));
    // The kernel applies the higher of a netdev's own setting and that of `all`.
    let settings = |name: &str| -> Option<Vec<u8>> {
        let value = |netdev| {
            host.proc
                .number::<u8>(&format!("sys/net/ipv4/conf/{netdev}/{name}"))
        };
        netdevs
            .iter()
            .map(|&netdev| Some(value(netdev)?.max(value("all")?)))
            .collect()
    };
    let (Some(arp_ignore), Some(arp_filter), Some(rp_filter)) = (
        settings("arp_ignore"),
        settings("arp_filter"),
        settings("rp_filter"),
    ) else {
        return Answer::Unknown(format!("{sharing}, and their ARP settings cannot be read"));
    };
    // The main table serves one netdev, so all the others need a rule.
    let has_rule = |address: &&Ipv4Addr| {
        host.routed_sources
            .iter()
            .flatten()
            .any(|rule| rule.contains(**address))
    };
    let source_routed = members.values().filter(has_rule).count() + 1 >= members.len();
    let filtered_by_route = source_routed && !arp_filter.contains(&0);
    let own_arp_only = filtered_by_route || arp_ignore.iter().all(|mode| matches!(mode, 1 | 2));
    let (fault, advice) = if !own_arp_only {
        (
            "each answers ARP for the others",
            "sysctl net.ipv4.conf.all.arp_ignore=1 net.ipv4.conf.all.arp_announce=2",
        )
    } else if rp_filter.contains(&1) && !source_routed {
        (
            "the strict reverse-path filter drops what reaches all but one",
            "sysctl net.ipv4.conf.all.rp_filter=2",
        )
    } else {
        let routing = if source_routed {
            ", with source routing"
        } else {
            ""
        };
        return Answer::Pass(format!(
            "{sharing}; each answers ARP only for itself{routing}"
        ));
    };
    let routing =
        "; and give each address its own routing table with `ip rule add from ADDRESS table N`";
    let advice = format!("{advice}{}", if source_routed { "" } else { routing });
    let finding = Finding::new(
        "shared_subnet",
        format!("on {}, {sharing}, and {fault}", host.name),
        advice,
    );
    Answer::Fix(
        finding
            .with("subnet", subnet)
            .with("netdevs", netdevs)
            .with("source_routed", source_routed),
    )
}
