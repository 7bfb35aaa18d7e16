//! Which results share a line and a colour, in the charts that have no axis for a knob.

use super::{Point, Series, Style};
use crate::analysis::varied::{self, Knob, Row, both};
use crate::model::report::Outcome;
use crate::text::number::size;

/// The results of one combination of the knobs, by size.
pub struct Curve<'a> {
    pub label: String,
    pub results: Vec<&'a Outcome>,
}

/// Streams and ping-pongs never share a chart, so each kind is named only by what varies within it.
pub fn curves<'a>(rows: &[Row<'a>]) -> Vec<Curve<'a>> {
    let (pings, streams): (Vec<Row>, Vec<Row>) = rows
        .iter()
        .partition(|row| row.outcome.latency_us.is_some());
    let mut curves = Vec::new();
    for rows in [streams, pings] {
        let names = Knob::joined(&varied::knobs(&rows), rows.len());
        for (level, indices) in names.split(&(0..rows.len()).collect::<Vec<_>>()) {
            let label = match &names.levels[level].label[..] {
                "" => rows[indices[0]].run.name.clone(),
                label => label.into(),
            };
            let mut results: Vec<_> = indices.iter().map(|&index| rows[index].outcome).collect();
            results.sort_by_key(|outcome| outcome.size_bytes);
            curves.push(Curve { label, results });
        }
    }
    curves
}

/// The series of one chart, of which there are no more than colours.
pub fn series_of(drawn: Vec<(&Curve, &Outcome, Vec<Point>)>, style: Style) -> Vec<Series> {
    let is_one_curve = drawn.len() > 1
        && drawn
            .iter()
            .all(|(curve, ..)| std::ptr::eq(*curve, drawn[0].0));
    let mut series = Vec::new();
    for (colour, (curve, outcome, points)) in drawn.into_iter().enumerate() {
        let name = if is_one_curve { "" } else { &curve.label };
        let label = both(name, &size(outcome.size_bytes));
        series.push(Series {
            label,
            colour,
            style,
            points,
        });
    }
    series
}
