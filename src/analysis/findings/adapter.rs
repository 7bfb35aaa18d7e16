//! Faults of one adapter, which both a run and `doctor` report. `name` is the host and port.

use super::Code;
use super::ceiling::pcie_payload_gbit_per_s;
use crate::host::facts::parse_link;
use crate::model::ib_rates::{Speed, Width};
use crate::model::report::Finding;
use crate::model::report::facts::AdapterFacts;
use crate::text::number::rough;

/// Verbs does not tell what a port supports. But no adapter has fewer than two lanes, and every one
/// built for PCIe at 8 GT/s or more can run at QDR.
pub fn link_degraded(name: &str, adapter: &AdapterFacts) -> Option<Finding> {
    let link = adapter.link.as_deref()?;
    let capable = adapter.pcie.as_ref().and_then(|pcie| pcie.capable);
    let is_modern = capable.is_some_and(|capable| capable.gigatransfers_per_s >= 8.0);
    let (width, speed) = parse_link(link);
    let is_slow = is_modern && speed.is_some_and(|speed| speed < Speed::Qdr);
    let rate = adapter.link_gbit_per_s?;
    if !is_slow && width != Some(Width::X1) {
        return None;
    }
    let finding = Finding::new(
        Code::LinkDegraded,
        format!(
            "{name} came up at {link} ({} Gb/s), below what such a card supports",
            rough(rate)
        ),
        "compare the supported and enabled speeds of both ends of the cable (`rdmabench port`); reseat or \
             replace the cable, and check that this card's firmware supports the switch's speed",
    );
    Some(
        finding
            .with("port", name)
            .with("link", link)
            .with("link_gbit_per_s", rate),
    )
}

pub fn bond_degraded(name: &str, adapter: &AdapterFacts) -> Option<Finding> {
    let bond = adapter.bond.as_ref()?;
    if bond.down_slaves.is_empty() {
        return None;
    }
    let down = bond.down_slaves.join(" and ");
    let finding = Finding::new(
        Code::BondDegraded,
        format!(
            "{name} is the bond {}, which has no link on {down}",
            bond.netdev
        ),
        format!("check the cable and switch port of {down}"),
    );
    Some(
        finding
            .with("port", name)
            .with("down_slaves", bond.down_slaves.clone()),
    )
}

/// A slot that is slower than its card is a fault only if it cannot feed `links_gbit_per_s`.
pub fn pcie_degraded(name: &str, adapter: &AdapterFacts, links_gbit_per_s: f64) -> Option<Finding> {
    let pcie = adapter.pcie.as_ref()?;
    let link = pcie.link;
    let capable = pcie.capable?;
    let place = pcie
        .narrowed_at
        .as_ref()
        .map(|bridge| format!(" at bridge {bridge}"))
        .unwrap_or_default();
    let binds = pcie_payload_gbit_per_s(link) < links_gbit_per_s;
    if !binds || link.gbit_per_s() >= capable.gbit_per_s() {
        return None;
    }
    let rate = rough(link.gbit_per_s());
    let best = rough(capable.gbit_per_s());
    let finding = Finding::new(
        Code::PcieDegraded,
        format!(
            "{name}: PCIe runs {link} ({rate} Gb/s){place}, but the card supports {capable} ({best} Gb/s)"
        ),
        format!(
            "move card {} to a slot wired for {capable}, or reseat it and check the BIOS",
            pcie.address
        ),
    );
    Some(
        finding
            .with("port", name)
            .with("lanes", link.lanes)
            .with("gigatransfers_per_s", link.gigatransfers_per_s)
            .with("capable_lanes", capable.lanes)
            .with("capable_gigatransfers_per_s", capable.gigatransfers_per_s),
    )
}
