//! Adapters that share an IPv4 subnet. By default Linux answers ARP for any of its addresses on any of them,
//! so a peer's packets for one adapter arrive at another.

use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv4Addr;

use super::facts::{Host, Ipv4Sysctls, Prefix};
use super::{Answer, Code, Scope};
use crate::model::port::Port;
use crate::model::report::Finding;

const STRICT_RP_FILTER: u8 = 1;

/// Netdevs in different VRFs do not answer for each other.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Subnet<'a> {
    network: Prefix,
    vrf: Option<&'a str>,
}

/// The netdevs in one subnet, each with an address there.
type Members<'a> = BTreeMap<&'a str, Ipv4Addr>;

/// Ports outside the scope count too, when they share a subnet with one inside it.
pub fn checks(host: &Host, scope: &Scope) -> Vec<Answer> {
    let ports = host.ports.iter().map(|facts| &facts.port);
    let in_scope = netdevs_of(ports.clone().filter(|port| scope.has(port)));
    let all = netdevs_of(ports);
    let mut subnets = BTreeMap::<Subnet, Members>::new();
    for &name in &all {
        let Some(netdev) = host.netdevs.get(name) else {
            continue;
        };
        for prefix in &netdev.addresses {
            let subnet = Subnet {
                network: prefix.network(),
                vrf: netdev.vrf.as_deref(),
            };
            subnets
                .entry(subnet)
                .or_default()
                .insert(name, prefix.address);
        }
    }
    let mut answers = Vec::new();
    for (subnet, members) in &subnets {
        if members.len() > 1 && members.keys().any(|name| in_scope.contains(name)) {
            answers.push(shared_subnet(host, subnet.network, members));
        }
    }
    if answers.is_empty() && all.len() > 1 {
        answers.push(Answer::Pass("no two adapters share an IPv4 subnet".into()));
    }
    answers
}

/// The ports' own netdevs, and the VLANs and bonds that their GIDs belong to.
fn netdevs_of<'a>(ports: impl Iterator<Item = &'a Port>) -> BTreeSet<&'a str> {
    let mut names = BTreeSet::new();
    for port in ports {
        names.extend(port.netdev.as_deref());
        names.extend(port.gids.iter().filter_map(|gid| gid.netdev.as_deref()));
    }
    names
}

/// The main routing table serves one netdev, so each of the others needs a rule.
fn is_source_routed(host: &Host, members: &Members) -> bool {
    let has_rule = |address| {
        host.routed_sources
            .iter()
            .any(|rule| rule.contains(address))
    };
    let without_rule = members.values().filter(|&&address| !has_rule(address));
    without_rule.count() <= 1
}

fn shared_subnet(host: &Host, subnet: Prefix, members: &Members) -> Answer {
    let netdevs: Vec<_> = members.keys().copied().collect();
    let subnet = format!("{}/{}", subnet.address, subnet.bits);
    let sharing = format!("{} share {subnet}", netdevs.join(" and "));
    let sysctls: Option<Vec<Ipv4Sysctls>> = netdevs
        .iter()
        .map(|&name| host.netdevs[name].sysctls)
        .collect();
    let Some(sysctls) = sysctls else {
        return Answer::Unknown(format!("{sharing}, and their ARP settings cannot be read"));
    };

    let source_routed = is_source_routed(host, members);
    // With arp_filter a netdev answers if the route back leaves by it, which needs source routing.
    let filters_arp = source_routed && sysctls.iter().all(|netdev| netdev.arp_filter != 0);
    // In these two modes a netdev answers only for its own addresses.
    let ignores_arp = sysctls
        .iter()
        .all(|netdev| matches!(netdev.arp_ignore, 1 | 2));
    let has_strict_filter = sysctls
        .iter()
        .any(|netdev| netdev.rp_filter == STRICT_RP_FILTER);

    let (fault, sysctl) = if !filters_arp && !ignores_arp {
        (
            "each answers ARP for the others",
            "sysctl net.ipv4.conf.all.arp_ignore=1 net.ipv4.conf.all.arp_announce=2",
        )
    } else if has_strict_filter && !source_routed {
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
    let mut advice = sysctl.to_owned();
    if !source_routed {
        advice +=
            "; and give each address its own routing table with `ip rule add from ADDRESS table N`";
    }
    let finding = Finding::new(
        Code::SharedSubnet,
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
