//! The errors that a port has counted since its counters were cleared.

use std::collections::BTreeMap;

use super::facts::PortFacts;
use super::{Answer, Code};
use crate::analysis::allowance::Exposure;
use crate::host::counter_names::{Meaning, highest_value, meaning, packets};
use crate::model::report::{CounterThresholds, Finding, Level};

/// The others say more about the programs that ran than about the port.
const ERRORS: [Meaning; 3] = [Meaning::PhysicalError, Meaning::Discard, Meaning::LinkFlap];

/// `name` is the host and port.
pub fn check(name: &str, facts: &PortFacts, thresholds: &CounterThresholds) -> Answer {
    let PortFacts { port, totals, .. } = facts;
    if totals.keys().all(|path| is_of_netdev(path)) {
        return Answer::Unknown(format!(
            "{port}: it shows no counters, as in a container with its own network namespace"
        ));
    }
    let exposure = Exposure {
        packets: packets(totals),
        seconds: None,
    };
    let mut excessive = BTreeMap::new();
    let mut saturated = Vec::new();
    for (path, &total) in totals {
        let Some(meaning) = meaning(path).filter(|meaning| ERRORS.contains(meaning)) else {
            continue;
        };
        // A netdev's discards include those of TCP, which finds its rate by losing packets.
        if meaning == Meaning::Discard && is_of_netdev(path) {
            continue;
        }
        // The carrier changes twice in each flap.
        let events = if path == "netdev/carrier_changes" {
            total / 2
        } else {
            total
        };
        if events as f64 > exposure.allowance(meaning, thresholds) {
            excessive.insert(path.as_str(), total);
        } else if highest_value(path) == Some(total) {
            saturated.push(path.as_str());
        }
    }

    let finding = if !excessive.is_empty() {
        let counts: Vec<_> = excessive
            .iter()
            .map(|(path, total)| format!("{path} {total}"))
            .collect();
        Finding::new(
            Code::PortErrors,
            format!("{name} has counted {} in {:.0} packets", counts.join(", "), exposure.packets),
            "these are totals: run a test, whose findings show whether they still rise; if so, check the cable \
             and the switch port",
        )
        .with("counters", serde_json::json!(excessive))
    } else if !saturated.is_empty() {
        Finding::new(
            Code::CounterSaturated,
            format!(
                "{name} is saturated in {}, so a rise there cannot be seen",
                saturated.join(" and ")
            ),
            format!("perfquery -R -C {} -P {}", port.device, port.number),
        )
        .with("saturated", saturated)
        .at_level(Level::Advice)
    } else {
        return Answer::Pass(format!("{port}: errors are within their thresholds"));
    };
    Answer::Fix(finding.with("port", name))
}

fn is_of_netdev(path: &str) -> bool {
    path.starts_with("netdev/") || path.starts_with("ethtool/")
}
