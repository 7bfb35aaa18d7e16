//! Recorded facts about hosts, adapters and counters. One that could not be read is null.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct HostFacts {
    pub kernel: Option<String>,
    pub cpu_model: Option<String>,
    pub cpu_governor: Option<String>,
    pub libibverbs: Option<String>,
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
}

/// How one port's counters moved.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct CounterChanges {
    /// By path under the port's sysfs folder, such as `hw_counters/sent_pkts`. Zeros are left out.
    pub changes: BTreeMap<String, u64>,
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
}
