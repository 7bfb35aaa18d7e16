//! A sender's bandwidth report: five values of 8 bytes, each an exchange of its own.

use super::{Parsed, integer_at};
use crate::model::report::Measurement;
use crate::model::spec::LARGEST_MESSAGE_BYTES;
use crate::model::spec::PerftestUnit;

pub const VALUE_BYTES: usize = 8;
pub const LENGTH: usize = 5 * VALUE_BYTES;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Summary {
    pub size_bytes: u32,
    pub measurement: Measurement,
    /// The message does not name it, but the ratio of bandwidth to message rate does.
    pub unit: Option<PerftestUnit>,
    /// It has a count and no rate, as when perftest fails to measure its CPU's clock.
    pub untimed: bool,
}

impl Summary {
    pub fn encode(size_bytes: u32, sent: &Measurement, unit: PerftestUnit) -> Vec<u8> {
        let peak = sent.peak_gbit_per_s.unwrap_or(0.0) / unit.gbits();
        let average = sent.gbit_per_s / unit.gbits();
        let values = [
            size_bytes.into(),
            sent.messages,
            peak.to_bits(),
            average.to_bits(),
            sent.mpps.to_bits(),
        ];
        values.map(u64::to_be_bytes).concat()
    }

    pub fn parse(bytes: &[u8]) -> Parsed<Self> {
        if bytes.len() != LENGTH {
            return Err(format!("{} bytes in place of its result", bytes.len()));
        }
        let value = |index: usize| integer_at(bytes, index * VALUE_BYTES, VALUE_BYTES);
        let size = value(0);
        let messages = value(1);
        let peak = f64::from_bits(value(2));
        let average = f64::from_bits(value(3));
        let mpps = f64::from_bits(value(4));
        if !(1..=u64::from(LARGEST_MESSAGE_BYTES)).contains(&size) {
            return Err(format!("a result for messages of {size} bytes"));
        }
        let size_bytes = size as u32;
        if average == 0.0 && mpps == 0.0 {
            return Ok(Self {
                size_bytes,
                untimed: messages > 0,
                ..Self::default()
            });
        }
        let measurement = Measurement::new(size_bytes, messages, messages as f64 / mpps / 1e6);
        let agrees = |unit: &PerftestUnit| {
            (average * unit.gbits() / measurement.gbit_per_s - 1.0).abs() < 0.01
        };
        let impossible = || {
            format!(
                "a result that cannot be: {messages} messages of {size} bytes, {average:e} at \
                 {mpps:e} Mpps"
            )
        };
        let is_in_range = (1..1 << 56).contains(&messages) && (1e-12..1e6).contains(&mpps);
        let unit = [PerftestUnit::Mebibytes, PerftestUnit::Gigabits]
            .into_iter()
            .find(agrees);
        let Some(unit) = unit else {
            return Err(impossible());
        };
        if !is_in_range {
            return Err(impossible());
        }
        // perftest often measures no peak, and divides by zero when messages are less than a cycle apart.
        let peak_gbit_per_s = (peak > 0.0 && peak < 1e18).then(|| peak * unit.gbits());
        let measurement = Measurement {
            peak_gbit_per_s,
            ..measurement
        };
        Ok(Self {
            size_bytes,
            measurement,
            unit: Some(unit),
            untimed: false,
        })
    }
}
