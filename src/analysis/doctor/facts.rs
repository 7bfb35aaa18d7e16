//! What the checks know about a host. The `doctor` module reads it.

use std::collections::BTreeMap;
use std::io;
use std::net::Ipv4Addr;

use crate::model::error::Error;
use crate::model::port::Port;
use crate::model::report::CounterThresholds;
use crate::model::report::facts::{AdapterFacts, CpuQuota};

pub struct Host {
    pub name: String,
    /// Every port that verbs could open.
    pub ports: Vec<PortFacts>,
    pub why_no_ports: Option<Error>,
    /// The devices that the kernel has, whether or not verbs can open them.
    pub kernel_devices: Vec<String>,
    /// None if sysfs is not mounted.
    pub loaded_modules: Option<Vec<Module>>,
    pub device_files: Vec<DeviceFile>,
    /// None if unlimited.
    pub memlock_bytes: Option<u64>,
    /// Whether CAP_IPC_LOCK lifts that limit.
    pub may_lock_anything: bool,
    pub governors: Vec<String>,
    pub cpu_quota: Option<CpuQuota>,
    pub counter_thresholds: CounterThresholds,
    pub has_several_numa_nodes: bool,
    /// Every netdev that has an IPv4 address, by name.
    pub netdevs: BTreeMap<String, Netdev>,
    /// The source addresses that routing rules select.
    pub routed_sources: Vec<Prefix>,
}

pub struct PortFacts {
    pub port: Port,
    pub adapter: AdapterFacts,
    /// Its counters, by the keys of `CounterChanges::changes`.
    pub totals: BTreeMap<String, u64>,
    /// None if the port has no IPoIB netdev.
    pub ipoib_mode: Option<String>,
    /// How many CPUs of the adapter's NUMA node this process may use.
    pub usable_near_cpus: usize,
    pub node_has_cpus: bool,
}

#[derive(Clone, Copy, PartialEq, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Module {
    IbUverbs,
    RdmaUcm,
    IbUmad,
}

/// A file that should be in /dev/infiniband.
pub struct DeviceFile {
    pub name: String,
    /// None for a file that serves all devices.
    pub device: Option<String>,
    /// Why this user cannot open it.
    pub fault: Option<io::ErrorKind>,
}

pub struct Netdev {
    pub addresses: Vec<Prefix>,
    pub vrf: Option<String>,
    pub sysctls: Option<Ipv4Sysctls>,
}

/// The values in effect for one netdev, named as in `net.ipv4.conf`.
#[derive(Clone, Copy)]
pub struct Ipv4Sysctls {
    pub arp_ignore: u8,
    pub arp_filter: u8,
    pub rp_filter: u8,
}

/// An IPv4 address with the length of its subnet prefix.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Prefix {
    pub address: Ipv4Addr,
    pub bits: u8,
}

impl Prefix {
    pub fn network(self) -> Self {
        let mask = !u32::MAX.checked_shr(self.bits.into()).unwrap_or(0);
        Self {
            address: (self.address.to_bits() & mask).into(),
            ..self
        }
    }

    pub fn contains(self, address: Ipv4Addr) -> bool {
        Self { address, ..self }.network() == self.network()
    }
}
