//! Judges a whole subnet: its manager, and its ports that are down.

use super::Code;
use super::link::{self, PhysicalLink};
use crate::model::fabric::counters::{Cause, Counts};
use crate::model::fabric::mad::{LinkState, PhysicalState};
use crate::model::fabric::node::NodePort;
use crate::model::report::Finding;

/// Reports a missing subnet manager, and the links that are up but not active.
pub fn judge_states(
    local: &NodePort,
    links: &[PhysicalLink],
    manager: Option<&NodePort>,
) -> Vec<Finding> {
    let is_waiting = |link: &PhysicalLink| {
        link.ends()
            .iter()
            .all(|end| end.info.state() == LinkState::Initialize)
    };
    // Where no link was ever brought up, none is to blame.
    let never_managed = manager.is_none() && links.iter().all(is_waiting);
    let mut findings = Vec::new();
    if manager.is_none() {
        let effect = if never_managed {
            format!(
                "all {} links wait in Initialize, and no counters can be read",
                links.len()
            )
        } else {
            "active links still work, but one that goes down will not come back".into()
        };
        let message = format!("no subnet manager answers on the subnet of {local}: {effect}");
        let advice = "start opensm, or enable a switch's subnet manager";
        findings.push(local.finding(Code::NoSubnetManager, message, advice));
    }
    if !never_managed {
        findings.extend(links.iter().filter_map(PhysicalLink::not_active));
    }
    findings
}

/// An empty socket and a pulled cable look alike. Only the counters tell that there was a link.
pub fn judge_down_port(port: &NodePort, counts: &Counts) -> Option<Finding> {
    let mut readings = counts.iter().flatten().flat_map(|sample| sample.nonzero());
    if readings.any(|reading| matches!(reading.counter.cause, Cause::Traffic | Cause::LinkLoss)) {
        let mut finding = link::no_link(port, ", and its counters show that it had one");
        if port.info.physical_state() != PhysicalState::Disabled {
            finding.advice += &format!(
                "; if it was removed on purpose, run {}",
                port.command("clear")
            );
        }
        return Some(finding);
    }
    let is_idle = matches!(
        port.info.physical_state(),
        PhysicalState::Polling | PhysicalState::Sleep
    );
    (!is_idle).then(|| link::no_link(port, ""))
}
