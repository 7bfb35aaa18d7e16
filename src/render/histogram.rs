//! A latency histogram drawn in a terminal.

use crate::model::report::Latency;
use crate::text::number::figure;

const BAR_COLUMNS: usize = 40;

/// A bar of `share` of the full width, in eighths of a column. Anything above zero shows.
pub fn bar(share: f64) -> String {
    let eighths = (share.clamp(0.0, 1.0) * (BAR_COLUMNS * 8) as f64).ceil() as usize;
    "█".repeat(eighths / 8) + ["", "▏", "▎", "▍", "▌", "▋", "▊", "▉"][eighths % 8]
}

/// The lines of a histogram, without a final line end.
pub fn latency_chart(latency: &Latency) -> String {
    let counts = || latency.histogram.iter().map(|bin| bin.samples as f64);
    let total: f64 = counts().sum();
    if total == 0.0 {
        return "No latency histogram was recorded.".into();
    }
    let fullest = counts().fold(0.0, f64::max);
    let mut chart = format!(
        "{:>11} {:>11} {:>11}  {}",
        "up to [us]", "samples", "cumulative", latency.span
    );
    let mut so_far = 0.0;
    for (bin, samples) in latency.histogram.iter().zip(counts()) {
        so_far += samples;
        // Rounded down, so that only the last line reads 100.
        let percent = (so_far * 1e5 / total).floor() / 1e3;
        let line = format!(
            "\n{:>11} {samples:>11} {percent:>10.3}%  {}",
            figure(bin.up_to_us),
            bar(samples / fullest)
        );
        chart.push_str(line.trim_end());
    }
    chart
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::report::Bin;

    #[test]
    fn one_outlier_shows_and_only_the_last_line_reads_100() {
        let bins = [(1.01, 999_999), (1.1, 0), (900.0, 1)];
        let latency = Latency {
            histogram: bins
                .map(|(up_to_us, samples)| Bin { up_to_us, samples })
                .into(),
            ..Latency::default()
        };
        let chart = latency_chart(&latency);
        let rows: Vec<Vec<_>> = chart
            .lines()
            .skip(1)
            .map(|line| line.split_whitespace().collect())
            .collect();
        assert_eq!(rows[0], ["1.010", "999999", "99.999%", &bar(1.0)]);
        assert_eq!(rows[1], ["1.100", "0", "99.999%"]);
        assert_eq!(rows[2], ["900.0", "1", "100.000%", "▏"]);
        assert!(latency_chart(&Latency::default()).starts_with("No latency"));
    }
}
