//! The choices that belong to one host. They never travel, so a client cannot change a server's.

use std::fmt;
use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Exchange, GpuMemory};
use crate::model::port::Port;
use crate::model::report::LinkLayer;

#[derive(Clone, Debug)]
pub struct LocalOptions {
    /// One per rail. Without any, the route decides.
    pub rails: Vec<RailName>,
    /// `-d all`. `rails` then holds at most one name, which has no device.
    pub all_ports: bool,
    /// The rails of the server that `--loopback` starts, if they are not the client's.
    pub own_server_rails: Option<Vec<RailName>>,
    pub exchange: Exchange,
    pub control_port: u16,
    pub bind_address: Option<IpAddr>,
    /// Prefer IPv6 when a host name or a port has addresses of both kinds.
    pub prefer_ipv6: bool,
    /// Overrides the plan's, since hosts may order their tables differently.
    pub pkey_index: Option<u16>,
    pub destination_lid: Option<u16>,
    /// The link layer that the port must have.
    pub link_layer: Option<LinkLayer>,
    pub cores: Option<Vec<u32>>,
    pub numa: Numa,
    pub memory: Memory,
    pub on_demand_paging: bool,
    pub relaxed_ordering: bool,
    /// Fail, rather than carry on, if the device has no thread domains.
    pub require_lock_free: bool,
    pub posting: Posting,
    /// Carry on, rather than fail, if the device inlines less than the plan asks.
    pub accepts_less_inline: bool,
    pub completion_vector: u32,
    /// The least memory offered to the peer on each QP.
    pub least_area_bytes: usize,
    pub pause_before_teardown: Duration,
    pub timeout: Duration,
    pub secret: Option<Secret>,
}

impl Default for LocalOptions {
    fn default() -> Self {
        Self {
            rails: Vec::new(),
            all_ports: false,
            own_server_rails: None,
            exchange: Exchange::Tcp,
            control_port: 18515,
            bind_address: None,
            prefer_ipv6: false,
            pkey_index: None,
            destination_lid: None,
            link_layer: None,
            cores: None,
            numa: Numa::Adapter,
            memory: Memory::Host,
            on_demand_paging: false,
            relaxed_ordering: true,
            require_lock_free: false,
            posting: Posting::Auto,
            accepts_less_inline: false,
            completion_vector: 0,
            least_area_bytes: 4096,
            pause_before_teardown: Duration::ZERO,
            timeout: Duration::from_secs(10),
            secret: None,
        }
    }
}

impl LocalOptions {
    /// Whether the flags fix the number of rails, as a device's name or a list of ports does.
    pub fn names_ports(&self) -> bool {
        self.rails.len() > 1 || self.rails.iter().any(|name| name.device.is_some())
    }

    /// The name of a port that the flags did not name. It keeps their `-x`.
    pub fn name_of(&self, port: &Port) -> RailName {
        RailName {
            device: Some(port.device.clone()),
            port: Some(port.number),
            gid_index: self.rails.first().and_then(|name| name.gid_index),
        }
    }
}

/// What `--posting` asks for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Posting {
    /// The cheapest method that is known to work on the device.
    Auto,
    /// As `Auto`, but never the direct path. It is the default under perftest's names.
    Provider,
    /// This method, or a refusal.
    Only(PostingMethod),
}

/// How requests reach the adapter.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum PostingMethod {
    /// rdmabench writes mlx5 WQEs and reads CQEs itself.
    Direct,
    /// The provider's `ibv_wr_*` functions.
    Wr,
    /// The provider's `ibv_post_send`.
    Send,
}

impl PostingMethod {
    pub const ALL: [Self; 3] = [Self::Direct, Self::Wr, Self::Send];
}

/// The word that `--posting` takes.
impl fmt::Display for PostingMethod {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(match self {
            Self::Direct => "direct",
            Self::Wr => "wr",
            Self::Send => "send",
        })
    }
}

/// What `-d`, `-i` and `-x` say about one rail.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct RailName {
    /// A device or a netdev.
    pub device: Option<String>,
    pub port: Option<u8>,
    pub gid_index: Option<u8>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Numa {
    Adapter,
    Node(u32),
    Anywhere,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Memory {
    Host,
    HugePages,
    File { path: PathBuf, offset: u64 },
    Gpu(GpuMemory),
}

impl Memory {
    pub fn is_gpu(&self) -> bool {
        matches!(self, Self::Gpu(_))
    }
}

#[derive(Clone)]
pub struct Secret(pub Vec<u8>);

impl fmt::Debug for Secret {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("Secret(..)")
    }
}
