//! Recorded facts about hosts, adapters and counters. One that could not be read is null.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::CounterThresholds;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct HostFacts {
    pub kernel: Option<String>,
    pub cpu_model: Option<String>,
    pub cpu_governor: Option<String>,
    pub libibverbs: Option<String>,
    /// Null from a program that has none to set.
    pub counter_thresholds: Option<CounterThresholds>,
    /// Null if the process's cgroup has none.
    pub cpu_quota: Option<CpuQuota>,
    /// The RDMA devices under each GPU's root complex, by the GPU's PCI address.
    pub adapters_near_gpus: BTreeMap<String, Vec<String>>,
    /// The RDMA devices on each GPU's NUMA node, likewise.
    pub adapters_on_gpu_nodes: BTreeMap<String, Vec<String>>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct CpuQuota {
    pub cpus: f64,
    /// The cgroup's file that sets it.
    pub file: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct AdapterFacts {
    pub driver: Option<String>,
    pub firmware: Option<String>,
    /// Whether the CPU does the adapter's work, so that the port has no true rate.
    pub software: bool,
    /// Such as `4x NDR`.
    pub link: Option<String>,
    /// After line encoding.
    pub link_gbit_per_s: Option<f64>,
    pub numa_node: Option<u32>,
    pub pcie: Option<Pcie>,
    pub netdev_mtu_bytes: Option<u32>,
    /// The TOS that the driver puts on packets whatever a program asks for.
    pub forced_tos: Option<u8>,
    /// The TOS of rdma_cm connections that ask for none.
    pub default_roce_tos: Option<u8>,
    /// Null unless the port drives several links. `link_gbit_per_s` is then their sum.
    pub bond: Option<Bond>,
}

impl AdapterFacts {
    /// How many links carry the port's traffic. A QP uses only one of them.
    pub fn links(&self) -> usize {
        let slaves = self.bond.as_ref().map(|bond| bond.carrying_slaves.len());
        slaves.unwrap_or(1).max(1)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Bond {
    pub netdev: String,
    pub slaves: Vec<String>,
    /// Those that are up and are not standing by.
    pub carrying_slaves: Vec<String>,
    pub down_slaves: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Pcie {
    /// Such as `0000:3b:00.0`. For a virtual function, its card's.
    pub address: String,
    /// The narrowest link between the card and the CPU.
    pub link: PcieLink,
    /// The bridge at which `link` was read, if it is not the card's own.
    pub narrowed_at: Option<String>,
    /// The best link that the card supports.
    pub capable: Option<PcieLink>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct PcieLink {
    pub lanes: u8,
    pub gigatransfers_per_s: f64,
}

impl PcieLink {
    /// In each direction, after line encoding.
    pub fn gbit_per_s(self) -> f64 {
        let encoding = match self.gigatransfers_per_s {
            ..8.0 => 8.0 / 10.0,
            8.0..64.0 => 128.0 / 130.0,
            _ => 242.0 / 256.0,
        };
        f64::from(self.lanes) * self.gigatransfers_per_s * encoding
    }
}

impl std::fmt::Display for PcieLink {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(out, "x{} at {} GT/s", self.lanes, self.gigatransfers_per_s)
    }
}

/// How one port's counters moved.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct CounterChanges {
    /// By path under the port's sysfs folder, such as `hw_counters/sent_pkts`, or as `netdev/NAME` and
    /// `ethtool/NAME`; under a CPU quota, also `cgroup/NAME`. Each is in its own unit. Zeros are left out.
    pub changes: BTreeMap<String, u64>,
    /// What the port sent for all its users, headers included.
    pub sent_bytes: Option<u64>,
    pub received_bytes: Option<u64>,
    /// Counters that have stopped at their highest value.
    pub saturated: Vec<String>,
    /// Counters that were cleared between the two readings, so that their change is unknown.
    pub reset: Vec<String>,
    /// Whether the kernel caches `hw_counters` for so long that their changes may be incomplete.
    pub stale: bool,
    /// Whether the port shows neither `counters` nor `hw_counters`, as in a network namespace.
    pub missing: bool,
}

/// The most payload that the path could carry at this size.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Ceiling {
    /// Null where no true rate is known.
    pub gbit_per_s: Option<f64>,
    pub reached_percent: Option<f64>,
    /// Which limit binds, or why there is none.
    pub limit: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct TcpBaseline {
    pub bytes: u64,
    pub seconds: f64,
    pub gbit_per_s: f64,
    /// The quickest of a few exchanges on the idle connection.
    pub round_trip_us: Option<f64>,
}
