//! One end of a rail. A rail is a pair of ports, one on each host, that carries a share of a test.

use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use super::error::{Result, bail};
use super::port::{Gid, Port};
use super::report::LinkLayer;

/// Each costs the server a route lookup for every address of its own.
pub const MAX_ALTERNATIVES: usize = 64;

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
    /// Other addresses that a client would as gladly use, because neither a name nor a route decided its choice.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub alternatives: Vec<IpAddr>,
    /// Whether a client would run without this rail, as with `-d all`. A released server takes every rail or none.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub optional: bool,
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
        if self.needs_grh() || peer.needs_grh() {
            return true;
        }
        match (&self.gid, &peer.gid) {
            (Some(own), Some(other)) => subnet_prefix(own) != subnet_prefix(other),
            _ => false,
        }
    }

    /// Fails if no packet could pass between the client's port and GID and the server's.
    pub fn check_pair(client: &Self, server: &Self) -> Result<()> {
        let client_kind = client.port.network();
        let server_kind = server.port.network();
        if client_kind != server_kind {
            bail!(
                Path,
                "the client's {} is {client_kind} and the server's {} is {server_kind}; name ports of one kind with -d",
                client.port,
                server.port
            );
        }
        if client.port.is_roce() {
            Self::check_roce_gids(client, server)?;
        }
        Ok(())
    }

    fn check_roce_gids(client: &Self, server: &Self) -> Result<()> {
        let (Some(client_gid), Some(server_gid)) = (&client.gid, &server.gid) else {
            return Ok(());
        };
        if client_gid.suits(server_gid) {
            return Ok(());
        }
        let mut fixes = Vec::new();
        if let Some(gid) = client.gid_that_suits(server_gid) {
            fixes.push(format!("-x {} on the client", gid.index));
        }
        if let Some(gid) = server.gid_that_suits(client_gid) {
            fixes.push(format!("-x {} on the server", gid.index));
        }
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

    fn gid_that_suits(&self, other: &Gid) -> Option<&Gid> {
        self.port.gids.iter().find(|gid| gid.suits(other))
    }
}

fn subnet_prefix(gid: &Gid) -> u128 {
    gid.value.to_bits() >> 64
}
