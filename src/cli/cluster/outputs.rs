//! Where a cluster's report goes. Only the coordinator's host needs to be able to write these files.

use std::path::PathBuf;

use clap::ArgMatches;

use crate::model::error::{Result, bail};
use crate::model::report::cluster::ClusterReport;
use crate::render;
use crate::text::output::{self, Destination};

pub struct Outputs {
    pub json: Option<Destination>,
    junit: Option<Destination>,
    prometheus: Option<Destination>,
}

impl Outputs {
    /// `cluster_json` is the `--json` before the test's name, and `matches` holds the flags after it.
    pub fn new(cluster_json: Option<&PathBuf>, matches: &ArgMatches) -> Result<Self> {
        let test_json = matches.get_one::<PathBuf>("json");
        let junit = matches.get_one::<PathBuf>("junit");
        let prometheus = matches.get_one::<PathBuf>("prometheus");
        if cluster_json.is_some() && test_json.is_some() {
            bail!(
                Usage,
                "--json is given both before and after the test; leave one out"
            );
        }
        let json = test_json.or(cluster_json);
        let checked = |flag, path: Option<&PathBuf>| {
            path.map(|path| Destination::checked(flag, path))
                .transpose()
        };
        let outputs = Self {
            json: checked("--json", json)?,
            junit: checked("--junit", junit)?,
            prometheus: checked("--prometheus", prometheus)?,
        };
        let all = [&outputs.json, &outputs.junit, &outputs.prometheus];
        Destination::check_distinct(all.into_iter().flatten())?;
        Ok(outputs)
    }

    /// Whether one of them has stdout to itself.
    pub fn take_stdout(&self) -> bool {
        [&self.json, &self.junit, &self.prometheus].contains(&&Some(Destination::Stdout))
    }

    /// Writes all but the JSON, which the coordinator keeps.
    pub fn write(&self, report: &ClusterReport) -> Result<()> {
        if !self.take_stdout() && report.body.summary.is_some() {
            output::print(render::cluster::text(report).trim_end());
        }
        self.write_for_machines(&[("cluster", report)])
    }

    /// Writes the JUnit and Prometheus files. A failed file does not stop the next from being tried.
    pub fn write_for_machines(&self, named: &[(&str, &ClusterReport)]) -> Result<()> {
        let junit_written = match &self.junit {
            Some(file) => render::cluster::junit(named).and_then(|xml| file.write(&xml)),
            None => Ok(()),
        };
        let prometheus_written = match &self.prometheus {
            Some(file) => file.write(&render::cluster::prometheus(named)),
            None => Ok(()),
        };
        junit_written.and(prometheus_written)
    }
}
