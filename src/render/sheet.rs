//! All charts on one SVG sheet, with its own titles and legends.

use std::fmt::Write;

use super::plot::svg::{self, HEIGHT, RED, WIDTH};
use super::plot::{self, Chart};
use super::tables;
use crate::analysis::stored::Stored;
use crate::text::number::counted;
use crate::text::table::markup;

const MARGIN: f64 = 24.0;
const LINE: f64 = 18.0;
/// A generous mean for 12-pixel text, which cannot be measured without the viewer's font.
const LETTER: f64 = 6.8;
const MUTED: &str = "#586174";

pub fn sheet(title: &str, runs: &[Stored]) -> String {
    let charts = plot::charts(&plot::curves(runs));
    let columns = charts.len().clamp(1, 2);
    let width = columns as f64 * (WIDTH + MARGIN) + MARGIN;
    let title = markup(title);
    let mut body =
        format!(r#"<text x="{MARGIN}" y="38" font-size="20" font-weight="700">{title}</text>"#);
    let mut y = 44.0;
    let troubled: Vec<_> = runs
        .iter()
        .filter_map(|run| Some(format!("{}: {}", run.name, tables::problems(run).first()?)))
        .collect();
    let more = troubled
        .len()
        .checked_sub(4)
        .map(|count| format!("{} more with problems", counted(count + 1, "run")));
    let facts = [tables::provenance(runs)]
        .into_iter()
        .chain(tables::software_warning(runs));
    let facts = facts
        .chain(
            charts
                .is_empty()
                .then(|| "There is no result to plot.".into()),
        )
        .map(|text| (text, MUTED));
    for (text, colour) in facts.chain(
        troubled
            .into_iter()
            .take(3)
            .chain(more)
            .map(|text| (text, RED)),
    ) {
        body += &paragraph(&text, colour, MARGIN, &mut y, width - 2.0 * MARGIN);
    }
    for row in charts.chunks(columns) {
        let top = y + MARGIN;
        for (column, chart) in row.iter().enumerate() {
            let (panel, height) = panel(chart);
            let _ = writeln!(
                body,
                r#"<g transform="translate({} {top})">{panel}</g>"#,
                MARGIN + column as f64 * (WIDTH + MARGIN)
            );
            y = y.max(top + height);
        }
    }
    let height = y + MARGIN;
    format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"{width}\" height=\"{height}\" viewBox=\"0 0 {width} {height}\" \
         font-family=\"Inter, Helvetica, Arial, sans-serif\" font-size=\"12\" fill=\"#1b2230\">\n\
         <title>{title}</title><rect width=\"100%\" height=\"100%\" fill=\"#fff\"/>\n{body}</svg>\n"
    )
}

/// Returns its height too.
fn panel(chart: &Chart) -> (String, f64) {
    let mut panel = format!(
        r#"<text y="14" font-size="15" font-weight="600">{}</text>"#,
        markup(&chart.title)
    );
    let _ = write!(
        panel,
        r#"<g transform="translate(0 20)">{}</g>"#,
        svg::plot(chart)
    );
    let (mut x, mut y) = (0.0, HEIGHT + 20.0 + LINE);
    for series in chart.legend() {
        let label: String = series
            .legend
            .chars()
            .take((WIDTH / LETTER) as usize - 6)
            .collect();
        let width = 40.0 + label.chars().count() as f64 * LETTER;
        if x + width > WIDTH {
            (x, y) = (0.0, y + LINE);
        }
        let look = if series.is_reference() {
            r#"stroke-width="1.5" stroke-dasharray="6 4""#
        } else {
            r#"stroke-width="4""#
        };
        let _ = write!(
            panel,
            r#"<path d="M{x:.0} {}h16" stroke="{}" {look}/>"#,
            y - 4.0,
            svg::colour(series)
        );
        let _ = write!(
            panel,
            r#"<text x="{:.0}" y="{y}">{}</text>"#,
            x + 22.0,
            markup(&label)
        );
        x += width;
    }
    panel += &paragraph(&chart.note, MUTED, 0.0, &mut y, WIDTH);
    (panel, y)
}

/// Wraps `text` on the lines below `y`, and moves `y` to the last of them.
pub fn paragraph(text: &str, colour: &str, x: f64, y: &mut f64, width: f64) -> String {
    let mut lines: Vec<String> = Vec::new();
    for word in text.split(' ').filter(|word| !word.is_empty()) {
        match lines.last_mut() {
            Some(line) if (line.len() + word.len()) as f64 * LETTER < width => {
                *line += &format!(" {word}")
            }
            _ => lines.push(word.into()),
        }
    }
    let place = |line: &String| {
        *y += LINE;
        format!(
            r#"<text x="{x}" y="{y}" fill="{colour}">{}</text>"#,
            markup(line)
        )
    };
    lines.iter().map(place).collect()
}
