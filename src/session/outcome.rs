//! Combines both ends' results of a round into one, and several repeats into their median.

use std::ops::Add;

use crate::control::RoundResult;
use crate::model::plan::Plan;
use crate::model::report::{
    EndOutcome, Interval, Measurement, Outcome, Series, Share, Spread, gbit_per_s,
};
use crate::model::spec::{Metric, Role};

/// The result as the end in `role` reports it. A `partial` round was cut short.
pub fn outcome(
    plan: &Plan,
    role: Role,
    size_bytes: u32,
    local: RoundResult,
    remote: RoundResult,
    partial: bool,
) -> Outcome {
    let own = &local.outcome;
    let peer = &remote.outcome;
    let is_latency = plan.metric == Metric::Latency;

    // The target of a stream reports what arrived. Every other end reports what was sent.
    let reports_arrivals = !plan.initiates(role) && (!is_latency || peer.sent.is_none());
    let arrivals = if reports_arrivals {
        own.received.as_ref()
    } else {
        None
    };
    let measurement = match (arrivals, &own.sent, &peer.sent) {
        (Some(arrivals), _, _) => arrivals.clone(),
        (None, Some(own), Some(peer)) => both_ways(size_bytes, own, peer),
        (None, Some(sent), None) | (None, None, Some(sent)) => sent.clone(),
        (None, None, None) => Measurement::default(),
    };

    // A round that was cut short leaves messages in flight, which must not count as lost.
    let undelivered = if partial {
        None
    } else {
        undelivered_both_ways(own, peer)
    };
    let sent = if is_latency && !partial && !plan.is_reliable() {
        // The measurement holds only the pings that were answered.
        own.total_sent_messages.max(peer.total_sent_messages)
    } else if arrivals.is_some() {
        measurement
            .messages
            .saturating_add(undelivered.unwrap_or(0))
    } else {
        measurement.messages
    };
    let delivered_messages = match undelivered {
        Some(undelivered) => Some(sent.saturating_sub(undelivered)),
        None => arrivals.map(|arrivals| arrivals.messages),
    };
    let lost_messages = match undelivered {
        // A ping is lost whether it or its answer was dropped.
        Some(_) if is_latency => Some(sent.saturating_sub(measurement.messages)),
        _ => undelivered,
    };
    let sent_is_known = arrivals.is_none() || undelivered.is_some();

    // The initiator's timing is preferred, since it times each ping from its post to its answer.
    let latency_us = if plan.initiates(role) {
        local.latency.or(remote.latency)
    } else {
        remote.latency.or(local.latency)
    };
    Outcome {
        size_bytes,
        partial,
        sent_messages: sent_is_known.then_some(sent),
        delivered_messages,
        lost_messages,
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

/// Adds the peer's messages to this end's intervals. If the peer has more intervals, the last takes the rest.
fn summed_intervals(own: &[Interval], peer: &[Interval]) -> Vec<Interval> {
    let mut intervals = own.to_vec();
    let last = intervals.len().saturating_sub(1);
    for (index, interval) in peer.iter().enumerate() {
        if let Some(sum) = intervals.get_mut(index.min(last)) {
            sum.messages = sum.messages.saturating_add(interval.messages);
        }
    }
    intervals
}

/// The two directions together. Their windows differ a little, so the seconds are those that give
/// the sum of the rates.
fn both_ways(size_bytes: u32, own: &Measurement, peer: &Measurement) -> Measurement {
    let messages = own.messages.saturating_add(peer.messages);
    let seconds = messages as f64 / (own.mpps + peer.mpps) / 1e6;
    let seconds = if seconds.is_finite() { seconds } else { 0.0 };
    let summed_shares = |own: &[Share], peer: &[Share]| {
        let mut shares = Vec::new();
        for (own, peer) in own.iter().zip(peer) {
            let messages = own.messages.saturating_add(peer.messages);
            shares.push(Share {
                messages,
                gbit_per_s: gbit_per_s(size_bytes, messages, seconds),
            });
        }
        shares
    };
    let total = Measurement::new(size_bytes, messages, seconds);
    let peak = combine(own.peak_gbit_per_s, peer.peak_gbit_per_s, f64::add);
    Measurement {
        warm_up_seconds: own.warm_up_seconds,
        peak_gbit_per_s: peak.map(|peak| peak.max(total.gbit_per_s)),
        min_gbit_per_s: combine(own.min_gbit_per_s, peer.min_gbit_per_s, f64::add),
        longest_stall_seconds: combine(
            own.longest_stall_seconds,
            peer.longest_stall_seconds,
            f64::max,
        ),
        busy_percent: combine(own.busy_percent, peer.busy_percent, f64::max),
        intervals: summed_intervals(&own.intervals, &peer.intervals),
        threads: summed_shares(&own.threads, &peer.threads),
        rails: summed_shares(&own.rails, &peer.rails),
        qp_messages: own
            .qp_messages
            .iter()
            .zip(&peer.qp_messages)
            .map(|(own, peer)| own.saturating_add(*peer))
            .collect(),
        thread_fairness: combine(own.thread_fairness, peer.thread_fairness, f64::min),
        qp_fairness: combine(own.qp_fairness, peer.qp_fairness, f64::min),
        ..total
    }
}

/// None unless both ends have the figure.
fn combine(own: Option<f64>, peer: Option<f64>, operation: fn(f64, f64) -> f64) -> Option<f64> {
    Some(operation(own?, peer?))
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
        None => -repeat.measurement.gbit_per_s,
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
            None => Some(repeat.measurement.gbit_per_s),
        }),
        p50_us: series(|repeat| Some(repeat.latency_us.as_ref()?.p50)),
        p99_us: series(|repeat| Some(repeat.latency_us.as_ref()?.p99)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::plan::Settings;
    use crate::model::report::Latency;
    use crate::model::spec::{Direction, Stop, Transport, Verb};

    const SIZE: u32 = 1000;

    fn plan(transport: Transport, verb: Verb, metric: Metric, direction: Direction) -> Plan {
        let settings = Settings {
            transport,
            verb,
            metric,
            direction,
            sizes_bytes: vec![SIZE],
            repeat: 1,
            stop: Stop::Count {
                messages_per_qp: 1000,
            },
            interval_seconds: 1.0,
            rails: 1,
            threads: 1,
            qps: 1,
            tx_depth: 16,
            rx_depth: 16,
            cq_moderation: 1,
            poll_batch: 16,
            mtu_bytes: 1024,
            ..Settings::default()
        };
        Plan::new(settings).unwrap()
    }

    /// An end that sent and received this many messages in one second.
    fn end(sent: Option<u64>, received: Option<u64>) -> RoundResult {
        let measure = |messages| Measurement::new(SIZE, messages, 1.0);
        let outcome = EndOutcome {
            sent: sent.map(measure),
            received: received.map(measure),
            total_sent_messages: sent.unwrap_or(0),
            total_received_messages: received.unwrap_or(0),
            ..EndOutcome::default()
        };
        RoundResult {
            outcome,
            ..RoundResult::default()
        }
    }

    fn latency(p50: f64) -> Option<Latency> {
        Some(Latency {
            p50,
            p99: 2.0 * p50,
            ..Latency::default()
        })
    }

    /// The client's result and the server's.
    fn on_both_ends(plan: &Plan, client: &RoundResult, server: &RoundResult) -> [Outcome; 2] {
        [
            outcome(
                plan,
                Role::Client,
                SIZE,
                client.clone(),
                server.clone(),
                false,
            ),
            outcome(
                plan,
                Role::Server,
                SIZE,
                server.clone(),
                client.clone(),
                false,
            ),
        ]
    }

    fn sent_delivered_lost(result: &Outcome) -> [Option<u64>; 3] {
        [
            result.sent_messages,
            result.delivered_messages,
            result.lost_messages,
        ]
    }

    #[test]
    fn both_ends_of_an_rc_write_report_the_senders_rate() {
        let plan = plan(
            Transport::Rc,
            Verb::Write,
            Metric::Bandwidth,
            Direction::ClientToServer,
        );
        for result in on_both_ends(&plan, &end(Some(1000), None), &end(None, None)) {
            assert_eq!(result.measurement, Measurement::new(SIZE, 1000, 1.0));
            assert_eq!(sent_delivered_lost(&result), [Some(1000), None, None]);
        }
    }

    #[test]
    fn the_ends_of_a_ud_stream_report_their_own_rates_and_the_same_loss() {
        let plan = plan(
            Transport::Ud,
            Verb::Send,
            Metric::Bandwidth,
            Direction::ClientToServer,
        );
        let [client, server] = on_both_ends(&plan, &end(Some(1000), None), &end(None, Some(900)));
        assert_eq!(client.measurement.messages, 1000);
        assert_eq!(server.measurement.messages, 900);
        for result in [client, server] {
            assert_eq!(
                sent_delivered_lost(&result),
                [Some(1000), Some(900), Some(100)]
            );
        }
    }

    #[test]
    fn a_partial_round_claims_no_loss() {
        let plan = plan(
            Transport::Ud,
            Verb::Send,
            Metric::Bandwidth,
            Direction::ClientToServer,
        );
        let result = outcome(
            &plan,
            Role::Server,
            SIZE,
            end(None, Some(900)),
            end(Some(1000), None),
            true,
        );
        assert!(result.partial);
        assert_eq!(sent_delivered_lost(&result), [None, Some(900), None]);
    }

    #[test]
    fn two_directions_add_their_rates_and_losses_though_their_windows_differ() {
        let plan = plan(
            Transport::Ud,
            Verb::Send,
            Metric::Bandwidth,
            Direction::Both,
        );
        let client = end(Some(1000), Some(2980));
        let mut server = end(Some(3000), Some(990));
        server.outcome.sent = Some(Measurement::new(SIZE, 3000, 2.0));
        for result in on_both_ends(&plan, &client, &server) {
            assert!((result.measurement.mpps * 1e6 - 2500.0).abs() < 1e-6);
            assert_eq!(
                sent_delivered_lost(&result),
                [Some(4000), Some(3970), Some(30)]
            );
        }
    }

    #[test]
    fn latency_is_the_initiators_and_a_dropped_answer_loses_its_ping() {
        let plan = plan(
            Transport::Ud,
            Verb::Send,
            Metric::Latency,
            Direction::ClientToServer,
        );
        // Of 100 pings, 3 were dropped on the way out and 2 answers on the way back.
        let mut client = end(Some(95), Some(95));
        client.outcome.total_sent_messages = 100;
        client.latency = latency(2.0);
        let mut server = end(None, Some(97));
        server.outcome.total_sent_messages = 97;
        server.latency = latency(3.0);
        for result in on_both_ends(&plan, &client, &server) {
            assert_eq!(result.latency_us, latency(2.0));
            assert_eq!(sent_delivered_lost(&result), [Some(100), Some(97), Some(5)]);
        }
    }

    #[test]
    fn the_median_rate_is_the_slower_of_the_middle_two() {
        let repeat = |gbit_per_s| Outcome {
            measurement: Measurement {
                gbit_per_s,
                ..Measurement::default()
            },
            ..Outcome::default()
        };
        let rates = [30.0, 10.0, 40.0, 20.0];
        let median = median_of(rates.map(repeat).into()).unwrap();
        assert_eq!(median.measurement.gbit_per_s, 20.0);
        let spread = median.spread.unwrap();
        assert_eq!(spread.gbit_per_s.unwrap().values, rates);
        assert_eq!(spread.p50_us, None);

        assert_eq!(median_of(vec![repeat(1.0)]).unwrap().spread, None);
        assert!(median_of(Vec::new()).is_none());
    }

    #[test]
    fn the_median_latency_is_the_longer_of_the_middle_two() {
        let repeat = |p50| Outcome {
            latency_us: latency(p50),
            ..Outcome::default()
        };
        let median = median_of([4.0, 1.0, 3.0, 2.0].map(repeat).into()).unwrap();
        assert_eq!(median.latency_us, latency(3.0));
        let spread = median.spread.unwrap();
        assert_eq!(spread.p99_us.unwrap().values, [8.0, 2.0, 6.0, 4.0]);
        assert_eq!(spread.gbit_per_s, None);
    }
}
