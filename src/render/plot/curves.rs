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

impl Curve<'_> {
    fn has_size(&self, size_bytes: u32) -> bool {
        self.results
            .iter()
            .any(|outcome| outcome.size_bytes == size_bytes)
    }
}

pub fn curves(runs: &[Stored]) -> Vec<Curve<'_>> {
    let mut curves = group_runs(runs);
    name_curves(&mut curves);
    curves
}

fn group_runs(runs: &[Stored]) -> Vec<Curve<'_>> {
    let mut curves: Vec<Curve> = Vec::new();
    // For each experiment, the index of the curve that its next run of one size joins.
    let mut latest_curves = HashMap::new();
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
            let latest = latest_curves.entry(experiment).or_insert(index);
            // A size that comes again means that the experiment was repeated, so a new curve starts.
            if curves
                .get(*latest)
                .is_some_and(|curve| curve.has_size(only.size_bytes))
            {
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
    for curve in &mut curves {
        curve.results.sort_by_key(|outcome| outcome.size_bytes);
    }
    curves
}

/// With more curves than colours, the curves of one test share a colour and an entry in the legend.
fn name_curves(curves: &mut [Curve]) {
    let crowded = curves.len() > COLOURS.len();
    let mut test_colours = HashMap::new();
    for curve in curves {
        if curve.runs.len() > 1 {
            curve.label = format!("{} and {} more", curve.label, curve.runs.len() - 1);
        }
        curve.legend = curve.label.clone();
        if crowded {
            let test = curve.runs[0].test();
            let next_colour = test_colours.len() % COLOURS.len();
            curve.legend = test.into();
            curve.colour = *test_colours.entry(test).or_insert(next_colour);
        }
    }
}

/// The series of one chart. If it draws few enough of the curves, each gets its own colour and name again.
pub fn series_of(drawn: Vec<(&Curve, Option<&Outcome>, Vec<Point>)>, style: Style) -> Vec<Series> {
    let several_sizes = drawn
        .windows(2)
        .any(|pair| std::ptr::eq(pair[0].0, pair[1].0));
    let few = drawn.len() <= COLOURS.len();
    let one_curve = drawn
        .iter()
        .all(|(curve, ..)| std::ptr::eq(*curve, drawn[0].0));
    let mut series = Vec::new();
    for (index, (curve, outcome, points)) in drawn.into_iter().enumerate() {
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
        series.push(Series {
            label,
            legend,
            colour,
            style,
            points,
        });
    }
    series
}
