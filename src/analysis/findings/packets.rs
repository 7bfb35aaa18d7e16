//! The bytes that one message puts on a link, headers and framing included.

use crate::model::plan::Settings;
use crate::model::report::{GidType, LinkLayer, RailRecord};
use crate::model::spec::{Transport, Verb};

// InfiniBand's headers and checksums, in bytes. RoCE uses all but the LRH and VCRC.
const LRH: f64 = 8.0;
const GRH: f64 = 40.0;
const BTH: f64 = 12.0;
const RETH: f64 = 16.0;
const ATOMIC_ETH: f64 = 28.0;
const DETH: f64 = 8.0;
const XRC_ETH: f64 = 4.0;
const AETH: f64 = 4.0;
const IMM_DT: f64 = 4.0;
const ICRC: f64 = 4.0;
const VCRC: f64 = 2.0;

/// Preamble, header, FCS and the gap between frames.
const ETHERNET: f64 = 8.0 + 14.0 + 4.0 + 12.0;
const IPV4: f64 = 20.0;
const IPV6: f64 = 40.0;
const UDP: f64 = 8.0;
const TCP: f64 = 20.0;
/// iWARP's framing: a length and a CRC.
const MPA: f64 = 6.0;
const TAGGED_DDP: f64 = 14.0;

#[derive(Clone, Copy)]
pub struct MessageBytes {
    /// From the end that posts the message.
    pub request: f64,
    /// Back to that end. Plain ACKs are left out, since a device may send few of them.
    pub response: f64,
    /// The size of one plain ACK.
    pub ack: f64,
}

pub fn message_bytes(plan: &Settings, rail: &RailRecord, size_bytes: u32) -> MessageBytes {
    let per_packet = packet_overhead(rail);
    let payload_per_packet = match rail.adapter.netdev_mtu_bytes {
        // iWARP has no path MTU. It fills TCP segments, whose headers count toward the netdev's MTU.
        Some(netdev_mtu) if rail.iwarp => f64::from(netdev_mtu) - (per_packet - ETHERNET),
        _ => f64::from(plan.mtu_bytes),
    };
    let size = f64::from(size_bytes);
    let packets = (size / payload_per_packet.max(1.0)).ceil().max(1.0);
    let padded_size = (size / 4.0).ceil() * 4.0;
    let data = padded_size + packets * per_packet;
    let immediate = if plan.immediate { IMM_DT } else { 0.0 };
    let request_packets = if plan.verb.fetches() { 1.0 } else { packets };
    let addressing = match plan.transport {
        Transport::Ud => DETH,
        Transport::Xrc => XRC_ETH * request_packets,
        // DC's headers are not published. Leaving them out keeps a ceiling an upper bound.
        Transport::Rc | Transport::Uc | Transport::Dc | Transport::Srd => 0.0,
    };
    let request = match plan.verb {
        Verb::Send => data + immediate,
        Verb::Write => data + RETH + immediate,
        Verb::Read => per_packet + RETH,
        Verb::Atomic => per_packet + ATOMIC_ETH,
    };
    let response = match plan.verb {
        Verb::Send | Verb::Write => 0.0,
        // Only the first and last packets of a read response carry an AETH.
        Verb::Read => data + AETH * packets.min(2.0),
        Verb::Atomic => data + AETH,
    };
    MessageBytes {
        request: request + addressing,
        response,
        ack: per_packet + AETH,
    }
}

/// As [`message_bytes`], for a ceiling, which must not be too low. SRD's headers and packet size are not published.
pub fn least_message_bytes(plan: &Settings, rail: &RailRecord, size_bytes: u32) -> MessageBytes {
    if plan.transport != Transport::Srd {
        return message_bytes(plan, rail, size_bytes);
    }
    MessageBytes {
        request: size_bytes.into(),
        response: 0.0,
        ack: 0.0,
    }
}

/// What every packet carries besides its payload, whatever its opcode.
fn packet_overhead(rail: &RailRecord) -> f64 {
    let is_ipv6 = rail
        .path
        .gid
        .is_some_and(|gid| gid.to_ipv4_mapped().is_none());
    match rail.link_layer {
        LinkLayer::Infiniband if rail.path.gid_index.is_some() => LRH + GRH + BTH + ICRC + VCRC,
        LinkLayer::Infiniband => LRH + BTH + ICRC + VCRC,
        LinkLayer::Ethernet if rail.iwarp => ETHERNET + IPV4 + TCP + MPA + TAGGED_DDP,
        LinkLayer::Ethernet if rail.gid_type == Some(GidType::RoceV1) => {
            ETHERNET + GRH + BTH + ICRC
        }
        LinkLayer::Ethernet if is_ipv6 => ETHERNET + IPV6 + UDP + BTH + ICRC,
        LinkLayer::Ethernet => ETHERNET + IPV4 + UDP + BTH + ICRC,
    }
}
