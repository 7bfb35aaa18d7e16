//! JUnit XML: a suite for each run, and a case for each verdict or unjudged result.

use std::time::Duration;

use quick_junit::{NonSuccessKind, TestCase, TestCaseStatus, TestSuite};

use crate::analysis::failure;
use crate::analysis::stored::{stream_gbit_per_s, why_unusable};
use crate::model::error::{Result, error};
use crate::model::report::{Outcome, Report};
use crate::text::output::printable;

pub fn junit(report: &Report) -> Result<Vec<u8>> {
    junit_of_many([(test_name(report), report)])
}

/// Each report comes with the name of its suite.
pub fn junit_of_many<'a>(
    reports: impl IntoIterator<Item = (&'a str, &'a Report)>,
) -> Result<Vec<u8>> {
    let mut document = quick_junit::Report::new("rdmabench");
    for (name, report) in reports {
        document.add_test_suite(suite(&printable(name), report));
    }
    encoded(&document)
}

pub fn encoded(document: &quick_junit::Report) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    document
        .serialize(&mut bytes)
        .map_err(|cause| error!(Other, "cannot encode JUnit XML: {cause}"))?;
    Ok(bytes)
}

fn test_name(report: &Report) -> &str {
    report.body.test.as_deref().unwrap_or("run")
}

fn finding_lines(report: &Report) -> String {
    let findings = report.findings.iter();
    findings
        .map(|finding| super::findings::to_text(finding) + "\n")
        .collect()
}

fn suite(name: &str, report: &Report) -> TestSuite {
    let run = &report.body;
    let mut suite = TestSuite::new(name);
    let mut properties = vec![("command".to_owned(), run.command.join(" "))];
    for (side, end) in [("local", &run.local), ("remote", &run.remote)] {
        let Some(end) = end else { continue };
        properties.push((format!("{side}.host"), end.host.clone()));
        if let Some(device) = &end.path.device {
            properties.push((format!("{side}.device"), device.clone()));
        }
    }
    for (key, value) in &run.labels {
        properties.push((format!("label.{key}"), value.clone()));
    }
    for (key, value) in properties {
        suite.add_property((printable(&key), printable(&value)));
    }
    if !report.findings.is_empty() {
        suite.set_system_err(finding_lines(report));
    }
    let seconds = run
        .results
        .iter()
        .map(|outcome| outcome.measurement.seconds)
        .sum();
    suite.time = Duration::try_from_secs_f64(seconds).ok();

    for mut case in cases(report) {
        case.set_classname(format!("rdmabench.{name}"));
        suite.add_test_case(case);
    }
    suite
}

fn cases(report: &Report) -> Vec<TestCase> {
    let run = &report.body;
    let test = printable(test_name(report));
    let mut cases = Vec::new();
    for verdict in &run.verdicts {
        let status = status(
            (!verdict.passed).then_some(NonSuccessKind::Failure),
            &verdict.message,
        );
        let check = printable(&verdict.check);
        let name = format!("{test} {} bytes {check}", verdict.size_bytes);
        let mut case = TestCase::new(name, status);
        case.set_system_out(printable(&verdict.message));
        cases.push(case);
    }
    if run.verdicts.is_empty() {
        for outcome in &run.results {
            let status = match why_unusable(outcome) {
                Some(reason) => status(Some(NonSuccessKind::Error), &reason),
                None => TestCaseStatus::success(),
            };
            let mut case = TestCase::new(format!("{test} {} bytes", outcome.size_bytes), status);
            case.time = Duration::try_from_secs_f64(outcome.measurement.seconds).ok();
            case.set_system_out(figures(outcome));
            cases.push(case);
        }
    }
    // A suite without cases would show as green, and so would verdicts that overlook a bad result.
    let overlooked = if cases.is_empty() {
        Some("the run has no result".into())
    } else if !run.verdicts.is_empty() && run.verdicts.iter().all(|verdict| verdict.passed) {
        run.results.iter().find_map(why_unusable)
    } else {
        None
    };
    if let Some(cause) = failure(report).or(overlooked.as_deref()) {
        cases.push(TestCase::new(
            format!("{test} completes"),
            status(Some(NonSuccessKind::Error), cause),
        ));
    }
    cases
}

pub fn status(trouble: Option<NonSuccessKind>, message: &str) -> TestCaseStatus {
    let Some(kind) = trouble else {
        return TestCaseStatus::success();
    };
    let mut status = TestCaseStatus::non_success(kind);
    status
        .set_message(printable(message))
        .set_description(printable(message));
    status
}

fn figures(outcome: &Outcome) -> String {
    let rates = stream_gbit_per_s(outcome).zip(outcome.arrived_mpps());
    match (outcome.arrived_latency(), rates) {
        (Some(latency), _) if latency.p50 > 0.0 => {
            format!("p50 {:.3} us, p99 {:.3} us", latency.p50, latency.p99)
        }
        (Some(latency), _) if latency.mean > 0.0 => format!("mean {:.3} us", latency.mean),
        (_, Some((gbit_per_s, mpps))) => format!("{gbit_per_s:.6} Gb/s, {mpps:.6} Mpps"),
        _ => "nothing was measured".into(),
    }
}
