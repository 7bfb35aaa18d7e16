//! Two hosts on a switch, answering packets. It indexes bytes itself, so it shares no offset with the code it tests.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use crate::fabric::client::{Arrival, Client, ClientOptions, MadChannel};
pub use crate::fabric::fuzz::local_port;
use crate::model::error::Result;
use crate::model::fabric::mad::{MadAddress, Packet};

/// Indexes of nodes. Each has the LID one above, and each host hangs on the switch port of its index.
pub const SWITCH: usize = 0;
pub const US: usize = 1;
pub const HOST: usize = 2;
pub const SWITCH_LID: u16 = 1;
pub const HOST_LID: u16 = 3;

#[derive(Clone)]
pub struct Node {
    /// PortInfo by port number. A host's entry 0 is unused.
    pub ports: Vec<[u8; 64]>,
    pub guid: u64,
    pub performance_mask: u16,
    pub wide_errors: bool,
    /// Hands performance requests on to this LID and QP.
    pub redirect: Option<(u16, u32)>,
    pub symbol_errors: u64,
    /// Of the default partition.
    pub is_full_member: bool,
}

pub struct Model {
    pub nodes: [Node; 3],
    /// The base speeds at which the host's cable can train.
    pub cable: u8,
    pub enhanced_port_0: bool,
    pub sent: Vec<(MadAddress, Packet)>,
    /// Set replies to lose, after acting on the Set.
    pub lose_set_replies: bool,
    /// The switch port whose link is training, and how many more packets that takes.
    training: Option<(usize, u8)>,
}

#[derive(Clone)]
pub struct Fabric(Arc<Mutex<Model>>);

fn port_info(lid: u8) -> [u8; 64] {
    let mut info = [0; 64];
    (info[17], info[19]) = (lid, if lid == 0 { 0 } else { 2 });
    info[29..32].copy_from_slice(&[3, 3, 2]); // 1x and 4x, running at 4x
    info[32..34].copy_from_slice(&[0x74, 0x52]); // supports SDR to QDR; Active, LinkUp
    info[35..38].copy_from_slice(&[0x47, 0x50, 0x40]); // runs QDR, enables all; MTU 4096; 8 lanes
    (info[41], info[43]) = (5, 0x4c); // MTU 4096; 8 lanes; enforces partitions
    info
}

impl Fabric {
    pub fn new() -> Self {
        let node = |guid, lids: &[u8]| Node {
            ports: lids.iter().map(|&lid| port_info(lid)).collect(),
            guid,
            performance_mask: 0,
            wide_errors: false,
            redirect: None,
            symbol_errors: 0,
            is_full_member: true,
        };
        let mut nodes = [
            node(0xa0, &[1, 0, 0]),
            node(0xb0, &[0, 2]),
            node(0xc0, &[0, 3]),
        ];
        nodes[US].ports[1][23] = 2; // runs the subnet manager
        let model = Model {
            nodes,
            cable: 7,
            enhanced_port_0: false,
            sent: Vec::new(),
            lose_set_replies: false,
            training: None,
        };
        Self(Arc::new(Mutex::new(model)))
    }

    pub fn model(&self) -> MutexGuard<'_, Model> {
        self.0.lock().unwrap()
    }

    pub fn channel(&self) -> impl MadChannel + use<> {
        ModelChannel {
            fabric: self.clone(),
            arrivals: VecDeque::new(),
            current: [0; 256],
        }
    }

    pub fn client(&self, m_key: u64) -> Client {
        Client::over(
            Box::new(self.channel()),
            local_port(),
            ClientOptions {
                m_key,
                ..ClientOptions::default()
            },
        )
    }

    /// The Sets that were sent, of any class.
    pub fn sets(&self) -> Vec<Packet> {
        self.model()
            .sent
            .iter()
            .map(|(_, packet)| *packet)
            .filter(|packet| packet[3] == 2)
            .collect()
    }
}

impl Model {
    /// Trains the link on switch port `number`, and has the subnet manager bring it up.
    pub fn train(&mut self, number: usize) {
        let cable = if number == HOST { self.cable } else { 7 };
        let common = self.nodes[SWITCH].ports[number][35] & self.nodes[number].ports[1][35] & cable;
        self.set_link(number, if common == 0 { (1, 2) } else { (4, 5) });
        for (node, port) in [(SWITCH, number), (number, 1)] {
            let speeds = &mut self.nodes[node].ports[port][35];
            *speeds = 0x10 << common.checked_ilog2().unwrap_or(0) | *speeds & 15;
        }
    }

    fn set_link(&mut self, number: usize, (state, physical): (u8, u8)) {
        for (node, port) in [(SWITCH, number), (number, 1)] {
            let info = &mut self.nodes[node].ports[port];
            (info[32], info[33]) = (info[32] & 0xf0 | state, physical << 4 | info[33] & 15);
        }
    }

    fn is_up(&self, number: usize) -> bool {
        self.nodes[SWITCH].ports[number][33] >> 4 == 5
    }

    fn reaches(&self, node: usize) -> bool {
        node == US || self.is_up(US) && (node == SWITCH || self.is_up(node))
    }

    fn answer(&mut self, to: &MadAddress, request: &Packet) -> Option<Packet> {
        match self.training.take() {
            Some((number, 0)) => self.train(number),
            other => self.training = other.map(|(number, left)| (number, left - 1)),
        }
        let node = match (request[1], &request[129..129 + usize::from(request[7])]) {
            (0x81, [] | [1, 1]) => US,
            (0x81, [1]) => SWITCH,
            (0x81, [1, 2]) => HOST,
            (0x81, route) => panic!("no such route: {route:?}"),
            _ => usize::from(to.lid - 1),
        };
        self.reaches(node).then_some(())?;
        let mut reply = *request;
        reply[3] = 0x81;
        let status = if request[1] == 4 {
            self.performance(node, to, &mut reply)
        } else {
            assert_eq!(
                (to.qp, request[6]),
                (0, 0),
                "subnet management goes to QP 0, with the hop pointer at 0"
            );
            assert!(
                request[1] == 1 || to.lid == 0xffff && request[32..36] == [0xff; 4],
                "LIDs must be permissive"
            );
            self.subnet(node, request, &mut reply[64..128])? | u16::from(request[1] & 0x80) << 8
        };
        reply[4..6].copy_from_slice(&status.to_be_bytes());
        (self.reaches(node) && !(request[3] == 2 && self.lose_set_replies)).then_some(reply)
    }

    fn subnet(&mut self, node: usize, request: &Packet, data: &mut [u8]) -> Option<u16> {
        let is_set = request[3] == 2;
        let number = usize::from(request[23]);
        let management_port = if node == SWITCH { 0 } else { 1 };
        let management_info = self.nodes[node].ports[management_port];
        let has_key = management_info[..8] == [0; 8] || management_info[..8] == request[24..32];
        let protection = management_info[34] >> 6;
        if !has_key && (is_set || protection >= 2) {
            return None;
        }
        match u16::from_be_bytes([request[16], request[17]]) {
            0x10 => data[..4].copy_from_slice([b"leaf", b"ours", b"host"][node]),
            0x11 => {
                (data[2], data[3], data[36]) = if node == SWITCH { (2, 2, 1) } else { (1, 1, 1) };
                data[12..20].copy_from_slice(&self.nodes[node].guid.to_be_bytes());
                data[20..28].copy_from_slice(&(node as u64 + 1).to_be_bytes());
            }
            0x12 => (data[7], data[16]) = (3, u8::from(self.enhanced_port_0) << 3),
            0x16 => {
                let membership = u8::from(self.nodes[node].is_full_member) << 7;
                data[..2].copy_from_slice(&[membership | 0x7f, 0xff]);
            }
            0x19 => data[..4].copy_from_slice(&[255, 0, 1, 2]),
            0x20 => data[20] = 3,
            0x15 => {
                if is_set {
                    self.set_port_info(node, number, data, request[20] & 0x80 != 0);
                }
                data.copy_from_slice(&self.nodes[node].ports[number]);
                if !has_key && protection == 1 {
                    data[..8].fill(0);
                }
            }
            _ => return Some(3 << 2),
        }
        Some(0)
    }

    /// Masks are stored, and apply only when the link trains.
    fn set_port_info(
        &mut self,
        node: usize,
        number: usize,
        new: &[u8],
        knows_extended_speeds: bool,
    ) {
        let info = &mut self.nodes[node].ports[number];
        for kept in [0..20, 26..28, 34..35, 36..37, 43..44] {
            info[kept.clone()].copy_from_slice(&new[kept]);
        }
        for (byte, bits) in [
            (29, 255),
            (35, 15),
            (63, if knows_extended_speeds { 31 } else { 0 }),
        ] {
            if new[byte] & bits != 0 {
                info[byte] = info[byte] & !bits | new[byte] & bits;
            }
        }
        match new[33] >> 4 {
            2 => {
                self.set_link(number, (1, 2));
                self.training = Some((number, 1));
            }
            3 => self.set_link(number, (1, 3)),
            _ => {}
        }
    }

    fn performance(&mut self, index: usize, to: &MadAddress, packet: &mut Packet) -> u16 {
        let attribute = packet[17];
        let node = &self.nodes[index];
        let data = &mut packet[64..];
        if to.qp == 1 && node.redirect.is_none() {
            assert_eq!(to.q_key, 0x8001_0000);
        }
        if let Some((lid, qp)) = node.redirect.filter(|&(_, qp)| to.qp != qp || qp == 1) {
            data[25] = 0x30; // SL 3
            data[28..32].copy_from_slice(&[0, lid as u8, 0x80, 0x05]);
            data[32..40].copy_from_slice(&(u64::from(qp) << 32 | 0x1234).to_be_bytes());
            packet[17] = 1;
            return 2;
        }
        let lacks_port = match data[1] {
            0 => !(index == SWITCH && self.enhanced_port_0),
            255 => node.performance_mask & 1 << 8 == 0,
            _ => false,
        };
        match attribute {
            _ if lacks_port => return 7 << 2,
            0x01 => {
                data[2..4].copy_from_slice(&node.performance_mask.to_be_bytes());
                data[7] = u8::from(node.wide_errors) << 6;
            }
            0x12 => {
                data[4..6].copy_from_slice(&(node.symbol_errors.min(0xffff) as u16).to_be_bytes());
                data[24..28].fill(0xff); // PortXmitData has stopped
                data[40..44].fill(0x11); // PortXmitWait, or rubbish where there is none
            }
            0x1d if node.performance_mask & 3 << 9 != 0 => {
                data[8..16].copy_from_slice(&(1u64 << 40).to_be_bytes());
                if node.wide_errors {
                    data[72..80].copy_from_slice(&node.symbol_errors.to_be_bytes());
                }
            }
            _ => return 3 << 2,
        }
        0
    }
}

struct ModelChannel {
    fabric: Fabric,
    /// Each with whether it timed out.
    arrivals: VecDeque<(Packet, bool)>,
    current: Packet,
}

impl MadChannel for ModelChannel {
    fn send(&mut self, to: &MadAddress, packet: &Packet, _: Duration) -> Result<()> {
        let mut model = self.fabric.model();
        model.sent.push((*to, *packet));
        self.arrivals.push_back(
            model
                .answer(to, packet)
                .map_or((*packet, true), |reply| (reply, false)),
        );
        Ok(())
    }

    /// As the kernel does, replaces the high half of the transaction id and returns only a lost request's header.
    fn receive(&mut self, _: Duration) -> Result<Option<Arrival<'_>>> {
        let Some((packet, timed_out)) = self.arrivals.pop_back() else {
            return Ok(None);
        };
        self.current = packet;
        self.current[8..12].fill(0xab);
        Ok(Some(Arrival {
            packet: &self.current[..if timed_out { 24 } else { 256 }],
            timed_out,
        }))
    }
}
