//! Sorting a log's lines into passages. A passage is what one process printed for one run, or what several
//! printed at once where nothing tells their lines apart.

use std::collections::{BTreeSet, HashMap};

use super::line::{Content, Heading, Row};
use crate::model::spec::Test;

/// A line that perftest printed.
#[derive(Clone)]
pub struct Line {
    /// From 1.
    pub number: usize,
    pub source: String,
    /// Only for a title or a heading.
    pub time: Option<String>,
    pub content: Content,
}

#[derive(Default)]
pub struct Passage {
    pub first_line: usize,
    pub source: String,
    pub time: Option<String>,
    pub titles: Vec<String>,
    /// The test that a command line above it names, for a table that has no title.
    pub command: Option<Test>,
    /// In the order printed, so a key comes again for each further banner.
    pub settings: Vec<(&'static str, String)>,
    pub local_qps: BTreeSet<String>,
    pub remote_qps: BTreeSet<String>,
    pub headings: Vec<Heading>,
    /// Each with its line's number.
    pub rows: Vec<(usize, Row)>,
    /// The first row that has too few or too many figures, in words.
    pub broken_row: Option<String>,
    /// The line of the first row that lies outside its table, and so may be another run's.
    pub foreign_row: Option<usize>,
    lines: Vec<Line>,
    /// Whether a rule has followed its last row.
    is_closed: bool,
    closed_tables: usize,
    is_in_table_of_one_direction: bool,
}

#[derive(Default)]
pub struct Passages {
    pub all: Vec<Passage>,
    /// The first row that lies under no heading.
    pub stray_row: Option<usize>,
    /// The place in `all` of each source's newest passage.
    current: HashMap<String, usize>,
    command: Option<Test>,
}

impl Passage {
    /// Whether it holds both ends of one run, each of which names the other's QPs.
    pub fn has_both_ends(&self) -> bool {
        self.titles.len() == 2 && !self.local_qps.is_empty() && self.local_qps == self.remote_qps
    }

    fn is_begun_anew_by(&self, content: &Content) -> bool {
        match content {
            Content::Title(_) => {
                !self.rows.is_empty() || self.titles.is_empty() || self.has_both_ends()
            }
            Content::Heading(_) => {
                let has_table_for_each = self.headings.len() >= self.titles.len();
                !self.rows.is_empty() && has_table_for_each && !self.is_in_table_of_one_direction
            }
            _ => false,
        }
    }

    fn add(&mut self, line: Line) {
        self.lines.push(line.clone());
        match line.content {
            Content::Title(title) => self.titles.push(title),
            // After the rows, a line of this look is some other tool's.
            Content::Settings(values) if self.rows.is_empty() => self.settings.extend(values),
            Content::Address { is_local: true, qp } => drop(self.local_qps.insert(qp)),
            Content::Address {
                is_local: false,
                qp,
            } => drop(self.remote_qps.insert(qp)),
            Content::OneDirection => self.is_in_table_of_one_direction = true,
            Content::Heading(_) if self.is_in_table_of_one_direction => {}
            Content::Heading(heading) => self.headings.push(heading),
            Content::Row(_) if self.is_in_table_of_one_direction => {
                self.is_in_table_of_one_direction = false;
            }
            Content::Row(row) => self.add_row(line.number, row),
            Content::Rule if !self.rows.is_empty() && !self.is_closed => {
                self.is_closed = true;
                self.closed_tables += 1;
            }
            Content::Rule | Content::Settings(_) | Content::Command(_) => {}
        }
    }

    fn add_row(&mut self, number: usize, row: Row) {
        let found = row.figures.len();
        let is_table_open = self.closed_tables < self.headings.len();
        match self.headings.last().map(|heading| heading.columns.len()) {
            Some(columns) if found == columns && is_table_open => {
                self.rows.push((number, row));
                self.is_closed = false;
            }
            // A script may print the last row again.
            Some(_) if self.rows.last().is_some_and(|(_, last)| *last == row) => {}
            Some(columns) if found == columns => drop(self.foreign_row.get_or_insert(number)),
            Some(columns) if !self.is_closed => {
                self.broken_row.get_or_insert(format!(
                    "the row at line {number} has {found} of its heading's {columns} figures; it was cut short or wrapped"
                ));
            }
            None if found >= 3 => drop(self.foreign_row.get_or_insert(number)),
            _ => {}
        }
    }

    /// Several banners with the rows of one table are runs in turn, of which all but the last failed.
    fn is_of_runs_in_turn(&self) -> bool {
        let from_the_end = self.lines.iter().rev();
        let last_run = from_the_end.take_while(|line| !matches!(line.content, Content::Title(_)));
        let last_headings = last_run.filter(|line| matches!(line.content, Content::Heading(_)));
        let sizes: BTreeSet<u64> = self.rows.iter().map(|(_, row)| row.size_bytes).collect();
        let has_one_table = self.closed_tables <= 1 && sizes.len() == self.rows.len();
        self.titles.len() > 1
            && !self.has_both_ends()
            && has_one_table
            && last_headings.count() <= 1
    }

    /// A passage for each run, if its runs came in turn.
    fn split(self) -> Vec<Self> {
        if !self.is_of_runs_in_turn() {
            return vec![self];
        }
        let mut passages: Vec<Self> = Vec::new();
        for line in self.lines {
            if matches!(line.content, Content::Title(_)) {
                passages.push(Self::starting_at(&line));
            }
            if let Some(passage) = passages.last_mut() {
                passage.add(line);
            }
        }
        passages
    }

    fn starting_at(line: &Line) -> Self {
        Self {
            first_line: line.number,
            source: line.source.clone(),
            time: line.time.clone(),
            ..Self::default()
        }
    }
}

impl Passages {
    pub fn sort(lines: Vec<Line>) -> Self {
        let mut passages = Self::default();
        for line in lines {
            passages.add(line);
        }
        passages.all = passages.all.into_iter().flat_map(Passage::split).collect();
        passages.all.sort_by_key(|passage| passage.first_line);
        passages
    }

    fn add(&mut self, line: Line) {
        if let Content::Command(test) = line.content {
            self.command = Some(test);
        }
        let can_begin = matches!(line.content, Content::Title(_) | Content::Heading(_));
        let place = match self.current.get(&line.source) {
            Some(&place) if !self.all[place].is_begun_anew_by(&line.content) => place,
            _ if can_begin => self.begin(&line),
            _ => {
                if matches!(&line.content, Content::Row(row) if row.figures.len() >= 3) {
                    self.stray_row.get_or_insert(line.number);
                }
                return;
            }
        };
        self.all[place].add(line);
    }

    fn begin(&mut self, line: &Line) -> usize {
        let place = self.all.len();
        self.current.insert(line.source.clone(), place);
        self.all.push(Passage {
            command: self.command.take(),
            ..Passage::starting_at(line)
        });
        place
    }
}
