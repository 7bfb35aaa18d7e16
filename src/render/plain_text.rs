//! Tables and charts for a terminal.

use std::fmt::Write;

use super::histogram::{bar, latency_chart};
use super::tables;
use crate::analysis::stored;
use crate::analysis::stored::{Stored, interval_gbit_per_s, stream_gbit_per_s, typical_us};
use crate::model::report::Outcome;
use crate::text::number::{brief, figure, size};
use crate::text::output::printable;
use crate::text::table::Table;

const TIMELINE_COLUMNS: usize = 64;

pub fn text(runs: &[Stored]) -> String {
    let mut blocks: Vec<_> = runs.iter().flat_map(blocks).collect();
    if runs.len() > 1 {
        blocks.push(tables::overview(runs).to_text());
    }
    blocks.extend(tables::software_warning(runs));
    blocks.retain(|block| !block.is_empty());
    blocks
        .iter()
        .map(|block| block.trim_end())
        .collect::<Vec<_>>()
        .join("\n\n")
        + "\n"
}

fn blocks(run: &Stored) -> Vec<String> {
    let labels = crate::analysis::stored::facts::listed(&run.report.body.labels);
    let heading = [
        format!("{}: {}", run.name, run.test()),
        tables::provenance(std::slice::from_ref(run)),
        labels,
    ];
    let heading: Vec<_> = heading
        .iter()
        .filter(|part| !part.is_empty())
        .map(|part| printable(part))
        .collect();
    let mut blocks = vec![
        heading.join(" · "),
        tables::results(run).to_text(),
        bars(run),
    ];
    if let Some(outcome) = run.headline() {
        blocks.push(timeline(outcome));
        let latency = stored::latency(outcome).filter(|latency| !latency.distribution.is_empty());
        blocks.extend(latency.map(|latency| {
            format!(
                "Latency at {}\n{}",
                size(outcome.size_bytes),
                latency_chart(latency)
            )
        }));
    }
    let mut remarks = String::new();
    for problem in tables::problems(run) {
        let _ = writeln!(remarks, "FAIL {}", printable(&problem));
    }
    for finding in &run.report.findings {
        let _ = writeln!(
            remarks,
            "{}",
            super::findings::to_text(finding).trim_end_matches("\n    Try: ")
        );
    }
    for note in tables::notes(run) {
        let _ = writeln!(remarks, "{}", printable(&note));
    }
    blocks.push(remarks);
    blocks
}

/// A bar for each size. With a line rate, a full bar is that rate.
fn bars(run: &Stored) -> String {
    let value = |outcome: &Outcome| {
        outcome
            .latency_us
            .as_ref()
            .map_or(stream_gbit_per_s(outcome), typical_us)
    };
    let rows: Vec<_> = run
        .results()
        .iter()
        .filter_map(|outcome| Some((outcome, value(outcome)?)))
        .collect();
    let ceiling =
        |outcome: &Outcome| stream_gbit_per_s(outcome).and(outcome.ceiling.as_ref()?.gbit_per_s);
    let full = rows
        .iter()
        .map(|(outcome, value)| value.max(ceiling(outcome).unwrap_or(0.0)))
        .fold(0.0, f64::max);
    let drawn = |&(outcome, value): &(&Outcome, f64)| {
        let bar = bar(value / full);
        let Some(ceiling) = ceiling(outcome) else {
            return bar;
        };
        let room = self::bar(ceiling / full).chars().count();
        format!("{bar:·<room$}|")
    };
    let is_latency = run
        .results()
        .iter()
        .any(|outcome| outcome.latency_us.is_some());
    let key = if rows.iter().any(|(outcome, _)| ceiling(outcome).is_some()) {
        "| marks the line rate"
    } else {
        ""
    };
    Table::default()
        .numbers(
            "size",
            rows.iter()
                .map(|(outcome, _)| Some(size(outcome.size_bytes))),
        )
        .numbers(
            if is_latency { "µs" } else { "Gb/s" },
            rows.iter().map(|(_, value)| Some(figure(*value))),
        )
        .words(key, rows.iter().map(drawn))
        .to_text()
}

/// Each column shows the slowest interval of its stretch, so that a stall shows.
fn timeline(outcome: &Outcome) -> String {
    let intervals = &outcome.measurement.intervals;
    let ([_, .., last], None) = (&intervals[..], &outcome.latency_us) else {
        return String::new();
    };
    let rates = || {
        intervals
            .iter()
            .map(|interval| interval_gbit_per_s(outcome.size_bytes, interval))
    };
    let (slowest, fastest) = (
        rates().fold(f64::MAX, f64::min),
        rates().fold(0.0, f64::max),
    );
    let rates: Vec<_> = rates().collect();
    let line = rates
        .chunks(rates.len().div_ceil(TIMELINE_COLUMNS))
        .map(|stretch| {
            let level = (stretch.iter().copied().fold(f64::MAX, f64::min) / fastest * 8.0).ceil();
            ['!', '▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'][if stretch.contains(&0.0) {
                0
            } else {
                (level as usize).min(8)
            }]
        });
    let key = if slowest == 0.0 {
        "; ! marks a stall"
    } else {
        ""
    };
    let (size, seconds) = (
        size(outcome.size_bytes),
        brief(last.start_seconds + last.seconds),
    );
    format!(
        "{size} over {seconds} s: {} to {} Gb/s{key}\n{}",
        figure(slowest),
        figure(fastest),
        line.collect::<String>()
    )
}
