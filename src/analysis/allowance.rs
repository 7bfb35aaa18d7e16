//! How many events a healthy port may count. Runs, `doctor` and the fabric commands all ask here.

use crate::host::counter_names::Meaning;
use crate::model::report::CounterThresholds;

/// What a port went through while its counters rose.
#[derive(Clone, Copy)]
pub struct Exposure {
    /// Sent and received.
    pub packets: f64,
    /// None for totals, whose age is unknown.
    pub seconds: Option<f64>,
}

impl Exposure {
    /// A count above this is a fault.
    pub fn allowance(self, meaning: Meaning, thresholds: &CounterThresholds) -> f64 {
        let by_packets = |per_million| thresholds.stray_events + per_million * self.packets / 1e6;
        let by_time = |per_second| match self.seconds {
            Some(seconds) => thresholds.stray_events + per_second * seconds,
            None => f64::INFINITY,
        };
        match meaning {
            Meaning::PhysicalError => by_packets(thresholds.physical_errors_per_million_packets),
            Meaning::Discard => by_packets(thresholds.discards_per_million_packets),
            Meaning::SequenceError | Meaning::Retry | Meaning::Duplicate => {
                by_packets(thresholds.retransmissions_per_million_packets)
            }
            Meaning::ReceiverNotReady => {
                by_packets(thresholds.receiver_not_ready_per_million_packets)
            }
            Meaning::CongestionMark => by_packets(thresholds.congestion_marks_per_million_packets),
            Meaning::Pause => by_time(thresholds.pause_frames_per_second),
            Meaning::CreditWait => by_time(thresholds.credit_wait_ticks_per_second),
            Meaning::LinkFlap if self.seconds.is_some() => thresholds.link_flaps,
            Meaning::LinkFlap => thresholds.lifetime_link_flaps,
        }
    }
}
