//! The same cases, run night after night.

mod steps;

use std::collections::{BTreeSet, HashSet};

pub use self::steps::{Step, median, steps};
use super::stored::{Stored, facts};
use super::varied::{self, Kind, Knob, Row};

const DAY_SECONDS: u64 = 86_400;
/// A trend needs a result on this many days, or from this many runs of a suite.
const MIN_NIGHTS: usize = 3;
/// Within a day or two, fewer runs of a single test are better seen side by side.
const MIN_RUNS: usize = 7;
/// Up to this many nights are still few enough to overlay.
const MAX_OVERLAID: usize = 5;

pub struct History<'a> {
    /// Every result that has a date, in order of time.
    pub rows: Vec<Row<'a>>,
    /// Which case each row belongs to.
    pub cases: Knob,
    spans_days: bool,
}

impl<'a> History<'a> {
    pub fn of(rows: &[Row<'a>]) -> Self {
        let mut rows = rows.to_vec();
        rows.retain(|row| row.run.started_seconds().is_some());
        rows.sort_by_cached_key(|row| row.run.started_seconds());
        let spans_days = distinct_starts(rows.iter(), DAY_SECONDS) >= MIN_NIGHTS;
        let mut cases = Self::cases(&rows);
        if let ([level], Some(first)) = (&mut cases.levels[..], rows.first()) {
            level.label = first.run.named_case().unwrap_or(first.run.test()).into();
        }
        Self {
            rows,
            cases,
            spans_days,
        }
    }

    /// Which case each row belongs to. The rows are in order of time.
    pub fn cases(rows: &[Row]) -> Knob {
        let spans_days = distinct_starts(rows.iter(), DAY_SECONDS) >= MIN_NIGHTS;
        let is_left_out =
            |known: &Knob, candidate: &Knob| spans_days && is_event(rows, known, candidate);
        Knob::joined(&varied::knobs_except(rows, &is_left_out), rows.len())
    }

    /// Whether these results, of one case and size, came often enough to be a trend.
    pub fn is_trend(&self, indices: &[usize]) -> bool {
        let rows = || indices.iter().map(|&index| &self.rows[index]);
        let is_of_suite = rows().all(|row| row.run.named_case().is_some());
        let min_runs = if is_of_suite { MIN_NIGHTS } else { MIN_RUNS };
        distinct_starts(rows(), DAY_SECONDS) >= MIN_NIGHTS || distinct_starts(rows(), 1) >= min_runs
    }

    /// The last result of each case and size, if there are too many nights to overlay.
    pub fn latest(&self) -> Option<Vec<Row<'a>>> {
        let all: Vec<_> = (0..self.rows.len()).collect();
        let lines = self.cases.with(&Knob::size(&self.rows)).split(&all);
        let is_long = lines
            .iter()
            .any(|(_, indices)| indices.len() > MAX_OVERLAID);
        let last = lines.iter().filter_map(|(_, indices)| indices.last());
        (self.spans_days && is_long).then(|| last.map(|&index| self.rows[index]).collect())
    }
}

fn distinct_starts<'a>(rows: impl Iterator<Item = &'a Row<'a>>, unit_seconds: u64) -> usize {
    let starts = rows.filter_map(|row| Some(row.run.started_seconds()? / unit_seconds));
    starts.collect::<BTreeSet<_>>().len()
}

/// Whether the candidate is something that happened to the cases, such as new firmware, and not a part
/// of them. The values of a part take turns every night. An event's follow one another, or go back once.
fn is_event(rows: &[Row], known: &Knob, candidate: &Knob) -> bool {
    let all: Vec<_> = (0..rows.len()).collect();
    let mut changes = 0;
    let mut further_values = 0;
    for (_, indices) in known.split(&all) {
        let mut values: Vec<_> = indices
            .iter()
            .map(|&index| candidate.of_row[index])
            .collect();
        values.dedup();
        changes += values.len() - 1;
        further_values += values.iter().collect::<HashSet<_>>().len() - 1;
    }
    // A label may name each night's commit. A setting or path that is new each time is an experiment.
    let may_be_new_each_night = candidate.kind == Kind::Source && candidate.name != "path";
    let lasts = candidate.levels.len() * MIN_NIGHTS <= distinct_starts(rows.iter(), DAY_SECONDS);
    let names_the_case =
        candidate.kind == Kind::Case || matches!(&candidate.name[..], "test" | "program");
    !names_the_case && changes <= 2 * further_values && (may_be_new_each_night || lasts)
}

/// A fact that changed from one run to the next.
pub struct Event<'a> {
    pub key: &'a str,
    pub old: &'a str,
    pub new: &'a str,
}

/// What changed at a step, which is between `runs[index - 1]` and `runs[index]`. A fact that changes on
/// most nights explains nothing, unless it is a label such as the commit. Those come last.
pub fn events<'a>(runs: &[&'a Stored], index: usize) -> Vec<Event<'a>> {
    let (old, new) = (runs[index - 1], runs[index]);
    let is_restless = |key: &str| {
        let changes = runs
            .windows(2)
            .filter(|pair| pair[0].fact(key) != pair[1].fact(key));
        changes.count() * 3 > runs.len()
    };
    let mut keys = facts::differing(&[&old.facts, &new.facts]);
    keys.retain(|key| key.starts_with("labels.") || !is_restless(key));
    keys.sort_by_key(|key| key.starts_with("labels."));
    let event = |key| Event {
        key,
        old: old.fact(key),
        new: new.fact(key),
    };
    keys.into_iter().map(event).collect()
}
