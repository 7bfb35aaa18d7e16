//! What the JSON documents say about ports and links.

use schemars::JsonSchema;
use serde::Serialize;

use super::local::LocalPort;
use crate::model::fabric::counters::{CounterRecord, Counts};
use crate::model::fabric::mad::{self, LinkState, PhysicalState, PortInfo};
use crate::model::fabric::node::{NodePort, guid_text};
use crate::model::ib_rates::{Choice, Speed, Width};

/// The port that sent the management packets.
#[derive(Serialize, JsonSchema)]
pub struct LocalRecord {
    pub device: String,
    pub port: u8,
}

impl From<&LocalPort> for LocalRecord {
    fn from(local: &LocalPort) -> Self {
        Self {
            device: local.device.clone(),
            port: local.number,
        }
    }
}

#[derive(Serialize, JsonSchema)]
pub struct PortName {
    pub node: String,
    pub port: u8,
    pub switch: bool,
    pub node_guid: String,
    /// Null for a host port other than the one by which the host was reached.
    pub port_guid: Option<String>,
    /// On a switch, that of port 0.
    pub lid: Option<u16>,
    /// The directed route from the local port to the node.
    pub route: Option<String>,
}

impl From<&NodePort> for PortName {
    fn from(port: &NodePort) -> Self {
        let info = port.node.info;
        Self {
            node: port.node.name.clone(),
            port: port.number,
            switch: info.is_switch,
            node_guid: guid_text(info.guid),
            port_guid: (info.is_switch || port.number == info.entry_port)
                .then(|| guid_text(info.port_guid)),
            lid: port.identity().lid(),
            route: port.node.route().map(ToString::to_string),
        }
    }
}

#[derive(Serialize, JsonSchema)]
pub struct PortRecord {
    #[serde(flatten)]
    pub name: PortName,
    pub state: LinkState,
    pub physical_state: PhysicalState,
    pub width: Choice<Width>,
    pub speed: Choice<Speed>,
    pub mtu_bytes: Option<u32>,
    pub supported_mtu_bytes: Option<u32>,
    pub virtual_lanes: Option<u8>,
    pub supported_virtual_lanes: Option<u8>,
    pub sm_lid: u16,
    pub lmc: u8,
    /// Null unless keys were asked for.
    pub m_key: Option<String>,
    pub m_key_lease_seconds: u16,
    pub m_key_protection: u8,
    pub counters: Option<CounterRecord>,
}

impl PortRecord {
    pub fn new(port: &NodePort, show_key: bool) -> Self {
        let info = &port.info;
        let identity = port.identity();
        Self {
            name: port.into(),
            state: info.state(),
            physical_state: info.physical_state(),
            width: port.widths(),
            speed: port.speeds(),
            mtu_bytes: port.mtu_bytes(),
            supported_mtu_bytes: mad::mtu_bytes(info.get(PortInfo::MTU_SUPPORTED)),
            virtual_lanes: mad::virtual_lanes(info.get(PortInfo::VLS)),
            supported_virtual_lanes: mad::virtual_lanes(info.get(PortInfo::VLS_SUPPORTED)),
            sm_lid: identity.get(PortInfo::SM_LID) as u16,
            lmc: identity.get(PortInfo::LMC) as u8,
            m_key: show_key.then(|| format!("{:#018x}", identity.get(PortInfo::M_KEY))),
            m_key_lease_seconds: identity.get(PortInfo::M_KEY_LEASE) as u16,
            m_key_protection: identity.get(PortInfo::M_KEY_PROTECTION) as u8,
            counters: None,
        }
    }

    pub fn counted(self, counts: &Counts) -> Self {
        let sample = counts.as_ref().and_then(|answer| answer.as_ref().ok());
        Self {
            counters: sample.map(|sample| sample.readings.iter().collect()),
            ..self
        }
    }
}
