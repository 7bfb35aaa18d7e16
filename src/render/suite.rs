//! A suite's report for machines. Each run is named by its case and combination.

use super::junit::junit_of_many;
use super::prometheus::prometheus_of_many;
use crate::model::error::Result;
use crate::model::report::{Report, Run, SuiteReport};

pub fn junit(suite: &SuiteReport) -> Result<Vec<u8>> {
    with_named_runs(suite, |runs| junit_of_many(runs))
}

pub fn prometheus(suite: &SuiteReport) -> Vec<u8> {
    with_named_runs(suite, |runs| prometheus_of_many(runs))
}

fn with_named_runs<Form>(
    suite: &SuiteReport,
    render: impl FnOnce(Vec<(&str, &Report)>) -> Form,
) -> Form {
    let runs = &suite.body.runs;
    let title = |run: &Report| run.body.case_title().unwrap_or_default();
    let titles: Vec<String> = runs.iter().map(title).collect();
    let mut named: Vec<_> = titles.iter().map(String::as_str).zip(runs).collect();
    let early_end = early_end(suite);
    named.extend(early_end.iter().map(|report| ("suite", report)));
    render(named)
}

/// Stands for the runs that were never begun, which would otherwise leave a dashboard green.
fn early_end(suite: &SuiteReport) -> Option<Report> {
    let cause = suite.error.clone()?;
    if suite.body.runs.iter().any(|run| run.error.is_some()) {
        return None;
    }
    let mut report = Report::new(Run {
        test: Some("suite".into()),
        command: suite.body.command.clone(),
        started_at: suite.body.started_at.clone(),
        labels: suite.body.labels.clone(),
        ..Run::default()
    });
    report.fail(cause);
    Some(report)
}
