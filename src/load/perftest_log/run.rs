//! One passage of a log as a stored run.

use std::collections::{BTreeMap, HashMap};

use serde_json::{Value, json};

use super::line::{Heading, Row};
use super::passage::Passage;
use crate::analysis::stored::Stored;
use crate::load::perftest::{self, Unit};
use crate::model::error::error;
use crate::model::report::{Outcome, Report};
use crate::model::spec::{Metric, Test};

const SEPARATE: &str = "give each run a file of its own, or start each line with its host's name";

impl Passage {
    fn test(&self) -> Option<Test> {
        match self.titles.first() {
            Some(title) => perftest::test_of(title),
            None => self.command.filter(|test| {
                self.headings
                    .iter()
                    .all(|heading| heading.metric == test.metric)
            }),
        }
    }

    /// The banner as `--out_json` would have it, and the keys on which several banners disagree.
    fn test_info(&self) -> (Value, Vec<&'static str>) {
        let mut values = BTreeMap::new();
        let mut disputed = Vec::new();
        for (key, value) in &self.settings {
            if *values.entry(*key).or_insert(value) != value && !disputed.contains(key) {
                disputed.push(*key);
            }
        }
        let mut info = json!({});
        for (key, value) in values {
            if !disputed.contains(&key) {
                info[key] = value
                    .parse::<u64>()
                    .map_or_else(|_| json!(value), Value::from);
            }
        }
        (info, disputed)
    }

    /// The rows, without those that the server repeats from its client.
    fn distinct_rows(&self) -> Vec<&(usize, Row)> {
        let mut rows: Vec<_> = self.rows.iter().collect();
        if self.headings.len() > 1 {
            let mut by_size = HashMap::new();
            rows.retain(|(_, row)| by_size.insert(row.size_bytes, row) != Some(row));
        }
        rows
    }

    /// Whether the tables of several processes have different rows for one size.
    pub fn has_rival_rows(&self) -> bool {
        let mut sizes: Vec<u64> = self
            .distinct_rows()
            .iter()
            .map(|(_, row)| row.size_bytes)
            .collect();
        sizes.sort_unstable();
        self.headings.len() > 1 && sizes.windows(2).any(|two| two[0] == two[1])
    }

    /// Fails if several runs were printed at once, and a row could be of either.
    fn check_is_one_run(&self, disputed: &[&str]) -> Result<(), String> {
        let difference = if self.titles.iter().any(|title| *title != self.titles[0]) {
            "are of different tests".into()
        } else if self
            .headings
            .iter()
            .any(|heading| *heading != self.headings[0])
        {
            "have different columns".into()
        } else if self.has_both_ends() {
            return Ok(());
        } else if !disputed.is_empty() {
            format!("differ in {}", disputed.join(", "))
        } else if self.has_rival_rows() {
            "have different figures for one size".into()
        } else {
            return Ok(());
        };
        Err(format!(
            "the runs that start at line {} were printed at once and {difference}, so their rows cannot be told apart; {SEPARATE}",
            self.first_line
        ))
    }

    /// Adds its rows to `results`, up to the first that is damaged.
    fn read_rows(&self, disputed: &[&str], results: &mut Vec<Outcome>) -> Result<(), String> {
        if let Some(number) = self.foreign_row {
            return Err(format!(
                "the row at line {number} is outside its table, so the rows of several runs cannot be told apart; {SEPARATE}"
            ));
        }
        let Some(heading) = self.headings.first().filter(|_| !self.rows.is_empty()) else {
            let no_result = format!(
                "perftest printed no result for the run that starts at line {}",
                self.first_line
            );
            return Err(self.broken_row.clone().unwrap_or(no_result));
        };
        self.check_is_one_run(disputed)?;
        for (number, row) in self.distinct_rows() {
            let outcome = outcome(self.test(), heading, row);
            results.push(outcome.map_err(|refusal| format!("the row at line {number} {refusal}"))?);
        }
        self.broken_row.clone().map_or(Ok(()), Err)
    }

    /// A passage that cannot be read gives a failed run, so that no gate passes on what is left of a log.
    pub fn stored(&self, labels: BTreeMap<String, String>) -> Stored {
        let (info, disputed) = self.test_info();
        let mut report = Report::new(perftest::run_of(self.test(), &info));
        if let Err(cause) = self.read_rows(&disputed, &mut report.body.results) {
            report.fail(error!(Other, "{cause}"));
        }
        report.body.started_at = self.time.clone().unwrap_or_default();
        report.body.notes = self.notes();
        let mut set_up = match (self.test(), self.titles.first()) {
            (Some(test), Some(title)) => perftest::outline_of(test, title, &info),
            _ => serde_json::Map::from_iter([("local".into(), json!({"program": "perftest"}))]),
        };
        if let Some(test) = &report.body.test {
            set_up.insert("test".into(), json!(test));
        }
        set_up.insert("labels".into(), json!(labels));
        report.body.labels = labels;
        Stored::new(report, &set_up)
    }

    fn notes(&self) -> Vec<String> {
        let mut notes = Vec::from_iter(self.headings.first().map(|heading| match heading.metric {
            Metric::Latency => {
                "Read from perftest's output. Its maximum and mean leave out the slowest samples."
            }
            Metric::Bandwidth if heading.is_in_gbits => {
                "Read from perftest's output, which was in Gb/s."
            }
            Metric::Bandwidth => "Read from perftest's output, which was in MiB/s.",
        }));
        if self.titles.is_empty() {
            notes.push("The table had no banner, so its settings are unknown.");
        }
        notes.into_iter().map(Into::into).collect()
    }
}

fn outcome(test: Option<Test>, heading: &Heading, row: &Row) -> Result<Outcome, String> {
    let mut results = json!({"MsgSize": row.size_bytes, "n_iterations": row.iterations});
    for (key, figure) in heading.columns.iter().zip(&row.figures) {
        // A figure that is not finite becomes null.
        results[*key] = json!(figure);
    }
    let unit = if heading.is_in_gbits {
        Unit::Gigabits
    } else {
        Unit::Mebibytes
    };
    let verb = test.map(|test| test.verb);
    let read = perftest::outcome(heading.metric, verb, Some(unit), &results);
    read.map(|(outcome, _)| outcome)
}
