//! Nodes and their ports as read from the fabric.

use std::collections::BTreeSet;
use std::fmt::{self, Display};
use std::sync::Arc;

use super::mad::{
    self, Agent, Attribute, DirectedRoute, NodeInfo, PortInfo, Request, SwitchInfo, VendorPortInfo,
};
use crate::model::ib_rates::{
    BASE_SPEEDS, Choice, EXTENDED_SPEEDS, LinkRate, NO_EXTENDED_SPEED, Speed, WIDTHS, Width,
};

/// A switch, or a host adapter as seen through one of its ports.
pub struct Node {
    pub agent: Agent,
    pub info: NodeInfo,
    pub name: String,
    pub is_aggregation_node: bool,
    /// The port that has the LID, capabilities and M_Key: port 0 of a switch, the entry port of a host.
    pub management_info: PortInfo,
    pub switch: Option<SwitchInfo>,
    /// Whether packets to its LID can be expected to arrive.
    pub is_routed: bool,
    /// The flags that make a suggested command start from the same local port, with the same key.
    pub command_flags: String,
}

impl Node {
    pub fn route(&self) -> Option<&DirectedRoute> {
        match &self.agent {
            Agent::Directed(route) => Some(route),
            _ => None,
        }
    }

    pub fn management_port_number(&self) -> u8 {
        if self.info.is_switch {
            0
        } else {
            self.info.entry_port
        }
    }

    pub fn management_port(self: &Arc<Self>) -> NodePort {
        NodePort {
            node: self.clone(),
            number: self.management_port_number(),
            info: self.management_info,
            vendor: None,
        }
    }

    pub fn port_request(&self, number: u8) -> Request {
        Request::get(&self.agent, Attribute::PortInfo, number)
    }
}

#[derive(Clone)]
pub struct NodePort {
    pub node: Arc<Node>,
    pub number: u8,
    pub info: PortInfo,
    pub vendor: Option<VendorPortInfo>,
}

/// The node's GUID and the port's number.
pub type PortKey = (u64, u8);

impl NodePort {
    pub fn key(&self) -> PortKey {
        (self.node.info.guid, self.number)
    }

    /// Port 0 of a switch is inside it, and has no link.
    pub fn is_internal(&self) -> bool {
        self.number == 0
    }

    /// Whether the LID and M_Key fields of this port's own PortInfo mean anything.
    pub fn is_addressable(&self) -> bool {
        !self.node.info.is_switch || self.is_internal()
    }

    /// The PortInfo that holds this port's LID, capabilities and M_Key.
    pub fn identity(&self) -> &PortInfo {
        if self.is_addressable() {
            &self.info
        } else {
            &self.node.management_info
        }
    }

    pub fn widths(&self) -> Choice<Width> {
        let read = |field| WIDTHS.decode(self.info.get(field));
        let supported: BTreeSet<_> = read(PortInfo::WIDTH_SUPPORTED).collect();
        let enabled = match self.info.get(PortInfo::WIDTH_ENABLED) {
            255 => supported.clone(),
            _ => read(PortInfo::WIDTH_ENABLED).collect(),
        };
        let active = if self.info.is_up() {
            read(PortInfo::WIDTH_ACTIVE).max()
        } else {
            None
        };
        Choice {
            supported,
            enabled,
            active,
        }
    }

    /// The speeds on one scale. PortInfo keeps them in three masks (base, extended and XDR), and
    /// FDR10 is in an attribute of the vendor's.
    pub fn speeds(&self) -> Choice<Speed> {
        let info = &self.info;
        let base_supported = info.get(PortInfo::SPEED_SUPPORTED);
        let extended_supported = info.get(PortInfo::EXTENDED_SUPPORTED);
        // All ones in an enabled mask stands for whatever is supported.
        let enabled_mask = |field: mad::Field, supported| match info.get(field) {
            mask if mask == field.max() => supported,
            mask => mask,
        };
        let supported = self.merge_speeds(
            base_supported,
            VendorPortInfo::FDR10_SUPPORTED,
            extended_supported,
            PortInfo::XDR_SUPPORTED,
        );
        let enabled = self.merge_speeds(
            enabled_mask(PortInfo::SPEED_ENABLED, base_supported),
            VendorPortInfo::FDR10_ENABLED,
            enabled_mask(PortInfo::EXTENDED_ENABLED, extended_supported),
            PortInfo::XDR_ENABLED,
        );
        // A link at an extended speed shows a base speed too, so the fastest is the true one.
        let shown = self.merge_speeds(
            info.get(PortInfo::SPEED_ACTIVE),
            VendorPortInfo::FDR10_ACTIVE,
            info.get(PortInfo::EXTENDED_ACTIVE),
            PortInfo::XDR_ACTIVE,
        );
        let active = if info.is_up() {
            shown.last().copied()
        } else {
            None
        };
        Choice {
            supported,
            enabled,
            active,
        }
    }

    fn merge_speeds(
        &self,
        base_mask: u64,
        fdr10: mad::Field,
        extended_mask: u64,
        xdr: mad::Field,
    ) -> BTreeSet<Speed> {
        let mut speeds: BTreeSet<_> = BASE_SPEEDS.decode(base_mask).collect();
        if self.vendor.is_some_and(|vendor| vendor.has(fdr10)) {
            speeds.insert(Speed::Fdr10);
        }
        // The other fields are reserved on a port without the capability.
        if !self.identity().has_extended_speeds() {
            return speeds;
        }
        if extended_mask != NO_EXTENDED_SPEED {
            speeds.extend(EXTENDED_SPEEDS.decode(extended_mask));
        }
        if self.identity().has_xdr() && self.info.get(xdr) & 1 == 1 {
            speeds.insert(Speed::Xdr);
        }
        speeds
    }

    pub fn rate(&self) -> Option<LinkRate> {
        Some(LinkRate::new(self.widths().active?, self.speeds().active?))
    }

    pub fn mtu_bytes(&self) -> Option<u32> {
        mad::mtu_bytes(self.info.get(PortInfo::MTU))
    }

    /// Such as `Active` or `Down (Polling)`.
    pub fn state_text(&self) -> String {
        match (self.info.state(), self.info.physical_state()) {
            (state, mad::PhysicalState::LinkUp) => format!("{state:?}"),
            (state, physical) => format!("{state:?} ({physical:?})"),
        }
    }
}

impl Display for NodePort {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{} port {}", self.node.name, self.number)
    }
}

pub fn guid_text(guid: u64) -> String {
    format!("{guid:#018x}")
}
