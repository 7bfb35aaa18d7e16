//! The subnet management attributes that describe nodes and ports.

use schemars::JsonSchema;
use serde::Serialize;

use super::{Data, Field, SMP_DATA_BYTES};

pub const UNICAST_LIDS: std::ops::RangeInclusive<u16> = 1..=0xbfff;
const MELLANOX: u32 = 0x2c9;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct NodeInfo {
    pub is_switch: bool,
    pub ports: u8,
    pub guid: u64,
    pub port_guid: u64,
    /// The port by which the request came in.
    pub entry_port: u8,
    vendor: u32,
    device: u16,
}

impl NodeInfo {
    pub fn decode(data: &Data) -> Self {
        let field = |offset, bits| Field::at(offset, bits).get(data);
        Self {
            is_switch: field(16, 8) == 2,
            // 255 stands for "all ports" in requests, so no port has that number.
            ports: field(24, 8).min(254) as u8,
            guid: field(96, 64),
            port_guid: field(160, 64),
            device: field(240, 16) as u16,
            entry_port: field(288, 8) as u8,
            vendor: field(296, 24) as u32,
        }
    }

    /// Whether this is the SHARP engine inside a switch, which presents itself as an adapter.
    pub fn is_aggregation_node(&self, description: &str) -> bool {
        const QUANTUM_ENGINE: u16 = 0xcf09;
        let has_its_id = self.vendor == MELLANOX && self.device == QUANTUM_ENGINE;
        !self.is_switch && (has_its_id || description.ends_with("Aggregation Node"))
    }

    /// Whether the chip is known to have the vendor's attribute for FDR10. Others may not answer at all.
    pub fn knows_fdr10(&self) -> bool {
        const BULL: u32 = 0x119f;
        matches!(
            (self.vendor, self.device),
            (MELLANOX | BULL, 0x1003..=0x101b | 0xa2d2 | 0xc738..=0xc73b | 0xc839 | 0xcb20 | 0xcf08 | 0xcf09 | 0xd2f0)
                | (BULL, 0x1b02..=0x1bf0)
        )
    }
}

pub fn node_description(data: &Data) -> String {
    let text = data[..SMP_DATA_BYTES]
        .split(|&byte| byte == 0)
        .next()
        .unwrap_or_default();
    String::from_utf8_lossy(text).trim().into()
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SwitchInfo {
    /// The forwarding table holds nothing valid above this LID.
    pub top_lid: u16,
    /// A base port 0, unlike an enhanced one, has no counters.
    pub enhanced_port_0: bool,
}

impl SwitchInfo {
    pub fn decode(data: &Data) -> Self {
        Self {
            top_lid: Field::at(48, 16).get(data) as u16,
            enhanced_port_0: Field::at(132, 1).get(data) == 1,
        }
    }
}

/// Whether SMInfo comes from the manager in charge of the subnet, rather than a standby.
pub fn is_master(sm_info: &Data) -> bool {
    Field::at(164, 4).get(sm_info) == 3
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum LinkState {
    Unknown = 0,
    Down = 1,
    Initialize = 2,
    Armed = 3,
    Active = 4,
}

impl LinkState {
    pub fn from_code(code: u64) -> Self {
        [Self::Down, Self::Initialize, Self::Armed, Self::Active]
            .into_iter()
            .find(|&state| state as u64 == code)
            .unwrap_or(Self::Unknown)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum PhysicalState {
    Unknown = 0,
    Sleep = 1,
    Polling = 2,
    Disabled = 3,
    Training = 4,
    LinkUp = 5,
    ErrorRecovery = 6,
    PhyTest = 7,
}

impl PhysicalState {
    pub fn from_code(code: u64) -> Self {
        [
            Self::Sleep,
            Self::Polling,
            Self::Disabled,
            Self::Training,
            Self::LinkUp,
            Self::ErrorRecovery,
            Self::PhyTest,
        ]
        .into_iter()
        .find(|&state| state as u64 == code)
        .unwrap_or(Self::Unknown)
    }
}

/// Kept as bytes, because a Set must send back every field, known here or not. Not `Debug`: it holds the M_Key.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct PortInfo(pub [u8; SMP_DATA_BYTES]);

impl PortInfo {
    pub const M_KEY: Field = Field::at(0, 64);
    pub const LID: Field = Field::at(128, 16);
    pub const SM_LID: Field = Field::at(144, 16);
    const CAPABILITIES: Field = Field::at(160, 32);
    pub const M_KEY_LEASE: Field = Field::at(208, 16);
    pub const WIDTH_ENABLED: Field = Field::at(232, 8);
    pub const WIDTH_SUPPORTED: Field = Field::at(240, 8);
    pub const WIDTH_ACTIVE: Field = Field::at(248, 8);
    pub const SPEED_SUPPORTED: Field = Field::at(256, 4);
    pub const STATE: Field = Field::at(260, 4);
    pub const PHYSICAL_STATE: Field = Field::at(264, 4);
    const DOWN_DEFAULT_STATE: Field = Field::at(268, 4);
    pub const M_KEY_PROTECTION: Field = Field::at(272, 2);
    pub const LMC: Field = Field::at(277, 3);
    pub const SPEED_ACTIVE: Field = Field::at(280, 4);
    pub const SPEED_ENABLED: Field = Field::at(284, 4);
    pub const MTU: Field = Field::at(288, 4);
    pub const VLS_SUPPORTED: Field = Field::at(296, 4);
    pub const MTU_SUPPORTED: Field = Field::at(332, 4);
    pub const VLS: Field = Field::at(344, 4);
    const CLIENT_REREGISTER: Field = Field::at(408, 1);
    pub const XDR_ACTIVE: Field = Field::at(449, 2);
    pub const XDR_SUPPORTED: Field = Field::at(451, 2);
    pub const XDR_ENABLED: Field = Field::at(453, 3);
    const CAPABILITIES_2: Field = Field::at(480, 16);
    pub const EXTENDED_ACTIVE: Field = Field::at(496, 4);
    pub const EXTENDED_SUPPORTED: Field = Field::at(500, 4);
    pub const EXTENDED_ENABLED: Field = Field::at(507, 5);

    pub fn decode(data: &Data) -> Self {
        Self(std::array::from_fn(|index| data[index]))
    }

    pub fn get(&self, field: Field) -> u64 {
        field.get(&self.0)
    }

    pub fn set(&mut self, field: Field, value: u64) {
        field.set(&mut self.0, value);
    }

    /// The Set that changes nothing: zero in the fields where any other value is an order.
    pub fn unchanged(mut self) -> Self {
        for field in [
            Self::STATE,
            Self::PHYSICAL_STATE,
            Self::DOWN_DEFAULT_STATE,
            Self::WIDTH_ENABLED,
            Self::SPEED_ENABLED,
            Self::EXTENDED_ENABLED,
            Self::XDR_ENABLED,
            Self::CLIENT_REREGISTER,
        ] {
            self.set(field, 0);
        }
        self
    }

    pub fn state(&self) -> LinkState {
        LinkState::from_code(self.get(Self::STATE))
    }

    pub fn physical_state(&self) -> PhysicalState {
        PhysicalState::from_code(self.get(Self::PHYSICAL_STATE))
    }

    /// Whether directed packets can cross the link.
    pub fn is_up(&self) -> bool {
        self.state() != LinkState::Down
            && matches!(
                self.physical_state(),
                PhysicalState::LinkUp | PhysicalState::ErrorRecovery
            )
    }

    pub fn is_active(&self) -> bool {
        self.is_up() && self.state() == LinkState::Active
    }

    pub fn lid(&self) -> Option<u16> {
        Some(self.get(Self::LID) as u16).filter(|lid| UNICAST_LIDS.contains(lid))
    }

    /// A port answers to 2^LMC consecutive LIDs.
    pub fn answers_to(&self, lid: u16) -> bool {
        let lmc = self.get(Self::LMC);
        self.lid().is_some_and(|base| base >> lmc == lid >> lmc)
    }

    pub fn runs_subnet_manager(&self) -> bool {
        self.get(Self::CAPABILITIES) & 1 << 1 != 0
    }

    pub fn has_extended_speeds(&self) -> bool {
        self.get(Self::CAPABILITIES) & 1 << 14 != 0
    }

    pub fn has_xdr(&self) -> bool {
        self.get(Self::CAPABILITIES) & 1 << 15 != 0 && self.get(Self::CAPABILITIES_2) & 1 << 11 != 0
    }
}

/// The MTU that a PortInfo code stands for.
pub fn mtu_bytes(code: u64) -> Option<u32> {
    (1..=5).contains(&code).then(|| 128 << code)
}

/// The number of data lanes that a PortInfo code stands for.
pub fn virtual_lanes(code: u64) -> Option<u8> {
    (1..=5).contains(&code).then(|| (1 << (code - 1)).min(15))
}

/// Mellanox's ExtendedPortInfo.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct VendorPortInfo([u8; SMP_DATA_BYTES]);

impl VendorPortInfo {
    const STATE_CHANGE_ENABLE: Field = Field::at(24, 8);
    pub const FDR10_SUPPORTED: Field = Field::at(63, 1);
    pub const FDR10_ENABLED: Field = Field::at(95, 1);
    pub const FDR10_ACTIVE: Field = Field::at(127, 1);

    pub fn decode(data: &Data) -> Self {
        Self(std::array::from_fn(|index| data[index]))
    }

    pub fn has(&self, field: Field) -> bool {
        field.get(&self.0) == 1
    }

    /// The data of the Set that turns FDR10 on or off.
    pub fn with_fdr10(mut self, enabled: bool) -> [u8; SMP_DATA_BYTES] {
        Self::STATE_CHANGE_ENABLE.set(&mut self.0, 1);
        Self::FDR10_ENABLED.set(&mut self.0, enabled.into());
        self.0
    }
}
