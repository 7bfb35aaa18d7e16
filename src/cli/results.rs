//! The flags that say what becomes of a test's results.

use std::io::Write;
use std::path::PathBuf;

use super::values::*;
use crate::analysis::thresholds::Thresholds;
use crate::host::inventory;
use crate::model::error::{Result, bail, error};
use crate::model::report::Report;
use crate::model::spec::PerftestUnit;
use crate::model::spec::{Metric, Test};
use crate::render;
use crate::render::perftest::{Look, OutJson};
use crate::render::terminal::{Figure, Presentation};
use crate::sys::sysfs::Folder;
use crate::text::output::Destination;

const OUTPUT: &str = "Output";
const VERDICTS: &str = "Verdicts (exit 4 if one fails)";

#[derive(clap::Args, Clone, Debug)]
pub struct ResultFlags {
    /// Write the report, also on failure; with -, stdout holds it and nothing else
    #[arg(long, value_name = "PATH", help_heading = OUTPUT)]
    json: Option<PathBuf>,
    /// Append a line of JSON as each interval ends; - is stdout
    #[arg(long, value_name = "PATH", help_heading = OUTPUT)]
    json_lines: Option<PathBuf>,
    /// Write the last result as perftest's JSON, to perftest_out.json
    #[arg(long = "out_json", help_heading = OUTPUT)]
    out_json: bool,
    /// Write that JSON to this file
    #[arg(long = "out_json_file", value_name = "PATH", help_heading = OUTPUT)]
    out_json_file: Option<PathBuf>,
    /// Write the results in the Prometheus text format
    #[arg(long, value_name = "PATH", help_heading = OUTPUT)]
    prometheus: Option<PathBuf>,
    /// Record a label in the report; may be repeated
    #[arg(long = "label", value_name = "KEY=VALUE", value_parser = label, help_heading = OUTPUT)]
    pub labels: Vec<(String, String)>,
    /// Print only this number for each size
    #[arg(long, value_name = "bandwidth|message_rate|latency", help_heading = OUTPUT,
          value_parser = word(&[("bandwidth", Figure::Bandwidth), ("message_rate", Figure::MessageRate), ("latency", Figure::Latency)]))]
    output: Option<Figure>,
    /// Show the latency distribution
    #[arg(short = 'H', long = "report-histogram", alias = "report-histogrm", help_heading = OUTPUT)]
    histogram: bool,
    /// List the first ten million latency samples in order
    #[arg(short = 'U', long = "report-unsorted", help_heading = OUTPUT)]
    unsorted: bool,
    /// Show latency in clock cycles
    #[arg(short = 'C', long = "report-cycles", help_heading = OUTPUT)]
    cycles: bool,
    /// Show how busy the host's CPUs were
    #[arg(long = "cpu_util", help_heading = OUTPUT)]
    cpu: bool,
    /// Show the changes of these counters, such as hw_counters/sent_pkts
    #[arg(short = 'W', long = "report-counters", value_name = "PATH,PATH", value_parser = list(name), help_heading = OUTPUT)]
    counters: Option<List<String>>,
    /// Sample the InfiniBand path's counters across the run, through the test's adapter or this one
    #[arg(long, value_name = "CA", require_equals = true, help_heading = OUTPUT)]
    pub watch_path: Option<Option<String>>,
    /// Gb/s in place of MiB/s under the ib_* names; otherwise always so
    #[arg(long = "report_gbits", help_heading = OUTPUT)]
    pub gbits: bool,
    /// Show each direction of -b under the ib_* names; otherwise always so
    #[arg(long = "report-both", help_heading = OUTPUT)]
    pub both: bool,
    /// Show each port of -O under the ib_* names; otherwise always so
    #[arg(long = "report-per-port", requires = "dual_port", help_heading = OUTPUT)]
    pub per_port: bool,
    /// Not needed: the peak costs nothing
    #[arg(short = 'N', long = "noPeak", help_heading = OUTPUT)]
    _no_peak: bool,
    /// Not needed: time does not depend on the CPU's frequency
    #[arg(short = 'F', long = "CPU-freq", help_heading = OUTPUT)]
    _any_frequency: bool,
    /// Not needed: the poll batch is fixed
    #[arg(long = "disable_dynamic_polling", help_heading = OUTPUT)]
    _fixed_polling: bool,

    /// The least bandwidth, in Gb/s
    #[arg(long, value_name = "X", value_parser = decimal(0.0..=1e12), help_heading = VERDICTS)]
    min_gbits: Option<f64>,
    /// The least message rate, in millions a second
    #[arg(long, value_name = "X", value_parser = decimal(0.0..=1e12), help_heading = VERDICTS)]
    min_mpps: Option<f64>,
    /// The highest 99th percentile of latency, in microseconds
    #[arg(long, value_name = "X", value_parser = decimal(0.0..=1e12), help_heading = VERDICTS)]
    max_p99_us: Option<f64>,
    /// The least share of the line rate, in percent
    #[arg(long, value_name = "PERCENT", value_parser = decimal(0.0..=100.0), help_heading = VERDICTS)]
    min_line_rate: Option<f64>,
    /// The least bandwidth, in the table's unit
    #[arg(short = 'w', long = "limit_bw", value_name = "X", conflicts_with = "min_gbits", value_parser = decimal(0.0..=1e12), help_heading = VERDICTS)]
    pub limit_bandwidth: Option<f64>,
    /// The same as --min-mpps
    #[arg(short = 'y', long = "limit_msgrate", value_name = "X", conflicts_with = "min_mpps", value_parser = decimal(0.0..=1e12), help_heading = VERDICTS)]
    pub limit_message_rate: Option<f64>,
    /// Write the verdicts as JUnit XML
    #[arg(long, value_name = "PATH", help_heading = VERDICTS)]
    junit: Option<PathBuf>,
}

/// The documents that a run will write, each known to be writable.
pub struct Documents {
    json: Option<Destination>,
    junit: Option<Destination>,
    prometheus: Option<Destination>,
    pub out_json: Option<OutJson>,
    /// Whether one of them has stdout to itself.
    pub take_stdout: bool,
}

impl ResultFlags {
    /// `loaded` is whether a bandwidth test measures latency too.
    pub fn presentation(&self, test: Test, loaded: bool) -> Result<Presentation> {
        let stream = test.metric == Metric::Bandwidth;
        let unsuited = [
            (stream && !loaded && self.histogram, "-H"),
            (
                stream && !loaded && self.max_p99_us.is_some(),
                "--max-p99-us",
            ),
            (stream && self.unsorted, "-U"),
            (stream && self.cycles, "-C"),
            (
                self.output
                    .is_some_and(|figure| stream == (figure == Figure::Latency)),
                "this --output",
            ),
            (!stream && self.min_line_rate.is_some(), "--min-line-rate"),
            (
                !stream && self.limit_bandwidth.or(self.limit_message_rate).is_some(),
                "-w or -y",
            ),
        ];
        if let Some((_, flag)) = unsuited.iter().find(|(applies, _)| *applies) {
            bail!(
                Usage,
                "{flag} has no meaning in {test}; it is for {} tests",
                if stream { "latency" } else { "bandwidth" }
            );
        }
        let counters = self.counters.clone().map_or(Vec::new(), |names| names.0);
        for name in &counters {
            if !inventory::ports()?
                .iter()
                .any(|port| Folder::sysfs().port(port).number::<u64>(name).is_some())
            {
                bail!(
                    Usage,
                    "no port has the counter '{name}'; give -W a path under /sys/class/infiniband/DEVICE/ports/N"
                );
            }
        }
        Ok(Presentation {
            only: self.output,
            histogram: self.histogram,
            unsorted: self.unsorted,
            cycles: self.cycles,
            cpu: self.cpu,
            counters,
        })
    }

    /// One of `-w`'s units is `gbits_per_unit` Gb/s.
    pub fn thresholds(&self, gbits_per_unit: f64) -> Thresholds {
        Thresholds {
            min_gbits: self
                .min_gbits
                .or(self.limit_bandwidth.map(|limit| limit * gbits_per_unit)),
            min_mpps: self.min_mpps.or(self.limit_message_rate),
            max_p99_us: self.max_p99_us,
            min_line_rate_percent: self.min_line_rate,
        }
    }

    pub fn documents(&self) -> Result<Documents> {
        let out_json = self
            .out_json_file
            .clone()
            .or(self.out_json.then(|| "perftest_out.json".into()));
        let paths = [
            &self.json,
            &self.junit,
            &self.prometheus,
            &self.json_lines,
            &out_json,
        ]
        .map(Option::as_deref);
        let named: Vec<_> = paths.iter().flatten().collect();
        if let Some((_, twice)) = named
            .iter()
            .enumerate()
            .find(|(index, path)| named[..*index].contains(path))
        {
            bail!(
                Usage,
                "two outputs go to '{}'; give each its own path",
                twice.display()
            );
        }
        let checked = |flag, path: &Option<PathBuf>| {
            path.as_ref()
                .map(|path| Destination::checked(flag, path))
                .transpose()
        };
        Ok(Documents {
            json: checked("--json", &self.json)?,
            junit: checked("--junit", &self.junit)?,
            prometheus: checked("--prometheus", &self.prometheus)?,
            out_json: checked("--out_json_file", &out_json)?.map(|destination| {
                let show = Presentation {
                    only: self.output,
                    cycles: self.cycles,
                    cpu: self.cpu,
                    ..Default::default()
                };
                OutJson {
                    destination,
                    look: Look {
                        show,
                        unit: PerftestUnit::Gigabits,
                        ..Look::default()
                    },
                    completion_vector: 0,
                }
            }),
            take_stdout: named.iter().any(|path| path.as_os_str() == "-"),
        })
    }

    pub fn json_lines(&self) -> Result<Option<Box<dyn Write>>> {
        let open = |path: &PathBuf| -> Result<Box<dyn Write>> {
            if path.as_os_str() == "-" {
                return Ok(Box::new(std::io::stdout()));
            }
            let file = std::fs::File::options()
                .create(true)
                .append(true)
                .open(path);
            Ok(Box::new(file.map_err(|cause| {
                error!(
                    Usage,
                    "cannot write --json-lines {}: {cause}",
                    path.display()
                )
            })?))
        };
        self.json_lines.as_ref().map(open).transpose()
    }
}

impl Documents {
    /// Writes as many as can be written, and returns the first failure.
    pub fn write(&self, report: &Report) -> Result<()> {
        let written = [
            self.json.as_ref().map(|file| file.write_json(report)),
            self.junit
                .as_ref()
                .map(|file| file.write(&render::junit::junit(report)?)),
            self.prometheus
                .as_ref()
                .map(|file| file.write(&render::prometheus::prometheus(report))),
            self.out_json
                .as_ref()
                .map(|file| file.write_last(&report.body)),
        ];
        written.into_iter().flatten().collect()
    }
}
