//! Which results share a line and a colour.

use std::collections::HashMap;

use super::{COLOURS, Point, Series, Style};
use crate::analysis::stored::Stored;
use crate::model::report::Outcome;
use crate::text::number::size;

/// A run's results by size. Files that hold one size each of the same experiment, as perftest's do, make one curve.
pub struct Curve<'a> {
    pub label: String,
    /// The label, or the test where there are more curves than colours.
    pub legend: String,
    pub colour: usize,
    pub runs: Vec<&'a Stored>,
    pub results: Vec<&'a Outcome>,
}

pub fn curves(runs: &[Stored]) -> Vec<Curve<'_>> {
    let mut curves: Vec<Curve> = Vec::new();
    let mut open = HashMap::new();
    for run in runs {
        let mut index = curves.len();
        if let [only] = run.results() {
            let experiment = (
                run.test(),
                run.route(),
                run.fact("role"),
                run.fact("local.program"),
                &run.workload,
                &run.report.body.labels,
            );
            let latest = open.entry(experiment).or_insert(index);
            if curves.get(*latest).is_some_and(|curve| {
                curve
                    .results
                    .iter()
                    .any(|held| held.size_bytes == only.size_bytes)
            }) {
                *latest = index;
            }
            index = *latest;
        }
        if index == curves.len() {
            curves.push(Curve {
                label: run.name.clone(),
                legend: String::new(),
                colour: index,
                runs: vec![],
                results: vec![],
            });
        }
        curves[index].runs.push(run);
        curves[index].results.extend(run.results());
    }

    let crowded = curves.len() > COLOURS.len();
    let mut tests = HashMap::new();
    for curve in &mut curves {
        curve.results.sort_by_key(|outcome| outcome.size_bytes);
        if curve.runs.len() > 1 {
            curve.label = format!("{} and {} more", curve.label, curve.runs.len() - 1);
        }
        curve.legend = curve.label.clone();
        if crowded {
            let (test, next) = (curve.runs[0].test(), tests.len());
            (curve.legend, curve.colour) = (
                test.into(),
                *tests.entry(test).or_insert(next) % COLOURS.len(),
            );
        }
    }
    curves
}

/// The curves that one chart draws. A crowd may thin out to few enough for a colour and a name each.
pub fn series_of(drawn: Vec<(&Curve, Option<&Outcome>, Vec<Point>)>, style: Style) -> Vec<Series> {
    let several_sizes = drawn
        .windows(2)
        .any(|pair| std::ptr::eq(pair[0].0, pair[1].0));
    let few = drawn.len() <= COLOURS.len();
    let one_curve = drawn
        .iter()
        .all(|(curve, ..)| std::ptr::eq(*curve, drawn[0].0));
    let series = |(index, (curve, outcome, points)): (usize, (&Curve, Option<&Outcome>, _))| {
        let label = match outcome.map(|outcome| size(outcome.size_bytes)) {
            Some(size) if one_curve && several_sizes => size,
            Some(size) => format!("{}, {size}", curve.label),
            None => curve.label.clone(),
        };
        let legend = if few {
            label.clone()
        } else {
            curve.legend.clone()
        };
        let colour = if few && (several_sizes || curve.legend != curve.label) {
            index
        } else {
            curve.colour
        };
        Series {
            label,
            legend,
            colour,
            style,
            points,
        }
    };
    drawn.into_iter().enumerate().map(series).collect()
}
