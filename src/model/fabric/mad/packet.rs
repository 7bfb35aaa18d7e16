//! The headers of requests and replies.

use super::{DirectedRoute, Field};

pub const PACKET_BYTES: usize = 256;
pub type Packet = [u8; PACKET_BYTES];

/// A reply's attribute. Subnet management fills only the first 64 bytes.
pub type Data = [u8; 192];
pub const SMP_DATA_BYTES: usize = 64;

const HEADER_BYTES: usize = 24;
const BASE_VERSION: Field = Field::at(0, 8);
const CLASS: Field = Field::at(8, 8);
const CLASS_VERSION: Field = Field::at(16, 8);
const METHOD: Field = Field::at(24, 8);
/// Leaves out the top bit, which is the direction of a directed packet.
const STATUS: Field = Field::at(33, 15);
const HOP_COUNT: Field = Field::at(56, 8);
/// The low half of the transaction id. The kernel overwrites the high half.
const TRANSACTION: Field = Field::at(96, 32);
const ATTRIBUTE: Field = Field::at(128, 16);
const MODIFIER: Field = Field::at(160, 32);
const M_KEY: Field = Field::at(192, 64);
const DIRECTED_LIDS: Field = Field::at(256, 32);
const COMPONENT_MASK: Field = Field::at(384, 64);
const INITIAL_PATH: usize = 128;

const GET: u64 = 0x01;
const SET: u64 = 0x02;
const GET_RESPONSE: u64 = 0x81;
const BUSY: u16 = 1;
const REDIRECT: u16 = 2;

const PERMISSIVE_LID: u16 = 0xffff;
const GENERAL_SERVICES_Q_KEY: u32 = 0x8001_0000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    Routed = 0x01,
    Administration = 0x03,
    Performance = 0x04,
    Directed = 0x81,
}

impl Class {
    pub const ALL: [Self; 4] = [
        Self::Routed,
        Self::Administration,
        Self::Performance,
        Self::Directed,
    ];

    /// Whether it travels on QP 0 and VL15. The other classes are general services, on QP 1.
    pub fn is_subnet_management(self) -> bool {
        matches!(self, Self::Routed | Self::Directed)
    }

    pub fn version(self) -> u8 {
        if self == Self::Administration { 2 } else { 1 }
    }

    fn data(self) -> std::ops::Range<usize> {
        match self {
            Self::Routed | Self::Directed => 64..128,
            Self::Performance => 64..256,
            Self::Administration => 56..248,
        }
    }
}

/// The management agent that a request is for.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Agent {
    Directed(DirectedRoute),
    Routed(u16),
    Performance(u16),
    /// `components` has a bit for each field of the record that must match.
    Administrator {
        lid: u16,
        sl: u8,
        components: u64,
    },
}

/// What the adapter needs to deliver a packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MadAddress {
    pub class: Class,
    pub lid: u16,
    pub qp: u32,
    pub q_key: u32,
    pub sl: u8,
    /// None is the default partition.
    pub p_key: Option<u16>,
}

impl Agent {
    pub fn address(&self) -> MadAddress {
        let (class, lid, sl) = match *self {
            Self::Directed(_) => (Class::Directed, PERMISSIVE_LID, 0),
            Self::Routed(lid) => (Class::Routed, lid, 0),
            Self::Performance(lid) => (Class::Performance, lid, 0),
            Self::Administrator { lid, sl, .. } => (Class::Administration, lid, sl),
        };
        let (qp, q_key) = match class {
            Class::Directed | Class::Routed => (0, 0),
            Class::Performance | Class::Administration => (1, GENERAL_SERVICES_Q_KEY),
        };
        MadAddress {
            class,
            lid,
            qp,
            q_key,
            sl,
            p_key: None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Attribute {
    ClassPortInfo,
    NodeDescription,
    NodeInfo,
    NodeRecord,
    SwitchInfo,
    PortInfo,
    PKeyTable,
    ForwardingTable,
    SmInfo,
    /// Mellanox's ExtendedPortInfo, which holds FDR10.
    VendorPortInfo,
    PortCounters,
    PortCountersExtended,
}

impl Attribute {
    fn id(self) -> u64 {
        match self {
            Self::ClassPortInfo => 0x01,
            Self::NodeDescription => 0x10,
            Self::NodeInfo | Self::NodeRecord => 0x11,
            Self::SwitchInfo | Self::PortCounters => 0x12,
            Self::PortInfo => 0x15,
            Self::PKeyTable => 0x16,
            Self::ForwardingTable => 0x19,
            Self::PortCountersExtended => 0x1d,
            Self::SmInfo => 0x20,
            Self::VendorPortInfo => 0xff90,
        }
    }
}

#[derive(Clone, Debug)]
pub struct Request {
    pub agent: Agent,
    pub attribute: Attribute,
    pub modifier: u32,
    /// The start of the attribute. The rest is zero.
    pub data: Vec<u8>,
    pub is_set: bool,
}

impl Request {
    pub fn get(agent: &Agent, attribute: Attribute, modifier: impl Into<u32>) -> Self {
        Self {
            agent: agent.clone(),
            attribute,
            modifier: modifier.into(),
            data: Vec::new(),
            is_set: false,
        }
    }

    pub fn set(agent: &Agent, attribute: Attribute, modifier: impl Into<u32>, data: &[u8]) -> Self {
        Self {
            is_set: true,
            ..Self::get(agent, attribute, modifier).with(data)
        }
    }

    pub fn with(self, data: &[u8]) -> Self {
        Self {
            data: data.into(),
            ..self
        }
    }

    pub fn encode(&self, transaction: u32, m_key: u64) -> Packet {
        let class = self.agent.address().class;
        let mut packet = [0; PACKET_BYTES];
        BASE_VERSION.set(&mut packet, 1);
        CLASS.set(&mut packet, class as u64);
        CLASS_VERSION.set(&mut packet, class.version().into());
        METHOD.set(&mut packet, if self.is_set { SET } else { GET });
        TRANSACTION.set(&mut packet, transaction.into());
        ATTRIBUTE.set(&mut packet, self.attribute.id());
        MODIFIER.set(&mut packet, self.modifier.into());
        packet[class.data()][..self.data.len()].copy_from_slice(&self.data);
        match &self.agent {
            Agent::Directed(route) => {
                let ports = route.ports();
                M_KEY.set(&mut packet, m_key);
                HOP_COUNT.set(&mut packet, ports.len() as u64);
                DIRECTED_LIDS.set(&mut packet, u64::MAX);
                packet[INITIAL_PATH + 1..][..ports.len()].copy_from_slice(ports);
            }
            Agent::Routed(_) => M_KEY.set(&mut packet, m_key),
            Agent::Performance(_) => {}
            Agent::Administrator { components, .. } => COMPONENT_MASK.set(&mut packet, *components),
        }
        packet
    }

    /// Reads `packet` as the reply to this request.
    pub fn decode_reply(&self, packet: &[u8]) -> Reply {
        let class = self.agent.address().class;
        // Only the subnet administrator may end a packet with its record.
        let end = if class == Class::Administration {
            packet.len().min(class.data().end)
        } else {
            class.data().end
        };
        let Some(body) = packet.get(class.data().start..end) else {
            return Reply::Malformed;
        };
        let header = [BASE_VERSION, CLASS, METHOD].map(|field| field.get(packet));
        if header != [1, class as u64, GET_RESPONSE] {
            return Reply::Malformed;
        }
        let mut data = [0; size_of::<Data>()];
        data[..body.len()].copy_from_slice(body);
        match STATUS.get(packet) as u16 {
            0 if ATTRIBUTE.get(packet) == self.attribute.id() => Reply::Data(data),
            0 => Reply::Malformed,
            status if status & BUSY != 0 => Reply::Busy,
            status
                if status & REDIRECT != 0
                    && matches!(class, Class::Performance | Class::Administration) =>
            {
                Reply::Redirect(redirection(class, &data))
            }
            status => Reply::Rejected(status),
        }
    }
}

#[derive(Debug, PartialEq)]
pub enum Reply {
    Data(Data),
    Busy,
    Redirect(MadAddress),
    Rejected(u16),
    Malformed,
}

/// Works on a bare header too, which is all that the kernel hands back of a request that timed out.
pub fn transaction(packet: &[u8]) -> Option<u32> {
    (packet.len() >= HEADER_BYTES).then(|| TRANSACTION.get(packet) as u32)
}

fn redirection(class: Class, class_port_info: &Data) -> MadAddress {
    let field = |offset, bits| Field::at(offset, bits).get(class_port_info);
    MadAddress {
        class,
        sl: field(200, 4) as u8,
        lid: field(224, 16) as u16,
        p_key: Some(field(240, 16) as u16).filter(|&key| key != 0),
        qp: field(264, 24) as u32,
        q_key: field(288, 32) as u32,
    }
}
