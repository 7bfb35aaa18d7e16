//! A run's report as read from a file, and which of its figures were really measured.

use serde_json::{Map, Value};

use super::facts::{self, Facts};
use super::thin::thinned;
use crate::analysis::failure;
use crate::analysis::thresholds::Thresholds;
use crate::model::report::{End, Interval, Latency, Measurement, Outcome, Report, Status};

/// The settings that make a run another experiment. The rest only tune it.
pub const WORKLOAD: [&str; 14] = [
    "transport",
    "direction",
    "immediate",
    "atomic_operation",
    "rails",
    "threads",
    "qps",
    "rate_limit",
    "latency_gap_us",
    "events",
    "srq",
    "verify",
    "latency_under_load",
    "multicast_gid",
];

pub struct Stored {
    /// As the user gave it.
    pub path: String,
    /// Short, and unique among the files loaded together.
    pub name: String,
    pub report: Report,
    pub facts: Facts,
    /// The file's value for each of [`WORKLOAD`]: empty if null, and `None` if the file does not say.
    pub workload: Vec<Option<String>>,
}

impl Stored {
    /// `set_up` holds the file's own `settings`, `local`, `remote` and the like.
    pub fn new(mut report: Report, set_up: &Map<String, Value>) -> Self {
        report.body.results.iter_mut().for_each(fill_in_rates);
        let mut facts = Facts::new();
        for (name, value) in set_up {
            facts::add(&mut facts, name, value);
        }
        // An end repeats the keys of its first rail, which need not be shown twice.
        for side in ["local", "remote"] {
            for key in ["device", "port", "gid_index", "gid", "lid"] {
                let of_rails = format!("{side}.rails.{key}");
                if facts.get(&of_rails) == facts.get(&format!("{side}.{key}")) {
                    facts.remove(&of_rails);
                }
            }
        }
        let setting = |key: &str| {
            let value = facts::flatten("", set_up.get("settings")?.get(key)?);
            Some(
                value
                    .get("")
                    .cloned()
                    .unwrap_or_else(|| facts::listed(&value)),
            )
        };
        Self {
            path: String::new(),
            name: String::new(),
            report,
            facts,
            workload: WORKLOAD.map(setting).into(),
        }
    }

    /// Drops what no view draws, so that memory does not grow with the length of the runs.
    pub fn thin(&mut self, most_intervals: usize) {
        for outcome in &mut self.report.body.results {
            let size_bytes = outcome.size_bytes;
            let intervals = &mut outcome.measurement.intervals;
            intervals.retain(|interval| interval.seconds > 0.0);
            *intervals = thinned(intervals, most_intervals, |interval| {
                interval_gbit_per_s(size_bytes, interval)
            });
            for end in [&mut outcome.local, &mut outcome.remote] {
                end.sent = None;
                end.received = None;
            }
        }
    }

    pub fn results(&self) -> &[Outcome] {
        &self.report.body.results
    }

    pub fn test(&self) -> &str {
        match (&self.report.body.test, self.results().first()) {
            (Some(test), _) => test,
            (None, Some(outcome)) if outcome.latency_us.is_some() => "latency",
            (None, Some(_)) => "bandwidth",
            (None, None) => "unknown",
        }
    }

    pub fn fact(&self, key: &str) -> &str {
        self.facts.get(key).map_or("", String::as_str)
    }

    pub fn is_perftest(&self) -> bool {
        self.fact("local.program") == "perftest"
    }

    pub fn ends(&self) -> impl Iterator<Item = &End> {
        [&self.report.body.local, &self.report.body.remote]
            .into_iter()
            .flatten()
    }

    pub fn on_software_device(&self) -> bool {
        self.ends()
            .flat_map(|end| &end.rails)
            .any(|rail| rail.adapter.software)
    }

    /// Such as `a mlx5_0 ↔ b mlx5_1`.
    pub fn route(&self) -> String {
        let named = |end: &End| {
            let mut devices: Vec<_> = end
                .rails
                .iter()
                .filter_map(|rail| rail.path.device.as_deref())
                .collect();
            if devices.is_empty() {
                devices.extend(end.path.device.as_deref());
            }
            format!("{} {}", end.host, devices.join("+"))
                .trim()
                .to_owned()
        };
        self.ends().map(named).collect::<Vec<_>>().join(" ↔ ")
    }

    pub fn status(&self) -> &'static str {
        match self.report.status {
            Status::Interrupted => "interrupted",
            Status::Ok if self.report.error.is_none() => "ok",
            _ => "failed",
        }
    }

    /// Why its figures cannot be relied on, if they cannot.
    pub fn trouble(&self) -> Option<String> {
        if let Some(cause) = failure(&self.report) {
            return Some(format!("{}: {cause}", self.status()));
        }
        if self.results().is_empty() {
            return Some("no result was recorded".into());
        }
        for outcome in self.results() {
            let size = outcome.size_bytes;
            if outcome.partial {
                return Some(format!("the result at {size} bytes was cut short"));
            }
            let figure = match &outcome.latency_us {
                Some(latency) => typical_us(latency),
                None => gbit_per_s(outcome),
            };
            if figure.is_none() {
                return Some(format!("the result at {size} bytes holds no figure"));
            }
        }
        None
    }

    /// The result that people quote: the best bandwidth, or the latency of the smallest size.
    pub fn headline(&self) -> Option<&Outcome> {
        let any_whole = self.results().iter().any(|outcome| !outcome.partial);
        let results = || {
            self.results()
                .iter()
                .filter(move |outcome| !(any_whole && outcome.partial))
        };
        let quickest = results()
            .filter(|outcome| outcome.latency_us.is_some())
            .min_by_key(|outcome| outcome.size_bytes);
        quickest.or_else(|| {
            results().max_by(|a, b| {
                a.measurement
                    .gbit_per_s
                    .total_cmp(&b.measurement.gbit_per_s)
            })
        })
    }

    /// Holds the run to those thresholds that its kind of test measures, in place of stored verdicts of the same checks.
    /// Returns the thresholds that applied.
    pub fn judge(&mut self, asked: Thresholds) -> Thresholds {
        let any = |has: fn(&Outcome) -> bool| self.results().iter().any(has);
        let applied = if any(|outcome| outcome.latency_us.is_some()) {
            asked.on_latency()
        } else if self.results().is_empty() || any(|outcome| outcome.loaded_latency_us.is_some()) {
            asked
        } else {
            asked.on_rates()
        };
        let run = &mut self.report.body;
        let verdicts = applied.judge(run);
        run.verdicts
            .retain(|stored| verdicts.iter().all(|verdict| verdict.check != stored.check));
        run.verdicts.extend(verdicts);
        applied
    }
}

/// A rate that the file lacks reads as zero, though its count and window define it.
fn fill_in_rates(outcome: &mut Outcome) {
    let stated = &mut outcome.measurement;
    let defined = Measurement::new(outcome.size_bytes, stated.messages, stated.seconds);
    stated.gbit_per_s = measured(stated.gbit_per_s).unwrap_or(defined.gbit_per_s);
    stated.mpps = measured(stated.mpps).unwrap_or(defined.mpps);
}

/// No time or count of a real measurement is zero: a zero stands for a key that the file lacks.
pub fn measured(value: f64) -> Option<f64> {
    (value > 0.0).then_some(value)
}

fn has_rate(outcome: &Outcome) -> bool {
    outcome.measurement.seconds > 0.0 || outcome.measurement.gbit_per_s > 0.0
}

pub fn gbit_per_s(outcome: &Outcome) -> Option<f64> {
    has_rate(outcome).then_some(outcome.measurement.gbit_per_s)
}

pub fn mpps(outcome: &Outcome) -> Option<f64> {
    has_rate(outcome).then_some(outcome.measurement.mpps)
}

/// The bandwidth of a stream. A ping-pong's says nothing about the path.
pub fn stream_gbit_per_s(outcome: &Outcome) -> Option<f64> {
    if outcome.latency_us.is_some() {
        return None;
    }
    gbit_per_s(outcome)
}

pub fn line_rate_percent(outcome: &Outcome) -> Option<f64> {
    outcome.ceiling.as_ref()?.reached_percent
}

/// A latency test's own figures, or those taken beside a stream.
pub fn latency(outcome: &Outcome) -> Option<&Latency> {
    outcome
        .latency_us
        .as_ref()
        .or(outcome.loaded_latency_us.as_ref())
}

/// The median, or the mean where only that was recorded.
pub fn typical_us(latency: &Latency) -> Option<f64> {
    measured(latency.p50).or(measured(latency.mean))
}

pub fn interval_gbit_per_s(size_bytes: u32, interval: &Interval) -> f64 {
    crate::model::report::gbit_per_s(size_bytes, interval.messages, interval.seconds)
}
