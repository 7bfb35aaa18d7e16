//! Limits on the figures of a run, or of a cluster's flows. A limit that cannot be checked fails.

use std::fmt;

use strum::IntoEnumIterator;

use crate::model::report::cluster::Criteria;
use crate::model::report::{Latency, Outcome, Run, Verdict};

pub const NEEDS_TWO_QPS: &str = "fairness needs two or more QPs; raise -q";

/// The limits that the user asked for.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Thresholds {
    pub min_gbits: Option<f64>,
    pub min_mpps: Option<f64>,
    pub max_p99_us: Option<f64>,
    pub min_line_rate_percent: Option<f64>,
}

/// A figure that can be given a limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::EnumIter)]
pub enum Check {
    Bandwidth,
    MessageRate,
    MedianLatency,
    TailLatency,
    LineRate,
    Fairness,
    Stall,
}

#[derive(Clone, Copy)]
enum Bound {
    Minimum,
    Maximum,
}

/// One limit on one figure.
#[derive(Clone, Copy, Debug)]
pub struct Threshold {
    pub check: Check,
    pub limit: f64,
}

impl Thresholds {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// Those that only a bandwidth test can be held to.
    pub fn on_rates(self) -> Self {
        Self {
            max_p99_us: None,
            ..self
        }
    }

    /// Those that a latency test can be held to.
    pub fn on_latency(self) -> Self {
        Self {
            max_p99_us: self.max_p99_us,
            ..Self::default()
        }
    }

    /// Each threshold that is set.
    pub fn each(self) -> impl Iterator<Item = Threshold> {
        let limits = [
            (Check::Bandwidth, self.min_gbits),
            (Check::MessageRate, self.min_mpps),
            (Check::TailLatency, self.max_p99_us),
            (Check::LineRate, self.min_line_rate_percent),
        ];
        limits.into_iter().filter_map(|(check, limit)| {
            Some(Threshold {
                check,
                limit: limit?,
            })
        })
    }

    /// One verdict for each threshold and result. A run without results fails each threshold once.
    pub fn judge(&self, run: &Run) -> Vec<Verdict> {
        let mut verdicts = Vec::new();
        if run.results.is_empty() {
            for threshold in self.each() {
                verdicts.push(threshold.unmeasured(0, "the run has no result"));
            }
        }
        for outcome in &run.results {
            for threshold in self.each() {
                verdicts.push(threshold.judge(outcome));
            }
        }
        verdicts
    }
}

impl From<Criteria> for Thresholds {
    fn from(criteria: Criteria) -> Self {
        Self {
            min_gbits: criteria.min_gbit_per_s,
            min_mpps: criteria.min_mpps,
            max_p99_us: criteria.max_p99_us,
            min_line_rate_percent: criteria.min_line_rate_percent,
        }
    }
}

impl Threshold {
    /// The one rule for runs and clusters alike. A figure that equals the limit meets it.
    pub fn is_met_by(self, measured: f64) -> bool {
        match self.check.bound() {
            Bound::Minimum => measured >= self.limit,
            Bound::Maximum => measured <= self.limit,
        }
    }

    /// The threshold that a stored verdict was about, unless it is one of a later version.
    pub fn of(verdict: &Verdict) -> Option<Self> {
        let check = Check::iter().find(|check| check.flag() == verdict.check)?;
        Some(Self {
            check,
            limit: verdict.limit,
        })
    }

    pub fn judge(self, outcome: &Outcome) -> Verdict {
        let size = outcome.size_bytes;
        let measured = match self.check.measure(outcome) {
            Ok(measured) => measured,
            Err(reason) => return self.unmeasured(size, &reason),
        };
        let is_met = self.is_met_by(measured);
        let relation = if outcome.partial {
            "comes from a measurement that was cut short, so it cannot meet"
        } else if is_met {
            "meets"
        } else {
            match self.check.bound() {
                Bound::Minimum => "is below",
                Bound::Maximum => "is above",
            }
        };
        let figure = self.check.figure_name();
        let shown = rounded_apart(measured, self.limit);
        let amount = format!("{shown} {}", self.check.unit());
        let amount = amount.trim_end();
        let message = format!("{figure} of {amount} at {size} bytes {relation} {self}");
        Verdict {
            measured: Some(measured),
            passed: is_met && !outcome.partial,
            ..self.failed(size, message)
        }
    }

    pub fn unmeasured(self, size_bytes: u32, reason: &str) -> Verdict {
        self.failed(size_bytes, format!("{self} could not be checked: {reason}"))
    }

    fn failed(self, size_bytes: u32, message: String) -> Verdict {
        Verdict {
            check: self.check.flag().into(),
            size_bytes,
            unit: self.check.unit().into(),
            limit: self.limit,
            measured: None,
            passed: false,
            message,
        }
    }
}

/// As it is typed, such as `--min-gbits 90`.
impl fmt::Display for Threshold {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "--{} {}", self.check.flag(), self.limit)
    }
}

impl Check {
    fn flag(self) -> &'static str {
        match self {
            Self::Bandwidth => "min-gbits",
            Self::MessageRate => "min-mpps",
            Self::MedianLatency => "max-p50-us",
            Self::TailLatency => "max-p99-us",
            Self::Fairness => "min-fairness",
            Self::Stall => "max-stall-ms",
            Self::LineRate => "min-line-rate",
        }
    }

    fn figure_name(self) -> &'static str {
        match self {
            Self::Bandwidth => "bandwidth",
            Self::MessageRate => "message rate",
            Self::MedianLatency => "median latency",
            Self::TailLatency => "p99 latency",
            Self::Fairness => "fairness",
            Self::Stall => "longest stall",
            Self::LineRate => "share of line rate",
        }
    }

    fn unit(self) -> &'static str {
        match self {
            Self::Bandwidth => "Gb/s",
            Self::MessageRate => "Mpps",
            Self::MedianLatency | Self::TailLatency => "us",
            Self::Fairness => "",
            Self::Stall => "ms",
            Self::LineRate => "%",
        }
    }

    fn bound(self) -> Bound {
        match self {
            Self::Bandwidth | Self::MessageRate | Self::LineRate | Self::Fairness => Bound::Minimum,
            Self::MedianLatency | Self::TailLatency | Self::Stall => Bound::Maximum,
        }
    }

    /// The figure, or why there is none.
    fn measure(self, outcome: &Outcome) -> Result<f64, String> {
        match self {
            Self::Bandwidth => rate(outcome, outcome.arrived_gbit_per_s()),
            Self::MessageRate => rate(outcome, outcome.arrived_mpps()),
            Self::MedianLatency => percentile(outcome, "p50", |latency| latency.p50),
            Self::TailLatency => percentile(outcome, "p99", |latency| latency.p99),
            Self::Fairness => fairness(outcome),
            Self::Stall => longest_stall_ms(outcome),
            Self::LineRate => share_of_line_rate(outcome),
        }
    }
}

fn rate(outcome: &Outcome, figure: Option<f64>) -> Result<f64, String> {
    figure.ok_or_else(|| format!("no rate was measured at {} bytes", outcome.size_bytes))
}

fn percentile(outcome: &Outcome, name: &str, figure: fn(&Latency) -> f64) -> Result<f64, String> {
    match super::stored::latency(outcome) {
        Some(latency) if figure(latency) > 0.0 => Ok(figure(latency)),
        _ if outcome.latency_us.is_some() && outcome.arrived_latency().is_none() => Err(format!(
            "no ping of {} bytes was answered",
            outcome.size_bytes
        )),
        _ => Err(format!(
            "no {name} was measured at {} bytes; use a latency test, or latency under load",
            outcome.size_bytes
        )),
    }
}

/// The worse of the QPs' and the threads' indices. The receiver's count too, since QPs may lose unequal shares.
fn fairness(outcome: &Outcome) -> Result<f64, String> {
    let records = [Some(&outcome.measurement), outcome.arrived_over_time()];
    let indices = records
        .into_iter()
        .flatten()
        .flat_map(|record| [record.qp_fairness, record.thread_fairness]);
    let worst = indices.flatten().reduce(f64::min);
    worst.ok_or_else(|| NEEDS_TWO_QPS.into())
}

fn longest_stall_ms(outcome: &Outcome) -> Result<f64, String> {
    let record = outcome.arrived_over_time();
    match record.and_then(|record| record.longest_stall_seconds) {
        Some(seconds) => Ok(seconds * 1e3),
        None => Err(format!(
            "stalls were not measured at {} bytes; measure for longer with -D or -n",
            outcome.size_bytes
        )),
    }
}

fn share_of_line_rate(outcome: &Outcome) -> Result<f64, String> {
    let unknown = format!("the line rate at {} bytes is unknown", outcome.size_bytes);
    let Some(ceiling) = &outcome.ceiling else {
        return Err(unknown);
    };
    rate(outcome, outcome.arrived_gbit_per_s())?;
    outcome
        .arrived_line_rate_percent()
        .ok_or_else(|| format!("{unknown} ({})", ceiling.limit))
}

/// Rounds to four digits, or to as many more as keep `measured` on its own side of `limit`.
/// Otherwise a near miss would read "100 is below 100".
fn rounded_apart(measured: f64, limit: f64) -> f64 {
    for decimals in 3..17 {
        if let Ok(rounded) = format!("{measured:.decimals$e}").parse::<f64>()
            && rounded.partial_cmp(&limit) == measured.partial_cmp(&limit)
        {
            return rounded;
        }
    }
    measured
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::report::Measurement;
    use crate::model::report::facts::Ceiling;

    /// 8 Gb/s and 1 Mpps.
    fn stream() -> Outcome {
        Outcome {
            size_bytes: 1000,
            measurement: Measurement::new(1000, 1_000_000, 1.0),
            ..Default::default()
        }
    }

    fn only_verdict(thresholds: Thresholds, results: Vec<Outcome>) -> Verdict {
        let [verdict] = thresholds
            .judge(&Run {
                results,
                ..Default::default()
            })
            .try_into()
            .unwrap();
        verdict
    }

    fn min_gbits(limit: f64) -> Thresholds {
        Thresholds {
            min_gbits: Some(limit),
            ..Default::default()
        }
    }

    #[test]
    fn the_limit_itself_passes() {
        assert!(only_verdict(min_gbits(8.0), vec![stream()]).passed);
        assert!(!only_verdict(min_gbits(8.001), vec![stream()]).passed);
    }

    #[test]
    fn a_near_miss_is_not_rounded_up_to_the_limit() {
        assert_eq!(rounded_apart(99.99996, 100.0), 99.99996);
        assert_eq!(rounded_apart(93.14159, 100.0), 93.14);
    }

    #[test]
    fn a_partial_or_absent_result_never_passes() {
        let partial = only_verdict(
            min_gbits(1.0),
            vec![Outcome {
                partial: true,
                ..stream()
            }],
        );
        assert!(!partial.passed && partial.message.contains("cut short"));
        assert!(!only_verdict(min_gbits(1.0), vec![]).passed);
    }

    #[test]
    fn an_unknown_line_rate_fails_with_its_reason() {
        let ceiling = Some(Ceiling {
            limit: "software device".into(),
            ..Default::default()
        });
        let thresholds = Thresholds {
            min_line_rate_percent: Some(1.0),
            ..Default::default()
        };
        let verdict = only_verdict(
            thresholds,
            vec![Outcome {
                ceiling,
                ..stream()
            }],
        );
        assert_eq!((verdict.passed, verdict.measured), (false, None));
        assert!(verdict.message.contains("software device"));
    }

    #[test]
    fn the_tail_of_a_stream_is_its_loaded_latency() {
        let thresholds = Thresholds {
            max_p99_us: Some(10.0),
            ..Default::default()
        };
        assert_eq!(only_verdict(thresholds, vec![stream()]).measured, None);
        let loaded_latency_us = Some(Latency {
            p99: 12.0,
            ..Default::default()
        });
        let verdict = only_verdict(
            thresholds,
            vec![Outcome {
                loaded_latency_us,
                ..stream()
            }],
        );
        assert_eq!(
            verdict.message,
            "p99 latency of 12 us at 1000 bytes is above --max-p99-us 10"
        );
    }
}
