//! Findings from the error and congestion counters of both ends, summed over all sizes.

use std::collections::{BTreeMap, BTreeSet};

use super::{FULL_PERCENT, Side, largest_size, port_name, reached_percent, same_port, sides};
use crate::host::counter_names::{Meaning, meaning};
use crate::model::report::facts::CounterChanges;
use crate::model::report::{End, Finding, RailRecord, Run};

/// A software device that waits for a CPU times out now and then, though nothing was lost.
const SOFTWARE_TIME_OUTS_PER_PACKET: f64 = 0.002;
/// The length of a tick is the device's choice. Healthy ports wait for far fewer than this.
const CREDIT_WAIT_TICKS_PER_SECOND: f64 = 1e6;

/// One port, and how its counters moved at each size.
pub struct Watched<'run> {
    pub end: &'run End,
    pub rail: &'run RailRecord,
    pub readings: Vec<&'run CounterChanges>,
}

/// Each port once, however many rails or ends use it.
pub fn watched(run: &Run) -> Vec<Watched<'_>> {
    let mut ports: Vec<Watched> = Vec::new();
    for side @ Side { end, .. } in sides(run) {
        for (index, rail) in end.rails.iter().enumerate() {
            if !ports
                .iter()
                .any(|port| same_port((port.end, port.rail), (end, rail)))
            {
                let readings = run
                    .results
                    .iter()
                    .filter_map(|outcome| side.saw(outcome).counters.get(index));
                ports.push(Watched {
                    end,
                    rail,
                    readings: readings.collect(),
                });
            }
        }
    }
    ports
}

/// Changes by port and counter.
pub struct Tally(BTreeMap<String, BTreeMap<String, u64>>);

impl Tally {
    pub fn of(ports: &[Watched], meanings: &[Meaning]) -> Self {
        Self::matching(ports, |path| {
            meaning(path).is_some_and(|meaning| meanings.contains(&meaning))
        })
    }

    fn matching(ports: &[Watched], wanted: impl Fn(&str) -> bool) -> Self {
        let mut tally = BTreeMap::<_, BTreeMap<_, u64>>::new();
        for port in ports {
            let changes = port.readings.iter().flat_map(|reading| &reading.changes);
            for (path, &change) in changes.filter(|&(path, &change)| change > 0 && wanted(path)) {
                let total = tally
                    .entry(port_name(port.end, port.rail))
                    .or_default()
                    .entry(path.clone())
                    .or_default();
                *total = total.saturating_add(change);
            }
        }
        Self(tally)
    }

    pub fn total(&self) -> f64 {
        self.0
            .values()
            .flat_map(BTreeMap::values)
            .map(|&change| change as f64)
            .sum()
    }

    /// None if nothing moved.
    fn finding(&self, code: &'static str, what: &str, advice: &str) -> Option<Finding> {
        let list = |(port, changes): (&String, &BTreeMap<String, u64>)| {
            let changes: Vec<_> = changes
                .iter()
                .map(|(path, change)| format!("{} +{change}", name(path)))
                .collect();
            format!("{port}: {}", changes.join(", "))
        };
        let ports: Vec<_> = self.0.iter().map(list).collect();
        let finding = Finding::new(code, format!("{what} ({})", ports.join("; ")), advice);
        (!ports.is_empty()).then(|| finding.with("counters", serde_json::json!(self.0)))
    }
}

fn name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

pub fn findings(run: &Run) -> Vec<Finding> {
    let ports = watched(run);
    let moved = |meaning| Tally::of(&ports, &[meaning]);
    let mut found = vec![
        moved(Meaning::LinkFlap).finding(
            "link_flap",
            "a link went down or retrained during the run",
            "reseat or replace that port's cable or transceiver, and read the kernel's and the switch's logs",
        ),
        moved(Meaning::PhysicalError).finding(
            "physical_errors",
            "packets or symbols arrived damaged",
            "clean, reseat or replace the cable into that port; on Ethernet, check that both ends use the same FEC",
        ),
        moved(Meaning::Discard).finding(
            "packets_discarded",
            "a port threw packets away",
            "check that flow control (PFC) covers this traffic class, and that MTUs agree along the path",
        ),
        retransmissions(&ports),
        moved(Meaning::ReceiverNotReady).finding(
            "receiver_not_ready",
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

fn retransmissions(ports: &[Watched]) -> Option<Finding> {
    let [gaps, retries] = [Meaning::SequenceError, Meaning::Retry]
        .map(|meaning| Tally::of(ports, &[meaning]).total());
    // The packets behind a message that found no receive are out of sequence and sent again, though none was lost.
    let mut excused = 2.0 * Tally::of(ports, &[Meaning::ReceiverNotReady]).total();
    if gaps == 0.0 && ports.iter().any(|port| port.rail.adapter.software) {
        excused += SOFTWARE_TIME_OUTS_PER_PACKET
            * Tally::matching(ports, |path| name(path) == "sent_pkts").total();
    }
    let finding = Tally::of(ports, &[Meaning::SequenceError, Meaning::Retry, Meaning::Duplicate]).finding(
        "retransmissions",
        "packets were lost or late, and were sent again",
        "look for drops on each switch port of the path; on RoCE, send in a lossless class (-T or --dscp) with PFC \
         or ECN set up; on a long path, raise -u",
    );
    finding.filter(|_| gaps + retries > excused)
}

fn back_pressure(run: &Run, ports: &[Watched]) -> [Option<Finding>; 3] {
    let seconds: f64 = run
        .results
        .iter()
        .map(|outcome| outcome.measurement.seconds)
        .sum();
    let waits = Tally::of(ports, &[Meaning::CreditWait]);
    let credit_stalls = waits.finding(
        "credit_stalls",
        "a port had data to send but no credits from the fabric",
        "find the slow or shared link with `rdmabench path`; if there is none, the receiving host is not keeping up",
    );
    [
        Tally::of(ports, &[Meaning::CongestionMark]).finding(
            "congestion_marks",
            "a switch marked packets as congested, which slows the sender",
            "look for other flows or a slower link on the path, and check the switches' ECN thresholds",
        ),
        Tally::of(ports, &[Meaning::Pause]).finding(
            "pause_frames",
            "pause frames stopped the traffic",
            "a port that sends them (tx) cannot drain into its host: check its PCIe and NUMA placement; a port that \
             receives them (rx) is held up by the switch or the peer",
        ),
        credit_stalls.filter(|_| waits.total() > CREDIT_WAIT_TICKS_PER_SECOND * seconds.max(0.1)),
    ]
}

fn counters_unreliable(port: &Watched) -> Option<Finding> {
    let blind = port
        .readings
        .iter()
        .flat_map(|reading| reading.saturated.iter().chain(&reading.reset));
    let blind =
        blind.filter(|path| meaning(path).is_some_and(|meaning| meaning != Meaning::CreditWait));
    let mut blind: BTreeSet<&str> = blind.map(|path| name(path)).collect();
    if port.readings.iter().any(|reading| reading.stale) {
        blind.insert("hw_counters");
    }
    let (blind, name) = (Vec::from_iter(blind), port_name(port.end, port.rail));
    (!blind.is_empty()).then(|| {
        Finding::new(
            "counters_unreliable",
            format!("{name} may hide errors: {} saturated, cleared or cached during the run", blind.join(", ")),
            "clear saturated counters with `perfquery -R`, keep hw_counters/lifespan at 100 or less, and run again",
        )
        .with("port", name)
        .with("counters", blind)
    })
}
