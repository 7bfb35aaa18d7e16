//! A latency distribution drawn in a terminal.

use crate::model::report::Latency;
use crate::text::number::figure;

const BAR_COLUMNS: usize = 40;

/// A bar of `share` of the full width, in eighths of a column. Anything above zero shows.
pub fn bar(share: f64) -> String {
    let eighths = (share.clamp(0.0, 1.0) * (BAR_COLUMNS * 8) as f64).ceil() as usize;
    "█".repeat(eighths / 8) + ["", "▏", "▎", "▍", "▌", "▋", "▊", "▉"][eighths % 8]
}

/// The lines of a histogram, without a final line end. Bins grow by a constant factor.
pub fn latency_chart(latency: &Latency) -> String {
    let bins = bins(latency);
    let total: f64 = bins.iter().map(|bin| bin.samples).sum();
    if total == 0.0 {
        return "No latency distribution was recorded.".into();
    }
    let fullest = bins.iter().map(|bin| bin.samples).fold(0.0, f64::max);
    let mut chart = format!(
        "{:>11} {:>11} {:>11}  {}",
        "up to [us]", "samples", "cumulative", latency.span
    );
    let mut so_far = 0.0;
    for Bin { up_to_us, samples } in bins {
        so_far += samples;
        // Rounded down, so that only the last line reads 100.
        let percent = (so_far * 1e5 / total).floor() / 1e3;
        let line = format!(
            "\n{:>11} {samples:>11} {percent:>10.3}%  {}",
            figure(up_to_us),
            bar(samples / fullest)
        );
        chart.push_str(line.trim_end());
    }
    chart
}

struct Bin {
    up_to_us: f64,
    samples: f64,
}

/// Each bin ends on a recorded step, so its count is exact and nothing is interpolated.
fn bins(latency: &Latency) -> Vec<Bin> {
    const MAX_BINS: f64 = 24.0;
    let steps = || latency.distribution.iter().filter(|step| step.samples > 0);
    let (Some(first), Some(last)) = (steps().next(), steps().next_back()) else {
        return Vec::new();
    };
    let lowest = first.us.max(1e-3);
    let width = (last.us / lowest).ln().max(1e-9) / MAX_BINS;
    let mut bins: Vec<Bin> = Vec::new();
    let mut open = None;
    for step in steps() {
        let index =
            Some(((step.us.max(lowest) / lowest).ln() / width).min(MAX_BINS - 1.0) as usize);
        let earlier = if index == open {
            bins.pop().map_or(0.0, |bin| bin.samples)
        } else {
            0.0
        };
        bins.push(Bin {
            up_to_us: step.us,
            samples: earlier + step.samples as f64,
        });
        open = index;
    }
    bins
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::report::Quantile;

    fn latency(steps: &[(f64, u64)]) -> Latency {
        let distribution = steps
            .iter()
            .map(|&(us, samples)| Quantile {
                us,
                samples,
                percentile: 0.0,
            })
            .collect();
        Latency {
            distribution,
            ..Default::default()
        }
    }

    #[test]
    fn near_steps_share_a_bin_and_one_outlier_shows() {
        let chart = latency_chart(&latency(&[(1.0, 500_000), (1.01, 499_999), (900.0, 1)]));
        let rows: Vec<Vec<_>> = chart
            .lines()
            .skip(1)
            .map(|line| line.split_whitespace().collect())
            .collect();
        assert_eq!(
            rows,
            [
                ["1.010", "999999", "99.999%", &bar(1.0)],
                ["900.0", "1", "100.000%", "▏"]
            ]
        );
    }

    #[test]
    fn one_value_or_none_is_drawn() {
        assert_eq!(latency_chart(&latency(&[(2.0, 5)])).lines().count(), 2);
        assert!(latency_chart(&latency(&[])).starts_with("No latency"));
    }
}
