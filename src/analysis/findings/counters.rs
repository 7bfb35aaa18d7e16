//! Findings from the error and congestion counters of both ends, summed over all sizes.

use std::collections::{BTreeMap, BTreeSet};

use super::advice::{Setting, steps};
use super::{Code, RailEnd, counter_thresholds, is_full, sides};
use crate::analysis::allowance::Exposure;
use crate::host::counter_names::{self, Meaning, meaning};
use crate::model::report::facts::CounterChanges;
use crate::model::report::{CounterThresholds, Finding, Level, Run};

/// A software device that waits for a CPU times out now and then, though nothing was lost.
const SOFTWARE_TIME_OUTS_PER_PACKET: f64 = 0.002;
/// The counters are read a little before and after the traffic, so no run counts as shorter.
const MIN_SECONDS: f64 = 0.1;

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

    fn finding(&self, code: Code, what: &str, advice: &str) -> Finding {
        let mut ports = Vec::new();
        for (port, changes) in &self.0 {
            let changes: Vec<_> = changes
                .iter()
                .map(|(path, change)| format!("{} +{change}", name(path)))
                .collect();
            ports.push(format!("{port}: {}", changes.join(", ")));
        }
        let message = format!("{what} ({})", ports.join("; "));
        Finding::new(code, message, advice).with("counters", serde_json::json!(self.0))
    }
}

fn name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

pub fn findings(run: &Run) -> Vec<Finding> {
    let judge = Judge {
        ports: port_counters(run),
        thresholds: counter_thresholds(run),
        setting: Setting::of(run),
        per_rail: exposure_per_rail(run),
    };
    let mut found = Vec::from(judge.errors());
    // Flow control on a full link is doing its job.
    if !is_full(run) {
        found.extend(judge.back_pressure());
    }
    for counters in &judge.ports {
        found.push(counters_unreliable(counters, judge.setting));
        found.push(no_counters(counters));
    }
    found.into_iter().flatten().collect()
}

/// By the run's own count, which serves for ports that count no packets.
fn exposure_per_rail(run: &Run) -> Exposure {
    let plan = run.settings.as_ref();
    let mtu_bytes = plan.map_or(1, |plan| plan.mtu_bytes.max(1));
    let rails = plan.map_or(1, |plan| plan.rails.max(1));
    let mut packets = 0.0;
    let mut seconds = 0.0;
    for outcome in &run.results {
        let messages =
            outcome.local.total_sent_messages as f64 + outcome.remote.total_sent_messages as f64;
        packets += messages * f64::from(outcome.size_bytes.div_ceil(mtu_bytes).max(1));
        seconds += outcome.measurement.warm_up_seconds + outcome.measurement.seconds;
    }
    Exposure {
        packets: packets / f64::from(rails),
        seconds: Some(f64::max(seconds, MIN_SECONDS)),
    }
}

struct Judge<'run> {
    ports: Vec<PortCounters<'run>>,
    thresholds: CounterThresholds,
    setting: Setting,
    per_rail: Exposure,
}

impl Judge<'_> {
    /// Each counter of each port is held against the threshold by itself, since several may count
    /// one event, and a healthy rail must not dilute a bad one.
    fn is_excessive(&self, meaning: Meaning) -> bool {
        self.ports.iter().any(|port| {
            let readings = port.readings.iter();
            let counted: f64 = readings
                .map(|reading| counter_names::packets(&reading.changes))
                .sum();
            let exposure = Exposure {
                packets: counted.max(self.per_rail.packets),
                ..self.per_rail
            };
            let allowance = exposure.allowance(meaning, &self.thresholds);
            let sums = CounterSums::of(std::slice::from_ref(port), &[meaning]);
            sums.0
                .values()
                .flat_map(BTreeMap::values)
                .any(|&events| events as f64 > allowance)
        })
    }

    /// The finding lists every port at which such a counter moved.
    fn finding(&self, meaning: Meaning, code: Code, what: &str, advice: &str) -> Option<Finding> {
        self.is_excessive(meaning)
            .then(|| CounterSums::of(&self.ports, &[meaning]).finding(code, what, advice))
    }

    fn errors(&self) -> [Option<Finding>; 5] {
        let Setting {
            infiniband, roce, ..
        } = self.setting;
        [
            self.finding(
                Meaning::LinkFlap,
                Code::LinkFlap,
                "a link went down or retrained during the run",
                "reseat or replace that port's cable or transceiver, and read the kernel's and the switch's logs",
            ),
            self.finding(
                Meaning::PhysicalError,
                Code::PhysicalErrors,
                "packets or symbols arrived damaged",
                &steps(&[
                    (true, "clean, reseat or replace the cable into that port"),
                    (roce, "check that both ends of the cable use the same FEC"),
                ]),
            ),
            self.finding(
                Meaning::Discard,
                Code::PacketsDiscarded,
                "a port threw packets away",
                &steps(&[
                    (roce, "check that flow control (PFC) covers this traffic class"),
                    (infiniband, "look for a congested hop with `rdmabench path`"),
                    (true, "check that MTUs agree along the path"),
                ]),
            ),
            self.retransmissions(),
            self.receiver_not_ready(),
        ]
    }

    fn receiver_not_ready(&self) -> Option<Finding> {
        // Under a test that uses no receives, these are another program's events.
        if !self.setting.two_sided {
            return None;
        }
        self.finding(
            Meaning::ReceiverNotReady,
            Code::ReceiverNotReady,
            "messages arrived while the receiver had no receive posted",
            "raise -r, or give the receiver a core of its own",
        )
    }

    fn retransmissions(&self) -> Option<Finding> {
        let Setting {
            infiniband,
            roce,
            reliable,
            ..
        } = self.setting;
        let ports = &self.ports;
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
        let is_excessive =
            self.is_excessive(Meaning::SequenceError) || self.is_excessive(Meaning::Retry);
        if !reliable || !is_excessive || gaps + retries <= excused {
            return None;
        }
        let advice = steps(&[
            (true, "look for drops on each switch port of the path"),
            (infiniband, "`rdmabench path` reads their counters"),
            (
                roce,
                "send in a lossless class (-T or --dscp) with PFC or ECN set up",
            ),
            // iWARP's time-outs are TCP's, which -u does not set.
            (
                (infiniband || roce) && retries > 0.0,
                "on a long path, raise -u",
            ),
        ]);
        let sums = CounterSums::of(
            ports,
            &[Meaning::SequenceError, Meaning::Retry, Meaning::Duplicate],
        );
        Some(sums.finding(
            Code::Retransmissions,
            "packets were lost or late, and were sent again",
            &advice,
        ))
    }

    fn back_pressure(&self) -> [Option<Finding>; 3] {
        [
            self.finding(
                Meaning::CongestionMark,
                Code::CongestionMarks,
                "packets were marked as congested, which slows the sender",
                "look for other flows or a slower link on the path, and check the switches' marking thresholds",
            ),
            self.finding(
                Meaning::Pause,
                Code::PauseFrames,
                "pause frames stopped the traffic",
                "a port that sends them (tx) cannot drain into its host: check its PCIe and NUMA placement; a port that \
                 receives them (rx) is held up by the switch or the peer",
            ),
            self.finding(
                Meaning::CreditWait,
                Code::CreditStalls,
                "a port had data to send but no credits from the fabric",
                "find the slow or shared link with `rdmabench path`; if there is none, the receiving host is not keeping up",
            ),
        ]
    }
}

fn counters_unreliable(counters: &PortCounters, setting: Setting) -> Option<Finding> {
    let mut unreliable = BTreeSet::new();
    let mut is_stale = false;
    for reading in &counters.readings {
        // One that was saturated before the run says nothing about the run. `doctor` reports it.
        let saturated = reading
            .saturated
            .iter()
            .filter(|&path| reading.changes.contains_key(path));
        for path in saturated.chain(&reading.reset) {
            // Credit waits are no errors, and their counter saturates on healthy ports.
            if meaning(path).is_some_and(|meaning| meaning != Meaning::CreditWait) {
                unreliable.insert(name(path));
            }
        }
        is_stale |= reading.stale;
    }
    let advice = steps(&[
        (
            setting.infiniband && !unreliable.is_empty(),
            "clear the counters with `perfquery -R`",
        ),
        (is_stale, "set hw_counters/lifespan to 100 or less"),
        (true, "run again"),
    ]);
    if is_stale {
        unreliable.insert("hw_counters");
    }
    if unreliable.is_empty() {
        return None;
    }
    let unreliable = Vec::from_iter(unreliable);
    let name = counters.port.name();
    let message = format!(
        "{name} may hide errors: {} saturated, cleared or cached during the run",
        unreliable.join(", ")
    );
    let finding = Finding::new(Code::CountersUnreliable, message, advice).at_level(Level::Advice);
    Some(finding.with("port", name).with("counters", unreliable))
}

/// A software device's packets pass through its netdev, which counts them.
fn no_counters(counters: &PortCounters) -> Option<Finding> {
    let is_missing = counters.readings.iter().any(|reading| reading.missing);
    if !is_missing || counters.port.rail.adapter.software {
        return None;
    }
    let name = counters.port.name();
    let finding = Finding::new(
        Code::NoCounters,
        format!("{name} shows no counters, so its errors and retransmissions could not be seen"),
        "if this is a container with its own network namespace, read them on its host with `rdma statistic`",
    );
    Some(finding.with("port", name).at_level(Level::Advice))
}
