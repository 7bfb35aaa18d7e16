//! The most payload that a run's links could carry.

use super::{RailEnd, packets, rail_ends, sides};
use crate::model::plan::Settings;
use crate::model::report::facts::Ceiling;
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
    let measured = outcome.measurement.gbit_per_s;
    if measured > gbit_per_s * TOLERANCE {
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
        reached_percent: Some(measured / gbit_per_s * 100.0),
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
        let bytes = packets::message_bytes(plan, ports.first()?.rail, size_bytes);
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
                .filter_map(|&port| link_limit(port, payload_share)),
        );
    }

    // Loopback traffic crosses one slot down and up again, so it fills both directions by itself.
    let directions = if both_ways && !is_loopback { 2.0 } else { 1.0 };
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

/// Rails on one port get equal shares of it.
fn link_limit(port: RailEnd, payload_share: f64) -> Option<Limit> {
    let RailEnd { end, rail } = port;
    let sharers = end
        .rails
        .iter()
        .filter(|other| other.path == rail.path)
        .count();
    Some(Limit {
        gbit_per_s: rail.adapter.link_gbit_per_s? * payload_share / sharers as f64,
        name: format!(
            "the {} link of {}",
            rail.adapter.link.as_ref()?,
            port.name()
        ),
    })
}

/// Rails on one card get equal shares of its slot.
fn pcie_limit(RailEnd { end, rail }: RailEnd, payload_share: f64) -> Option<Limit> {
    let pcie = rail.adapter.pcie.as_ref()?;
    let sharers = end
        .rails
        .iter()
        .filter(|other| slot(other) == slot(rail))
        .count();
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
