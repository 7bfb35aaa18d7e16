//! Holds the run's own byte count against each port's.

use super::counters::{Tally, Watched, watched};
use super::{Side, figure, port_name, rate, sides, wire};
use crate::host::counter_names::Meaning;
use crate::model::plan::Settings;
use crate::model::report::{Finding, Run};

/// Room for headers that are not modelled, such as VLAN tags, and for the control connection.
const MARGIN: f64 = 1.1;
const MARGIN_BYTES: f64 = 1e6;
/// Some drivers refresh their byte counts once a second, so a shorter run may be undercounted.
const SETTLED_SECONDS: f64 = 3.0;

pub fn findings(run: &Run) -> Vec<Finding> {
    let Some(plan) = &run.settings else {
        return Vec::new();
    };
    let ports = watched(run);
    let resends = Tally::of(
        &ports,
        &[
            Meaning::SequenceError,
            Meaning::Retry,
            Meaning::ReceiverNotReady,
        ],
    )
    .total();
    // Only if the run's own count covers all that it sent.
    let comparable = sides(run)
        .filter(|side| side.end.features.is_some())
        .count()
        == 2
        && !plan.latency_under_load
        && run.results.iter().all(|outcome| !outcome.partial);
    if !comparable {
        return Vec::new();
    }
    let of_end = |side: Side| {
        let ports: Vec<_> = ports
            .iter()
            .filter(|port| std::ptr::eq(port.end, side.end))
            .collect();
        cross_check(run, plan, &ports, resends)
    };
    sides(run).filter_map(of_end).collect()
}

/// Messages are not counted by rail outside the window, so an end's ports are taken together.
fn cross_check(run: &Run, plan: &Settings, ports: &[&Watched], resends: f64) -> Option<Finding> {
    let mut counted = 0.0;
    for reading in ports.iter().flat_map(|port| &port.readings) {
        counted += reading.sent_bytes? as f64 + reading.received_bytes? as f64;
    }
    let (mut payload, mut most, mut seconds) = (0.0, 0.0, 0.0);
    for outcome in &run.results {
        let messages =
            outcome.local.total_sent_messages as f64 + outcome.remote.total_sent_messages as f64;
        let wire = wire::message(plan, ports.first()?.rail, outcome.size_bytes);
        payload += messages * f64::from(outcome.size_bytes);
        // Each message may be acknowledged, and with flow control earn a credit that is acknowledged in turn.
        let replies = if plan.flow_control { 3.0 } else { 1.0 };
        // Each resend can repeat a whole window.
        let on_wire = messages + resends * rate::window(plan);
        most += on_wire * (wire.out_bytes + wire.back_bytes + replies * wire.acknowledgement_bytes);
        seconds += outcome.measurement.seconds;
    }
    // On one host, a port may count traffic once in each direction, or not at all.
    let one_host = run.local.as_ref()?.host == run.remote.as_ref()?.host;
    let passes = if one_host { 2.0 } else { 1.0 };
    let names: Vec<_> = ports
        .iter()
        .map(|port| port_name(port.end, port.rail))
        .collect();
    let amounts = format!(
        "{} MB for this run's {} MB of payload",
        figure(counted / 1e6),
        figure(payload / 1e6)
    );
    let message = |verdict| format!("{} counted {amounts}: {verdict}", names.join(" and "));
    let all_delivered =
        plan.transport.is_reliable() && ports.iter().all(|port| !port.readings.is_empty());
    let finding = if payload > 0.0 && counted > passes * most * MARGIN + MARGIN_BYTES {
        Finding::new(
            "port_shared",
            message("other traffic shared it"),
            "stop the port's other users (`rdma resource show qp`); their errors count toward these findings too",
        )
    } else if counted < payload / 2.0 && seconds >= SETTLED_SECONDS && all_delivered && !one_host {
        Finding::new(
            "port_bypassed",
            message("the traffic went another way"),
            "check for a bond, or for adapters that share a subnet (`rdmabench doctor`)",
        )
    } else {
        return None;
    };
    Some(
        finding
            .with("ports", names)
            .with("port_bytes", counted as u64)
            .with("payload_bytes", payload as u64),
    )
}
