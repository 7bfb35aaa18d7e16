//! A finding as text for a terminal or a log.

use crate::model::report::Finding;
use crate::text::output::printable;

/// The column at which a finding goes on, if it is too long for the terminal.
pub const HANG: usize = 4;

/// Two lines, which are safe to print, without a final line end.
pub fn to_text(finding: &Finding) -> String {
    format!(
        "{}\n    Try: {}",
        first_line(finding),
        printable(&finding.advice)
    )
}

/// The code and the message, without the advice.
pub(super) fn first_line(finding: &Finding) -> String {
    let level = if finding.is_fault() { "" } else { "advice: " };
    format!(
        "[{}] {level}{}",
        printable(&finding.code),
        printable(&finding.message)
    )
}
