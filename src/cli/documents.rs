//! The files that a run writes when it ends.

use crate::model::error::Result;
use crate::model::report::Report;
use crate::render;
use crate::render::perftest::OutJson;
use crate::text::output::{Destination, Spool};

/// The documents that a run will write, each known to be writable.
pub struct Documents {
    pub json: Option<Destination>,
    pub junit: Option<Destination>,
    pub prometheus: Option<Destination>,
    pub out_json: Option<OutJson>,
    pub json_lines: Option<Destination>,
    /// Whether one of them has stdout to itself.
    pub take_stdout: bool,
}

impl Documents {
    /// Writes as many as can be written, and returns the first failure.
    pub fn write(&self, report: &Report) -> Result<()> {
        // Files go first, so that they are safe before any wait for a reader.
        let files = self.write_those(report, |to| !to.has_reader());
        let streams = self.write_those(report, Destination::has_reader);
        files.and(streams)
    }

    fn write_those(&self, report: &Report, is_due: fn(&Destination) -> bool) -> Result<()> {
        let mut outcomes = Vec::new();
        if let Some(file) = self.json.as_ref().filter(|to| is_due(to)) {
            outcomes.push(file.write_json(report));
        }
        if let Some(file) = self.junit.as_ref().filter(|to| is_due(to)) {
            outcomes.push(render::junit::junit(report).and_then(|xml| file.write(&xml)));
        }
        if let Some(file) = self.prometheus.as_ref().filter(|to| is_due(to)) {
            outcomes.push(file.write(&render::prometheus::prometheus(report)));
        }
        if let Some(file) = &self.out_json
            && is_due(&file.destination)
        {
            outcomes.push(file.write_last(&report.body));
        }
        outcomes.into_iter().collect()
    }

    pub fn open_json_lines(&self) -> Result<Option<Spool>> {
        let destination = self.json_lines.as_ref();
        destination.map(Destination::open_for_lines).transpose()
    }
}
