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
mod tests {
    use super::*;
    use crate::model::plan::Settings;
    use crate::model::report::{Interval, Latency};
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
            assert_eq!(sent_delivered_lost(&result), [Some(100), Some(95), Some(5)]);
        }
    }

    /// A flow that completed `messages` evenly in `seconds`.
    fn flow(messages: u64, seconds: f64) -> Option<Measurement> {
        let whole = Interval {
            start_seconds: 0.0,
            seconds,
            messages,
        };
        Some(Measurement {
            intervals: vec![whole],
            ..Measurement::new(SIZE, messages, seconds)
        })
    }

    /// Both ends' results of 1000 sends that took `sending` seconds, of which `arrived` came in `receiving` seconds.
    fn stream(
        transport: Transport,
        sending: f64,
        arrived: u64,
        receiving: f64,
        lead_in: Option<f64>,
    ) -> [Outcome; 2] {
        let plan = plan(
            transport,
            Verb::Send,
            Metric::Bandwidth,
            Direction::ClientToServer,
        );
        let mut client = end(Some(1000), None);
        client.outcome.sent = flow(1000, sending);
        let mut server = end(None, Some(arrived));
        server.outcome.received = flow(arrived, receiving);
        server.lead_in_seconds = lead_in;
        on_both_ends(&plan, &client, &server)
    }

    #[test]
    fn the_delivered_rate_is_over_the_longer_of_the_two_windows() {
        // A slow link drains late; a cut link ends early; nothing arrives; the receiver's clock starts early.
        for (arrived, receiving, lead_in, seconds) in [
            (800, 4.0, None, 4.0),
            (500, 0.5, None, 1.0),
            (0, 0.0, None, 1.0),
            (1000, 3.0, Some(1.0), 2.0),
        ] {
            for result in stream(Transport::Ud, 1.0, arrived, receiving, lead_in) {
                assert_eq!(
                    result.delivered_gbit_per_s,
                    Some(gbit_per_s(SIZE, arrived, seconds))
                );
                let intervals = result.delivered.unwrap().intervals;
                assert_eq!(
                    intervals.iter().map(|one| one.seconds).sum::<f64>(),
                    seconds
                );
            }
        }
    }

    #[test]
    fn a_receivers_window_leaves_out_the_control_message_and_never_beats_the_stream() {
        for (lead_in, seconds) in [(None, 1.0), (Some(0.25), 1.25), (Some(1.25), 1.0)] {
            let [_, server] = stream(Transport::Rc, 1.0, 1000, 1.5, lead_in);
            assert_eq!(server.measurement.seconds, seconds);
        }
    }

    #[test]
    fn both_ends_choose_the_same_repeat() {
        // The server's own windows rank these repeats in another order than the client's.
        let repeats = [(1.0, 5.0), (2.0, 3.0), (3.0, 4.0)]
            .map(|(sending, receiving)| stream(Transport::Rc, sending, 1000, receiving, Some(0.0)));
        let median =
            |end: usize| median_of(repeats.iter().map(|ends| ends[end].clone()).collect()).unwrap();
        assert_eq!(median(0).local, median(1).remote);
        assert_eq!(median(0).spread, median(1).spread);
    }

    #[test]
    fn a_leader_without_samples_takes_none_from_a_released_follower_and_fails() {
        let plan = plan(
            Transport::Ud,
            Verb::Send,
            Metric::Latency,
            Direction::ClientToServer,
        );
        let mut client = end(Some(0), None);
        client.outcome.total_sent_messages = 3;
        let mut server = end(None, Some(3));
        server.latency = latency(52_000.0);
        let result = outcome(&plan, Role::Client, SIZE, client, server, false);
        assert_eq!(result.latency_us, None);
        let error = require_figures(&plan, &result).unwrap_err();
        assert!(error.message.contains("none of 3 pings"), "{error}");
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
