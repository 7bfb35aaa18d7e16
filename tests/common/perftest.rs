//! Reading perftest's output, from stock perftest or from rdmabench under its names.

use super::job::{Finished, Pair};

/// The stock program: the installed one, or that of the build in the folder `$PERFTEST`.
pub fn stock(line: &str) -> String {
    std::env::var("PERFTEST").map_or(line.into(), |folder| format!("{folder}/{line}"))
}

/// Runs a pair again, twice at most, if stock perftest failed to measure its CPU's clock. A busy machine makes it.
pub fn with_sound_clock(run: impl Fn() -> Pair) -> Pair {
    let is_sound = |pair: &Pair| {
        [&pair.server, &pair.client]
            .iter()
            .all(|end| !end.stderr.contains("Correlation coef"))
    };
    (0..2).map(|_| run()).find(is_sound).unwrap_or_else(run)
}

impl Finished {
    /// The numbers of each row of the table.
    pub fn perftest_rows(&self) -> Vec<Vec<f64>> {
        let numbers = |line: &str| {
            line.split_whitespace()
                .map(|word| word.parse().ok())
                .collect::<Option<Vec<f64>>>()
        };
        self.stdout
            .lines()
            .filter_map(numbers)
            .filter(|row| row.len() >= 4)
            .collect()
    }

    /// Each row's size and number of messages.
    pub fn perftest_counts(&self) -> Vec<[u64; 2]> {
        self.perftest_rows()
            .iter()
            .map(|row| [row[0] as u64, row[1] as u64])
            .collect()
    }

    /// Stdout with what differs between two runs masked, less what differs between 6.06 and 6.29.
    pub fn perftest_layout(&self) -> String {
        let only_in_some = [
            "Disabling dynamic",
            "BW peak won't",
            "CQE Poll Batch",
            "NUMA node",
            "Max inline",
        ];
        let lines = self
            .stdout
            .lines()
            .filter(|line| !only_in_some.iter().any(|words| line.contains(words)));
        let mut layout = Vec::new();
        for line in lines.map(|line| line.replace("MiB/sec", "MB/sec")) {
            let is_row = line
                .split_whitespace()
                .all(|word| word.trim_end_matches(',').parse::<f64>().is_ok());
            let masked = |word: &str| {
                if word.starts_with("0x") || word.starts_with("00000000") {
                    "0x".into()
                } else {
                    word.to_string()
                }
            };
            layout.push(match line.split_once(':') {
                _ if is_row => line
                    .split_whitespace()
                    .map(|word| {
                        word.split_once('.')
                            .map_or(word.into(), |(_, decimals)| format!("#.{}", decimals.len()))
                    })
                    .collect::<Vec<String>>()
                    .join(" "),
                Some((label @ (" PCIe relax order" | " ibv_wr* API     "), _)) => label.into(),
                _ => line.split(' ').map(masked).collect::<Vec<_>>().join(" "),
            });
        }
        // A stray rule comes first where perftest does not know the device.
        layout.dedup();
        layout.join("\n").trim_start_matches(['-', '\n']).into()
    }
}
