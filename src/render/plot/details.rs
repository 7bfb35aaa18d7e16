//! The charts that look inside single results: over time, by percentile, and by share.

use std::collections::BTreeMap;

use super::curves::{Curve, series_of};
use super::measure::span_remark;
use super::{Axis, Chart, Drawing, Plot, Point, Scale, Series, Style};
use crate::analysis::stored::thin::thinned;
use crate::analysis::stored::{interval_gbit_per_s, measured};
use crate::analysis::varied::is_small;
use crate::model::report::{Latency, Measurement, Outcome, Share, fairness};
use crate::text::number::figure;

/// A chart of one curve shows up to this many of its sizes. A chart of several shows one size of each.
const MAX_LINES: usize = 6;
/// Among more curves than this, steady rates and even shares are left out, since they say nothing.
const MAX_UNREMARKABLE: usize = 4;
const EVEN_FAIRNESS: f64 = 0.99;
/// An interval below this share of the average is a dip.
const DIP_SHARE: f64 = 0.5;
/// A chart of shares that would need more columns is drawn as lines.
const MAX_SHARE_COLUMNS: usize = 64;
const MAX_SHARE_POINTS: usize = 500;

pub fn plots(curves: &[Curve]) -> Vec<Plot> {
    let messages = |shares: &[Share]| shares.iter().map(|share| share.messages).collect();
    let plots = [
        over_time(curves),
        by_percentile(curves, "Latency by percentile", |outcome| {
            outcome.latency_us.as_ref()
        }),
        by_percentile(curves, "Latency under load by percentile", |outcome| {
            outcome.loaded_latency_us.as_ref()
        }),
        shares(curves, "rail", &|measured| messages(&measured.rails)),
        shares(curves, "thread", &|measured| messages(&measured.threads)),
        shares(curves, "QP", &|measured| measured.qp_messages.clone()),
    ];
    plots.into_iter().flatten().collect()
}

/// None if the chart has nothing to show.
fn plot(title: &str, note: String, chart: Chart) -> Option<Plot> {
    let has_data = chart.series.iter().any(|series| !series.is_reference());
    has_data.then(|| Plot::new(title.into(), note, Drawing::Chart(chart)))
}

/// The results that get a line each, in a chart that has no axis for the size.
struct Selection<'a> {
    results: Vec<(&'a Curve<'a>, &'a Outcome)>,
    some_left_out: bool,
}

/// Selects a few sizes from each curve. `prefer` is given how many fit and a curve's results by size, and moves
/// the ones it wants to the front.
fn select_sizes<'a>(
    curves: &'a [Curve],
    has_data: impl Fn(&Outcome) -> bool,
    prefer: impl Fn(usize, &mut Vec<&'a Outcome>),
) -> Selection<'a> {
    let mut candidates = Vec::new();
    for curve in curves {
        let mut results = curve.results.clone();
        results.retain(|outcome| has_data(outcome));
        if !results.is_empty() {
            candidates.push((curve, results));
        }
    }
    let max_sizes = if candidates.len() == 1 { MAX_LINES } else { 1 };
    let some_left_out = candidates
        .iter()
        .any(|(_, results)| results.len() > max_sizes);
    let mut selected = Vec::new();
    for (curve, mut results) in candidates {
        prefer(max_sizes, &mut results);
        results.truncate(max_sizes);
        results.sort_by_key(|outcome| outcome.size_bytes);
        results.dedup_by_key(|outcome| outcome.size_bytes);
        selected.extend(results.into_iter().map(|outcome| (curve, outcome)));
    }
    Selection {
        results: selected,
        some_left_out,
    }
}

/// The slowest interval's rate as a share of the average. All shares above a half count as equally steady.
fn steadiness(outcome: &Outcome) -> f64 {
    let intervals = outcome.measurement.intervals.iter();
    let rates = intervals.map(|interval| interval_gbit_per_s(outcome.size_bytes, interval));
    let slowest = rates.fold(f64::MAX, f64::min);
    (slowest / outcome.arrived_gbit_per_s().unwrap_or(0.0)).min(DIP_SHARE)
}

/// Sizes that dipped come first, so that a sweep hides no stall. The largest sizes follow.
fn sort_unsteady_first(results: &mut [&Outcome]) {
    results.sort_by(|a, b| {
        let by_steadiness = steadiness(a).total_cmp(&steadiness(b));
        by_steadiness.then(b.size_bytes.cmp(&a.size_bytes))
    });
}

/// A point at the middle of each interval.
fn interval_points(outcome: &Outcome, seconds_per_unit: f64, in_mpps: bool) -> Vec<Point> {
    let mut points = Vec::new();
    for interval in &outcome.measurement.intervals {
        let middle = interval.start_seconds + interval.seconds / 2.0;
        let rate = if in_mpps {
            interval.messages_per_second() / 1e6
        } else {
            interval_gbit_per_s(outcome.size_bytes, interval)
        };
        let mut point = Point::at(middle / seconds_per_unit, rate);
        point.alarm = (interval.messages == 0).then_some("stall");
        points.push(point);
    }
    points
}

/// Whether intervals are missing, as they are once a long run has been thinned.
fn has_gaps(outcome: &Outcome) -> bool {
    let mut pairs = outcome.measurement.intervals.windows(2);
    pairs.any(|pair| pair[1].start_seconds > pair[0].start_seconds + 1.5 * pair[0].seconds)
}

fn over_time(curves: &[Curve]) -> Option<Plot> {
    let has_intervals =
        |outcome: &Outcome| outcome.latency_us.is_none() && outcome.measurement.intervals.len() > 1;
    let Selection {
        mut results,
        some_left_out,
    } = select_sizes(curves, has_intervals, |_, results| {
        sort_unsteady_first(results)
    });
    let is_crowd = results.len() > MAX_UNREMARKABLE && !std::ptr::eq(results[0].0, results[1].0);
    if is_crowd {
        results.retain(|(_, outcome)| steadiness(outcome) < DIP_SHARE);
        results.sort_by(|(_, a), (_, b)| steadiness(a).total_cmp(&steadiness(b)));
        results.truncate(MAX_LINES);
    }
    let in_mpps = results
        .iter()
        .all(|(_, outcome)| is_small(outcome.size_bytes));
    let intervals = || {
        results
            .iter()
            .flat_map(|(_, outcome)| &outcome.measurement.intervals)
    };
    let longest = intervals()
        .map(|interval| interval.start_seconds)
        .fold(0.0, f64::max);
    let (unit, seconds_per_unit) = match longest {
        10_800.0.. => ("hours", 3600.0),
        600.0.. => ("minutes", 60.0),
        _ => ("seconds", 1.0),
    };
    let mut note = String::new();
    if is_crowd {
        note += "Shows only runs that dipped below half their average. ";
    } else if some_left_out {
        note += "Shows sizes that dipped below half their average, then the largest. ";
    }
    if intervals().any(|interval| interval.messages == 0) {
        note += "Red marks an interval in which nothing completed. ";
    }
    if results.iter().any(|(_, outcome)| has_gaps(outcome)) {
        note += "Thinned to the slowest and fastest interval of each stretch.";
    }
    let mut drawn = Vec::new();
    for (curve, outcome) in results {
        drawn.push((
            curve,
            outcome,
            interval_points(outcome, seconds_per_unit, in_mpps),
        ));
    }
    let (title, rate_unit) = if in_mpps {
        ("Message rate over time", "Mpps")
    } else {
        ("Bandwidth over time", "Gb/s")
    };
    let [x, y] = [unit, rate_unit].map(|unit| Axis::new(Scale::Linear, unit));
    plot(title, note, Chart::new(x, y, series_of(drawn, Style::Line)))
}

fn keep_evenly_spaced(max_sizes: usize, results: &mut Vec<&Outcome>) {
    let step = results.len().div_ceil(max_sizes);
    *results = results.iter().copied().step_by(step).collect();
}

fn by_percentile(
    curves: &[Curve],
    title: &str,
    latency: fn(&Outcome) -> Option<&Latency>,
) -> Option<Plot> {
    let has_percentiles =
        |outcome: &Outcome| latency(outcome).is_some_and(|latency| latency.p50 > 0.0);
    let Selection {
        mut results,
        some_left_out,
    } = select_sizes(curves, has_percentiles, keep_evenly_spaced);
    let run_count = results.len();
    if run_count > MAX_LINES {
        let tail = |outcome| latency(outcome).map_or(0.0, |latency| latency.p99);
        results.sort_by(|(_, a), (_, b)| tail(a).total_cmp(&tail(b)));
        results.drain(MAX_LINES / 2..run_count - MAX_LINES / 2);
    }
    let latencies: Vec<_> = results
        .iter()
        .filter_map(|(_, outcome)| latency(outcome))
        .collect();
    let mut note = span_remark(&latencies).to_owned();
    if latencies.iter().any(|latency| latency.samples > 0) {
        note += "Each line ends at the maximum. ";
    }
    if run_count > MAX_LINES {
        note += &format!("Of {run_count} runs, those with the lowest and the highest p99. ");
    }
    if some_left_out {
        note += "The tables hold the other sizes.";
    }
    let drawn = results
        .into_iter()
        .filter_map(|(curve, outcome)| Some((curve, outcome, percentiles(latency(outcome)?))));
    let series = series_of(drawn.collect(), Style::Line);
    let x = Axis::new(Scale::Nines, "percentile");
    plot(
        title,
        note,
        Chart::new(x, Axis::new(Scale::Log, "µs"), series),
    )
}

/// A point's x is its number of nines: 1 for p90, 2 for p99, and so on.
fn percentiles(latency: &Latency) -> Vec<Point> {
    let Latency {
        min,
        p50,
        p90,
        p99,
        p99_9,
        p99_99,
        max,
        samples,
        ..
    } = *latency;
    let named = [
        (0.0, min),
        (50.0, p50),
        (90.0, p90.unwrap_or(0.0)),
        (99.0, p99),
        (99.9, p99_9),
        (99.99, p99_99.unwrap_or(0.0)),
    ];
    let steps = latency
        .distribution
        .iter()
        .map(|step| (step.percentile, step.us));
    // A thousand samples resolve three nines and no more. The maximum stands there.
    let resolved = (samples > 0).then(|| (samples as f64).log10());
    let max_nines = resolved.unwrap_or(12.0) - 1e-6;
    let mut points = Vec::new();
    for (percentile, us) in named.into_iter().chain(steps) {
        let nines = (100.0 / (100.0 - percentile)).log10();
        if us > 0.0 && (0.0..max_nines).contains(&nines) {
            points.push(Point::at(nines, us));
        }
    }
    if let (Some(nines), Some(max)) = (resolved, measured(max)) {
        points.push(Point::at(nines, max));
    }
    points.sort_by(|a, b| a.x.total_cmp(&b.x).then(a.y.total_cmp(&b.y)));
    points.dedup();
    points
}

/// The messages of each rail, thread or QP.
type MessageCounts<'a> = &'a dyn Fn(&Measurement) -> Vec<u64>;

/// The result with the lowest fairness index, and that index. Among equals it is the largest size.
fn least_fair<'a>(curve: &Curve<'a>, counts_of: MessageCounts) -> Option<(&'a Outcome, f64)> {
    let mut indices = Vec::new();
    for &outcome in curve.results.iter().rev() {
        let counts = counts_of(&outcome.measurement);
        if let Some(index) = fairness(counts.into_iter().map(|count| count as f64)) {
            indices.push((outcome, index));
        }
    }
    indices.into_iter().min_by(|(_, a), (_, b)| a.total_cmp(b))
}

fn share_points(counts: &[u64]) -> Vec<Point> {
    let total: f64 = counts.iter().map(|count| *count as f64).sum();
    let mut points = Vec::new();
    for (place, &count) in (0u32..).zip(counts) {
        let mut point = Point::at(place.into(), count as f64 / total * 100.0);
        point.alarm = (count == 0).then_some("starved");
        points.push(point);
    }
    thinned(&points, MAX_SHARE_POINTS, |point| point.y)
}

/// How the messages were shared out. `noun` is "rail", "thread" or "QP".
fn shares(curves: &[Curve], noun: &str, counts_of: MessageCounts) -> Option<Plot> {
    let with_index =
        |curve| least_fair(curve, counts_of).map(|(outcome, index)| (curve, outcome, index));
    let mut shown: Vec<_> = curves.iter().filter_map(with_index).collect();
    let is_crowd = curves.len() > MAX_UNREMARKABLE;
    if is_crowd {
        shown.retain(|(.., index)| *index < EVEN_FAIRNESS);
        shown.sort_by(|(.., a), (.., b)| a.total_cmp(b));
        shown.truncate(MAX_LINES);
    }
    let mut drawn = Vec::new();
    // The even share for each number of shares. It is drawn only if all curves have the same number.
    let mut even = BTreeMap::new();
    let mut lowest = 1f64;
    for (curve, outcome, index) in shown {
        let counts = counts_of(&outcome.measurement);
        drawn.push((curve, outcome, share_points(&counts)));
        even.insert(counts.len(), Point::at(0.0, 100.0 / counts.len() as f64));
        lowest = lowest.min(index);
    }
    let columns = drawn.len() * even.keys().max().unwrap_or(&0);
    let style = if columns <= MAX_SHARE_COLUMNS {
        Style::Columns
    } else {
        Style::Line
    };
    let mut series = series_of(drawn, style);
    if let [level] = even.into_values().collect::<Vec<_>>()[..] {
        series.push(Series::reference(
            "even share",
            Style::Reference,
            vec![level],
        ));
    }
    let swept = curves.iter().any(|curve| curve.results.len() > 1);
    let which = if is_crowd {
        "The least even runs. "
    } else if swept {
        "Each run at its least even size. "
    } else {
        ""
    };
    let note = format!(
        "{which}Jain's fairness index is at least {}, where 1 is even.",
        figure(lowest)
    );
    let y = Axis::new(Scale::Linear, "% of messages");
    plot(
        &format!("Share by {noun}"),
        note,
        Chart::new(Axis::new(Scale::Index, noun), y, series),
    )
}
