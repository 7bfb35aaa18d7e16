//! The most payload that a run's links could carry.

use super::{RailEnd, packets, rail_ends, rate, sides};
use crate::model::plan::Settings;
use crate::model::report::facts::{Ceiling, PcieLink};
use crate::model::report::{Outcome, RailRecord, Run};
use crate::model::spec::{Direction, Metric};
use crate::text::number::rough;

/// The largest PCIe payload in common use, so that the limit errs upward.
const PCIE_PAYLOAD_BYTES: f64 = 512.0;
const PCIE_PACKET_OVERHEAD_BYTES: f64 = 24.0;
/// How far a measurement may pass a limit before the limit is taken to be false.
const TOLERANCE: f64 = 1.05;

struct Limit {
    gbit_per_s: f64,
    name: String,
}

/// None for a latency test.
pub fn ceiling(run: &Run, outcome: &Outcome) -> Option<Ceiling> {
    let plan = run.settings.as_ref()?;
    if plan.metric != Metric::Bandwidth {
        return None;
    }
    if let Some(port) = rail_ends(run).find(|port| port.rail.adapter.software) {
        return Some(unknown(format!(
            "{} is a software device, which has no true rate",
            port.name()
        )));
    }
    let rails = run.local.as_ref()?.rails.len();
    let Some(limit) = limit_of_all_rails(run, plan, rails, outcome.size_bytes) else {
        return Some(unknown("no link rate is known".into()));
    };
    let Limit {
        gbit_per_s,
        mut name,
    } = limit;
    let arrived = outcome.arrived_gbit_per_s();
    if arrived.is_some_and(|arrived| arrived > gbit_per_s * TOLERANCE) {
        let claimed = rough(gbit_per_s);
        return Some(unknown(format!(
            "the run passed the {claimed} Gb/s of {name}, so that is not the true limit"
        )));
    }
    let mut peers_rails = run.remote.iter().flat_map(|end| &end.rails);
    if peers_rails.all(|rail| rail.adapter.link_gbit_per_s.is_none()) {
        name += "; the peer's links are unknown";
    }
    Some(Ceiling {
        gbit_per_s: Some(gbit_per_s),
        reached_percent: arrived.map(|arrived| arrived / gbit_per_s * 100.0),
        limit: name,
    })
}

fn unknown(reason: String) -> Ceiling {
    Ceiling {
        limit: reason,
        ..Ceiling::default()
    }
}

/// The sum of each rail's lowest limit. None unless every rail has one.
fn limit_of_all_rails(run: &Run, plan: &Settings, rails: usize, size_bytes: u32) -> Option<Limit> {
    if rails == 0 {
        return None;
    }
    let mut gbit_per_s = 0.0;
    let mut names = Vec::new();
    for index in 0..rails {
        let limit = lowest_limit(run, plan, index, size_bytes)?;
        gbit_per_s += limit.gbit_per_s;
        names.push(limit.name);
    }
    names.dedup();
    Some(Limit {
        gbit_per_s,
        name: names.join(" and "),
    })
}

/// The lowest of the network links and PCIe links at both ends of one rail.
fn lowest_limit(run: &Run, plan: &Settings, index: usize, size_bytes: u32) -> Option<Limit> {
    let ports: Vec<RailEnd> = sides(run)
        .filter_map(|side| side.rail_ends().nth(index))
        .collect();
    let is_loopback = matches!(ports[..], [one, other] if one.is_same_port(other));
    let both_ways = plan.direction == Direction::Both;
    let size = f64::from(size_bytes);
    let mut limits = Vec::new();

    // Loopback traffic never leaves the adapter.
    if !is_loopback {
        let bytes = packets::least_message_bytes(plan, ports.first()?.rail, size_bytes);
        // When both ends post, requests and responses spread over both directions of the link.
        let bytes_per_direction = if both_ways {
            (bytes.request + bytes.response) / 2.0
        } else {
            bytes.request.max(bytes.response)
        };
        let payload_share = size / bytes_per_direction;
        limits.extend(
            ports
                .iter()
                .filter_map(|&port| link_limit(port, plan, payload_share)),
        );
    }

    // Traffic within one card crosses its slot down and up again, so it fills both directions by itself.
    let is_one_card = matches!(ports[..], [one, other]
        if one.end.host == other.end.host && slot(one.rail) == slot(other.rail));
    let directions = if both_ways && !is_one_card { 2.0 } else { 1.0 };
    let pcie_packets = (size / PCIE_PAYLOAD_BYTES).ceil();
    let payload_share = directions * size / (size + pcie_packets * PCIE_PACKET_OVERHEAD_BYTES);
    limits.extend(
        ports
            .iter()
            .filter_map(|&port| pcie_limit(port, payload_share)),
    );

    limits.retain(|limit| limit.gbit_per_s > 0.0 && limit.gbit_per_s.is_finite());
    limits
        .into_iter()
        .min_by(|one, other| one.gbit_per_s.total_cmp(&other.gbit_per_s))
}

/// Rails on one port get equal shares of it. On a bond, each QP keeps to one slave.
fn link_limit(port: RailEnd, plan: &Settings, payload_share: f64) -> Option<Limit> {
    let adapter = &port.rail.adapter;
    let sharers = port.link_sharers() as f64;
    let links = adapter.links() as f64;
    let qps = f64::from(plan.qps.div_ceil(plan.rails.max(1)).max(1));
    let links_used = links.min(qps * sharers);
    let mut name = format!("the {} link of {}", adapter.link.as_ref()?, port.name());
    if links_used < links {
        name += &format!(", whose QPs can use {links_used} of its {links} slaves");
    }
    let usable_gbit_per_s = adapter.link_gbit_per_s? * links_used / links;
    Some(Limit {
        gbit_per_s: usable_gbit_per_s * payload_share / sharers,
        name,
    })
}

/// The most payload that a PCIe link carries in each direction, in large messages.
pub(super) fn pcie_payload_gbit_per_s(link: PcieLink) -> f64 {
    link.gbit_per_s() * PCIE_PAYLOAD_BYTES / (PCIE_PAYLOAD_BYTES + PCIE_PACKET_OVERHEAD_BYTES)
}

/// Whether the run carried more than this port's PCIe link could, which shows that link to be made up.
pub(super) fn beat_pcie(run: &Run, port: RailEnd) -> bool {
    let (Some(plan), Some(pcie)) = (&run.settings, &port.rail.adapter.pcie) else {
        return false;
    };
    let rails_share = slot_sharers(port).count() as f64 / port.end.rails.len() as f64;
    let most = pcie_payload_gbit_per_s(pcie.link) * rate::senders(plan);
    let mut rates = run.results.iter().filter_map(Outcome::arrived_gbit_per_s);
    rates.any(|arrived| arrived * rails_share > most * TOLERANCE)
}

/// The rails of this end that are on the same card, this one included.
pub(super) fn slot_sharers(port: RailEnd<'_>) -> impl Iterator<Item = RailEnd<'_>> {
    let RailEnd { end, rail: own } = port;
    let on_card = end.rails.iter().filter(move |rail| slot(rail) == slot(own));
    on_card.map(move |rail| RailEnd { end, rail })
}

/// Rails on one card get equal shares of its slot.
fn pcie_limit(port: RailEnd, payload_share: f64) -> Option<Limit> {
    let RailEnd { end, rail } = port;
    let pcie = rail.adapter.pcie.as_ref()?;
    let sharers = slot_sharers(port).count();
    Some(Limit {
        gbit_per_s: pcie.link.gbit_per_s() * payload_share / sharers as f64,
        name: format!(
            "the PCIe link of {} {} ({})",
            end.host,
            slot(rail)?,
            pcie.link
        ),
    })
}

/// The ports of one card are functions of one PCI device, and share its link.
fn slot(rail: &RailRecord) -> Option<&str> {
    rail.adapter.pcie.as_ref()?.address.split('.').next()
}
