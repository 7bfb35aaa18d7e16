//! What the coordinator keeps of a suite's cluster runs, and the outputs that it makes of them.

use std::fs::File;
use std::io::{self, Write};
use std::path::PathBuf;

use tempfile::TempDir;

use super::outputs::Outputs;
use crate::cli::test::exit_code;
use crate::model::error::{Error, Result, error};
use crate::model::report::cluster::ClusterReport;
use crate::model::report::{SuiteReport, case_title};
use crate::render;
use crate::suite::failure_of_runs;
use crate::text::output::{self, Destination, printable};

/// Only a key of the top level has this indent, and no string holds a line break.
const RUNS_KEY: &str = "\n  \"runs\": [";

pub struct Record {
    /// It holds no runs itself.
    suite: SuiteReport,
    outputs: Outputs,
    /// Each with its title, and without its flows.
    runs: Vec<(String, ClusterReport)>,
    /// Holds each run's whole report, since a large cluster has too many flows for memory.
    folder: TempDir,
}

fn title(report: &ClusterReport) -> String {
    let cluster = &report.body;
    case_title(cluster.case.as_deref().unwrap_or_default(), &cluster.varied)
}

impl Record {
    pub fn new(suite: SuiteReport, outputs: Outputs) -> Result<Self> {
        let folder = tempfile::tempdir().map_err(|cause| {
            error!(
                Resource,
                "cannot make a folder for the runs' reports: {cause}; set TMPDIR"
            )
        })?;
        Ok(Self {
            suite,
            outputs,
            runs: Vec::new(),
            folder,
        })
    }

    fn file_of(&self, run: usize) -> PathBuf {
        self.folder.path().join(format!("{run}.json"))
    }

    /// Announces the next run, and returns where its JSON is to go.
    pub fn begin(&self, report: &ClusterReport) -> Option<Destination> {
        let done = self.runs.len();
        let planned = self.suite.body.planned_runs;
        output::warn(printable(&format!(
            "run {} of {planned}: {}",
            done + 1,
            title(report)
        )));
        let json = self.outputs.json.as_ref();
        json.map(|_| Destination::File(self.file_of(done)))
    }

    pub fn add(&mut self, report: &ClusterReport) {
        let title = title(report);
        if !self.outputs.take_stdout() {
            output::print(format_args!("case   {}", printable(&title)));
            if report.body.summary.is_some() {
                output::print(render::cluster::text(report).trim_end());
            }
            if let Some(cause) = &report.error {
                output::print_wrapped(
                    &format!("error  {}", printable(&cause.message)),
                    "error  ".len(),
                );
            }
            output::print("");
        }
        self.runs.push((title, report.clone()));
    }

    /// Ends a suite whose next run cannot begin.
    pub fn abandon(mut self, cause: Error) -> Result<u8> {
        self.suite.fail(cause);
        self.conclude()
    }

    /// Prints the closing table and writes the files. Returns the exit code.
    pub fn conclude(&mut self) -> Result<u8> {
        let errors = || self.runs.iter().map(|(_, run)| &run.error);
        let signal = errors().flatten().find(|cause| cause.is_signal()).cloned();
        if self.suite.error.is_none()
            && let Some(cause) = signal.or(failure_of_runs(errors()).err())
        {
            self.suite.fail(cause);
        }
        let named: Vec<_> = self
            .runs
            .iter()
            .map(|(title, run)| (title.as_str(), run))
            .collect();
        if !self.outputs.take_stdout() {
            output::print(render::suite::cluster_table(
                &named,
                self.suite.body.planned_runs,
            ));
        }
        let json_written = match &self.outputs.json {
            Some(json) => json.write_with(|out| self.write_json(out)),
            None => Ok(()),
        };
        let written = json_written.and(self.outputs.write_for_machines(&named));
        let passed = !named.iter().any(|(_, run)| run.has_faults());
        exit_code(&self.suite, passed, written)
    }

    fn write_json(&self, out: &mut dyn Write) -> io::Result<()> {
        let text = serde_json::to_string_pretty(&self.suite)?;
        let (head, tail) = text
            .split_once(RUNS_KEY)
            .expect("a suite's report has runs");
        writeln!(out, "{head}{RUNS_KEY}")?;
        for (index, (_, report)) in self.runs.iter().enumerate() {
            if index > 0 {
                out.write_all(b",")?;
            }
            match File::open(self.file_of(index)) {
                Ok(mut file) => drop(io::copy(&mut file, out)?),
                // The run's own error says why it could not write its file.
                Err(_) if report.error.is_some() => serde_json::to_writer(&mut *out, report)?,
                Err(cause) => return Err(cause),
            }
        }
        writeln!(out, "  {tail}")
    }
}
