//! One figure, old against new, and whether the change is more than tolerance and noise explain.

use serde::Serialize;

use super::Rules;
use crate::analysis::stored;
use crate::analysis::stored::{measured, stream_gbit_per_s};
use crate::analysis::varied::is_small;
use crate::model::report::{Outcome, Series};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Judgement {
    WithinTolerance,
    /// Beyond the tolerance, but the repeats scatter as much.
    WithinSpread,
    Improvement,
    Regression,
}

#[derive(Serialize)]
pub struct Change {
    pub old_run: String,
    pub new_run: String,
    pub test: String,
    /// The title of the new run, if it is one of a suite.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub case: Option<String>,
    pub size_bytes: u32,
    /// Names the unit of `old` and `new` too.
    pub metric: &'static str,
    #[serde(skip)]
    pub caption: &'static str,
    pub old: f64,
    pub new: f64,
    /// Null if `old` is zero.
    pub change_percent: Option<f64>,
    /// The change that the spread of repeats could explain. Null without repeats.
    pub noise_percent: Option<f64>,
    pub verdict: Judgement,
}

struct Metric {
    key: &'static str,
    caption: &'static str,
    kind: Kind,
    value: fn(&Outcome) -> Option<f64>,
    repeats: fn(&Outcome) -> Option<&Series>,
}

#[derive(PartialEq)]
enum Kind {
    Rate,
    Time,
    Tail,
}

const BANDWIDTH: Metric = Metric {
    key: "gbit_per_s",
    caption: "Gb/s",
    kind: Kind::Rate,
    value: stream_gbit_per_s,
    repeats: Outcome::arrived_repeats,
};
const MESSAGE_RATE: Metric = Metric {
    key: "mpps",
    caption: "Mpps",
    value: stored::stream_mpps,
    ..BANDWIDTH
};
/// The same figure, named so that nobody takes it for the rate of a sender that lost messages.
const DELIVERED: Metric = Metric {
    key: "delivered_gbit_per_s",
    caption: "delivered Gb/s",
    ..BANDWIDTH
};
const MEDIAN: Metric = Metric {
    key: "p50_us",
    caption: "p50 µs",
    kind: Kind::Time,
    value: |outcome| measured(stored::latency(outcome)?.p50),
    repeats: |outcome| outcome.spread.as_ref()?.p50_us.as_ref(),
};
const MEAN: Metric = Metric {
    key: "mean_us",
    caption: "mean µs",
    value: |outcome| measured(stored::latency(outcome)?.mean),
    ..MEDIAN
};
const TAIL: Metric = Metric {
    key: "p99_us",
    caption: "p99 µs",
    kind: Kind::Tail,
    value: |outcome| measured(stored::latency(outcome)?.p99),
    repeats: |outcome| outcome.spread.as_ref()?.p99_us.as_ref(),
};

/// Both sides hold at least one result, all of one size. The runs' names are left for the caller.
pub fn changes(old: &[&Outcome], new: &[&Outcome], rules: &Rules) -> Vec<Change> {
    let size_bytes = old[0].size_bytes;
    let change = |metric: Metric| {
        Some(judge(
            &metric,
            size_bytes,
            Sample::of(&metric, old)?,
            Sample::of(&metric, new)?,
            rules,
        ))
    };
    let any_lost = old
        .iter()
        .chain(new)
        .any(|outcome| outcome.lost_messages > Some(0));
    // Empty messages have no bandwidth.
    let rate = if size_bytes == 0 {
        MESSAGE_RATE
    } else if any_lost {
        DELIVERED
    } else {
        BANDWIDTH
    };
    let mut changes = Vec::new();
    changes.extend(change(rate));
    changes.extend(change(MEDIAN).or_else(|| change(MEAN)));
    changes.extend(change(TAIL));
    changes
}

/// A change in the unit that people quote.
pub struct Shown {
    pub old: f64,
    pub new: f64,
    pub unit: &'static str,
}

impl Change {
    /// The rate of small messages is in Mpps.
    pub fn shown(&self) -> Shown {
        let mpps_per_gbit = 1.0 / 8e-3 / f64::from(self.size_bytes);
        let (factor, unit) = match self.metric {
            _ if self.size_bytes == 0 || !is_small(self.size_bytes) => (1.0, self.caption),
            metric if metric == BANDWIDTH.key => (mpps_per_gbit, "Mpps"),
            metric if metric == DELIVERED.key => (mpps_per_gbit, "delivered Mpps"),
            _ => (1.0, self.caption),
        };
        Shown {
            old: self.old * factor,
            new: self.new * factor,
            unit,
        }
    }

    /// The change in percent, with the sign that is positive for the better. A rise from zero counts as 100.
    pub fn gain_percent(&self) -> f64 {
        let rise = self
            .change_percent
            .unwrap_or(if self.new > self.old { 100.0 } else { 0.0 });
        if self.metric.ends_with("_us") {
            -rise
        } else {
            rise
        }
    }

    /// Between two figures of a cluster, which have no repeats. The names are left for the caller.
    pub fn of_flows(is_latency: bool, size_bytes: u32, old: f64, new: f64, rules: &Rules) -> Self {
        let metric = if is_latency { &MEDIAN } else { &BANDWIDTH };
        judge(
            metric,
            size_bytes,
            Sample::single(old),
            Sample::single(new),
            rules,
        )
    }
}

/// A figure, and how its repeats scatter.
#[derive(Clone, Copy)]
struct Sample {
    median: f64,
    count: f64,
    stdev: f64,
}

impl Sample {
    fn single(median: f64) -> Self {
        Self {
            median,
            count: 1.0,
            stdev: 0.0,
        }
    }

    fn of(metric: &Metric, results: &[&Outcome]) -> Option<Self> {
        let mut values: Vec<_> = results
            .iter()
            .filter_map(|outcome| (metric.value)(outcome))
            .collect();
        values.sort_by(f64::total_cmp);
        let median = (values.get(values.len() / 2)? + values[(values.len() - 1) / 2]) / 2.0;
        if values.len() > 1 {
            return Some(Self {
                median,
                count: values.len() as f64,
                stdev: Series::of(values).stdev,
            });
        }
        // A single result may itself be the median of a run with --repeat.
        if let Some(spread) = &results[0].spread
            && let Some(series) = (metric.repeats)(results[0])
        {
            return Some(Self {
                median,
                count: spread.repeats.max(1).into(),
                stdev: series.stdev,
            });
        }
        Some(Self::single(median))
    }
}

/// Half the 95% confidence interval of the difference, by Student's t with a pooled variance.
fn noise(old: Sample, new: Sample) -> Option<f64> {
    const T_BY_DEGREES: [f64; 10] = [12.71, 4.30, 3.18, 2.78, 2.57, 2.45, 2.36, 2.31, 2.26, 2.23];
    let degrees = measured(old.count + new.count - 2.0)?;
    let t = T_BY_DEGREES
        .get(degrees as usize - 1)
        .copied()
        .unwrap_or(1.96 + 2.6 / degrees);
    let variance =
        ((old.count - 1.0) * old.stdev.powi(2) + (new.count - 1.0) * new.stdev.powi(2)) / degrees;
    Some(t * (variance * (1.0 / old.count + 1.0 / new.count)).sqrt())
}

fn judge(metric: &Metric, size_bytes: u32, old: Sample, new: Sample, rules: &Rules) -> Change {
    let tolerance = if metric.kind == Kind::Tail {
        rules.tail_tolerance_percent
    } else {
        rules.tolerance_percent
    };
    let difference = new.median - old.median;
    let noise = noise(old, new);
    let higher_is_better = metric.kind == Kind::Rate;
    // The slack keeps a change of exactly the tolerance inside it, whatever the rounding.
    let verdict = if difference.abs() <= old.median * (tolerance / 100.0 + 1e-12) {
        Judgement::WithinTolerance
    } else if difference.abs() <= noise.unwrap_or(0.0) {
        Judgement::WithinSpread
    } else if (difference > 0.0) == higher_is_better {
        Judgement::Improvement
    } else {
        Judgement::Regression
    };
    let percent = |amount: f64| Some(amount / measured(old.median)? * 100.0);
    Change {
        old_run: String::new(),
        new_run: String::new(),
        test: String::new(),
        case: None,
        size_bytes,
        metric: metric.key,
        caption: metric.caption,
        old: old.median,
        new: new.median,
        change_percent: percent(difference),
        noise_percent: noise.and_then(percent),
        verdict,
    }
}
