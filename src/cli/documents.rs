//! The files that a run writes when it ends.

use crate::model::error::Result;
use crate::model::report::Report;
use crate::render;
use crate::render::perftest::OutJson;
use crate::text::output::Destination;

/// The documents that a run will write, each known to be writable.
pub struct Documents {
    pub json: Option<Destination>,
    pub junit: Option<Destination>,
    pub prometheus: Option<Destination>,
    pub out_json: Option<OutJson>,
    /// Whether one of them has stdout to itself.
    pub take_stdout: bool,
}

impl Documents {
    /// Writes as many as can be written, and returns the first failure.
    pub fn write(&self, report: &Report) -> Result<()> {
        let mut outcomes = Vec::new();
        if let Some(file) = &self.json {
            outcomes.push(file.write_json(report));
        }
        if let Some(file) = &self.junit {
            outcomes.push(render::junit::junit(report).and_then(|xml| file.write(&xml)));
        }
        if let Some(file) = &self.prometheus {
            outcomes.push(file.write(&render::prometheus::prometheus(report)));
        }
        if let Some(file) = &self.out_json {
            outcomes.push(file.write_last(&report.body));
        }
        outcomes.into_iter().collect()
    }
}
