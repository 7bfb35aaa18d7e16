//! Findings from the error and congestion counters of both ends, summed over all sizes.

use std::collections::{BTreeMap, BTreeSet};

use super::{Code, FULL_PERCENT, RailEnd, largest_size, reached_percent, sides};
use crate::host::counter_names::{Meaning, meaning};
use crate::model::report::facts::CounterChanges;
use crate::model::report::{Finding, Run};

/// A software device that waits for a CPU times out now and then, though nothing was lost.
const SOFTWARE_TIME_OUTS_PER_PACKET: f64 = 0.002;
/// The length of a tick is the device's choice. Healthy ports wait for far fewer than this.
const CREDIT_WAIT_TICKS_PER_SECOND: f64 = 1e6;

/// One port, and how its counters moved at each size.
pub struct PortCounters<'run> {
    pub port: RailEnd<'run>,
    pub readings: Vec<&'run CounterChanges>,
}

/// Each port once, however many rails or ends use it.
pub fn port_counters(run: &Run) -> Vec<PortCounters<'_>> {
    let mut ports: Vec<PortCounters> = Vec::new();
    for side in sides(run) {
        for (index, port) in side.rail_ends().enumerate() {
            if ports.iter().any(|known| known.port.is_same_port(port)) {
                continue;
            }
            let results = run.results.iter().map(|outcome| side.own_result(outcome));
            let readings = results
                .filter_map(|result| result.counters.get(index))
                .collect();
            ports.push(PortCounters { port, readings });
        }
    }
    ports
}

/// How much some counters rose in the whole run, by the port's name and then the counter's path.
pub struct CounterSums(BTreeMap<String, BTreeMap<String, u64>>);

impl CounterSums {
    pub fn of(ports: &[PortCounters], meanings: &[Meaning]) -> Self {
        Self::matching(ports, |path| {
            meaning(path).is_some_and(|meaning| meanings.contains(&meaning))
        })
    }

    fn matching(ports: &[PortCounters], is_wanted: impl Fn(&str) -> bool) -> Self {
        let mut by_port = BTreeMap::<String, BTreeMap<String, u64>>::new();
        for counters in ports {
            for (path, &change) in counters
                .readings
                .iter()
                .flat_map(|reading| &reading.changes)
            {
                if change > 0 && is_wanted(path) {
                    let by_path = by_port.entry(counters.port.name()).or_default();
                    let total = by_path.entry(path.clone()).or_default();
                    *total = total.saturating_add(change);
                }
            }
        }
        Self(by_port)
    }

    pub fn total(&self) -> f64 {
        self.0
            .values()
            .flat_map(BTreeMap::values)
            .map(|&change| change as f64)
            .sum()
    }

    /// None if nothing moved.
    fn finding(&self, code: Code, what: &str, advice: &str) -> Option<Finding> {
        if self.0.is_empty() {
            return None;
        }
        let mut ports = Vec::new();
        for (port, changes) in &self.0 {
            let changes: Vec<_> = changes
                .iter()
                .map(|(path, change)| format!("{} +{change}", name(path)))
                .collect();
            ports.push(format!("{port}: {}", changes.join(", ")));
        }
        let message = format!("{what} ({})", ports.join("; "));
        Some(Finding::new(code, message, advice).with("counters", serde_json::json!(self.0)))
    }
}

fn name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

pub fn findings(run: &Run) -> Vec<Finding> {
    let ports = port_counters(run);
    let moved = |meaning| CounterSums::of(&ports, &[meaning]);
    let mut found = vec![
        moved(Meaning::LinkFlap).finding(
            Code::LinkFlap,
            "a link went down or retrained during the run",
            "reseat or replace that port's cable or transceiver, and read the kernel's and the switch's logs",
        ),
        moved(Meaning::PhysicalError).finding(
            Code::PhysicalErrors,
            "packets or symbols arrived damaged",
            "clean, reseat or replace the cable into that port; on Ethernet, check that both ends use the same FEC",
        ),
        moved(Meaning::Discard).finding(
            Code::PacketsDiscarded,
            "a port threw packets away",
            "check that flow control (PFC) covers this traffic class, and that MTUs agree along the path",
        ),
        retransmissions(&ports),
        moved(Meaning::ReceiverNotReady).finding(
            Code::ReceiverNotReady,
            "messages arrived while the receiver had no receive posted",
            "raise -r, give the receiver a core of its own or more --threads, or use write-bw, which needs no receives",
        ),
    ];
    // Flow control on a full link is doing its job.
    let reached = largest_size(run).and_then(|outcome| reached_percent(run, outcome));
    if reached.is_none_or(|percent| percent < FULL_PERCENT) {
        found.extend(back_pressure(run, &ports));
    }
    found.extend(ports.iter().map(counters_unreliable));
    found.into_iter().flatten().collect()
}

fn retransmissions(ports: &[PortCounters]) -> Option<Finding> {
    let gaps = CounterSums::of(ports, &[Meaning::SequenceError]).total();
    let retries = CounterSums::of(ports, &[Meaning::Retry]).total();
    // The packets behind a message that found no receive are out of sequence and sent again, though none was lost.
    let mut excused = 2.0 * CounterSums::of(ports, &[Meaning::ReceiverNotReady]).total();
    if gaps == 0.0
        && ports
            .iter()
            .any(|counters| counters.port.rail.adapter.software)
    {
        excused += SOFTWARE_TIME_OUTS_PER_PACKET
            * CounterSums::matching(ports, |path| name(path) == "sent_pkts").total();
    }
    if gaps + retries <= excused {
        return None;
    }
    CounterSums::of(ports, &[Meaning::SequenceError, Meaning::Retry, Meaning::Duplicate]).finding(
        Code::Retransmissions,
        "packets were lost or late, and were sent again",
        "look for drops on each switch port of the path; on RoCE, send in a lossless class (-T or --dscp) with PFC \
         or ECN set up; on a long path, raise -u",
    )
}

fn back_pressure(run: &Run, ports: &[PortCounters]) -> [Option<Finding>; 3] {
    [
        CounterSums::of(ports, &[Meaning::CongestionMark]).finding(
            Code::CongestionMarks,
            "a switch marked packets as congested, which slows the sender",
            "look for other flows or a slower link on the path, and check the switches' ECN thresholds",
        ),
        CounterSums::of(ports, &[Meaning::Pause]).finding(
            Code::PauseFrames,
            "pause frames stopped the traffic",
            "a port that sends them (tx) cannot drain into its host: check its PCIe and NUMA placement; a port that \
             receives them (rx) is held up by the switch or the peer",
        ),
        credit_stalls(run, ports),
    ]
}

fn credit_stalls(run: &Run, ports: &[PortCounters]) -> Option<Finding> {
    let seconds: f64 = run
        .results
        .iter()
        .map(|outcome| outcome.measurement.seconds)
        .sum();
    let waits = CounterSums::of(ports, &[Meaning::CreditWait]);
    if waits.total() <= CREDIT_WAIT_TICKS_PER_SECOND * seconds.max(0.1) {
        return None;
    }
    waits.finding(
        Code::CreditStalls,
        "a port had data to send but no credits from the fabric",
        "find the slow or shared link with `rdmabench path`; if there is none, the receiving host is not keeping up",
    )
}

fn counters_unreliable(counters: &PortCounters) -> Option<Finding> {
    let mut unreliable = BTreeSet::new();
    for reading in &counters.readings {
        for path in reading.saturated.iter().chain(&reading.reset) {
            // Credit waits are no errors, and their counter saturates on healthy ports.
            if meaning(path).is_some_and(|meaning| meaning != Meaning::CreditWait) {
                unreliable.insert(name(path));
            }
        }
        if reading.stale {
            unreliable.insert("hw_counters");
        }
    }
    let unreliable = Vec::from_iter(unreliable);
    let name = counters.port.name();
    if unreliable.is_empty() {
        return None;
    }
    let finding = Finding::new(
        Code::CountersUnreliable,
        format!(
            "{name} may hide errors: {} saturated, cleared or cached during the run",
            unreliable.join(", ")
        ),
        "clear saturated counters with `perfquery -R`, keep hw_counters/lifespan at 100 or less, and run again",
    );
    Some(finding.with("port", name).with("counters", unreliable))
}
