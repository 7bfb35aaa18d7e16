//! The most payload that a run's links could carry.

use super::{Side, figure, port_name, same_port, sides, wire};
use crate::model::plan::Settings;
use crate::model::report::facts::Ceiling;
use crate::model::report::{End, Outcome, RailRecord, Run};
use crate::model::spec::{Direction, Metric};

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
    let plan = run
        .settings
        .as_ref()
        .filter(|plan| plan.metric == Metric::Bandwidth)?;
    let unknown = |limit: String| {
        Some(Ceiling {
            limit,
            ..Ceiling::default()
        })
    };
    for Side { end, .. } in sides(run) {
        if let Some(rail) = end.rails.iter().find(|rail| rail.adapter.software) {
            return unknown(format!(
                "{} is a software device, which has no true rate",
                port_name(end, rail)
            ));
        }
    }
    let rails = 0..run.local.as_ref()?.rails.len();
    let lowest: Option<Vec<_>> = rails
        .map(|index| lowest_limit(run, plan, index, outcome.size_bytes))
        .collect();
    let Some(lowest) = lowest.filter(|lowest| !lowest.is_empty()) else {
        return unknown("no link rate is known".into());
    };
    let gbit_per_s: f64 = lowest.iter().map(|limit| limit.gbit_per_s).sum();
    let mut names: Vec<_> = lowest.into_iter().map(|limit| limit.name).collect();
    names.dedup();
    let mut limit = names.join(" and ");
    let measured = outcome.measurement.gbit_per_s;
    if measured > gbit_per_s * TOLERANCE {
        let claimed = figure(gbit_per_s);
        return unknown(format!(
            "the run passed the {claimed} Gb/s of {limit}, so that is not the true limit"
        ));
    }
    if run.remote.as_ref().is_none_or(|end| {
        end.rails
            .iter()
            .all(|rail| rail.adapter.link_gbit_per_s.is_none())
    }) {
        limit += "; the peer's links are unknown";
    }
    Some(Ceiling {
        gbit_per_s: Some(gbit_per_s),
        reached_percent: Some(measured / gbit_per_s * 100.0),
        limit,
    })
}

fn lowest_limit(run: &Run, plan: &Settings, index: usize, size_bytes: u32) -> Option<Limit> {
    let ports: Vec<_> = sides(run)
        .filter_map(|Side { end, .. }| Some((end, end.rails.get(index)?)))
        .collect();
    let looped = matches!(ports[..], [one, other] if same_port(one, other));
    let both_ways = plan.direction == Direction::Both;
    let size = f64::from(size_bytes);

    let wire::Message {
        out_bytes,
        back_bytes,
        ..
    } = wire::message(plan, ports.first()?.1, size_bytes);
    let link_share = size
        / if both_ways {
            (out_bytes + back_bytes) / 2.0
        } else {
            out_bytes.max(back_bytes)
        };
    // Looped traffic crosses one slot down and up again, so it fills both directions by itself.
    let directions = if both_ways && !looped { 2.0 } else { 1.0 };
    let pcie_share = directions * size
        / (size + (size / PCIE_PAYLOAD_BYTES).ceil() * PCIE_PACKET_OVERHEAD_BYTES);

    let links = ports
        .iter()
        .filter(|_| !looped)
        .filter_map(|&(end, rail)| link_limit(end, rail, link_share));
    let slots = ports
        .iter()
        .filter_map(|&(end, rail)| pcie_limit(end, rail, pcie_share));
    let known = links
        .chain(slots)
        .filter(|limit| limit.gbit_per_s > 0.0 && limit.gbit_per_s.is_finite());
    known.min_by(|one, other| one.gbit_per_s.total_cmp(&other.gbit_per_s))
}

fn link_limit(end: &End, rail: &RailRecord, payload_share: f64) -> Option<Limit> {
    let users = end
        .rails
        .iter()
        .filter(|other| other.path == rail.path)
        .count();
    Some(Limit {
        gbit_per_s: rail.adapter.link_gbit_per_s? * payload_share / users as f64,
        name: format!(
            "the {} link of {}",
            rail.adapter.link.as_ref()?,
            port_name(end, rail)
        ),
    })
}

fn pcie_limit(end: &End, rail: &RailRecord, payload_share: f64) -> Option<Limit> {
    let pcie = rail.adapter.pcie.as_ref()?;
    let users = end
        .rails
        .iter()
        .filter(|other| slot(other) == slot(rail))
        .count();
    Some(Limit {
        gbit_per_s: pcie.link.gbit_per_s() * payload_share / users as f64,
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
