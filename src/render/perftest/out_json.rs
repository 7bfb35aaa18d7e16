//! The file of `--out_json`: perftest's keys, one to a line, and always valid JSON.

use super::banner::Banner;
use super::figures::{Columns, Look};
use crate::model::error::Result;
use crate::model::report::{Outcome, Run};
use crate::model::spec::Stop;
use crate::text::output::Destination;

#[derive(Clone)]
pub struct OutJson {
    pub destination: Destination,
    pub look: Look,
    pub completion_vector: u32,
}

fn object(name: &str, columns: Columns) -> String {
    let lines: Vec<String> = columns
        .into_iter()
        .map(|(key, value)| format!("\"{key}\": {value}"))
        .collect();
    format!("\"{name}\": {{\n{}\n}}", lines.join(",\n"))
}

impl OutJson {
    /// The file has no place for a failure, so it only ever holds a result that stands: the last one.
    pub fn write_last(&self, run: &Run) -> Result<()> {
        let endless = run
            .settings
            .as_ref()
            .is_some_and(|plan| plan.stop == Stop::Never);
        let last = run
            .results
            .iter()
            .rfind(|outcome| endless || !outcome.partial);
        match last {
            Some(outcome) => self.write(run, outcome),
            None => Ok(()),
        }
    }

    pub fn write(&self, run: &Run, outcome: &Outcome) -> Result<()> {
        let Some(banner) = Banner::of(run) else {
            return Ok(());
        };
        let Some(figures) = self.look.figures(banner.plan, outcome) else {
            return Ok(());
        };
        let settings = banner
            .entries(self.completion_vector)
            .into_iter()
            .map(|(key, value)| (key, value.to_string()));
        let mut results = match figures.only {
            Some((key, value)) => vec![(key, format!("{value:.6}"))],
            None => figures.columns,
        };
        for (_, text) in &mut results {
            // A peer's figures can overflow to `inf`, which JSON lacks.
            if !text.parse().is_ok_and(f64::is_finite) {
                *text = "null".into();
            }
        }
        let text = format!(
            "{{\n{},\n{}\n}}\n",
            object("test_info", settings.collect()),
            object("results", results)
        );
        self.destination.write(text.as_bytes())
    }
}
