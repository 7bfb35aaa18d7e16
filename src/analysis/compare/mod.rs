//! Two sets of runs against each other: what changed, what differs in their set-ups, and what is missing.

pub mod change;
mod cluster;
mod pairing;

use std::collections::BTreeMap;
use std::fmt;

use serde::Serialize;

use self::change::{Change, Judgement};
use self::pairing::{Experiment, Pair};
use super::stored::Documents;
pub use super::stored::WORKLOAD;
use super::stored::documents::Incomplete;
use super::stored::facts::{self, Facts};
use crate::model::report::{Document, Finding};

pub struct Rules {
    pub tolerance_percent: f64,
    /// For p99, which is noisier than a median.
    pub tail_tolerance_percent: f64,
    /// Those of [`WORKLOAD`] that may differ between matched runs.
    pub ignored: Vec<String>,
    pub fail_on_missing: bool,
}

#[derive(Default, Serialize)]
pub struct Comparison {
    pub passed: bool,
    pub tolerance_percent: f64,
    pub tail_tolerance_percent: f64,
    pub changes: Vec<Change>,
    pub differences: Vec<Difference>,
    pub missing: Vec<Missing>,
}

/// One fact on which matched runs disagree.
#[derive(Serialize)]
pub struct Difference {
    pub key: String,
    pub old: Option<String>,
    pub new: Option<String>,
    /// The new runs that it concerns.
    pub runs: Vec<String>,
}

#[derive(Serialize)]
pub struct Missing {
    pub missing_from: RunSet,
    pub run: String,
    pub test: String,
    pub sizes_bytes: Vec<u32>,
    pub reason: String,
}

/// Which of the two sets of runs.
#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum RunSet {
    Old,
    New,
}

impl fmt::Display for RunSet {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.pad(match self {
            Self::Old => "old",
            Self::New => "new",
        })
    }
}

/// The reasons for which a comparison fails.
#[derive(Clone, Copy, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
enum Code {
    Regression,
    MoreRegressions,
    FlowsFailed,
    IncompleteRun,
    NothingCompared,
    MissingResult,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct ChangedFact {
    key: String,
    old: Option<String>,
    new: Option<String>,
}

fn changed_facts(old: &Facts, new: &Facts) -> Vec<ChangedFact> {
    let changed = |key: &str| ChangedFact {
        key: key.into(),
        old: old.get(key).cloned(),
        new: new.get(key).cloned(),
    };
    facts::differing(&[old, new])
        .into_iter()
        .map(changed)
        .collect()
}

/// Lists each changed fact once, with all the runs or hosts in which it changed alike.
#[derive(Default)]
struct ChangedFacts(BTreeMap<ChangedFact, Vec<String>>);

impl ChangedFacts {
    fn add(&mut self, subject: &str, facts: Vec<ChangedFact>) {
        for fact in facts {
            self.0.entry(fact).or_default().push(subject.into());
        }
    }

    fn add_to(self, comparison: &mut Comparison) {
        for (ChangedFact { key, old, new }, runs) in self.0 {
            comparison.differences.push(Difference {
                key,
                old,
                new,
                runs,
            });
        }
    }
}

pub fn compare(old: &Documents, new: &Documents, rules: &Rules) -> Document<Comparison> {
    let mut comparison = Comparison {
        tolerance_percent: rules.tolerance_percent,
        tail_tolerance_percent: rules.tail_tolerance_percent,
        ..Default::default()
    };
    comparison.add_runs(old, new, rules);
    let of_clusters = cluster::compare(&mut comparison, &old.clusters, &new.clusters, rules);
    let mut findings = reasons_to_fail(&comparison, old, new, rules);
    findings.extend(of_clusters);
    comparison.passed = findings.is_empty();
    Document {
        findings,
        ..Document::new(comparison)
    }
}

impl Comparison {
    fn add_runs(&mut self, old: &Documents, new: &Documents, rules: &Rules) {
        let olds = pairing::experiments(&old.runs);
        let news = pairing::experiments(&new.runs);
        let mut changed = ChangedFacts::default();
        for pair in pairing::pairs(&olds, &news, &rules.ignored) {
            match pair {
                Pair::Matched { old, new } => {
                    self.add_changes(old, new, rules);
                    self.add_missing_sizes(RunSet::New, old, new);
                    self.add_missing_sizes(RunSet::Old, new, old);
                    changed.add(&new.name(), set_up_differences(old, new));
                }
                Pair::OnlyOld(old) => {
                    let reason = pairing::why_unmatched(old, &news, &rules.ignored);
                    self.add_missing(RunSet::New, old, old.sizes().collect(), reason);
                }
                Pair::OnlyNew(new) => {
                    let reason = pairing::why_unmatched(new, &olds, &rules.ignored);
                    self.add_missing(RunSet::Old, new, new.sizes().collect(), reason);
                }
            }
        }
        changed.add_to(self);
    }

    fn add_changes(&mut self, old: &Experiment, new: &Experiment, rules: &Rules) {
        for (size_bytes, before) in &old.results {
            let Some(after) = new.results.get(size_bytes) else {
                continue;
            };
            for change in change::changes(before, after, rules) {
                self.changes.push(Change {
                    old_run: old.name(),
                    new_run: new.name(),
                    test: new.first().test().into(),
                    case: new.first().report.body.case_title(),
                    ..change
                });
            }
        }
    }

    fn add_missing_sizes(&mut self, missing_from: RunSet, has: &Experiment, lacks: &Experiment) {
        let sizes = has.sizes().filter(|size| !lacks.results.contains_key(size));
        let reason = format!("{} has no whole result of that size", lacks.first().place());
        self.add_missing(missing_from, has, sizes.collect(), reason);
    }

    fn add_missing(
        &mut self,
        missing_from: RunSet,
        run: &Experiment,
        sizes_bytes: Vec<u32>,
        reason: String,
    ) {
        if !sizes_bytes.is_empty() {
            self.missing.push(Missing {
                missing_from,
                run: run.name(),
                test: run.first().test().into(),
                sizes_bytes,
                reason,
            });
        }
    }
}

fn set_up_differences(old: &Experiment, new: &Experiment) -> Vec<ChangedFact> {
    let mut changed = changed_facts(&old.first().facts, &new.first().facts);
    // perftest records far less, and what it leaves out is no difference.
    if old.first().is_perftest() != new.first().is_perftest() {
        changed.retain(|fact| fact.old.is_some() && fact.new.is_some());
    }
    changed
}

fn reasons_to_fail(
    comparison: &Comparison,
    old: &Documents,
    new: &Documents,
    rules: &Rules,
) -> Vec<Finding> {
    let mut findings = Vec::new();
    for change in &comparison.changes {
        if change.verdict == Judgement::Regression {
            let advice = "Look at what differs between the set-ups. Run both with --repeat to tell noise from change.";
            let finding = Finding::new(Code::Regression, change.to_string(), advice);
            findings.push(
                finding
                    .with("metric", change.metric)
                    .with("size_bytes", change.size_bytes),
            );
        }
    }
    for (set, documents) in [(RunSet::Old, old), (RunSet::New, new)] {
        for Incomplete {
            path,
            place,
            trouble,
        } in documents.incomplete()
        {
            let message = format!("the {set} run {place} is incomplete: {trouble}");
            let finding = Finding::new(Code::IncompleteRun, message, "Run that test again.");
            findings.push(finding.with("file", path));
        }
    }
    if comparison.changes.is_empty() {
        let message = "no result of the new runs matches one of the old";
        let advice = "Compare runs of one test, size and workload, or name a setting that may differ with --ignore.";
        findings.push(Finding::new(Code::NothingCompared, message, advice));
    }
    for missing in &comparison.missing {
        if rules.fail_on_missing && missing.missing_from == RunSet::New {
            let advice = "Run it, or drop it from the old set.";
            findings.push(Finding::new(
                Code::MissingResult,
                missing.to_string(),
                advice,
            ));
        }
    }
    findings
}
