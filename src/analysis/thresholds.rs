//! Limits on a run's figures. One that cannot be checked fails.

use crate::model::report::{Outcome, Run, Verdict};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Thresholds {
    pub min_gbits: Option<f64>,
    pub min_mpps: Option<f64>,
    pub max_p99_us: Option<f64>,
    pub min_line_rate_percent: Option<f64>,
}

struct Check {
    flag: &'static str,
    figure: &'static str,
    unit: &'static str,
    is_minimum: bool,
    /// The figure, or why there is none.
    measure: fn(&Outcome) -> Result<f64, String>,
}

const BANDWIDTH: Check = Check {
    flag: "min-gbits",
    figure: "bandwidth",
    unit: "Gb/s",
    is_minimum: true,
    measure: |outcome| rate(outcome, outcome.measurement.gbit_per_s),
};
const MESSAGE_RATE: Check = Check {
    flag: "min-mpps",
    figure: "message rate",
    unit: "Mpps",
    is_minimum: true,
    measure: |outcome| rate(outcome, outcome.measurement.mpps),
};
const TAIL: Check = Check {
    flag: "max-p99-us",
    figure: "p99 latency",
    unit: "us",
    is_minimum: false,
    measure: p99,
};
const LINE_RATE: Check = Check {
    flag: "min-line-rate",
    figure: "share of line rate",
    unit: "%",
    is_minimum: true,
    measure: share_of_line_rate,
};

impl Thresholds {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// One verdict for each threshold and result. A run without results fails each threshold once.
    pub fn judge(&self, run: &Run) -> Vec<Verdict> {
        let checks = [
            (BANDWIDTH, self.min_gbits),
            (MESSAGE_RATE, self.min_mpps),
            (TAIL, self.max_p99_us),
            (LINE_RATE, self.min_line_rate_percent),
        ];
        let asked = || {
            checks
                .iter()
                .filter_map(|(check, limit)| Some((check, (*limit)?)))
        };
        if run.results.is_empty() {
            return asked()
                .map(|(check, limit)| check.unmeasured(limit, 0, "the run has no result"))
                .collect();
        }
        run.results
            .iter()
            .flat_map(|outcome| asked().map(move |(check, limit)| check.judge(limit, outcome)))
            .collect()
    }
}

impl Check {
    fn judge(&self, limit: f64, outcome: &Outcome) -> Verdict {
        let (
            Self {
                figure, unit, flag, ..
            },
            size,
        ) = (self, outcome.size_bytes);
        let measured = match (self.measure)(outcome) {
            Ok(measured) => measured,
            Err(reason) => return self.unmeasured(limit, size, &reason),
        };
        let met = if self.is_minimum {
            measured >= limit
        } else {
            measured <= limit
        };
        let relation = match (outcome.partial, met, self.is_minimum) {
            (true, ..) => "comes from a measurement that was cut short, so it cannot meet",
            (_, true, _) => "meets",
            (_, false, true) => "is below",
            (_, false, false) => "is above",
        };
        let shown = rounded_apart(measured, limit);
        let message =
            format!("{figure} of {shown} {unit} at {size} bytes {relation} --{flag} {limit}");
        Verdict {
            measured: Some(measured),
            passed: met && !outcome.partial,
            ..self.failed(limit, size, message)
        }
    }

    fn unmeasured(&self, limit: f64, size_bytes: u32, reason: &str) -> Verdict {
        self.failed(
            limit,
            size_bytes,
            format!("--{} {limit} could not be checked: {reason}", self.flag),
        )
    }

    fn failed(&self, limit: f64, size_bytes: u32, message: String) -> Verdict {
        let (check, unit) = (self.flag.into(), self.unit.into());
        Verdict {
            check,
            size_bytes,
            unit,
            limit,
            measured: None,
            passed: false,
            message,
        }
    }
}

fn rate(outcome: &Outcome, figure: f64) -> Result<f64, String> {
    if outcome.measurement.seconds > 0.0 || figure > 0.0 {
        return Ok(figure);
    }
    Err(format!(
        "no rate was measured at {} bytes",
        outcome.size_bytes
    ))
}

fn p99(outcome: &Outcome) -> Result<f64, String> {
    let latency = outcome
        .latency_us
        .as_ref()
        .or(outcome.loaded_latency_us.as_ref());
    latency
        .map(|latency| latency.p99)
        .filter(|&p99| p99 > 0.0)
        .ok_or_else(|| {
            format!(
                "no p99 was measured at {} bytes; use a latency test, or latency under load",
                outcome.size_bytes
            )
        })
}

fn share_of_line_rate(outcome: &Outcome) -> Result<f64, String> {
    let unknown = || format!("the line rate at {} bytes is unknown", outcome.size_bytes);
    let ceiling = outcome.ceiling.as_ref().ok_or_else(unknown)?;
    ceiling
        .reached_percent
        .ok_or_else(|| format!("{} ({})", unknown(), ceiling.limit))
}

/// Four digits, or as many more as keep `measured` on its own side of `limit`.
fn rounded_apart(measured: f64, limit: f64) -> f64 {
    (3..17)
        .filter_map(|decimals| format!("{measured:.decimals$e}").parse::<f64>().ok())
        .find(|rounded| rounded.partial_cmp(&limit) == measured.partial_cmp(&limit))
        .unwrap_or(measured)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::report::facts::Ceiling;
    use crate::model::report::{Latency, Measurement};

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
