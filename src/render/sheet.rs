//! Runs between two hosts as one SVG sheet: all charts, each with its title and legend.

use maud::html;

use super::plot::svg::{self, INK, MUTED, RED, WIDTH};
use super::plot::{Gallery, Plot};
use super::sheet_parts::{
    self, CONTENT_TOP, LETTER_WIDTH, LINE_HEIGHT, Layout, MARGIN, translated,
};
use super::tables;
use crate::analysis::stored::{self, Stored};
use crate::analysis::varied;
use crate::text::number::{counted, figure, size};
use crate::text::output::printable;

const MAX_PROBLEMS: usize = 3;
const MAX_STEPS: usize = 8;
const MAX_LONE_FIGURES: usize = 8;
const CHART_TITLE_HEIGHT: f64 = 34.0;
const MAX_TITLE_LETTERS: usize = 68;
const MAX_LEGEND_LETTERS: usize = (WIDTH / LETTER_WIDTH) as usize - 6;

pub fn sheet(title: &str, runs: &[Stored], gallery: &Gallery) -> String {
    let charts: Vec<_> = gallery.all().collect();
    let columns = charts.len().clamp(1, 2);
    let width = columns as f64 * (WIDTH + MARGIN) + MARGIN;
    let text_width = width - 2.0 * MARGIN;

    let mut sheet = Layout::below(CONTENT_TOP);
    sheet.paragraph(&tables::provenance(runs), MUTED, MARGIN, text_width);
    if let Some(warning) = tables::software_warning(runs) {
        sheet.paragraph(&warning, MUTED, MARGIN, text_width);
    }
    if charts.is_empty() {
        for line in lone_figures(runs) {
            sheet.paragraph(&line, INK, MARGIN, text_width);
        }
    }
    for step in gallery.trends.steps.iter().take(MAX_STEPS) {
        sheet.paragraph(
            &step.sentence(),
            if step.is_worse { RED } else { INK },
            MARGIN,
            text_width,
        );
    }
    for problem in problems(runs) {
        sheet.paragraph(&problem, RED, MARGIN, text_width);
    }
    for row in charts.chunks(columns) {
        let top = sheet.bottom + MARGIN;
        for (column, chart) in row.iter().enumerate() {
            let left = MARGIN + column as f64 * (WIDTH + MARGIN);
            let panel = panel(chart);
            sheet
                .elements
                .push(translated(left, top, panel.to_markup()));
            sheet.bottom = sheet.bottom.max(top + panel.bottom);
        }
    }
    sheet_parts::document(title, width, &sheet)
}

/// Stands in for the plots, where the runs have only one figure to show.
fn lone_figures(runs: &[Stored]) -> Vec<String> {
    let mut lines = Vec::new();
    for row in varied::rows(runs).into_iter().take(MAX_LONE_FIGURES) {
        let outcome = row.outcome;
        let figures = [
            (stored::stream_gbit_per_s(outcome), "Gb/s"),
            (stored::stream_mpps(outcome), "Mpps"),
            (outcome.arrived_latency().and_then(stored::typical_us), "µs"),
        ];
        let figures: Vec<_> = figures
            .iter()
            .filter_map(|(value, unit)| Some(format!("{} {unit}", figure((*value)?))))
            .collect();
        if !figures.is_empty() {
            lines.push(format!(
                "{}: {} at {}",
                row.run.name,
                figures.join(", "),
                size(outcome.size_bytes)
            ));
        }
    }
    let remark = if lines.is_empty() {
        "There is no result to plot."
    } else {
        "Nothing varies, so there is no plot."
    };
    lines.push(remark.into());
    lines
}

/// The first problem of each of the first few runs that have any.
fn problems(runs: &[Stored]) -> Vec<String> {
    let mut lines = Vec::new();
    for run in runs {
        if let Some(problem) = run.problems().first() {
            lines.push(format!("{}: {problem}", run.name));
        }
    }
    if lines.len() > MAX_PROBLEMS {
        let more = counted(lines.len() - MAX_PROBLEMS, "run");
        lines.truncate(MAX_PROBLEMS);
        lines.push(format!("{more} more with problems"));
    }
    lines
}

fn panel(chart: &Plot) -> Layout {
    let mut panel = Layout::below(CHART_TITLE_HEIGHT + chart.height());
    panel.elements.push(html! {
        text y="14" font-size="15" font-weight="600" { (svg::shortened(&chart.title, MAX_TITLE_LETTERS)) }
        text y="31" fill=(MUTED) { (svg::shortened(&chart.subtitle, MAX_LEGEND_LETTERS)) }
        (translated(0.0, CHART_TITLE_HEIGHT, chart.svg()))
    });
    add_legend(&mut panel, chart);
    panel.paragraph(&chart.note, MUTED, 0.0, WIDTH);
    panel
}

/// Entries run from left to right, and wrap.
fn add_legend(panel: &mut Layout, chart: &Plot) {
    if chart.legend().is_empty() {
        return;
    }
    panel.bottom += LINE_HEIGHT;
    let mut left = 0.0;
    for series in chart.legend() {
        let label: String = series.label.chars().take(MAX_LEGEND_LETTERS).collect();
        let width = 40.0 + label.chars().count() as f64 * LETTER_WIDTH;
        if left + width > WIDTH {
            left = 0.0;
            panel.bottom += LINE_HEIGHT;
        }
        let swatch = format!("M{left:.0} {}h16", panel.bottom - 4.0);
        let colour = svg::colour(series);
        panel.elements.push(html! {
            @if series.is_reference() {
                path d=(swatch) stroke=(colour) stroke-width="1.5" stroke-dasharray="6 4" {}
            } @else {
                path d=(swatch) stroke=(colour) stroke-width="4" {}
            }
            text x=(format!("{:.0}", left + 22.0)) y=(panel.bottom) { (printable(&label)) }
        });
        left += width;
    }
}
