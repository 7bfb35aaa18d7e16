//! Turns counters into findings.

use std::collections::{BTreeSet, HashSet};

use crate::analysis::allowance::Exposure;
use crate::analysis::fabric::Code;
use crate::host::counter_names::Meaning;
use crate::model::fabric::answer::Failure;
use crate::model::fabric::counters::{Cause, Counter, CounterRecord, Counts, Reading, Sample};
use crate::model::fabric::node::NodePort;
use crate::model::report::{CounterThresholds, Finding, Level};

#[derive(Clone, Copy, PartialEq)]
pub enum Span {
    /// Since the counters were last cleared.
    Lifetime,
    /// Between two samples this many seconds apart.
    Seconds(f64),
}

pub struct PortCounts<'a> {
    pub port: &'a NodePort,
    pub peer: Option<&'a NodePort>,
    pub counts: &'a Counts,
}

pub fn judge_counters<'a>(
    ports: impl IntoIterator<Item = PortCounts<'a>>,
    span: Span,
    thresholds: &CounterThresholds,
) -> Vec<Finding> {
    let mut findings = Vec::new();
    // One agent serves all the ports of a switch, and its failure is reported once.
    let mut failed_agents = HashSet::new();
    for PortCounts { port, peer, counts } in ports {
        match counts {
            Some(Ok(sample)) => match span {
                Span::Lifetime => findings.extend(lifetime(port, peer, sample, thresholds)),
                Span::Seconds(seconds) => {
                    findings.extend(risen(port, &place(port, peer), sample, seconds, thresholds))
                }
            },
            Some(Err(failure)) if failed_agents.insert(port.node.info.port_guid) => {
                findings.push(unreadable(port, *failure));
            }
            _ => {}
        }
    }
    findings
}

fn place(port: &NodePort, peer: Option<&NodePort>) -> String {
    match peer {
        Some(peer) => format!("{port} (facing {peer})"),
        None => port.to_string(),
    }
}

fn unreadable(port: &NodePort, failure: Failure) -> Finding {
    let message =
        format!("the counters of {port} are unknown: the performance agent of that node {failure}");
    let advice = "check that the subnet manager has routed its LID, and that this host is a full \
                  member of the default partition";
    port.finding(Code::CountersUnreadable, message, advice)
}

fn lifetime(
    port: &NodePort,
    peer: Option<&NodePort>,
    sample: &Sample,
    thresholds: &CounterThresholds,
) -> Option<Finding> {
    if excessive(sample, None, thresholds).is_empty() {
        // Waits are no errors, and their counter saturates on healthy ports.
        return saturated(port, &place(port, peer), sample, Cause::is_error);
    }
    let readings: Vec<_> = notable(sample).collect();
    let message = format!(
        "{} has counted {}",
        place(port, peer),
        listing(&readings, "")
    );
    let advice = format!(
        "{}. These are totals since the last clear: `rdmabench fabric --interval 10` shows \
         whether they still rise",
        advice(&readings)
    );
    let finding = port.finding(Code::PortErrors, message, advice);
    Some(with_counters(finding, &readings))
}

fn risen(
    port: &NodePort,
    place: &str,
    rise: &Sample,
    seconds: f64,
    thresholds: &CounterThresholds,
) -> Vec<Finding> {
    let mut findings = Vec::new();
    let readings = excessive(rise, Some(seconds), thresholds);
    if !readings.is_empty() {
        let is_error = |reading: &&Reading| reading.counter.cause.is_error();
        let code = if readings.iter().any(is_error) {
            Code::PortErrorsRose
        } else {
            Code::PortCongested
        };
        let message = format!(
            "{place} counted {} in {seconds:.1} s",
            listing(&readings, "+")
        );
        let finding = with_counters(port.finding(code, message, advice(&readings)), &readings);
        findings.push(finding.with("seconds", seconds));
    }
    findings.extend(saturated(port, place, rise, |cause| {
        cause != Cause::Traffic
    }));
    if rise.was_cleared {
        let message = format!(
            "the counters of {place} were cleared between the samples, so part of the rise is lost"
        );
        let advice = "measure again; a performance manager may be running";
        let finding = port.finding(Code::CountersCleared, message, advice);
        findings.push(finding.at_level(Level::Advice));
    }
    findings
}

fn saturated(
    port: &NodePort,
    place: &str,
    sample: &Sample,
    matters: fn(Cause) -> bool,
) -> Option<Finding> {
    let stuck = sample
        .readings
        .iter()
        .filter(|reading| reading.saturated && matters(reading.counter.cause));
    let stuck: Vec<_> = stuck.map(|reading| reading.counter.name).collect();
    if stuck.is_empty() {
        return None;
    }
    let message = format!(
        "{place} is saturated in {}, so a rise there cannot be seen",
        stuck.join(" and ")
    );
    let advice = format!(
        "clear the counters with {} and measure again",
        port.command("clear")
    );
    let finding = port.finding(Code::CounterSaturated, message, advice);
    Some(finding.with("saturated", stuck).at_level(Level::Advice))
}

/// The counters that are past their thresholds. `seconds` is None for totals.
fn excessive<'a>(
    sample: &'a Sample,
    seconds: Option<f64>,
    thresholds: &CounterThresholds,
) -> Vec<&'a Reading> {
    let packets = sample
        .nonzero()
        .filter(|reading| reading.counter.name.ends_with("Pkts"))
        .map(|reading| reading.value as f64)
        .sum();
    let exposure = Exposure { packets, seconds };
    let is_excessive = |reading: &&Reading| {
        meaning(reading.counter)
            .is_some_and(|meaning| reading.value as f64 > exposure.allowance(meaning, thresholds))
    };
    sample.nonzero().filter(is_excessive).collect()
}

/// The same as a host makes of these counters in its own sysfs.
fn meaning(counter: &Counter) -> Option<Meaning> {
    Some(match counter.cause {
        Cause::LinkLoss => Meaning::LinkFlap,
        Cause::Signal if counter.name == "LinkErrorRecoveryCounter" => Meaning::LinkFlap,
        Cause::Signal | Cause::Upstream => Meaning::PhysicalError,
        Cause::Discards
        | Cause::Routing
        | Cause::Partition
        | Cause::Overrun
        | Cause::ManagementLoad => Meaning::Discard,
        Cause::Waiting => Meaning::CreditWait,
        Cause::Traffic => return None,
    })
}

/// The errors and waits that are not zero.
fn notable(sample: &Sample) -> impl Iterator<Item = &Reading> {
    sample
        .nonzero()
        .filter(|reading| reading.counter.cause != Cause::Traffic)
}

fn listing(readings: &[&Reading], sign: &str) -> String {
    let one = |reading: &&Reading| {
        let saturated = if reading.saturated {
            " (saturated)"
        } else {
            ""
        };
        format!(
            "{} {sign}{}{saturated}",
            reading.counter.name, reading.value
        )
    };
    readings.iter().map(one).collect::<Vec<_>>().join(", ")
}

fn with_counters(finding: Finding, readings: &[&Reading]) -> Finding {
    let CounterRecord { values, saturated } = readings.iter().copied().collect();
    finding
        .with("counters", values)
        .with("saturated", saturated)
}

fn advice(readings: &[&Reading]) -> String {
    let causes: BTreeSet<_> = readings
        .iter()
        .map(|reading| reading.counter.cause)
        .collect();
    let hint = |cause| match cause {
        Cause::Signal => Some("reseat or replace the cable, since bits are damaged on this link"),
        Cause::LinkLoss => Some("if no restart or reset explains the lost link, check the cable"),
        Cause::Upstream => Some("look at earlier hops, since packets arrive already marked as bad"),
        Cause::Discards => {
            Some("for the discards, look for congestion, a link that was down, or too large an MTU")
        }
        Cause::Routing => Some("find who sends to LIDs that have no route"),
        Cause::Partition => Some("check the partition keys of the senders"),
        Cause::Overrun => {
            Some("for the overruns, check that both ends agree on MTU and virtual lanes")
        }
        Cause::ManagementLoad => {
            Some("send fewer management packets at once, since some were dropped")
        }
        Cause::Waiting => Some(
            "for the waits, look for a slower link, other traffic or a slow receiver further on",
        ),
        Cause::Traffic => None,
    };
    causes
        .into_iter()
        .filter_map(hint)
        .collect::<Vec<_>>()
        .join("; ")
}
