//! Which results share a line and a colour.

use std::collections::HashMap;
use std::hash::Hash;

use super::{COLOURS, Point, Series, Style};
use crate::analysis::stored::Stored;
use crate::model::report::Outcome;
use crate::text::number::size;

/// Above this size, both perftest and our tests signal every message by default.
const LARGE_BYTES: u32 = 8192;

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

    fn signals_like(&self, run: &Stored) -> bool {
        let own = self.runs.iter().find_map(|own| chosen_moderation(own));
        own.zip(chosen_moderation(run))
            .is_none_or(|(own, other)| own == other)
    }
}

/// The CQ moderation of a run of one size, unless it is only what a large size gets by default.
fn chosen_moderation(run: &Stored) -> Option<&str> {
    let moderation = run.fact("settings.cq_moderation");
    let is_large = run.results().first()?.size_bytes > LARGE_BYTES;
    let is_default = is_large && moderation == "1";
    (!is_default).then_some(moderation)
}

/// What the runs of one curve share. How long each size ran does not matter.
fn experiment(run: &Stored) -> impl Hash + Eq {
    const MAY_DIFFER: [&str; 5] = [
        "settings.stop.",
        "settings.warm_up_messages",
        "settings.interval_seconds",
        "settings.tcp_baseline",
        "settings.cq_moderation",
    ];
    const PLATFORM: [&str; 3] = [".system.kernel", ".adapter.firmware", ".gid_type"];
    let mut facts = run.identity();
    facts.retain(|(key, _)| !MAY_DIFFER.iter().any(|start| key.starts_with(start)));
    for fact in &run.facts {
        if PLATFORM.iter().any(|end| fact.0.ends_with(end)) {
            facts.push(fact);
        }
    }
    (run.test(), run.route(), facts)
}

pub fn curves(runs: &[Stored]) -> Vec<Curve<'_>> {
    let mut curves = group_runs(runs);
    name_curves(&mut curves);
    curves
}

fn group_runs(runs: &[Stored]) -> Vec<Curve<'_>> {
    let mut curves: Vec<Curve> = Vec::new();
    // The indices of each experiment's curves.
    let mut experiments: HashMap<_, Vec<usize>> = HashMap::new();
    for run in runs {
        let mut index = curves.len();
        if let [only] = run.results() {
            let indices = experiments.entry(experiment(run)).or_default();
            let mut latest_first = indices.iter().rev();
            let like = latest_first.find(|&&like| curves[like].signals_like(run));
            match like {
                // A size that comes again means that the experiment was repeated, so a new curve starts.
                Some(&like) if !curves[like].has_size(only.size_bytes) => index = like,
                _ => indices.push(index),
            }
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
