//! The charts that a set of runs has data for.

use std::collections::BTreeMap;

use super::curves::series_of;
use super::{Axis, COLOURS, Chart, Curve, Point, Scale, Series, Style};
use crate::analysis::stored;
use crate::analysis::stored::thin::thinned;
use crate::analysis::stored::{interval_gbit_per_s, measured, stream_gbit_per_s, typical_us};
use crate::model::report::{Latency, Measurement, Outcome, Span, fairness};
use crate::text::number::{figure, size};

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
        chart.series.retain_mut(|series| {
            series
                .points
                .retain(|point| point.x.is_finite() && point.y.is_finite());
            !series.points.is_empty()
        });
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
        outcome.measurement.mpps
    } else {
        gbit_per_s / 8e-3 / f64::from(outcome.size_bytes)
    }
}

fn by_size<'a>(
    curves: &'a [Curve],
    point: impl Fn(&Outcome) -> Option<Point>,
) -> Vec<(&'a Curve<'a>, Option<&'a Outcome>, Vec<Point>)> {
    let points = |curve: &Curve| {
        curve
            .results
            .iter()
            .filter_map(|outcome| point(outcome))
            .collect::<Vec<_>>()
    };
    curves
        .iter()
        .map(|curve| (curve, None, points(curve)))
        .filter(|(.., points)| !points.is_empty())
        .collect()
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
    limit: Style,
    convert: fn(&Outcome, f64) -> f64,
) -> Chart {
    let drawn = by_size(curves, |outcome| {
        let repeats = outcome
            .spread
            .as_ref()
            .and_then(|spread| spread.gbit_per_s.as_ref());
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
        series
            .iter_mut()
            .for_each(|series| series.style = Style::Columns);
    }
    let mut note = spread_note(&series).to_owned();
    let ceilings = by_size(curves, |outcome| {
        let gbit_per_s = stream_gbit_per_s(outcome).and(outcome.ceiling.as_ref()?.gbit_per_s)?;
        Some(Point::at(
            outcome.size_bytes.into(),
            convert(outcome, gbit_per_s),
        ))
    });
    let mut distinct = std::collections::HashSet::new();
    for (.., points) in ceilings {
        if distinct.insert(
            points
                .iter()
                .map(|point| (point.x.to_bits(), point.y.to_bits()))
                .collect::<Vec<_>>(),
        ) {
            series.push(Series::reference("line rate", limit, points));
        }
    }
    if limit == Style::Reference {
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
    let tails = medians.iter().map(|(curve, ..)| {
        let tail = |outcome: &&Outcome| {
            Some(point_of(
                outcome,
                measured(outcome.latency_us.as_ref()?.p99)?,
                None,
            ))
        };
        (
            *curve,
            None,
            curve.results.iter().filter_map(tail).collect(),
        )
    });
    let mut tails = series_of(tails.collect(), Style::Dashed);
    tails.iter_mut().for_each(|series| series.label += ", p99");
    let mut series = series_of(medians, Style::Line);
    let has_percentiles = tails.iter().any(|series| !series.points.is_empty());
    if has_one_size(&series) && has_percentiles {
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

/// A crowd of runs as one dot each, in the order in which they ran.
fn by_run(curves: &[Curve], title: &str, y: Axis, figure: fn(&Outcome) -> Option<f64>) -> Chart {
    let runs = curves
        .iter()
        .flat_map(|curve| curve.runs.iter().map(move |run| (curve, run)));
    let mut dots: Vec<_> = runs
        .filter_map(|(curve, run)| Some((curve, run, run.headline()?, figure(run.headline()?)?)))
        .collect();
    if curves
        .iter()
        .filter(|curve| {
            curve
                .results
                .iter()
                .any(|outcome| figure(outcome).is_some())
        })
        .count()
        <= COLOURS.len()
    {
        dots.clear();
    }
    dots.sort_by_key(|(_, run, ..)| &run.report.body.started_at);
    let series = dots
        .into_iter()
        .zip(1u32..)
        .map(|((curve, run, outcome, value), place)| Series {
            label: format!("{}, {}", run.name, size(outcome.size_bytes)),
            legend: curve.legend.clone(),
            colour: curve.colour,
            style: Style::Dots,
            points: vec![Point {
                alarm: run.trouble().map(|_| "did not complete"),
                ..Point::at(place.into(), value)
            }],
        });
    let note = "Each run at its best size, in order of starting time.".into();
    Chart {
        title: title.into(),
        note,
        x: Axis::new(Scale::Index, "run"),
        y,
        series: series.collect(),
    }
}

/// From each curve, as many sizes as colours allow. `choose` takes that count, and a curve's results by size.
fn chosen<'a>(
    curves: &'a [Curve],
    has_data: impl Fn(&Outcome) -> bool,
    choose: impl Fn(usize, &mut Vec<&'a Outcome>),
) -> (Vec<(&'a Curve<'a>, &'a Outcome)>, bool) {
    let with_data = |curve: &'a Curve| {
        (
            curve,
            curve
                .results
                .iter()
                .copied()
                .filter(|outcome| has_data(outcome))
                .collect::<Vec<_>>(),
        )
    };
    let candidates: Vec<_> = curves
        .iter()
        .map(with_data)
        .filter(|(_, results)| !results.is_empty())
        .collect();
    let room = if let [_] = candidates[..] { 6 } else { 1 };
    let some_left_out = candidates.iter().any(|(_, results)| results.len() > room);
    let mut chosen = Vec::new();
    for (curve, mut results) in candidates {
        choose(room, &mut results);
        results.truncate(room);
        results.sort_by_key(|outcome| outcome.size_bytes);
        chosen.extend(results.into_iter().map(|outcome| (curve, outcome)));
    }
    (chosen, some_left_out)
}

fn over_time(curves: &[Curve]) -> Chart {
    let rates = |outcome: &Outcome| -> Vec<f64> {
        outcome
            .measurement
            .intervals
            .iter()
            .map(|interval| interval_gbit_per_s(outcome.size_bytes, interval))
            .collect()
    };
    // Sizes whose slowest interval is under half their average come first, so that a sweep hides no stall.
    let steadiness = |outcome: &Outcome| {
        (rates(outcome).into_iter().fold(f64::MAX, f64::min) / outcome.measurement.gbit_per_s)
            .min(0.5)
    };
    let (chosen, some_left_out) = chosen(
        curves,
        |outcome| outcome.latency_us.is_none() && outcome.measurement.intervals.len() > 1,
        |_, results| {
            results.sort_by(|a, b| {
                steadiness(a)
                    .total_cmp(&steadiness(b))
                    .then(b.size_bytes.cmp(&a.size_bytes))
            })
        },
    );
    let intervals = || {
        chosen
            .iter()
            .flat_map(|(_, outcome)| &outcome.measurement.intervals)
    };
    let longest = intervals()
        .map(|interval| interval.start_seconds)
        .fold(0.0, f64::max);
    let (unit, seconds) = match longest {
        10_800.0.. => ("hours", 3600.0),
        600.0.. => ("minutes", 60.0),
        _ => ("seconds", 1.0),
    };
    let points = |outcome: &Outcome| -> Vec<Point> {
        let points = outcome
            .measurement
            .intervals
            .iter()
            .zip(rates(outcome))
            .map(|(interval, rate)| Point {
                alarm: (interval.messages == 0).then_some("stall"),
                ..Point::at(
                    (interval.start_seconds + interval.seconds / 2.0) / seconds,
                    rate,
                )
            });
        points.collect()
    };
    let mut note = String::new();
    if some_left_out {
        note += "Shows sizes that dipped below half their average, then the largest. ";
    }
    if intervals().any(|interval| interval.messages == 0) {
        note += "Red marks an interval in which nothing completed. ";
    }
    let has_gaps = |outcome: &Outcome| {
        outcome
            .measurement
            .intervals
            .windows(2)
            .any(|pair| pair[1].start_seconds > pair[0].start_seconds + 1.5 * pair[0].seconds)
    };
    if chosen.iter().any(|(_, outcome)| has_gaps(outcome)) {
        note += "Thinned to the slowest and fastest interval of each stretch.";
    }
    let series = series_of(
        chosen
            .iter()
            .map(|&(curve, outcome)| (curve, Some(outcome), points(outcome)))
            .collect(),
        Style::Line,
    );
    Chart {
        title: "Bandwidth over time".into(),
        note,
        x: Axis::new(Scale::Linear, unit),
        y: Axis::new(Scale::Linear, "Gb/s"),
        series,
    }
}

fn by_percentile(
    curves: &[Curve],
    title: &str,
    latency: fn(&Outcome) -> Option<&Latency>,
) -> Chart {
    let (chosen, some_left_out) = chosen(
        curves,
        |outcome| latency(outcome).is_some_and(|latency| latency.p50 > 0.0),
        |room, results| {
            *results = results
                .iter()
                .copied()
                .step_by(results.len().div_ceil(room))
                .collect()
        },
    );
    let spans: Vec<_> = chosen
        .iter()
        .filter_map(|(_, outcome)| stored::latency(outcome))
        .filter(|latency| latency.samples > 0)
        .map(|latency| latency.span)
        .collect();
    let mut note = match [Span::HalfRoundTrip, Span::RoundTrip].map(|span| spans.contains(&span)) {
        [true, true] => "Send and write time half a round trip; read and atomic time a whole one. ",
        [true, false] => "Half a round trip. ",
        [false, true] => "A whole round trip. ",
        [false, false] => "",
    }
    .to_owned();
    if !spans.is_empty() {
        note += "Each line ends at the maximum. ";
    }
    if some_left_out {
        note += "The tables hold the other sizes.";
    }
    let drawn = chosen.into_iter().filter_map(|(curve, outcome)| {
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
    let placed = named
        .into_iter()
        .chain(steps)
        .map(|(percentile, us)| Point::at((100.0 / (100.0 - percentile)).log10(), us));
    let mut points: Vec<_> = placed
        .filter(|point| point.y > 0.0 && (0.0..resolved.unwrap_or(12.0) - 1e-6).contains(&point.x))
        .collect();
    points.extend(
        resolved
            .zip(measured(max))
            .map(|(nines, max)| Point::at(nines, max)),
    );
    points.sort_by(|a, b| a.x.total_cmp(&b.x).then(a.y.total_cmp(&b.y)));
    points.dedup();
    points
}

fn shares(curves: &[Curve], part: &str, counts: fn(&Measurement) -> Vec<u64>) -> Chart {
    let index = |outcome: &Outcome| {
        fairness(
            counts(&outcome.measurement)
                .into_iter()
                .map(|count| count as f64),
        )
    };
    let least_fair = |curve: &'_ Curve<'_>| -> Option<(usize, f64)> {
        let indices = curve
            .results
            .iter()
            .enumerate()
            .rev()
            .filter_map(|(at, outcome)| Some((at, index(outcome)?)));
        indices.min_by(|a, b| a.1.total_cmp(&b.1))
    };
    let (mut drawn, mut even, mut lowest) = (Vec::new(), BTreeMap::new(), 1f64);
    for curve in curves {
        let Some((at, index)) = least_fair(curve) else {
            continue;
        };
        let counts = counts(&curve.results[at].measurement);
        let total: f64 = counts.iter().map(|count| *count as f64).sum();
        let points = counts.iter().zip(0u32..).map(|(count, place)| Point {
            alarm: (*count == 0).then_some("starved"),
            ..Point::at(place.into(), *count as f64 / total * 100.0)
        });
        drawn.push((
            curve,
            Some(curve.results[at]),
            thinned(&points.collect::<Vec<_>>(), 500, |point| point.y),
        ));
        even.insert(counts.len(), Point::at(0.0, 100.0 / counts.len() as f64));
        lowest = lowest.min(index);
    }
    let columns = drawn.len() * even.keys().max().unwrap_or(&0);
    let mut series = series_of(
        drawn,
        if columns <= 64 {
            Style::Columns
        } else {
            Style::Line
        },
    );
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
        title: format!("Share by {part}"),
        note,
        x: Axis::new(Scale::Index, part),
        y: Axis::new(Scale::Linear, "% of messages"),
        series,
    }
}
