//! Which figures of a result may be shown, and whether it has any.

use crate::model::report::{Interval, Latency, Outcome, gbit_per_s};

/// No time or count of a real measurement is zero: a zero stands for a key that the file lacks.
pub fn measured(value: f64) -> Option<f64> {
    (value > 0.0).then_some(value)
}

/// The bandwidth that arrived of a stream. A ping-pong's says nothing about the path.
pub fn stream_gbit_per_s(outcome: &Outcome) -> Option<f64> {
    if outcome.latency_us.is_some() {
        return None;
    }
    outcome.arrived_gbit_per_s()
}

pub fn stream_mpps(outcome: &Outcome) -> Option<f64> {
    stream_gbit_per_s(outcome).and(outcome.arrived_mpps())
}

/// The same bandwidth, but only where a receiver counted it.
pub fn delivered_gbit_per_s(outcome: &Outcome) -> Option<f64> {
    outcome.delivered_messages.and(stream_gbit_per_s(outcome))
}

pub fn peak_gbit_per_s(outcome: &Outcome) -> Option<f64> {
    stream_gbit_per_s(outcome).and(outcome.arrived_over_time()?.peak_gbit_per_s)
}

pub fn slowest_gbit_per_s(outcome: &Outcome) -> Option<f64> {
    stream_gbit_per_s(outcome).and(outcome.arrived_over_time()?.min_gbit_per_s)
}

/// A latency test's own figures, or those taken beside a stream.
pub fn latency(outcome: &Outcome) -> Option<&Latency> {
    outcome
        .arrived_latency()
        .or(outcome.loaded_latency_us.as_ref())
}

/// The median, or the mean where only that was recorded.
pub fn typical_us(latency: &Latency) -> Option<f64> {
    measured(latency.p50).or(measured(latency.mean))
}

pub fn interval_gbit_per_s(size_bytes: u32, interval: &Interval) -> f64 {
    gbit_per_s(size_bytes, interval.messages, interval.seconds)
}

/// Why a result fails whatever the thresholds, if it does.
pub fn why_unusable(outcome: &Outcome) -> Option<String> {
    let figure = match outcome.latency_us {
        Some(_) => outcome.arrived_latency().and_then(typical_us),
        None => outcome.arrived_gbit_per_s(),
    };
    let reason = if outcome.partial {
        "was cut short"
    } else if outcome.latency_us.is_some() && outcome.arrived_latency().is_none() {
        "holds no figure, since no ping was answered"
    } else if figure.is_none() {
        "holds no figure"
    } else if stream_mpps(outcome) == Some(0.0) && figure == Some(0.0) {
        "shows that no message arrived"
    } else {
        return None;
    };
    let size = outcome.size_bytes;
    Some(format!("the result at {size} bytes {reason}"))
}
