//! What was varied among a set of results.
//!
//! Many settings follow from others, as the CQ moderation follows from the depth. So the candidates
//! are tried in order of how likely a user is to have chosen them, and one counts only if it tells
//! results apart that those before it do not.

mod knob;
mod names;

use std::collections::BTreeSet;

pub use self::knob::{Kind, Knob, Level, both};
use self::names::{CHOSEN, OF_LENGTH};
pub use self::names::{fact_knob, fact_word, is_small};
use super::stored::{Stored, facts};
use crate::model::report::Outcome;

/// Above this size, both perftest and our tests signal every message by default.
const LARGE_BYTES: u32 = 8192;
/// A label with more words than this is a serial number, such as the commit, and not a knob.
const MAX_LABEL_WORDS: usize = 40;
/// More files than this that differ in nothing else are repeats, and are not told apart.
const MAX_SWEEP_SOURCES: usize = 10;
const MAX_ONE_SIZE_SOURCES: usize = 40;

/// One result with its run, as in a row of the CSV.
#[derive(Clone, Copy)]
pub struct Row<'a> {
    pub run: &'a Stored,
    pub outcome: &'a Outcome,
}

pub fn rows<'a>(runs: impl IntoIterator<Item = &'a Stored>) -> Vec<Row<'a>> {
    let rows_of = |run: &'a Stored| {
        run.results()
            .iter()
            .map(move |outcome| Row { run, outcome })
    };
    runs.into_iter().flat_map(rows_of).collect()
}

/// The knobs that tell the rows apart, besides the message size. Rows that agree in all are repeats.
pub fn knobs(rows: &[Row]) -> Vec<Knob> {
    let mut search = Search::new(rows, &|_, _| false);
    search.try_recorded_facts();
    search.try_files();
    search.found
}

/// The same, but by recorded facts alone, and without the candidates that `is_left_out` names. It is
/// given all the knobs so far as one, and the candidate.
pub fn knobs_except(rows: &[Row], is_left_out: &dyn Fn(&Knob, &Knob) -> bool) -> Vec<Knob> {
    let mut search = Search::new(rows, is_left_out);
    search.try_recorded_facts();
    search.found
}

struct Search<'a> {
    rows: &'a [Row<'a>],
    is_left_out: &'a dyn Fn(&Knob, &Knob) -> bool,
    sizes: Knob,
    found: Vec<Knob>,
    /// All that were found, joined.
    known: Knob,
}

impl<'a> Search<'a> {
    fn new(rows: &'a [Row<'a>], is_left_out: &'a dyn Fn(&Knob, &Knob) -> bool) -> Self {
        Self {
            rows,
            is_left_out,
            sizes: Knob::size(rows),
            found: Vec::new(),
            known: Knob::joined([], rows.len()),
        }
    }

    fn runs(&self) -> Vec<&'a Stored> {
        let mut runs: Vec<_> = self.rows.iter().map(|row| row.run).collect();
        runs.dedup_by(|a, b| std::ptr::eq(*a, *b));
        runs
    }

    fn try_recorded_facts(&mut self) {
        let runs = self.runs();
        let mut differing =
            facts::differing(&runs.iter().map(|run| &run.facts).collect::<Vec<_>>());
        differing.retain(|key| !names::is_about_sizes(key));
        let rows = self.rows;
        let of_fact = |key: &&str| fact_knob(key, rows);

        let cases: BTreeSet<_> = runs.iter().map(|run| run.named_case()).collect();
        if cases.len() > 1 {
            self.try_knob(words("case", Kind::Case, rows, |run| {
                match run.named_case() {
                    Some(_) => run.fact("case").into(),
                    None => run.test().into(),
                }
            }));
        }
        self.try_knob(words("test", Kind::Setting, rows, |run| run.test().into()));
        let program = |run: &Stored| {
            if run.is_perftest() {
                "perftest"
            } else {
                "rdmabench"
            }
            .into()
        };
        self.try_knob(words("program", Kind::Source, rows, program));

        // A matrix says what it varied, and whatever else differs in it has followed from that.
        let listed = listed_flags(&runs);
        for flag in &listed {
            self.try_knob(names::flag_knob(flag, rows));
        }
        for key in CHOSEN.iter().filter(|key| differing.contains(key)) {
            if listed.is_empty() {
                self.try_or_name_twin(of_fact(key));
            } else {
                self.try_knob(of_fact(key));
            }
        }
        let is_length = |key: &&&str| OF_LENGTH.iter().any(|start| key.starts_with(start));
        let settings = || differing.iter().filter(|key| key.starts_with("settings."));
        for key in settings().filter(|key| !is_length(key)) {
            match *key {
                "settings.cq_moderation" => self.try_moderation(of_fact(key)),
                _ => self.try_knob(of_fact(key)),
            }
        }
        for key in names::OF_ENDS.iter().filter(|key| differing.contains(key)) {
            self.try_knob(of_fact(key));
        }
        for key in differing.iter().filter(|key| key.starts_with("labels.")) {
            let candidate = of_fact(key);
            if candidate.is_numeric() || candidate.levels.len() <= MAX_LABEL_WORDS {
                self.try_knob(candidate);
            }
        }
        self.try_or_name_twin(words("path", Kind::Source, rows, Stored::route));
        for key in names::PLATFORM {
            // Where only some files record it, their names say more.
            if differing.contains(&key) && runs.iter().all(|run| run.facts.contains_key(key)) {
                self.try_or_name_twin(of_fact(&key));
            }
        }
        // Small sizes are often run for more messages than large ones, and still make one curve.
        for key in settings().filter(is_length) {
            let candidate = of_fact(key);
            if !self.known.with(&self.sizes).determines(&candidate) {
                self.try_knob(candidate);
            }
        }
    }

    fn try_knob(&mut self, candidate: Knob) {
        if self.known.determines(&candidate) || (self.is_left_out)(&self.known, &candidate) {
            return;
        }
        self.known = self.known.with(&candidate);
        self.found.push(candidate);
    }

    /// If the candidate always changes together with a setting, that setting's labels name both.
    fn try_or_name_twin(&mut self, candidate: Knob) {
        let is_twin = |knob: &&mut Knob| knob.kind == Kind::Setting && knob.is_twin_of(&candidate);
        match self.found.iter_mut().find(is_twin) {
            Some(twin) => twin.absorb(&candidate, both),
            None => self.try_knob(candidate),
        }
    }

    /// A file of one large size signals every message without being told to, so that is no choice.
    fn try_moderation(&mut self, candidate: Knob) {
        let was_chosen = |row: usize| {
            self.rows[row].outcome.size_bytes <= LARGE_BYTES || candidate.level(row).value != "1"
        };
        if !self.known.determines_among(&candidate, was_chosen) {
            self.try_knob(candidate);
        }
    }

    /// Runs that record no difference are told apart by where they are kept, if each place holds the
    /// whole experiment. Otherwise they are repeats.
    fn try_files(&mut self) {
        let rows = self.rows;
        let folder = |run: &Stored| {
            run.file
                .rsplit_once('/')
                .map_or(".", |(folder, _)| folder)
                .into()
        };
        for candidate in [
            words("folder", Kind::Source, rows, folder),
            words("file", Kind::Source, rows, |run| run.file.clone()),
            words("run", Kind::Source, rows, |run| run.name.clone()),
        ] {
            let is_twin =
                |knob: &&mut Knob| knob.kind == Kind::Source && knob.is_twin_of(&candidate);
            if let Some(twin) = self.found.iter_mut().find(is_twin) {
                if twin.name != "program" && !twin.is_numeric() {
                    twin.absorb(&candidate, |fact, place| format!("{place} ({fact})"));
                }
                return;
            }
            let all_known = self.known.with(&self.sizes);
            let holds_one_part = |part: &Knob| part.varies() && candidate.determines(part);
            let most = if self.sizes.varies() {
                MAX_SWEEP_SOURCES
            } else {
                MAX_ONE_SIZE_SOURCES
            };
            if !all_known.determines(&candidate)
                && !holds_one_part(&self.known)
                && !holds_one_part(&self.sizes)
                && candidate.levels.len() <= most
            {
                return self.try_knob(candidate);
            }
        }
    }
}

fn words(name: &str, kind: Kind, rows: &[Row], word_of: impl Fn(&Stored) -> String) -> Knob {
    Knob::of_runs(name, kind, rows, |run| Level::word(&word_of(run)))
}

/// The flags that had a list in every one of the runs.
fn listed_flags<'a>(runs: &[&'a Stored]) -> Vec<&'a str> {
    let flags = runs
        .first()
        .into_iter()
        .flat_map(|run| run.report.body.varied.keys());
    let is_in_all = |flag: &&String| {
        runs.iter()
            .all(|run| run.report.body.varied.contains_key(*flag))
    };
    flags.filter(is_in_all).map(String::as_str).collect()
}
