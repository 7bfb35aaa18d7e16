//! The result table. A bandwidth row starts with perftest's five numbers.

use super::{Figure, Presentation, summary};
use crate::engine::measure::clock;
use crate::model::qp_info::QpInfo;
use crate::model::report::{Interval, Latency, Measurement, Outcome, Report, Run};
use crate::model::spec::{Metric, Stop};
use crate::render::histogram;
use crate::session::Observer;
use crate::text::output::{print, printable};

pub struct Table {
    show: Presentation,
    /// Whether each interval is a row, as in a run without end.
    rolling: bool,
}

/// Enough decimals for a slow link, and no more for a fast one.
pub fn figure(value: f64) -> String {
    format!(
        "{value:.*}",
        if value < 1.0 {
            6
        } else if value < 100.0 {
            3
        } else {
            2
        }
    )
}

fn row(cells: impl IntoIterator<Item = String>) {
    print(
        cells
            .into_iter()
            .map(|cell| format!("{cell:>11}"))
            .collect::<Vec<_>>()
            .join(" "),
    );
}

fn or_dash(value: Option<String>) -> String {
    value.unwrap_or("-".into())
}

fn bandwidth_cells(size_bytes: u32, measured: &Measurement) -> [String; 6] {
    let (peak, mpps) = (
        or_dash(measured.peak_gbit_per_s.map(figure)),
        format!("{:.6}", measured.mpps),
    );
    [
        size_bytes.to_string(),
        measured.messages.to_string(),
        peak,
        figure(measured.gbit_per_s),
        mpps,
        figure(measured.seconds),
    ]
}

impl Table {
    pub fn new(show: Presentation) -> Self {
        Self {
            show,
            rolling: false,
        }
    }

    /// A time in the unit that was asked for.
    fn time(&self, us: f64) -> String {
        if self.show.cycles {
            clock::ticks_in(us / 1e6).to_string()
        } else {
            format!("{us:.3}")
        }
    }

    fn latency_cells(&self, size_bytes: u32, latency: &Latency) -> Vec<String> {
        let Latency {
            min,
            p50,
            mean,
            stdev,
            p99,
            p99_9,
            p99_99,
            max,
            ..
        } = *latency;
        let times = [
            Some(min),
            Some(p50),
            Some(mean),
            Some(stdev),
            Some(p99),
            Some(p99_9),
            p99_99,
            Some(max),
        ];
        [size_bytes.to_string(), latency.samples.to_string()]
            .into_iter()
            .chain(times.map(|us| or_dash(us.map(|us| self.time(us)))))
            .collect()
    }

    /// Prints what follows the last row.
    pub fn close(&self, report: &Report) {
        if self.show.only.is_none() {
            summary::closing(report).iter().for_each(print);
        }
    }
}

impl Observer for Table {
    fn connected(&mut self, run: &Run, _keys: [&[QpInfo]; 2]) {
        let Some(plan) = &run.settings else { return };
        self.rolling = plan.stop == Stop::Never && plan.metric == Metric::Bandwidth;
        if self.show.only.is_some() {
            return;
        }
        summary::opening(run, plan, self.show.cycles)
            .iter()
            .for_each(|line| print(printable(line)));
        let headings: &[&str] = match plan.metric {
            Metric::Bandwidth => &[
                "bytes",
                "messages",
                "peak_Gb/s",
                "avg_Gb/s",
                "Mpps",
                "seconds",
                "of_ceiling",
            ],
            Metric::Latency => &[
                "bytes", "samples", "min", "p50", "mean", "stdev", "p99", "p99.9", "p99.99", "max",
            ],
        };
        row(headings
            .iter()
            .copied()
            .chain(self.show.cpu.then_some("CPU"))
            .map(Into::into));
    }

    fn interval(&mut self, size_bytes: u32, interval: Interval) {
        let measured = Measurement::new(size_bytes, interval.messages, interval.seconds);
        match self.show.only {
            _ if !self.rolling => {}
            Some(Figure::MessageRate) => print(format_args!("{:.6}", measured.mpps)),
            Some(_) => print(format_args!("{:.6}", measured.gbit_per_s)),
            None => row(bandwidth_cells(
                size_bytes,
                &Measurement {
                    peak_gbit_per_s: Some(measured.gbit_per_s),
                    ..measured
                },
            )),
        }
    }

    fn result(&mut self, run: &Run, outcome: &Outcome, samples_us: &[f64]) {
        let measured = &outcome.measurement;
        if let Some(only) = self.show.only {
            let value = match only {
                Figure::Bandwidth => Some(measured.gbit_per_s),
                Figure::MessageRate => Some(measured.mpps),
                Figure::Latency => outcome.latency_us.as_ref().map(|latency| latency.mean),
            };
            return value
                .into_iter()
                .for_each(|value| print(format_args!("{value:.6}")));
        }
        let percent = |value: Option<f64>| or_dash(value.map(|value| format!("{value:.1}%")));
        let mut cells = match &outcome.latency_us {
            Some(latency) => self.latency_cells(outcome.size_bytes, latency),
            None if run
                .settings
                .as_ref()
                .is_some_and(|plan| plan.metric == Metric::Latency) =>
            {
                vec![
                    outcome.size_bytes.to_string(),
                    measured.messages.to_string(),
                ]
            }
            None => {
                let reached = percent(
                    outcome
                        .ceiling
                        .as_ref()
                        .and_then(|ceiling| ceiling.reached_percent),
                );
                bandwidth_cells(outcome.size_bytes, measured)
                    .into_iter()
                    .chain([reached])
                    .collect()
            }
        };
        cells.extend(self.show.cpu.then(|| percent(outcome.local.cpu_percent)));
        cells.extend(outcome.partial.then(|| "partial".into()));
        row(cells);
        summary::details(run, outcome, &self.show.counters)
            .iter()
            .for_each(|line| print(format_args!("            {}", printable(line))));
        if let Some(latency) = outcome
            .latency_us
            .as_ref()
            .or(outcome.loaded_latency_us.as_ref())
            .filter(|_| self.show.histogram)
        {
            print(histogram::latency_chart(latency));
        }
        if self.show.unsorted {
            samples_us
                .iter()
                .zip(1..)
                .for_each(|(&us, number)| print(format_args!("{number}, {}", self.time(us))));
        }
    }
}
