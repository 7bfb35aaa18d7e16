//! How often each kind of event may be counted on a healthy port.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The one table by which runs, `doctor` and the fabric commands judge counters.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct CounterThresholds {
    /// The site's file that set them. Null for the defaults.
    pub file: Option<String>,
    /// Allowed on top of each rate, since a rate cannot be told from one or two events.
    pub stray_events: f64,
    pub physical_errors_per_million_packets: f64,
    pub discards_per_million_packets: f64,
    pub retransmissions_per_million_packets: f64,
    pub receiver_not_ready_per_million_packets: f64,
    pub congestion_marks_per_million_packets: f64,
    pub pause_frames_per_second: f64,
    pub credit_wait_ticks_per_second: f64,
    /// During a run, or between two samples.
    pub link_flaps: f64,
    /// Since the counters were cleared. Each reboot of either end adds to them.
    pub lifetime_link_flaps: f64,
}

impl Default for CounterThresholds {
    fn default() -> Self {
        Self {
            file: None,
            stray_events: 2.0,
            // With packets of 4096 bytes, this is one bit in 10^12.
            physical_errors_per_million_packets: 0.03,
            discards_per_million_packets: 1.0,
            retransmissions_per_million_packets: 10.0,
            receiver_not_ready_per_million_packets: 10.0,
            congestion_marks_per_million_packets: 1000.0,
            // The longest pause lasts 335 µs at 100 Gb/s, so these cost at most 3% of the time.
            pause_frames_per_second: 100.0,
            // The length of a tick is the device's choice. Healthy ports wait for far fewer.
            credit_wait_ticks_per_second: 1e6,
            link_flaps: 0.0,
            lifetime_link_flaps: 20.0,
        }
    }
}
