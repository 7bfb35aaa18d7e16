//! Nodes and their ports as read from the fabric.

use std::collections::BTreeSet;
use std::fmt::{self, Display};
use std::sync::Arc;

use super::client::{Answer, Client};
use super::wire::{
    self, Agent, Attribute, NodeInfo, PortInfo, Request, Route, SwitchInfo, VendorPortInfo,
};
use crate::model::error::Result;
use crate::model::ib_rates::{
    BASE_SPEEDS, Choice, EXTENDED_SPEEDS, LinkRate, NO_EXTENDED_SPEED, Speed, WIDTHS, Width,
};
use crate::model::report::Finding;

/// A switch, or a host adapter as seen through one of its ports.
pub struct Node {
    pub agent: Agent,
    pub info: NodeInfo,
    pub name: String,
    /// The port that has the LID, capabilities and M_Key: port 0 of a switch, the entry port of a host.
    pub home: PortInfo,
    pub switch: Option<SwitchInfo>,
    /// Whether packets to its LID can be expected to arrive.
    pub is_routed: bool,
    /// The flags that make a suggested command start from the same local port, with the same key.
    flags: String,
}

impl Node {
    pub fn read_all(
        client: &mut Client,
        found: Vec<(Agent, NodeInfo)>,
    ) -> Result<Vec<Answer<Arc<Self>>>> {
        let mut requests = Vec::new();
        for (agent, info) in &found {
            requests.push(Request::get(agent, Attribute::NodeDescription, 0u8));
            requests.push(Request::get(
                agent,
                Attribute::PortInfo,
                if info.is_switch { 0 } else { info.entry },
            ));
            requests.extend(
                info.is_switch
                    .then(|| Request::get(agent, Attribute::SwitchInfo, 0u8)),
            );
        }
        let mut answers = client.ask_all(&requests)?.into_iter();
        let mut next = || answers.next().expect("one answer for each request");
        let mut flags = String::new();
        if client.options.device.is_some() || client.options.port.is_some() {
            flags += &format!(" -C {} -P {}", client.local.device, client.local.number);
        }
        if client.options.m_key != 0 {
            flags += " -y ask";
        }
        let nodes = found.into_iter().map(|(agent, info)| {
            let (description, home, switch) = (next(), next(), info.is_switch.then(&mut next));
            let home = PortInfo::decode(&home?);
            let switch = switch.transpose()?.as_ref().map(SwitchInfo::decode);
            let name = description
                .ok()
                .as_ref()
                .map(wire::node_description)
                .filter(|name| !name.is_empty());
            let name = name.unwrap_or_else(|| guid_text(info.guid));
            let is_routed = client.local.is_active()
                && home.lid().is_some()
                && (info.is_switch || home.is_active());
            Ok(Arc::new(Self {
                agent,
                info,
                name,
                home,
                switch,
                is_routed,
                flags: flags.clone(),
            }))
        });
        Ok(nodes.collect())
    }

    pub fn read(client: &mut Client, agent: Agent) -> Result<Answer<Arc<Self>>> {
        match client.ask(Request::get(&agent, Attribute::NodeInfo, 0u8))? {
            Ok(data) => {
                Ok(Self::read_all(client, vec![(agent, NodeInfo::decode(&data))])?.remove(0))
            }
            Err(failure) => Ok(Err(failure)),
        }
    }

    pub fn route(&self) -> Option<&Route> {
        match &self.agent {
            Agent::Directed(route) => Some(route),
            _ => None,
        }
    }

    pub fn home_number(&self) -> u8 {
        if self.info.is_switch {
            0
        } else {
            self.info.entry
        }
    }

    pub fn home_port(self: &Arc<Self>) -> Port {
        Port {
            node: self.clone(),
            number: self.home_number(),
            info: self.home,
            vendor: None,
        }
    }

    pub fn port_request(&self, number: u8) -> Request {
        Request::get(&self.agent, Attribute::PortInfo, number)
    }

    /// Reads one port afresh, FDR10 included.
    pub fn read_port(self: &Arc<Self>, client: &mut Client, number: u8) -> Result<Answer<Port>> {
        let mut port = match client.ask(self.port_request(number))? {
            Ok(data) => Port {
                node: self.clone(),
                number,
                info: PortInfo::decode(&data),
                vendor: None,
            },
            Err(failure) => return Ok(Err(failure)),
        };
        read_fdr10(client, [&mut port])?;
        Ok(Ok(port))
    }
}

#[derive(Clone)]
pub struct Port {
    pub node: Arc<Node>,
    pub number: u8,
    pub info: PortInfo,
    pub vendor: Option<VendorPortInfo>,
}

/// The node's GUID and the port's number.
pub type PortKey = (u64, u8);

impl Port {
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
            &self.node.home
        }
    }

    pub fn widths(&self) -> Choice<Width> {
        let read = |field| WIDTHS.decode(self.info.get(field));
        let supported: BTreeSet<_> = read(PortInfo::WIDTH_SUPPORTED).collect();
        let enabled = match self.info.get(PortInfo::WIDTH_ENABLED) {
            255 => supported.clone(),
            _ => read(PortInfo::WIDTH_ENABLED).collect(),
        };
        Choice {
            supported,
            enabled,
            active: read(PortInfo::WIDTH_ACTIVE)
                .max()
                .filter(|_| self.info.is_up()),
        }
    }

    /// The base, vendor and extended fields as one scale.
    pub fn speeds(&self) -> Choice<Speed> {
        let info = &self.info;
        let merge = |base, fdr10, extended, xdr| -> BTreeSet<Speed> {
            let has_extended = self.identity().has_extended_speeds();
            let extended = if has_extended && extended != NO_EXTENDED_SPEED {
                extended
            } else {
                0
            };
            let fdr10 = self
                .vendor
                .is_some_and(|vendor| vendor.has(fdr10))
                .then_some(Speed::Fdr10);
            let xdr = (has_extended && self.identity().has_xdr() && info.get(xdr) & 1 == 1)
                .then_some(Speed::Xdr);
            BASE_SPEEDS
                .decode(base)
                .chain(fdr10)
                .chain(EXTENDED_SPEEDS.decode(extended))
                .chain(xdr)
                .collect()
        };
        let (base, extended) = (
            info.get(PortInfo::SPEED_SUPPORTED),
            info.get(PortInfo::EXTENDED_SUPPORTED),
        );
        // All ones in an enabled mask stands for whatever is supported.
        let enabled = |field: wire::Field, supported| match info.get(field) {
            mask if mask == field.max() => supported,
            mask => mask,
        };
        let active = merge(
            info.get(PortInfo::SPEED_ACTIVE),
            VendorPortInfo::FDR10_ACTIVE,
            info.get(PortInfo::EXTENDED_ACTIVE),
            PortInfo::XDR_ACTIVE,
        );
        Choice {
            supported: merge(
                base,
                VendorPortInfo::FDR10_SUPPORTED,
                extended,
                PortInfo::XDR_SUPPORTED,
            ),
            enabled: merge(
                enabled(PortInfo::SPEED_ENABLED, base),
                VendorPortInfo::FDR10_ENABLED,
                enabled(PortInfo::EXTENDED_ENABLED, extended),
                PortInfo::XDR_ENABLED,
            ),
            active: active.last().copied().filter(|_| info.is_up()),
        }
    }

    pub fn rate(&self) -> Option<LinkRate> {
        Some(LinkRate::new(self.widths().active?, self.speeds().active?))
    }

    pub fn mtu_bytes(&self) -> Option<u32> {
        wire::mtu_bytes(self.info.get(PortInfo::MTU))
    }

    /// Such as `Active` or `Down (Polling)`.
    pub fn state_text(&self) -> String {
        match (self.info.state(), self.info.physical_state()) {
            (state, wire::PhysicalState::LinkUp) => format!("{state:?}"),
            (state, physical) => format!("{state:?} ({physical:?})"),
        }
    }

    /// The command line that runs `operations` on this port.
    pub fn command(&self, operations: &str) -> String {
        match self.node.home.lid() {
            Some(lid) if self.node.is_routed => self.command_to(&lid, operations),
            _ => self.directed_command(operations),
        }
    }

    /// The same by the route that reached it, which works whatever the forwarding tables say.
    pub fn directed_command(&self, operations: &str) -> String {
        match self.node.route() {
            Some(route) => self.command_to(&format_args!("-D {route}"), operations),
            None => self.command_to(&self.node.agent.envelope().lid, operations),
        }
    }

    fn command_to(&self, destination: &dyn Display, operations: &str) -> String {
        format!(
            "`rdmabench port{} {destination} {} {operations}`",
            self.node.flags, self.number
        )
    }

    /// A finding about this port.
    pub fn finding(
        &self,
        code: &'static str,
        message: impl Into<String>,
        advice: impl Into<String>,
    ) -> Finding {
        self.finding_with(None, code, message.into(), advice.into())
    }

    /// The message ends in addresses, since nodes often share one factory-set description.
    pub fn finding_with(
        &self,
        peer: Option<&Self>,
        code: &'static str,
        message: String,
        advice: String,
    ) -> Finding {
        let address = |port: &Self| match port.identity().lid() {
            Some(lid) => format!("LID {lid}"),
            None => format!("GUID {}", guid_text(port.node.info.guid)),
        };
        let addresses: Vec<_> = std::iter::once(self).chain(peer).map(address).collect();
        Finding::new(
            code,
            format!("{message} [{}]", addresses.join(", ")),
            advice,
        )
        .with("node", self.node.name.as_str())
        .with("node_guid", guid_text(self.node.info.guid))
        .with("port", self.number)
        .with("lid", self.identity().lid())
        .with("route", self.node.route().map(Route::to_string))
    }
}

impl Display for Port {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{} port {}", self.node.name, self.number)
    }
}

/// Adds the vendor's attribute to the ports that have it. Without it, FDR10 reads as QDR.
pub fn read_fdr10<'a>(
    client: &mut Client,
    ports: impl IntoIterator<Item = &'a mut Port>,
) -> Result<()> {
    let ports: Vec<_> = ports
        .into_iter()
        .filter(|port| port.node.info.knows_fdr10() && !port.is_internal())
        .collect();
    let requests: Vec<_> = ports
        .iter()
        .map(|port| Request::get(&port.node.agent, Attribute::VendorPortInfo, port.number))
        .collect();
    for (port, answer) in ports.into_iter().zip(client.ask_all(&requests)?) {
        port.vendor = answer.ok().as_ref().map(VendorPortInfo::decode);
    }
    Ok(())
}

pub fn guid_text(guid: u64) -> String {
    format!("{guid:#018x}")
}
