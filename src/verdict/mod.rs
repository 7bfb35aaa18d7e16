//! Thresholds held against results, and the forms in which CI and monitoring take the outcome.

mod junit;
mod prometheus;
mod thresholds;

pub use junit::{junit, junit_of_many, status as junit_status};
pub use prometheus::{Metrics, label, prometheus, prometheus_of_many};
pub use thresholds::Thresholds;

use crate::report::{Document, Status};

/// Why a run did not reach its end, if it did not.
pub fn failure<Body>(report: &Document<Body>) -> Option<&str> {
    match (&report.error, report.status) {
        (Some(error), _) => Some(&error.message),
        (None, Status::Ok) => None,
        (None, Status::Failed) => Some("the report gives no cause"),
        (None, Status::Interrupted) => Some("a signal ended it"),
    }
}
