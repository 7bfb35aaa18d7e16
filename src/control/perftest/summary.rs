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
        let [peak, average] = [sent.peak_gbit_per_s.unwrap_or(0.0), sent.gbit_per_s]
            .map(|gbits| gbits / unit.gbits());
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
        let [size, messages, rates @ ..] =
            [0, 1, 2, 3, 4].map(|index| integer_at(bytes, index * VALUE_BYTES, VALUE_BYTES));
        let [peak, average, mpps] = rates.map(f64::from_bits);
        let Some(size_bytes) = u32::try_from(size)
            .ok()
            .filter(|size| (1..=LARGEST_MESSAGE_BYTES).contains(size))
        else {
            return Err(format!("a result for messages of {size} bytes"));
        };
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
        let possible = (1..1 << 56).contains(&messages) && (1e-12..1e6).contains(&mpps);
        let Some(unit) = [PerftestUnit::Mebibytes, PerftestUnit::Gigabits]
            .into_iter()
            .find(agrees)
            .filter(|_| possible)
        else {
            return Err(format!(
                "a result that cannot be: {messages} messages of {size} bytes, {average:e} at {mpps:e} Mpps"
            ));
        };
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
