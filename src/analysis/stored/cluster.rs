//! A cluster's report as read from a file.

use super::corrections;
use crate::analysis::thresholds::Thresholds;
use crate::analysis::{blame, failure};
use crate::model::error::{Result, bail};
use crate::model::report::cluster::ClusterReport;

/// A cluster's report, judged anew from its flows, since one whose coordinator died has no verdict.
pub struct StoredCluster {
    /// As the user gave it.
    pub path: String,
    /// Short, and unique among the files loaded together.
    pub name: String,
    /// Its case, if it is one of a suite's runs.
    pub part: Option<String>,
    pub report: ClusterReport,
}

impl StoredCluster {
    /// The path and the name are left for the caller.
    pub fn new(mut report: ClusterReport) -> Result<Self> {
        corrections::correct_cluster(&mut report.body);
        blame::stored(&mut report)?;
        Ok(Self {
            path: String::new(),
            name: String::new(),
            part: None,
            report,
        })
    }

    /// Where a user finds it: its file, and its part of that.
    pub fn place(&self) -> String {
        super::run::place(&self.path, self.part.as_deref())
    }

    pub fn trouble(&self) -> Option<&str> {
        failure(&self.report)
    }

    /// Judges it with these thresholds in place of its own of the same names.
    pub fn judge(&mut self, asked: Thresholds) -> Result<()> {
        let cluster = &mut self.report.body;
        if cluster.is_latency() && !asked.on_rates().is_empty() {
            bail!(
                Usage,
                "{} is of a latency test, so there is no rate to check; use --max-p99-us",
                self.path
            );
        }
        let criteria = &mut cluster.criteria;
        criteria.min_gbit_per_s = asked.min_gbits.or(criteria.min_gbit_per_s);
        criteria.min_mpps = asked.min_mpps.or(criteria.min_mpps);
        criteria.max_p99_us = asked.max_p99_us.or(criteria.max_p99_us);
        criteria.min_line_rate_percent = asked
            .min_line_rate_percent
            .or(criteria.min_line_rate_percent);
        blame::stored(&mut self.report)
    }
}
