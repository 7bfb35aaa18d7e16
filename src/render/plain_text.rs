//! Tables and charts for a terminal.

use super::histogram::{bar, latency_chart};
use super::tables;
use crate::analysis::stored;
use crate::analysis::stored::{Stored, facts, interval_gbit_per_s, stream_gbit_per_s, typical_us};
use crate::model::report::Outcome;
use crate::text::number::{brief, figure, size};
use crate::text::output::printable;
use crate::text::table::Table;

const TIMELINE_COLUMNS: usize = 64;
const TIMELINE_LEVELS: [char; 9] = ['!', '▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];

pub fn text(runs: &[Stored]) -> String {
    let mut blocks: Vec<_> = runs.iter().flat_map(blocks).collect();
    if runs.len() > 1 {
        blocks.push(tables::overview(runs).to_text());
    }
    blocks.extend(tables::software_warning(runs));
    blocks.retain(|block| !block.is_empty());
    let trimmed: Vec<_> = blocks.iter().map(|block| block.trim_end()).collect();
    trimmed.join("\n\n") + "\n"
}

fn blocks(run: &Stored) -> Vec<String> {
    let labels = facts::listed(&run.report.body.labels);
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
        if let Some(latency) = stored::latency(outcome)
            && !latency.distribution.is_empty()
        {
            let chart = latency_chart(latency);
            blocks.push(format!("Latency at {}\n{chart}", size(outcome.size_bytes)));
        }
    }
    blocks.push(remarks(run));
    blocks
}

fn remarks(run: &Stored) -> String {
    let mut text = String::new();
    for problem in run.problems() {
        text += &format!("FAIL {}\n", printable(&problem));
    }
    for finding in &run.report.findings {
        let finding = super::findings::to_text(finding);
        text += finding.trim_end_matches("\n    Try: ");
        text.push('\n');
    }
    for note in tables::notes(run) {
        text += &format!("{}\n", printable(&note));
    }
    text
}

/// Only a bandwidth result is drawn against the line rate.
fn line_rate(outcome: &Outcome) -> Option<f64> {
    stream_gbit_per_s(outcome).and(outcome.ceiling.as_ref()?.gbit_per_s)
}

/// A bar for each size. With a line rate, a full bar is that rate.
fn bars(run: &Stored) -> String {
    let mut rows = Vec::new();
    let mut full = 0f64;
    for outcome in run.results() {
        let value = match &outcome.latency_us {
            Some(latency) => typical_us(latency),
            None => stream_gbit_per_s(outcome),
        };
        let Some(value) = value else { continue };
        full = full.max(value).max(line_rate(outcome).unwrap_or(0.0));
        rows.push((outcome, value));
    }
    let drawn = |&(outcome, value): &(&Outcome, f64)| {
        let filled = bar(value / full);
        let Some(line_rate) = line_rate(outcome) else {
            return filled;
        };
        let width = bar(line_rate / full).chars().count();
        format!("{filled:·<width$}|")
    };
    let is_latency = run
        .results()
        .iter()
        .any(|outcome| outcome.latency_us.is_some());
    let key = if rows.iter().any(|(outcome, _)| line_rate(outcome).is_some()) {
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

/// A column shows the slowest interval of its stretch, so that no stall is averaged away.
fn timeline_column(rates: &[f64], fastest: f64) -> char {
    if rates.contains(&0.0) {
        return '!';
    }
    let slowest = rates.iter().copied().fold(f64::MAX, f64::min);
    let level = (slowest / fastest * 8.0).ceil() as usize;
    TIMELINE_LEVELS[level.min(8)]
}

/// Bandwidth over time, in one line. It needs at least two intervals.
fn timeline(outcome: &Outcome) -> String {
    let intervals = &outcome.measurement.intervals;
    if intervals.len() < 2 || outcome.latency_us.is_some() {
        return String::new();
    }
    let rates: Vec<_> = intervals
        .iter()
        .map(|interval| interval_gbit_per_s(outcome.size_bytes, interval))
        .collect();
    let slowest = rates.iter().copied().fold(f64::MAX, f64::min);
    let fastest = rates.iter().copied().fold(0.0, f64::max);
    let stretches = rates.chunks(rates.len().div_ceil(TIMELINE_COLUMNS));
    let line: String = stretches
        .map(|stretch| timeline_column(stretch, fastest))
        .collect();
    let key = if slowest == 0.0 {
        "; ! marks a stall"
    } else {
        ""
    };
    let last = &intervals[intervals.len() - 1];
    format!(
        "{} over {} s: {} to {} Gb/s{key}\n{line}",
        size(outcome.size_bytes),
        brief(last.start_seconds + last.seconds),
        figure(slowest),
        figure(fastest)
    )
}
