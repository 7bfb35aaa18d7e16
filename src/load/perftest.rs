//! perftest's `--out_json` as a report. Up to 6.17 that file is not JSON, and no version records its unit.

use serde_json::{Map, Value, json};

use super::Refusal;
use super::limits::{MAX_COUNT, is_plausible};
use crate::analysis::stored::Stored;
use crate::model::report::{End, Latency, Measurement, Outcome, Path, Report, Run, Span};
pub(super) use crate::model::spec::PerftestUnit as Unit;
use crate::model::spec::{Metric, Test, Verb};

const MAX_KIB: usize = 64;
const GBIT_PER_MIB: f64 = 8.0 * 1_048_576.0 / 1e9;

/// perftest's keys that mean the same as one of our settings.
const SETTINGS: [(&str, &str); 12] = [
    ("Connection_type", "transport"),
    ("Number_of_qps", "qps"),
    ("Using_SRQ", "srq"),
    ("TX_depth", "tx_depth"),
    ("RX_depth", "rx_depth"),
    ("Post_List", "post_list"),
    ("Recv_Post_List", "recv_post_list"),
    ("CQ_Moderation", "cq_moderation"),
    ("Mtu", "mtu_bytes"),
    ("Max_inline_data", "inline_bytes"),
    ("Outstand_reads", "outstanding_reads"),
    ("TOS", "tos"),
];

pub fn is_almost_json(text: &str) -> bool {
    let first_key = text
        .trim_start()
        .strip_prefix('{')
        .map(|rest| rest.trim_start().trim_start_matches('"'));
    first_key.is_some_and(|key| key.starts_with("test_info"))
}

/// Reads one `key: value,` to a line, with or without quotes.
pub fn read_lines(text: &str) -> Result<Stored, Refusal> {
    check_size(text)?;
    let bare = |word: &str| word.trim().trim_matches('"').to_owned();
    let mut document = json!({});
    let mut section = String::new();
    // The depth is 1 inside the outer braces, and 2 inside a section such as `results`.
    let mut depth = 0;
    for (index, line) in text.lines().enumerate() {
        let line = line.trim().trim_end_matches(',');
        let entry = line
            .split_once(':')
            .map(|(key, value)| (bare(key), value.trim()));
        match (depth, line, entry) {
            (_, "", _) => {}
            (0, "{", _) if section.is_empty() => depth = 1,
            (1, _, Some((key, "{"))) => {
                section = key;
                depth = 2;
            }
            (1 | 2, "}", _) => depth -= 1,
            (2, _, Some((key, value))) => {
                document[&section][key] = value
                    .parse()
                    .map_or_else(|_| bare(value).into(), Value::Number);
            }
            _ => {
                return Err(format!(
                    "is a damaged or truncated perftest report: line {} makes no sense",
                    index + 1
                ));
            }
        }
    }
    if depth > 0 {
        return Err("is truncated: it ends before perftest's last brace; copy it again".into());
    }
    read_document(&document)
}

pub fn read_json(text: &str) -> Result<Stored, Refusal> {
    check_size(text)?;
    let document = serde_json::from_str(text)
        .map_err(|cause| format!("is a damaged perftest report: {cause}"))?;
    read_document(&document)
}

/// perftest writes about 1 KiB, so the whole of a file is built.
fn check_size(text: &str) -> Result<(), Refusal> {
    if text.len() > MAX_KIB << 10 {
        return Err(format!(
            "is larger than the limit of {MAX_KIB} KiB for a perftest report; give the file that --out_json wrote"
        ));
    }
    Ok(())
}

fn read_document(document: &Value) -> Result<Stored, Refusal> {
    let info = &document["test_info"];
    let results = &document["results"];
    let title = info["test"].as_str().unwrap_or_default();
    let test = test_of(title)
        .ok_or_else(|| format!("is a perftest report of an unknown test, '{title}'"))?;
    if results["MsgSize"].is_null() {
        return Err(
            "is a perftest report without a message size; run perftest without --output".into(),
        );
    }
    let (outcome, unit) = outcome(test.metric, Some(test.verb), None, results)?;
    let note = match unit {
        Some(unit) => format!(
            "Read from perftest's --out_json. Its size and message rate show that its unit was {}.",
            name_of(unit)
        ),
        None => {
            "Read from perftest's --out_json. Its maximum and mean leave out the slowest samples."
                .into()
        }
    };
    let run = Run {
        results: vec![outcome],
        notes: vec![note],
        ..run_of(Some(test), info)
    };
    Ok(Stored::new(
        Report::new(run),
        &outline_of(test, title, info),
    ))
}

/// A run of perftest that has no results yet.
pub(super) fn run_of(test: Option<Test>, info: &Value) -> Run {
    let path = Path {
        device: info["Device"].as_str().map(Into::into),
        ..Default::default()
    };
    Run {
        test: test.map(|test| test.to_string()),
        local: Some(End {
            program: "perftest".into(),
            path,
            ..Default::default()
        }),
        ..Default::default()
    }
}

/// Reads one size's figures. A bandwidth comes with its unit, which is `stated` or else is worked out.
pub(super) fn outcome(
    metric: Metric,
    verb: Option<Verb>,
    stated: Option<Unit>,
    results: &Value,
) -> Result<(Outcome, Option<Unit>), Refusal> {
    let size_bytes =
        u32::try_from(count(results, "MsgSize")?).map_err(|_| "has a MsgSize above 4 GiB")?;
    let messages = count(results, "n_iterations")?;
    let (mut outcome, unit) = match metric {
        Metric::Bandwidth => {
            let (outcome, unit) = bandwidth(results, size_bytes, messages, stated)?;
            (outcome, Some(unit))
        }
        Metric::Latency => (latency(results, verb, messages)?, None),
    };
    outcome.size_bytes = size_bytes;
    outcome.local.cpu_percent = optional_number(results, "CPU_util")?;
    Ok((outcome, unit))
}

fn name_of(unit: Unit) -> &'static str {
    match unit {
        Unit::Gigabits => "Gb/s",
        Unit::Mebibytes => "MiB/s",
    }
}

pub(super) fn test_of(title: &str) -> Option<Test> {
    let verbs = [
        ("Send_", Verb::Send),
        ("RDMA_Write_", Verb::Write),
        ("RDMA_Read_", Verb::Read),
        ("Atomic_", Verb::Atomic),
    ];
    let (_, verb) = verbs
        .into_iter()
        .find(|(start, _)| title.starts_with(start))?;
    let metrics = [("_BW_", Metric::Bandwidth), ("_Latency_", Metric::Latency)];
    let (_, metric) = metrics.into_iter().find(|(word, _)| title.contains(word))?;
    Some(Test { verb, metric })
}

fn number(results: &Value, key: &str) -> Result<f64, Refusal> {
    match results[key].as_f64() {
        Some(number) if is_plausible(key, number) => Ok(number),
        _ => Err(absurd(results, key)),
    }
}

/// None for a figure that perftest left out, or printed as `nan` for lack of samples.
fn optional_number(results: &Value, key: &str) -> Result<Option<f64>, Refusal> {
    let value = &results[key];
    if value.is_null() || value == "nan" || value == "-nan" {
        return Ok(None);
    }
    number(results, key).map(Some)
}

fn count(results: &Value, key: &str) -> Result<u64, Refusal> {
    match results[key].as_f64() {
        Some(count) if count.fract() == 0.0 && (0.0..MAX_COUNT as f64).contains(&count) => {
            Ok(count as u64)
        }
        _ => Err(absurd(results, key)),
    }
}

fn absurd(results: &Value, key: &str) -> Refusal {
    let value = results[key].to_string();
    format!(
        "is a damaged perftest report: results.{key} is not a number that a run can give, but {value:.40}"
    )
}

/// `--out_json` does not say whether `BW_average` is in Gb/s or MiB/s. The message rate and size imply
/// a bandwidth, and the unit is the one that agrees with it. A log's stated unit must agree with it too.
fn bandwidth(
    results: &Value,
    size_bytes: u32,
    messages: u64,
    stated: Option<Unit>,
) -> Result<(Outcome, Unit), Refusal> {
    let average = number(results, "BW_average")?;
    let gbit_per_mpps = f64::from(size_bytes) * 8e-3;
    let scale_of = |unit| match unit {
        Unit::Gigabits => 1.0,
        Unit::Mebibytes => GBIT_PER_MIB,
    };
    // The oldest tables have no column for the message rate.
    let mpps = match stated {
        Some(unit) if results.get("MsgRate").is_none() && size_bytes > 0 => {
            average * scale_of(unit) / gbit_per_mpps
        }
        _ => number(results, "MsgRate")?,
    };
    let implied = mpps * gbit_per_mpps;
    // Each rounding error is half of the last decimal that perftest prints.
    let implied_error = 5e-7 * gbit_per_mpps;
    let has_two_decimals = (average * 100.0).round() / 100.0 == average;
    let average_error = if has_two_decimals { 5e-3 } else { 5e-7 };
    let misfit = |scale: f64| (average * scale - implied).abs();
    let unit = stated.unwrap_or(if misfit(1.0) <= misfit(GBIT_PER_MIB) {
        Unit::Gigabits
    } else {
        Unit::Mebibytes
    });
    let scale = scale_of(unit);
    if misfit(scale) > implied_error + average_error * scale + implied * 0.01 {
        return Err(match stated {
            Some(unit) => format!(
                "has an average of {average} {}, which does not fit {mpps} Mpps of {size_bytes} bytes; \
                 it was cut or edited, or only one end of -b had --report_gbits",
                name_of(unit)
            ),
            None => format!(
                "has a BW_average of {average} that fits {mpps} Mpps of {size_bytes} bytes neither as Gb/s nor as MiB/s; \
                 with -b, give --report_gbits to both ends or to neither"
            ),
        });
    }
    // Use whichever figure lost less to rounding.
    let gbit_per_s = if average == 0.0 || implied_error < average_error * scale {
        implied
    } else {
        average * scale
    };
    let peak_gbit_per_s = optional_number(results, "BW_peak")?
        .filter(|peak| *peak > 0.0)
        .map(|peak| peak * scale);
    // With -b the rate is both ends' and the count is one end's, so the window cannot be worked out.
    let measurement = Measurement {
        messages,
        gbit_per_s,
        mpps,
        peak_gbit_per_s,
        ..Default::default()
    };
    let outcome = Outcome {
        measurement,
        ..Default::default()
    };
    Ok((outcome, unit))
}

fn latency(results: &Value, verb: Option<Verb>, messages: u64) -> Result<Outcome, Refusal> {
    // The oldest tables have no mean.
    let mean = match results.get("t_avg") {
        None if results.get("t_typical").is_some() => 0.0,
        _ => number(results, "t_avg")?,
    };
    // With -D there is only a mean.
    let us = |key: &str| optional_number(results, key).map(Option::unwrap_or_default);
    let latency = Latency {
        span: if matches!(verb, Some(Verb::Read | Verb::Atomic)) {
            Span::RoundTrip
        } else {
            Span::HalfRoundTrip
        },
        samples: messages,
        min: us("t_min")?,
        p50: us("t_typical")?,
        p99: us("percentile_99")?,
        p99_9: us("percentile_99.9")?,
        max: us("t_max")?,
        mean,
        stdev: us("t_stdev")?,
        ..Default::default()
    };
    let measurement = Measurement {
        messages,
        ..Default::default()
    };
    Ok(Outcome {
        measurement,
        latency_us: Some(latency),
        ..Default::default()
    })
}

/// perftest's `test_info`, under the keys that our own reports use.
pub(super) fn outline_of(test: Test, title: &str, info: &Value) -> Map<String, Value> {
    let operations = [
        ("FETCH_AND_ADD", "fetch_and_add"),
        ("CMP_AND_SWAP", "compare_and_swap"),
    ];
    let mut settings = json!({
        "verb": test.verb,
        "metric": test.metric,
        "direction": if title.contains("Bidirectional") { "both" } else { "client_to_server" },
        "immediate": title.contains("_imm_"),
        "atomic_operation": operations.iter().find(|(word, _)| title.contains(word)).map(|(_, name)| name),
        "rails": if info["Dual_port"] == "ON" { 2 } else { 1 },
        "threads": 1,
        "events": !info["Test with events"].is_null(),
        "verify": false,
        "latency_under_load": false,
    });
    let mut local = json!({"program": "perftest"});
    for (key, value) in info.as_object().into_iter().flatten() {
        let value = if value == "ON" || value == "OFF" {
            (value == "ON").into()
        } else {
            value.clone()
        };
        let setting = SETTINGS.iter().find(|(theirs, _)| theirs == key);
        match (setting, key.as_str()) {
            (Some((_, ours)), _) => settings[ours] = value,
            (None, "Device" | "GID_index") => local[key.to_lowercase()] = value,
            (None, _) => local["perftest"][key] = value,
        }
    }
    Map::from_iter([
        ("test".into(), test.to_string().into()),
        ("settings".into(), settings),
        ("local".into(), local),
    ])
}

#[cfg(test)]
mod tests {
    use super::*;

    fn gbit_per_s(size_bytes: u32, average: f64, mpps: f64) -> Result<f64, Refusal> {
        let results = json!({"BW_average": average, "MsgRate": mpps});
        bandwidth(&results, size_bytes, 1, None).map(|(outcome, _)| outcome.measurement.gbit_per_s)
    }

    #[test]
    fn either_unit_is_recognised_at_every_size_and_speed() {
        let printed = |value: f64, decimals: usize| format!("{value:.decimals$}").parse().unwrap();
        for (size_bytes, truth) in
            (1..=23).flat_map(|power| [0.05, 1.3, 97.0, 390.0].map(|rate| (1 << power, rate)))
        {
            let mpps = printed(truth * 1e3 / 8.0 / f64::from(size_bytes), 6);
            for scale in [1.0, GBIT_PER_MIB] {
                let read = gbit_per_s(size_bytes, printed(truth / scale, 2), mpps).unwrap();
                assert!(
                    (read - truth).abs() < 0.005,
                    "{size_bytes} bytes at {truth} Gb/s read as {read}"
                );
            }
        }
    }

    #[test]
    fn a_sum_of_two_units_is_refused() {
        assert!(
            gbit_per_s(65536, 92.0 + 10967.0, 0.350952)
                .unwrap_err()
                .contains("--report_gbits")
        );
    }
}
