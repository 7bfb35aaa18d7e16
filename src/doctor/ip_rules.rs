//! The kernel's IPv4 routing rules, as `ip rule` lists them.

use std::io;
use std::net::IpAddr;

use netlink_packet_route::rule::RuleAttribute;

use crate::analysis::doctor::facts::Prefix;
use crate::sys::netlink;

/// The source of each rule that names one.
pub fn sources() -> io::Result<Vec<Prefix>> {
    let mut sources = Vec::new();
    for rule in netlink::route::ipv4_rules()? {
        for attribute in rule.attributes {
            if let RuleAttribute::Source(IpAddr::V4(address)) = attribute {
                let bits = rule.header.src_len;
                sources.push(Prefix { address, bits });
            }
        }
    }
    Ok(sources)
}
