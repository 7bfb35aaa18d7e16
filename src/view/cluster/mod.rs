//! Cluster runs as text, heat maps and verdicts.

mod heat;
mod machine;
mod page;
mod rows;
mod tables;
mod text;

pub use machine::{junit, prometheus};
pub use text::text;

use super::Format;
use crate::cluster::judge;
use crate::error::{Result, bail, error};
use crate::report::cluster::ClusterReport;
use crate::verdict::{Thresholds, failure};

/// A cluster's report, judged anew from its flows, since one whose coordinator died has no verdict.
pub struct StoredCluster {
    /// As the user gave it.
    pub path: String,
    /// Short, and unique among the files loaded together.
    pub name: String,
    pub report: ClusterReport,
}

impl StoredCluster {
    pub fn trouble(&self) -> Option<&str> {
        failure(&self.report)
    }

    /// Judges it with these thresholds in place of its own of the same names.
    pub fn judge(&mut self, asked: Thresholds) -> Result<()> {
        let cluster = &mut self.report.body;
        if cluster.is_latency() && !(Thresholds { max_p99_us: None, ..asked }).is_empty() {
            bail!(Usage, "{} is of a latency test, so there is no rate to check; use --max-p99-us", self.path);
        }
        let criteria = &mut cluster.criteria;
        criteria.min_gbit_per_s = asked.min_gbits.or(criteria.min_gbit_per_s);
        criteria.min_mpps = asked.min_mpps.or(criteria.min_mpps);
        criteria.max_p99_us = asked.max_p99_us.or(criteria.max_p99_us);
        criteria.min_line_rate_percent = asked.min_line_rate_percent.or(criteria.min_line_rate_percent);
        judge::stored(&mut self.report)
    }
}

/// There is at least one run.
pub fn render(format: Format, runs: &[StoredCluster], title: Option<&str>) -> Result<Vec<u8>> {
    let title = match (title, runs) {
        (Some(title), _) => title.into(),
        (None, [only]) => tables::title(&only.report.body),
        (None, _) => "Cluster runs".into(),
    };
    let named: Vec<_> = runs.iter().map(|run| (run.name.as_str(), &run.report)).collect();
    let each =
        |one: &dyn Fn(&StoredCluster) -> String| runs.iter().map(one).collect::<Vec<_>>().join("\n").into_bytes();
    Ok(match format {
        Format::Html => page::page(&title, runs).into(),
        Format::Svg => page::sheet(&title, runs).into(),
        Format::Csv => rows::rows(runs).map_err(|cause| error!(Other, "cannot encode CSV: {cause}"))?,
        Format::Markdown => each(&|run| text::markdown(&format!("{}: {title}", run.name), &run.report)),
        Format::Text => each(&|run| {
            let trouble = run.trouble().map_or(String::new(), |cause| crate::output::printable(cause) + "\n");
            format!("{}: {}{trouble}", crate::output::printable(&run.name), text(&run.report))
        }),
        Format::Junit => junit(&named)?,
        Format::Prometheus => prometheus(&named),
    })
}
