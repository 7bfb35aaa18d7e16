//! Reads facts about the host and its adapters.

use super::Port;
use crate::report::facts::{AdapterFacts, HostFacts};

pub fn host() -> HostFacts {
    HostFacts::default()
}

pub fn adapter(_port: &Port) -> AdapterFacts {
    AdapterFacts::default()
}
