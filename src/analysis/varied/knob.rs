//! One thing that varies among results, such as the number of QPs, and the value that each result has.

use std::collections::{BTreeSet, HashMap};

use super::Row;
use crate::analysis::stored::Stored;
use crate::model::spec;
use crate::text::number::size;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// The test, a flag or the message size.
    Setting,
    /// The case of a suite, which stands for all of its settings.
    Case,
    /// Where the results come from: a program, label, path, firmware, kernel or file.
    Source,
}

/// One of a knob's values.
#[derive(Clone, Default)]
pub struct Level {
    /// For an axis, such as `4`.
    pub value: String,
    /// For a legend, such as `-q 4`.
    pub label: String,
    pub number: Option<f64>,
}

#[derive(Clone)]
pub struct Knob {
    /// Such as `QPs (-q)`.
    pub name: String,
    pub kind: Kind,
    /// Numbers ascend. Words keep the order in which they first came.
    pub levels: Vec<Level>,
    /// For each row, an index into `levels`.
    pub of_row: Vec<usize>,
}

impl Level {
    pub fn new(value: &str, label: String) -> Self {
        let plain = value.parse().ok().filter(|number: &f64| number.is_finite());
        Self {
            value: value.into(),
            label,
            number: plain.or_else(|| {
                spec::bytes(value, 0..=u64::MAX)
                    .ok()
                    .map(|bytes| bytes as f64)
            }),
        }
    }

    /// A value that needs no flag or key before it.
    pub fn word(word: &str) -> Self {
        Self {
            value: word.into(),
            label: word.into(),
            number: None,
        }
    }
}

/// Joins two labels. A flag follows as it would on a command line.
pub fn both(first: &str, second: &str) -> String {
    let gap = if first.is_empty() || second.is_empty() {
        ""
    } else if second.starts_with('-') {
        " "
    } else {
        ", "
    };
    format!("{first}{gap}{second}")
}

impl Knob {
    /// `level_of` is asked only where `is_like_last` denies that a row has the level of the one before.
    fn new(
        name: &str,
        kind: Kind,
        rows: &[Row],
        is_like_last: impl Fn(Row, Row) -> bool,
        level_of: impl Fn(Row) -> Level,
    ) -> Self {
        let mut levels = Vec::new();
        let mut indices = HashMap::new();
        let mut of_row = Vec::with_capacity(rows.len());
        for alike in rows.chunk_by(|last, row| is_like_last(*last, *row)) {
            let level = level_of(alike[0]);
            let index = *indices.entry(level.label.clone()).or_insert(levels.len());
            if index == levels.len() {
                levels.push(level);
            }
            of_row.extend(alike.iter().map(|_| index));
        }
        let mut knob = Self {
            name: name.into(),
            kind,
            levels,
            of_row,
        };
        knob.sort_levels();
        knob
    }

    pub fn of_runs(
        name: &str,
        kind: Kind,
        rows: &[Row],
        level_of: impl Fn(&Stored) -> Level,
    ) -> Self {
        let is_same_run = |last: Row, row: Row| std::ptr::eq(last.run, row.run);
        Self::new(name, kind, rows, is_same_run, |row| level_of(row.run))
    }

    pub fn of_rows(name: &str, rows: &[Row], level_of: impl Fn(Row) -> Level) -> Self {
        Self::new(name, Kind::Setting, rows, |_, _| false, level_of)
    }

    pub fn size(rows: &[Row]) -> Self {
        Self::of_rows("message size", rows, |row| Level {
            number: Some(row.outcome.size_bytes.into()),
            ..Level::word(&size(row.outcome.size_bytes))
        })
    }

    /// One knob with a level for each combination that occurs. Of no knobs, it has one level without a label.
    pub fn joined<'a>(knobs: impl IntoIterator<Item = &'a Self>, row_count: usize) -> Self {
        let mut knobs = knobs.into_iter();
        let first = knobs.next().cloned().unwrap_or_else(|| Self {
            name: String::new(),
            kind: Kind::Setting,
            levels: vec![Level::default()],
            of_row: vec![0; row_count],
        });
        knobs.fold(first, |joined, knob| joined.with(knob))
    }

    pub fn with(&self, other: &Self) -> Self {
        let pair_of_row = || {
            self.of_row
                .iter()
                .copied()
                .zip(other.of_row.iter().copied())
        };
        let pairs: Vec<_> = pair_of_row().collect::<BTreeSet<_>>().into_iter().collect();
        let level = |&(own, others): &(usize, usize)| {
            Level::word(&both(&self.levels[own].label, &other.levels[others].label))
        };
        Self {
            name: both(&self.name, &other.name),
            kind: self.kind,
            levels: pairs.iter().map(level).collect(),
            of_row: pair_of_row()
                .map(|pair| pairs.partition_point(|lower| *lower < pair))
                .collect(),
        }
    }

    fn sort_levels(&mut self) {
        let mut order: Vec<_> = (0..self.levels.len()).collect();
        let number = |index: &usize| self.levels[*index].number.unwrap_or(f64::MIN);
        order.sort_by(|a, b| number(a).total_cmp(&number(b)));
        let mut places = vec![0; order.len()];
        for (place, &index) in order.iter().enumerate() {
            places[index] = place;
        }
        self.levels = order
            .iter()
            .map(|&index| self.levels[index].clone())
            .collect();
        for index in &mut self.of_row {
            *index = places[*index];
        }
    }

    pub fn level(&self, row: usize) -> &Level {
        &self.levels[self.of_row[row]]
    }

    pub fn varies(&self) -> bool {
        self.levels.len() > 1
    }

    pub fn is_numeric(&self) -> bool {
        self.levels.iter().all(|level| level.number.is_some())
    }

    /// Whether rows that agree in this knob always agree in the other, which then tells nothing new.
    pub fn determines(&self, other: &Self) -> bool {
        self.determines_among(other, |_| true)
    }

    pub(super) fn determines_among(&self, other: &Self, counts: impl Fn(usize) -> bool) -> bool {
        let mut partners = vec![None; self.levels.len()];
        let mut rows = (0..self.of_row.len()).filter(|&row| counts(row));
        rows.all(|row| {
            *partners[self.of_row[row]].get_or_insert(other.of_row[row]) == other.of_row[row]
        })
    }

    /// Whether the two always change together.
    pub(super) fn is_twin_of(&self, other: &Self) -> bool {
        self.levels.len() == other.levels.len() && self.determines(other)
    }

    /// Names a twin in each label too, since either may have caused an effect.
    pub(super) fn absorb(&mut self, twin: &Self, label_of: fn(&str, &str) -> String) {
        let mut is_done = vec![false; self.levels.len()];
        for (row, &index) in self.of_row.iter().enumerate() {
            if !std::mem::replace(&mut is_done[index], true) {
                let level = &mut self.levels[index];
                level.label = label_of(&level.label, &twin.level(row).label);
                if level.value != twin.level(row).value {
                    level.value = label_of(&level.value, &twin.level(row).value);
                }
            }
        }
        self.name = label_of(&self.name, &twin.name);
    }

    /// The given rows by level, without the levels that none of them has.
    pub fn split(&self, rows: &[usize]) -> Vec<(usize, Vec<usize>)> {
        let mut sorted = rows.to_vec();
        sorted.sort_by_key(|&row| self.of_row[row]);
        let groups = sorted.chunk_by(|&a, &b| self.of_row[a] == self.of_row[b]);
        groups
            .map(|rows| (self.of_row[rows[0]], rows.to_vec()))
            .collect()
    }
}
