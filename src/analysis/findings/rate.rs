//! Findings about what held a bandwidth test's rate down.

use super::{FULL_PERCENT, ceiling, figure, largest_size, reached_percent, sides, trust};
use crate::model::plan::Settings;
use crate::model::report::{Finding, Outcome, Run, Span};
use crate::model::spec::{Direction, Metric, Verb};

const CPU_BOUND_PERCENT: f64 = 95.0;
/// A request that is done this soon has waited in no queue, on any path.
const BARE_ROUND_TRIP_US: f64 = 5.0;
/// Below this, a TCP round trip is mostly the hosts' stacks, and says little about the path.
const TELLING_TCP_ROUND_TRIP_US: f64 = 200.0;
/// From this size on, one QP fills the link of any healthy adapter.
const LARGE_MESSAGE_BYTES: u32 = 64 << 10;
const LOW_PERCENT: f64 = 70.0;
/// One TCP stream is bound by its core at about this rate, however good the IP layer.
const ONE_STREAM_GBIT_PER_S: f64 = 10.0;

/// `explained` says whether the hosts or counters have already shown a cause.
pub fn findings(run: &Run, explained: bool) -> Vec<Finding> {
    let plan = run
        .settings
        .as_ref()
        .filter(|plan| plan.metric == Metric::Bandwidth);
    let Some((plan, outcome)) = plan.zip(largest_size(run)) else {
        return Vec::new();
    };
    let mut found = Vec::new();
    let full = reached_percent(run, outcome).is_some_and(|percent| percent >= FULL_PERCENT);
    if !full && plan.rate_limit.is_none() && !trust::is_too_short(plan, outcome) {
        found.extend(cpu_bound(run, outcome));
        if found.is_empty() {
            found.extend(window_too_small(run, plan, outcome));
        }
        if found.is_empty() && !explained {
            found.extend(below_ceiling(run, plan, outcome));
        }
    }
    found.extend(tcp_slow(run, plan, outcome));
    found
}

/// On a software device the CPU is always the limit, and there is no ceiling.
fn cpu_bound(run: &Run, outcome: &Outcome) -> Option<Finding> {
    let reached = reached_percent(run, outcome)?;
    let busy = sides(run)
        .filter_map(|side| Some((side.end, side.saw(outcome).sent.as_ref()?.busy_percent?)));
    let (end, busy) = busy
        .into_iter()
        .find(|&(_, busy)| busy >= CPU_BOUND_PERCENT)?;
    let (host, size) = (&end.host, outcome.size_bytes);
    let finding = Finding::new(
        "cpu_bound",
        format!(
            "at {size} bytes the sender on {host} was busy {busy:.0}% of the time, so its queue never filled"
        ),
        "add --threads, or use larger messages; check the CPU governor with `rdmabench doctor`",
    );
    Some(
        finding
            .with("host", host.as_str())
            .with("busy_percent", busy)
            .with("reached_percent", reached),
    )
}

/// The most requests that can be in flight, over all QPs and senders.
pub fn window(plan: &Settings) -> f64 {
    let reads = plan
        .outstanding_reads
        .filter(|_| matches!(plan.verb, Verb::Read | Verb::Atomic));
    f64::from(plan.tx_depth.min(reads.unwrap_or(u32::MAX))) * f64::from(plan.qps) * senders(plan)
}

pub fn senders(plan: &Settings) -> f64 {
    if plan.direction == Direction::Both {
        2.0
    } else {
        1.0
    }
}

/// How long a request was in flight if the window was always full, by Little's law.
fn flight_us(plan: &Settings, outcome: &Outcome) -> f64 {
    window(plan) / outcome.measurement.mpps
}

fn measured_round_trip_us(run: &Run, outcome: &Outcome) -> Option<f64> {
    let tcp = run
        .tcp_baseline
        .as_ref()
        .and_then(|tcp| tcp.round_trip_us)
        .filter(|&us| us >= TELLING_TCP_ROUND_TRIP_US);
    // Beside a stream that fills a link, a ping-pong waits in the same queue. Only a ceiling rules that out.
    let loaded = outcome
        .loaded_latency_us
        .as_ref()
        .filter(|_| reached_percent(run, outcome).is_some());
    tcp.or(loaded.map(|latency| {
        latency.min
            * if latency.span == Span::HalfRoundTrip {
                2.0
            } else {
                1.0
            }
    }))
}

/// Only RC holds a request until the far end has answered.
fn window_too_small(run: &Run, plan: &Settings, outcome: &Outcome) -> Option<Finding> {
    let (window, flight) = (window(plan), flight_us(plan, outcome));
    let round_trip = measured_round_trip_us(run, outcome);
    let unqueued = match round_trip {
        Some(round_trip) => flight <= (round_trip * 1.5).max(BARE_ROUND_TRIP_US),
        None => flight <= BARE_ROUND_TRIP_US && reached_percent(run, outcome).is_some(),
    };
    let depth_flags = if matches!(plan.verb, Verb::Read | Verb::Atomic) {
        "-o and -t"
    } else {
        "-t"
    };
    (unqueued && window > 0.0 && plan.transport.is_reliable()).then(|| {
        let (size, flight_text) = (outcome.size_bytes, figure(flight));
        Finding::new(
            "window_too_small",
            format!(
                "a window of {window} x {size} bytes went round every {flight_text} µs, about one round trip: \
                 the sender was waiting for answers, not for the link"
            ),
            format!("put more in flight: raise {depth_flags}, -q or -s"),
        )
        .with("window_messages", window as u64)
        .with("flight_us", flight)
        .with("round_trip_us", round_trip)
    })
}

fn below_ceiling(run: &Run, plan: &Settings, outcome: &Outcome) -> Option<Finding> {
    let ceiling = ceiling(run, outcome)?;
    let (most, reached) = (ceiling.gbit_per_s?, ceiling.reached_percent?);
    (outcome.size_bytes >= LARGE_MESSAGE_BYTES && reached < LOW_PERCENT).then(|| {
        let [rate, most_text, flight] = [outcome.measurement.gbit_per_s, most, flight_us(plan, outcome)].map(figure);
        Finding::new(
            "below_ceiling",
            format!("{rate} Gb/s is far below the {most_text} Gb/s of {}, and neither host shows why", ceiling.limit),
            format!(
                "look for a slow link between the hosts (`rdmabench path`); if the round trip is near {flight} µs \
                 (--tcp-baseline measures it), raise -t or -q; compare with --loopback on each host"
            ),
        )
        .with("ceiling_gbit_per_s", most)
        .with("reached_percent", reached)
    })
}

fn tcp_slow(run: &Run, plan: &Settings, outcome: &Outcome) -> Option<Finding> {
    let tcp = run.tcp_baseline.as_ref()?.gbit_per_s;
    // TCP ran one way, on one rail.
    let rdma = outcome.measurement.gbit_per_s / senders(plan) / f64::from(plan.rails.max(1));
    (tcp < rdma.min(ONE_STREAM_GBIT_PER_S) / 4.0).then(|| {
        Finding::new(
            "tcp_slow",
            format!("TCP carried {} Gb/s where RDMA carried {}: the IP layer is slow", figure(tcp), figure(rdma)),
            "check that the addresses belong to the RDMA ports, then the IPoIB mode and MTU (`rdmabench doctor`), \
             offloads, shaping and firewall rules",
        )
        .with("tcp_gbit_per_s", tcp)
        .with("rdma_gbit_per_s", rdma)
    })
}
