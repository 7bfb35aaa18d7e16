//! What two ends tell each other to connect a QP.

use serde::{Deserialize, Serialize};

/// What the peer must know about one QP.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct QpInfo {
    pub qp: u32,
    pub psn: u32,
    pub address: u64,
    pub key: u32,
}
