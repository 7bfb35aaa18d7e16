//! The bytes that one message puts on a link, headers and framing included.

use crate::model::plan::Settings;
use crate::model::report::{GidType, LinkLayer, RailRecord};
use crate::model::spec::{Transport, Verb};

/// Preamble, header, checksum and the gap between frames.
const ETHERNET: f64 = 8.0 + 14.0 + 4.0 + 12.0;
/// InfiniBand's local route header and variant checksum.
const LOCAL_ROUTE: f64 = 8.0 + 2.0;
const GRH: f64 = 40.0;
const UDP: f64 = 8.0;
/// The base transport header and invariant checksum.
const TRANSPORT: f64 = 12.0 + 4.0;
/// TCP, MPA's length and checksum, and a tagged DDP header.
const IWARP: f64 = 20.0 + 6.0 + 14.0;
const REMOTE_ADDRESS: f64 = 16.0;
const ATOMIC_REQUEST: f64 = 28.0;
const DATAGRAM: f64 = 8.0;
const IMMEDIATE: f64 = 4.0;
const ACKNOWLEDGEMENT: f64 = 4.0;

#[derive(Clone, Copy)]
pub struct Message {
    /// From the end that posts it.
    pub out_bytes: f64,
    /// Back to that end, without plain acknowledgements, of which a device may send few.
    pub back_bytes: f64,
    pub acknowledgement_bytes: f64,
}

pub fn message(plan: &Settings, rail: &RailRecord, size_bytes: u32) -> Message {
    let header = packet_header(rail);
    let mtu = match rail.adapter.netdev_mtu_bytes {
        Some(netdev_mtu) if rail.iwarp => f64::from(netdev_mtu) - (header - ETHERNET),
        _ => f64::from(plan.mtu_bytes),
    };
    let size = f64::from(size_bytes);
    let packets = (size / mtu.max(1.0)).ceil().max(1.0);
    let data = (size / 4.0).ceil() * 4.0 + packets * header;
    let immediate = if plan.immediate { IMMEDIATE } else { 0.0 };
    let (out_bytes, back_bytes) = match plan.verb {
        Verb::Send if plan.transport == Transport::Ud => (data + DATAGRAM + immediate, 0.0),
        Verb::Send => (data + immediate, 0.0),
        Verb::Write => (data + REMOTE_ADDRESS + immediate, 0.0),
        // The first and last packets of the answer acknowledge the request.
        Verb::Read => (
            header + REMOTE_ADDRESS,
            data + ACKNOWLEDGEMENT * packets.min(2.0),
        ),
        Verb::Atomic => (header + ATOMIC_REQUEST, data + ACKNOWLEDGEMENT),
    };
    Message {
        out_bytes,
        back_bytes,
        acknowledgement_bytes: header + ACKNOWLEDGEMENT,
    }
}

fn packet_header(rail: &RailRecord) -> f64 {
    let ip = if rail
        .path
        .gid
        .is_some_and(|gid| gid.to_ipv4_mapped().is_none())
    {
        40.0
    } else {
        20.0
    };
    match rail.link_layer {
        LinkLayer::Infiniband => {
            LOCAL_ROUTE
                + TRANSPORT
                + if rail.path.gid_index.is_some() {
                    GRH
                } else {
                    0.0
                }
        }
        LinkLayer::Ethernet if rail.iwarp => ETHERNET + 20.0 + IWARP,
        LinkLayer::Ethernet if rail.gid_type == Some(GidType::RoceV1) => ETHERNET + GRH + TRANSPORT,
        LinkLayer::Ethernet => ETHERNET + ip + UDP + TRANSPORT,
    }
}
