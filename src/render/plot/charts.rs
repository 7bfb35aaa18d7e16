//! The charts that a set of runs has data for.

use std::collections::{BTreeMap, HashSet};

use super::curves::series_of;
use super::{Axis, COLOURS, Chart, Curve, Point, Scale, Series, Style};
use crate::analysis::stored;
use crate::analysis::stored::thin::thinned;
use crate::analysis::stored::{interval_gbit_per_s, measured, stream_gbit_per_s, typical_us};
use crate::model::report::{Latency, Measurement, Outcome, Span, fairness};
use crate::text::number::{figure, size};

/// A chart of one curve shows up to this many of its sizes. A chart of several shows one size of each.
const MAX_SIZES_OF_ONE_CURVE: usize = 6;
/// A chart of shares that would need more columns is drawn as lines.
const MAX_SHARE_COLUMNS: usize = 64;
const MAX_SHARE_POINTS: usize = 500;

pub fn charts(curves: &[Curve]) -> Vec<Chart> {
    let mut charts = vec![
        by_run(
            curves,
            "Bandwidth by run",
            Axis::new(Scale::Linear, "Gb/s"),
            stream_gbit_per_s,
        ),
        by_run(
            curves,
            "Median latency by run",
            Axis::new(Scale::Log, "µs"),
            |outcome| typical_us(outcome.latency_us.as_ref()?),
        ),
        rate_by_size(
            curves,
            "Bandwidth by message size",
            "Gb/s",
            Style::Reference,
            |_, gbit_per_s| gbit_per_s,
        ),
        rate_by_size(
            curves,
            "Message rate by message size",
            "Mpps",
            Style::FarReference,
            in_mpps,
        ),
        over_time(curves),
        by_percentile(curves, "Latency by percentile", |outcome| {
            outcome.latency_us.as_ref()
        }),
        latency_by_size(curves),
        by_percentile(curves, "Latency under load by percentile", |outcome| {
            outcome.loaded_latency_us.as_ref()
        }),
        shares(curves, "rail", |measured| {
            measured.rails.iter().map(|share| share.messages).collect()
        }),
        shares(curves, "thread", |measured| {
            measured
                .threads
                .iter()
                .map(|share| share.messages)
                .collect()
        }),
        shares(curves, "QP", |measured| measured.qp_messages.clone()),
    ];
    for chart in &mut charts {
        for series in &mut chart.series {
            series
                .points
                .retain(|point| point.x.is_finite() && point.y.is_finite());
        }
        chart.series.retain(|series| !series.points.is_empty());
    }
    charts.retain(|chart| chart.series.iter().any(|series| !series.is_reference()));
    charts
}

fn size_axis() -> Axis {
    Axis::new(Scale::Size, "message size")
}

fn point_of(outcome: &Outcome, y: f64, range: Option<(f64, f64)>) -> Point {
    Point {
        x: outcome.size_bytes.into(),
        y,
        range,
        alarm: outcome.partial.then_some("cut short"),
    }
}

fn in_mpps(outcome: &Outcome, gbit_per_s: f64) -> f64 {
    if outcome.size_bytes == 0 {
        outcome.arrived_mpps().unwrap_or(0.0)
    } else {
        gbit_per_s / 8e-3 / f64::from(outcome.size_bytes)
    }
}

/// A line for each curve, through the results that `point` has a value for.
fn by_size<'a>(
    curves: &'a [Curve],
    point: impl Fn(&Outcome) -> Option<Point>,
) -> Vec<(&'a Curve<'a>, Option<&'a Outcome>, Vec<Point>)> {
    let mut drawn = Vec::new();
    for curve in curves {
        let points: Vec<_> = curve.results.iter().copied().filter_map(&point).collect();
        if !points.is_empty() {
            drawn.push((curve, None, points));
        }
    }
    drawn
}

fn has_one_size(series: &[Series]) -> bool {
    let mut sizes = series
        .iter()
        .flat_map(|series| &series.points)
        .map(|point| point.x);
    sizes
        .next()
        .is_none_or(|first| sizes.all(|size| size == first))
}

fn spread_note(series: &[Series]) -> &'static str {
    let repeated = series
        .iter()
        .flat_map(|series| &series.points)
        .any(|point| point.range.is_some());
    if repeated {
        "Whiskers span the repeats. "
    } else {
        ""
    }
}

fn rate_by_size(
    curves: &[Curve],
    title: &str,
    unit: &str,
    line_rate_style: Style,
    convert: fn(&Outcome, f64) -> f64,
) -> Chart {
    let drawn = by_size(curves, |outcome| {
        let repeats = outcome.arrived_repeats();
        let range =
            repeats.map(|repeats| (convert(outcome, repeats.min), convert(outcome, repeats.max)));
        Some(point_of(
            outcome,
            convert(outcome, stream_gbit_per_s(outcome)?),
            range,
        ))
    });
    let mut series = series_of(drawn, Style::Line);
    if has_one_size(&series) {
        if series.len() > COLOURS.len() {
            // The chart by run shows these better.
            series.clear();
        }
        for series in &mut series {
            series.style = Style::Columns;
        }
    }
    let mut note = spread_note(&series).to_owned();
    let ceilings = by_size(curves, |outcome| {
        let gbit_per_s = stream_gbit_per_s(outcome).and(outcome.ceiling.as_ref()?.gbit_per_s)?;
        Some(Point::at(
            outcome.size_bytes.into(),
            convert(outcome, gbit_per_s),
        ))
    });
    // Runs on the same path have the same line rate, which is drawn once.
    let mut distinct = HashSet::new();
    for (.., points) in ceilings {
        let bits: Vec<_> = points
            .iter()
            .map(|point| (point.x.to_bits(), point.y.to_bits()))
            .collect();
        if distinct.insert(bits) {
            series.push(Series::reference("line rate", line_rate_style, points));
        }
    }
    if line_rate_style == Style::Reference {
        note += if distinct.is_empty() {
            "No line rate is known for this path."
        } else {
            "The line rate is the most payload that the path can carry at each size."
        };
    }
    Chart {
        title: title.into(),
        note,
        x: size_axis(),
        y: Axis::new(Scale::Linear, unit),
        series,
    }
}

fn p99_point(outcome: &Outcome) -> Option<Point> {
    let p99 = measured(outcome.latency_us.as_ref()?.p99)?;
    Some(point_of(outcome, p99, None))
}

fn latency_by_size(curves: &[Curve]) -> Chart {
    let medians = by_size(curves, |outcome| {
        let repeats = outcome
            .spread
            .as_ref()
            .and_then(|spread| spread.p50_us.as_ref());
        Some(point_of(
            outcome,
            typical_us(outcome.latency_us.as_ref()?)?,
            repeats.map(|repeats| (repeats.min, repeats.max)),
        ))
    });
    let mut tails = Vec::new();
    for (curve, ..) in &medians {
        let points = curve
            .results
            .iter()
            .copied()
            .filter_map(p99_point)
            .collect();
        tails.push((*curve, None, points));
    }
    let mut tails = series_of(tails, Style::Dashed);
    for series in &mut tails {
        series.label += ", p99";
    }
    let mut series = series_of(medians, Style::Line);
    let has_percentiles = tails.iter().any(|series| !series.points.is_empty());
    if has_one_size(&series) && has_percentiles {
        // The chart by percentile shows one size better.
        series.clear();
    } else {
        series.extend(tails);
    }
    let note = format!(
        "{}Solid is the median, dashed is p99.",
        spread_note(&series)
    );
    Chart {
        title: "Latency by message size".into(),
        note,
        x: size_axis(),
        y: Axis::new(Scale::Log, "µs"),
        series,
    }
}

/// One dot for each run, in the order in which they ran. It is empty unless there are more curves than colours.
fn by_run(curves: &[Curve], title: &str, y: Axis, value_of: fn(&Outcome) -> Option<f64>) -> Chart {
    let mut curves_with_data = 0;
    let mut dots = Vec::new();
    for curve in curves {
        if curve
            .results
            .iter()
            .any(|outcome| value_of(outcome).is_some())
        {
            curves_with_data += 1;
        }
        for run in &curve.runs {
            let Some(outcome) = run.headline() else {
                continue;
            };
            if let Some(value) = value_of(outcome) {
                dots.push((curve, run, outcome, value));
            }
        }
    }
    if curves_with_data <= COLOURS.len() {
        dots.clear();
    }
    dots.sort_by_key(|(_, run, ..)| &run.report.body.started_at);
    let mut series = Vec::new();
    for (place, (curve, run, outcome, value)) in (1u32..).zip(dots) {
        let mut point = Point::at(place.into(), value);
        point.alarm = run.trouble().map(|_| "did not complete");
        series.push(Series {
            label: format!("{}, {}", run.name, size(outcome.size_bytes)),
            legend: curve.legend.clone(),
            colour: curve.colour,
            style: Style::Dots,
            points: vec![point],
        });
    }
    let note = "Each run at its best size, in order of starting time.".into();
    Chart {
        title: title.into(),
        note,
        x: Axis::new(Scale::Index, "run"),
        y,
        series,
    }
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
    let max_sizes = if candidates.len() == 1 {
        MAX_SIZES_OF_ONE_CURVE
    } else {
        1
    };
    let some_left_out = candidates
        .iter()
        .any(|(_, results)| results.len() > max_sizes);
    let mut selected = Vec::new();
    for (curve, mut results) in candidates {
        prefer(max_sizes, &mut results);
        results.truncate(max_sizes);
        results.sort_by_key(|outcome| outcome.size_bytes);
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
    (slowest / outcome.arrived_gbit_per_s().unwrap_or(0.0)).min(0.5)
}

/// Sizes that dipped come first, so that a sweep hides no stall. The largest sizes follow.
fn sort_unsteady_first(results: &mut [&Outcome]) {
    results.sort_by(|a, b| {
        let by_steadiness = steadiness(a).total_cmp(&steadiness(b));
        by_steadiness.then(b.size_bytes.cmp(&a.size_bytes))
    });
}

/// A point at the middle of each interval.
fn interval_points(outcome: &Outcome, seconds_per_unit: f64) -> Vec<Point> {
    let mut points = Vec::new();
    for interval in &outcome.measurement.intervals {
        let middle = interval.start_seconds + interval.seconds / 2.0;
        let rate = interval_gbit_per_s(outcome.size_bytes, interval);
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

fn over_time(curves: &[Curve]) -> Chart {
    let has_intervals =
        |outcome: &Outcome| outcome.latency_us.is_none() && outcome.measurement.intervals.len() > 1;
    let Selection {
        results,
        some_left_out,
    } = select_sizes(curves, has_intervals, |_, results| {
        sort_unsteady_first(results)
    });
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
    if some_left_out {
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
            Some(outcome),
            interval_points(outcome, seconds_per_unit),
        ));
    }
    let series = series_of(drawn, Style::Line);
    Chart {
        title: "Bandwidth over time".into(),
        note,
        x: Axis::new(Scale::Linear, unit),
        y: Axis::new(Scale::Linear, "Gb/s"),
        series,
    }
}

fn keep_evenly_spaced(max_sizes: usize, results: &mut Vec<&Outcome>) {
    let step = results.len().div_ceil(max_sizes);
    *results = results.iter().copied().step_by(step).collect();
}

fn by_percentile(
    curves: &[Curve],
    title: &str,
    latency: fn(&Outcome) -> Option<&Latency>,
) -> Chart {
    let has_percentiles =
        |outcome: &Outcome| latency(outcome).is_some_and(|latency| latency.p50 > 0.0);
    let Selection {
        results,
        some_left_out,
    } = select_sizes(curves, has_percentiles, keep_evenly_spaced);
    let spans: Vec<_> = results
        .iter()
        .filter_map(|(_, outcome)| stored::latency(outcome))
        .filter(|latency| latency.samples > 0)
        .map(|latency| latency.span)
        .collect();
    let has_half = spans.contains(&Span::HalfRoundTrip);
    let has_whole = spans.contains(&Span::RoundTrip);
    let mut note = match (has_half, has_whole) {
        (true, true) => "Send and write time half a round trip; read and atomic time a whole one. ",
        (true, false) => "Half a round trip. ",
        (false, true) => "A whole round trip. ",
        (false, false) => "",
    }
    .to_owned();
    if !spans.is_empty() {
        note += "Each line ends at the maximum. ";
    }
    if some_left_out {
        note += "The tables hold the other sizes.";
    }
    let drawn = results.into_iter().filter_map(|(curve, outcome)| {
        Some((curve, Some(outcome), percentiles(latency(outcome)?)))
    });
    let series = series_of(drawn.collect(), Style::Line);
    Chart {
        title: title.into(),
        note,
        x: Axis::new(Scale::Nines, "percentile"),
        y: Axis::new(Scale::Log, "µs"),
        series,
    }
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
type MessageCounts = fn(&Measurement) -> Vec<u64>;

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
fn shares(curves: &[Curve], noun: &str, counts_of: MessageCounts) -> Chart {
    let mut drawn = Vec::new();
    // The even share for each number of shares. It is drawn only if all curves have the same number.
    let mut even = BTreeMap::new();
    let mut lowest = 1f64;
    for curve in curves {
        let Some((outcome, index)) = least_fair(curve, counts_of) else {
            continue;
        };
        let counts = counts_of(&outcome.measurement);
        drawn.push((curve, Some(outcome), share_points(&counts)));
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
    let which = if swept {
        "Each run at its least even size. "
    } else {
        ""
    };
    let note = format!(
        "{which}Jain's fairness index is at least {}, where 1 is even.",
        figure(lowest)
    );
    Chart {
        title: format!("Share by {noun}"),
        note,
        x: Axis::new(Scale::Index, noun),
        y: Axis::new(Scale::Linear, "% of messages"),
        series,
    }
}
