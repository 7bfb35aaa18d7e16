//! Faults of one adapter, which both a run and `doctor` report. `name` is the host and port.

use super::figure;
use crate::model::report::Finding;
use crate::model::report::facts::AdapterFacts;

/// Verbs does not tell what a port supports. But no adapter has fewer than two lanes, and every one
/// built for PCIe at 8 GT/s or more can run at QDR.
pub fn link_degraded(name: &str, adapter: &AdapterFacts) -> Option<Finding> {
    let link = adapter.link.as_deref()?;
    let capable = adapter.pcie.as_ref().and_then(|pcie| pcie.capable);
    let modern = capable.is_some_and(|capable| capable.gigatransfers_per_s >= 8.0);
    let slow = modern && (link.ends_with(" SDR") || link.ends_with(" DDR"));
    let rate = adapter.link_gbit_per_s?;
    (slow || link.starts_with("1x ")).then(|| {
        Finding::new(
            "link_degraded",
            format!("{name} came up at {link} ({} Gb/s), below what such a card supports", figure(rate)),
            "compare the supported and enabled speeds of both ends of the cable (`rdmabench port`); reseat or \
             replace the cable, and check that this card's firmware supports the switch's speed",
        )
        .with("port", name)
        .with("link", link)
        .with("link_gbit_per_s", rate)
    })
}

pub fn pcie_degraded(name: &str, adapter: &AdapterFacts) -> Option<Finding> {
    let pcie = adapter.pcie.as_ref()?;
    let (link, capable) = (pcie.link, pcie.capable?);
    let place = pcie
        .narrowed_at
        .as_ref()
        .map(|bridge| format!(" at bridge {bridge}"))
        .unwrap_or_default();
    (link.gbit_per_s() < capable.gbit_per_s()).then(|| {
        let [rate, best] = [link, capable].map(|link| figure(link.gbit_per_s()));
        Finding::new(
            "pcie_degraded",
            format!("{name}: PCIe runs {link} ({rate} Gb/s){place}, but the card supports {capable} ({best} Gb/s)"),
            format!("move card {} to a slot wired for {capable}, or reseat it and check the BIOS", pcie.address),
        )
        .with("port", name)
        .with("lanes", link.lanes)
        .with("gigatransfers_per_s", link.gigatransfers_per_s)
        .with("capable_lanes", capable.lanes)
        .with("capable_gigatransfers_per_s", capable.gigatransfers_per_s)
    })
}
