//! A comparison as JUnit XML: a case for each figure. It holds a failure or an error exactly when the comparison fails.

use std::collections::HashMap;

use quick_junit::{NonSuccessKind, TestCase, TestCaseStatus, TestSuite};

use super::{other_faults, subject};
use crate::analysis::compare::change::Judgement;
use crate::analysis::compare::{Comparison, RunSet};
use crate::model::error::Result;
use crate::model::report::Document;
use crate::render::junit::{encoded, status};
use crate::text::output::printable;

pub fn document(document: &Document<Comparison>) -> Result<Vec<u8>> {
    let comparison = &document.body;
    let mut suite = TestSuite::new("compare");
    suite.add_property((
        "tolerance_percent".to_owned(),
        comparison.tolerance_percent.to_string(),
    ));
    // CI servers merge cases of one name.
    let mut uses = HashMap::new();
    let mut add = |mut name: String, status, output: &str| {
        let count = uses
            .entry(name.clone())
            .and_modify(|count| *count += 1)
            .or_insert(1);
        if *count > 1 {
            name += &format!(" ({count})");
        }
        let mut case = TestCase::new(printable(&name), status);
        case.set_classname("rdmabench.compare");
        case.set_system_out(printable(output));
        suite.add_test_case(case);
    };
    for change in &comparison.changes {
        // CI follows a case by its name, so a suite's goes without its file's, which may be a date.
        let name = change.case.clone().unwrap_or_else(|| subject(change));
        let name = format!("{name} {} bytes {}", change.size_bytes, change.metric);
        let trouble = (change.verdict == Judgement::Regression).then_some(NonSuccessKind::Failure);
        let message = change.to_string();
        add(name, status(trouble, &message), &message);
    }
    let must_be_whole = document
        .findings
        .iter()
        .any(|finding| finding.code == "missing_result");
    for missing in &comparison.missing {
        let message = missing.to_string();
        let mut skipped = TestCaseStatus::skipped();
        skipped.set_message(printable(&message));
        let is_failure = must_be_whole && missing.missing_from == RunSet::New;
        let outcome = if is_failure {
            status(Some(NonSuccessKind::Failure), &message)
        } else {
            skipped
        };
        add(
            format!("{} is on both sides", missing.run),
            outcome,
            &message,
        );
    }
    for finding in other_faults(document) {
        let is_unjudged = matches!(&finding.code[..], "incomplete_run" | "nothing_compared");
        let kind = if is_unjudged {
            NonSuccessKind::Error
        } else {
            NonSuccessKind::Failure
        };
        add(
            finding.code.clone(),
            status(Some(kind), &finding.message),
            &finding.advice,
        );
    }
    if let Some(error) = &document.error {
        add(
            "the reports can be read".into(),
            status(Some(NonSuccessKind::Error), &error.message),
            "",
        );
    }
    let mut report = quick_junit::Report::new("rdmabench");
    report.add_test_suite(suite);
    encoded(&report)
}
