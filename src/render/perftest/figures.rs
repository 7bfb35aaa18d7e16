//! A result as perftest's columns, which its table and its JSON share.

use crate::engine::measure::clock;
use crate::model::plan::Settings;
use crate::model::report::{Measurement, Outcome};
use crate::model::spec::PerftestUnit;
use crate::model::spec::{Direction, Metric, Stop};
use crate::render::terminal::{Figure, Presentation};

/// How results are shown.
#[derive(Clone, Debug, Default)]
pub struct Look {
    pub show: Presentation,
    pub unit: PerftestUnit,
    /// `--report-both`.
    pub each_direction: bool,
    /// `--report-per-port`.
    pub each_port: bool,
}

/// Values as text, under their JSON keys.
pub type Columns = Vec<(&'static str, String)>;

pub struct Figures {
    pub columns: Columns,
    /// The key and value of the one figure that `--output` prints.
    pub only: Option<(&'static str, f64)>,
    /// perftest gives a slow link's Gb/s six decimals, and spaces that row differently.
    pub six_decimals: bool,
}

pub fn is_timed(plan: &Settings) -> bool {
    !matches!(plan.stop, Stop::Count { .. })
}

impl Look {
    pub fn shows_cpu(&self, plan: &Settings) -> bool {
        self.show.cpu && is_timed(plan)
    }

    /// A time in the unit that was asked for.
    pub fn time(&self, us: f64) -> f64 {
        if self.show.cycles {
            us / 1e6 / clock::seconds(1)
        } else {
            us
        }
    }

    /// None for a latency test without a sample.
    pub fn figures(&self, plan: &Settings, outcome: &Outcome) -> Option<Figures> {
        let mut figures = match plan.metric {
            Metric::Latency => self.latency(plan, outcome)?,
            Metric::Bandwidth => {
                // With -b the rates are sums. So is the count only where perftest counts its receives too.
                let sums_counts =
                    plan.direction != Direction::Both || (plan.two_sided() && is_timed(plan));
                let messages = match &outcome.local.sent {
                    Some(sent) if !sums_counts => sent.messages,
                    _ => outcome.measurement.messages,
                };
                self.bandwidth(outcome.size_bytes, messages, &outcome.measurement)
            }
        };
        if self.shows_cpu(plan) {
            let percent = outcome.local.cpu_percent.unwrap_or(0.0);
            figures.columns.push(("CPU_util", format!("{percent:.2}")));
        }
        Some(figures)
    }

    fn bandwidth(&self, size_bytes: u32, messages: u64, rates: &Measurement) -> Figures {
        let average = rates.gbit_per_s / self.unit.gbits();
        let peak = rates
            .peak_gbit_per_s
            .map_or(average, |peak| peak / self.unit.gbits());
        let six_decimals = self.unit == PerftestUnit::Gigabits && average < 0.1 && !self.each_port;
        let decimals = if six_decimals { 6 } else { 2 };
        let columns = vec![
            ("MsgSize", size_bytes.to_string()),
            ("n_iterations", messages.to_string()),
            ("BW_peak", format!("{peak:.decimals$}")),
            ("BW_average", format!("{average:.decimals$}")),
            ("MsgRate", format!("{:.6}", rates.mpps)),
        ];
        let only = match self.show.only {
            Some(Figure::MessageRate) => Some(("msgRate_avg", rates.mpps)),
            Some(_) => Some(("bw_avg", average)),
            None => None,
        };
        Figures {
            columns,
            only,
            six_decimals,
        }
    }

    fn latency(&self, plan: &Settings, outcome: &Outcome) -> Option<Figures> {
        let latency = outcome.latency_us.as_ref()?;
        let measured = &outcome.measurement;
        let values = if is_timed(plan) {
            vec![
                ("t_avg", self.time(latency.mean)),
                ("tps_average", measured.mpps * 1e6),
            ]
        } else {
            let times = [
                ("t_min", latency.min),
                ("t_max", latency.max),
                ("t_typical", latency.p50),
                ("t_avg", latency.mean),
                ("t_stdev", latency.stdev),
                ("percentile_99", latency.p99),
                ("percentile_99.9", latency.p99_9),
            ];
            times.map(|(key, us)| (key, self.time(us))).into()
        };
        let mut columns = vec![
            ("MsgSize", outcome.size_bytes.to_string()),
            ("n_iterations", measured.messages.to_string()),
        ];
        for (key, value) in values {
            columns.push((key, format!("{value:.2}")));
        }
        let mean_key = if is_timed(plan) { "t_avg" } else { "avg_lat" };
        let mean = self.time(latency.mean);
        Some(Figures {
            columns,
            only: self.show.only.is_some().then_some((mean_key, mean)),
            six_decimals: false,
        })
    }
}
