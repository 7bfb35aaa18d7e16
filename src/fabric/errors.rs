//! Turns counters into findings. Pure.

use std::collections::{BTreeSet, HashSet};

use super::counters::{Cause, Counts, Reading, Sample};
use super::node::Port;
use super::records::CounterRecord;
use crate::model::report::Finding;

#[derive(Clone, Copy, PartialEq)]
pub enum Span {
    /// Since the counters were last cleared.
    Lifetime,
    /// Between two samples this many seconds apart.
    Seconds(f64),
}

/// One port, its peer if known, and its counters.
pub type Counted<'a> = (&'a Port, Option<&'a Port>, &'a Counts);

pub fn findings<'a>(ports: impl IntoIterator<Item = Counted<'a>>, span: Span) -> Vec<Finding> {
    let mut findings = Vec::new();
    let mut unreadable = HashSet::new();
    for (port, peer, counts) in ports {
        match counts {
            Some(Ok(sample)) => {
                let place = || match peer {
                    Some(peer) => format!("{port} (facing {peer})"),
                    None => port.to_string(),
                };
                match span {
                    Span::Lifetime => findings.extend(lifetime(port, place, sample)),
                    Span::Seconds(seconds) => findings.extend(risen(port, &place(), sample, seconds)),
                }
            }
            Some(Err(failure)) if unreadable.insert(port.node.info.port_guid) => findings.push(port.finding(
                "counters_unreadable",
                format!("the counters of {port} are unknown: the performance agent of that node {failure}"),
                "check that the subnet manager has routed its LID, and that this host is a full member of the default \
                 partition",
            )),
            _ => {}
        }
    }
    findings
}

fn lifetime(port: &Port, place: impl Fn() -> String, sample: &Sample) -> Option<Finding> {
    sample.has_errors().then(|| {
        let readings: Vec<_> = notable(sample).collect();
        let message = format!("{} has counted {}", place(), listing(&readings, ""));
        let advice = format!(
            "{}. These are totals since the last clear: `rdmabench fabric --interval 10` shows whether they still rise",
            advice(&readings)
        );
        with_counters(port.finding("port_errors", message, advice), &readings)
    })
}

fn risen(port: &Port, place: &str, rise: &Sample, seconds: f64) -> Vec<Finding> {
    let mut findings = Vec::new();
    let readings: Vec<_> = notable(rise).collect();
    if !readings.is_empty() {
        let code = if rise.has_errors() {
            "port_errors_rose"
        } else {
            "port_congested"
        };
        let message = format!(
            "{place} counted {} in {seconds:.1} s",
            listing(&readings, "+")
        );
        let finding = with_counters(port.finding(code, message, advice(&readings)), &readings);
        findings.push(finding.with("seconds", seconds));
    }
    let stuck = rise
        .readings
        .iter()
        .filter(|reading| reading.saturated && reading.counter.cause != Cause::Traffic);
    let stuck: Vec<_> = stuck.map(|reading| reading.counter.name).collect();
    if !stuck.is_empty() {
        let message = format!(
            "{place} is saturated in {}, so a rise there cannot be seen",
            stuck.join(" and ")
        );
        let advice = format!(
            "clear the counters with {} and measure again",
            port.command("clear")
        );
        findings.push(
            port.finding("counter_saturated", message, advice)
                .with("saturated", stuck),
        );
    }
    if rise.was_cleared {
        let message = format!(
            "the counters of {place} were cleared between the samples, so part of the rise is lost"
        );
        findings.push(port.finding(
            "counters_cleared",
            message,
            "measure again; a performance manager may be running",
        ));
    }
    findings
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
