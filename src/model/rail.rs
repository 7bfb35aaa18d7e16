//! One end of a rail. A rail is a pair of ports, one on each host, that carries a share of a test.

use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use super::error::{Result, bail};
use super::port::{Gid, Port};
use super::report::LinkLayer;

/// The port and GID that one host has chosen for a rail. Ends send these to each other.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Rail {
    pub port: Port,
    pub gid: Option<Gid>,
    /// Whether `-x` named the GID.
    pub gid_named: bool,
    /// The address that rdma_cm binds to reach this port and GID.
    pub address: Option<IpAddr>,
    pub because: String,
}

/// Both ends of each rail, in the same order.
#[derive(Clone, Copy)]
pub struct RailPairs<'a> {
    pub local: &'a [Rail],
    pub remote: &'a [Rail],
}

impl std::fmt::Display for Rail {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        match &self.gid {
            // A peer of another make does not name its port.
            Some(gid) if self.port.device.is_empty() => write!(out, "GID {}", gid.value),
            None if self.port.device.is_empty() => write!(out, "LID {}", self.port.lid),
            Some(gid) if self.needs_grh() => write!(out, "{} {gid}", self.port),
            _ => write!(out, "{} LID {}", self.port, self.port.lid),
        }
    }
}

impl Rail {
    /// Whether this end alone already calls for a GRH.
    pub fn needs_grh(&self) -> bool {
        self.port.link_layer == LinkLayer::Ethernet || self.gid_named || self.port.grh_required
    }

    /// Whether packets between the two carry a GRH. Within an InfiniBand subnet they need none.
    pub fn uses_grh(&self, peer: &Self) -> bool {
        let subnet = |choice: &Self| choice.gid.as_ref().map(|gid| gid.value.to_bits() >> 64);
        self.needs_grh()
            || peer.needs_grh()
            || subnet(self)
                .zip(subnet(peer))
                .is_some_and(|(own, other)| own != other)
    }

    /// Fails if no packet could pass between the client's choice and the server's.
    pub fn check_pair(client: &Self, server: &Self) -> Result<()> {
        let kind = |choice: &Self| match choice.port.link_layer {
            LinkLayer::Infiniband => "InfiniBand",
            LinkLayer::Ethernet if choice.port.iwarp => "iWARP",
            LinkLayer::Ethernet => "RoCE",
        };
        if kind(client) != kind(server) {
            let (ours, theirs) = (kind(client), kind(server));
            bail!(
                Path,
                "the client's {} is {ours} and the server's {} is {theirs}; name ports of one kind with -d",
                client.port,
                server.port
            );
        }
        let (true, Some(ours), Some(theirs)) = (client.port.is_roce(), &client.gid, &server.gid)
        else {
            return Ok(());
        };
        if ours.suits(theirs) {
            return Ok(());
        }
        let matching = |end: &str, own: &Self, other: &Gid| {
            own.port
                .gids
                .iter()
                .find(|gid| gid.suits(other))
                .map(|gid| format!("-x {} on the {end}", gid.index))
        };
        let fixes: Vec<String> = [
            matching("client", client, theirs),
            matching("server", server, ours),
        ]
        .into_iter()
        .flatten()
        .collect();
        let fix = if fixes.is_empty() {
            "give both netdevs addresses of one kind".into()
        } else {
            format!("use {}", fixes.join(", or "))
        };
        bail!(
            Path,
            "the GIDs cannot reach each other: the client has {client} and the server has {server}; {fix}"
        )
    }
}
