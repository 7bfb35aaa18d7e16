//! Combines both ends' results of a round into one, and several repeats into their median.

mod window;

use super::round::windows_are_whole_rounds;
use crate::control::RoundResult;
use crate::model::error::{Result, bail};
use crate::model::plan::Plan;
use crate::model::report::{EndOutcome, Measurement, Outcome, Series, Spread, gbit_per_s};
use crate::model::spec::{Metric, Role};

/// The result as the end in `role` reports it. A `partial` round was cut short.
pub fn outcome(
    plan: &Plan,
    role: Role,
    size_bytes: u32,
    mut local: RoundResult,
    mut remote: RoundResult,
    partial: bool,
) -> Outcome {
    let is_latency = plan.metric == Metric::Latency;
    if !is_latency && !partial {
        fit_arrivals(plan, size_bytes, &mut local, &remote.outcome);
        fit_arrivals(plan, size_bytes, &mut remote, &local.outcome);
    }
    let own = &local.outcome;
    let peer = &remote.outcome;
    let (client, server) = match role {
        Role::Client => (own, peer),
        Role::Server => (peer, own),
    };

    // The target of a stream reports what arrived. Every other end reports what was sent.
    let reports_arrivals = !plan.initiates(role) && (!is_latency || peer.sent.is_none());
    let arrivals = if reports_arrivals {
        own.received.as_ref()
    } else {
        None
    };
    let measurement = match arrivals {
        Some(arrivals) => arrivals.clone(),
        None => together(plan, size_bytes, &client.sent, &server.sent).unwrap_or_default(),
    };

    // A round that was cut short leaves messages in flight, which must not count as lost.
    let mut lost_messages = if partial {
        None
    } else {
        undelivered_both_ways(own, peer)
    };
    let mut sent = measurement.messages;
    if arrivals.is_some() {
        sent = sent.saturating_add(lost_messages.unwrap_or(0));
    } else if is_latency && !plan.is_reliable() && lost_messages.is_some() {
        // The measurement holds only the answered pings. One is lost whether it or its answer was dropped.
        sent = own.total_sent_messages.max(peer.total_sent_messages);
        lost_messages = Some(sent.saturating_sub(measurement.messages));
    }
    let delivered_messages = match lost_messages {
        Some(lost) => Some(sent.saturating_sub(lost)),
        None => arrivals.map(|arrivals| arrivals.messages),
    };
    let sent_is_known = arrivals.is_none() || lost_messages.is_some();

    let delivered = if is_latency || plan.is_reliable() {
        None
    } else {
        arrivals_of_all_senders(plan, size_bytes, client, server)
    };
    let delivered_gbit_per_s = match &delivered {
        Some(delivered) => Some(delivered.gbit_per_s),
        None => delivered_messages.map(|count| gbit_per_s(size_bytes, count, measurement.seconds)),
    };

    // Only the initiator times a ping from its post to its answer. The other end has figures of its
    // own only opposite stock perftest, which sends none.
    let latency_us = if plan.initiates(role) {
        local.latency
    } else {
        remote.latency.or(local.latency)
    };
    Outcome {
        size_bytes,
        partial,
        sent_messages: sent_is_known.then_some(sent),
        delivered_messages,
        lost_messages,
        delivered_gbit_per_s,
        delivered,
        latency_us,
        loaded_latency_us: local.loaded_latency.or(remote.loaded_latency),
        asked_gbit_per_s: plan
            .rate_limit
            .map(|rate| rate.messages_per_second(size_bytes) * f64::from(size_bytes) * 8.0 / 1e9),
        measurement,
        local: local.outcome,
        remote: remote.outcome,
        ..Outcome::default()
    }
}

/// Fails if a whole round left nothing to make a figure from. Both ends come to the same answer.
pub fn require_figures(plan: &Plan, result: &Outcome) -> Result<()> {
    let size = result.size_bytes;
    let has_figures = match plan.metric {
        Metric::Latency => result.latency_us.is_some(),
        Metric::Bandwidth => result.measurement.messages > 0 || result.sent_messages > Some(0),
    };
    if has_figures {
        return Ok(());
    }
    if let Some(lost @ 1..) = result.lost_messages {
        bail!(
            Transfer,
            "nothing was measured at {size} bytes: none of {lost} pings was answered in time. The path drops \
             them, or a round trip takes longer than a quarter of --timeout"
        );
    }
    let fix = if plan.latency_gap_us > 0 {
        "raise -D, or lower --latency_gap"
    } else if plan.rate_limit.is_some() {
        "raise -D or --rate_limit"
    } else {
        "raise -D"
    };
    bail!(
        Other,
        "nothing was measured at {size} bytes: the window closed before a message had completed; {fix}"
    )
}

/// Fits the window of a round's arrivals to the stream itself.
///
/// A receiver starts its clock before it lets the sender go, so its window holds a control message's
/// delay. And if the end of a stream is lost, the window closes while the sender is still at work.
fn fit_arrivals(plan: &Plan, size_bytes: u32, receiver: &mut RoundResult, sender: &EndOutcome) {
    let (Some(received), Some(sent)) = (&mut receiver.outcome.received, &sender.sent) else {
        return;
    };
    // Stock perftest has no intervals, and its seconds are not those of the whole stream.
    if !windows_are_whole_rounds(plan) || sent.intervals.is_empty() {
        return;
    }
    let lead_in = match receiver.lead_in_seconds {
        Some(seconds) => seconds.max(0.0),
        // Whatever was acknowledged had arrived, so the sender's window holds the whole stream.
        None if plan.is_reliable() => received.seconds,
        None => 0.0,
    };
    // Messages cannot have arrived faster than they left. The sender's window holds the last
    // acknowledgement too, though, which is no reason to lengthen the receiver's.
    let seconds = (received.seconds - lead_in).max(sent.seconds);
    if seconds < received.seconds {
        window::open_later(received, size_bytes, seconds);
    } else if !plan.is_reliable() {
        window::close_later(received, size_bytes, seconds);
    }
}

/// The one direction that was measured, or the sum of both.
fn together(
    plan: &Plan,
    size_bytes: u32,
    first: &Option<Measurement>,
    second: &Option<Measurement>,
) -> Option<Measurement> {
    match (first, second) {
        (Some(first), Some(second)) => {
            let start_together = windows_are_whole_rounds(plan);
            Some(window::both_ways(size_bytes, first, second, start_together))
        }
        (only, None) | (None, only) => only.clone(),
    }
}

/// None unless the arrivals of every direction were counted.
fn arrivals_of_all_senders(
    plan: &Plan,
    size_bytes: u32,
    client: &EndOutcome,
    server: &EndOutcome,
) -> Option<Measurement> {
    let is_counted =
        |sender, receiver: &EndOutcome| !plan.initiates(sender) || receiver.received.is_some();
    if !is_counted(Role::Client, server) || !is_counted(Role::Server, client) {
        return None;
    }
    together(plan, size_bytes, &server.received, &client.received)
}

/// Messages that were sent and never received. None unless both ends counted them.
fn undelivered(sender: &EndOutcome, receiver: &EndOutcome) -> Option<u64> {
    if sender.sent.is_none() || receiver.received.is_none() {
        return None;
    }
    let sent = sender.total_sent_messages;
    Some(sent.saturating_sub(receiver.total_received_messages))
}

fn undelivered_both_ways(own: &EndOutcome, peer: &EndOutcome) -> Option<u64> {
    match (undelivered(own, peer), undelivered(peer, own)) {
        (Some(outgoing), Some(incoming)) => Some(outgoing.saturating_add(incoming)),
        (outgoing, incoming) => outgoing.or(incoming),
    }
}

/// The median repeat, with the spread of all.
pub fn median_of(mut repeats: Vec<Outcome>) -> Option<Outcome> {
    let spread = (repeats.len() > 1).then(|| spread_of(&repeats));
    // The best comes first, so that an even number of repeats gives the worse of the middle two.
    repeats.sort_by(|one, other| badness(one).total_cmp(&badness(other)));
    let middle = repeats.len() / 2;
    let median = repeats.into_iter().nth(middle)?;
    Some(Outcome { spread, ..median })
}

fn badness(repeat: &Outcome) -> f64 {
    match &repeat.latency_us {
        Some(latency) => latency.p50,
        None => -agreed_gbit_per_s(repeat),
    }
}

/// A rate that both ends have alike, so that they choose the same repeat: what arrived on a lossy
/// transport, and otherwise the senders'.
fn agreed_gbit_per_s(repeat: &Outcome) -> f64 {
    match (&repeat.delivered, &repeat.local.sent, &repeat.remote.sent) {
        (Some(delivered), _, _) => delivered.gbit_per_s,
        (None, None, Some(sent)) => sent.gbit_per_s,
        _ => repeat.measurement.gbit_per_s,
    }
}

fn spread_of(repeats: &[Outcome]) -> Spread {
    // A figure has a series only if every repeat has that figure.
    let series = |figure: fn(&Outcome) -> Option<f64>| {
        let values: Option<Vec<f64>> = repeats.iter().map(figure).collect();
        values.map(Series::of)
    };
    Spread {
        repeats: repeats.len() as u32,
        gbit_per_s: series(|repeat| match repeat.latency_us {
            Some(_) => None,
            None => Some(agreed_gbit_per_s(repeat)),
        }),
        p50_us: series(|repeat| Some(repeat.latency_us.as_ref()?.p50)),
        p99_us: series(|repeat| Some(repeat.latency_us.as_ref()?.p99)),
    }
}

#[cfg(test)]
mod tests;
