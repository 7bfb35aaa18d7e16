//! The figures that count. Every table, gate, plot, metric and comparison takes them from here.
//!
//! A UC or UD request completes when it has left, whether or not it arrives. A result's own
//! `gbit_per_s` is therefore an upper limit, and the receiver's count is the truth.

use super::cluster::Flow;
use super::{Latency, Measurement, Outcome, Series};

impl Outcome {
    /// The receiver's count where it has one. Otherwise the sender's completions are all that is known.
    pub fn arrived_messages(&self) -> u64 {
        self.delivered_messages.unwrap_or(self.measurement.messages)
    }

    /// The window that the rate of arrivals covers.
    pub fn arrived_seconds(&self) -> f64 {
        self.delivered.as_ref().unwrap_or(&self.measurement).seconds
    }

    /// Whether the result's own figures include messages that never arrived.
    pub fn counts_lost_messages(&self) -> bool {
        self.arrived_messages() < self.measurement.messages
    }

    /// Whether the result's own rate is plainly above what arrived, through loss or a queue on the path.
    pub fn outran_receiver(&self) -> bool {
        let is_slower = |arrived: f64| arrived < 0.99 * self.measurement.gbit_per_s;
        self.counts_lost_messages() || self.arrived_gbit_per_s().is_some_and(is_slower)
    }

    /// How much of the result's own count arrived, from 0 to 1.
    fn arrived_share(&self) -> f64 {
        if !self.counts_lost_messages() {
            return 1.0;
        }
        self.arrived_messages() as f64 / self.measurement.messages as f64
    }

    /// The result's own figures, unless it measured nothing.
    /// perftest's files state a rate and no window.
    fn own_rates(&self) -> Option<(f64, f64)> {
        let own = &self.measurement;
        if own.gbit_per_s > 0.0 || own.mpps > 0.0 {
            return Some((own.gbit_per_s, own.mpps));
        }
        if own.seconds > 0.0 {
            let defined = Measurement::new(self.size_bytes, own.messages, own.seconds);
            return Some((defined.gbit_per_s, defined.mpps));
        }
        let all_were_lost = self.delivered_messages == Some(0) && self.lost_messages > Some(0);
        all_were_lost.then_some((0.0, 0.0))
    }

    /// None if nothing was measured.
    pub fn arrived_gbit_per_s(&self) -> Option<f64> {
        let (own, _) = self.own_rates()?;
        // Reports of version 0.1.0 hold the receiver's count, but not its rate.
        let by_count = own * self.arrived_share();
        Some(self.delivered_gbit_per_s.unwrap_or(by_count))
    }

    /// None if nothing was measured.
    pub fn arrived_mpps(&self) -> Option<f64> {
        if let Some(delivered) = &self.delivered {
            return Some(delivered.mpps);
        }
        let (own_gbit_per_s, own_mpps) = self.own_rates()?;
        // Empty messages have a message rate and no bandwidth.
        if own_gbit_per_s == 0.0 {
            return Some(own_mpps * self.arrived_share());
        }
        Some(own_mpps * (self.arrived_gbit_per_s()? / own_gbit_per_s))
    }

    /// None if the path has no known line rate, or nothing was measured.
    pub fn arrived_line_rate_percent(&self) -> Option<f64> {
        let ceiling = self.ceiling.as_ref()?;
        let arrived = self.arrived_gbit_per_s()?;
        match ceiling.gbit_per_s {
            Some(line_rate) if line_rate > 0.0 => Some(arrived / line_rate * 100.0),
            _ => Some(ceiling.reached_percent? * self.arrived_share()),
        }
    }

    /// The record whose peak and intervals hold only what arrived. If the sender outran the receiver,
    /// that is the receiver's, and with traffic both ways no single record has it.
    pub fn arrived_over_time(&self) -> Option<&Measurement> {
        if let Some(delivered) = &self.delivered {
            return Some(delivered);
        }
        if !self.outran_receiver() {
            return Some(&self.measurement);
        }
        match (&self.local.received, &self.remote.received) {
            (Some(only), None) | (None, Some(only)) => Some(only),
            _ => None,
        }
    }

    /// The rates of the repeats, unless they are a sender's that lie apart from what arrived.
    pub fn arrived_repeats(&self) -> Option<&Series> {
        let repeats = self.spread.as_ref()?.gbit_per_s.as_ref()?;
        let is_apart = self.outran_receiver() && self.arrived_gbit_per_s()? < repeats.min;
        (!is_apart).then_some(repeats)
    }

    /// A latency test's times, unless no ping was answered. Version 0.1.0 then recorded the
    /// follower's time between pings, which is no latency.
    pub fn arrived_latency(&self) -> Option<&Latency> {
        let all_were_lost = self.lost_messages > Some(0) && self.measurement.messages == 0;
        if all_were_lost {
            return None;
        }
        self.latency_us.as_ref()
    }
}

/// A flow is what a cluster keeps of an [`Outcome`].
impl Flow {
    /// How much of the sender's count arrived, from 0 to 1.
    pub fn arrived_share(&self) -> f64 {
        match (self.lost_messages, self.messages) {
            (Some(lost), Some(sent)) => (1.0 - lost as f64 / sent.max(1) as f64).max(0.0),
            _ => 1.0,
        }
    }

    pub fn arrived_gbit_per_s(&self) -> Option<f64> {
        let by_count = self.gbit_per_s? * self.arrived_share();
        Some(self.delivered_gbit_per_s.unwrap_or(by_count))
    }

    pub fn arrived_mpps(&self) -> Option<f64> {
        let share = match self.gbit_per_s {
            Some(sent) if sent > 0.0 => self.arrived_gbit_per_s()? / sent,
            _ => self.arrived_share(),
        };
        Some(self.mpps? * share)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// 8 Gb/s and 1 Mpps leave the sender.
    fn stream(delivered_messages: Option<u64>) -> Outcome {
        Outcome {
            size_bytes: 1000,
            measurement: Measurement::new(1000, 1_000_000, 1.0),
            delivered_messages,
            ..Outcome::default()
        }
    }

    fn rates(outcome: &Outcome) -> [Option<f64>; 2] {
        [outcome.arrived_gbit_per_s(), outcome.arrived_mpps()]
    }

    #[test]
    fn the_receivers_word_counts_where_there_is_one() {
        assert_eq!(rates(&stream(None)), [Some(8.0), Some(1.0)]);
        assert_eq!(rates(&stream(Some(250_000))), [Some(2.0), Some(0.25)]);
        assert_eq!(rates(&stream(Some(0))), [Some(0.0), Some(0.0)]);
        let late = Outcome {
            delivered_gbit_per_s: Some(4.0),
            ..stream(Some(1_000_000))
        };
        assert_eq!(rates(&late), [Some(4.0), Some(0.5)]);
    }

    #[test]
    fn a_stream_that_was_queued_on_its_path_has_the_receivers_window() {
        let queued = Outcome {
            delivered: Some(Measurement::new(1000, 1_000_000, 4.0)),
            ..stream(Some(1_000_000))
        };
        assert_eq!(queued.arrived_seconds(), 4.0);
        assert_eq!(stream(None).arrived_seconds(), 1.0);
    }

    #[test]
    fn no_window_is_a_rate_only_if_something_was_sent() {
        let mut empty = Outcome {
            measurement: Measurement::default(),
            ..stream(Some(0))
        };
        assert_eq!(rates(&empty), [None, None]);
        empty.lost_messages = Some(7);
        assert_eq!(rates(&empty), [Some(0.0), Some(0.0)]);
    }
}
