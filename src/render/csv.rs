//! CSV with one header, one row for each result, and an empty cell for what was not measured.

use crate::analysis::stored;
use crate::analysis::stored::facts;
use crate::analysis::stored::{Stored, measured};
use crate::model::error::{Result, error};
use crate::model::report::{Latency, Outcome, Series};
use crate::text::output::printable;

type Figure = (&'static str, fn(&Outcome) -> Option<f64>);

/// Their order is part of the interface, since gnuplot scripts count columns.
const FIGURES: [Figure; 30] = [
    ("size_bytes", |outcome| Some(outcome.size_bytes.into())),
    ("messages", |outcome| {
        Some(outcome.measurement.messages as f64)
    }),
    ("seconds", |outcome| measured(outcome.measurement.seconds)),
    ("gbit_per_s", |outcome| {
        let own = outcome.measurement.gbit_per_s;
        outcome.arrived_gbit_per_s().and(Some(own))
    }),
    ("mpps", |outcome| {
        outcome.arrived_mpps().and(Some(outcome.measurement.mpps))
    }),
    ("peak_gbit_per_s", |outcome| {
        outcome.measurement.peak_gbit_per_s
    }),
    ("min_gbit_per_s", |outcome| {
        outcome.measurement.min_gbit_per_s
    }),
    ("line_rate_gbit_per_s", |outcome| {
        outcome.ceiling.as_ref()?.gbit_per_s
    }),
    ("line_rate_percent", Outcome::arrived_line_rate_percent),
    ("delivered_messages", |outcome| {
        Some(outcome.delivered_messages? as f64)
    }),
    ("lost_messages", |outcome| {
        Some(outcome.lost_messages? as f64)
    }),
    ("min_us", |outcome| {
        measured(outcome.latency_us.as_ref()?.min)
    }),
    ("p50_us", |outcome| {
        measured(outcome.latency_us.as_ref()?.p50)
    }),
    ("p99_us", |outcome| {
        measured(outcome.latency_us.as_ref()?.p99)
    }),
    ("p99_9_us", |outcome| {
        measured(outcome.latency_us.as_ref()?.p99_9)
    }),
    ("max_us", |outcome| {
        measured(outcome.latency_us.as_ref()?.max)
    }),
    ("mean_us", |outcome| {
        measured(outcome.latency_us.as_ref()?.mean)
    }),
    ("stdev_us", |outcome| {
        outcome.latency_us.as_ref().and_then(stdev)
    }),
    ("loaded_p50_us", |outcome| {
        measured(outcome.loaded_latency_us.as_ref()?.p50)
    }),
    ("loaded_p99_us", |outcome| {
        measured(outcome.loaded_latency_us.as_ref()?.p99)
    }),
    ("repeats", |outcome| {
        Some(outcome.spread.as_ref()?.repeats.into())
    }),
    ("repeats_stdev_gbit_per_s", |outcome| {
        deviation(&outcome.spread.as_ref()?.gbit_per_s)
    }),
    ("repeats_stdev_p50_us", |outcome| {
        deviation(&outcome.spread.as_ref()?.p50_us)
    }),
    ("longest_stall_seconds", |outcome| {
        outcome.measurement.longest_stall_seconds
    }),
    ("busy_percent", |outcome| outcome.measurement.busy_percent),
    ("local_cpu_percent", |outcome| outcome.local.cpu_percent),
    ("remote_cpu_percent", |outcome| outcome.remote.cpu_percent),
    ("thread_fairness", |outcome| {
        outcome.measurement.thread_fairness
    }),
    ("qp_fairness", |outcome| outcome.measurement.qp_fairness),
    ("partial", |outcome| Some(outcome.partial.into())),
];

/// Columns, and the facts that fill them.
const SET_UP: [(&str, &str); 10] = [
    ("role", "role"),
    ("program", "local.program"),
    ("local_host", "local.host"),
    ("local_device", "local.device"),
    ("local_kernel", "local.system.kernel"),
    ("local_firmware", "local.rails.adapter.firmware"),
    ("remote_host", "remote.host"),
    ("remote_device", "remote.device"),
    ("remote_kernel", "remote.system.kernel"),
    ("remote_firmware", "remote.rails.adapter.firmware"),
];

/// These follow the settings and the labels, so that no older column moves.
const POSTING: [(&str, &str); 2] = [
    ("local_posting", "local.features.posting"),
    ("remote_posting", "remote.features.posting"),
];

/// These come last, for the same reason.
const ARRIVED: [Figure; 3] = [
    ("delivered_gbit_per_s", stored::delivered_gbit_per_s),
    ("arrived_gbit_per_s", stored::stream_gbit_per_s),
    ("arrived_mpps", stored::stream_mpps),
];

fn stdev(latency: &Latency) -> Option<f64> {
    (latency.samples > 0 && latency.p50 > 0.0).then_some(latency.stdev)
}

fn deviation(repeats: &Option<Series>) -> Option<f64> {
    Some(repeats.as_ref()?.stdev)
}

pub fn rows(runs: &[Stored]) -> Result<Vec<u8>> {
    write(runs).map_err(|cause| error!(Other, "cannot encode CSV: {cause}"))
}

/// The name of each column that describes the set-up, and the key of the fact that fills it.
fn set_up_columns(runs: &[Stored]) -> Vec<(String, &str)> {
    let keys = facts::keys(runs.iter().map(|run| &run.facts));
    let mut columns = Vec::new();
    columns.extend(SET_UP.map(|(name, key)| (name.to_owned(), key)));
    for &key in &keys {
        // Each row has its own size, so the list of sizes gets no column.
        if let Some(setting) = key.strip_prefix("settings.") {
            let name = setting.replace('.', "_");
            if name != "sizes_bytes" {
                columns.push((name, key));
            }
        }
    }
    for &key in &keys {
        if let Some(label) = key.strip_prefix("labels.") {
            columns.push((format!("label_{label}"), key));
        }
    }
    columns.extend(POSTING.map(|(name, key)| (name.to_owned(), key)));
    columns
}

fn write(runs: &[Stored]) -> csv::Result<Vec<u8>> {
    let set_up = set_up_columns(runs);
    let mut names = vec!["run", "test"];
    names.extend(FIGURES.map(|(name, _)| name));
    names.extend(["status", "started_at"]);
    names.extend(set_up.iter().map(|(name, _)| name.as_str()));
    names.extend(ARRIVED.map(|(name, _)| name));

    let mut bytes = Vec::new();
    let mut writer = csv::Writer::from_writer(&mut bytes);
    writer.write_record(names.into_iter().map(inert))?;
    for run in runs {
        let start = [&run.name, run.test()].map(inert);
        let mut end = vec![inert(run.status()), inert(&run.report.body.started_at)];
        end.extend(set_up.iter().map(|(_, key)| inert(run.fact(key))));
        for outcome in run.results() {
            let cell =
                |(_, of): Figure| of(outcome).map_or(String::new(), |value| value.to_string());
            let figures = FIGURES.map(cell);
            let arrived = ARRIVED.map(cell);
            writer.write_record(start.iter().chain(&figures).chain(&end).chain(&arrived))?;
        }
    }
    writer.flush()?;
    drop(writer);
    Ok(bytes)
}

/// One line that a spreadsheet will not run as a formula, nor gnuplot skip as a comment.
pub fn inert(text: &str) -> String {
    let is_number = text.parse::<f64>().is_ok_and(f64::is_finite);
    let mark = if text.trim_start().starts_with(['=', '+', '-', '@', '#']) && !is_number {
        "'"
    } else {
        ""
    };
    format!("{mark}{}", printable(text))
}
