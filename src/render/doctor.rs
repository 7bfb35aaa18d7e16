//! The text of `rdmabench doctor`.

use crate::analysis::doctor::{CheckResult, Report};
use crate::text::output::printable;

/// The column of the messages.
pub const HANG: usize = 22;

/// A line for each check, with its fix beneath it, and a summary.
pub fn text(report: &Report) -> String {
    // The findings are in the order of the checks that raised them.
    let mut findings = report.findings.iter().map(super::findings::to_text);
    let mut lines = Vec::new();
    for check in &report.body.checks {
        let (word, message) = match check.result {
            CheckResult::Pass => ("pass", printable(&check.message)),
            CheckResult::Unknown => ("n/a", printable(&check.message)),
            CheckResult::Advice => ("note", findings.next().unwrap_or_default()),
            CheckResult::Fix => ("FIX", findings.next().unwrap_or_default()),
        };
        // A finding's advice is on a line of its own, which moves under the messages' column.
        let message = message.replace("\n    ", &format!("\n{:HANG$}", ""));
        lines.push(format!("{word:<5} {:<15} {message}", check.check));
    }
    let checks = report.body.checks.len();
    let faults = report.findings.iter().filter(|finding| finding.is_fault());
    lines.push(match faults.count() {
        0 => format!("\n{checks} checks, nothing to fix."),
        fixes => format!("\n{checks} checks, {fixes} to fix."),
    });
    lines.join("\n")
}
