//! The interleaved repeats of one combination, merged into the report that `--repeat` gives a single test.

use crate::analysis::findings;
use crate::model::report::{Outcome, Report};
use crate::session::median_of;

#[derive(Default)]
pub struct Repeats {
    /// The first repeat's, without its results, and with what later ones add.
    report: Option<Report>,
    /// For each size in order, its result in each repeat.
    by_size: Vec<Vec<Outcome>>,
    count: u32,
}

impl Repeats {
    pub fn has_failed(&self) -> bool {
        let report = self.report.as_ref();
        report.is_some_and(|report| report.error.is_some())
    }

    /// `repeat` holds only the findings that its own results cannot give, which are those of `--watch-path`.
    pub fn add(&mut self, mut repeat: Report) {
        for (index, outcome) in repeat.body.results.drain(..).enumerate() {
            match self.by_size.get_mut(index) {
                // A broken repeat would bend the spread, so it is kept only if there is no whole one.
                Some(_) if outcome.partial => {}
                Some(earlier) => earlier.push(outcome),
                None => self.by_size.push(vec![outcome]),
            }
        }
        if repeat.error.is_none() || self.count == 0 {
            self.count += 1;
        }
        let Some(report) = &mut self.report else {
            self.report = Some(repeat);
            return;
        };
        report.findings.append(&mut repeat.findings);
        for note in repeat.body.notes {
            if !report.body.notes.contains(&note) {
                report.body.notes.push(note);
            }
        }
        if let Some(cause) = repeat.error {
            report.fail(cause);
        }
    }

    /// None if the combination was never begun.
    pub fn into_report(self) -> Option<Report> {
        let mut report = self.report?;
        let run = &mut report.body;
        run.results = self.by_size.into_iter().filter_map(median_of).collect();
        if let Some(settings) = &mut run.settings {
            settings.repeat = self.count;
        }
        let found = findings::findings(run);
        report.findings.splice(0..0, found);
        Some(report)
    }
}
