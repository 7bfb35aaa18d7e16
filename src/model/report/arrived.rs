//! The rate that counts. Every table, gate, plot, metric and comparison takes it from here.
//!
//! A UC or UD request completes when it has left, whether or not it arrives. A result's own
//! `gbit_per_s` is therefore an upper limit, and the receiver's count is the truth.

use super::{Outcome, gbit_per_s};

impl Outcome {
    /// The receiver's count where it has one. Otherwise the sender's completions are all that is known.
    pub fn arrived_messages(&self) -> u64 {
        self.delivered_messages.unwrap_or(self.measurement.messages)
    }

    /// None if nothing was measured.
    pub fn arrived_gbit_per_s(&self) -> Option<f64> {
        let seconds = self.measurement.seconds;
        if seconds > 0.0 {
            return Some(gbit_per_s(
                self.size_bytes,
                self.arrived_messages(),
                seconds,
            ));
        }
        // perftest's files state a rate and no window.
        let stated = self.measurement.gbit_per_s;
        (stated > 0.0).then_some(stated)
    }

    /// None if nothing was measured.
    pub fn arrived_mpps(&self) -> Option<f64> {
        let seconds = self.measurement.seconds;
        if seconds > 0.0 {
            return Some(self.arrived_messages() as f64 / seconds / 1e6);
        }
        let stated = self.measurement.mpps;
        (stated > 0.0).then_some(stated)
    }
}
