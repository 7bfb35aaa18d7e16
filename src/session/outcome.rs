//! From both ends' accounts of a round to one result.

use crate::control::RoundResult;
use crate::model::plan::Plan;
use crate::model::report::{
    EndOutcome, Interval, Measurement, Outcome, Series, Share, Spread, gbit_per_s,
};
use crate::model::spec::{Metric, Role};

pub fn outcome(
    plan: &Plan,
    role: Role,
    size_bytes: u32,
    local: RoundResult,
    remote: RoundResult,
    partial: bool,
) -> Outcome {
    let (own, peer) = (&local.outcome, &remote.outcome);
    let arrivals = own.received.as_ref().filter(|_| {
        !plan.initiates(role) && (plan.metric == Metric::Bandwidth || peer.sent.is_none())
    });
    let measurement = match (arrivals, &own.sent, &peer.sent) {
        (None, Some(own), Some(peer)) => both_ways(size_bytes, own, peer),
        (Some(one), ..) | (_, Some(one), _) | (_, _, Some(one)) => one.clone(),
        (None, None, None) => Measurement::default(),
    };
    let missing = |from: &EndOutcome, to: &EndOutcome| {
        from.sent.as_ref().and(to.received.as_ref()).map(|_| {
            from.total_sent_messages
                .saturating_sub(to.total_received_messages)
        })
    };
    let undelivered = [missing(own, peer), missing(peer, own)]
        .into_iter()
        .flatten()
        .reduce(u64::saturating_add)
        .filter(|_| !partial);
    let sent = match plan.metric {
        Metric::Latency if !partial && !plan.is_reliable() => {
            own.total_sent_messages.max(peer.total_sent_messages)
        }
        _ if arrivals.is_some() => measurement
            .messages
            .saturating_add(undelivered.unwrap_or(0)),
        _ => measurement.messages,
    };
    let (leader, follower) = if plan.initiates(role) {
        (local.latency, remote.latency)
    } else {
        (remote.latency, local.latency)
    };
    Outcome {
        size_bytes,
        partial,
        sent_messages: (arrivals.is_none() || undelivered.is_some()).then_some(sent),
        delivered_messages: undelivered
            .map(|missing| sent.saturating_sub(missing))
            .or(arrivals.map(|arrivals| arrivals.messages)),
        // A ping is lost whichever way the loss struck.
        lost_messages: undelivered.map(|missing| {
            if plan.metric == Metric::Latency {
                sent.saturating_sub(measurement.messages)
            } else {
                missing
            }
        }),
        latency_us: leader.or(follower),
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

/// The two directions together. Their windows differ a little, so the seconds are those that give the sum of the rates.
fn both_ways(size_bytes: u32, own: &Measurement, peer: &Measurement) -> Measurement {
    let messages = own.messages.saturating_add(peer.messages);
    let seconds = Some(messages as f64 / (own.mpps + peer.mpps) / 1e6)
        .filter(|seconds| seconds.is_finite())
        .unwrap_or(0.0);
    let mut intervals: Vec<Interval> = own.intervals.clone();
    for (index, interval) in peer.intervals.iter().enumerate() {
        let last = intervals.len().saturating_sub(1);
        intervals
            .get_mut(index.min(last))
            .into_iter()
            .for_each(|own| own.messages = own.messages.saturating_add(interval.messages));
    }
    let summed = |own: &[Share], peer: &[Share]| {
        let pairs = own
            .iter()
            .zip(peer)
            .map(|(own, peer)| own.messages.saturating_add(peer.messages));
        pairs
            .map(|messages| Share {
                messages,
                gbit_per_s: gbit_per_s(size_bytes, messages, seconds),
            })
            .collect()
    };
    let total = Measurement::new(size_bytes, messages, seconds);
    let pair = |figure: fn(&Measurement) -> Option<f64>| figure(own).zip(figure(peer));
    Measurement {
        warm_up_seconds: own.warm_up_seconds,
        peak_gbit_per_s: pair(|each| each.peak_gbit_per_s)
            .map(|(own, peer)| (own + peer).max(total.gbit_per_s)),
        min_gbit_per_s: pair(|each| each.min_gbit_per_s).map(|(own, peer)| own + peer),
        longest_stall_seconds: pair(|each| each.longest_stall_seconds)
            .map(|(own, peer)| own.max(peer)),
        busy_percent: pair(|each| each.busy_percent).map(|(own, peer)| own.max(peer)),
        intervals,
        threads: summed(&own.threads, &peer.threads),
        rails: summed(&own.rails, &peer.rails),
        qp_messages: own
            .qp_messages
            .iter()
            .zip(&peer.qp_messages)
            .map(|(own, peer)| own.saturating_add(*peer))
            .collect(),
        thread_fairness: pair(|each| each.thread_fairness).map(|(own, peer)| own.min(peer)),
        qp_fairness: pair(|each| each.qp_fairness).map(|(own, peer)| own.min(peer)),
        ..total
    }
}

/// The median repeat, with the spread of all.
pub fn median_of(mut repeats: Vec<Outcome>) -> Option<Outcome> {
    let series = |figure: fn(&Outcome) -> Option<f64>| {
        repeats
            .iter()
            .map(figure)
            .collect::<Option<Vec<f64>>>()
            .map(Series::of)
    };
    let spread = (repeats.len() > 1).then(|| Spread {
        repeats: repeats.len() as u32,
        gbit_per_s: series(|each| {
            each.latency_us
                .is_none()
                .then_some(each.measurement.gbit_per_s)
        }),
        p50_us: series(|each| Some(each.latency_us.as_ref()?.p50)),
        p99_us: series(|each| Some(each.latency_us.as_ref()?.p99)),
    });
    // Of two in the middle, the worse one stands.
    let badness = |each: &Outcome| {
        each.latency_us
            .as_ref()
            .map_or(-each.measurement.gbit_per_s, |latency| latency.p50)
    };
    repeats.sort_by(|one, other| badness(one).total_cmp(&badness(other)));
    let middle = repeats.len() / 2;
    repeats
        .into_iter()
        .nth(middle)
        .map(|median| Outcome { spread, ..median })
}
