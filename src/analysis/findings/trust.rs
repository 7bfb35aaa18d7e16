//! Findings that say why a figure should not be taken at face value.

use super::{figure, rate, sides};
use crate::model::plan::Settings;
use crate::model::report::{Finding, Measurement, Outcome, Run};
use crate::model::spec::Metric;

const SHORTEST_SECONDS: f64 = 0.1;
/// With fewer, the 99th percentile is just the maximum.
const FEWEST_SAMPLES: u64 = 100;
const FEWEST_INTERVALS: usize = 4;
/// The slowest interval's share of the median. A software device's rate moves with the scheduler.
const STEADY_SHARE: f64 = 0.8;
const SOFTWARE_STEADY_SHARE: f64 = 0.2;

pub fn findings(run: &Run) -> Vec<Finding> {
    let Some(plan) = &run.settings else {
        return Vec::new();
    };
    [
        messages_lost(run),
        unstable_intervals(run, plan),
        too_short(run, plan),
    ]
    .into_iter()
    .flatten()
    .collect()
}

pub fn is_too_short(plan: &Settings, outcome: &Outcome) -> bool {
    let Measurement {
        messages, seconds, ..
    } = outcome.measurement;
    match plan.metric {
        Metric::Latency => outcome
            .latency_us
            .as_ref()
            .is_some_and(|latency| latency.samples < FEWEST_SAMPLES),
        // A run of a few windows is mostly the filling and draining of its queues.
        Metric::Bandwidth => {
            seconds < SHORTEST_SECONDS
                || seconds < 1.0 && (messages as f64) < 2.0 * rate::window(plan)
        }
    }
}

fn too_short(run: &Run, plan: &Settings) -> Option<Finding> {
    let short: Vec<_> = run
        .results
        .iter()
        .filter(|outcome| !outcome.partial && is_too_short(plan, outcome))
        .collect();
    let shortest = short.iter().min_by(|one, other| {
        one.measurement
            .seconds
            .total_cmp(&other.measurement.seconds)
    })?;
    let Measurement {
        messages, seconds, ..
    } = shortest.measurement;
    let others = if short.len() > 1 {
        format!(" (the shortest of {} such sizes)", short.len())
    } else {
        String::new()
    };
    let (size, milliseconds) = (shortest.size_bytes, figure(seconds * 1e3));
    let finding = Finding::new(
        "too_short",
        format!(
            "{messages} messages of {size} bytes in {milliseconds} ms{others} is too short a run to trust"
        ),
        "measure for a few seconds with -D, or raise -n",
    );
    let sizes: Vec<_> = short.iter().map(|outcome| outcome.size_bytes).collect();
    Some(
        finding
            .with("messages", messages)
            .with("seconds", seconds)
            .with("sizes_bytes", sizes),
    )
}

fn messages_lost(run: &Run) -> Option<Finding> {
    let total = |count: fn(&Outcome) -> Option<u64>| {
        run.results
            .iter()
            .filter_map(count)
            .fold(0, u64::saturating_add)
    };
    let (lost, sent) = (
        total(|outcome| outcome.lost_messages),
        total(|outcome| outcome.sent_messages),
    );
    (lost > 0).then(|| {
        Finding::new(
            "messages_lost",
            format!("{lost} of {sent} messages never arrived, so the sender's rate overstates what was delivered"),
            "raise -r, or pace the sender with --rate_limit; if loss remains, look for drops on the path",
        )
        .with("lost_messages", lost)
        .with("sent_messages", sent)
    })
}

/// An interval well below the median. Rates are in messages per second.
struct Dip {
    size_bytes: u32,
    start_seconds: f64,
    rate: f64,
    median: f64,
}

fn unstable_intervals(run: &Run, plan: &Settings) -> Option<Finding> {
    let software = sides(run)
        .flat_map(|side| &side.end.rails)
        .any(|rail| rail.adapter.software);
    let steady = if software {
        SOFTWARE_STEADY_SHARE
    } else {
        STEADY_SHARE
    };
    let outcomes = run
        .results
        .iter()
        .filter(|outcome| plan.metric == Metric::Bandwidth && !outcome.partial);
    let dips = outcomes.filter_map(|outcome| deepest_dip(plan, outcome, steady));
    let dip =
        dips.min_by(|one, other| (one.rate / one.median).total_cmp(&(other.rate / other.median)))?;
    let Dip {
        size_bytes,
        start_seconds,
        ..
    } = dip;
    let [slowest, median] =
        [dip.rate, dip.median].map(|rate| rate * f64::from(size_bytes) * 8.0 / 1e9);
    let [low, usual] = [slowest, median].map(figure);
    let finding = Finding::new(
        "unstable_intervals",
        format!(
            "at {size_bytes} bytes the rate fell from {usual} to {low} Gb/s, {start_seconds:.1} s into the window"
        ),
        "look for what else used the path or the workers' cores at that time; the average hides it",
    );
    Some(
        finding
            .with("size_bytes", size_bytes)
            .with("start_seconds", start_seconds)
            .with("slowest_gbit_per_s", slowest)
            .with("median_gbit_per_s", median),
    )
}

fn deepest_dip(plan: &Settings, outcome: &Outcome, steady_share: f64) -> Option<Dip> {
    // The last interval may be a sliver.
    let whole = |seconds: f64| seconds > 0.0 && seconds >= plan.interval_seconds / 2.0;
    let intervals = outcome
        .measurement
        .intervals
        .iter()
        .filter(|interval| whole(interval.seconds));
    let mut rates: Vec<_> = intervals
        .map(|interval| (interval.messages as f64 / interval.seconds, interval))
        .collect();
    rates.sort_by(|one, other| one.0.total_cmp(&other.0));
    let (&(rate, slowest), median) = (rates.first()?, rates[rates.len() / 2].0);
    // Completions come in lumps, and one lump more or less can fall into any interval.
    let moderated = f64::from(plan.cq_moderation) * f64::from(plan.qps);
    let lump = moderated.max(f64::from(plan.burst_messages.unwrap_or(0))) * rate::senders(plan);
    let dipped =
        rates.len() >= FEWEST_INTERVALS && rate + lump / slowest.seconds < median * steady_share;
    dipped.then_some(Dip {
        size_bytes: outcome.size_bytes,
        start_seconds: slowest.start_seconds,
        rate,
        median,
    })
}
