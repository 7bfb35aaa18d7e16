//! Reads the host's ports from verbs.

use super::Port;
use crate::error::{Result, bail};

/// Every port of every device that opens. Fails if there is none.
pub fn ports() -> Result<Vec<Port>> {
    bail!(Path, "this host has no RDMA device")
}
